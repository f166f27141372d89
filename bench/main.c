/*
 * Compares verbatim with its peers and with the machine's limits. A machine's speed drifts, so the
 * workloads of a path take turns, round after round, and a result is a ratio of medians.
 */
#include "cliffs.h"
#include "measure.h"
#include "report.h"

#include <err.h>
#include <getopt.h>
#include <sched.h>
#include <stdlib.h>

#define QUICK_ROUNDS 1
#define FULL_ROUNDS 3
#define MAX_ROUNDS 40
#define EXTRA_ROUNDS 2
#define MILLISECONDS 10
#define MAX_MILLISECONDS 3000
#define EXIT_USAGE 2

struct request {
	struct method method;
	bool is_full, only_lists;
	int rounds;
	FILE *markdown, *data;
};

static _Noreturn void usage(FILE *stream, int status)
{
	fprintf(stream,
		"Usage: bench [OPTION]... [ROW]...\n"
		"  -f, --full           every row, in %d rounds; the default is most rows, in %d\n"
		"  -r, --rounds N       runs of each workload, up to %d\n"
		"  -t, --time MS        the length of a sample, up to %d (%d)\n"
		"  -u, --unpinned       leave the choice of cores to the kernel, on both sides\n"
		"  -m, --markdown FILE  also write the tables there\n"
		"  -d, --data FILE      also write the sweeps there\n"
		"  -l, --list           name the rows, and run nothing\n"
		"  -v, --verbose        show each command and what it prints\n"
		"A row is PATH/COMPARISON/SIZE. "
		"ROW is a pattern for its first parts, such as host,\n"
		"'*/send-lat/8' or 'wire/ib_*'. VERBATIM_SET applies. The paths:\n",
		FULL_ROUNDS, QUICK_ROUNDS, MAX_ROUNDS, MAX_MILLISECONDS, MILLISECONDS);
	for (int path = 0; path < PATHS; path++)
		fprintf(stream, "  %-6s %s\n", paths[path].name, paths[path].title);
	exit(status);
}

static void make_due(struct series *series)
{
	if (series && !series->has_failed)
		series->is_due = true;
}

static void make_row_due(const struct row *row)
{
	make_due(row->subject);
	make_due(row->peer);
	make_due(row->limit);
}

/* Another look at a row whose sides never ran at one distance, and at both edges of a cliff. */
static void doubt(const struct plan *plan, const struct row *row)
{
	if (!row_has_failed(row) && !row_has_result(row, DISTANCE_NEAR) &&
	    !row_has_result(row, DISTANCE_FAR))
		make_row_due(row);
	for (enum distance distance = 0; distance < DISTANCES; distance++) {
		const struct row *top =
			row->comparison->kind == KIND_SWEEP ? cliff_top(plan, row, distance) : NULL;

		if (top) {
			make_due(top->subject);
			make_due(top->limit);
			make_due(row->subject);
			make_due(row->limit);
		}
	}
}

static void run_rounds(struct plan *plan, int rounds, const struct method *method)
{
	for (int round = 0; round < rounds + EXTRA_ROUNDS; round++) {
		for (const struct row *row = plan->rows; row < plan->rows + plan->row_count;
		     row++) {
			if (round < rounds)
				make_row_due(row);
			else
				doubt(plan, row);
		}
		for (size_t i = 0; i < plan->series_count; i++) {
			if (plan->series[i].is_due)
				measure(plan, &plan->series[i], method);
		}
	}
}

static bool run_path(struct plan *plan, int rounds, struct method method)
{
	struct netns hosts[2];

	if (plan->path->mtu) {
		if (!netns_open_pair(hosts, plan->path->mtu)) {
			printf("\n%s: FAILED\n", plan->path->title);
			return false;
		}
		method.hosts = hosts;
	}
	plan->is_unpinned = !method.is_pinned;
	run_rounds(plan, rounds, &method);
	if (method.hosts)
		netns_close_pair(hosts);
	return report_text(plan);
}

