/* For tests that add rules through the C interface. Both ends are here, unless a test says not. */
#pragma once

#include "verbs/suite.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <verbatim/verbatim.h>

#define MTU 1024
#define PATIENCE_MS (1000 * FIXTURE_PATIENCE_SECONDS)

static struct side *a, *b;
static int newest_rule;

#define add_rule(...)                                          \
	({                                                     \
		int rule_ = verbatim_add_rule(__VA_ARGS__);    \
		if (rule_ <= 0)                                \
			fail_msg("%s", verbatim_last_error()); \
		newest_rule = rule_;                           \
	})
#define await_rule(rule, firings) \
	assert_int_equal(verbatim_await_rule(rule, firings, PATIENCE_MS), 0)
#define assert_fired(rule, firings) assert_int_equal(verbatim_rule_firings(rule), firings)
#define remove_rule(rule) assert_int_equal(verbatim_remove_rule(rule), 0)
#define qpn(side) ((side)->self.qpn)

static inline uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t counter(const char *name)
{
	int64_t value = verbatim_counter(a->context, name);

	assert_true(value >= 0);
	return value;
}

static inline void await_counter(const char *name, int64_t least)
{
	uint64_t deadline = now() + FIXTURE_PATIENCE_SECONDS * SECOND;

	while (counter(name) < least) {
		assert_true(now() < deadline);
		usleep(200);
	}
}

static inline int clean_up(void **state)
{
	for (int rule = newest_rule; rule; rule--)
		verbatim_remove_rule(rule);
	if (a)
		pair_close((struct pair){ a, b });
	a = b = NULL;
	return 0;
}

static inline void open_ends(const struct setup *setup, bool in_two_processes)
{
	clean_up(NULL);

	struct pair pair = pair_open(setup, in_two_processes);

	a = pair.a;
	b = pair.b;
}

#define open_pair(setup) open_ends(setup, false)

/* With no timeout nothing is sent twice unasked, so counts are exact however slow the machine. */
#define WITHOUT_RETRIES SETUP(setup.timeout = 0)
#define rule_test(test) cmocka_unit_test_teardown(test, clean_up)
