/* Small things that the tests of this folder share. */
#pragma once

#include "verbs/fixture.h"

#include <sys/mman.h>
#include <unistd.h>

/* Runs a test twice: with its peer in this process, and in another. */
#define both_ways(test)                                            \
	{ #test ", one process", test },                           \
	{                                                          \
#test ", two processes", test, .initial_state = "" \
	}

static inline struct pair pair_for(void **state, const struct setup *setup)
{
	return pair_open(setup, *state != NULL);
}

/* The default setup, as changed by statements on `setup`. */
#define SETUP(...)                                          \
	(struct setup[])                                    \
	{                                                   \
		({                                          \
			struct setup setup = default_setup; \
			__VA_ARGS__;                        \
			setup;                              \
		})                                          \
	}

#define assert_contains(text, part)                                             \
	do {                                                                    \
		const char *text_ = (text);                                     \
		if (!strstr(text_, part))                                       \
			fail_msg("\"%s\" is missing from \"%s\"", part, text_); \
	} while (0)

/* @failed makes a verb fail. It must set errno to @error, and say so in one line with @reason. */
#define assert_refused(failed, error, reason)                          \
	do {                                                           \
		bool failed_;                                          \
		int errno_;                                            \
                                                                       \
		capture_begin();                                       \
		errno = 0;                                             \
		failed_ = (failed);                                    \
		errno_ = errno;                                        \
		const char *line_ = capture_end();                     \
		assert_true(failed_);                                  \
		assert_contains(line_, ": " #error ": ");              \
		assert_contains(line_, reason);                        \
		assert_int_equal(errno_, error);                       \
		assert_int_equal(strncmp(line_, "verbatim: ", 10), 0); \
		assert_string_equal(strchr(line_, '\n'), "\n");        \
	} while (0)

static inline void assert_no_completion(struct side *side)
{
	struct ibv_wc wc;

	assert_false(side_poll(side, &wc));
}

/* One SEND of @length bytes from the start of one buffer to the start of the other. */
static inline struct ibv_wc exchange(struct side *from, struct side *to, uint32_t length)
{
	uint32_t header = to->setup.type == IBV_QPT_UD ? GRH_BYTES : 0;
	static uint64_t seed;
	struct ibv_wc wc;

	side_fill(from, 0, length, ++seed);
	side_receive(to, .wr_id = 1001, SPAN(0, header + length));
	side_post(from, IBV_WR_SEND, 1002, SPAN(0, length));
	wc = side_expect(to, 1001, IBV_WC_SUCCESS);
	side_expect(from, 1002, IBV_WC_SUCCESS);
	side_expect_pattern(to, header, length, seed);
	return wc;
}

static inline size_t pages(size_t count)
{
	return count * (size_t)getpagesize();
}

static inline uint8_t *map_pages(size_t count, int protection)
{
	void *memory = mmap(NULL, pages(count), protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}
