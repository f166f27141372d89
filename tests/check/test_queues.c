/* Queues that are too small, connections whose ends disagree, resets, and what is left at exit. */
#include "findings.h"

#include <verbatim/verbatim.h>

#define PATIENCE_MS (1000 * FIXTURE_PATIENCE_SECONDS)

static void never_signals(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);

	for (unsigned round = 0; round < (is_wrong ? 1 : 3); round++) {
		for (unsigned i = 1; i <= 64; i++)
			side_post(pair.a, IBV_WR_RDMA_WRITE, i,
				  .is_unsignalled = is_wrong || i < 64, SPAN(0, 8));
		if (!is_wrong)
			side_expect(pair.a, 64, IBV_WC_SUCCESS);
	}
	pair_close(pair);
}

/* The CQ would do for the one completion that is asked for. */
static void small_cq(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);

	assert_int_equal(ibv_resize_cq(pair.a->cq, is_wrong ? 7 : 8), 0);
	for (int round = 0; round < 3; round++) {
		for (unsigned i = 1; i <= 8; i++)
			side_post(pair.a, IBV_WR_RDMA_WRITE, i, .is_unsignalled = i < 8,
				  SPAN(0, 8));
		side_expect(pair.a, 8, IBV_WC_SUCCESS);
	}
	pair_close(pair);
}

static void shared_cq(bool is_wrong)
{
	struct side *side = side_open(&default_setup);
	struct ibv_qp_init_attr init = { .send_cq = side->cq,
					 .recv_cq = side->cq,
					 .cap = { 1, 64, 1, 1 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_qp *other = ibv_create_qp(side->pd, &init);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_recv_wr wr = { .wr_id = 7 };

	assert_int_equal(ibv_resize_cq(side->cq, 15), 0);
	assert_int_equal(
		ibv_modify_qp(other, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
		0);
	for (int i = 0; i < 8; i++)
		side_receive(side, .wr_id = 1);
	for (int i = 0; i < 7 + is_wrong; i++)
		assert_int_equal(ibv_post_recv(other, &wr, NULL), 0);
	assert_int_equal(ibv_destroy_qp(other), 0);
	side_close(side);
}

static void set_max_rd_atomic(struct side *side, uint8_t depth)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .max_rd_atomic = depth };

	side_set_state(side, IBV_QPS_SQD);
	assert_int_equal(ibv_modify_qp(side->qp, &attr, IBV_QP_STATE | IBV_QP_MAX_QP_RD_ATOMIC), 0);
	side_set_state(side, IBV_QPS_RTS);
}

static void read_with_depth(uint8_t depth)
{
	struct pair pair = pair_open(&default_setup, true);

	set_max_rd_atomic(pair.a, depth);
	side_post(pair.a, IBV_WR_RDMA_READ, 7, SPAN(0, 8));
	side_expect(pair.a, 7, IBV_WC_SUCCESS);
	pair_close(pair);
}

static void too_many_reads(bool is_wrong)
{
	read_with_depth(is_wrong ? 5 : 4);
}

static void no_reads(bool is_wrong)
{
	read_with_depth(!is_wrong);
}

static void mtus_differ(bool is_wrong)
{
	struct pair pair = { side_open(&default_setup),
			     side_fork(SETUP(setup.mtu = is_wrong ? IBV_MTU_4096 : setup.mtu)) };

	side_connect(pair.a, pair.b);
	exchange(pair.a, pair.b, 64);
	twin_expect("QP %#x has a path_mtu of 1024 bytes, and its peer, QP %#x, one of 4096",
		    pair.a->self.qpn, pair.b->self.qpn);
	pair_close(pair);
}

static void wide_psn(bool is_wrong)
{
	struct pair pair = pair_open(SETUP(setup.psn = is_wrong ? 0x12fffffe : 0xfffffe), false);

	exchange(pair.a, pair.b, 4096);
	pair_close(pair);
}

static void reset_after(bool is_flushed, bool is_drained)
{
	struct pair pair = pair_open(&default_setup, true);

	side_receive(pair.a, .wr_id = 9, SPAN(64, 8));
	for (int i = 1; i <= 8; i++)
		side_post(pair.a, IBV_WR_SEND, i, SPAN(0, 8));
	if (is_flushed)
		side_set_state(pair.a, IBV_QPS_ERR);
	for (int i = 1; is_drained && i <= 9; i++)
		side_expect(pair.a, i, IBV_WC_WR_FLUSH_ERR);
	side_set_state(pair.a, IBV_QPS_RESET);
	pair_close(pair);
}

static void reset_in_flight(bool is_wrong)
{
	reset_after(!is_wrong, !is_wrong);
}

static void reset_undrained(bool is_wrong)
{
	reset_after(true, !is_wrong);
}

static void stale_ack(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, false);
	int hold = verbatim_add_rule("hold op=ack dir=in");

	side_receive(pair.b, .wr_id = 1, SPAN(0, 8));
	side_post(pair.a, IBV_WR_SEND, 2, SPAN(0, 8));
	assert_int_equal(verbatim_await_rule(hold, 1, PATIENCE_MS), 0);
	side_expect(pair.b, 1, IBV_WC_SUCCESS);
	side_set_state(pair.a, IBV_QPS_ERR);
	side_expect(pair.a, 2, IBV_WC_WR_FLUSH_ERR);
	side_set_state(pair.a, IBV_QPS_RESET);
	side_set_state(pair.b, IBV_QPS_RESET);
	if (!is_wrong)
		pair.a->self.psn = 0x123456;
	side_connect(pair.a, pair.b);
	side_post(pair.a, IBV_WR_SEND, 3, SPAN(0, 8));
	assert_int_equal(verbatim_remove_rule(hold), 0);
	side_receive(pair.b, .wr_id = 4, SPAN(0, 8));
	side_expect(pair.a, 3, IBV_WC_SUCCESS);
	pair_close(pair);
}

