/* The rule language: what it accepts, and what it says of the rest. */
#include "config/rules.h"
#include "fault/rule.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

static struct refusal why;

static struct rule parsed(const char *text)
{
	struct rule rule;

	if (rule_parse(text, &rule, &why))
		fail_msg("'%s': %s", text, why.text);
	return rule;
}

static void values_have_many_spellings(void **state)
{
	static const char *const sizes[] = { "12KiB", "12k", "12288", "12KB", "0x3000", "012288" };
	char text[64];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		snprintf(text, sizeof(text), "Memory_Error OFFSET=%s", sizes[i]);
		assert_int_equal(parsed(text).offset, 12288);
	}
	assert_int_equal(parsed("drop rate=2%").rate, RATE_ALWAYS / 50);
	assert_int_equal(parsed("drop rate=.02").rate, RATE_ALWAYS / 50);
	assert_int_equal(parsed("drop rate=0.001%").rate, RATE_ALWAYS / 100000);
	assert_int_equal(parsed("delay for=1.5S").duration, 1500 * MILLISECOND);
	assert_int_equal(parsed("delay for=50µs").duration, 50 * MICROSECOND);
	assert_int_equal(parsed("drop wr-id=0xffffffffffffffff").wr_id.first, UINT64_MAX);
	assert_int_equal(parsed("drop size=4k..").size.last, UINT32_MAX);
	assert_int_equal(parsed("drop peer=10.0.0.0/8").peer.prefix, 104);
	assert_int_equal(parsed("drop peer=7").peer.lid, 7);
	assert_int_equal(parsed("fail verb=IBV_REG_MR errno=enomem").error, ENOMEM);
	assert_int_equal(parsed("fail verb=ibv_reg_mr errno=12").error, ENOMEM);
	assert_string_equal(parsed("\tdrop  op = send , write nth= 3 # why ").text,
			    "drop op=send,write nth=3");
}

static void mistakes_are_named(void **state)
{
	static const char *const rows[][2] = {
		{ "", "the rule is empty" },
		{ "dorp", "unknown action 'dorp'; did you mean 'drop'?" },
		{ "xyzzyxyzzy", "expected one such as drop" },
		{ "drop nht=3", "unknown key 'nht'; did you mean 'nth'?" },
		{ "drop op=akc", "unknown op 'akc'; did you mean 'ack'?" },
		{ "drop op=send,", "unknown op ''" },
		{ "drop op=recv", "did you mean 'op=send dir=in'?" },
		{ "drop dir=inn", "unknown dir 'inn'; did you mean 'in'?" },
		{ "fail verb=ibv_regmr", "did you mean 'ibv_reg_mr'?" },
		{ "fail verb=ibv_reg_mr errno=ENOMEN", "did you mean 'ENOMEM'?" },
		{ "fail verb=ibv_reg_mr errno=0", "errno" },
		{ "fail", "fail needs 'verb'" },
		{ "delay", "delay needs 'for'" },
		{ "delay for=5", "for must be a time" },
		{ "delay for=1,5s", "not '1,5s'" },
		{ "delay for=25h", "up to 24h" },
		{ "delay for=99999999999999999999999s", "up to 24h" },
		{ "drop rate=2", "rate must be a share up to 100%" },
		{ "drop rate=101%", "not '101%'" },
		{ "drop nth=0", "nth must be a number from 1" },
		{ "drop nth=-1", "not '-1'" },
		{ "drop nth=5..3", "not '5..3'" },
		{ "drop nth=..", "not '..'" },
		{ "drop nth=18446744073709551616", "nth must be" },
		{ "drop nth", "'nth' needs a value" },
		{ "drop nth=1 nth=2", "'nth' is given twice" },
		{ "drop offset=4g", "below 4GiB" },
		{ "drop peer=host", "peer must be an IP address" },
		{ "drop peer=10.0.0.1/33", "peer must be" },
		{ "drop optional=no", "alone" },
		{ "drop duplicate", "'duplicate' is a second action" },
		{ "drop; duplicate", "one rule at a time" },
		{ "drop errno=EIO", "drop does not take the key 'errno'" },
		{ "qp-error for=1s", "qp-error does not take the key 'for'" },
		{ "fail verb=ibv_reg_mr qp=1", "does not take the key 'qp'" },
		{ "rnr offset=1", "does not take the key 'offset'" },
		{ "memory-error op=ack", "memory-error does not act on op=ack" },
		{ "reject op=rep", "reject does not act on op=rep" },
		{ "drop op=req conn=1", "CM messages have no" },
		{ "partition nth=1..5", "ends by 'for'" },
	};
	char longest[300];
	struct rule rule;

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		if (rule_parse(rows[i][0], &rule, &why) != EINVAL || !strstr(why.text, rows[i][1]))
			fail_msg("'%s': %s", rows[i][0], why.text);
	}
	snprintf(longest, sizeof(longest), "drop nth=%0246d", 1);
	assert_int_equal(parsed(longest).nth.first, 1);
	snprintf(longest, sizeof(longest), "drop nth=%0247d", 1);
	assert_int_equal(rule_parse(longest, &rule, &why), EINVAL);
	assert_non_null(strstr(why.text, "longer than 255 bytes"));
}

