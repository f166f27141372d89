/* Memory windows of both types, and their invalidation. b binds them, and a uses them. */
#include "rig.h"

#define WINDOW_OFFSET PAGE
#define WINDOW_SIZE PAGE

static const enum ibv_mw_type types[] = { IBV_MW_TYPE_1, IBV_MW_TYPE_2 };

static struct window *window;

static void start_with_window(enum ibv_mw_type type)
{
	restart();
	reregister(&b, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	window = make_window(b.pd, type);
	connect_pair(IBV_QPT_RC);
}

static struct ibv_send_wr *bind_request(void)
{
	static struct ibv_mw mw;
	static struct ibv_mr mr;
	struct ibv_send_wr *wr = request(&b, IBV_WR_BIND_MW, 0);

	mw = (struct ibv_mw){ .rkey = window->key->rkey, .type = window->type };
	mr = (struct ibv_mr){ .lkey = b.region->key->lkey, .rkey = b.region->key->rkey };
	wr->bind_mw.mw = &mw;
	wr->bind_mw.rkey = ibv_inc_rkey(mw.rkey);
	wr->bind_mw.bind_info = (struct ibv_mw_bind_info){ &mr, (uintptr_t)b.memory + WINDOW_OFFSET,
							   WINDOW_SIZE, IBV_ACCESS_REMOTE_WRITE };
	return wr;
}

static struct ibv_wc finish(struct end *end, const struct ibv_send_wr *wr,
			    enum ibv_wc_status status)
{
	post(end, wr);
	run();
	return expect_send(end, wr->wr_id, status);
}

/* Returns the new key. */
static uint32_t bind_window(const struct ibv_send_wr *wr)
{
	assert_int_equal(finish(&b, wr, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	return wr->bind_mw.rkey;
}

static struct ibv_send_wr *write_through(uint32_t rkey)
{
	struct ibv_send_wr *wr = request(&a, IBV_WR_RDMA_WRITE, WINDOW_SIZE);

	wr->wr.rdma.remote_addr += WINDOW_OFFSET;
	wr->wr.rdma.rkey = rkey;
	return wr;
}

static struct ibv_send_wr *invalidation(struct end *end, enum ibv_wr_opcode opcode, uint32_t rkey)
{
	struct ibv_send_wr *wr = request(end, opcode, 0);

	wr->invalidate_rkey = rkey;
	return wr;
}

TEST_ON_EVERY_LINK(a_window_grants_its_range_and_its_rights_and_no_more)
{
	for_each_row(type, types) {
		for (int excess = 0; excess < 4; excess++) {
			struct ibv_send_wr *wr;
			uint32_t rkey;

			start_with_window(*type);
			rkey = bind_window(bind_request());
			finish(&a, write_through(rkey), IBV_WC_SUCCESS);
			assert_memory_equal(b.memory + WINDOW_OFFSET, a.memory, WINDOW_SIZE);

			wr = write_through(excess == 0 ? ibv_inc_rkey(rkey) : rkey);
			wr->wr.rdma.remote_addr += (excess == 1) - (excess == 2);
			wr->opcode = excess == 3 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
			finish(&a, wr, IBV_WC_REM_ACCESS_ERR);
			assert_int_equal(b.stored_bytes, WINDOW_SIZE);
		}
	}
}

TEST(an_unbound_window_grants_nothing_and_a_bound_one_is_no_lkey)
{
	struct ibv_send_wr *wr;
	uint32_t rkey;

	start_with_window(IBV_MW_TYPE_1);
	finish(&a, write_through(window->key->rkey), IBV_WC_REM_ACCESS_ERR);

	start_with_window(IBV_MW_TYPE_1);
	rkey = bind_window(bind_request());
	wr = request(&b, IBV_WR_RDMA_WRITE, 8);
	*wr->sg_list = (struct ibv_sge){ (uintptr_t)b.memory + WINDOW_OFFSET, 8, rkey };
	finish(&b, wr, IBV_WC_LOC_PROT_ERR);
}

TEST(a_zero_based_window_is_addressed_by_offset)
{
	struct ibv_send_wr *wr;

	start_with_window(IBV_MW_TYPE_2);
	wr = bind_request();
	wr->bind_mw.bind_info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	wr = write_through(bind_window(wr));
	wr->wr.rdma.remote_addr = 0;
	finish(&a, wr, IBV_WC_SUCCESS);
	assert_memory_equal(b.memory + WINDOW_OFFSET, a.memory, WINDOW_SIZE);
}

TEST(type_1_serves_the_whole_pd_and_type_2_one_qp)
{
	for_each_row(type, types) {
		uint32_t rkey;

		start_with_window(*type);
		rkey = bind_window(bind_request());
		connect_pair(IBV_QPT_RC);
		finish(&a, write_through(rkey),
		       *type == IBV_MW_TYPE_1 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	}
}

TEST(type_1_is_bound_again_at_will_and_unbound_by_length_zero)
{
	for (int unbinds = 0; unbinds < 2; unbinds++) {
		struct ibv_send_wr *wr;
		uint32_t old_key, new_key;

		start_with_window(IBV_MW_TYPE_1);
		old_key = bind_window(bind_request());
		wr = bind_request();
		wr->bind_mw.bind_info.length = unbinds ? 0 : WINDOW_SIZE;
		new_key = bind_window(wr);
		finish(&a, write_through(new_key),
		       unbinds ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
		if (unbinds)
			must(region_destroy(disown(b.region), &why));
		else
			finish(&a, write_through(old_key), IBV_WC_REM_ACCESS_ERR);
	}
}

TEST(binds_that_break_a_rule_fail)
{
	enum {
		NO_BIND_RIGHT,
		NO_LOCAL_WRITE,
		OTHER_PD,
		WINDOW_OF_OTHER_PD,
		BOUNDS,
		EMPTY,
		BOUND,
		FLAWS
	};

	for (int flaw = 0; flaw < FLAWS; flaw++) {
		struct ibv_send_wr *wr;

		start_with_window(IBV_MW_TYPE_2);
		if (flaw == BOUND)
			bind_window(bind_request());
		if (flaw == OTHER_PD)
			b.pd = make_pd(&b);
		if (flaw == WINDOW_OF_OTHER_PD)
			window = make_window(make_pd(&b), IBV_MW_TYPE_2);
		reregister(&b, (flaw == NO_BIND_RIGHT ? 0 : IBV_ACCESS_MW_BIND) |
				       (flaw == NO_LOCAL_WRITE ? 0 : IBV_ACCESS_LOCAL_WRITE));
		wr = bind_request();
		if (flaw == BOUNDS || flaw == EMPTY)
			wr->bind_mw.bind_info.length = flaw == EMPTY ? 0 : MEMORY_SIZE;
		finish(&b, wr, IBV_WC_MW_BIND_ERR);
		expect_state(&b, IBV_QPS_ERR);
	}
	expect_refusal(EINVAL, window_create(b.pd, 3, &window, &why));
}

TEST(a_region_stays_while_a_window_is_bound_to_it)
{
	struct region_attr attr = { PAGE, PAGE, PAGE };
	uint32_t rkey;

	start_with_window(IBV_MW_TYPE_1);
	rkey = bind_window(bind_request());
	expect_refusal(EBUSY, region_destroy(b.region, &why));
	expect_refusal(EBUSY, region_change(b.region, b.pd, &attr, &why));
	window_destroy(disown(window));
	finish(&a, write_through(rkey), IBV_WC_REM_ACCESS_ERR);
	must(region_destroy(disown(b.region), &why));
}

TEST(a_bind_takes_effect_before_the_send_that_announces_it)
{
	uint32_t rkey;

	start_with_window(IBV_MW_TYPE_2);
	rkey = ibv_inc_rkey(window->key->rkey);
	receive(&a, 0);
	submit(&b, IBV_WR_RDMA_WRITE, 8);
	post(&b, bind_request());
	submit(&b, IBV_WR_SEND, 0);
	while (cq_is_empty(a.receive_cq))
		assert_true(sim_step(&sim, NEVER));
	finish(&a, write_through(rkey), IBV_WC_SUCCESS);
	for (int i = 0; i < 3; i++)
		expect_send(&b, i, IBV_WC_SUCCESS);
}

TEST_ON_EVERY_LINK(an_invalidated_window_grants_nothing_until_it_is_bound_again)
{
	for (int is_remote = 0; is_remote < 2; is_remote++) {
		struct ibv_wc wc;
		uint32_t rkey;

		start_with_window(IBV_MW_TYPE_2);
		rkey = bind_window(bind_request());
		if (is_remote) {
			receive(&b, 0);
			finish(&a, invalidation(&a, IBV_WR_SEND_WITH_INV, rkey), IBV_WC_SUCCESS);
			wc = expect_receive(&b, 0, IBV_WC_SUCCESS);
			assert_true(wc.wc_flags == IBV_WC_WITH_INV && wc.invalidated_rkey == rkey);
		} else {
			wc = finish(&b, invalidation(&b, IBV_WR_LOCAL_INV, rkey), IBV_WC_SUCCESS);
			assert_int_equal(wc.opcode, IBV_WC_LOCAL_INV);
		}
		rkey = bind_window(bind_request());
		finish(&a, write_through(rkey), IBV_WC_SUCCESS);
		finish(&b, invalidation(&b, IBV_WR_LOCAL_INV, rkey), IBV_WC_SUCCESS);
		finish(&a, write_through(rkey), IBV_WC_REM_ACCESS_ERR);
	}
}

static void expect_some_error(struct cq *cq)
{
	struct ibv_wc wc = { 0 };

	assert_int_equal(cq_poll(cq, 1, &wc), 1);
	assert_true(wc.status != IBV_WC_SUCCESS && wc.status != IBV_WC_WR_FLUSH_ERR);
	expect_state(&b, IBV_QPS_ERR);
}

TEST(only_a_bound_type_2_window_can_be_invalidated)
{
	enum {
		TYPE_1,
		REGION,
		WRONG_TAG,
		OTHER_QP,
		TARGETS
	};

	for (int row = 0; row < 2 * TARGETS; row++) {
		int target = row / 2, is_remote = row % 2;
		uint32_t rkey;

		start_with_window(target == TYPE_1 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2);
		rkey = bind_window(bind_request());
		if (target == REGION || target == WRONG_TAG)
			rkey = target == REGION ? b.region->key->rkey : ibv_inc_rkey(rkey);
		if (target == OTHER_QP)
			connect_pair(IBV_QPT_RC);
		receive(&b, 0);
		if (is_remote)
			post(&a, invalidation(&a, IBV_WR_SEND_WITH_INV, rkey));
		else
			post(&b, invalidation(&b, IBV_WR_LOCAL_INV, rkey));
		run();
		expect_some_error(is_remote ? b.receive_cq : b.send_cq);
	}
}

TEST(a_window_on_an_on_demand_region_faults_its_pages_in)
{
	start_with_window(IBV_MW_TYPE_1);
	reregister(&b, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | IBV_ACCESS_ON_DEMAND);
	finish(&a, write_through(bind_window(bind_request())), IBV_WC_SUCCESS);
	assert_int_equal(count_events(&b, EVENT_PAGE_FAULT), 1);
}
