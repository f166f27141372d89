/* Many QPs between two processes. */
#include "scale/verbs.h"
#include "scale/workloads.h"

#include <sys/mman.h>
#include <unistd.h>

#define SENDS_IN_FLIGHT 256
#define LEAST_DEPTH 32

/* In the order of their creation, for each of the two. */
struct directory {
	unsigned count;
	struct address (*addresses)[2];
};

static struct directory directory_open(unsigned count)
{
	return (struct directory){ count, map_shared(count * sizeof(struct address[2])) };
}

static void directory_close(struct directory directory)
{
	munmap(directory.addresses, directory.count * sizeof(struct address[2]));
}

struct life {
	struct directory directory;
	struct cost costs[2];
};

static void live(unsigned rank, void *state)
{
	struct life *life = state;
	struct address(*addresses)[2] = life->directory.addresses;
	unsigned count = life->directory.count - 1;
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
	struct life life = { directory_open(count + 1) };

	group_run(2, live, &life, sizeof(life));
	directory_close(life.directory);
	return life.costs[0];
}

struct stream {
	struct traffic traffic;
	struct directory directory;
	double seconds;
};

static void send_in_turns(const struct device *device, struct ibv_qp **qps, struct traffic traffic)
{
	struct ibv_sge message = bytes_at(device, 0, 8);
	struct ibv_wc completions[POLL_BATCH];
	unsigned next = 0, in_turn = 0;

	for (unsigned posted = 0, completed = 0; completed < traffic.sends;) {
		for (; posted < traffic.sends && posted - completed < SENDS_IN_FLIGHT; posted++) {
			post_send(qps[next], message);
			if (++in_turn < traffic.sends_a_turn)
				continue;
			in_turn = 0;
			next = next + 1 < traffic.busy_qps ? next + 1 : 0;
		}
		completed += poll_batch(device, completions);
	}
}

static void receive_all(const struct device *device, struct ibv_qp **qps, unsigned count)
{
	struct ibv_sge message = bytes_at(device, 0, 8);
	struct ibv_wc completions[POLL_BATCH];

	while (count) {
		unsigned polled = poll_batch(device, completions);

		for (unsigned i = 0; i < polled; i++)
			post_receive(qps[completions[i].wr_id], completions[i].wr_id, message);
		count -= polled;
	}
}

static void stream_sends(unsigned rank, void *state)
{
	struct stream *stream = state;
	struct traffic traffic = stream->traffic;
	unsigned count = stream->directory.count, busy = traffic.busy_qps;
	unsigned depth = MAX(2 * SENDS_IN_FLIGHT / busy, LEAST_DEPTH);
	struct device device =
		device_open(NULL, 2 * count + busy * depth, count * sizeof(uint64_t[2]));
	struct ibv_qp **qps = map_private(count * sizeof(struct ibv_qp *));

	group_pin(rank);
	for (unsigned i = 0; i < count; i++)
		qps[i] = create_qp(&device, i < busy ? depth : 1,
				   &stream->directory.addresses[i][rank]);
	for (unsigned i = 0; i < traffic.idle_regions; i++)
		register_memory(&device, device.mr->addr, 8, 0);
	group_meet();
	for (unsigned i = 0; i < count; i++)
		connect_qp(qps[i], &stream->directory.addresses[i][!rank]);
	greet_on_each(&device, qps, count);
	for (unsigned i = 0; rank && i < busy * depth; i++)
		post_receive(qps[i / depth], i / depth, bytes_at(&device, 0, 8));
	group_meet();

	double start = seconds_now();

	if (rank) {
		receive_all(&device, qps, traffic.sends);
	} else {
		send_in_turns(&device, qps, traffic);
		stream->seconds = lap(&start);
	}
}

double message_rate(struct traffic traffic)
{
	struct stream stream = { traffic, directory_open(traffic.busy_qps + traffic.idle_qps) };

	group_run(2, stream_sends, &stream, sizeof(stream));
	directory_close(stream.directory);
	return traffic.sends / stream.seconds;
}
