/* The stacks of the program's calls. Everything but the loading needs the host's lock. */
#pragma once

#include "base/refusal.h"
#include "cm/hash_table.h"

#define STACK_FRAMES 16

/* Return addresses, innermost first, from the program's call of a verb outwards. */
struct frames {
	unsigned count;
	uintptr_t returns[STACK_FRAMES];
};

/* There is one for equal frames, and it is never freed. */
struct stack {
	struct frames frames;
	uint32_t reported; /* a bit for each enum check */
	struct hash_node node;
};

struct stacks;

int stacks_load(struct refusal *why);
/* NULL for want of memory. */
struct stacks *stacks_create(void);

/* The caller's. Takes some nanoseconds if it has been seen lately. NULL for want of memory. */
struct stack *stack_here(struct stacks *stacks);

/* The same in two steps, of which the first allocates nothing. */
void frames_here(struct frames *frames);
struct stack *stack_of(struct stacks *stacks, const struct frames *frames);
