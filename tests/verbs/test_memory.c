/* Regions of every kind, windows, and on-demand paging. Side a owns the memory under test. */
#include "verbs/suite.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ON_DEMAND (ACCESS_ALL | IBV_ACCESS_ON_DEMAND)

/* Has @from write a pattern through any key to any address, and returns the status. */
static enum ibv_wc_status write_to(struct side *from, uint32_t rkey, uint64_t address,
				   uint32_t length)
{
	side_fill(from, 0, length, length);
	side_post(from, IBV_WR_RDMA_WRITE, 1, SPAN(0, length),
		  .remote_offset = address - from->peer.address, .rkey = rkey);
	return side_wait(from).status;
}

static void expect_written(const uint8_t *memory, uint32_t length)
{
	uint8_t expected[length];

	fill_pattern(expected, length, length);
	assert_memory_equal(memory, expected, length);
}

/* The offset by which a struct work names memory outside the side's buffer. */
static size_t offset_of(const struct side *side, uint64_t address)
{
	return address - side->self.address;
}

static void reconnect(struct pair p)
{
	side_set_state(p.a, IBV_QPS_RESET);
	side_set_state(p.b, IBV_QPS_RESET);
	p.a->self.psn = p.b->self.psn = p.a->self.psn + 0x100000;
	side_connect(p.a, p.b);
}

static void expect_refused_write(struct pair p, uint32_t rkey, uint64_t address, uint32_t length)
{
	assert_int_equal(write_to(p.b, rkey, address, length), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(side_wait_event(p.a).event_type, IBV_EVENT_QP_ACCESS_ERR);
	reconnect(p);
}

static size_t resident_pages(uint8_t *memory, size_t count)
{
	unsigned char flags[count];
	size_t resident = 0;

	assert_int_equal(mincore(memory, pages(count), flags), 0);
	for (size_t i = 0; i < count; i++)
		resident += flags[i] & 1;
	return resident;
}

static void registration_needs_memory_with_the_rights_it_grants(void **state)
{
	struct side *side = side_open(&default_setup);
	uint8_t *memory = map_pages(4, READ_WRITE);
	struct ibv_pd *pd = side->pd;

	mprotect(memory + pages(1), pages(1), PROT_READ);
	mprotect(memory + pages(3), pages(1), PROT_NONE);
	munmap(memory + pages(2), pages(1));
	assert_non_null(ibv_reg_mr(pd, memory + 1, pages(1) - 1, ACCESS_ALL));
	assert_int_equal(resident_pages(memory, 1), 1);
	assert_non_null(ibv_reg_mr(pd, memory, pages(2), IBV_ACCESS_REMOTE_READ));

	assert_refused(!ibv_reg_mr(pd, memory + 1, pages(1), ACCESS_ALL), EFAULT, "is read-only");
	assert_refused(!ibv_reg_mr(pd, memory, pages(2) + 1, 0), EFAULT, "nothing is mapped at");
	assert_refused(!ibv_reg_mr(pd, memory + pages(3), 1, 0), EFAULT, "is protected");
	assert_refused(!ibv_reg_mr(pd, NULL, 64, 0), EFAULT, "nothing is mapped at 0");
	assert_refused(!ibv_reg_mr(pd, NULL, SIZE_MAX, 0), EFAULT, "nothing is mapped at 0");
	assert_refused(!ibv_reg_mr(pd, memory, SIZE_MAX, 0), EINVAL, "wraps");
	assert_refused(!ibv_reg_mr(pd, memory, 64, IBV_ACCESS_REMOTE_WRITE), EINVAL, "LOCAL_WRITE");
	assert_refused(!ibv_reg_mr_iova(pd, memory, 64, 1, 0), EINVAL, "offset in a page");
	assert_int_equal(ibv_close_device(side->context), 0);
}

static void a_file_must_cover_its_region(void **state)
{
	struct side *side = side_open(&default_setup);
	int file = memfd_create("short", 0);
	void *memory = mmap(NULL, pages(2), READ_WRITE, MAP_SHARED, file, 0);

	assert_int_equal(ftruncate(file, pages(1)), 0);
	assert_refused(!ibv_reg_mr(side->pd, memory, pages(2), ACCESS_ALL), EFAULT, "its file");
	munmap(memory, pages(2));
	close(file);
	side_close(side);
}

static void a_region_is_addressed_by_its_iova(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	uint8_t *memory = p.a->buffer + pages(1) + 24;
	const uint64_t iova = 0x7700000000 + 24;
	struct ibv_mr *moved = ibv_reg_mr_iova(p.a->pd, memory, 1000, iova, ACCESS_ALL);
	struct ibv_mr *zero =
		ibv_reg_mr(p.a->pd, memory, 1000,
			   ACCESS_ALL | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_RELAXED_ORDERING);

	assert_int_equal(write_to(p.b, moved->rkey, iova + 100, 900), IBV_WC_SUCCESS);
	expect_written(memory + 100, 900);
	assert_int_equal(write_to(p.b, zero->rkey, 3, 997), IBV_WC_SUCCESS);
	expect_written(memory + 3, 997);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(offset_of(p.a, iova + 3), 997),
		  .lkey = moved->lkey, .remote_offset = 4096);
	side_expect(p.a, 1, IBV_WC_SUCCESS);
	side_expect_pattern(p.b, 4096, 997, 997);

	expect_refused_write(p, moved->rkey, (uintptr_t)memory, 8);
	expect_refused_write(p, zero->rkey, 993, 8);
	assert_int_equal(ibv_dereg_mr(moved), 0);
	assert_int_equal(ibv_dereg_mr(zero), 0);
	pair_close(p);
}

