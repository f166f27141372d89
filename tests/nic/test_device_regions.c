/* Regions that are backed by handlers. */
#include "rig.h"

/* Reads pop a FIFO that holds 0, 1, 2 and so on, or a counter if they are of 8 bytes. */
static struct {
	struct device_handlers handlers;
	unsigned reads, writes;
	uint8_t next;
	uint64_t counter, offset;
	uint8_t written[4 * MTU];
	size_t length;
	bool is_broken;
} device;

static bool pop(struct device_handlers *handlers, uint64_t offset, void *data, size_t length)
{
	device.reads++;
	device.offset = offset;
	if (length == sizeof(device.counter))
		memcpy(data, &device.counter, length);
	else
		for (size_t i = 0; i < length; i++)
			((uint8_t *)data)[i] = device.next++;
	return !device.is_broken;
}

static bool push(struct device_handlers *handlers, uint64_t offset, const void *data, size_t length)
{
	device.writes++;
	device.offset = offset;
	device.length = length;
	memcpy(length == sizeof(device.counter) ? (void *)&device.counter : device.written, data,
	       length);
	return !device.is_broken;
}

static void plug_in(enum retry_policy retry)
{
	memset(&device, 0, sizeof(device));
	device.handlers = (struct device_handlers){ pop, push, retry };
	b.region = make_region(b.pd, (struct region_attr){
					     .length = sizeof(device.written),
					     .iova = PAGE,
					     .access = IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE,
					     .device = &device.handlers,
				     });
	connect_pair(IBV_QPT_RC);
}

static void expect_counting(uint32_t length)
{
	for (uint32_t i = 0; i < length; i++)
		assert_int_equal(a.memory[i], (uint8_t)i);
}

