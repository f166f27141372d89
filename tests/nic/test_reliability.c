/* Sequence numbers, acknowledgements, timers, retries and duplicates on RC. */
#include "rig.h"

#define RNR_NAK(code) (SYNDROME_KIND_RNR | (code))

static struct packet_header empty_write(uint32_t psn)
{
	return (struct packet_header){ OP_WRITE, PACKET_ONLY | PACKET_ACK_REQUEST, .psn = psn };
}

/* a's requests go nowhere, and the test answers them. */
static void connect_to_script(void)
{
	connect_pair(IBV_QPT_RC);
	a.is_muted = true;
}

TEST(silence_costs_one_retry_for_each_timeout)
{
	static const uint8_t settings[][2] = { { 1, 0 }, { 8, 1 }, { 14, 7 }, { 31, 3 } };

	for_each_row(setting, settings) {
		uint64_t timeout = ACK_TIMEOUT((*setting)[0]);
		unsigned retries = (*setting)[1];

		restart();
		a.attr.timeout = (*setting)[0];
		a.attr.retry_cnt = retries;
		connect_to_script();
		submit(&a, IBV_WR_RDMA_WRITE, 8);
		run_for(timeout * (retries + 1) - 1);
		expect_no_completion(&a);
		run_for(4 * timeout * (retries + 1));
		expect_send(&a, 0, IBV_WC_RETRY_EXC_ERR);
		expect_state(&a, IBV_QPS_ERR);
		assert_int_equal(a.sent_count, retries + 1);
		for (unsigned i = 1; i <= retries; i++)
			assert_in_range(a.sent[i].time - a.sent[i - 1].time, timeout, 4 * timeout);
	}
}

TEST(timeout_zero_waits_for_ever)
{
	a.attr.timeout = 0;
	connect_to_script();
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	assert_false(sim_step(&sim, NEVER));
	assert_int_equal(a.sent_count, 1);
	expect_no_completion(&a);
}

TEST(new_requests_do_not_put_the_timeout_off)
{
	a.attr.retry_cnt = 0;
	connect_to_script();
	for (int i = 0; i < 10; i++) {
		submit(&a, IBV_WR_RDMA_WRITE, 8);
		run_for(ACK_TIMEOUT(14) / 2);
	}
	expect_send(&a, 0, IBV_WC_RETRY_EXC_ERR);
}

TEST(a_request_after_a_pause_gets_a_whole_timeout)
{
	a.attr.retry_cnt = 0;
	connect_pair(IBV_QPT_RC);
	for (int i = 0; i < 8; i++) {
		b.holds = UINT64_MAX;
		submit(&a, IBV_WR_RDMA_WRITE, 8);
		run_for(ACK_TIMEOUT(14) * 9 / 10);
		sim_release(&sim);
		run_for(ACK_TIMEOUT(14) * i / 3 + 2 * LATENCY);
		expect_send(&a, i, IBV_WC_SUCCESS);
	}
}

TEST(progress_restores_the_retries)
{
	a.attr.retry_cnt = a.attr.rnr_retry = 1;
	connect_to_script();
	for (unsigned i = 0; i < 4; i++)
		submit(&a, IBV_WR_SEND, 8);
	run();
	for (unsigned i = 0; i < 4; i++) {
		uint64_t timeouts = count_events(&a, EVENT_TIMEOUT);

		inject(&a, acknowledgement(RNR_NAK(1), PSN(i)));
		while (count_events(&a, EVENT_TIMEOUT) == timeouts)
			assert_true(sim_step(&sim, NEVER));
		inject(&a, acknowledgement(SYNDROME_ACK, PSN(i)));
		expect_send(&a, i, IBV_WC_SUCCESS);
	}
}

TEST(a_sequence_nak_acknowledges_all_before_it_and_goes_back)
{
	connect_to_script();
	submit(&a, IBV_WR_SEND, 8);
	submit(&a, IBV_WR_RDMA_WRITE, 3 * MTU);
	run();
	a.memory[MTU] = 0xee; /* a retry gathers again */
	inject(&a, acknowledgement(SYNDROME_NAK_SEQUENCE, PSN(2)));
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_no_completion(&a);
	assert_int_equal(a.sent_count, 6);
	assert_int_equal(a.sent[4].header.psn, PSN(2));
	assert_int_equal(a.sent[4].header.flags & PACKET_ONLY, 0);
	assert_int_equal(a.sent[4].payload[0], 0xee);
}

