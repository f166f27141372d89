#include "config/rules.h"

#include "base/shortage.h"
#include "fault/rule.h"

#include <fnmatch.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_FILE ((size_t)1 << 20)

static int append(const struct rule *rule, void *context, struct refusal *why)
{
	char **rules = context, *longer;
	unsigned count = 0;

	for (const char *c = *rules; c && *c; c++)
		count += *c == '\n';
	if (count == MAX_RULES)
		return refuse(why, ENOSPC, "a process can have %d rules in force", MAX_RULES);
	if (asprintf(&longer, "%s%s\n", *rules ?: "", rule->text) < 0)
		return refuse_out_of_memory(why);
	free(*rules);
	*rules = longer;
	return 0;
}

int rules_collect(char **rules, const char *source, const char *text, struct refusal *why)
{
	return rules_parse(source, text, append, rules, why);
}

/* As PowerShell writes it. @text has room for twice @size. False if it is not valid. */
static bool from_utf16(char *bytes, size_t size, char *text)
{
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	size_t room = 2 * size;
	bool is_valid;

	if ((intptr_t)converter == -1)
		return false;
	is_valid = iconv(converter, &bytes, &size, &text, &room) != (size_t)-1;
	*text = '\0';
	iconv_close(converter);
	return is_valid;
}

/* @bytes has room for three times the largest file, and more. */
static int collect_stream(char **rules, const char *path, FILE *file, char *bytes,
			  struct refusal *why)
{
	size_t size = fread(bytes, 1, LARGEST_FILE + 1, file);
	char *text = bytes;
	bool is_text;

	if (ferror(file))
		return refuse(why, EIO, "cannot read %s: %s", path, strerrordesc_np(errno));
	if (size > LARGEST_FILE)
		return refuse(why, EFBIG, "%s: a rule file can have at most 1 MiB", path);
	bytes[size] = '\0';
	if (!strncmp(bytes, "\xff\xfe", 2) || !strncmp(bytes, "\xfe\xff", 2)) {
		text = bytes + size;
		is_text = from_utf16(bytes, size, text);
	} else {
		is_text = strlen(bytes) == size;
	}
	if (!is_text)
		return refuse(why, EINVAL, "%s is not a text file; save it as UTF-8", path);
	return rules_collect(rules, path, text, why);
}

int rules_collect_file(char **rules, const char *path, struct refusal *why)
{
	FILE *file = fopen(path, "re");

	if (!file)
		return refuse(why, is_shortage(errno) ? errno : EINVAL, "cannot read %s: %s", path,
			      strerrordesc_np(errno));

	char *bytes = malloc(3 * LARGEST_FILE + 1);
	int error =
		bytes ? collect_stream(rules, path, file, bytes, why) : refuse_out_of_memory(why);

	free(bytes);
	fclose(file);
	return error;
}

int settings_collect_rules(const struct settings *settings, char **rules, struct refusal *why)
{
	int error = rules_collect(rules, "VERBATIM_FAULT", settings->fault ?: "", why);

	return error || !*settings->faults ? error :
					     rules_collect_file(rules, settings->faults, why);
}

bool pattern_names_process(const char *pattern, const char *name, const char *command_line)
{
	return !fnmatch(pattern, name, FNM_CASEFOLD) ||
	       !fnmatch(pattern, command_line, FNM_CASEFOLD);
}
