/* A sample as tables of text, for `stat` and `top` alike. */
#pragma once

#include "cli/stat/sample.h"

#include <stdio.h>

enum {
	TABLE_DEVICES,
	TABLE_QPS,
	TABLE_NODE,
	TABLE_CONNECTIONS,
	TABLE_SOCKETS,
	TABLES,
};

enum order {
	ORDER_PID,
	ORDER_TRAFFIC,
	ORDER_TROUBLE,
	ORDERS,
};

/* Its rows point into the sample. */
struct table {
	const char *caption;
	const struct column *columns;
	struct row *rows;
	size_t count;
};

void tables_make(struct table tables[TABLES], const struct sample *sample, enum order order);
void tables_free(struct table tables[TABLES]);
/* A line of titles, and a line for each of these rows. */
void table_print(const struct table *table, size_t first, size_t count, FILE *out);
