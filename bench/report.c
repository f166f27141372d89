#include "report.h"

#include "cliffs.h"

#include <math.h>
#include <stdarg.h>

#define LARGEST_COUNTED_SIZE 64 /* longer messages are reported in bytes a second */

/* A negative width aligns to the left. */
static const struct column {
	const char *title;
	int width;
} columns[] = {
	{ "Row", -27 }, { "CPUs", -4 }, { "Unit", -4 }, { "verbatim", 8 },
	{ "p99", 6 },	{ "ns/B", 6 },	{ "Peer", 11 }, { "median", 6 },
	{ "p99", 6 },	{ "ns/B", 6 },	{ "Limit", 6 }, { "median", 6 },
	{ "p99", 6 },	{ "ns/B", 6 },	{ "Ratio", 6 }, { "Target", -1 },
};

static const char *distance_name(const struct plan *plan, enum distance distance)
{
	if (plan->is_unpinned)
		return "any";
	return distance == DISTANCE_NEAR ? "near" : "far";
}

struct table {
	FILE *file;
	bool is_markdown;
	size_t column;
};

PRINTF_LIKE(2) static void cell(struct table *table, const char *format, ...)
{
	char text[96];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (table->is_markdown)
		fprintf(table->file, "| %s ", text);
	else
		fprintf(table->file, "%*s ", columns[table->column].width, text);
	table->column = (table->column + 1) % ARRAY_SIZE(columns);
	if (!table->column)
		fputs(table->is_markdown ? "|\n" : "\n", table->file);
}

/* Three significant digits, and no exponent. */
static void figure_cell(struct table *table, double figure)
{
	if (isnan(figure))
		cell(table, "%s", "");
	else
		cell(table, "%.*f", (figure < 1) + (figure < 10) + (figure < 100), figure);
}

static void write_titles(struct table *table)
{
	for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
		cell(table, "%s", columns[i].title);
	for (size_t i = 0; table->is_markdown && i < ARRAY_SIZE(columns); i++)
		cell(table, columns[i].width < 0 ? "---" : "--:");
}

static const char *unit_of(const struct row *row)
{
	if (is_latency(row->comparison->kind))
		return "us";
	if (!row->subject->size)
		return "/s";
	return row->subject->size <= LARGEST_COUNTED_SIZE ? "M/s" : "GB/s";
}

static double in_unit(const struct row *row, double seconds)
{
	size_t size = row->subject->size;

	if (is_latency(row->comparison->kind))
		return seconds * 1e6;
	if (!size)
		return 1 / seconds;
	return (size <= LARGEST_COUNTED_SIZE ? 1e-6 : (double)size / 1e9) / seconds;
}

/* Returns the median. Each figure is for @messages of the series. */
static double sample_cells(struct table *table, const struct row *row, struct sample sample,
			   int messages)
{
	size_t size = row->subject->size;

	figure_cell(table, in_unit(row, messages * sample.time));
	figure_cell(table, in_unit(row, messages * sample.tail));
	figure_cell(table, size ? messages * sample.cpu * 1e9 / (double)size : NAN);
	return in_unit(row, sample.time);
}

static void verdict_cell(struct table *table, const struct row *row, double result)
{
	const struct goal *goal = goal_of(row->name);
	int sign = is_latency(row->comparison->kind) ? -1 : 1;
	const char *verdict = table->is_markdown ? "**MISSED**" : "MISSED";
	char floor[32] = "";

	if (!goal) {
		cell(table, "%s", "");
		return;
	}
	if (sign * result >= sign * goal->target)
		verdict = "met";
	else if (goal->floor && sign * result >= sign * goal->floor)
		verdict = "floor met";
	if (goal->floor)
		snprintf(floor, sizeof(floor), " (floor %g)", goal->floor);
	cell(table, "%s %g%s: %s", sign < 0 ? "<=" : ">=", goal->target, floor, verdict);
}

static void write_row(struct table *table, const struct plan *plan, const struct row *row,
		      enum distance distance)
{
	const struct comparison *comparison = row->comparison;
	/* Only a cache line's time depends much on the distance. */
	bool is_line = !plan->path->mtu && row->subject->size <= LARGEST_COUNTED_SIZE;
	struct sample limit =
		(is_line ? series_median : series_median_or_other)(row->limit, distance);

	cell(table, "%s", row->name);
	cell(table, "%s", distance_name(plan, distance));
	cell(table, "%s", unit_of(row));

	double ours = sample_cells(table, row, series_median(row->subject, distance), 1);

	cell(table, "%s", comparison->peer.label ?: "");

	double theirs = sample_cells(table, row, series_median(row->peer, distance), 1);

	cell(table, "%s", row->limit ? row->limit->workload->label : "");
	sample_cells(table, row, limit,
		     comparison->kind == KIND_ROUND_TRIP && (is_line || plan->path->mtu) ? 2 : 1);
	figure_cell(table, ours / theirs);
	verdict_cell(table, row, row->peer ? ours / theirs : ours);
}

enum selection {
	WITH_GOALS = 1,
	WITHOUT_GOALS = 2
};