TEST_ON_EVERY_LINK(a_lost_answer_is_saved_refused_or_run_again_as_the_region_says)
{
	static const struct {
		enum retry_policy retry;
		enum ibv_wr_opcode opcode;
		uint32_t length;
		enum ibv_wc_status status;
		unsigned runs;
	} rows[] = {
		{ RETRY_SAVED, IBV_WR_RDMA_READ, 1, IBV_WC_SUCCESS, 1 },
		{ RETRY_SAVED, IBV_WR_RDMA_WRITE, 1, IBV_WC_SUCCESS, 1 },
		{ RETRY_SAVED, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_WC_SUCCESS, 1 },
		{ RETRY_REFUSED, IBV_WR_RDMA_READ, 1, IBV_WC_REM_OP_ERR, 1 },
		{ RETRY_REFUSED, IBV_WR_RDMA_WRITE, 1, IBV_WC_SUCCESS, 1 },
		{ RETRY_REFUSED, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_WC_REM_OP_ERR, 1 },
		{ RETRY_NAIVE, IBV_WR_RDMA_READ, 1, IBV_WC_SUCCESS, 2 },
		{ RETRY_NAIVE, IBV_WR_RDMA_WRITE, 1, IBV_WC_SUCCESS, 2 },
		{ RETRY_NAIVE, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_WC_SUCCESS, 2 },
	};

	for_each_row(row, rows) {
		restart();
		plug_in(row->retry);
		b.drops = 1;
		submit(&a, row->opcode, row->length);
		run_for(SECOND);
		expect_send(&a, 0, row->status);
		expect_state(&b, IBV_QPS_RTS);
		assert_int_equal(MAX(device.reads, device.writes), row->runs);
		if (row->opcode != IBV_WR_RDMA_WRITE && !row->status)
			assert_int_equal(a.memory[0], row->runs - 1);
		if (row->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			assert_int_equal(device.counter, row->runs);
	}
}

TEST_ON_EVERY_LINK(long_requests_run_once_whichever_packets_are_lost)
{
	for (unsigned lost = 0; lost < 256; lost++) {
		restart();
		plug_in(RETRY_SAVED);
		a.drops = lost % 16;
		b.drops = lost / 16;
		submit(&a, IBV_WR_RDMA_READ, 3 * MTU - 1);
		run_for(2 * SECOND);
		expect_send(&a, 0, IBV_WC_SUCCESS);
		expect_counting(3 * MTU - 1);

		struct ibv_send_wr *wr = request(&a, IBV_WR_RDMA_WRITE, 3 * MTU - 1);

		wr->wr.rdma.remote_addr += 5;
		a.drops <<= a.sent_count;
		b.drops <<= b.sent_count;
		post(&a, wr);
		run_for(2 * SECOND);
		expect_send(&a, 1, IBV_WC_SUCCESS);
		assert_true(device.reads == 1 && device.writes == 1);
		assert_true(device.offset == 5 && device.length == 3 * MTU - 1);
		assert_memory_equal(device.written, a.memory, device.length);
	}
}

TEST_ON_EVERY_LINK(a_saved_result_that_is_gone_is_an_error_and_no_second_run)
{
	b.attr.max_dest_rd_atomic = 1;
	plug_in(RETRY_SAVED);
	b.drops = 1;
	submit(&a, IBV_WR_RDMA_READ, 1);
	submit(&a, IBV_WR_RDMA_READ, 1);
	run_for(SECOND);
	expect_send(&a, 0, IBV_WC_REM_OP_ERR);
	assert_int_equal(device.reads, 2);
}

TEST(a_late_duplicate_does_no_harm_under_no_retry)
{
	plug_in(RETRY_REFUSED);
	sim.network.conditions.duplicate_percent = 100;
	for (int i = 0; i < 3; i++) {
		submit(&a, IBV_WR_RDMA_READ, 1);
		run();
		expect_send(&a, i, IBV_WC_SUCCESS);
		assert_int_equal(a.memory[0], i);
	}
}

TEST(a_saved_result_outlives_its_region)
{
	plug_in(RETRY_SAVED);
	b.drops = 1;
	submit(&a, IBV_WR_RDMA_READ, 100);
	run();
	must(region_destroy(disown(b.region), &why));
	run_for(SECOND);
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_counting(100);
}

TEST(compare_and_swap_writes_only_on_a_match)
{
	plug_in(RETRY_SAVED);
	for (device.counter = 0; a.next_send_id < 2; device.counter++) {
		struct ibv_send_wr *wr = request(&a, IBV_WR_ATOMIC_CMP_AND_SWP, 8);

		wr->wr.atomic.swap = 7;
		post(&a, wr);
		run();
		expect_send(&a, a.next_send_id - 1, IBV_WC_SUCCESS);
		assert_int_equal(device.writes, a.next_send_id - 1);
	}
	assert_int_equal(device.counter, 8);
}

TEST_ON_EVERY_LINK(a_handler_that_fails_is_a_remote_operational_error)
{
	for (int reads = 0; reads < 2; reads++) {
		restart();
		plug_in(RETRY_SAVED);
		device.is_broken = true;
		submit(&a, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 1);
		run();
		expect_send(&a, 0, IBV_WC_REM_OP_ERR);
		expect_async(&b, IBV_EVENT_QP_FATAL, 1);
		assert_int_equal(b.last_events[EVENT_QP_FAILED].cause, CAUSE_HANDLER_FAILED);
	}
}

TEST_ON_EVERY_LINK(handlers_see_nothing_out_of_bounds_and_nothing_local)
{
	plug_in(RETRY_NAIVE);
	submit(&a, IBV_WR_RDMA_READ, sizeof(device.written) + 1);
	run();
	expect_send(&a, 0, IBV_WC_REM_ACCESS_ERR);
	connect_pair(IBV_QPT_RC);
	submit(&b, IBV_WR_RDMA_WRITE, 1);
	run();
	expect_send(&b, 0, IBV_WC_LOC_PROT_ERR);
	assert_int_equal(device.reads + device.writes, 0);
}

TEST(a_write_that_is_cut_short_never_reaches_the_handler)
{
	plug_in(RETRY_SAVED);
	a.drops = 1 << 2;
	submit(&a, IBV_WR_RDMA_WRITE, 3 * MTU);
	run();
	move_to(&b, IBV_QPS_RESET);
	run_for(2 * SECOND);
	assert_int_equal(device.writes, 0);
}