static void a_key_dies_with_its_region(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_mr *mr = ibv_reg_mr(p.a->pd, p.a->buffer, 64, ACCESS_ALL);
	uint32_t rkey = mr->rkey;

	assert_int_equal(write_to(p.b, rkey, p.a->self.address, 64), IBV_WC_SUCCESS);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	mr = ibv_reg_mr(p.a->pd, p.a->buffer, 64, ACCESS_ALL);
	expect_refused_write(p, rkey, p.a->self.address, 32);
	expect_written(p.a->buffer, 64);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	pair_close(p);
}

static void an_empty_region_allows_only_empty_transfers(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_mr *mr = ibv_reg_mr(p.a->pd, p.a->buffer + 100, 0, ACCESS_ALL);

	assert_non_null(mr);
	assert_int_equal(write_to(p.b, mr->rkey, p.a->self.address + 100, 0), IBV_WC_SUCCESS);
	expect_refused_write(p, mr->rkey, p.a->self.address + 100, 1);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	pair_close(p);
}

static void a_null_region_reads_zeros_and_discards_writes(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_mr *null = ibv_alloc_null_mr(p.a->pd);
	static const uint8_t zeros[20000];

	assert_non_null(null);
	side_fill(p.a, 0, sizeof(zeros), 1);
	side_fill(p.b, 0, sizeof(zeros), 2);
	side_post(p.a, IBV_WR_RDMA_READ, 1, SPAN(0, sizeof(zeros)), .lkey = null->lkey);
	side_post(p.a, IBV_WR_RDMA_WRITE, 2, SPAN(0, sizeof(zeros)), .lkey = null->lkey);
	side_expect(p.a, 1, IBV_WC_SUCCESS);
	side_expect(p.a, 2, IBV_WC_SUCCESS);
	side_expect_pattern(p.a, 0, sizeof(zeros), 1);
	assert_memory_equal(side_get(p.b, 0, sizeof(zeros)), zeros, sizeof(zeros));

	side_fill(p.b, 0, sizeof(zeros), 3);
	side_post(p.b, IBV_WR_RDMA_WRITE, 3, SPAN(0, sizeof(zeros)), .rkey = null->rkey);
	side_post(p.b, IBV_WR_RDMA_READ, 4, SPAN(0, sizeof(zeros)), .rkey = null->rkey);
	side_post(p.b, IBV_WR_ATOMIC_FETCH_AND_ADD, 5, SPAN(0, 8), .rkey = null->rkey);
	side_expect(p.b, 3, IBV_WC_SUCCESS);
	side_expect(p.b, 4, IBV_WC_SUCCESS);
	side_expect(p.b, 5, IBV_WC_REM_ACCESS_ERR);
	side_expect_pattern(p.a, 0, sizeof(zeros), 1);
	assert_memory_equal(side_get(p.b, 0, sizeof(zeros)), zeros, sizeof(zeros));
	assert_int_equal(ibv_dereg_mr(null), 0);
	pair_close(p);
}

