/* The largest messages. */
#include "scale/verbs.h"
#include "scale/workloads.h"

#include <stdlib.h>
#include <string.h>

struct exchange {
	size_t size;
	const struct netns *hosts;
	struct address addresses[2];
	struct ibv_mr target;
	double seconds[MOVES];
};

static const enum ibv_wr_opcode opcodes[MOVES] = {
	[MOVE_SEND] = IBV_WR_SEND,
	[MOVE_WRITE] = IBV_WR_RDMA_WRITE,
	[MOVE_READ] = IBV_WR_RDMA_READ,
};

/* No two words of a workload are alike. */
static uint64_t word_for(unsigned move, size_t index)
{
	return index * MOVES + move + 1;
}

static void fill(uint64_t *words, size_t count, unsigned move)
{
	for (size_t i = 0; i < count; i++)
		words[i] = word_for(move, i);
}

static bool is_filled(const uint64_t *words, size_t count, unsigned move)
{
	uint64_t difference = 0;

	for (size_t i = 0; i < count; i++)
		difference |= words[i] ^ word_for(move, i);
	return !difference;
}

static void move_each_way(unsigned rank, void *state)
{
	struct exchange *exchange = state;

	/* The library reads its options when it is first used. */
	if (exchange->hosts)
		require(netns_enter(&exchange->hosts[rank]) &&
				!setenv("VERBATIM_NET", NETNS_INTERFACE, true),
			"cannot move to the host");

	struct device device = device_open(NULL, 1, exchange->size);
	struct ibv_qp *qp = create_qp(&device, 1, &exchange->addresses[rank]);
	struct ibv_sge all = bytes_at(&device, 0, exchange->size);
	size_t count = exchange->size / sizeof(uint64_t);

	if (rank) {
		exchange->target = *device.mr;
		post_receive(qp, 0, all);
	}
	group_meet();
	connect_qp(qp, &exchange->addresses[!rank]);
	for (unsigned move = 0; move < MOVES; move++) {
		bool is_source = rank == (move == MOVE_READ);

		if (is_source)
			fill(device.mr->addr, count, move);
		group_meet();

		double start = seconds_now();

		if (!rank)
			post_request(qp, opcodes[move], all, exchange->target.addr,
				     exchange->target.rkey);
		await_completions(&device, !rank || move == MOVE_SEND);
		if (!rank)
			exchange->seconds[move] = lap(&start);
		group_meet();
		require(is_source || is_filled(device.mr->addr, count, move),
			"the message has not arrived as it was");
	}
}

void time_large_messages(size_t size, const struct netns hosts[2], double seconds[MOVES])
{
	struct exchange exchange = { size, hosts };

	group_run(2, move_each_way, &exchange, sizeof(exchange));
	memcpy(seconds, exchange.seconds, sizeof(exchange.seconds));
}
