/* The trace's own formatting, against printf(). */
#include "host/trace/line.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

static void check_number(uint64_t number)
{
	char got[32], expected[32];

	*line_digits(got, number) = '\0';
	snprintf(expected, sizeof(expected), "%" PRIu64, number);
	assert_string_equal(got, expected);
}

static void numbers(void **state)
{
	uint64_t random = 1;

	for (uint64_t power = 1; power <= UINT64_MAX / 10; power *= 10) {
		check_number(power - 1);
		check_number(10 * power);
	}
	check_number(UINT64_MAX);
	for (int i = 0; i < 200000; i++) {
		random = random * UINT64_C(6364136223846793005) + 1;
		check_number(random >> i % 64);
	}
}

static void every_item(void **state)
{
	for (uint32_t number = 0; number <= LINE_LARGEST_ITEM; number++) {
		struct line_item item = line_item(number);
		char expected[32];
		int length = snprintf(expected, sizeof(expected), ",%u]}    ", number);

		assert_memory_equal(&item.word, expected, sizeof(item.word));
		assert_int_equal(item.growth, length - strlen("]}    "));
	}
}

static void texts(void **state)
{
	static const char *const pairs[][2] = {
		{ "a\"b\\c\n", "\"a\\\"b\\\\c\\u000a\"" },
		{ "é€😀", "\"é€😀\"" },
		{ "\xff\xc3", "\"\\ufffd\\ufffd\"" },
		{ "\xc0\xaf", "\"\\ufffd\\ufffd\"" },
		{ "\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\"" },
	};
	char line[LINE_SIZE], text[LINE_SIZE] = "";

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		*line_quote(line, pairs[i][0]) = '\0';
		assert_string_equal(line, pairs[i][1]);
	}
	memset(text, '\1', sizeof(text) - 1);

	char *end = line_quote(line, text);

	assert_in_range(end - line, LINE_TEXT_SIZE - 16, LINE_TEXT_SIZE);
	assert_memory_equal(end - 7, "\\u0001\"", 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers),
		cmocka_unit_test(every_item),
		cmocka_unit_test(texts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
