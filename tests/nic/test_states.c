/* What a QP does with work and with packets in each state. */
#include "rig.h"

TEST(sends_are_refused_before_rts_and_receives_in_reset)
{
	struct ibv_sge sge = piece(&a, 0, 8);

	create_pair(IBV_QPT_RC);
	expect_refusal(EINVAL, try_receive(&a, &sge, 1));
	for (enum ibv_qp_state early = IBV_QPS_RESET; early < IBV_QPS_RTS; early++) {
		bring_up(&a, early);
		expect_refusal(EINVAL, try_post(&a, request(&a, IBV_WR_SEND, 8)));
	}
	bring_up(&a, IBV_QPS_RTS);
	run();
	assert_int_equal(a.sent_count, 0);
}

TEST_ON_EVERY_LINK(requests_are_dropped_in_reset_init_and_err)
{
	static const enum ibv_qp_state deaf[] = { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_ERR };

	for_each_row(row, deaf) {
		restart();
		connect_pair(IBV_QPT_RC);
		move_to(&b, *row == IBV_QPS_ERR ? IBV_QPS_ERR : IBV_QPS_RESET);
		if (*row == IBV_QPS_INIT)
			bring_up(&b, IBV_QPS_INIT);
		submit(&a, IBV_WR_RDMA_WRITE, 8 * MTU);
		run();
		assert_int_equal(b.sent_count, 0);
		assert_int_equal(b.last_events[EVENT_DROPPED].cause, CAUSE_QP_NOT_READY);
		expect_untouched(&b);
	}
}

TEST_ON_EVERY_LINK(rtr_serves_requests_and_announces_the_first)
{
	create_pair(IBV_QPT_RC);
	bring_up(&a, IBV_QPS_RTS);
	bring_up(&b, IBV_QPS_INIT);
	receive(&b, 8);
	bring_up(&b, IBV_QPS_RTR);
	submit(&a, IBV_WR_RDMA_WRITE, 8 * MTU);
	run();
	expect_async(&b, IBV_EVENT_COMM_EST, 1);
	submit(&a, IBV_WR_SEND, 8);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	expect_receive(&b, 0, IBV_WC_SUCCESS);
	expect_async(&b, IBV_EVENT_COMM_EST, 1);
}

TEST(err_flushes_all_work_in_order_signalled_or_not)
{
	connect_pair(IBV_QPT_RC);
	a.is_muted = true;
	for (int i = 0; i < 3; i++) {
		struct ibv_send_wr *wr = request(&a, IBV_WR_SEND, 8);

		wr->send_flags = 0;
		post(&a, wr);
		receive(&a, 8);
		run();
	}
	move_to(&a, IBV_QPS_ERR);
	submit(&a, IBV_WR_RDMA_READ, 8);
	receive(&a, 8);
	run_for(SECOND);
	for (int i = 0; i < 4; i++) {
		assert_int_equal(expect_send(&a, i, IBV_WC_WR_FLUSH_ERR).qp_num, a.qp->qpn);
		assert_int_equal(expect_receive(&a, i, IBV_WC_WR_FLUSH_ERR).qp_num, a.qp->qpn);
	}
	expect_no_completion(&a);
	assert_int_equal(a.sent_count, 3);
	assert_int_equal(count_events(&a, EVENT_FLUSHED), 8);
	expect_async(&a, IBV_EVENT_QP_FATAL, 0);
}

TEST(err_flushes_a_receive_that_is_half_filled)
{
	connect_pair(IBV_QPT_RC);
	receive(&b, 2 * MTU);
	receive(&b, 2 * MTU);
	inject(&b, (struct packet_header){ OP_SEND, PACKET_FIRST, .psn = PSN(0), .length = MTU });
	move_to(&b, IBV_QPS_ERR);
	expect_receive(&b, 0, IBV_WC_WR_FLUSH_ERR);
	expect_receive(&b, 1, IBV_WC_WR_FLUSH_ERR);
	expect_no_completion(&b);
}

