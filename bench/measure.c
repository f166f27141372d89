#include "measure.h"

#include "stock.h"
#include "support/tcp.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define START_SECONDS 10
#define RUN_SECONDS 60
#define METER_SAMPLES 3
/* A stock tool's run is this many of the meter's samples long: it has no warm-up of its own. */
#define STOCK_LENGTH 15
#define MAX_ATTEMPTS 50
#define LINE_SIZE 2048

#define MPIRUN                                                                                    \
	"mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ucx --mca btl self " \
	"--mca pml_ucx_tls any --mca pml_ucx_devices any"
/* The rank on the other host reaches mpirun over the wire. */
#define PMIX_ON_THE_WIRE \
	"PMIX_MCA_ptl_base_remote_connections=1 PMIX_MCA_ptl_base_if_include=" NETNS_INTERFACE

enum role {
	SERVER,
	CLIENT
};

struct run {
	struct plan *plan;
	const struct workload *workload;
	const struct method *method;
	struct command ends[2];
	bool has_server; /* as a command of its own */
	int port;
};

static bool is_one_process(const struct run *run)
{
	return run->plan->path == &paths[PATH_SELF] || run->workload->is_alone;
}

static const char *address_of(const struct run *run, enum role role)
{
	if (!run->method->hosts)
		return "127.0.0.1";
	return role == CLIENT || is_one_process(run) ? NETNS_IPV4 "2" : NETNS_IPV4 "1";
}

static const char *ucx_transports(const struct run *run)
{
	if (!run->workload->is_native)
		return "rc_verbs,ud_verbs";
	return run->method->hosts ? "tcp UCX_NET_DEVICES=" NETNS_INTERFACE : "sm,self";
}

/*
 * What comes before an end's program. The whole process is pinned, as `ucx_perftest -c` does it.
 * Untouched heap pages are all the one zero page, which would inflate bandwidth: MALLOC_PERTURB_
 * fills them for the stock tools, and the meter fills its own.
 */
static void write_launcher(FILE *line, const struct run *run, enum role role)
{
	const struct workload *workload = run->workload;
	const struct method *method = run->method;

	if (method->hosts)
		fprintf(line, "%s ", method->hosts[role].prefix);
	if (method->is_pinned)
		fprintf(line, "taskset -c %d ",
			role == CLIENT ? method->client_cpu : method->server_cpu);
	fprintf(line, "env UCX_ALLOC_PRIO=heap UCX_TLS=%s ", ucx_transports(run));
	if (workload->tool > TOOL_MPI)
		fputs("MALLOC_PERTURB_=85 ", line);
	if (!workload->is_native)
		fprintf(line, VERBATIM_COMMAND " run --fabric bench-%d-%s %s %s %s -- ", getpid(),
			run->plan->path->name, method->hosts ? "--net " NETNS_INTERFACE : "",
			run->plan->path->options, workload->options ?: "");
}

static FILE *begin_line(char *text)
{
	FILE *line = fmemopen(text, LINE_SIZE, "w");

	require(line, "fmemopen");
	return line;
}

static void start(struct run *run, enum role role, FILE *line, const char *text)
{
	require(fclose(line) == 0, "a command is too long");
	command_start(&run->ends[role], "exec %s", text);
	if (run->method->is_verbose)
		fprintf(stderr, "$ %s\n", text);
}

static bool has_failed(const struct run *run, enum role role)
{
	return run->ends[role].status && run->ends[role].status != run->workload->status;
}

static bool has_ended(const void *command)
{
	return !command_is_running(command);
}

/* An end whose peer has gone may wait for ever. */
static bool finish(struct run *run)
{
	struct command *server = &run->ends[SERVER], *client = &run->ends[CLIENT];

	if (!run->has_server) {
		command_finish(client, RUN_SECONDS);
		return !has_failed(run, CLIENT);
	}
	command_wait_until(client, has_ended, server, RUN_SECONDS);
	command_finish(client, has_ended(server) ? START_SECONDS : 0);
	command_finish(server, has_failed(run, CLIENT) ? 0 : START_SECONDS);
	return !has_failed(run, CLIENT) && !has_failed(run, SERVER);
}

/* The next series after @series that is due in the same run of the meter. */
static struct series *next_in_run(const struct run *run, struct series *series)
{
	while (++series < run->plan->series + run->plan->series_count) {
		if (series->is_due && is_same_workload(series->workload, run->workload))
			return series;
	}
	return NULL;
}

static void write_meter(FILE *line, const struct run *run, enum role role, struct series *first,
			int meeting)
{
	static const char *const names[] = { "server", "client" };
	const struct method *method = run->method;
	const struct path *path = run->plan->path;

	write_launcher(line, run, role);
	fprintf(line, PROGRAM_FOLDER "/bench-%s %s meeting=/proc/%d/fd/%d ms=%d samples=%d",
		run->workload->arguments, is_one_process(run) ? "both" : names[role], getpid(),
		meeting, method->milliseconds, METER_SAMPLES);
	fprintf(line, " server-ip=%s client-ip=%s port=%d mtu=%d", address_of(run, SERVER),
		address_of(run, CLIENT), run->port, path->payload);
	if (method->is_pinned)
		fprintf(line, " server-cpu=%d client-cpu=%d", method->server_cpu,
			method->client_cpu);
	for (struct series *series = first; series; series = next_in_run(run, series))
		fprintf(line, "%s%zu", series == first ? " sizes=" : ",", series->size);
}

