/* Send queues, receive queues, SRQs and CQs. */
#include "rig.h"

static void submit_unsignalled(void)
{
	struct ibv_send_wr *wr = request(&a, IBV_WR_RDMA_WRITE, 8);

	wr->send_flags = 0;
	post(&a, wr);
}

TEST_ON_EVERY_LINK(a_send_slot_is_free_when_a_later_completion_is_polled)
{
	uint32_t depth;

	connect_pair(IBV_QPT_RC);
	depth = a.init.cap.max_send_wr;
	assert_true(depth >= QUEUE_DEPTH);
	for (uint32_t i = 0; i < depth; i++) {
		if (i == 2)
			submit(&a, IBV_WR_RDMA_WRITE, 8);
		else
			submit_unsignalled();
	}
	run();
	expect_refusal(ENOMEM, try_post(&a, request(&a, IBV_WR_RDMA_WRITE, 8)));
	expect_send(&a, 2, IBV_WC_SUCCESS);
	for (int i = 0; i < 3; i++)
		submit_unsignalled();
	run();
	expect_refusal(ENOMEM, try_post(&a, request(&a, IBV_WR_RDMA_WRITE, 8)));
	expect_no_completion(&a);
}

TEST(a_receive_slot_is_free_when_its_completion_is_polled)
{
	for (int is_shared = 0; is_shared < 2; is_shared++) {
		restart();
		b.srq = is_shared ? make_srq(&b, (struct srq_attr){ 0 }) : NULL;
		connect_pair(IBV_QPT_RC);
		while (!try_receive(&b, NULL, 0))
			assert_true(b.next_receive_id <= 2 * QUEUE_DEPTH);
		assert_true(b.next_receive_id >= QUEUE_DEPTH);
		submit(&a, IBV_WR_SEND, 0);
		run();
		expect_refusal(ENOMEM, try_receive(&b, NULL, 0));
		expect_receive(&b, 0, IBV_WC_SUCCESS);
		receive(&b, 0);
	}
}

TEST(requests_that_cannot_be_queued_are_refused)
{
	struct ibv_sge sges[NIC_MAX_SGE + 1] = { 0 };
	struct ibv_send_wr *wr;

	connect_pair(IBV_QPT_RC);
	wr = request(&a, IBV_WR_SEND, a.init.cap.max_inline_data + 1);
	wr->send_flags |= IBV_SEND_INLINE;
	assert_int_not_equal(try_post(&a, wr), 0);
	wr = request(&a, IBV_WR_SEND, 0);
	wr->sg_list = sges;
	wr->num_sge = (int)a.init.cap.max_send_sge + 1;
	assert_int_not_equal(try_post(&a, wr), 0);
	wr->num_sge = -1;
	assert_int_not_equal(try_post(&a, wr), 0);
	expect_refusal(EINVAL, try_post(&a, request(&a, 99, 0)));
	wr = request(&a, IBV_WR_RDMA_READ, 8);
	wr->send_flags |= IBV_SEND_INLINE;
	expect_refusal(EINVAL, try_post(&a, wr));
	wr->opcode = IBV_WR_SEND;
	sim_break_memory(&sim, a.memory, 1, CAUSE_MEMORY_UNMAPPED);
	expect_refusal(EFAULT, try_post(&a, wr));
	expect_refusal(EINVAL, try_receive(&a, sges, (int)a.init.cap.max_recv_sge + 1));
	expect_refusal(EINVAL, try_receive(&a, sges, -1));
	run();
	assert_int_equal(a.sent_count, 0);
	expect_no_completion(&a);
}

TEST(staged_requests_wait_for_the_doorbell_and_can_be_taken_back)
{
	connect_pair(IBV_QPT_RC);
	must(qp_stage_send(a.qp, request(&a, IBV_WR_RDMA_WRITE, 16), NULL, &why));
	run();
	qp_discard_staged(a.qp);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
	expect_send(&a, 1, IBV_WC_SUCCESS);
	expect_copied(&b, 8);
}

