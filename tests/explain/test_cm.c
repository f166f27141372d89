/* Mistakes with rdma_cm's events. */
#include "explain/scenes.h"

#undef assert_contains
#undef assert_refused
#include "cm/ids.h"

#include <pthread.h>

#define HOST "127.0.0.1"
#define PORT 7174

static void *acknowledge_when_told(void *event)
{
	release_report_with("waiting until");
	assert_ok(rdma_ack_cm_event(event));
	return NULL;
}

static void leave_an_error_unacknowledged(bool is_wrong)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	pthread_t rescuer;

	channels_open(NULL);
	listen_on(RDMA_PS_TCP, HOST, PORT);
	id = route_to(RDMA_PS_TCP, HOST, PORT);
	assert_ok(rdma_reject(request(id).server, NULL, 0));
	assert_ok(rdma_get_cm_event(client_channel, &event));
	assert_int_equal(event->event, RDMA_CM_EVENT_REJECTED);
	if (is_wrong) {
		capture_begin();
		assert_ok(pthread_create(&rescuer, NULL, acknowledge_when_told, event));
	} else {
		assert_ok(rdma_ack_cm_event(event));
	}
	id_close(id);
	if (is_wrong)
		pthread_join(rescuer, NULL);
}

/* The wrong twin takes the event for a connect that has failed. */
static void hear_a_late_unreachable(bool is_wrong)
{
	channels_open(NULL);
	listen_on(RDMA_PS_TCP, HOST, PORT);

	struct ends ends = establish(route_to(RDMA_PS_TCP, HOST, PORT));

	expect_status(client_channel, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	if (!is_wrong) {
		assert_data_flows(ends);
		assert_ok(rdma_disconnect(ends.client));
	}
	id_close(ends.client);
}

static const struct twins table[] = {
	{ "an unacknowledged error", leave_an_error_unacknowledged,
	  "rdma_destroy_id.*waiting until .* rdma_ack_cm_event" },
	{ "a late UNREACHABLE", hear_a_late_unreachable,
	  "rdma_destroy_id\\(127.0.0.1:7174\\): the connection was still up; an UNREACHABLE",
	  "--fault 'unreachable dir=out for=1ms'" },
};

int main(int argc, char **argv)
{
	return twins_main(argc, argv, "", table, ARRAY_SIZE(table));
}
