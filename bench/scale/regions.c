/* Many regions, and a large one. */
#include "scale/verbs.h"
#include "scale/workloads.h"

#include <sys/mman.h>
#include <unistd.h>

#define REGION_SIZE 64
#define REPEATS 1000

struct trial {
	size_t size; /* a count of regions, or the bytes of one */
	struct cost cost;
};

static void write_word(const struct device *device, struct ibv_qp *qp, const struct ibv_mr *mr,
		       size_t offset)
{
	uint64_t *source = device->mr->addr, *target = (uint64_t *)((char *)mr->addr + offset);

	++*source;
	post_request(qp, IBV_WR_RDMA_WRITE, bytes_at(device, 0, 8), target, mr->rkey);
	await_completions(device, 1);
	require(*target == *source, "a WRITE has not arrived");
}

/* Replacing a page is unmapping it, as far as regions go. */
static double time_unmapping(void *page)
{
	double start = seconds_now();

	for (int i = 0; i < REPEATS; i++)
		require(mmap(page, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
				page,
			"mmap");
	return lap(&start) / REPEATS;
}

static void register_many(unsigned rank, void *state)
{
	struct trial *trial = state;
	size_t count = trial->size, page = (size_t)getpagesize();
	size_t size = count * REGION_SIZE + 2 * page;
	struct device device = device_open(NULL, 1, size);
	struct ibv_qp *qp = create_loopback_qp(&device);
	struct ibv_mr **regions = map_private(count * sizeof(struct ibv_mr *));
	char *memory = device.mr->addr, *spare_page = memory + round_up(size / 2, page);
	double *seconds = trial->cost.seconds;

	write_word(&device, qp, device.mr, 8);

	double before = resident_bytes(getpid()), start = seconds_now();

	for (size_t i = 0; i < count; i++) {
		char *place = memory + (i + 1) * REGION_SIZE;

		regions[i] = register_memory(&device, place < spare_page ? place : place + page,
					     REGION_SIZE, 0);
	}
	seconds[PHASE_CREATE] = lap(&start) / (double)count;
	for (size_t i = 0; i < count; i++)
		write_word(&device, qp, regions[i], 0);
	seconds[PHASE_USE] = lap(&start) / (double)count;
	trial->cost.bytes = (resident_bytes(getpid()) - before) / (double)count;
	seconds[PHASE_CONNECT] = time_unmapping(spare_page);
	lap(&start);
	for (size_t i = 0; i < count; i++)
		require(!ibv_dereg_mr(regions[i]), "ibv_dereg_mr");
	seconds[PHASE_DESTROY] = lap(&start) / (double)count;
}

struct cost cost_of_regions(unsigned count)
{
	struct trial trial = { count };

	group_run(1, register_many, &trial, sizeof(trial));
	return trial.cost;
}

static void register_on_demand(unsigned rank, void *state)
{
	struct trial *trial = state;
	struct device device = device_open(NULL, 1, 16);
	struct ibv_qp *qp = create_loopback_qp(&device);
	void *memory = map_private(trial->size);
	struct ibv_mr *regions[REPEATS];

	madvise(memory, trial->size, MADV_NOHUGEPAGE);
	write_word(&device, qp, device.mr, 8);

	double before = resident_bytes(getpid()), start = seconds_now();

	for (int i = 0; i < REPEATS; i++)
		regions[i] = register_memory(&device, memory, trial->size, IBV_ACCESS_ON_DEMAND);
	trial->cost.seconds[PHASE_CREATE] = lap(&start) / REPEATS;
	write_word(&device, qp, regions[0], trial->size - 8);
	trial->cost.bytes = (resident_bytes(getpid()) - before) / REPEATS;
	lap(&start);
	for (int i = 0; i < REPEATS; i++)
		require(!ibv_dereg_mr(regions[i]), "ibv_dereg_mr");
	trial->cost.seconds[PHASE_DESTROY] = lap(&start) / REPEATS;
}

struct cost cost_of_on_demand_region(size_t size)
{
	struct trial trial = { size };

	group_run(1, register_on_demand, &trial, sizeof(trial));
	return trial.cost;
}