TEST_ON_EVERY_LINK(inline_data_is_copied_at_the_post_whatever_its_key)
{
	struct ibv_send_wr *wr;

	connect_pair(IBV_QPT_RC);
	*word(&a, 0) = 42;
	wr = request(&a, IBV_WR_RDMA_WRITE, 8);
	wr->send_flags |= IBV_SEND_INLINE;
	wr->sg_list->lkey = 0;
	post(&a, wr);
	*word(&a, 0) = 0;
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	assert_int_equal(*word(&b, 0), 42);
}

TEST_ON_EVERY_LINK(empty_transfers_check_no_key_and_take_one_psn)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND };

	connect_pair(IBV_QPT_RC);
	receive(&b, 0);
	receive(&b, 0);
	for_each_row(opcode, opcodes) {
		struct ibv_send_wr *wr = request(&a, *opcode, 0);

		wr->wr.rdma.rkey = wr->wr.rdma.remote_addr = 0;
		post(&a, wr);
		run();
		expect_send(&a, wr->wr_id, IBV_WC_SUCCESS);
	}
	assert_int_equal(expect_receive(&b, 0, IBV_WC_SUCCESS).imm_data, IMMEDIATE);
	assert_int_equal(expect_receive(&b, 1, IBV_WC_SUCCESS).byte_len, 0);
	assert_int_equal(query(&b).rq_psn, PSN(4));
}

TEST_ON_EVERY_LINK(the_longest_scatter_and_gather_lists_work)
{
	struct ibv_sge gather[NIC_MAX_SGE], scatter[NIC_MAX_SGE];
	uint32_t gathered = 0;
	struct ibv_send_wr *wr;

	a.init.cap.max_send_sge = b.init.cap.max_recv_sge = NIC_MAX_SGE;
	connect_pair(IBV_QPT_RC);
	for (uint32_t i = 0; i < NIC_MAX_SGE; i++) {
		gather[i] = piece(&a, gathered, i % 5 * 100); /* some are empty */
		gathered += gather[i].length;
		scatter[i] = piece(&b, i * 200, 200);
	}
	must(try_receive(&b, scatter, NIC_MAX_SGE));
	wr = request(&a, IBV_WR_SEND, 0);
	wr->sg_list = gather;
	wr->num_sge = NIC_MAX_SGE;
	post(&a, wr);
	run();
	assert_int_equal(expect_receive(&b, 0, IBV_WC_SUCCESS).byte_len, gathered);
	expect_copied(&b, gathered);
}

static void deliver(unsigned send_flags)
{
	struct ibv_send_wr *wr = request(&a, IBV_WR_SEND, 2 * MTU);

	wr->send_flags |= send_flags;
	receive(&b, 2 * MTU);
	post(&a, wr);
	run();
}

TEST(arming_fires_once_for_a_completion_added_afterwards)
{
	connect_pair(IBV_QPT_RC);
	deliver(0);
	cq_arm(b.receive_cq, false);
	run();
	assert_int_equal(b.notifications, 0);
	deliver(0);
	deliver(0);
	assert_int_equal(b.notifications, 1);

	cq_arm(b.receive_cq, false);
	cq_arm(b.receive_cq, true); /* does not narrow it */
	deliver(0);
	assert_int_equal(b.notifications, 2);
}

TEST_ON_EVERY_LINK(solicited_means_a_marked_receive_or_any_error)
{
	connect_pair(IBV_QPT_RC);
	cq_arm(a.send_cq, true);
	cq_arm(b.receive_cq, true);
	deliver(0);
	assert_int_equal(b.notifications, 0);
	deliver(IBV_SEND_SOLICITED);
	assert_int_equal(b.notifications, 1);
	assert_int_equal(a.notifications, 0);
	move_to(&a, IBV_QPS_ERR);
	submit(&a, IBV_WR_SEND, 0);
	run();
	assert_int_equal(a.notifications, 1);
}

/* Returns how many completions a's new send CQ holds. */
static uint32_t connect_with_small_cq(struct cq_attr attr)
{
	attr.size = 3;
	a.init.send_cq = a.send_cq = make_cq(&a, attr);
	connect_pair(IBV_QPT_RC);
	assert_in_range(a.send_cq->mask, 3, QUEUE_DEPTH / 2);
	return a.send_cq->mask;
}

