/*
 * A file of lines that many processes add to, with no system call for a line, and with nothing to
 * flush when one dies.
 *
 * A process appends a chunk: one line, padded with spaces before its newline. It maps the chunk and
 * writes its next lines over the padding, each with a newline in front. So the file is JSON Lines
 * between any two lines, and a full disk shows when a chunk is appended, not as a fault.
 *
 *	{first}\n{second}\n{third}. . . . . . . .\n{another process's first}. . . . .\n
 */
#pragma once

#include "base/refusal.h"
#include "host/guard.h"
#include "host/trace/line.h"

#include <sys/types.h>

/* What a chunk keeps free for trace_file_end(). */
#define TRACE_LAST_LINE_SIZE 192

struct trace_file {
	char *next, *limit; /* in the chunk */
	char *mapping;
	size_t mapped, written;
	char *padding; /* NULL unless the file is open */
	int fd;
	uint32_t ticket; /* see custody.h */
	ino_t inode;
	/* The pid, unless a process of another PID namespace has that in this file. */
	uint32_t writer;
};

int trace_file_open(struct trace_file *file, const char *path, struct refusal *why);
/* @line begins with a newline. Returns 0, or an errno after which only the next two will do. */
int trace_file_add(struct trace_file *file, const char *line, size_t length);
/* Adds a last line if it can, and closes the file. */
void trace_file_end(struct trace_file *file, const char *line, size_t length);
void trace_file_close(struct trace_file *file);

static inline bool trace_file_has_room(const struct trace_file *file, size_t length)
{
	return (uintptr_t)file->next + length <= (uintptr_t)file->limit;
}

/* To the last line, if there is room. False stands for EIO. */
static inline bool trace_file_add_items(struct trace_file *file, const struct line_item items[3])
{
	char *first = file->next - strlen("]}"), *second = first + items[0].growth;
	char *third = second + items[1].growth;

	if (!guard_store(first, items[0].word) || !guard_store(second, items[1].word) ||
	    !guard_store(third, items[2].word))
		return false;
	file->next = third + items[2].growth + strlen("]}");
	return true;
}
