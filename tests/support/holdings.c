#include "support/holdings.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *path_of(pid_t pid, const char *name)
{
	static _Thread_local char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return path;
}

static size_t count_entries(const char *path)
{
	DIR *folder = opendir(path);
	size_t count = 0;

	if (!folder)
		return 0;
	for (const struct dirent *entry; (entry = readdir(folder));)
		count += entry->d_name[0] != '.';
	closedir(folder);
	return count;
}

static size_t add_up_lines(const char *path, size_t (*value_of)(const char *line))
{
	FILE *file = fopen(path, "re");
	char line[PATH_MAX];
	size_t sum = 0;

	if (!file)
		return 0;
	while (fgets(line, sizeof(line), file))
		sum += value_of(line);
	fclose(file);
	return sum;
}

/* After fork(), the heap comes in two pieces once it has grown. */
static size_t mappings(const char *line)
{
	return !strstr(line, "[heap]");
}

static size_t resident_kib(const char *line)
{
	bool counts = strstr(line, "RssAnon:") || strstr(line, "RssShmem:");

	return counts ? strtoul(strchr(line, ':') + 1, NULL, 10) : 0;
}

struct holdings holdings_of(pid_t pid)
{
	struct holdings held;

	held.descriptors = count_entries(path_of(pid, "fd"));
	held.threads = count_entries(path_of(pid, "task"));
	held.mappings = add_up_lines(path_of(pid, "maps"), mappings);
	held.resident_kib = add_up_lines(path_of(pid, "status"), resident_kib);
	return held;
}

bool holdings_are_within(struct holdings held, struct holdings most)
{
	return held.descriptors <= most.descriptors && held.threads <= most.threads &&
	       held.mappings <= most.mappings;
}
