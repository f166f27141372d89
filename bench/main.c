/*
 * Compares verbatim with its peers. A machine's speed drifts, so the two sides of a row take turns,
 * and the result is the ratio of their medians.
 */
#include "distance.h"
#include "measure.h"

#include <fnmatch.h>
#include <getopt.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_ROUNDS 5
#define MAX_ROUNDS 99
#define EXIT_USAGE 2

static const char *const units[METRIC_COUNT] = {
	[METRIC_LATENCY] = "us",
	[METRIC_RATE] = "M/s",
	[METRIC_BANDWIDTH] = "GB/s",
	[METRIC_CONNECTIONS] = "/s",
};

static int usage(FILE *stream, int status)
{
	fprintf(stream,
		"Usage: bench [--rounds N] [--unpinned] [--verbose] [ROW]...\n"
		"  -r, --rounds N   runs of each workload, 1 to %d (%d)\n"
		"  -u, --unpinned   leave the choice of cores to the kernel, on both sides\n"
		"  -v, --verbose    show each command and its figure\n"
		"VERBATIM_SET applies. A ROW may be a pattern, such as 'send-*'. The rows:\n",
		MAX_ROUNDS, DEFAULT_ROUNDS);
	for (size_t i = 0; i < row_count; i++)
		fprintf(stream, "  %-10s %s\n", rows[i].name, rows[i].subject.label);
	return status;
}

static int compare_figures(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;

	return (first > second) - (first < second);
}

/* Prints the median and, as a share of it, half the distance between the extremes. */
static double print_median(const char *label, double *figures, int rounds, enum metric metric)
{
	double median;

	qsort(figures, rounds, sizeof(*figures), compare_figures);
	median = (figures[(rounds - 1) / 2] + figures[rounds / 2]) / 2;
	printf(" %-19s %7.*f %-4s ~%2.0f%% /%-2d", label,
	       median < 10   ? 3 :
	       median < 1000 ? 1 :
			       0,
	       median, units[metric], 50 * (figures[rounds - 1] - figures[0]) / median, rounds);
	return median;
}

static void print_verdict(const struct row *row, double result)
{
	bool is_ceiling = row->metric == METRIC_LATENCY;
	bool is_met = is_ceiling ? result <= row->target : result >= row->target;

	if (row->target)
		printf("  %s %-4g %s", is_ceiling ? "<=" : ">=", row->target,
		       is_met ? "met" : "MISSED");
	putchar('\n');
}

struct sample {
	double figures[MAX_ROUNDS];
	int count;
};

/* Files the figure by the distance between the CPUs, unless that changed during the run. */
static bool take_sample(const struct workload *workload, enum metric metric,
			const struct method *method, struct sample samples[DISTANCES])
{
	enum distance before = method->is_pinned ?
				       distance_between(method->server_cpu, method->client_cpu) :
				       DISTANCE_NEAR;
	double figure = measure(workload, metric, method);
	struct sample *sample = &samples[before];

	if (!method->is_pinned ||
	    distance_between(method->server_cpu, method->client_cpu) == before)
		sample->figures[sample->count++] = figure;
	return !isnan(figure);
}

static void print_row(const struct row *row, const char *distance, struct sample *subject,
		      struct sample *peer)
{
	printf("%-10s %-4s", row->name, distance);

	double result =
		print_median(row->subject.label, subject->figures, subject->count, row->metric);

	if (row->peer.tool != TOOL_NONE) {
		result /= print_median(row->peer.label, peer->figures, peer->count, row->metric);
		printf(" %5.2f", result);
	} else {
		printf("%48s", "");
	}
	print_verdict(row, result);
}