static void complete(uint32_t count)
{
	while (count--)
		submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
}

TEST(an_overrun_kills_the_cq_and_all_its_qps)
{
	uint32_t size = connect_with_small_cq((struct cq_attr){ 0 });
	struct qp *idle = a.qp;

	receive(&a, 8);
	connect_pair(IBV_QPT_RC);
	complete(size);
	expect_async(&a, IBV_EVENT_CQ_ERR, 0);
	complete(2);
	expect_async(&a, IBV_EVENT_CQ_ERR, 1);
	expect_async(&a, IBV_EVENT_QP_FATAL, 2);
	expect_state(&a, IBV_QPS_ERR);
	assert_int_equal(idle->state, IBV_QPS_ERR);
	expect_receive(&a, 0, IBV_WC_WR_FLUSH_ERR);
	for (uint32_t i = 0; i < size; i++)
		expect_send(&a, i, IBV_WC_SUCCESS);
	complete(1);
	expect_no_completion(&a);
}

TEST(a_cq_that_ignores_overruns_keeps_the_newest)
{
	uint32_t size = connect_with_small_cq((struct cq_attr){ .ignores_overrun = true });

	for (int round = 0; round < 3; round++)
		complete(QUEUE_DEPTH / 2);
	for (uint32_t i = a.next_send_id - size; i < a.next_send_id; i++)
		expect_send(&a, i, IBV_WC_SUCCESS);
	expect_async(&a, IBV_EVENT_CQ_ERR, 0);
}

TEST(a_resized_cq_keeps_its_completions_and_their_times)
{
	uint64_t before;

	connect_with_small_cq((struct cq_attr){ .has_timestamps = true });
	complete(2);
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	before = sim.network.now;
	complete(3);
	expect_refusal(EINVAL, cq_resize(a.send_cq, 2, &why));
	expect_refusal(EINVAL, cq_resize(a.send_cq, 1 << 22, &why));
	must(cq_resize(a.send_cq, 100, &why));
	complete(10);
	must(cq_resize(a.send_cq, 13, &why));
	assert_int_equal(cq_next_timestamp(a.send_cq), before + 2 * LATENCY);
	for (int i = 2; i < 15; i++)
		expect_send(&a, i, IBV_WC_SUCCESS);
	complete(13);
	expect_async(&a, IBV_EVENT_CQ_ERR, 0);
}

static struct ibv_srq_attr query_srq(void)
{
	struct ibv_srq_attr attr;

	srq_query(b.srq, &attr);
	return attr;
}

static void connect_with_srq(enum ibv_qp_type type, unsigned receives)
{
	b.srq = make_srq(&b, (struct srq_attr){ 0 });
	connect_pair(type);
	while (receives--)
		receive(&b, 2 * MTU);
}

TEST(the_srq_limit_fires_once_when_the_count_falls_below_it)
{
	connect_with_srq(IBV_QPT_RC, 4);
	must(srq_modify(b.srq, &(struct ibv_srq_attr){ .srq_limit = 3 }, IBV_SRQ_LIMIT, &why));
	for (int left = 3; left >= 0; left--) {
		submit(&a, IBV_WR_SEND, 8);
		run();
		expect_async(&b, IBV_EVENT_SRQ_LIMIT_REACHED, left < 3);
		assert_int_equal(query_srq().srq_limit, left < 3 ? 0 : 3);
	}
	expect_refusal(EINVAL, srq_modify(b.srq, &(struct ibv_srq_attr){ .srq_limit = 1000 },
					  IBV_SRQ_LIMIT, &why));
}

