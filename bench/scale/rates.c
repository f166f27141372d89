/*
 * The message rate of many QPs beside that of one. A machine's speed drifts by more than the
 * difference in question, so two pairs of processes take short turns.
 */
#include "distance.h"
#include "scale/verbs.h"
#include "scale/workloads.h"

#include <string.h>
#include <sys/mman.h>

#define SENDS_A_SLICE 256000
#define SENDS_IN_FLIGHT 256
#define LEAST_DEPTH 32

enum {
	PAIR_ALONE,
	PAIR_LOADED,
	PAIRS
};

struct race {
	struct traffic traffic;
	unsigned slices;
	struct address (*addresses)[2 * PAIRS]; /* in the order of creation, by rank */
	struct rates *rates;
	_Alignas(CACHE_LINE) _Atomic long ball;
};

static void send_in_turns(const struct device *device, struct ibv_qp **qps, struct traffic traffic)
{
	struct ibv_sge message = bytes_at(device, 0, 8);
	struct ibv_wc completions[POLL_BATCH];
	unsigned next = 0, in_turn = 0;

	for (unsigned posted = 0, completed = 0; completed < SENDS_A_SLICE;) {
		for (; posted < SENDS_A_SLICE && posted - completed < SENDS_IN_FLIGHT; posted++) {
			post_send(qps[next], message);
			if (++in_turn < traffic.sends_a_turn)
				continue;
			in_turn = 0;
			next = next + 1 < traffic.busy_qps ? next + 1 : 0;
		}
		completed += poll_batch(device, completions);
	}
}

static void receive_all(const struct device *device, struct ibv_qp **qps)
{
	struct ibv_sge message = bytes_at(device, 0, 8);
	struct ibv_wc completions[POLL_BATCH];

	for (unsigned count = SENDS_A_SLICE; count;) {
		unsigned polled = poll_batch(device, completions);

		for (unsigned i = 0; i < polled; i++)
			post_receive(qps[completions[i].wr_id], completions[i].wr_id, message);
		count -= polled;
	}
}

static enum distance find_distance(struct race *race, bool is_receiver)
{
	if (!is_receiver)
		return distance_serve(&race->ball);
	distance_answer(&race->ball);
	return DISTANCES;
}

static void run_slice(struct race *race, unsigned rank, const struct device *device,
		      struct ibv_qp **qps, struct traffic traffic, struct rates *rates)
{
	bool is_receiver = rank % 2;
	enum distance before = find_distance(race, is_receiver);
	double start = seconds_now();

	if (is_receiver)
		receive_all(device, qps);
	else
		send_in_turns(device, qps, traffic);

	double rate = SENDS_A_SLICE / lap(&start);
	enum distance after = find_distance(race, is_receiver);

	if (rank == 2 * PAIR_ALONE)
		*rates = (struct rates){ .alone = rate, .distance = before };
	else if (!is_receiver)
		rates->loaded = rate;
	if (!is_receiver && (before != rates->distance || after != rates->distance))
		rates->distance = DISTANCES;
}

static void take_part(unsigned rank, void *state)
{
	struct race *race = state;
	struct traffic traffic = rank / 2 == PAIR_LOADED ? race->traffic : (struct traffic){ 1, 1 };
	unsigned busy = traffic.busy_qps, count = busy + traffic.idle_qps;
	unsigned depth = MAX(2 * SENDS_IN_FLIGHT / busy, LEAST_DEPTH);
	struct device device =
		device_open(NULL, 2 * count + busy * depth, count * sizeof(uint64_t[2]));
	struct ibv_qp **qps = map_private(count * sizeof(struct ibv_qp *));

	group_pin(rank % 2);
	for (unsigned i = 0; i < count; i++)
		qps[i] = create_qp(&device, i < busy ? depth : 1, &race->addresses[i][rank]);
	for (unsigned i = 0; i < traffic.idle_regions; i++)
		register_memory(&device, device.mr->addr, 8, 0);
	group_meet();
	for (unsigned i = 0; i < count; i++)
		connect_qp(qps[i], &race->addresses[i][rank ^ 1]);
	greet_on_each(&device, qps, count);
	for (unsigned i = 0; rank % 2 && i < busy * depth; i++)
		post_receive(qps[i / depth], i / depth, bytes_at(&device, 0, 8));
	for (unsigned turn = 0; turn < race->slices * PAIRS; turn++) {
		group_meet();
		if (turn % PAIRS == rank / 2)
			run_slice(race, rank, &device, qps, traffic, &race->rates[turn / PAIRS]);
	}
}

void compare_rates(struct traffic traffic, struct rates *rates, unsigned slices)
{
	size_t size = (traffic.busy_qps + traffic.idle_qps) * sizeof(struct address[2 * PAIRS]);
	struct race race = { traffic, slices, map_shared(size),
			     map_shared(slices * sizeof(*rates)) };

	group_run(2 * PAIRS, take_part, &race, sizeof(race));
	memcpy(rates, race.rates, slices * sizeof(*rates));
	munmap(race.rates, slices * sizeof(*rates));
	munmap(race.addresses, size);
}