TEST(an_owed_ack_leaves_before_the_qp_goes)
{
	for (int how = 0; how < 3; how++) {
		struct packet_header send = { OP_SEND, PACKET_ONLY | PACKET_ACK_REQUEST,
					      .psn = PSN(0) };

		restart();
		connect_pair(IBV_QPT_RC);
		receive(&b, 0);
		send.dest_qpn = b.qp->qpn;
		assert_true(nic_receive(&b.device->nic, &send, a.memory, NULL));
		expect_receive(&b, 0, IBV_WC_SUCCESS);
		if (how == 2)
			must(qp_destroy(disown(b.qp), &why));
		else
			move_to(&b, how ? IBV_QPS_ERR : IBV_QPS_RESET);
		run();
		expect_last_acknowledgement(&b, SYNDROME_ACK, PSN(0));
	}
}

static void leave_work_everywhere(void)
{
	connect_pair(IBV_QPT_RC);
	receive(&a, 8);
	receive(&a, 2 * MTU);
	receive(&a, 8);
	submit(&b, IBV_WR_SEND, 8);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
	inject(&a, (struct packet_header){ OP_SEND, PACKET_FIRST, .psn = PSN(1), .length = MTU });
	a.is_muted = true;
	submit(&a, IBV_WR_RDMA_READ, 8);
	run();
	a.is_muted = false;
	a.sent_count = 0;
}

TEST(reset_discards_work_completions_and_timers)
{
	leave_work_everywhere();
	move_to(&a, IBV_QPS_RESET);
	assert_int_equal(nic_deadline(&a.device->nic), NEVER);
	run_for(SECOND);
	expect_no_completion(&a);
	assert_int_equal(a.sent_count, 0);

	move_to(&b, IBV_QPS_RESET);
	bring_up(&a, IBV_QPS_RTS);
	bring_up(&b, IBV_QPS_RTS);
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		receive(&a, 8);
		submit(&a, IBV_WR_RDMA_WRITE, 0);
	}
	run();
	submit(&b, IBV_WR_SEND, 8);
	run();
	expect_send(&a, 2, IBV_WC_SUCCESS);
	assert_int_equal(expect_receive(&a, 3, IBV_WC_SUCCESS).byte_len, 8);
	assert_int_equal(last_sent(&a)->msn, 1);
}

TEST(destruction_deletes_only_that_qps_completions)
{
	struct qp *first;

	leave_work_everywhere();
	first = a.qp;
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
	must(qp_destroy(disown(first), &why));
	run_for(SECOND);
	expect_send(&a, 2, IBV_WC_SUCCESS);
	expect_no_completion(&a);
}

TEST(reset_forgets_saved_atomics)
{
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	run();
	move_to(&b, IBV_QPS_RESET);
	b.attr.rq_psn = PSN(1);
	bring_up(&b, IBV_QPS_RTS);
	inject(&b, a.sent[0].header);
	assert_int_equal(count_packets(&b, OP_ATOMIC_ACK), 1);
}

TEST_ON(SIM_LINK_BURSTS, an_ack_from_before_a_reset_completes_nothing)
{
	connect_pair(IBV_QPT_RC);
	b.holds = 1;
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
	move_to(&a, IBV_QPS_RESET);
	bring_up(&a, IBV_QPS_RTS);
	a.is_muted = true;
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	sim_settle(&sim);
	sim_release(&sim);
	run();
	expect_no_completion(&a);
}

static void drain(bool notify)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = notify };

	must(qp_modify(a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY, &why));
}