/* Libraries write to standard output too, so other lines are passed over. */
static bool read_meter(const struct run *run, struct series *first)
{
	bool has_samples = false;

	for (char *line = run->ends[CLIENT].out; (line = strstr(line, "sample "));) {
		size_t size = strtoul(line + strlen("sample "), &line, 10);
		enum distance distance = strtoul(line, &line, 10);
		struct sample sample;

		sample.time = strtod(line, &line);
		sample.tail = strtod(line, &line);
		sample.cpu = strtod(line, &line);
		for (struct series *series = first; series; series = next_in_run(run, series)) {
			if (series->size == size)
				series_add(series, distance, sample);
		}
		has_samples = true;
	}
	return has_samples;
}

static bool run_meter(struct run *run, struct series *first)
{
	const struct netns *hosts = run->method->hosts;
	int meeting = memfd_create("meeting", MFD_CLOEXEC);
	char text[LINE_SIZE];
	FILE *line = begin_line(text);

	require(meeting >= 0, "memfd_create");
	if (run->workload->tool == TOOL_MPI) {
		if (hosts)
			fprintf(line, "nsenter --net=%s env " PMIX_ON_THE_WIRE " ",
				hosts[SERVER].path);
		fputs(MPIRUN " -np 1 ", line);
		write_meter(line, run, SERVER, first, meeting);
		fputs(" : -np 1 ", line);
	} else if (!is_one_process(run)) {
		write_meter(line, run, SERVER, first, meeting);
		start(run, SERVER, line, text);
		run->has_server = true;
		line = begin_line(text);
	}
	write_meter(line, run, CLIENT, first, meeting);
	start(run, CLIENT, line, text);

	bool has_run = finish(run) && read_meter(run, first);

	close(meeting);
	return has_run;
}

static enum distance distance_now(const struct method *method)
{
	return method->is_pinned ? distance_between(method->server_cpu, method->client_cpu) :
				   DISTANCE_NEAR;
}

static bool run_stock(struct run *run, struct series *series)
{
	double seconds = run->workload->seconds ?: STOCK_LENGTH * run->method->milliseconds / 1e3;
	long count = stock_count(series, run->plan->path, seconds);
	enum distance before = distance_now(run->method);

	for (enum role role = SERVER; role <= CLIENT; role++) {
		char text[LINE_SIZE];
		FILE *line = begin_line(text);

		write_launcher(line, run, role);
		stock_write_command(line, series, count, run->port,
				    role == CLIENT ? address_of(run, SERVER) : NULL);
		start(run, role, line, text);
		if (role == SERVER) /* if it never listens, the client says so */
			tcp_wait_for_listener(&run->ends[SERVER], run->port, START_SECONDS);
	}
	run->has_server = true;
	if (!finish(run))
		return false;

	struct sample sample = stock_read(series, run->ends[CLIENT].out);

	if (!isnormal(sample.time))
		return false;
	series_add(series, distance_now(run->method) == before ? before : DISTANCES, sample);
	return true;
}

static void set_loss(const struct netns *hosts, int percent)
{
	char rule[64] = "";

	if (percent)
		snprintf(rule, sizeof(rule), "numgen random mod 100 < %d drop", percent);
	if (!netns_filter(&hosts[SERVER], rule) || !netns_filter(&hosts[CLIENT], rule))
		exit(EXIT_FAILURE);
}

void measure(struct plan *plan, struct series *series, const struct method *method)
{
	struct run run = { plan, series->workload, method, .port = tcp_free_port() };
	bool is_meter = run.workload->tool <= TOOL_MPI, has_run;

	if (run.workload->loss_percent)
		set_loss(method->hosts, run.workload->loss_percent);
	for (int attempt = 1;; attempt++) {
		has_run = is_meter ? run_meter(&run, series) : run_stock(&run, series);
		if (has_run || attempt == MAX_ATTEMPTS ||
		    !stock_has_raced(series, &run.ends[CLIENT]))
			break;
		command_free(&run.ends[SERVER]);
		command_free(&run.ends[CLIENT]);
		run.port = tcp_free_port();
	}
	if (run.workload->loss_percent)
		set_loss(method->hosts, 0);
	for (; series; series = is_meter ? next_in_run(&run, series) : NULL) {
		series->is_due = false;
		series->has_failed = !has_run;
	}
	for (enum role role = run.has_server ? SERVER : CLIENT; role <= CLIENT; role++) {
		if (!has_run)
			command_report(&run.ends[role]);
		else if (method->is_verbose)
			fputs(run.ends[role].out, stderr);
		command_free(&run.ends[role]);
	}
}