static bool run_row(const struct row *row, int rounds, const struct method *method)
{
	static const char *const names[DISTANCES] = { "near", "far" };
	struct sample subject[DISTANCES] = { 0 }, peer[DISTANCES] = { 0 };
	bool has_peer = row->peer.tool != TOOL_NONE, has_result = false;

	for (int round = 1; round <= MAX_ROUNDS && !has_result; round++) {
		if (!take_sample(&row->subject, row->metric, method, subject) ||
		    (has_peer && !take_sample(&row->peer, row->metric, method, peer)))
			break;
		for (int distance = 0; distance < DISTANCES && round >= rounds; distance++) {
			if (!subject[distance].count || (has_peer && !peer[distance].count))
				continue;
			print_row(row, method->is_pinned ? names[distance] : "", &subject[distance],
				  &peer[distance]);
			has_result = true;
		}
	}
	if (!has_result)
		printf("%-10s FAILED\n", row->name);
	return has_result;
}

static bool run_wire_row(const struct row *row, int rounds, struct method method)
{
	struct netns hosts[2];

	if (!netns_open_pair(hosts, row->mtu)) {
		printf("%-10s FAILED\n", row->name);
		return false;
	}
	method.hosts = hosts;

	bool has_run = run_row(row, rounds, &method);

	netns_close_pair(hosts);
	return has_run;
}

/* The first two CPUs that we may use: `taskset -c 2,6 bench` chooses others. */
static bool choose_cpus(struct method *method)
{
	int *next = &method->server_cpu;
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
		return false;
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		*next = cpu;
		if (next == &method->client_cpu)
			return true;
		next = &method->client_cpu;
	}
	return false;
}

static bool is_selected(const struct row *row, char **patterns)
{
	for (char **pattern = patterns; *pattern; pattern++) {
		if (fnmatch(*pattern, row->name, 0) == 0)
			return true;
	}
	return !*patterns;
}

static bool selects_a_row(char *pattern)
{
	for (size_t i = 0; i < row_count; i++) {
		if (is_selected(&rows[i], (char *[]){ pattern, NULL }))
			return true;
	}
	fprintf(stderr, "bench: no row is called '%s'\n", pattern);
	return false;
}

static int run_rows(char **patterns, int rounds, struct method *method)
{
	int status = EXIT_SUCCESS;

	for (char **pattern = patterns; *pattern; pattern++) {
		if (!selects_a_row(*pattern))
			return usage(stderr, EXIT_USAGE);
	}
	if (method->is_pinned && !choose_cpus(method)) {
		fprintf(stderr, "bench: pinning needs two CPUs; try --unpinned\n");
		return EXIT_FAILURE;
	}
	setlinebuf(stdout);
	printf("%d rounds: the median, ~ half the range, / the runs in it", rounds);
	if (method->is_pinned)
		printf("; server on CPU %d, client on CPU %d", method->server_cpu,
		       method->client_cpu);
	printf("\n%-10s %-4s %-41s %-41s %s  %s\n", "row", "CPUs", "verbatim", "against", "ratio",
	       "target");
	for (size_t i = 0; i < row_count; i++) {
		const struct row *row = &rows[i];

		if (is_selected(row, patterns) &&
		    !(row->mtu ? run_wire_row(row, rounds, *method) : run_row(row, rounds, method)))
			status = EXIT_FAILURE;
	}
	remove(BENCH_TRACE);
	return status;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "rounds", required_argument, NULL, 'r' },
		{ "unpinned", no_argument, NULL, 'u' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	};
	struct method method = { .is_pinned = true };
	long rounds = DEFAULT_ROUNDS;
	char *end;
	int option;

	while ((option = getopt_long(argc, argv, "r:uvh", options, NULL)) != -1) {
		switch (option) {
		case 'r':
			rounds = strtol(optarg, &end, 10);
			if (*end || rounds < 1 || rounds > MAX_ROUNDS)
				return usage(stderr, EXIT_USAGE);
			break;
		case 'u':
			method.is_pinned = false;
			break;
		case 'v':
			method.is_verbose = true;
			break;
		case 'h':
			return usage(stdout, EXIT_SUCCESS);
		default:
			return usage(stderr, EXIT_USAGE);
		}
	}
	return run_rows(argv + optind, (int)rounds, &method);
}
