/* What the posting verbs take and refuse, including the cases that users of real NICs report. */
#include "verbs/suite.h"

static void empty_sends_consume_a_receive(void **state)
{
	struct pair p = pair_for(state, &default_setup);

	side_receive(p.b, .wr_id = 1, SPAN(0, 64));
	side_receive(p.b, .wr_id = 2);
	side_post(p.a, IBV_WR_SEND, 3);
	side_post(p.a, IBV_WR_SEND, 4, SPAN(0, 0));
	assert_int_equal(side_expect(p.b, 1, IBV_WC_SUCCESS).byte_len, 0);
	assert_int_equal(side_expect(p.b, 2, IBV_WC_SUCCESS).byte_len, 0);
	side_expect(p.a, 3, IBV_WC_SUCCESS);
	side_expect(p.a, 4, IBV_WC_SUCCESS);
	pair_close(p);
}

static struct ibv_qp_attr query(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(qp, &attr, ~0, &(struct ibv_qp_init_attr){ 0 }), 0);
	return attr;
}

static void an_empty_write_takes_one_psn_and_needs_no_key(void **state)
{
	struct pair p = pair_for(state, &default_setup);

	side_post(p.a, IBV_WR_RDMA_WRITE, 1, .rkey = 0xdeadbeef, .remote_offset = 1ULL << 50);
	side_expect(p.a, 1, IBV_WC_SUCCESS);
	assert_int_equal(query(p.a->qp).sq_psn, default_setup.psn + 1);
	exchange(p.a, p.b, 64);
	pair_close(p);
}

static void a_psn_is_cut_to_24_bits(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.psn = 0x12fffffe));

	assert_int_equal(query(p.a->qp).sq_psn, 0xfffffe);
	side_fill(p.a, 0, 8 * 1024, 1);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8 * 1024));
	side_expect(p.a, 1, IBV_WC_SUCCESS);
	side_expect_pattern(p.b, 0, 8 * 1024, 1);
	assert_int_equal(query(p.a->qp).sq_psn, 6);
	pair_close(p);
}

/* libfabric finds the limit this way, since it cannot be queried. */
static void the_inline_limit_can_be_found_by_trying(void **state)
{
	struct side *side = side_open(&default_setup);
	struct ibv_qp_init_attr attr = { NULL, side->cq, side->cq, .qp_type = IBV_QPT_RC };

	for (uint32_t wanted = 1; wanted <= 1024; wanted *= 2) {
		struct ibv_qp *qp;

		attr.cap = (struct ibv_qp_cap){ 1, 1, 1, 1, wanted };
		qp = ibv_create_qp(side->pd, &attr);
		assert_non_null(qp);
		assert_in_range(attr.cap.max_inline_data, wanted, 1024);
		assert_int_equal(query(qp).cap.max_inline_data, attr.cap.max_inline_data);
		assert_int_equal(ibv_destroy_qp(qp), 0);
	}
	attr.cap.max_inline_data = 1025;
	assert_refused(!ibv_create_qp(side->pd, &attr), EINVAL, "max_inline_data");
	side_close(side);
}

static void inline_data_is_copied_when_posted_and_needs_no_key(void **state)
{
	for (int is_extended = 0; is_extended < 2; is_extended++) {
		struct pair p = pair_for(state, SETUP(setup.is_extended = is_extended));

		side_fill(p.a, 0, 64, 1);
		side_post(p.a, IBV_WR_SEND, 1, IBV_SEND_INLINE, SPAN(0, 64), .lkey = 0xdeadbeef);
		side_fill(p.a, 0, 64, 2);
		side_receive(p.b, .wr_id = 2, SPAN(0, 64));
		side_expect(p.b, 2, IBV_WC_SUCCESS);
		side_expect_pattern(p.b, 0, 64, 1);
		pair_close(p);
	}
}