TEST(a_sequence_nak_costs_a_retry)
{
	a.attr.retry_cnt = 0;
	connect_pair(IBV_QPT_RC);
	a.drops = 1;
	submit(&a, IBV_WR_RDMA_WRITE, 2 * MTU);
	run();
	expect_send(&a, 0, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(a.sent_count, 2);
}

TEST(acks_are_cumulative_and_those_out_of_range_are_ignored)
{
	connect_to_script();
	for (int i = 0; i < 3; i++)
		submit(&a, IBV_WR_SEND, 2 * MTU);
	run();
	inject(&a, acknowledgement(SYNDROME_ACK, PSN(6)));
	inject(&a, acknowledgement(SYNDROME_NAK_ACCESS, PSN(6)));
	inject(&a, acknowledgement(SYNDROME_NAK_ACCESS, PSN(-1)));
	inject(&a, acknowledgement(SYNDROME_ACK, PSN(0)));
	expect_no_completion(&a);
	inject(&a, acknowledgement(5 /* credits */, PSN(4)));
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	inject(&a, acknowledgement(SYNDROME_NAK_SEQUENCE, PSN(1)));
	inject(&a, acknowledgement(RNR_NAK(1), PSN(2)));
	run();
	expect_no_completion(&a);
	assert_int_equal(a.sent_count, 6);
}

TEST(the_window_bounds_what_is_in_flight)
{
	connect_pair(IBV_QPT_RC);
	b.holds = UINT64_MAX;
	submit(&a, IBV_WR_RDMA_WRITE, 200 * MTU);
	run();
	assert_int_equal(a.sent_count, sim.config.window);
	b.holds = 0;
	sim_release(&sim);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	assert_int_equal(a.sent_count, 200);
}

TEST(a_gap_draws_one_nak)
{
	connect_pair(IBV_QPT_RC);
	inject(&b, empty_write(PSN(1)));
	inject(&b, empty_write(PSN(2)));
	inject(&b, empty_write(PSN((1 << 23) - 1)));
	assert_int_equal(b.sent_count, 1);
	expect_last_acknowledgement(&b, SYNDROME_NAK_SEQUENCE, PSN(0));

	/* A duplicate is still answered, and does not end the silence. */
	inject(&b, empty_write(PSN(1 << 23)));
	expect_last_acknowledgement(&b, SYNDROME_ACK, PSN(-1));
	inject(&b, empty_write(PSN(1)));
	assert_int_equal(b.sent_count, 2);

	inject(&b, empty_write(PSN(0)));
	expect_last_acknowledgement(&b, SYNDROME_ACK, PSN(0));
	inject(&b, empty_write(PSN(2)));
	expect_last_acknowledgement(&b, SYNDROME_NAK_SEQUENCE, PSN(1));
	assert_int_equal(count_events(&b, EVENT_SEQUENCE_NAK_SENT), 2);
}

TEST(each_rnr_code_has_its_delay)
{
	static const uint32_t microseconds[32] = {
		655360, 10,    20,    30,    40,    60,	    80,	    120,    160,    240,    320,
		480,	640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240,  15360,
		20480,	30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	};

	for (unsigned code = 0; code < 32; code++) {
		restart();
		b.attr.min_rnr_timer = code;
		a.attr.timeout = 1; /* which must not cut the wait short */
		a.attr.retry_cnt = 0;
		a.attr.rnr_retry = 1;
		connect_pair(IBV_QPT_RC);
		submit(&a, IBV_WR_SEND, 8);
		run_for(SECOND);
		expect_last_acknowledgement(&b, RNR_NAK(code), PSN(0));
		expect_send(&a, 0, IBV_WC_RNR_RETRY_EXC_ERR);
		assert_int_equal(a.sent[1].time, 2 * LATENCY + microseconds[code] * MICROSECOND);
	}
}

TEST_ON_EVERY_LINK(rnr_retries_are_counted)
{
	for (unsigned retries = 0; retries < 7; retries++) {
		restart();
		a.attr.rnr_retry = retries;
		connect_pair(IBV_QPT_RC);
		submit(&a, IBV_WR_SEND, 3 * MTU);
		submit(&a, IBV_WR_SEND, 8);
		run();
		expect_send(&a, 0, IBV_WC_RNR_RETRY_EXC_ERR);
		expect_send(&a, 1, IBV_WC_WR_FLUSH_ERR);
		assert_int_equal(count_acknowledgements(&b, RNR_NAK(12)), retries + 1);
		assert_int_equal(b.sent_count, retries + 1); /* what follows draws no NAK */
		expect_state(&b, IBV_QPS_RTS);
	}
}

TEST_ON_EVERY_LINK(rnr_retry_seven_is_for_ever)
{
	a.attr.retry_cnt = 0;
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_SEND, 0);
	run_for(SECOND);
	assert_true(count_events(&a, EVENT_RNR_NAK_RECEIVED) > 1000);
	receive(&b, 0);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_receive(&b, 0, IBV_WC_SUCCESS);
}

