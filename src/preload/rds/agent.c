/* The thread that does the node's errands in this process's memory: see socket/transfer.h. */
#include "cm/hash_table.h"
#include "host/guard.h"
#include "host/local/segment.h"
#include "host/process.h"
#include "host/system.h"
#include "preload/rds/rdma.h"

#include <semaphore.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct agent {
	sem_t *started; /* its starter's, for one use */
	struct shared_agent *shared;
	struct board *board;
};

static uint64_t operate(const struct shared_agent *errand, uint64_t value)
{
	const struct atomic_operands *with = &errand->operands;
	uint64_t mask = with->swap_add_mask;

	/* The top bit of each field is added apart, so that no carry leaves it. */
	if (errand->kind == TRANSFER_FETCH_ADD)
		return ((value & ~mask) + (with->swap_add & ~mask)) ^
		       ((value ^ with->swap_add) & mask);
	if ((value ^ with->compare) & with->compare_mask)
		return value;
	return (value & ~mask) | (with->swap_add & mask);
}

static enum cause run_atomic(struct shared_agent *errand)
{
	struct packet_header swap = { .operation = OP_COMPARE_SWAP };
	uint64_t found = 0;
	enum cause cause;

	do {
		swap.compare = found;
		swap.swap_add = operate(errand, found);
		cause = guard_atomic((uint64_t *)errand->address, &swap, &found);
	} while (!cause && found != swap.compare);
	memcpy(errand->window, &found, sizeof(found));
	return cause;
}

static enum cause run_errand(struct shared_agent *errand)
{
	uint32_t length = MIN(errand->length, sizeof(errand->window));

	switch (errand->kind) {
	case TRANSFER_WRITE:
		return guard_place((void *)errand->address, errand->window, length);
	case TRANSFER_READ:
		return guard_copy(errand->window, (void *)errand->address, length);
	default:
		return run_atomic(errand);
	}
}

static void free_agent(struct agent *agent)
{
	if (agent->shared)
		munmap(agent->shared, sizeof(*agent->shared));
	if (agent->board)
		munmap(agent->board, sizeof(*agent->board));
	free(agent);
}

static void *serve(void *argument)
{
	struct agent *agent = argument;
	struct shared_agent *shared = agent->shared;

	pthread_mutex_lock(&shared->life);
	shared->has_started = true;
	sem_post(agent->started);
	while (node_is_alive(agent->board)) {
		uint32_t entry = lobby_enter(&shared->asked_lobby);

		if (shared->done == shared->asked) {
			lobby_sleep(&shared->asked_lobby, entry, SECOND);
			continue;
		}
		shared->has_failed = run_errand(shared) != CAUSE_NONE;
		shared->done++;
		lobby_wake(&shared->done_lobby);
	}
	pthread_mutex_unlock(&shared->life);
	free_agent(agent);
	return NULL;
}

static int start_thread(const struct fd_parcel *parcel, struct refusal *why)
{
	struct agent *agent = calloc(1, sizeof(*agent));
	pthread_t thread = 0;
	sem_t started;
	size_t size;
	int error;

	if (!agent)
		return refuse_out_of_memory(why);
	agent->shared = segment_map(parcel->fds[0], sizeof(*agent->shared), &size);
	agent->board = segment_map(parcel->fds[1], sizeof(*agent->board), &size);
	if (!agent->shared || !agent->board) {
		error = refuse_errno(why, "map shared memory");
		free_agent(agent);
		return error;
	}
	sem_init(&started, false, 0);
	agent->started = &started;
	error = thread_start(&thread, "verbatim-rds", serve, agent, why);
	if (error) {
		free_agent(agent);
		return error;
	}
	pthread_detach(thread);
	/* The node forgets an agent that is slow to start, and nobody would tell us. */
	TEMP_FAILURE_RETRY(sem_wait(&started));
	return 0;
}

int agent_number(const struct rds_call *call, uint64_t *number)
{
	/* A tag for the process and the node, above the number. A race only starts two agents. */
	static _Atomic uint64_t known[16];
	uint64_t tag = hash_of((struct hash_key){ call->socket->node_id, getpid() }, 0);
	_Atomic uint64_t *entry = &known[tag % ARRAY_SIZE(known)];
	uint64_t found = *entry;
	struct answer answer;
	struct refusal why;
	int error;

	*number = (uint32_t)found;
	if (*number && found >> 32 == tag >> 32)
		return 0;

	UNDISTURBED_SCOPE;

	error = rds_ask(call, "RDMA", &(struct request){ .kind = REQUEST_AGENT }, &answer);
	if (error)
		return error;
	error = start_thread(&answer.parcel, &why);
	parcel_close(&answer.parcel);
	if (error) {
		log_line("rds: RDMA: %s: %s", strerrorname_np(error), why.text);
		return -ENOMEM;
	}
	*number = answer.reply.value;
	*entry = tag >> 32 << 32 | *number;
	return 0;
}