static void write_rows(struct table *table, const struct plan *plan, unsigned selection)
{
	for (const struct row *row = plan->rows; row < plan->rows + plan->row_count; row++) {
		if (row->comparison->kind == KIND_SWEEP ||
		    !(selection & (goal_of(row->name) ? WITH_GOALS : WITHOUT_GOALS)))
			continue;
		for (enum distance distance = 0; distance < DISTANCES; distance++) {
			if (row_has_result(row, distance))
				write_row(table, plan, row, distance);
		}
	}
}

/* The rows from @first to @end are one sweep. Returns how many are cliffs. */
static int write_sweep(FILE *file, const struct plan *plan, const struct row *first,
		       const struct row *end, enum distance distance)
{
	const struct row *last_top = NULL;
	int cliffs = 0;

	for (const struct row *row = first; row < end; row++) {
		const struct row *top = cliff_top(plan, row, distance);

		if (!top)
			continue;
		if (top == last_top)
			fputs(",", file);
		else
			fprintf(file, "%s %s, from %.3g GB/s at %s to", last_top ? ";" : "",
				distance_name(plan, distance),
				bandwidth_of(top->subject, distance) / 1e9, top->size_name);
		fprintf(file, " %.3g at %s", bandwidth_of(row->subject, distance) / 1e9,
			row->size_name);
		last_top = top;
		cliffs++;
	}
	fputs(cliffs ? "." : "", file);
	return cliffs;
}

static void write_cliffs(const struct table *table, const struct plan *plan)
{
	const struct row *rows_end = plan->rows + plan->row_count;

	for (const struct row *first = plan->rows, *end; first < rows_end; first = end) {
		int cliffs = 0, sizes = 0;

		for (end = first; end < rows_end && end->comparison == first->comparison; end++)
			sizes += row_has_result(end, DISTANCE_NEAR) ||
				 row_has_result(end, DISTANCE_FAR);
		if (first->comparison->kind != KIND_SWEEP)
			continue;
		fprintf(table->file, "%s%s/%s, %d sizes:", table->is_markdown ? "- " : "",
			plan->path->name, first->comparison->name, sizes);
		for (enum distance distance = 0; distance < DISTANCES; distance++)
			cliffs += write_sweep(table->file, plan, first, end, distance);
		fputs(cliffs	? " No cliff: MISSED\n" :
		      sizes > 1 ? " no cliff: met\n" :
				  "\n",
		      table->file);
	}
}

static bool write_failures(FILE *file, const struct plan *plan)
{
	bool has_failures = false;

	for (const struct row *row = plan->rows; row < plan->rows + plan->row_count; row++) {
		if (row_has_failed(row))
			fprintf(file, "%s FAILED\n", row->name);
		else if (!row_has_result(row, DISTANCE_NEAR) && !row_has_result(row, DISTANCE_FAR))
			fprintf(file, "%s has no result: the CPUs kept moving\n", row->name);
		has_failures |= row_has_failed(row);
	}
	return has_failures;
}

bool report_text(const struct plan *plan)
{
	struct table table = { stdout };

	printf("\n%s\n", plan->path->title);
	write_titles(&table);
	write_rows(&table, plan, WITH_GOALS | WITHOUT_GOALS);
	write_cliffs(&table, plan);
	return !write_failures(stdout, plan);
}

void report_markdown(FILE *file, struct plan *const plans[PATHS])
{
	struct table table = { file, .is_markdown = true };

	fputs("### Rows with a target\n\n", file);
	write_titles(&table);
	for (int path = 0; path < PATHS; path++)
		write_rows(&table, plans[path], WITH_GOALS);
	fputs("\n### Cliffs\n\n", file);
	for (int path = 0; path < PATHS; path++)
		write_cliffs(&table, plans[path]);
	fputs("\n### The other rows\n", file);
	for (int path = 0; path < PATHS; path++) {
		if (!plans[path]->row_count)
			continue;
		fprintf(file, "\n<details><summary>%s</summary>\n\n", paths[path].title);
		write_titles(&table);
		write_rows(&table, plans[path], WITHOUT_GOALS);
		fputs("\n", file);
		write_failures(file, plans[path]);
		fputs("</details>\n", file);
	}
}

static void write_points(FILE *file, const struct plan *plan, const struct row *row)
{
	double gigabytes = (double)row->subject->size / 1e9;

	for (enum distance distance = 0; distance < DISTANCES; distance++) {
		struct sample ours = series_median(row->subject, distance);

		if (row_has_result(row, distance))
			fprintf(file, "%s\t%s\t%s\t%zu\t%g\t%g\t%g\t%g\t%g\n", plan->path->name,
				row->comparison->name, distance_name(plan, distance),
				row->subject->size, gigabytes / ours.time,
				gigabytes / series_median(row->peer, distance).time,
				gigabytes / series_median_or_other(row->limit, distance).time,
				gigabytes / ours.tail, ours.cpu / gigabytes);
	}
}

void report_data(FILE *file, struct plan *const plans[PATHS])
{
	fputs("path\tsweep\tCPUs\tbytes\tverbatim\tUCX\tmemcpy\tp99\tns/B\n", file);
	for (int path = 0; path < PATHS; path++) {
		for (size_t i = 0; i < plans[path]->row_count; i++) {
			if (plans[path]->rows[i].comparison->kind == KIND_SWEEP)
				write_points(file, plans[path], &plans[path]->rows[i]);
		}
	}
}