TEST_ON_EVERY_LINK(a_write_with_immediate_needs_its_receive_at_the_last_packet)
{
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE_WITH_IMM, 3 * MTU);
	run();
	expect_last_acknowledgement(&b, RNR_NAK(12), PSN(2));
	receive(&b, 0);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	assert_int_equal(expect_receive(&b, 0, IBV_WC_SUCCESS).byte_len, 3 * MTU);
	expect_copied(&b, 3 * MTU);
	assert_int_equal(b.stored_bytes, 3 * MTU);
}

TEST(duplicate_sends_and_writes_are_acknowledged_and_not_executed)
{
	connect_pair(IBV_QPT_RC);
	for (int i = 0; i < 4; i++)
		receive(&b, 8);
	submit(&a, IBV_WR_SEND, 8);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	submit(&a, IBV_WR_RDMA_WRITE_WITH_IMM, 8);
	run();
	expect_receive(&b, 0, IBV_WC_SUCCESS);
	expect_receive(&b, 1, IBV_WC_SUCCESS);
	b.stored_bytes = 0;
	for (unsigned i = 0; i < 3; i++) {
		b.sent_count = 0;
		a.sent[i].header.flags |= PACKET_ACK_REQUEST;
		inject(&b, a.sent[i].header);
		expect_last_acknowledgement(&b, SYNDROME_ACK, PSN(2));
		assert_int_equal(last_sent(&b)->msn, 3);
	}
	assert_int_equal(b.stored_bytes, 0);
	expect_no_completion(&b);
	assert_int_equal(count_events(&b, EVENT_DUPLICATE_REQUEST), 3);
}

