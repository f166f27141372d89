/* The injection points, and ConnectX's way with an absent page. */
#include "injector.h"

#define LENGTH (6 * MTU)
#define ON_DEMAND (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_ON_DEMAND)

/* Every way in which a transfer meets memory. */
static const struct dma {
	enum ibv_qp_type type;
	enum ibv_wr_opcode opcode;
	struct end *end;
	enum injection_point point;
	enum ibv_wc_status status; /* of the request, if that memory fails */
} dmas[] = {
	{ IBV_QPT_RC, IBV_WR_SEND, &a, INJECT_GATHER, IBV_WC_LOC_QP_OP_ERR },
	{ IBV_QPT_RC, IBV_WR_SEND, &b, INJECT_SCATTER, IBV_WC_REM_OP_ERR },
	{ IBV_QPT_RC, IBV_WR_RDMA_WRITE, &a, INJECT_GATHER, IBV_WC_LOC_QP_OP_ERR },
	{ IBV_QPT_RC, IBV_WR_RDMA_WRITE, &b, INJECT_SCATTER, IBV_WC_REM_OP_ERR },
	{ IBV_QPT_RC, IBV_WR_RDMA_READ, &b, INJECT_GATHER, IBV_WC_REM_OP_ERR },
	{ IBV_QPT_RC, IBV_WR_RDMA_READ, &a, INJECT_SCATTER, IBV_WC_LOC_QP_OP_ERR },
	{ IBV_QPT_XRC_SEND, IBV_WR_SEND, &b, INJECT_SCATTER, IBV_WC_REM_OP_ERR },
	{ IBV_QPT_UC, IBV_WR_SEND, &a, INJECT_GATHER, IBV_WC_LOC_QP_OP_ERR },
	{ IBV_QPT_UC, IBV_WR_RDMA_WRITE, &b, INJECT_SCATTER, IBV_WC_SUCCESS },
};

static const uint32_t offsets[] = { 0, 1, MTU, 2 * MTU + 100, 3 * MTU, 5 * MTU, LENGTH - 1 };

static struct end *destination(const struct dma *dma)
{
	return dma->opcode == IBV_WR_RDMA_READ ? &a : &b;
}

/* A gather sends whole packets. */
static uint32_t bytes_before(const struct dma *dma, uint32_t offset)
{
	return dma->point == INJECT_GATHER ? offset / MTU * MTU : offset;
}

static void start(const struct dma *dma, int action, uint32_t offset)
{
	restart();
	connect_pair(dma->type);
	strike(dma->end, dma->point, action, offset);
	injector.most_firings = 2;
	if (dma->opcode == IBV_WR_SEND)
		receive(&b, LENGTH);
	submit(&a, dma->opcode, LENGTH);
}

static const struct event *failure_at(const struct end *end)
{
	for (enum event_kind kind = EVENT_SEND_FAILED; kind <= EVENT_QP_FAILED; kind++)
		if (count_events(end, kind))
			return &end->last_events[kind];
	fail();
	return NULL;
}

TEST_ON_EVERY_LINK(a_stall_at_any_byte_resumes_there_and_rewrites_nothing)
{
	for_each_row(dma, dmas) {
		for_each_row(offset, offsets) {
			start(dma, VERDICT_STALL, *offset);
			run_for(STALL_TIME - 1);
			expect_copied(destination(dma), bytes_before(dma, *offset));
			expect_no_completion(&b);
			run();
			expect_send(&a, 0, IBV_WC_SUCCESS);
			expect_copied(destination(dma), LENGTH);
			assert_int_equal(destination(dma)->stored_bytes, LENGTH);
			assert_int_equal(injector.firings, 1);
			assert_int_equal(count_events(dma->end, EVENT_PAGE_FAULT), 1);
		}
	}
}

