/*
 * Blocks that free() and realloc() give back to the kernel. Other allocators call munmap(), which
 * mappings.c sees; glibc's calls it from the inside, so here we read its block header. A block that
 * stays mapped is not reported: hardware still reaches it, and registration caches count on that.
 */
#include "host/guard_signals.h"
#include "host/host.h"
#include "host/next.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What glibc keeps in front of each block. */
struct block_header {
	size_t previous_size;
	size_t size_and_flags; /* the size counts the header */
};

#define BLOCK_IS_MAPPING 2U
#define BLOCK_FLAGS 7U
/* glibc thinks of shrinking the heap when this much has come free in one piece. */
#define LARGE_BLOCK 65536U

static bool allocator_is_glibc;
static void first_free(void *block);
static void (*_Atomic next_free)(void *block) = first_free;

__attribute__((constructor)) static void identify_allocator(void)
{
	allocator_is_glibc =
		NEXT(free) == next_in_libc("free") && NEXT(realloc) == next_in_libc("realloc");
}

static const struct block_header *header_of(const void *block)
{
	/* The compiler takes nothing in front of a block to exist. */
	__asm__("" : "+r"(block));
	return (const struct block_header *)block - 1;
}

static bool is_mapping(const void *block)
{
	return header_of(block)->size_and_flags & BLOCK_IS_MAPPING;
}

/* Up to the next header, or the end of the mapping. */
static size_t block_length(const void *block)
{
	return (header_of(block)->size_and_flags & ~(size_t)BLOCK_FLAGS) -
	       sizeof(struct block_header);
}

/* One test for both kinds, since every free() pays for it. */
static inline bool may_go_to_kernel(const void *block)
{
	return likely(allocator_is_glibc && block) &&
	       unlikely(header_of(block)->size_and_flags &
			(BLOCK_IS_MAPPING | -(size_t)LARGE_BLOCK));
}

static bool is_registered(const void *block)
{
	return host_memory_is_registered((uintptr_t)block, block_length(block));
}

static COLD void free_registered(void *block)
{
	uintptr_t begin = (uintptr_t)block, end = begin + block_length(block), old_break, gone;

	if (is_mapping(block)) {
		host_memory_unmapped(begin, end - begin);
		NEXT(free)(block);
		return;
	}
	/* Whether the heap shrinks is known only afterwards. */
	old_break = (uintptr_t)sbrk(0);
	NEXT(free)(block);
	gone = MAX(begin, round_up((uintptr_t)sbrk(0), getpagesize()));
	if (end <= old_break && gone < end)
		host_memory_unmapped(gone, end - gone);
}

/* dlsym() may free an old error message, which is leaked rather than looked up for again. */
static COLD void first_free(void *block)
{
	static THREAD_LOCAL volatile bool is_looking;

	if (is_looking)
		return;
	is_looking = true;
	next_free = NEXT(free);
	is_looking = false;
	next_free(block);
}

static OUT_OF_LINE void free_large(void *block)
{
	if (is_registered(block))
		free_registered(block);
	else
		next_free(block);
}

INTERPOSER void free(void *block)
{
	if (may_go_to_kernel(block))
		free_large(block);
	else
		next_free(block);
}

/* glibc would move the pages and tell us too late, so a block that grows is copied. */
static COLD void *realloc_registered(void *block, size_t size)
{
	size_t length = block_length(block), kept;
	void *moved = NULL;

	if (size && size <= length) {
		/* A mapping keeps whole pages, with room for the size of a next block. */
		kept = round_up((uintptr_t)block + size + sizeof(size_t), getpagesize()) -
		       (uintptr_t)block;
		if (kept < length)
			host_memory_unmapped((uintptr_t)block + kept, length - kept);
		return NEXT(realloc)(block, size);
	}
	if (size) {
		moved = NEXT(malloc)(size);
		if (!moved)
			return NULL;
		memcpy(moved, block, length);
	}
	free_registered(block);
	return moved;
}

INTERPOSER void *realloc(void *block, size_t size)
{
	if (may_go_to_kernel(block) && is_mapping(block) && is_registered(block))
		return realloc_registered(block, size);
	return NEXT(realloc)(block, size);
}
