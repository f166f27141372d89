/* Many QPs between two processes. */
#include "scale/verbs.h"
#include "scale/workloads.h"

#include <sys/mman.h>
#include <unistd.h>

struct life {
	unsigned count;
	struct address (*addresses)[2]; /* in the order of creation, for each of the two */
	struct cost costs[2];
};

static void live(unsigned rank, void *state)
{
	struct life *life = state;
	struct address(*addresses)[2] = life->addresses;
	unsigned count = life->count;
	struct device device = device_open(NULL, 2 * count, count * sizeof(uint64_t[2]));
	struct ibv_qp **qps = map_private(count * sizeof(struct ibv_qp *));
	struct ibv_qp *first = create_qp(&device, 1, &addresses[count][rank]);
	struct cost *cost = &life->costs[rank];

	group_pin(rank);
	group_meet();
	connect_qp(first, &addresses[count][!rank]);
	greet_on_each(&device, &first, 1);
	group_meet();

	double before = resident_bytes(getpid()), start = seconds_now();

	for (unsigned i = 0; i < count; i++)
		qps[i] = create_qp(&device, 1, &addresses[i][rank]);
	cost->seconds[PHASE_CREATE] = lap(&start) / count;
	group_meet();
	lap(&start);
	for (unsigned i = 0; i < count; i++)
		connect_qp(qps[i], &addresses[i][!rank]);
	cost->seconds[PHASE_CONNECT] = lap(&start) / count;
	greet_on_each(&device, qps, count);
	cost->seconds[PHASE_USE] = lap(&start) / count;
	group_meet();
	cost->bytes = (resident_bytes(getpid()) - before) / count;

	lap(&start);
	for (unsigned i = 0; i < count; i++) {
		post_receive(qps[i], i, bytes_at(&device, 0, 8));
		require(!ibv_modify_qp(qps[i], &(struct ibv_qp_attr){ IBV_QPS_ERR }, IBV_QP_STATE),
			"ibv_modify_qp");
	}
	for (unsigned i = 0; i < count; i++)
		require(!ibv_destroy_qp(qps[i]), "ibv_destroy_qp");
	cost->seconds[PHASE_DESTROY] = lap(&start) / count;
	require(!ibv_poll_cq(device.cq, 1, &(struct ibv_wc){ 0 }), "a completion outlived its QP");
}

struct cost cost_of_qps(unsigned count)
{
	size_t size = (count + 1) * sizeof(struct address[2]);
	struct life life = { count, map_shared(size) };

	group_run(2, live, &life, sizeof(life));
	munmap(life.addresses, size);
	return life.costs[0];
}
