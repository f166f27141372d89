#include "cm.h"

#include "meter/meeting.h"

#include <err.h>
#include <stdlib.h>

#define RESOLVE_MILLISECONDS 2000

static struct rdma_cm_id *create_id(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;

	require(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	return id;
}

struct rdma_event_channel *cm_open(const struct end *end)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	require(channel, "rdma_create_event_channel");
	if (!end->is_client) {
		struct rdma_cm_id *id = create_id(channel);

		require(!rdma_bind_addr(id, (struct sockaddr *)&end->address), "rdma_bind_addr");
		require(!rdma_listen(id, 0), "rdma_listen");
	}
	meet(end);
	return channel;
}

struct rdma_cm_id *cm_next_event(struct rdma_event_channel *channel, enum rdma_cm_event_type *type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	require(!rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
	if (event->status)
		errx(EXIT_FAILURE, "%s, status %d", rdma_event_str(event->event), event->status);
	*type = event->event;
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

struct rdma_cm_id *cm_expect(struct rdma_event_channel *channel, enum rdma_cm_event_type expected)
{
	enum rdma_cm_event_type type;
	struct rdma_cm_id *id = cm_next_event(channel, &type);

	if (type != expected)
		errx(EXIT_FAILURE, "%s instead of %s", rdma_event_str(type),
		     rdma_event_str(expected));
	return id;
}

struct rdma_cm_id *cm_resolve(struct rdma_event_channel *channel, struct end *end)
{
	struct rdma_cm_id *id = create_id(channel);

	require(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&end->peer_address,
				   RESOLVE_MILLISECONDS),
		"rdma_resolve_addr");
	cm_expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	require(!rdma_resolve_route(id, RESOLVE_MILLISECONDS), "rdma_resolve_route");
	return cm_expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void cm_join(struct rdma_cm_id *id, const struct end *end)
{
	struct rdma_conn_param parameters = {
		.responder_resources = RDMA_MAX_RESP_RES,
		.initiator_depth = RDMA_MAX_INIT_DEPTH,
		.retry_count = 7,
		.rnr_retry_count = 7,
	};

	if (end->is_client)
		require(!rdma_connect(id, &parameters), "rdma_connect");
	else
		require(!rdma_accept(id, &parameters), "rdma_accept");
}
