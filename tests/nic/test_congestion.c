/* The window and the rate that QPs share on a link that can lose packets. */
#include "rig.h"

#define PACKET_COST 2304 /* of one MTU, in a socket's buffer */
#define WINDOW_PACKETS 16

static struct congestion *to_b(void)
{
	return &a.device->congestions[b.device->index];
}

static void connect_with_buffer(enum ibv_qp_type type, uint32_t socket_buffer)
{
	sim.config.socket_buffer = socket_buffer;
	congestion_init(to_b(), socket_buffer);
	congestion_init(&b.device->congestions[a.device->index], socket_buffer);
	connect_pair(type);
}

static void connect_narrowly(void)
{
	connect_with_buffer(IBV_QPT_RC, WINDOW_PACKETS * PACKET_COST);
}

TEST(the_qps_to_a_peer_share_one_window)
{
	connect_narrowly();
	submit(&a, IBV_WR_RDMA_WRITE, 100 * MTU);
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 100 * MTU);
	sim_settle(&sim);
	assert_int_equal(a.sent_count, WINDOW_PACKETS);

	/* They take turns, so the first does not finish before the second is well on its way. */
	while (cq_is_empty(a.send_cq))
		assert_true(sim_step(&sim, NEVER));
	assert_in_range(a.sent_count, 170, 200);
	run();
	assert_int_equal(a.sent_count, 200);
	expect_copied(&b, 100 * MTU);
	assert_int_equal(to_b()->in_flight, 0);
}

TEST(a_small_message_does_not_wait_behind_bulk)
{
	connect_narrowly();
	submit(&a, IBV_WR_RDMA_WRITE, 100 * MTU);
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run_for(2 * LATENCY);
	expect_send(&a, 1, IBV_WC_SUCCESS);
}

TEST(a_loss_halves_the_window_and_use_restores_it)
{
	connect_with_buffer(IBV_QPT_RC, STOCK_SOCKET_BUFFER);
	a.drops = 1 << 2 | 1 << 5;
	submit(&a, IBV_WR_RDMA_WRITE, 20 * MTU);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	assert_int_equal(to_b()->window, STOCK_SOCKET_BUFFER / 2);

	submit(&a, IBV_WR_RDMA_WRITE, MEMORY_SIZE);
	run();
	assert_in_range(to_b()->window, STOCK_SOCKET_BUFFER / 2 + 10 * PACKET_COST,
			STOCK_SOCKET_BUFFER);
}

TEST(a_crowded_peer_shrinks_the_window_once_a_flight)
{
	connect_with_buffer(IBV_QPT_RC, STOCK_SOCKET_BUFFER);
	submit(&a, IBV_WR_RDMA_WRITE, 20 * MTU);
	congestion_note_crowding(to_b(), sim.network.now);
	congestion_note_crowding(to_b(), sim.network.now);
	assert_int_equal(to_b()->window, STOCK_SOCKET_BUFFER * 3 / 4);
	run();
	congestion_note_crowding(to_b(), sim.network.now);
	assert_int_equal(to_b()->window, STOCK_SOCKET_BUFFER * 9 / 16);
}

TEST(a_long_read_is_asked_for_in_parts)
{
	a.attr.max_rd_atomic = b.attr.max_dest_rd_atomic = 1;
	connect_with_buffer(IBV_QPT_RC, STOCK_SOCKET_BUFFER);
	b.drops = 1 << 3;
	submit(&a, IBV_WR_RDMA_READ, 130 * MTU + 1);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_copied(&a, 130 * MTU + 1);

	/* The request that is sent again lies inside the first. */
	static const uint32_t parts[][2] = {
		{ 0, 64 * MTU }, { 3, 61 * MTU }, { 64, 64 * MTU }, { 128, 2 * MTU + 1 }
	};

	assert_int_equal(a.sent_count, ARRAY_SIZE(parts));
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		assert_int_equal(a.sent[i].header.psn, PSN(parts[i][0]));
		assert_int_equal(a.sent[i].header.total_length, parts[i][1]);
	}
}

TEST(a_lost_tail_costs_no_timeout_and_no_retry)
{
	connect_narrowly();
	a.drops = 0xf << 2; /* the last three, and the first probe */
	submit(&a, IBV_WR_RDMA_WRITE, 5 * MTU);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_copied(&b, 5 * MTU);
	assert_int_equal(count_events(&a, EVENT_PROBE), 2);
	assert_int_equal(count_events(&a, EVENT_TIMEOUT), 0);
}

TEST(a_qp_with_no_retries_does_not_probe)
{
	a.attr.retry_cnt = 0;
	connect_narrowly();
	a.drops = 1;
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run_for(ACK_TIMEOUT(14));
	expect_send(&a, 0, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(a.sent_count, 1);
}

TEST(probes_learn_that_a_path_is_long)
{
	sim.network.conditions.latency = 10 * MILLISECOND;
	connect_narrowly();
	for (int i = 0; i < 20; i++) {
		submit(&a, IBV_WR_RDMA_WRITE, 8);
		run_for(21 * MILLISECOND);
		expect_send(&a, i, IBV_WC_SUCCESS);
	}
	assert_in_range(count_events(&a, EVENT_PROBE), 1, 8);
}

TEST(in_a_partition_qps_fail_side_by_side)
{
	enum {
		QPS = 6
	};

	a.is_muted = true;
	connect_narrowly();
	for (int i = 0; i < QPS; i++) {
		connect_pair(IBV_QPT_RC);
		submit(&a, IBV_WR_RDMA_WRITE, 100 * MTU);
	}
	run_for(8 * ACK_TIMEOUT(14) - 1);
	expect_no_completion(&a);
	run_for(ACK_TIMEOUT(14));
	assert_int_equal(count_events(&a, EVENT_SEND_FAILED), QPS);
	assert_int_equal(to_b()->in_flight, 0);
}

static uint64_t time_to_write(uint32_t length)
{
	uint64_t start = sim.network.now;
	struct ibv_wc wc;

	submit(&a, IBV_WR_RDMA_WRITE, length);
	while (!cq_poll(a.send_cq, 1, &wc))
		assert_true(sim_step(&sim, NEVER));
	return sim.network.now - start;
}

TEST(cnps_cut_the_rate_and_quiet_restores_it)
{
	connect_with_buffer(IBV_QPT_UC, STOCK_SOCKET_BUFFER);
	assert_int_equal(time_to_write(100 * MTU), 0);

	/* Each halves it, but for the second of each pair: 12.5 GB/s becomes 12.2 MB/s. */
	for (int i = 0; i < 10; i++) {
		congestion_take_cnp(to_b(), sim.network.now);
		congestion_take_cnp(to_b(), sim.network.now + CNP_INTERVAL - 1);
		run_for(CNP_INTERVAL);
	}
	assert_int_equal(to_b()->rate.current, 12500000000 / 1024 + 1);
	/* Fast recovery can no more than double that. */
	assert_in_range(time_to_write(20 * MTU), 700 * MICROSECOND, 1700 * MICROSECOND);

	run_for(100 * MILLISECOND);
	assert_int_equal(time_to_write(100 * MTU), 0);
	assert_int_equal(to_b()->rate.current, 0);
}
