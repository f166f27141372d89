/*
 * Many of everything, through the stock libraries, under `verbatim run`. Each workload runs in
 * fresh processes and checks what it moves. If anything fails, the caller exits with the reason.
 */
#pragma once

#include "base/base.h"
#include "distance.h"
#include "support/netns.h"

enum phase {
	PHASE_CREATE,
	PHASE_CONNECT,
	PHASE_USE,
	PHASE_DESTROY,
	PHASES
};

/* For each object. A phase that it does not have takes 0. */
struct cost {
	double seconds[PHASES];
	double bytes; /* resident while all exist, beyond what the first took */
};

/* Between two processes, with one request in each queue. Destroyed with flushes unpolled. */
struct cost cost_of_qps(unsigned count);
/* Of 64 bytes. Each is the target of a WRITE. PHASE_CONNECT is unmapping one page among them. */
struct cost cost_of_regions(unsigned count);
/* By rdma_cm, each with a QP. The memory is the client's. */
struct cost cost_of_connections(unsigned count);
/* Each sends to the next. The memory includes the node's. */
struct cost cost_of_sockets(unsigned count);
/* What the limit on descriptors allows, up to @wanted. */
unsigned possible_sockets(unsigned wanted);

/* Registers and deregisters on-demand memory, and has the device write its last bytes. */
struct cost cost_of_on_demand_region(size_t size);

struct traffic {
	unsigned busy_qps, sends_a_turn;
	unsigned idle_qps, idle_regions; /* the QPs have their timers running */
};

/* Signalled 8-byte sends a second between two processes: with one QP, and then with the traffic. */
struct rates {
	double alone, loaded;
	enum distance distance; /* DISTANCES if it changed meanwhile */
};

void compare_rates(struct traffic traffic, struct rates *rates, unsigned slices);

enum {
	MOVE_SEND,
	MOVE_WRITE,
	MOVE_READ,
	MOVES
};

/* One message of each kind. The two processes are on @hosts, or on this one if that is NULL. */
void time_large_messages(size_t size, const struct netns hosts[2], double seconds[MOVES]);

struct job {
	unsigned processes;
	bool is_all_to_all; /* or else the first talks to all the others */
	size_t message_size;
	unsigned messages; /* each way between each pair */
};

struct job_cost {
	double start_seconds, connect_seconds, exchange_seconds;
	double shared_bytes, private_bytes; /* in all, afterwards */
};

struct job_cost cost_of_job(struct job job);
