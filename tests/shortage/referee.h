/*
 * A thread to which seccomp shows the system calls, and the shim the allocations, of this process's
 * descendants. It counts them, and refuses those that it is told to.
 */
#pragma once

#include "base/base.h"

#include <stdatomic.h>

enum party {
	CLIENT,
	SERVER,
	NODE, /* on the client's host; also the processes that are about to become it */
	PARTIES,
};

/* A call is the number of a system call, or this. */
#define ALLOCATION 511
#define CALLS 512
#define MOST_NODES 64

struct kind {
	const char *name;
	int error;
	enum {
		ORDINARY,
		MAKES_DESCRIPTOR,
		POLLS, /* so its count depends on timing alone */
	} nature;
};

struct kind kind_of(unsigned call);

struct fault {
	enum party party;
	unsigned call, nth; /* from 1; none if 0 */
	/* Allocations go on failing, or the kernel really has no descriptors, until relief. */
	bool lasts;
};

/* In shared memory, and new for each trial. */
struct match {
	struct fault fault;
	_Atomic bool is_on;
	_Atomic pid_t pids[PARTIES];
	_Atomic uint64_t struck_at;
	_Atomic unsigned skipped_seconds; /* by the clocks of all but this process */
	_Atomic unsigned counts[PARTIES][CALLS];
	_Atomic long blocks[PARTIES];
	_Atomic pid_t nodes[MOST_NODES]; /* all that have started */
};

extern struct match *match;

void referee_start(void);
/* For a child, which does not need the descriptor. */
void referee_disown(void);
/* Ends the shortage. */
void referee_relieve(void);