TEST(an_atomic_runs_once_when_its_answer_is_lost)
{
	connect_pair(IBV_QPT_RC);
	*word(&b, 0) = 40;
	b.drops = 3;
	submit(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	run_for(SECOND);
	assert_int_equal(count_packets(&a, OP_FETCH_ADD), 3);
	expect_send(&a, 0, IBV_WC_SUCCESS);
	assert_int_equal(*word(&a, 0), 40);
	assert_int_equal(*word(&b, 0), 41);
}

TEST(only_the_newest_atomics_are_remembered)
{
	b.attr.max_dest_rd_atomic = a.attr.max_rd_atomic = 3;
	connect_pair(IBV_QPT_RC);
	*word(&b, 0) = 0;
	for (int i = 0; i < 4; i++)
		submit(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	run();
	inject(&b, a.sent[0].header);
	assert_int_equal(b.sent_count, 4);
	for (unsigned i = 1; i < 4; i++) {
		inject(&b, a.sent[i].header);
		assert_int_equal(last_sent(&b)->original, i);
		assert_int_equal(last_sent(&b)->psn, PSN(i));
	}
	assert_int_equal(*word(&b, 0), 4);
}

TEST(a_lost_read_response_is_asked_for_again_from_there)
{
	const struct packet_header *again = &a.sent[1].header;

	connect_pair(IBV_QPT_RC);
	b.drops = 1 << 1;
	submit(&a, IBV_WR_RDMA_READ, 4 * MTU + 1);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_copied(&a, 4 * MTU + 1);
	assert_int_equal(a.sent_count, 2);
	assert_int_equal(again->psn, PSN(1));
	assert_int_equal(again->address, (uintptr_t)b.memory + MTU);
	assert_int_equal(again->total_length, 3 * MTU + 1);
	assert_int_equal(b.sent[5].header.flags & PACKET_ONLY, PACKET_FIRST);
	assert_int_equal(b.sent[5].header.psn, PSN(1));
}

TEST(a_resumed_read_may_be_answered_without_a_first_packet)
{
	struct packet_header response = { OP_READ_RESPONSE, PACKET_FIRST, .syndrome = SYNDROME_ACK,
					  .psn = PSN(0), .length = MTU };

	connect_to_script();
	submit(&a, IBV_WR_RDMA_READ, 2 * MTU);
	run();
	inject(&a, response);
	run_for(4 * ACK_TIMEOUT(14));
	assert_int_equal(last_sent(&a)->psn, PSN(1));
	response.flags = PACKET_LAST;
	response.psn = PSN(1);
	inject(&a, response);
	expect_send(&a, 0, IBV_WC_SUCCESS);
}

TEST(an_ack_beyond_an_unanswered_request_means_retry)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP };

	for_each_row(opcode, opcodes) {
		restart();
		connect_pair(IBV_QPT_RC);
		b.drops = 1;
		submit(&a, *opcode, 8);
		submit(&a, IBV_WR_RDMA_WRITE, 0);
		run();
		assert_int_equal(count_events(&a, EVENT_RESPONSE_LOST), 1);
		expect_send(&a, 0, IBV_WC_SUCCESS);
		expect_send(&a, 1, IBV_WC_SUCCESS);
		expect_copied(&a, 8);
	}
}

TEST(a_duplicate_read_runs_again_inside_the_original)
{
	struct packet_header again;

	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_READ, 2 * MTU);
	run();
	b.memory[0] = 0xee;
	again = a.sent[0].header;
	inject(&b, again);
	assert_int_equal(count_packets(&b, OP_READ_RESPONSE), 4);
	assert_int_equal(b.sent[2].payload[0], 0xee);

	again.total_length++;
	inject(&b, again);
	again = a.sent[0].header;
	again.address += PAGE;
	inject(&b, again);
	again = a.sent[0].header;
	again.rkey++;
	inject(&b, again);
	assert_int_equal(count_packets(&b, OP_READ_RESPONSE), 4);
}

/* The READ is over, so the program was right to deregister. */
TEST(a_late_duplicate_read_whose_key_is_gone_is_dropped)
{
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_READ, 8);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	must(region_destroy(disown(b.region), &why));
	inject(&b, a.sent[0].header);
	assert_int_equal(b.sent_count, 1);
	expect_state(&b, IBV_QPS_RTS);
}

/* Takes b's expected PSN all the way round but for one, with WRITEs whose data nobody reads. */
static void go_round_the_psns(void)
{
	struct region *region = b.region;

	b.region = make_region(b.pd, (struct region_attr){ .length = UINT32_MAX,
							   .access = ALL_ACCESS,
							   .is_null = true });
	for (uint32_t left = PSN_MASK; left;) {
		uint32_t packets = MIN(left, 1U << 20);

		inject(&b, aimed_at(&b, (struct packet_header){
						OP_WRITE, PACKET_ONLY, .mtu_shift = 10,
						.psn = query(&b).rq_psn, .length = packets * MTU,
						.total_length = packets * MTU }));
		left -= packets;
	}
	b.region = region;
}

TEST(a_duplicate_is_not_answered_from_an_earlier_round_of_the_psns)
{
	struct packet_header add = { OP_FETCH_ADD, PACKET_ONLY, .psn = PSN(0), .swap_add = 1 };

	connect_pair(IBV_QPT_RC);
	*word(&b, 0) = 40;
	inject(&b, aimed_at(&b, add));
	go_round_the_psns();
	for (int copy = 0; copy < 2; copy++) {
		b.sent_count = 0;
		inject(&b, aimed_at(&b, add));
		assert_int_equal(last_sent(&b)->original, 41);
	}
}

