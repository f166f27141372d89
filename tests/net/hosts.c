#include "net/hosts.h"

#include "support/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define TEXT_SIZE 128

void shell(const char *format, ...)
{
	struct command command;
	va_list arguments;
	char line[512];

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (command_run(&command, FIXTURE_PATIENCE_SECONDS, "unset LD_PRELOAD; %s", line))
		command_report(&command);
	command_free(&command);
	assert_int_equal(command.status, 0);
}

struct side *side_on(unsigned host, const struct setup *setup)
{
	char name[16];

	snprintf(name, sizeof(name), "h%u", host);
	setenv("FIXTURE_CHILD_HOST", name, true);
	return side_fork(setup);
}

struct pair pair_with(unsigned host, const struct setup *setup)
{
	struct side *far = side_on(host, setup);
	struct pair pair = { side_open(setup), far };

	side_connect(pair.a, pair.b);
	return pair;
}

static void read_port_file(struct side *side, void *text)
{
	char path[2 * TEXT_SIZE];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/infiniband/verbatim0/ports/1/%s", (char *)text);
	file = fopen(path, "re");
	assert_non_null(file);
	if (!fgets(text, TEXT_SIZE, file))
		*(char *)text = '\0';
	*strchrnul(text, '\n') = '\0';
	fclose(file);
}

const char *port_file(struct side *side, const char *name)
{
	static char text[TEXT_SIZE];

	snprintf(text, sizeof(text), "%s", name);
	side_run(side, read_port_file, text, sizeof(text));
	return text;
}

uint64_t port_counter(struct side *side, const char *name)
{
	char path[TEXT_SIZE];

	snprintf(path, sizeof(path), "hw_counters/%s", name);
	return strtoull(port_file(side, path), NULL, 10);
}

uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}