TEST(a_resized_srq_keeps_its_receives)
{
	struct ibv_srq_attr attr = { .max_wr = 2 };

	connect_with_srq(IBV_QPT_RC, QUEUE_DEPTH);
	submit(&a, IBV_WR_SEND, 8);
	run();
	expect_refusal(EINVAL, srq_modify(b.srq, &attr, IBV_SRQ_MAX_WR, &why));
	attr.max_wr = 1 << 20;
	expect_refusal(EINVAL, srq_modify(b.srq, &attr, IBV_SRQ_MAX_WR, &why));
	attr.max_wr = 3 * QUEUE_DEPTH;
	must(srq_modify(b.srq, &attr, IBV_SRQ_MAX_WR, &why));
	assert_true(query_srq().max_wr >= 3 * QUEUE_DEPTH);
	for (int i = QUEUE_DEPTH; i < 3 * QUEUE_DEPTH; i++)
		receive(&b, 8);
	for (int i = 0; i < 3 * QUEUE_DEPTH; i++) {
		expect_send(&a, i, IBV_WC_SUCCESS);
		expect_receive(&b, i, IBV_WC_SUCCESS);
		submit(&a, IBV_WR_SEND, 8);
		run();
	}
}

TEST(a_failed_qp_flushes_only_the_srq_receive_that_it_took)
{
	connect_with_srq(IBV_QPT_RC, 2);
	expect_refusal(EINVAL, qp_post_receive(b.qp, &(struct ibv_recv_wr){ 0 }, &why));
	inject(&b, (struct packet_header){ OP_SEND, PACKET_FIRST, .psn = PSN(0), .length = MTU });
	move_to(&b, IBV_QPS_ERR);
	move_to(&b, IBV_QPS_ERR);
	expect_receive(&b, 0, IBV_WC_WR_FLUSH_ERR);
	expect_no_completion(&b);
	expect_async(&b, IBV_EVENT_QP_LAST_WQE_REACHED, 1);

	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_SEND, 8);
	run();
	assert_int_equal(expect_receive(&b, 1, IBV_WC_SUCCESS).qp_num, b.qp->qpn);
	move_to(&a, IBV_QPS_ERR);
	expect_async(&a, IBV_EVENT_QP_LAST_WQE_REACHED, 0);
}

TEST(a_reset_qp_gives_its_srq_slots_back)
{
	connect_with_srq(IBV_QPT_RC, 0);
	while (!try_receive(&b, (struct ibv_sge[]){ piece(&b, 0, 2 * MTU) }, 1))
		continue;
	submit(&a, IBV_WR_SEND, 8);
	run();
	inject(&b, (struct packet_header){ OP_SEND, PACKET_FIRST, .psn = PSN(1), .length = MTU });
	move_to(&b, IBV_QPS_RESET);
	expect_no_completion(&b);
	receive(&b, 8);
	receive(&b, 8);
	expect_refusal(ENOMEM, try_receive(&b, NULL, 0));
}

TEST(an_srq_receive_is_checked_against_the_srqs_pd)
{
	b.pd = make_pd(&b);
	reregister(&b, ALL_ACCESS);
	connect_with_srq(IBV_QPT_RC, 1);
	submit(&a, IBV_WR_SEND, 8);
	run();
	expect_receive(&b, 0, IBV_WC_SUCCESS);
}

TEST(objects_in_use_cannot_be_destroyed)
{
	connect_with_srq(IBV_QPT_RC, 0);
	expect_refusal(EBUSY, cq_destroy(b.send_cq, &why));
	expect_refusal(EBUSY, cq_destroy(b.receive_cq, &why));
	expect_refusal(EBUSY, srq_destroy(b.srq, &why));
	expect_refusal(EBUSY, pd_destroy(b.pd, &why));
}

TEST(sizes_beyond_the_limits_are_refused)
{
	const struct nic_limits *limits = &a.device->nic.config.limits;
	const struct ibv_qp_cap caps[] = {
		{ .max_send_wr = limits->max_qp_wr + 1 },
		{ .max_recv_wr = limits->max_qp_wr + 1 },
		{ .max_send_sge = limits->max_sge + 1 },
		{ .max_recv_sge = limits->max_sge + 1 },
		{ .max_inline_data = limits->max_inline + 1 },
	};
	const struct ibv_srq_attr sizes[] = { { 0, 1 },
					      { limits->max_srq_wr + 1, 1 },
					      { 1, limits->max_sge + 1 } };
	const struct cq_attr cq_attrs[] = { { 0 }, { limits->max_cqe + 1 } };
	struct srq *srq;
	struct cq *cq;

	a.init.type = IBV_QPT_RC;
	for_each_row(cap, caps) {
		a.init.cap = *cap;
		expect_refusal(EINVAL, qp_create(&a.device->nic, &a.init, &a.owner, &a.qp, &why));
	}
	for_each_row(size, sizes)
		expect_refusal(EINVAL,
			       srq_create(a.pd, &(struct srq_attr){ *size }, &a.owner, &srq, &why));
	for_each_row(attr, cq_attrs)
		expect_refusal(EINVAL, cq_create(&a.device->nic, attr, &a.owner, &cq, &why));
}