TEST_ON_EVERY_LINK(the_widest_window_works_at_every_mtu)
{
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		restart();
		a.device->nic.config.window = NIC_MAX_WINDOW;
		a.attr.path_mtu = b.attr.path_mtu = mtu;
		connect_pair(IBV_QPT_RC);
		submit(&a, IBV_WR_RDMA_WRITE, MEMORY_SIZE);
		run();
		expect_send(&a, 0, IBV_WC_SUCCESS);
		expect_copied(&b, MEMORY_SIZE);
	}
}

TEST(max_rd_atomic_holds_back_the_whole_queue)
{
	a.attr.max_rd_atomic = 3;
	connect_pair(IBV_QPT_RC);
	b.holds = UINT64_MAX;
	submit(&a, IBV_WR_RDMA_READ, 8);
	submit(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	submit(&a, IBV_WR_RDMA_READ, 8);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	submit(&a, IBV_WR_RDMA_READ, 8);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
	assert_int_equal(a.sent_count, 4);
	sim_release(&sim);
	run();
	assert_int_equal(a.sent_count, 6);
}

TEST(a_fence_waits_for_reads_and_atomics_alone)
{
	static const struct {
		enum ibv_wr_opcode earlier;
		unsigned sent;
	} rows[] = { { IBV_WR_RDMA_READ, 1 },
		     { IBV_WR_ATOMIC_FETCH_AND_ADD, 1 },
		     { IBV_WR_RDMA_WRITE, 2 } };

	for_each_row(row, rows) {
		struct ibv_send_wr *wr;

		restart();
		connect_pair(IBV_QPT_RC);
		b.holds = UINT64_MAX;
		submit(&a, row->earlier, 8);
		wr = request(&a, IBV_WR_RDMA_WRITE, 8);
		wr->send_flags |= IBV_SEND_FENCE;
		post(&a, wr);
		run();
		assert_int_equal(a.sent_count, row->sent);
		sim_release(&sim);
		run();
		assert_int_equal(a.sent_count, 2);
		assert_memory_equal(a.sent[1].payload, a.memory, 8);
	}
}

TEST_ON_EVERY_LINK(long_messages_do_not_starve_other_qps)
{
	connect_pair(IBV_QPT_RC);
	for (int i = 0; i < QUEUE_DEPTH; i++)
		submit(&a, IBV_WR_RDMA_WRITE, MEMORY_SIZE);
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
	for (int place = 0; place <= QUEUE_DEPTH; place++) {
		struct ibv_wc wc = { 0 };

		assert_int_equal(cq_poll(a.send_cq, 1, &wc), 1);
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_true(wc.wr_id < QUEUE_DEPTH || place < QUEUE_DEPTH);
	}
}

TEST_ON(SIM_LINK_BURSTS, a_message_that_waits_for_its_own_turn_does_not_time_out)
{
	struct ibv_sge whole = piece(&a, 0, MEMORY_SIZE), pieces[] = { whole, whole, whole };

	a.attr.retry_cnt = 0;
	connect_pair(IBV_QPT_RC);
	a.qp->link.window = ARRAY_SIZE(pieces) * MEMORY_SIZE / MTU;

	struct ibv_send_wr *wr = request(&a, IBV_WR_RDMA_WRITE, 0);

	wr->sg_list = pieces;
	wr->num_sge = ARRAY_SIZE(pieces);
	post(&a, wr);
	for (int i = 0; i < 3; i++) {
		sim.network.now = nic_deadline(a.qp->nic);
		nic_expire(a.qp->nic, sim.network.now);
	}
	expect_no_completion(&a);
	assert_int_not_equal(count_events(&a, EVENT_DELAYED), 0);
}

static unsigned questions;

static bool count_and_decline(struct nic *nic, struct qp *qp)
{
	questions++;
	return false;
}

TEST_ON(SIM_LINK_DIRECT, the_link_hears_of_each_read_of_a_stream)
{
	a.device->nic.config.ops.prefers_direct = count_and_decline;
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_READ, 8);
	submit(&a, IBV_WR_RDMA_READ, 8);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	assert_int_equal(questions, 2);
}
