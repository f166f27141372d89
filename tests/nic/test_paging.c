/* On-demand paging. */
#include "rig.h"

#define ON_DEMAND (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_ON_DEMAND)

static uint64_t faults(const struct end *end)
{
	return count_events(end, EVENT_PAGE_FAULT);
}

static void prefetch(struct end *end, uint32_t offset, uint32_t length, bool for_write)
{
	struct ibv_sge range = piece(end, offset, length);
	struct page_fault fault;

	must(region_prefetch(end->pd, &range, for_write, &fault, &why));
	nic_pages_resolved(&end->device->nic, &fault);
}

static const struct transfer_kind {
	enum ibv_qp_type type;
	enum ibv_wr_opcode opcode;
	uint32_t length;
} kinds[] = {
	{ IBV_QPT_RC, IBV_WR_SEND, 6 * PAGE },
	{ IBV_QPT_RC, IBV_WR_RDMA_WRITE, 6 * PAGE },
	{ IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM, 6 * PAGE },
	{ IBV_QPT_RC, IBV_WR_RDMA_READ, 6 * PAGE },
	{ IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD, 8 },
	{ IBV_QPT_XRC_SEND, IBV_WR_SEND, 6 * PAGE },
	{ IBV_QPT_UC, IBV_WR_SEND, 6 * PAGE },
	{ IBV_QPT_UC, IBV_WR_RDMA_WRITE, 6 * PAGE },
	{ IBV_QPT_UD, IBV_WR_SEND, PAGE },
};

static void transfer(const struct transfer_kind *kind)
{
	bool is_atomic = kind->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	uint32_t header = kind->type == IBV_QPT_UD ? GRH_SIZE : 0;
	uint64_t original = *word(&b, 0);

	a.stored_bytes = b.stored_bytes = 0;
	receive(&b, header + kind->length);
	submit(&a, kind->opcode, kind->length);
	run();
	expect_send(&a, a.next_send_id - 1, IBV_WC_SUCCESS);
	if (is_atomic)
		assert_true(*word(&a, 0) == original && *word(&b, 0) == original + 1);
	else
		assert_memory_equal(a.memory, b.memory + header, kind->length);
	assert_int_equal(a.stored_bytes + b.stored_bytes, header + kind->length * (1 + is_atomic));
}

TEST_ON_EVERY_LINK(a_first_touch_is_counted_and_is_never_an_error)
{
	for_each_row(kind, kinds) {
		for (int side = 0; side < 2; side++) {
			struct end *paged = side ? &b : &a;
			uint64_t first_touches;

			restart();
			a.attr.retry_cnt = a.attr.rnr_retry = 0;
			reregister(paged, ON_DEMAND);
			connect_pair(kind->type);
			transfer(kind);
			first_touches = faults(paged);
			assert_true(first_touches);
			transfer(kind);
			assert_int_equal(faults(paged), first_touches);
			assert_int_equal(faults(paged->peer), 0);
		}
	}
}

TEST_ON_EVERY_LINK(a_scatter_pauses_at_the_missing_page_and_resumes_there)
{
	reregister(&b, ON_DEMAND);
	prefetch(&b, 0, 2 * PAGE, true);
	prefetch(&b, 3 * PAGE, 3 * PAGE, true);
	connect_pair(IBV_QPT_RC);
	receive(&b, 6 * PAGE);
	submit(&a, IBV_WR_SEND, 6 * PAGE);
	run_for(PAGE_DELAY / 2);
	expect_copied(&b, 2 * PAGE);
	expect_no_completion(&a);
	expect_no_completion(&b);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_receive(&b, 0, IBV_WC_SUCCESS);
	expect_copied(&b, 6 * PAGE);
	assert_int_equal(b.stored_bytes, 6 * PAGE);
	assert_int_equal(faults(&b), 1);
}

TEST_ON_EVERY_LINK(what_was_placed_is_not_placed_again_when_its_page_goes)
{
	struct ibv_send_wr *wr;

	reregister(&b, ON_DEMAND);
	prefetch(&b, 0, PAGE, true);
	connect_pair(IBV_QPT_RC);
	wr = request(&a, IBV_WR_RDMA_WRITE, MTU);
	wr->wr.rdma.remote_addr += PAGE - MTU / 2;
	post(&a, wr);
	run_for(PAGE_DELAY / 2);
	nic_memory_unmapped(&b.device->nic, (uintptr_t)b.memory, PAGE);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	assert_int_equal(b.stored_bytes, MTU);
}

TEST_ON_EVERY_LINK(a_pause_holds_up_that_transfer_alone)
{
	struct region *pinned = b.region;

	reregister(&b, ON_DEMAND);
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 2 * PAGE);
	b.region = pinned;
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run_for(PAGE_DELAY / 2);
	expect_send(&a, 2, IBV_WC_SUCCESS);
	expect_no_completion(&a);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
}

