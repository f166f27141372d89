/* The set of intervals against a plain array. */
#include "base/intervals.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define COUNT 200

static void agrees_with_a_search(void **state)
{
	static struct interval intervals[COUNT];
	unsigned short seed[3] = { 1, 2, 3 };
	bool is_in[COUNT] = { 0 };
	struct intervals set = { 0 };
	unsigned hits = 0, steps = 50000;

	for (unsigned step = 0; step < steps; step++) {
		unsigned chosen = nrand48(seed) % COUNT;
		uint64_t begin = nrand48(seed) % 2000;
		uint64_t end = begin + 1 + nrand48(seed) % (step % 50 ? 8 : 200);
		const struct interval *found = intervals_find(&set, begin, end);
		bool is_found[COUNT] = { 0 };

		hits += found != NULL;
		for (uint64_t last = 0; found; found = intervals_find_next(found, begin, end)) {
			assert_true(found->begin >= last && !is_found[found - intervals]);
			is_found[found - intervals] = true;
			last = found->begin;
		}
		for (unsigned i = 0; i < COUNT; i++)
			assert_int_equal(is_found[i], is_in[i] && intervals[i].begin < end &&
							      begin < intervals[i].end);

		if (is_in[chosen]) {
			intervals_remove(&set, &intervals[chosen]);
		} else {
			intervals[chosen] = (struct interval){ begin, end };
			intervals_insert(&set, &intervals[chosen]);
		}
		is_in[chosen] = !is_in[chosen];
	}
	assert_in_range(hits, steps / 10, steps * 9 / 10);
}

/* As receives are posted: in order of address, or all to one buffer. */
static void stays_shallow(void **state)
{
	static struct interval intervals[1 << 15];

	for (unsigned stride = 0; stride <= 64; stride += 64) {
		struct intervals set = { 0 };

		for (size_t i = 0; i < ARRAY_SIZE(intervals); i++) {
			intervals[i] = (struct interval){ i * stride, i * stride + 64 };
			intervals_insert(&set, &intervals[i]);
		}
		for (size_t i = 0; i < ARRAY_SIZE(intervals); i++) {
			unsigned depth = 0;

			for (const struct interval *interval = &intervals[i]; interval;
			     interval = interval->parent)
				depth++;
			assert_in_range(depth, 1, 60);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_with_a_search),
		cmocka_unit_test(stays_shallow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