TEST(sqd_finishes_what_has_begun_and_starts_nothing)
{
	connect_pair(IBV_QPT_RC);
	a.drops = 1 << 2;
	submit(&a, IBV_WR_RDMA_WRITE, 3 * MTU);
	run();
	drain(true);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	submit(&b, IBV_WR_RDMA_READ, 8);
	run();
	expect_send(&b, 0, IBV_WC_SUCCESS);
	assert_true(query(&a).sq_draining);
	expect_async(&a, IBV_EVENT_SQ_DRAINED, 0);

	run_for(SECOND);
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_no_completion(&a);
	assert_false(query(&a).sq_draining);
	expect_async(&a, IBV_EVENT_SQ_DRAINED, 1);

	move_to(&a, IBV_QPS_RTS);
	run();
	expect_send(&a, 1, IBV_WC_SUCCESS);
}

TEST(an_idle_queue_drains_at_once_and_says_so_if_asked)
{
	connect_pair(IBV_QPT_UD);
	drain(false);
	run();
	expect_async(&a, IBV_EVENT_SQ_DRAINED, 0);
	move_to(&a, IBV_QPS_RTS);
	drain(true);
	run();
	expect_async(&a, IBV_EVENT_SQ_DRAINED, 1);
}

TEST(limits_changed_in_sqd_take_effect)
{
	struct ibv_qp_attr attr = { .max_rd_atomic = 16, .max_dest_rd_atomic = 16, .timeout = 10 };
	int mask = IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC;

	connect_pair(IBV_QPT_RC);
	move_to(&a, IBV_QPS_SQD);
	move_to(&b, IBV_QPS_SQD);
	must(qp_modify(a.qp, &attr, mask | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT, &why));
	must(qp_modify(b.qp, &attr, mask, &why));
	move_to(&a, IBV_QPS_RTS);
	b.is_muted = true;
	for (int i = 0; i < 16; i++)
		submit(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	run();
	assert_int_equal(a.sent_count, 16);
	expect_send(&a, 0, IBV_WC_RETRY_EXC_ERR);
	inject(&b, a.sent[0].header);
	assert_int_equal(count_packets(&b, OP_ATOMIC_ACK), 17);
}

TEST_ON_EVERY_LINK(sqe_flushes_sends_and_goes_on_receiving)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UC, IBV_QPT_UD };

	for_each_row(type, types) {
		struct ibv_send_wr *wr;

		restart();
		connect_pair(*type);
		receive(&a, 100);
		receive(&b, 100);
		wr = request(&a, IBV_WR_SEND, 8);
		wr->sg_list->lkey++;
		post(&a, wr);
		submit(&a, IBV_WR_SEND, 8);
		run();
		submit(&a, IBV_WR_SEND, 8);
		submit(&b, IBV_WR_SEND, 8);
		run();
		expect_state(&a, IBV_QPS_SQE);
		expect_send(&a, 0, IBV_WC_LOC_PROT_ERR);
		expect_send(&a, 1, IBV_WC_WR_FLUSH_ERR);
		expect_send(&a, 2, IBV_WC_WR_FLUSH_ERR);
		expect_receive(&a, 0, IBV_WC_SUCCESS);

		move_to(&a, IBV_QPS_RTS);
		submit(&a, IBV_WR_SEND, 8);
		run();
		expect_send(&a, 3, IBV_WC_SUCCESS);
		expect_receive(&b, 0, IBV_WC_SUCCESS);
	}
}

TEST(packets_for_no_qp_or_another_transport_are_dropped)
{
	create_pair(IBV_QPT_RC);
	b.qp = make_qp(&b, IBV_QPT_UC);
	a.attr.dest_qp_num = b.qp->qpn;
	bring_up(&a, IBV_QPS_RTS);
	bring_up(&b, IBV_QPS_RTS);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
	assert_int_equal(b.last_events[EVENT_DROPPED].cause, CAUSE_WRONG_TRANSPORT);
	must(qp_destroy(disown(b.qp), &why));
	run_for(SECOND);
	assert_int_equal(b.last_events[EVENT_DROPPED].cause, CAUSE_QP_UNKNOWN);
	expect_send(&a, 0, IBV_WC_RETRY_EXC_ERR);
	expect_untouched(&b);
}