static void leak(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, false);

	side_close(pair.a);
	if (!is_wrong)
		side_close(pair.b);
}

static struct side *closed_at_exit;

static __attribute__((destructor)) void close_at_exit(void)
{
	if (closed_at_exit)
		side_close(closed_at_exit);
}

static void leak_but_for_destructor(bool is_wrong)
{
	struct side *side = side_open(&default_setup);

	closed_at_exit = is_wrong ? NULL : side;
}

static const struct twins table[] = {
	{ "a send queue never signals", never_signals,
	  FOUND("unsignalled", "wr_id 64: all 64 slots.*" THROUGH("posted", never_signals)) },
	{ "a CQ is too small for a flush", small_cq,
	  FOUND("cq-size", "8 requests are outstanding on a CQ of 7 entries.*" THROUGH(
				   "the CQ was created", small_cq)) },
	{ "a CQ is too small for two QPs", shared_cq,
	  FOUND("cq-size", "wr_id 7: with this receive, 16 requests") },
	{ "max_rd_atomic is above the peer's", too_many_reads,
	  FOUND("rd-atomic", "max_rd_atomic of 5, .* max_dest_rd_atomic of 4.*" THROUGH(
				     "set", set_max_rd_atomic)) },
	{ "max_rd_atomic is 0", no_reads, FOUND("rd-atomic", "wr_id 7: .* max_rd_atomic 0") },
	{ "the MTUs differ", mtus_differ,
	  FOUND("mtu", "than 1024 fails" THROUGH("set", mtus_differ)) },
	{ "a PSN of 32 bits", wide_psn, FOUND("wide-psn", "rq_psn is 0x12fffffe") },
	{ "RESET discards work", reset_in_flight,
	  FOUND("reset",
		"from RTS to RESET with 8 sends and 1 receive .*" THROUGH("reset", reset_after)) },
	{ "RESET discards completions", reset_undrained,
	  FOUND("reset", "from ERR to RESET with 8 sends and 1 receive ") },
	{ "a stale ACK", stale_ack,
	  FOUND("stale", "an answer from before its reset.*" THROUGH("connected", stale_ack)),
	  .options = "--quiet" },
	{ "objects leak", leak,
	  "note \\[leaks\\].*\n  never destroyed: 1 QP, 1 CQ, 1 MR, 1 PD" THROUGH(
		  "the oldest QP was created", leak) },
	{ "objects leak, but for a destructor", leak_but_for_destructor, "never destroyed" },
};

int main(int argc, char **argv)
{
	return twins_main(argc, argv, "--check", table, ARRAY_SIZE(table));
}
