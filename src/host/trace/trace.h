/* --trace: an observer that writes a line for each event. docs/trace.md has the format. */
#pragma once

#include "host/host.h"

/* With the lock held, each time that the engine starts. The file stays open between. */
int trace_start(struct host *host, struct refusal *why);
/* From anywhere, with the lock or without. */
void trace_failed_call(const char *text);
/* In a forked child, which writes lines of its own if it opens a device. */
void trace_disown(void);