static void inline_data_that_cannot_be_read_is_refused(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	uint8_t *page = map_pages(1, PROT_NONE);
	struct work work = { IBV_WR_SEND, 1, IBV_SEND_INLINE,
			     SPAN((uintptr_t)page - p.a->self.address, 8) };

	assert_refused(side_try_post(p.a, work) == EFAULT, EFAULT, "cannot be read");
	exchange(p.a, p.b, 8);
	munmap(page, pages(1));
	pair_close(p);
}

static void send_slots_come_free_only_when_a_completion_is_polled(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	uint32_t depth = p.a->setup.cap.max_send_wr;

	assert_int_equal(ibv_req_notify_cq(p.a->cq, 0), 0);
	for (uint32_t i = 0; i < depth; i++) {
		side_receive(p.b, .wr_id = i);
		side_post(p.a, IBV_WR_SEND, i, .is_unsignalled = i < depth - 1);
		side_expect(p.b, i, IBV_WC_SUCCESS);
	}
	assert_true(is_readable(p.a->channel->fd, FIXTURE_PATIENCE_SECONDS * 1000));
	assert_refused(side_try_post(p.a, (struct work){ IBV_WR_SEND }) == ENOMEM, ENOMEM,
		       "the send queue is full");
	side_expect(p.a, depth - 1, IBV_WC_SUCCESS);
	for (uint32_t i = 0; i < depth; i++)
		side_post(p.a, IBV_WR_RDMA_WRITE, i, .is_unsignalled = true);
	pair_close(p);
}

/* Posts three WRITEs, of which the second is @faulty, and expects the first alone to stand. */
static void refuse_second(struct side *side, struct ibv_send_wr faulty, const char *reason)
{
	struct ibv_send_wr chain[3], *bad = NULL;

	for (int i = 0; i < 3; i++) {
		chain[i] = i == 1 ? faulty : (struct ibv_send_wr){ 0 };
		chain[i].wr_id = i;
		chain[i].next = i < 2 ? &chain[i + 1] : NULL;
		chain[i].opcode = IBV_WR_RDMA_WRITE;
		chain[i].send_flags |= IBV_SEND_SIGNALED;
	}
	assert_refused(ibv_post_send(side->qp, chain, &bad) == ENOMEM, ENOMEM, reason);
	assert_ptr_equal(bad, &chain[1]);
	side_expect(side, 0, IBV_WC_SUCCESS);
	assert_no_completion(side);
}

static void enomem_says_which_of_its_three_causes(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_qp_cap cap = p.a->setup.cap;
	struct ibv_sge sges[FIXTURE_MAX_SPANS] = { { p.a->self.address, cap.max_inline_data + 1 } };

	refuse_second(p.a,
		      (struct ibv_send_wr){
			      .sg_list = sges, .num_sge = 1, .send_flags = IBV_SEND_INLINE },
		      "max_inline_data");
	refuse_second(p.a, (struct ibv_send_wr){ .sg_list = sges, .num_sge = cap.max_send_sge + 1 },
		      "max_send_sge");
	sges[0].length = 1;
	refuse_second(p.a,
		      (struct ibv_send_wr){ .sg_list = sges,
					    .num_sge = cap.max_send_sge + 2,
					    .send_flags = IBV_SEND_INLINE },
		      "max_send_sge");
	for (uint32_t i = 1; i < cap.max_send_wr; i++)
		side_post(p.a, IBV_WR_RDMA_WRITE, .is_unsignalled = true);
	refuse_second(p.a, (struct ibv_send_wr){ 0 }, "the send queue is full");
	pair_close(p);
}

static void a_full_receive_queue_names_the_first_request_not_taken(void **state)
{
	struct side *side = side_open(SETUP(setup.cap.max_recv_wr = 2));
	struct ibv_recv_wr chain[] = { { 0, &chain[1] }, { 1, &chain[2] }, { 2 } }, *bad = NULL;

	assert_refused(ibv_post_recv(side->qp, chain, &bad) == ENOMEM, ENOMEM, "ibv_post_recv(QP ");
	assert_ptr_equal(bad, &chain[2]);
	side_set_state(side, IBV_QPS_ERR);
	side_expect(side, 0, IBV_WC_WR_FLUSH_ERR);
	side_expect(side, 1, IBV_WC_WR_FLUSH_ERR);
	assert_no_completion(side);
	side_close(side);
}

