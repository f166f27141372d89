/* Runs guest.c under each runtime. */
#include "support/command.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define RUN VERBATIM_COMMAND " run --quiet --fabric private -- "

static void expect(const char *line, int status, const char *text)
{
	struct command command;

	if (command_run(&command, 50, "%s 2>&1", line) != status || !strstr(command.out, text)) {
		command_report(&command);
		fail();
	}
	command_free(&command);
}

static void address_sanitizer_sees_the_programs_fault_alone(void **state)
{
	expect(RUN SANITIZED_GUEST, 1, "survived\nAddressSanitizer:DEADLYSIGNAL");
}

/* It stops at its first report. Old releases cannot start under a new kernel's randomisation. */
static void thread_sanitizer_sees_the_programs_race_alone(void **state)
{
	expect("TSAN_OPTIONS=halt_on_error=1 " RUN
	       "$(setarch -R echo setarch -R 2>/dev/null) " THREADED_GUEST,
	       66, "survived\n==================\nWARNING: ThreadSanitizer: data race");
}

/* The interpreter takes the signal each time, where compiled code would learn to test for null. */
static void java_keeps_its_exceptions(void **state)
{
	expect(RUN "java -Xint -XX:-UsePerfData " JAVA_SOURCE " " JAVA_GUEST, 0, "survived\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(address_sanitizer_sees_the_programs_fault_alone),
		cmocka_unit_test(thread_sanitizer_sees_the_programs_race_alone),
		cmocka_unit_test(java_keeps_its_exceptions),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
