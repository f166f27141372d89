#include "measure.h"

#include "support/tcp.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define START_SECONDS 10
#define RUN_SECONDS 60

/* Both perftest and UCX mean 2^20 bytes by MB. */
#define GB_PER_MIB (1048576 / 1e9)

/* Where each tool puts a metric, and the factor that turns it into our unit. */
static const struct reading {
	const char *perftest_output;
	double perftest_factor;
	int ucx_column;
	double ucx_factor;
	const char *qperf_label; /* of a datagram test's figures, the receiver's comes last */
	double qperf_factor;
} readings[METRIC_COUNT] = {
	[METRIC_LATENCY] = { "latency", 1, 3, 1, "latency ", 1e-3 },
	[METRIC_RATE] = { "message_rate", 1, 7, 1e-6, "msg_rate ", 1e-6 },
	[METRIC_BANDWIDTH] = { "bandwidth", GB_PER_MIB, 5, GB_PER_MIB, "bw ", 1e-9 },
};

/*
 * Every end is pinned the same way: the whole process, as `ucx_perftest -c` does it. Untouched
 * heap pages are all the one zero page, which would inflate bandwidth: MALLOC_PERTURB_ fills them.
 */
static void start_end(struct command *end, const struct workload *workload, enum metric metric,
		      const struct method *method, int port, bool is_client)
{
	const char *server = method->hosts ? NETNS_IPV4 "1" : "127.0.0.1";
	const char *host = is_client ? server : "";
	char launch[320], verbatim[512], pin[32] = "";

	if (method->is_pinned)
		snprintf(pin, sizeof(pin), "taskset -c %d",
			 is_client ? method->client_cpu : method->server_cpu);
	snprintf(launch, sizeof(launch), "MALLOC_PERTURB_=85 exec %s %s",
		 method->hosts ? method->hosts[is_client].prefix : "", pin);
	snprintf(verbatim, sizeof(verbatim), VERBATIM_COMMAND " run --fabric bench-%d%s%s%s %s --",
		 getpid(), method->hosts ? " --net " NETNS_INTERFACE : "",
		 workload->settings ? " --set " : "", workload->settings ?: "",
		 workload->options ?: "");
	if (workload->tool == TOOL_UCX)
		command_start(end, "%s UCX_ALLOC_PRIO=heap %s ucx_perftest %s %s -p %d -f -v",
			      method->hosts ? "UCX_TLS=tcp UCX_NET_DEVICES=" NETNS_INTERFACE :
					      "UCX_TLS=sm,self",
			      launch, host, workload->arguments, port);
	else if (workload->tool == TOOL_QPERF)
		command_start(end, "%s %s qperf -lp %d %s %s %s", launch,
			      strstr(workload->arguments, "rds_") ? verbatim : "", port, host,
			      is_client ? "-t 1 -uu -vs -e 5" : "",
			      is_client ? workload->arguments : "");
	else if (workload->tool == TOOL_PERFTEST)
		command_start(end, "%s %s %s -F --output=%s -p %d %s", launch, verbatim,
			      workload->arguments, readings[metric].perftest_output, port, host);
	else
		command_start(end, "%s %s " PROGRAM_FOLDER "/%s %s", launch,
			      workload->tool == TOOL_OWN ? verbatim : "", workload->arguments,
			      host);
	if (method->is_verbose)
		fprintf(stderr, "$ %s\n", end->line);
}

static bool wait_for_server(const struct command *server, enum tool tool, int port)
{
	if (tool == TOOL_OWN || tool == TOOL_PLAIN)
		return command_wait_for_text(server, "listening", START_SECONDS);
	return tcp_wait_for_listener(server, port, START_SECONDS);
}

/* The positive number in a comma-separated column of the last line, or NAN. */
static double last_line_column(const char *output, int column)
{
	const char *field = output + strlen(output);
	double figure;

	while (field > output && field[-1] == '\n')
		field--;
	while (field > output && field[-1] != '\n')
		field--;
	for (; column; column--, field++) {
		field = strchr(field, ',');
		if (!field)
			return NAN;
	}
	figure = strtod(field, NULL);
	return figure > 0 ? figure : NAN;
}

/* The positive number in the last line that has "LABEL = NUMBER", or NAN. */
static double labelled_figure(const char *output, const char *label)
{
	double figure = 0;

	for (; (output = strstr(output, label)); output++)
		figure =
			strtod(output + strlen(label) + strspn(output + strlen(label), " ="), NULL);
	return figure > 0 ? figure : NAN;
}

static double read_figure(const char *output, enum tool tool, enum metric metric)
{
	const struct reading *reading = &readings[metric];

	if (tool == TOOL_UCX)
		return last_line_column(output, reading->ucx_column) * reading->ucx_factor;
	if (tool == TOOL_QPERF)
		return labelled_figure(output, reading->qperf_label) * reading->qperf_factor;
	return last_line_column(output, 0) * (tool == TOOL_PERFTEST ? reading->perftest_factor : 1);
}

static bool set_loss(const struct netns *hosts, int percent)
{
	char rule[64] = "";

	if (percent)
		snprintf(rule, sizeof(rule), "numgen random mod 100 < %d drop", percent);
	return netns_filter(&hosts[0], rule) && netns_filter(&hosts[1], rule);
}

static bool has_failed(const struct command *end, const struct workload *workload)
{
	return end->status && end->status != workload->status;
}

double measure(const struct workload *workload, enum metric metric, const struct method *method)
{
	struct command server, client;
	int port = tcp_free_port();
	double figure = NAN;
	bool is_ready;

	if (method->hosts && !set_loss(method->hosts, workload->loss_percent))
		return NAN;
	start_end(&server, workload, metric, method, port, false);
	is_ready = wait_for_server(&server, workload->tool, port);
	start_end(&client, workload, metric, method, port, true);
	command_finish(&client, is_ready ? RUN_SECONDS : 0);
	command_finish(&server, has_failed(&client, workload) ? 0 : START_SECONDS);
	if (!has_failed(&client, workload) && !has_failed(&server, workload))
		figure = read_figure(workload->is_lossy ? server.out : client.out, workload->tool,
				     metric);
	if (isnan(figure)) {
		command_report(&server);
		command_report(&client);
	} else if (method->is_verbose) {
		fprintf(stderr, "%g\n", figure);
	}
	command_free(&server);
	command_free(&client);
	return figure;
}
