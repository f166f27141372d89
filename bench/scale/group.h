/* Forked processes that work in step, and the means to measure them. Errors are fatal. */
#pragma once

#include "figures.h"

/* The time since *@start, which then becomes now. */
double lap(double *start);

/* Zeroed, and not yet resident. munmap() frees it. */
void *map_private(size_t size);
void *map_shared(size_t size);

/* Pages that several processes map are divided among them. */
struct footprint {
	double private_bytes, shared_bytes;
};

struct footprint footprint_of(pid_t pid);
double resident_bytes(pid_t pid);

/* Waits for it, and returns whether it has succeeded. */
bool run_program(char *const *arguments);

/*
 * Runs @work in @count new processes, and waits for them. They share a copy of the @size bytes at
 * @state, which is then copied back.
 */
void group_run(unsigned count, void (*work)(unsigned rank, void *state), void *state, size_t size);
/* Waits, asleep, until all of the group have called it. */
void group_meet(void);
/* Gives the calling thread a core of its own, if there is one. */
void group_pin(unsigned rank);