TEST_ON(SIM_LINK_BURSTS, on_one_host_a_long_pause_costs_no_retry)
{
	sim.config.page_delay = 10 * SECOND;
	a.attr.retry_cnt = 0;
	reregister(&b, ON_DEMAND);
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run_for(11 * SECOND);
	expect_send(&a, 0, IBV_WC_SUCCESS);
}

TEST_ON_EVERY_LINK(a_long_local_pause_costs_no_retry)
{
	for (int is_read = 0; is_read < 2; is_read++) {
		restart();
		sim.config.page_delay = 10 * SECOND;
		a.attr.retry_cnt = 0;
		reregister(&a, ON_DEMAND);
		prefetch(&a, 0, PAGE, true);
		connect_pair(IBV_QPT_RC);
		submit(&a, is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 2 * PAGE);
		run_for(11 * SECOND);
		expect_send(&a, 0, IBV_WC_SUCCESS);
	}
}

TEST(a_page_that_was_read_faults_again_for_a_write_and_after_an_unmap)
{
	static const struct transfer_kind write = { IBV_QPT_RC, IBV_WR_RDMA_WRITE, 8 };
	static const struct transfer_kind read = { IBV_QPT_RC, IBV_WR_RDMA_READ, 8 };

	reregister(&b, ON_DEMAND);
	connect_pair(IBV_QPT_RC);
	prefetch(&b, 0, PAGE, false);
	transfer(&read);
	assert_int_equal(faults(&b), 0);
	transfer(&write);
	assert_int_equal(faults(&b), 1);
	nic_memory_unmapped(&b.device->nic, (uintptr_t)b.memory, PAGE);
	transfer(&write);
	assert_int_equal(faults(&b), 2);
}

TEST_ON_EVERY_LINK(an_implicit_region_covers_all_memory)
{
	struct ibv_send_wr *wr;

	a.region = make_region(a.pd, (struct region_attr){ 0, SIZE_MAX, 0, ON_DEMAND });
	b.region = make_region(b.pd, (struct region_attr){ 0, SIZE_MAX, 0, ON_DEMAND });
	connect_pair(IBV_QPT_RC);
	wr = request(&a, IBV_WR_RDMA_WRITE, MEMORY_SIZE);
	wr->sg_list->addr = (uintptr_t)a.memory;
	wr->wr.rdma.remote_addr = (uintptr_t)b.memory;
	post(&a, wr);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_copied(&b, MEMORY_SIZE);
	assert_true(faults(&a) && faults(&b));
	nic_memory_unmapped(&b.device->nic, 0, SIZE_MAX / 2);
}

TEST_ON_EVERY_LINK(a_page_that_is_not_mapped_is_an_error_completion)
{
	for (int is_remote = 0; is_remote < 2; is_remote++) {
		struct end *paged = is_remote ? &b : &a;

		restart();
		reregister(paged, ON_DEMAND);
		sim_break_memory(&sim, paged->memory + PAGE, PAGE, CAUSE_MEMORY_UNMAPPED);
		connect_pair(IBV_QPT_RC);
		submit(&a, IBV_WR_RDMA_WRITE, 3 * PAGE);
		run();
		expect_send(&a, 0, is_remote ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR);
	}
}

TEST_ON_EVERY_LINK(a_paused_transfer_ends_with_its_qp_or_its_region)
{
	for (int how = 0; how < 4; how++) {
		restart();
		reregister(&b, ON_DEMAND);
		connect_pair(IBV_QPT_RC);
		receive(&b, 2 * PAGE);
		submit(&a, IBV_WR_SEND, 2 * PAGE);
		run_for(PAGE_DELAY / 2);
		if (how == 0)
			must(region_destroy(disown(b.region), &why));
		else if (how == 1)
			must(qp_destroy(disown(b.qp), &why));
		else
			move_to(&b, how == 2 ? IBV_QPS_RESET : IBV_QPS_ERR);
		run_for(2 * SECOND);
		expect_send(&a, 0, how ? IBV_WC_RETRY_EXC_ERR : IBV_WC_REM_OP_ERR);
		expect_untouched(&b);
	}
}

TEST(prefetch_checks_its_range)
{
	struct ibv_sge pinned = piece(&a, 0, 8), range;
	struct page_fault fault;

	assert_int_not_equal(region_prefetch(a.pd, &pinned, false, &fault, &why), 0);
	reregister(&a, IBV_ACCESS_ON_DEMAND);
	range = piece(&a, 0, MEMORY_SIZE);
	assert_int_not_equal(region_prefetch(a.pd, &range, true, &fault, &why), 0);
	assert_int_not_equal(region_prefetch(make_pd(&a), &range, false, &fault, &why), 0);
	range.length++;
	expect_refusal(EFAULT, region_prefetch(a.pd, &range, false, &fault, &why));
}
