/* Reads traces into the one list of events that the page shows. These complain if they fail. */
#pragma once

#include "base/base.h"

#include <stdio.h>

#define VIEW_MOST_EVENTS 1000000
#define VIEW_MOST_BYTES (1 << 30)

struct trace_text {
	const char *name;
	char *bytes;
	size_t size, events;
};

/* All the traces of one command. */
struct reading {
	uint64_t last;	  /* routine events before the last so many of a trace are left out; or 0 */
	bool wants_lines; /* and not a page's data */
	size_t events, bytes; /* that have been read */
};

/* Parses nothing, so that too much is refused at once. "-" is the standard input. */
int trace_read(struct trace_text *trace, struct reading *reading);

/*
 * Writes a trace without runs, or else a JSON object that is safe inside a script element. In its
 * "events", "p" counts the processes of all the traces from 0, "t" is on one clock, and numbers too
 * large for JavaScript are strings. "damaged" and "earlier" count what was left out.
 */
int traces_write_events(const struct trace_text *traces, size_t count,
			const struct reading *reading, FILE *out);
