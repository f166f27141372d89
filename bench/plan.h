/* The rows of one path, and their samples. Rows that need the same measurement share it. */
#pragma once

#include "distance.h"
#include "figures.h"
#include "rows.h"

#define MAX_ROWS 512
#define MAX_SAMPLES 128

/* The samples of one workload at one size. */
struct series {
	const struct workload *workload;
	size_t size;
	bool is_latency;
	bool is_due, has_failed;
	double latest_time;
	struct sample samples[DISTANCES][MAX_SAMPLES];
	size_t counts[DISTANCES];
};

struct row {
	char name[64];
	const char *size_name; /* within @name */
	const struct comparison *comparison;
	struct series *subject, *peer, *limit; /* the last two may be NULL */
};

struct plan {
	const struct path *path;
	bool is_unpinned; /* so every sample is filed as near */
	struct row rows[MAX_ROWS];
	struct series series[3 * MAX_ROWS];
	size_t row_count, series_count;
};

/* The rows that one of @patterns matches; without patterns, all or the quick ones. To be freed. */
struct plan *plan_make(enum path_id path, char *const *patterns, bool is_full);

bool is_same_workload(const struct workload *a, const struct workload *b);

void series_add(struct series *series, enum distance distance, struct sample sample);
/* The median of each figure. All are NAN if there is no series or no sample. */
struct sample series_median(const struct series *series, enum distance distance);
/* The same, from the other distance if need be. */
struct sample series_median_or_other(const struct series *series, enum distance distance);

bool row_has_result(const struct row *row, enum distance distance);
bool row_has_failed(const struct row *row);