/* The rules, or the refusal. */
static const char *read_file(const void *bytes, size_t size)
{
	static char result[256];
	int fd = memfd_create("rules", 0), error;
	char path[32], *rules = NULL;

	assert_int_equal(write(fd, bytes, size), size);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	error = rules_collect_file(&rules, path, &why);
	snprintf(result, sizeof(result), "%s", error ? why.text + strlen(path) : rules ?: "");
	free(rules);
	close(fd);
	return result;
}

#define read_text(text) read_file(text, sizeof(text) - sizeof((text)[0]))

static void files_are_read_as_people_save_them(void **state)
{
	const char *both = "drop nth=3\nhold\n";

	assert_string_equal(read_text("drop nth=3\nhold"), both);
	assert_string_equal(read_text("\ufeff# loss; and more\r\n\r\n drop nth=3 #\r\nhold\r\n"),
			    both);
	assert_string_equal(read_text("drop\u00a0nth=3\rhold\r"), both);
	assert_string_equal(read_text("drop nth=3; hold;"), both);
	assert_string_equal(read_text(u"\ufeffdrop nth=3\r\nhold\r\n"), both);
	assert_string_equal(read_text(""), "");
	assert_string_equal(read_text("#\r\n\r\nhodl\r\n"),
			    ":3: unknown action 'hodl'; did you mean 'hold'?");
	assert_string_equal(read_text("drop\0hold"), " is not a text file; save it as UTF-8");
}

static void a_process_has_room_for_256(void **state)
{
	char *rules = NULL;

	for (int i = 0; i < 256; i++)
		assert_int_equal(rules_collect(&rules, "here", "drop", &why), 0);
	assert_int_equal(rules_collect(&rules, "here", "drop", &why), ENOSPC);
	free(rules);
}

static void the_manual_has_only_valid_rules(void **state)
{
	FILE *manual = fopen(MANUAL, "re");
	unsigned count = 0;
	char line[1024];

	assert_non_null(manual);
	while (fgets(line, sizeof(line), manual)) {
		for (char *at = line; (at = strstr(at, "--fault '")); count++) {
			at += strlen("--fault '");
			parsed(strsep(&at, "'"));
		}
	}
	fclose(manual);
	assert_true(count > 20);
}

/* Under the sanitizers. */
static void no_text_upsets_the_parser(void **state)
{
	static const char *const pieces[] = { "drop",	     "fail", " ",    " ",     "=",  ",",
					      "..",	     ".",    "%",    "/",     "op", "nth",
					      "peer",	     "for",  "rate", "errno", "1",  "0x",
					      "99999999999", "k",    "s",    "#",     ";",  "\n",
					      "\xc2",	     "\xef" };
	unsigned seed = 1, accepted = 0;

	for (int round = 0; round < 50000; round++) {
		char text[256] = "drop ", *end = text + strlen(text);
		struct rule rule;

		for (int i = rand_r(&seed) % 12; i; i--)
			end = stpcpy(end, pieces[rand_r(&seed) % ARRAY_SIZE(pieces)]);
		if (rule_parse(text, &rule, &why))
			continue;
		assert_string_equal(parsed(rule.text).text, rule.text);
		accepted++;
	}
	assert_true(accepted > 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(values_have_many_spellings),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(files_are_read_as_people_save_them),
		cmocka_unit_test(a_process_has_room_for_256),
		cmocka_unit_test(the_manual_has_only_valid_rules),
		cmocka_unit_test(no_text_upsets_the_parser),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