TEST(counts_beyond_the_limits_are_refused)
{
	struct nic *nic = &a.device->nic;
	struct nic_limits *limits = &nic->config.limits;
	struct window *window;
	struct srq *srq;
	struct cq *cq;
	struct pd *pd;

	make_qp(&a, IBV_QPT_RC);
	make_srq(&a, (struct srq_attr){ 0 });
	limits->max_qp = limits->max_pd = limits->max_srq = limits->max_mr = 1;
	limits->max_cq = 2;
	expect_refusal(ENOMEM, qp_create(nic, &a.init, &a.owner, &a.qp, &why));
	expect_refusal(ENOMEM, pd_create(nic, &pd, &why));
	expect_refusal(ENOMEM, cq_create(nic, &(struct cq_attr){ 1 }, &a.owner, &cq, &why));
	expect_refusal(ENOMEM,
		       srq_create(a.pd, &(struct srq_attr){ { 1, 1 } }, &a.owner, &srq, &why));
	expect_refusal(ENOMEM, window_create(a.pd, IBV_MW_TYPE_1, &window, &why));
}

TEST(qp_numbers_are_reused_late)
{
	uint32_t kept = make_qp(&a, IBV_QPT_UD)->qpn, first = 0;

	for (unsigned i = 0; i < 3 * QPN_BLOCK_SIZE; i++) {
		must(qp_create(&a.device->nic, &a.init, &a.owner, &a.qp, &why));
		assert_in_range(a.qp->qpn, QPN_MANAGEMENT + 1, QPN_MULTICAST - 1);
		assert_int_not_equal(a.qp->qpn, kept);
		assert_true(a.qp->qpn != first || i >= QPN_BLOCK_SIZE / 2);
		assert_ptr_equal(qp_find(&a.device->nic, a.qp->qpn), a.qp);
		first = first ?: a.qp->qpn;
		must(qp_destroy(a.qp, &why));
	}
	assert_null(qp_find(&a.device->nic, first));
}

TEST(a_qp_needs_the_objects_that_its_type_uses)
{
	struct srq *xrc = make_srq(&a, (struct srq_attr){ .domain = &a.domain, .cq = a.send_cq });
	struct port *port = a.init.port;
	const struct qp_init inits[] = {
		{ IBV_QPT_RC, port, NULL, a.send_cq, a.receive_cq },
		{ IBV_QPT_UD, port, a.pd, NULL, a.receive_cq },
		{ IBV_QPT_UC, port, a.pd, a.send_cq, NULL },
		{ IBV_QPT_RC, port, a.pd, a.send_cq, a.receive_cq, xrc },
		{ IBV_QPT_XRC_RECV, port },
	};

	for_each_row(init, inits) {
		a.init = *init;
		expect_refusal(EINVAL, qp_create(&a.device->nic, &a.init, &a.owner, &a.qp, &why));
	}
	a.init.type = IBV_QPT_RAW_PACKET;
	expect_refusal(EOPNOTSUPP, qp_create(&a.device->nic, &a.init, &a.owner, &a.qp, &why));
}

TEST(an_overrun_of_an_xrc_srqs_cq_fails_the_receiving_qp)
{
	b.receive_cq = make_cq(&b, (struct cq_attr){ .size = 1 });
	connect_pair(IBV_QPT_XRC_SEND);
	for (uint32_t i = 0; i <= b.receive_cq->mask; i++)
		deliver(0);
	expect_async(&b, IBV_EVENT_CQ_ERR, 1);
	expect_async(&b, IBV_EVENT_QP_FATAL, 1);
	expect_state(&b, IBV_QPS_ERR);
}