static void a_null_region_may_outlive_its_pd(void **state)
{
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *freed = ibv_alloc_null_mr(pd), *forgotten = ibv_alloc_null_mr(pd);

	assert_true(freed && forgotten);
	assert_int_equal(ibv_dealloc_pd(pd), 0);
	assert_int_equal(ibv_dereg_mr(freed), 0);
	assert_int_equal(ibv_close_device(context), 0);
}

static void reregistration_changes_what_it_is_asked_to(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_pd *other = ibv_alloc_pd(p.a->context);
	struct ibv_mr *mr = ibv_reg_mr(p.a->pd, p.a->buffer, 64, IBV_ACCESS_LOCAL_WRITE);
	uint8_t *moved = p.a->buffer + 8192;

	expect_refused_write(p, mr->rkey, p.a->self.address, 64);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ACCESS_ALL),
			 0);
	assert_int_equal(write_to(p.b, mr->rkey, p.a->self.address, 64), IBV_WC_SUCCESS);

	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, moved, 100, 0), 0);
	assert_true(mr->addr == moved && mr->length == 100);
	expect_refused_write(p, mr->rkey, p.a->self.address, 64);
	assert_refused(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)8, 8, 0) ==
			       IBV_REREG_MR_ERR_CMD,
		       EFAULT, "nothing is mapped");
	assert_refused(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 8, 0) ==
			       IBV_REREG_MR_ERR_INPUT,
		       EINVAL, "addr is NULL");
	assert_refused(ibv_rereg_mr(mr, 0, NULL, NULL, 0, 0) == IBV_REREG_MR_ERR_INPUT, EINVAL,
		       "no change");
	assert_int_equal(write_to(p.b, mr->rkey, (uintptr_t)moved, 100), IBV_WC_SUCCESS);
	expect_written(moved, 100);

	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0), 0);
	expect_refused_write(p, mr->rkey, (uintptr_t)moved, 100);
	assert_int_equal(ibv_dealloc_pd(other), EBUSY);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_int_equal(ibv_dealloc_pd(other), 0);
	pair_close(p);
}

static void device_memory_is_reached_by_copies_and_by_rdma(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_dm *dm = ibv_alloc_dm(p.a->context, &(struct ibv_alloc_dm_attr){ 256 });
	struct ibv_mr *mr = ibv_reg_dm_mr(p.a->pd, dm, 64, 128, ACCESS_ALL | IBV_ACCESS_ZERO_BASED);
	struct ibv_device_attr_ex attr;
	uint8_t bytes[128];

	assert_int_equal(write_to(p.b, mr->rkey, 8, 120), IBV_WC_SUCCESS);
	assert_int_equal(ibv_memcpy_from_dm(bytes, dm, 72, 120), 0);
	expect_written(bytes, 120);
	fill_pattern(bytes, 128, 5);
	assert_int_equal(ibv_memcpy_to_dm(dm, 64, bytes, 128), 0);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(offset_of(p.a, 0), 128), .lkey = mr->lkey);
	side_expect(p.a, 1, IBV_WC_SUCCESS);
	side_expect_pattern(p.b, 0, 128, 5);

	assert_int_equal(ibv_memcpy_to_dm(dm, 129, bytes, 128), EFAULT);
	assert_null(ibv_reg_dm_mr(p.a->pd, dm, 0, 8, ACCESS_ALL));
	assert_int_equal(ibv_query_device_ex(p.a->context, NULL, &attr), 0);
	assert_true(!ibv_alloc_dm(p.a->context, &(struct ibv_alloc_dm_attr){ attr.max_dm_size }) &&
		    errno == ENOMEM);
	assert_int_equal(ibv_free_dm(dm), EBUSY);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_int_equal(ibv_free_dm(dm), 0);
	assert_non_null(
		ibv_alloc_dm(p.a->context, &(struct ibv_alloc_dm_attr){ attr.max_dm_size }));
	pair_close(p);
}

static struct ibv_mw_bind_info window_at(const struct side *side, size_t offset, size_t length)
{
	return (struct ibv_mw_bind_info){ side->mr, side->self.address + offset, length,
					  IBV_ACCESS_REMOTE_WRITE };
}

