#include "link/traffic.h"

#define DEPTH 8
#define LONGEST_SHIFT 19
#define LONGEST (1U << LONGEST_SHIFT)

/* The source is alike at both ends and never changes. Each request in flight has a result area. */
enum {
	SOURCE = 0,
	SINK = LONGEST,
	COUNTER = 2 * LONGEST,
	RESULTS = 3 * LONGEST,
};

struct setup traffic_setup(void)
{
	struct setup setup = impatient(default_setup);

	setup.buffer_size = RESULTS + DEPTH * LONGEST;
	return setup;
}

void traffic_prepare(struct side *side, void *unused)
{
	fill_pattern(side->buffer + SOURCE, LONGEST, 1);
}

struct pair traffic_pair(void)
{
	struct setup setup = traffic_setup();
	struct pair pair = pair_open(&setup, true);

	side_run(pair.a, traffic_prepare, NULL, 0);
	side_run(pair.b, traffic_prepare, NULL, 0);
	return pair;
}

static size_t result_of(uint64_t request)
{
	return RESULTS + request % DEPTH * LONGEST;
}

static void post_one(struct traffic *traffic)
{
	struct side *side = traffic->side;
	uint32_t shift = draw(&traffic->seed, LONGEST_SHIFT + 8);
	uint32_t length = 1 + draw(&traffic->seed, 1U << MIN(shift, LONGEST_SHIFT));
	uint32_t kind = draw(&traffic->seed, 8);
	uint64_t id = traffic->posted++;

	if (kind == 0) {
		side_post(side, IBV_WR_ATOMIC_FETCH_AND_ADD, id, SPAN(result_of(id), 8),
			  .remote_offset = COUNTER, .compare_add = 1);
	} else if (kind < 4) {
		memset(side->buffer + result_of(id), 0, length);
		side_post(side, IBV_WR_RDMA_READ, id, SPAN(result_of(id), length),
			  .remote_offset = SOURCE);
	} else {
		side_post(side, IBV_WR_RDMA_WRITE, id, SPAN(SOURCE, length), .remote_offset = SINK);
	}
}

static enum ibv_wc_status complete_one(struct traffic *traffic)
{
	struct ibv_wc wc = side_wait(traffic->side);
	const uint8_t *buffer = traffic->side->buffer, *result = buffer + result_of(wc.wr_id);

	assert_int_equal(wc.wr_id, traffic->completed++);
	if (wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RDMA_READ)
		assert_int_equal(memcmp(result, buffer + SOURCE, wc.byte_len), 0);
	if (wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_FETCH_ADD)
		assert_int_equal(*(const uint64_t *)result, traffic->additions++);
	return wc.status;
}

enum ibv_wc_status traffic_step(struct traffic *traffic)
{
	while (traffic->posted - traffic->completed < DEPTH)
		post_one(traffic);
	return complete_one(traffic);
}

void traffic_drain(struct traffic *traffic, enum ibv_wc_status status)
{
	while (traffic->completed < traffic->posted)
		assert_int_equal(complete_one(traffic), status);
}

void traffic_until_told(struct side *side, void *seed)
{
	struct traffic traffic = { side, *(uint64_t *)seed };

	while (!board->should_stop) {
		assert_int_equal(traffic_step(&traffic), IBV_WC_SUCCESS);
		board->count++;
	}
	traffic_drain(&traffic, IBV_WC_SUCCESS);
}
