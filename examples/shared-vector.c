/* Three CQs share a completion vector. A is always busy, B has one event, and C is not armed. */
#include "example.h"

#include <poll.h>
#include <string.h>

#define DECISIONS 4

static struct ibv_comp_channel *channel;

/* The QP sends to itself. */
static void complete_something(struct ibv_qp *qp)
{
	post_receive(qp, 0, NULL);
	post_send(qp, 0, NULL);
	check(!await_completion(qp->recv_cq).status && !await_completion(qp->send_cq).status);
}

static void arm_and_complete(struct ibv_qp *qp)
{
	check(!ibv_req_notify_cq(qp->send_cq, 0));
	complete_something(qp);
}

static bool has_event(void)
{
	return poll(&(struct pollfd){ channel->fd, POLLIN }, 1, 0) == 1;
}

static struct ibv_cq *next_event(void)
{
	struct ibv_cq *cq;
	void *context;

	check(has_event() && !ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return cq;
}

static struct ibv_qp *make_source(unsigned weight)
{
	struct ibv_qp *qp = make_qp(make_cq(8, channel), NULL);

	check(!verbatim_set_cq_weight(qp->send_cq, weight));
	bring_up(qp, qp->qp_num, 18);
	return qp;
}

static void walk(enum verbatim_policy policy, const char *expected)
{
	struct ibv_qp *a = make_source(2), *b = make_source(1), *c = make_source(1);
	char served[DECISIONS + 1] = "";

	check(!verbatim_set_policy(device, VERBATIM_GATE_VECTOR, policy));
	complete_something(c);
	check(!has_event());
	step("C gets completions. It is not armed, so it raises nothing.");

	arm_and_complete(a);
	arm_and_complete(b);
	step("A and B are armed and get completions. Both wait for the vector.");

	for (int i = 0; i < DECISIONS; i++) {
		served[i] = next_event() == a->send_cq ? 'A' : 'B';
		if (served[i] == 'A') {
			arm_and_complete(a);
			step("The event is A's. It is armed again, and at once has another.");
		} else {
			complete_something(b);
			step("The event is B's. Arming is one-shot, so its next completion raises "
			     "none.");
		}
	}
	check(!strcmp(served, expected));

	check(next_event() == a->send_cq);
	if (!strchr(served, 'B')) {
		check(next_event() == b->send_cq);
		step("B is served only when A falls silent.");
	}
	check(!has_event());
}

int main(void)
{
	open_device();
	channel = ibv_create_comp_channel(device);
	check(channel);
	chapter("Round-robin");
	walk(VERBATIM_ROUND_ROBIN, "ABAA");
	chapter("Strict priority for A");
	walk(VERBATIM_PRIORITY, "AAAA");
	return EXIT_SUCCESS;
}
