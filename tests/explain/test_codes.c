/* The manual's table of vendor_err is the engine's. */
#include "nic/cause.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void no_two_causes_share_a_code(void **state)
{
	for (enum cause cause = 0; cause < CAUSE_COUNT; cause++) {
		for (enum cause other = 0; other < cause; other++)
			assert_int_not_equal(cause_code(cause), cause_code(other));
	}
}

static void the_manual_has_each_code_and_no_other(void **state)
{
	FILE *file = fopen(MANUAL, "r");
	char *manual = NULL, row[256];
	size_t size = 0;
	int rows = 0;

	assert_non_null(file);
	assert_true(getdelim(&manual, &size, '\0', file) > 0);
	fclose(file);
	for (const char *at = manual; (at = strstr(at, "\n| 0x")); at++)
		rows++;
	for (enum cause cause = 0; cause < CAUSE_COUNT; cause++) {
		snprintf(row, sizeof(row), "\n| 0x%02x | %s |\n", cause_code(cause),
			 cause_text(cause));
		if (cause_is_error(cause) && !strstr(manual, row))
			fail_msg("the manual lacks the row%s", row);
		rows -= cause_is_error(cause);
	}
	assert_int_equal(rows, 0);
	free(manual);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_two_causes_share_a_code),
		cmocka_unit_test(the_manual_has_each_code_and_no_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
