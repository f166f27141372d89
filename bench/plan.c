#include "plan.h"

#include <assert.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

bool is_same_workload(const struct workload *a, const struct workload *b)
{
	return a->tool == b->tool && a->is_native == b->is_native &&
	       a->loss_percent == b->loss_percent && strcmp(a->arguments, b->arguments) == 0 &&
	       strcmp(a->options ?: "", b->options ?: "") == 0;
}

static struct series *series_of(struct plan *plan, const struct workload *workload, size_t size,
				enum kind kind)
{
	struct series *series = plan->series;

	if (!workload || !workload->arguments)
		return NULL;
	for (; series < plan->series + plan->series_count; series++) {
		if (series->size == size && is_same_workload(series->workload, workload))
			return series;
	}
	plan->series_count++;
	series->workload = workload;
	series->size = size;
	series->is_latency = is_latency(kind);
	return series;
}

/* A pattern that matches the first parts of a name, such as "host" or "host/send", will do. */
static bool is_selected(const char *name, char *const *patterns)
{
	for (char *const *pattern = patterns; *pattern; pattern++) {
		if (fnmatch(*pattern, name, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
			return true;
	}
	return !*patterns;
}

static void add_rows(struct plan *plan, const struct comparison *comparison, char *const *patterns)
{
	for (const char *sizes = comparison->sizes; *sizes;) {
		struct row *row = &plan->rows[plan->row_count];
		const char *size_name = sizes;
		size_t size = take_size(&sizes);
		int length;

		assert(plan->row_count < MAX_ROWS);
		length = snprintf(row->name, sizeof(row->name), "%s/%s", plan->path->name,
				  comparison->name);
		if (size)
			snprintf(row->name + length, sizeof(row->name) - length, "/%.*s",
				 (int)strcspn(size_name, ","), size_name);
		if (!is_selected(row->name, patterns))
			continue;
		row->size_name = row->name + length + !!size;
		row->comparison = comparison;
		row->subject = series_of(plan, &comparison->subject, size, comparison->kind);
		row->peer = series_of(plan, &comparison->peer, size, comparison->kind);
		row->limit = series_of(plan, limit_of(comparison, plan->path, size), size,
				       comparison->kind);
		plan->row_count++;
	}
}

struct plan *plan_make(enum path_id path, char *const *patterns, bool is_full)
{
	struct plan *plan = allocate(sizeof(*plan));

	plan->path = &paths[path];
	for (size_t i = 0; i < comparison_count; i++) {
		const struct comparison *comparison = &comparisons[i];
		unsigned wanted =
			is_full || *patterns ? comparison->paths : comparison->quick_paths;

		if (comparison->paths & wanted & 1U << path)
			add_rows(plan, comparison, patterns);
	}
	return plan;
}

void series_add(struct series *series, enum distance distance, struct sample sample)
{
	series->latest_time = sample.time;
	if (distance < DISTANCES && series->counts[distance] < MAX_SAMPLES)
		series->samples[distance][series->counts[distance]++] = sample;
}

static double median_of(const struct series *series, enum distance distance, size_t offset)
{
	double figures[MAX_SAMPLES];
	size_t count = 0;

	for (size_t i = 0; series && i < series->counts[distance]; i++) {
		memcpy(&figures[count], (const char *)&series->samples[distance][i] + offset,
		       sizeof(*figures));
		count += !isnan(figures[count]);
	}
	sort_figures(figures, count);
	return count ? percentile(figures, count, 0.5) : NAN;
}

struct sample series_median(const struct series *series, enum distance distance)
{
	return (struct sample){ median_of(series, distance, offsetof(struct sample, time)),
				median_of(series, distance, offsetof(struct sample, tail)),
				median_of(series, distance, offsetof(struct sample, cpu)) };
}

struct sample series_median_or_other(const struct series *series, enum distance distance)
{
	return series_median(series, series && !series->counts[distance] ? !distance : distance);
}

bool row_has_result(const struct row *row, enum distance distance)
{
	return row->subject->counts[distance] &&
	       (!row->peer || row->comparison->kind == KIND_SWEEP || row->peer->counts[distance]);
}

bool row_has_failed(const struct row *row)
{
	return row->subject->has_failed || (row->peer && row->peer->has_failed) ||
	       (row->limit && row->limit->has_failed);
}
