/* An SRQ fails. All its QPs go to ERROR at once, and their flushes share one CQE write path. */
#include "example.h"

#include <string.h>

#define CROWD 10000

static struct ibv_qp *qps[CROWD];
static struct ibv_cq *cq;

/* Their peer is in RESET and never answers, so their requests stay. wr_id is "1a", "1b", ... */
static void make_qps(int count)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });

	check(srq);
	cq = make_cq(2 * count + 1, NULL);

	uint32_t peer = make_qp(cq, NULL)->qp_num;

	for (int i = 0; i < count; i++) {
		qps[i] = make_qp(cq, srq);
		bring_up(qps[i], peer, 0);
		for (int request = 0; request < (i ? 2 : 3); request++)
			post_send(qps[i], (uint64_t)(i + 1) << 8 | ('a' + request), NULL);
	}
}

static void fail_srq(int count)
{
	int events[IBV_EVENT_WQ_FATAL + 1] = { 0 };
	struct ibv_async_event event;

	check(!verbatim_remove_rule(add_rule("srq-error qp=%u", qps[0]->qp_num)));
	for (int i = 0; i < 1 + 2 * count; i++) {
		check(!ibv_get_async_event(device, &event));
		events[event.event_type]++;
		ibv_ack_async_event(&event);
	}
	step("The SRQ fails: %d SRQ_ERR, %d QP_FATAL, %d QP_LAST_WQE_REACHED.",
	     events[IBV_EVENT_SRQ_ERR], events[IBV_EVENT_QP_FATAL],
	     events[IBV_EVENT_QP_LAST_WQE_REACHED]);
	check(events[IBV_EVENT_SRQ_ERR] == 1 && events[IBV_EVENT_QP_FATAL] == count &&
	      events[IBV_EVENT_QP_LAST_WQE_REACHED] == count);
}

static void walk(enum verbatim_policy policy, const char *expected)
{
	char order[32] = "";
	struct ibv_wc wc;

	make_qps(3);
	check(!verbatim_set_policy(device, VERBATIM_GATE_FLUSH, policy));
	check(!verbatim_set_qp_weight(qps[0], 2));
	step("QPs 1, 2 and 3 share an SRQ and a CQ, and hold 1a 1b 1c, 2a 2b and 3a 3b.");
	fail_srq(3);
	for (size_t length = 0; ibv_poll_cq(cq, 1, &wc) == 1;) {
		check(wc.status == IBV_WC_WR_FLUSH_ERR && length < sizeof(order));
		length += snprintf(order + length, sizeof(order) - length, " %d%c",
				   (int)(wc.wr_id >> 8), (char)wc.wr_id);
	}
	step("The flushes come as%s.", order);
	check(!strcmp(order, expected));
}

static void walk_with_a_crowd(void)
{
	static char flushed[CROWD];
	struct ibv_wc wc;
	int flushes = 0;

	make_qps(CROWD);
	step("%d QPs share an SRQ, and hold %d requests.", CROWD, 2 * CROWD + 1);
	fail_srq(CROWD);
	for (; ibv_poll_cq(cq, 1, &wc) == 1; flushes++)
		check(wc.status == IBV_WC_WR_FLUSH_ERR &&
		      (char)wc.wr_id == 'a' + flushed[(wc.wr_id >> 8) - 1]++);
	step("%d flushes, and each QP's are in order.", flushes);
	check(flushes == 2 * CROWD + 1);
}

int main(void)
{
	open_device();
	chapter("Round-robin");
	walk(VERBATIM_ROUND_ROBIN, " 1a 2a 3a 1b 2b 3b 1c");
	chapter("Strict priority for QP 1");
	walk(VERBATIM_PRIORITY, " 1a 1b 1c 2a 3a 2b 3b");
	chapter("A crowd");
	walk_with_a_crowd();
	return EXIT_SUCCESS;
}
