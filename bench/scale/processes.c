/* Many processes on one host, as in an MPI job or around a server. */
#include "scale/verbs.h"
#include "scale/workloads.h"

#include <sys/mman.h>
#include <unistd.h>

#define MAX_PROCESSES 1024

struct run {
	struct job job;
	struct address *addresses; /* of the QP from each process to each */
	double start;
	struct job_cost cost;
	_Atomic uint64_t shared_bytes, private_bytes;
};

static bool are_linked(const struct job *job, unsigned a, unsigned b)
{
	return a != b && (job->is_all_to_all || !a || !b);
}

static void end_step(struct run *run, unsigned rank, double *seconds)
{
	group_meet();
	if (!rank)
		*seconds = lap(&run->start);
}

/* All the messages leave one place and land in another, to spare memory. */
static void exchange(const struct job *job, const struct device *device, struct ibv_qp **qps,
		     unsigned rank)
{
	unsigned count = job->processes, links = 0;
	size_t size = job->message_size;

	for (unsigned step = 1; step < count; step++) {
		struct ibv_qp *qp = qps[(rank + step) % count];

		for (unsigned i = 0; qp && i < job->messages; i++)
			post_send(qp, bytes_at(device, 0, size));
		links += qp != NULL;
	}
	for (unsigned due = 2 * links * job->messages; due;) {
		struct ibv_wc completions[POLL_BATCH];
		unsigned polled = poll_batch(device, completions);

		for (const struct ibv_wc *wc = completions; wc < completions + polled; wc++)
			require(wc->opcode != IBV_WC_RECV || (wc->byte_len == size &&
							      wc->qp_num == qps[wc->wr_id]->qp_num),
				"a message has gone astray");
		due -= polled;
	}
}

static void take_part(unsigned rank, void *state)
{
	struct run *run = state;
	const struct job *job = &run->job;
	unsigned count = job->processes;
	struct device device = device_open(NULL, 2 * count * job->messages, 2 * job->message_size);
	struct ibv_qp *qps[MAX_PROCESSES] = { 0 };

	for (unsigned peer = 0; peer < count; peer++) {
		if (are_linked(job, rank, peer))
			qps[peer] = create_qp(&device, job->messages,
					      &run->addresses[rank * count + peer]);
		for (unsigned i = 0; qps[peer] && i < job->messages; i++)
			post_receive(qps[peer], peer,
				     bytes_at(&device, job->message_size, job->message_size));
	}
	end_step(run, rank, &run->cost.start_seconds);
	for (unsigned peer = 0; peer < count; peer++) {
		if (qps[peer])
			connect_qp(qps[peer], &run->addresses[peer * count + rank]);
	}
	end_step(run, rank, &run->cost.connect_seconds);
	exchange(job, &device, qps, rank);
	end_step(run, rank, &run->cost.exchange_seconds);

	struct footprint footprint = footprint_of(getpid());

	run->shared_bytes += (uint64_t)footprint.shared_bytes;
	run->private_bytes += (uint64_t)footprint.private_bytes;
}

struct job_cost cost_of_job(struct job job)
{
	size_t size = sizeof(struct address) * job.processes * job.processes;
	struct run run = { job, map_shared(size), seconds_now() };

	require(job.processes <= MAX_PROCESSES, "too many processes");
	group_run(job.processes, take_part, &run, sizeof(run));
	munmap(run.addresses, size);
	run.cost.shared_bytes = (double)run.shared_bytes;
	run.cost.private_bytes = (double)run.private_bytes;
	return run.cost;
}
