/* Reads traces into the one list of events that the page shows. These complain if they fail. */
#pragma once

#include "base/base.h"

#include <stdio.h>

#define VIEW_MOST_LINES 1000000
#define VIEW_MOST_BYTES (512 << 20)

struct trace_text {
	const char *name;
	char *bytes;
	size_t size;
};

/* What the traces that have been read so far add up to. */
struct trace_totals {
	size_t lines, bytes;
};

/* Parses nothing, so that too much is refused at once. "-" is the standard input. */
int trace_read(struct trace_text *trace, struct trace_totals *totals);

/*
 * Writes a JSON object that is safe inside a script element. In its "events", "p" counts the
 * processes of all the traces from 0, "t" is on one clock, and numbers too large for JavaScript are
 * strings. "damaged" counts the lines that were left out.
 */
int traces_write_events(const struct trace_text *traces, size_t count, FILE *out);