/* The first two CPUs that we may use: `taskset -c 2,6 bench` chooses others. */
static void choose_cpus(struct method *method)
{
	int *next = &method->server_cpu;
	cpu_set_t allowed;

	require(!sched_getaffinity(0, sizeof(allowed), &allowed), "sched_getaffinity");
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		*next = cpu;
		if (next == &method->client_cpu)
			return;
		next = &method->client_cpu;
	}
	errx(EXIT_FAILURE, "pinning needs two CPUs; try --unpinned");
}

static void require_a_row(char *pattern)
{
	size_t rows = 0;

	for (enum path_id path = 0; path < PATHS; path++) {
		struct plan *plan = plan_make(path, (char *[]){ pattern, NULL }, true);

		rows += plan->row_count;
		free(plan);
	}
	if (!rows)
		errx(EXIT_USAGE, "no row matches '%s'; --full --list names them all", pattern);
}

static int run_paths(struct request *request, struct plan *const plans[PATHS])
{
	struct method *method = &request->method;
	double start = seconds_now();
	bool has_run = true;

	setlinebuf(stdout);
	if (method->is_pinned) {
		choose_cpus(method);
		printf("The server is on CPU %d and the client on CPU %d. ", method->server_cpu,
		       method->client_cpu);
	}
	puts("ns/B is the CPU time of both.");
	for (int path = 0; path < PATHS; path++) {
		if (plans[path]->row_count)
			has_run &= run_path(plans[path], request->rounds, *method);
	}
	remove(BENCH_TRACE);
	printf("\n%.0f seconds\n", seconds_now() - start);
	if (request->markdown)
		report_markdown(request->markdown, plans);
	if (request->data)
		report_data(request->data, plans);
	require(!fflush(NULL), "cannot write the results");
	return has_run ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int number_up_to(int most, const char *text)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (*end || number < 1 || number > most)
		errx(EXIT_USAGE, "'%s' is not a number from 1 to %d", text, most);
	return (int)number;
}

static FILE *create(const char *path)
{
	FILE *file = fopen(path, "we");

	require(file, path);
	return file;
}

static void read_options(struct request *request, int argc, char **argv)
{
	static const struct option options[] = {
		{ "full", no_argument, NULL, 'f' },
		{ "rounds", required_argument, NULL, 'r' },
		{ "time", required_argument, NULL, 't' },
		{ "unpinned", no_argument, NULL, 'u' },
		{ "markdown", required_argument, NULL, 'm' },
		{ "data", required_argument, NULL, 'd' },
		{ "list", no_argument, NULL, 'l' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	};

	for (int option;
	     (option = getopt_long(argc, argv, "fr:t:um:d:lvh", options, NULL)) != -1;) {
		if (option == 'f')
			request->is_full = true;
		else if (option == 'r')
			request->rounds = number_up_to(MAX_ROUNDS, optarg);
		else if (option == 't')
			request->method.milliseconds = number_up_to(MAX_MILLISECONDS, optarg);
		else if (option == 'u')
			request->method.is_pinned = false;
		else if (option == 'm')
			request->markdown = create(optarg);
		else if (option == 'd')
			request->data = create(optarg);
		else if (option == 'l')
			request->only_lists = true;
		else if (option == 'v')
			request->method.is_verbose = true;
		else if (option == 'h')
			usage(stdout, EXIT_SUCCESS);
		else
			usage(stderr, EXIT_USAGE);
	}
	request->rounds = request->rounds ?: request->is_full ? FULL_ROUNDS : QUICK_ROUNDS;
}

int main(int argc, char **argv)
{
	static struct plan *plans[PATHS];
	struct request request = { .method = { MILLISECONDS, .is_pinned = true } };

	read_options(&request, argc, argv);
	for (char **pattern = argv + optind; *pattern; pattern++)
		require_a_row(*pattern);
	for (enum path_id path = 0; path < PATHS; path++) {
		plans[path] = plan_make(path, argv + optind, request.is_full);
		for (size_t i = 0; request.only_lists && i < plans[path]->row_count; i++)
			puts(plans[path]->rows[i].name);
	}
	return request.only_lists ? EXIT_SUCCESS : run_paths(&request, plans);
}
