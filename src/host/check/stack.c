/*
 * Every post needs its stack, in case it turns out to be at fault, and unwinding takes ten times as
 * long as the post. So an unwinding also notes where in memory it found each return address. A
 * later call with the same stack pointer, and the same words in those places, has the same stack.
 */
#include "host/check/stack.h"

#include "host/library.h"

#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#define OWN_FRAMES 16
#define MEMO_SETS 64
#define MEMO_WAYS 8
/* Pointer authentication signs a return address in the bits above these. */
#define ADDRESS_BITS ((UINT64_C(1) << 48) - 1)

#define READS_OTHER_FRAMES __attribute__((no_sanitize("address", "thread")))

struct memo {
	const void *frame; /* of stack_here() */
	struct stack *stack;
	unsigned count;
	struct witness {
		const uintptr_t *place;
		uintptr_t word;
	} witnesses[OWN_FRAMES + STACK_FRAMES];
};

struct stacks {
	struct hash_table all;
	unsigned next_victim;
	struct memo memos[MEMO_SETS][MEMO_WAYS];
};

#define UNWINDER(use) use(_Unwind_Backtrace) use(_Unwind_GetIPInfo) use(_Unwind_GetCFA)

DEFINE_LIBRARY(unwinder, "libgcc_s.so.1", UNWINDER);

/* From the linker. All our code lies between this and any variable of ours. */
extern const char own_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));

int stacks_load(struct refusal *why)
{
	return unwinder_load("--check needs gcc's unwinder", why);
}

struct stacks *stacks_create(void)
{
	struct stacks *stacks = calloc(1, sizeof(*stacks));

	if (stacks && hash_table_init(&stacks->all, 0))
		return stacks;
	free(stacks);
	return NULL;
}

struct walk {
	struct frames *frames;
	struct memo *memo;	/* NULL once it cannot be completed */
	const uintptr_t *floor; /* of the frame that has been passed last */
};

/* The frame that ends at @ceiling holds the address to which it returns. */
static READS_OTHER_FRAMES bool add_witness(struct walk *walk, const uintptr_t *ceiling,
					   uintptr_t address)
{
	struct memo *memo = walk->memo;

	if (ceiling <= walk->floor)
		return !memo->count;
	if (memo->count == ARRAY_SIZE(memo->witnesses))
		return false;
	for (const uintptr_t *place = ceiling; place-- > walk->floor;) {
		if ((*place & ADDRESS_BITS) == address) {
			memo->witnesses[memo->count++] = (struct witness){ place, *place };
			walk->floor = ceiling;
			return true;
		}
	}
	return false;
}

static _Unwind_Reason_Code take_frame(struct _Unwind_Context *context, void *argument)
{
	struct walk *walk = argument;
	struct frames *frames = walk->frames;
	int was_interrupted = 0;
	uintptr_t address = unwinder._Unwind_GetIPInfo(context, &was_interrupted);
	const uintptr_t *ceiling = (const uintptr_t *)unwinder._Unwind_GetCFA(context);

	if (!address)
		return _URC_END_OF_STACK;
	if (walk->memo && (was_interrupted || !add_witness(walk, ceiling, address)))
		walk->memo = NULL;
	if (frames->count || address < (uintptr_t)own_start || address >= (uintptr_t)&unwinder)
		frames->returns[frames->count++] = address + was_interrupted;
	return frames->count < STACK_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

void frames_here(struct frames *frames)
{
	*frames = (struct frames){ 0 };
	unwinder._Unwind_Backtrace(take_frame, &(struct walk){ frames });
}

struct stack *stack_of(struct stacks *stacks, const struct frames *frames)
{
	struct hash_key key = { frames->count };
	struct hash_node *node;
	struct stack *stack;

	for (unsigned i = 0; i < frames->count; i++)
		key.low = hash_of((struct hash_key){ key.low, frames->returns[i] }, 0);
	for (node = hash_table_find(&stacks->all, key); node; node = hash_table_find_next(node)) {
		stack = container_of(node, struct stack, node);
		if (!memcmp(stack->frames.returns, frames->returns, sizeof(frames->returns)))
			return stack;
	}
	stack = calloc(1, sizeof(*stack));
	if (stack) {
		stack->frames = *frames;
		hash_table_insert(&stacks->all, &stack->node, key);
	}
	return stack;
}

static COLD struct stack *unwind(struct stacks *stacks, struct memo *memo, const void *frame)
{
	struct frames frames = { 0 };
	struct walk walk = { &frames, memo, frame };

	*memo = (struct memo){ 0 };
	unwinder._Unwind_Backtrace(take_frame, &walk);
	memo->stack = stack_of(stacks, &frames);
	if (walk.memo && memo->stack)
		memo->frame = frame;
	return memo->stack;
}

/* Innermost first: each match shows that the next frame, and so the next place, exists. */
static READS_OTHER_FRAMES bool still_holds(const struct memo *memo)
{
	for (unsigned i = 0; i < memo->count; i++) {
		if (*memo->witnesses[i].place != memo->witnesses[i].word)
			return false;
	}
	return true;
}

OUT_OF_LINE struct stack *stack_here(struct stacks *stacks)
{
	const void *frame = __builtin_frame_address(0);
	struct memo *set =
		stacks->memos[hash_of((struct hash_key){ (uintptr_t)frame }, 0) % MEMO_SETS];
	struct stack *stack;

	for (unsigned way = 0; way < MEMO_WAYS; way++) {
		if (set[way].frame == frame && still_holds(&set[way]))
			return set[way].stack;
	}
	stack = unwind(stacks, &set[stacks->next_victim++ % MEMO_WAYS], frame);
	/* No tail call: the frame has to be there to be unwound. */
	__asm__ volatile("");
	return stack;
}