TEST_ON_EVERY_LINK(a_failure_at_any_byte_touches_no_later_one_and_says_how_many_landed)
{
	for_each_row(dma, dmas) {
		for_each_row(offset, offsets) {
			start(dma, VERDICT_FAIL, *offset);
			submit(&a, IBV_WR_RDMA_WRITE, 0);
			run();
			expect_send(&a, 0, dma->status);
			expect_send(&a, 1, dma->status ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
			if (dma->opcode == IBV_WR_SEND && dma->end == &b)
				expect_receive(&b, 0, IBV_WC_LOC_QP_OP_ERR);
			expect_copied(destination(dma), bytes_before(dma, *offset));
			assert_true(dma->end->qp->state >= IBV_QPS_SQE);
			assert_int_equal(failure_at(dma->end)->cause, CAUSE_MEMORY_FAILED);
			assert_int_equal(failure_at(dma->end)->bytes_landed,
					 bytes_before(dma, *offset));
		}
	}
}

TEST_ON_EVERY_LINK(memory_that_really_fails_says_how_many_bytes_landed)
{
	for_each_row(dma, dmas) {
		restart();
		connect_pair(dma->type);
		sim_break_memory(&sim, dma->end->memory + 3 * PAGE, PAGE, CAUSE_MEMORY_FAILED);
		if (dma->opcode == IBV_WR_SEND)
			receive(&b, 6 * PAGE);
		submit(&a, dma->opcode, 6 * PAGE);
		run();
		expect_send(&a, 0, dma->status);

		uint32_t landed = failure_at(dma->end)->bytes_landed;

		assert_in_range(landed, dma->point == INJECT_SCATTER ? 3 * PAGE : 0, 3 * PAGE);
		assert_true(!memcmp(a.memory, b.memory, landed));
	}
}

TEST_ON_EVERY_LINK(an_atomic_stalls_or_fails_whole)
{
	for (int action = VERDICT_STALL; action <= VERDICT_FAIL; action++) {
		for (int side = 0; side < 2; side++) {
			restart();
			connect_pair(IBV_QPT_RC);
			*word(&b, 0) = 40;
			strike(side ? &b : &a, INJECT_SCATTER, action, 0);
			submit(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
			run();
			expect_send(&a, 0,
				    action == VERDICT_STALL ? IBV_WC_SUCCESS :
				    side		    ? IBV_WC_REM_OP_ERR :
							      IBV_WC_LOC_QP_OP_ERR);
			assert_int_equal(*word(&b, 0), side && action == VERDICT_FAIL ? 40 : 41);
			assert_int_equal(*word(&a, 0) == 40, action == VERDICT_STALL);
		}
	}
}

TEST_ON_EVERY_LINK(a_datagram_fails_at_an_offset_that_counts_its_grh)
{
	connect_pair(IBV_QPT_UD);
	strike(&b, INJECT_SCATTER, VERDICT_FAIL, GRH_SIZE + 10);
	receive(&b, MTU);
	submit(&a, IBV_WR_SEND, 100);
	run();
	expect_receive(&b, 0, IBV_WC_LOC_QP_OP_ERR);
	assert_memory_equal(b.memory + GRH_SIZE, a.memory, 10);
	assert_true(is_untouched(&b, GRH_SIZE + 10, MTU));
	assert_int_equal(failure_at(&b)->bytes_landed, GRH_SIZE + 10);
}

TEST_ON_EVERY_LINK(each_message_is_asked_about_once_however_often_it_is_sent)
{
	for_each_row(dma, dmas) {
		if (dma->type == IBV_QPT_UC)
			continue;
		restart();
		connect_pair(dma->type);
		strike(dma->end, dma->point, VERDICT_GO_ON, 2 * MTU);
		injector.most_firings = 10;
		a.drops = b.drops = 0x3;
		for (int i = 0; i < 3; i++) {
			receive(&b, LENGTH);
			submit(&a, dma->opcode, LENGTH);
		}
		run_for(SECOND);
		for (int i = 0; i < 3; i++)
			expect_send(&a, i, IBV_WC_SUCCESS);
		assert_int_equal(injector.firings, 3);
		assert_int_equal(injector.site.is_responder, dma->end == &b);
		assert_int_equal(injector.site.has_wr_id,
				 dma->end == &a || dma->opcode == IBV_WR_SEND);
		assert_int_equal(injector.site.wr_id, injector.site.has_wr_id ? 2 : 0);
	}
}

TEST_ON(SIM_LINK_DIRECT, a_watch_closes_the_direct_path_both_ways_and_opens_it_again)
{
	connect_pair(IBV_QPT_RC);
	for (int side = 0; side < 3; side++) {
		nic_watch(&a.device->nic, side == 0);
		nic_watch(&b.device->nic, side == 1);
		submit(&a, IBV_WR_RDMA_WRITE, 8);
		run();
		expect_send(&a, side, IBV_WC_SUCCESS);
		assert_int_equal(count_events(&a, EVENT_DIRECT_COPY), side == 2);
	}
}

TEST_ON(SIM_LINK_DIRECT, direct_copies_are_counted_at_their_target)
{
	const struct port_counters *counters = &b.device->port.counters;

	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 3 * MTU);
	run();
	submit(&a, IBV_WR_RDMA_READ, 2 * MTU);
	run();
	nic_collect_counters(&b.device->nic);
	nic_collect_counters(&b.device->nic);
	assert_int_equal(a.sent_count, 0);
	assert_true(counters->received_bytes == 3 * MTU && counters->received_packets == 3);
	assert_true(counters->sent_bytes == 2 * MTU && counters->sent_packets == 2);
}

TEST_ON_EVERY_LINK(a_watch_catches_the_small_messages_of_a_busy_connection)
{
	connect_pair(IBV_QPT_RC);
	for (int i = 0; i < 4; i++) {
		if (i == 2)
			strike(&b, INJECT_RECEIVE, VERDICT_FAIL, 0);
		injector.most_firings = injector.firings + 1;
		receive(&b, 8);
		submit(&a, IBV_WR_SEND, 8);
		run();
		expect_receive(&b, i, IBV_WC_SUCCESS);
	}
	assert_int_equal(count_events(&a, EVENT_RNR_NAK_RECEIVED), 2);
}

static void delay_first_of_two_sends(void)
{
	connect_pair(IBV_QPT_RC);
	strike(&a, INJECT_COMPLETION, VERDICT_STALL, 0);
	cq_arm(a.send_cq, false);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run_for(STALL_TIME / 2);
	expect_no_completion(&a);
	assert_int_equal(a.notifications, 0);
}

TEST_ON_EVERY_LINK(a_delayed_completion_holds_up_its_own_work_queue_alone)
{
	delay_first_of_two_sends();
	receive(&a, 8);
	submit(&b, IBV_WR_SEND, 8);
	run_for(10 * LATENCY);
	expect_receive(&a, 0, IBV_WC_SUCCESS);
	expect_no_completion(&a);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	assert_int_equal(a.notifications, 1);
}

TEST(delayed_completions_come_before_an_error_and_at_the_end_of_the_watch)
{
	for (int fails = 0; fails < 2; fails++) {
		restart();
		delay_first_of_two_sends();
		if (fails)
			submit(&a, IBV_WR_RDMA_WRITE, MEMORY_SIZE + 1);
		else
			nic_watch(&a.device->nic, false);
		sim_settle(&sim);
		expect_send(&a, 0, IBV_WC_SUCCESS);
		expect_send(&a, 1, IBV_WC_SUCCESS);
		if (fails)
			expect_send(&a, 2, IBV_WC_LOC_PROT_ERR);
	}
}

TEST(reset_discards_delayed_completions_and_gives_their_srq_slots_back)
{
	b.srq = make_srq(&b, (struct srq_attr){ .sizes = { 1, 1 } });
	connect_pair(IBV_QPT_RC);
	strike(&b, INJECT_COMPLETION, VERDICT_STALL, 0);
	receive(&b, 8);
	submit(&a, IBV_WR_SEND, 8);
	run_for(STALL_TIME / 2);
	move_to(&b, IBV_QPS_RESET);
	assert_true(nic_deadline(&b.device->nic) == NEVER);
	run();
	expect_no_completion(&b);
	receive(&b, 8);
}

TEST_ON_EVERY_LINK(with_the_setting_a_stall_draws_an_rnr_nak_for_its_packet)
{
	b.device->nic.config.page_faults_draw_rnr = true;
	connect_pair(IBV_QPT_RC);
	strike(&b, INJECT_SCATTER, VERDICT_STALL, 2 * MTU);
	receive(&b, LENGTH);
	submit(&a, IBV_WR_SEND, LENGTH);
	run_for(STALL_TIME - 1);
	expect_last_acknowledgement(&b, SYNDROME_KIND_RNR | b.attr.min_rnr_timer, PSN(2));
	assert_true(count_events(&a, EVENT_RNR_NAK_RECEIVED) > 1);
	assert_int_equal(b.qp->parked_bytes, 0);
	expect_copied(&b, 2 * MTU);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	assert_int_equal(expect_receive(&b, 0, IBV_WC_SUCCESS).byte_len, LENGTH);
	expect_copied(&b, LENGTH);
	assert_int_equal(b.stored_bytes, LENGTH);
}

TEST_ON_EVERY_LINK(with_the_setting_a_first_touch_needs_rnr_retries)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };

	for_each_row(opcode, opcodes) {
		for (uint8_t retries = 0; retries < 2; retries++) {
			restart();
			b.device->nic.config.page_faults_draw_rnr = true;
			a.attr.rnr_retry = retries;
			reregister(&b, ON_DEMAND);
			connect_pair(IBV_QPT_RC);
			receive(&b, 8);
			submit(&a, *opcode, 8);
			run();
			expect_send(&a, 0, retries ? IBV_WC_SUCCESS : IBV_WC_RNR_RETRY_EXC_ERR);
			assert_int_equal(b.last_events[EVENT_RNR_NAK_SENT].cause,
					 CAUSE_PAGE_ABSENT);
		}
	}
}