static void posting_waits_for_the_right_state(void **state)
{
	struct side *side = side_open(&default_setup);

	side_receive(side, .wr_id = 1);
	assert_refused(side_try_post(side, (struct work){ IBV_WR_SEND }) == EINVAL, EINVAL, "INIT");
	side_set_state(side, IBV_QPS_RESET);
	assert_refused(side_try_receive(side, (struct work){ 0 }) == EINVAL, EINVAL, "RESET");
	side_close(side);
}

/* The peer has no receive posted, so nothing completes by itself. */
static void reset_discards_work_and_error_flushes_it(void **state)
{
	struct pair p = pair_for(state, &default_setup);

	for (int i = 0; i < 8; i++)
		side_post(p.a, IBV_WR_SEND, i);
	side_set_state(p.a, IBV_QPS_RESET);
	side_set_state(p.b, IBV_QPS_RESET);
	assert_no_completion(p.a);

	p.a->self.psn = 0x400000;
	side_connect(p.a, p.b);
	exchange(p.a, p.b, 100);
	for (int i = 0; i < 8; i++)
		side_post(p.a, IBV_WR_SEND, i, .is_unsignalled = i % 2);
	side_set_state(p.a, IBV_QPS_ERR);
	side_post(p.a, IBV_WR_SEND, 8);
	for (int i = 0; i < 9; i++)
		side_expect(p.a, i, IBV_WC_WR_FLUSH_ERR);
	assert_no_completion(p.a);
	pair_close(p);
}

static void a_fence_waits_for_the_read_before_it(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	uint32_t length = 256 * 1024;

	side_fill(p.b, 0, length, 1);
	side_post(p.a, IBV_WR_RDMA_READ, 1, SPAN(0, length));
	side_post(p.a, IBV_WR_RDMA_WRITE, 2, IBV_SEND_FENCE, SPAN(0, length),
		  .remote_offset = length);
	side_expect(p.a, 1, IBV_WC_SUCCESS);
	side_expect(p.a, 2, IBV_WC_SUCCESS);
	side_expect_pattern(p.b, length, length, 1);
	pair_close(p);
}

static void a_drained_queue_holds_new_work_until_rts(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_async_event event;

	assert_int_equal(ibv_modify_qp(p.a->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY),
			 0);
	event = side_wait_event(p.a);
	assert_int_equal(event.event_type, IBV_EVENT_SQ_DRAINED);
	assert_ptr_equal(event.element.qp, p.a->qp);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1);
	exchange(p.b, p.a, 8);
	assert_no_completion(p.a);
	side_set_state(p.a, IBV_QPS_RTS);
	side_expect(p.a, 1, IBV_WC_SUCCESS);
	pair_close(p);
}

static void add_inline_send(struct ibv_qp_ex *qp, uint64_t wr_id, size_t length)
{
	char data[2048];

	qp->wr_id = wr_id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(qp);
	fill_pattern(data, length, wr_id);
	ibv_wr_set_inline_data(qp, data, length);
	explicit_bzero(data, length);
}

static void a_batch_is_posted_whole_or_not_at_all(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.is_extended = true));
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(p.a->qp);

	for (int i = 0; i < 3; i++)
		side_receive(p.b, .wr_id = i, SPAN(i * 64, 64));
	ibv_wr_start(qp);
	for (int i = 10; i < 13; i++)
		add_inline_send(qp, i, 64);
	ibv_wr_abort(qp);

	ibv_wr_start(qp);
	for (int i = 20; i < 24; i++)
		add_inline_send(qp, i, i == 21 ? 2048 : 64);
	assert_refused(ibv_wr_complete(qp) == ENOMEM, ENOMEM, "max_inline_data");

	ibv_wr_start(qp);
	assert_int_equal(ibv_wr_complete(qp), 0);

	ibv_wr_start(qp);
	for (int i = 0; i < 3; i++) {
		add_inline_send(qp, i, 64);
		assert_no_completion(p.a); /* another verb, in mid-batch */
	}
	assert_int_equal(ibv_wr_complete(qp), 0);
	for (int i = 0; i < 3; i++) {
		side_expect(p.a, i, IBV_WC_SUCCESS);
		side_expect(p.b, i, IBV_WC_SUCCESS);
		side_expect_pattern(p.b, i * 64, 64, i);
	}
	pair_close(p);
}

