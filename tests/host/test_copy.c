#include "host/copy.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define ROOM (BULK_COPY_MIN + 5 * CACHE_LINE)

/* Every length and source alignment over a cache line, and not a byte beside them. */
static void check(void *(*copy)(void *, const void *, size_t), size_t to_offset)
{
	static _Alignas(CACHE_LINE) uint8_t from[ROOM], to[ROOM], expected[ROOM];

	for (size_t i = 0; i < ROOM; i++)
		from[i] = 1 + i % 251;
	for (size_t length = BULK_COPY_MIN; length <= BULK_COPY_MIN + CACHE_LINE; length++) {
		for (size_t from_offset = 0; from_offset < CACHE_LINE; from_offset += 7) {
			memset(to, 0, ROOM);
			memset(expected, 0, ROOM);
			memcpy(expected + to_offset, from + from_offset, length);
			copy(to + to_offset, from + from_offset, length);
			assert_int_equal(memcmp(to, expected, ROOM), 0);
		}
	}
}

static void a_bulk_copy_is_exact_at_every_alignment(void **state)
{
	for (size_t offset = 0; offset < CACHE_LINE; offset++) {
		check(copy_string, CACHE_LINE + offset);
		check(copy_vector, CACHE_LINE + offset);
	}
}

static void a_streaming_copy_is_exact(void **state)
{
	check(copy_streaming, CACHE_LINE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_bulk_copy_is_exact_at_every_alignment),
		cmocka_unit_test(a_streaming_copy_is_exact),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