static void bind_type_1(struct side *side, struct ibv_mw *mw, size_t offset, size_t length)
{
	struct ibv_mw_bind bind = { 7, IBV_SEND_SIGNALED, window_at(side, offset, length) };

	assert_int_equal(ibv_bind_mw(side->qp, mw, &bind), 0);
	assert_int_equal(side_expect(side, 7, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
}

static void a_type_1_window_moves_with_each_bind(void **state)
{
	struct pair p = pair_for(
		state, SETUP(setup.mr_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
	struct ibv_mw *mw = ibv_alloc_mw(p.a->pd, IBV_MW_TYPE_1);
	uint64_t start = p.a->self.address;
	uint32_t first_key;

	expect_refused_write(p, mw->rkey, start, 8);
	assert_refused(ibv_bind_mw(p.a->qp, mw,
				   &(struct ibv_mw_bind){
					   .bind_info = { p.a->mr, start, 8,
							  IBV_ACCESS_ZERO_BASED } }) == EINVAL,
		       EINVAL, "ZERO_BASED");
	bind_type_1(p.a, mw, 100, 50);
	first_key = mw->rkey;
	assert_int_equal(write_to(p.b, first_key, start + 100, 50), IBV_WC_SUCCESS);
	expect_written(p.a->buffer + 100, 50);
	expect_refused_write(p, first_key, start + 100, 51);
	assert_refused(ibv_dereg_mr(p.a->mr) == EBUSY, EBUSY, "window");

	bind_type_1(p.a, mw, 0, 200);
	expect_refused_write(p, first_key, start + 100, 50);
	assert_int_equal(write_to(p.b, mw->rkey, start, 200), IBV_WC_SUCCESS);
	bind_type_1(p.a, mw, 0, 0);
	expect_refused_write(p, mw->rkey, start, 8);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
	pair_close(p);
}

static enum ibv_wc_status bind_type_2(struct side *side, struct ibv_mw *mw, uint32_t rkey)
{
	struct ibv_mw_bind_info info = window_at(side, 100, 50);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_BIND_MW,
					.send_flags = IBV_SEND_SIGNALED,
					.bind_mw = { mw, rkey, info } };

	if (qp) {
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_bind_mw(qp, mw, rkey, &info);
	}
	assert_int_equal(qp ? ibv_wr_complete(qp) : ibv_post_send(side->qp, &wr, &bad), 0);
	return side_wait(side).status;
}

static void a_type_2_window_lasts_until_it_is_invalidated(void **state)
{
	for (int is_extended = 0; is_extended < 2; is_extended++) {
		struct pair p = pair_for(state, SETUP(setup.is_extended = is_extended));
		struct ibv_mw *mw = ibv_alloc_mw(p.a->pd, IBV_MW_TYPE_2);
		uint32_t first = ibv_inc_rkey(mw->rkey), second = ibv_inc_rkey(first);
		uint64_t start = p.a->self.address + 100;
		struct ibv_wc wc;

		assert_int_equal(bind_type_2(p.a, mw, first), IBV_WC_SUCCESS);
		assert_int_equal(write_to(p.b, first, start, 50), IBV_WC_SUCCESS);
		expect_written(p.a->buffer + 100, 50);
		side_post(p.a, IBV_WR_LOCAL_INV, 1, .immediate = first);
		assert_int_equal(side_expect(p.a, 1, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
		expect_refused_write(p, first, start, 50);

		assert_int_equal(bind_type_2(p.a, mw, second), IBV_WC_SUCCESS);
		side_receive(p.a, .wr_id = 2);
		side_post(p.b, IBV_WR_SEND_WITH_INV, 3, .immediate = second);
		wc = side_expect(p.a, 2, IBV_WC_SUCCESS);
		assert_true((wc.wc_flags & IBV_WC_WITH_INV) && wc.invalidated_rkey == second);
		side_expect(p.b, 3, IBV_WC_SUCCESS);
		expect_refused_write(p, second, start, 50);

		assert_int_equal(bind_type_2(p.a, mw, first), IBV_WC_SUCCESS);
		assert_int_equal(bind_type_2(p.a, mw, second), IBV_WC_MW_BIND_ERR);
		assert_int_equal(ibv_dealloc_mw(mw), 0);
		pair_close(p);
	}
}

/* Real NICs need RNR retries for this. Here a first touch is only ever a pause. */
static void on_demand_pages_are_untouched_until_a_transfer_needs_them(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.rnr_retry = 0, setup.retry_cnt = 0));
	uint8_t *memory = map_pages(16, READ_WRITE);
	struct ibv_mr *mr;

	madvise(memory, pages(16), MADV_NOHUGEPAGE);
	munmap(memory + pages(15), pages(1));
	mr = ibv_reg_mr(p.a->pd, memory, pages(16), ON_DEMAND);
	assert_non_null(mr);
	assert_int_equal(resident_pages(memory, 15), 0);
	assert_int_equal(write_to(p.b, mr->rkey, (uintptr_t)memory + 9, pages(3)), IBV_WC_SUCCESS);
	expect_written(memory + 9, pages(3));

	/* The region follows the mapping, as an ordinary one could not. */
	assert_ptr_equal(
		mmap(memory, pages(4), READ_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
		memory);
	assert_int_equal(write_to(p.b, mr->rkey, (uintptr_t)memory, pages(2)), IBV_WC_SUCCESS);
	expect_written(memory, pages(2));

	mprotect(memory + pages(14), pages(1), PROT_NONE);
	expect_refused_write(p, mr->rkey, (uintptr_t)memory + pages(14), 8);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(offset_of(p.a, (uintptr_t)memory + pages(14)), 8),
		  .lkey = mr->lkey);
	side_expect(p.a, 1, IBV_WC_LOC_PROT_ERR);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	munmap(memory, pages(15));
	pair_close(p);
}

static void an_implicit_region_covers_the_address_space(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_mr *mr = ibv_reg_mr(p.a->pd, NULL, SIZE_MAX, ON_DEMAND);
	uint64_t on_stack[100] = { 40 };

	assert_non_null(mr);
	side_post(p.b, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, SPAN(0, 8), .compare_add = 2,
		  .remote_offset = offset_of(p.a, (uintptr_t)on_stack), .rkey = mr->rkey);
	side_expect(p.b, 1, IBV_WC_SUCCESS);
	assert_int_equal(on_stack[0], 42);
	assert_int_equal(write_to(p.b, mr->rkey, (uintptr_t)on_stack, 800), IBV_WC_SUCCESS);
	expect_written((uint8_t *)on_stack, 800);
	expect_refused_write(p, mr->rkey, 16, 8);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	pair_close(p);
}

static int advise(struct ibv_mr *mr, uint32_t flags, uint8_t *memory, size_t count)
{
	struct ibv_sge range = { (uintptr_t)memory, pages(count), mr->lkey };

	return ibv_advise_mr(mr->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, flags, &range, 1);
}

static void prefetching_makes_pages_resident(void **state)
{
	struct side *side = side_open(&default_setup);
	uint8_t *memory = map_pages(12, READ_WRITE);
	struct ibv_mr *mr = ibv_reg_mr(side->pd, memory, pages(10), ON_DEMAND);

	madvise(memory, pages(12), MADV_NOHUGEPAGE);
	assert_int_equal(advise(mr, IBV_ADVISE_MR_FLAG_FLUSH, memory, 4), 0);
	assert_int_equal(resident_pages(memory, 4), 4);
	assert_int_equal(advise(mr, 0, memory + pages(4), 4), 0);
	while (resident_pages(memory, 8) < 8)
		usleep(1000);
	assert_refused(advise(mr, 0, memory, 11) == EFAULT, EFAULT, "not inside");
	mprotect(memory + pages(9), pages(1), PROT_NONE);
	assert_refused(advise(mr, IBV_ADVISE_MR_FLAG_FLUSH, memory, 10) == EFAULT, EFAULT,
		       "is protected");
	assert_refused(advise(side->mr, 0, side->buffer, 1) == EINVAL, EINVAL, "ON_DEMAND");
	assert_int_equal(ibv_dereg_mr(mr), 0);
	munmap(memory, pages(12));
	side_close(side);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(registration_needs_memory_with_the_rights_it_grants),
		cmocka_unit_test(a_file_must_cover_its_region),
		both_ways(a_region_is_addressed_by_its_iova),
		both_ways(a_key_dies_with_its_region),
		both_ways(an_empty_region_allows_only_empty_transfers),
		both_ways(a_null_region_reads_zeros_and_discards_writes),
		cmocka_unit_test(a_null_region_may_outlive_its_pd),
		both_ways(reregistration_changes_what_it_is_asked_to),
		both_ways(device_memory_is_reached_by_copies_and_by_rdma),
		both_ways(a_type_1_window_moves_with_each_bind),
		both_ways(a_type_2_window_lasts_until_it_is_invalidated),
		both_ways(on_demand_pages_are_untouched_until_a_transfer_needs_them),
		both_ways(an_implicit_region_covers_the_address_space),
		cmocka_unit_test(prefetching_makes_pages_resident),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