static void only_a_qp_with_send_operations_is_extended(void **state)
{
	struct side *side = side_open(&default_setup);
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = side->cq,
		.recv_cq = side->cq,
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = side->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ,
	};

	assert_null(ibv_qp_to_qp_ex(side->qp));
	assert_refused(!ibv_create_qp_ex(side->context, &attr), EOPNOTSUPP, "send_ops_flags");
	side_close(side);
}

/* The two builders that follow wr_abort, as a program built with newer headers calls them. */
struct newer_builders {
	void (*atomic_write)(struct ibv_qp_ex *, uint32_t, uint64_t, const void *);
	void (*flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);
};

static void atomic_write_and_flush_work(void **state)
{
	enum {
		FLUSH_GLOBAL_ACCESS = 1 << 8,
		FLUSH_GLOBAL = 1,
		FLUSH_PERSISTENT = 2
	};
	enum {
		WC_FLUSH = 8,
		WC_ATOMIC_WRITE = 9
	};
	struct pair p = pair_for(state, SETUP(setup.is_extended = true,
					      setup.mr_access |= FLUSH_GLOBAL_ACCESS,
					      setup.qp_access |= FLUSH_GLOBAL_ACCESS));
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(p.a->qp);
	const struct newer_builders *newer = (const void *)(&qp->wr_abort + 1);
	uint64_t value = 0x0123456789abcdef;

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	qp->wr_id = 1;
	newer->atomic_write(qp, p.b->self.rkey, p.b->self.address + 8, &value);
	qp->wr_id = 2;
	newer->flush(qp, p.b->self.rkey, p.b->self.address, 4096, FLUSH_GLOBAL, 0);
	qp->wr_id = 3;
	newer->flush(qp, p.b->self.rkey, p.b->self.address, 4096, FLUSH_PERSISTENT, 0);
	assert_int_equal(ibv_wr_complete(qp), 0);
	assert_int_equal(side_expect(p.a, 1, IBV_WC_SUCCESS).opcode, WC_ATOMIC_WRITE);
	assert_int_equal(side_expect(p.a, 2, IBV_WC_SUCCESS).opcode, WC_FLUSH);
	assert_int_not_equal(side_wait(p.a).status, IBV_WC_SUCCESS);
	assert_memory_equal(side_get(p.b, 8, 8), &value, 8);
	pair_close(p);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		both_ways(empty_sends_consume_a_receive),
		both_ways(an_empty_write_takes_one_psn_and_needs_no_key),
		both_ways(a_psn_is_cut_to_24_bits),
		cmocka_unit_test(the_inline_limit_can_be_found_by_trying),
		both_ways(inline_data_is_copied_when_posted_and_needs_no_key),
		both_ways(inline_data_that_cannot_be_read_is_refused),
		both_ways(send_slots_come_free_only_when_a_completion_is_polled),
		both_ways(enomem_says_which_of_its_three_causes),
		cmocka_unit_test(a_full_receive_queue_names_the_first_request_not_taken),
		cmocka_unit_test(posting_waits_for_the_right_state),
		both_ways(reset_discards_work_and_error_flushes_it),
		both_ways(a_fence_waits_for_the_read_before_it),
		both_ways(a_drained_queue_holds_new_work_until_rts),
		both_ways(a_batch_is_posted_whole_or_not_at_all),
		cmocka_unit_test(only_a_qp_with_send_operations_is_extended),
		both_ways(atomic_write_and_flush_work),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
