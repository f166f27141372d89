/* What the node says about itself: the files of /proc/driver/rds, and `verbatim rds`. */
#pragma once

#include "socket/request.h"

/* One value. Those of a table come row by row, and every row has the same names. */
struct report_line {
	char table[16]; /* empty for a value that stands alone */
	char name[32];	/* empty for the line that announces a table */
	bool starts_row, is_number;
	char value[256];
};

struct report {
	struct report_line *lines; /* the caller frees them */
	size_t count;
};

/* The first starts a node if there is none. */
int report_fetch(enum report_kind kind, struct report *report, struct refusal *why);
int report_fetch_if_running(enum report_kind kind, uint64_t patience, struct report *report,
			    struct refusal *why);

/*
 * "name = value" for each value that stands alone, and a line of name=value for each row. The
 * caller frees it. NULL if there is no memory.
 */
char *report_text(const struct report *report);
