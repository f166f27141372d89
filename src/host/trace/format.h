/* What those who write a trace and those who read it agree on. docs/trace.md has the format. */
#pragma once

#include "base/base.h"

#include <fcntl.h>

#define TRACE_FORMAT "verbatim-trace"
/* New kinds of events and new keys leave it as it is. Every reader opens all earlier versions. */
#define TRACE_VERSION 1
/* How each process's first line begins, and so the file. */
#define TRACE_OPENING "{\"format\":\"" TRACE_FORMAT "\","

/* The lines that a process remembers for its runs. */
#define TRACE_SLOTS 1024

/*
 * Locks on single bytes of the file say who is writing. All writers share byte 0, which whoever
 * would empty the file must have alone. Each also has the byte with its own number.
 */
#define TRACE_IN_USE_BYTE 0

static inline int trace_lock(int fd, int command, short type, off_t byte)
{
	return fcntl(fd, command, &(struct flock){ .l_type = type, .l_start = byte, .l_len = 1 });
}
