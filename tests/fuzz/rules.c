/* The input is a rule file. */
#include "config/rules.h"
#include "fault/rule.h"
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

static char path[32];
static int file;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	file = memfd_create("rules", 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	return 0;
}

/* A rule travels to other processes as its text, and must mean the same there. */
static int check_rule(const struct rule *rule, void *context, struct refusal *unused)
{
	struct rule again;

	must_succeed(rule_parse(rule->text, &again, &why));
	check(!memcmp((const char *)rule, (const char *)&again, sizeof(again)));
	check(rule->every && rule->count && rule->rate <= RATE_ALWAYS);
	check(rule->nth.first && rule->nth.first <= rule->nth.last);
	check(rule->peer.prefix <= 128 && rule->error > 0);
	check(rule->directions && !(rule->directions & ~DIRECTION_BOTH));
	return 0;
}

static void read_as_file(const uint8_t *data, size_t size)
{
	char *rules = NULL;

	check(!ftruncate(file, 0) && pwrite(file, data, size, 0) == (ssize_t)size);
	if (succeeds(rules_collect_file(&rules, path, &why)) && rules)
		must_succeed(rules_parse("collected", rules, check_rule, NULL, &why));
	free(rules);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);

	/* That is slow, and differs only for these: UTF-16, and what is no text. */
	if (strlen(text) != size || *text == '\xff' || *text == '\xfe')
		read_as_file(data, size);
	else
		(void)succeeds(rules_parse("text", text, check_rule, NULL, &why));
	free(text);
	return 0;
}
