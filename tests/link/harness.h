/* What the tests of the local link need beyond the verbs fixture. */
#pragma once

#include "link/confinement.h"
#include "verbs/suite.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Shared by a test and its children. Zero when the test starts. */
struct board {
	_Atomic uint64_t direct_copies; /* calls of process_vm_*() that moved something */
	_Atomic uint64_t count;
	_Atomic bool is_ready, should_stop;
};

extern struct board *board;
/* If set, it is cleared and called when this process is about to make a direct copy. */
extern void (*_Atomic before_next_copy)(void);
/* The same for when it has just made one. */
extern void (*_Atomic after_next_copy)(void);

int board_clear(void **state);
#define link_test(test) cmocka_unit_test_setup(test, board_clear)
/* To be called first in main(). The program's argument, if any, is a pattern of tests to run. */
void harness_init(int argc, char **argv);

uint64_t now(void);
void pause_for(uint64_t nanoseconds);
void spin_for(uint64_t nanoseconds);
/* A number below @bound. The sequence depends on nothing but *@seed. */
uint32_t draw(uint64_t *seed, uint32_t bound);

/* Repeats the statement that follows until @condition holds, which it must in the end. */
#define until(condition) \
	for (uint64_t start_ = now(); !(condition); check_patience(start_, #condition))
void check_patience(uint64_t start, const char *condition);

#define wait_until(condition) \
	until(condition)      \
	pause_for(50 * MICROSECOND)

/* One millisecond of silence ends the connection. */
struct setup impatient(struct setup setup);
/* A SEND each way, after which the two processes have nothing more to set up. */
void introduce(struct pair pair);
/* Tasks. This one says is_ready, and polls an empty CQ until should_stop. */
void poll_until_told(struct side *side, void *unused);

/* Lets this process open only @spare more descriptors, and lifts that limit. */
void limit_descriptors(int spare);
void unlimit_descriptors(void);
