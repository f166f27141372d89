/* The input is an environment, with a zero or a '|' after each variable. */
#include "config/settings.h"
#include "config/rules.h"
#include "fuzz.h"

#include <unistd.h>

#define MOST_VARIABLES 16

static void check_field(const struct field *field, const struct settings *settings)
{
	static struct settings again;
	char buffer[FIELD_TEXT_SIZE];
	const char *value = field_value(field, settings, buffer);

	/* Whatever was accepted is within its range, and so is accepted again. */
	if (*value)
		must_succeed(
			field_parse(field, field->name, value, &again, &default_settings, &why));
}

static void check_settings(const struct settings *settings)
{
	char path[PATH_MAX], *rules = NULL;

	for (const struct field *field = run_options; field->name; field++)
		check_field(field, settings);
	for (const struct field *field = device_settings; field->name; field++)
		check_field(field, settings);
	check(!strchr(settings->fabric, '/') && !strchr(settings->device_name, '/'));
	check(settings->net.count <= MAX_INTERFACES);
	check(!settings->net.count || settings->net.count == settings->devices);
	check(settings->arbitration.qp_weights.count <= LISTED_WEIGHTS);
	check(settings->arbitration.cq_weights.count <= LISTED_WEIGHTS);
	if (settings_file_path(settings->trace, INT_MAX, path))
		check(*path && strlen(path) < PATH_MAX);
	if (settings->fault)
		(void)succeeds(rules_collect(&rules, "fault", settings->fault, &why));
	free(rules);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct settings settings;
	char *variables[MOST_VARIABLES + 1] = { NULL }, *owned[MOST_VARIABLES];
	char **original = environ;
	unsigned count = 0;

	for (size_t at = 0, length; at < size && count < MOST_VARIABLES; at += length + 1) {
		const char *text = (const char *)data + at, *bar = memchr(text, '|', size - at);

		length = strnlen(text, bar ? (size_t)(bar - text) : size - at);
		owned[count] = variables[count] = strndup(text, length);
		count++;
	}
	environ = variables;
	(void)succeeds(settings_from_environment(&settings, &why));
	environ = original;
	check_settings(&settings);
	while (count)
		free(owned[--count]);
	return 0;
}
