#include "stock.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FEWEST_MESSAGES 128 /* perftest's queue depth */

/* Columns of the line of results. */
enum {
	PERFTEST_RATE = 4,
	PERFTEST_MEAN = 5,
	PERFTEST_P99 = 7
};
enum {
	UCX_PERCENTILE = 1,
	UCX_MEAN = 3,
	UCX_RATE = 7
};

static double guess_time(const struct series *series, const struct path *path)
{
	bool pays_a_system_call = series->is_latency || series->workload->is_native;

	if (path->mtu)
		return (pays_a_system_call ? 6e-6 : 0.4e-6) + (double)series->size / 2e9;
	return (series->is_latency ? 0.3e-6 : 0.1e-6) + (double)series->size / 15e9;
}

long stock_count(const struct series *series, const struct path *path, double seconds)
{
	double time = series->latest_time ?: guess_time(series, path);

	return MAX((long)(seconds / time) / (series->is_latency ? 2 : 1), FEWEST_MESSAGES);
}

void stock_write_command(FILE *line, const struct series *series, long count, int port,
			 const char *server)
{
	const char *test = series->workload->arguments;

	if (series->workload->tool == TOOL_PERFTEST)
		fprintf(line, "%s -F %s -s %zu -n %ld -p %d %s", test,
			series->is_latency ? "" : "-N", series->size, count, port, server ?: "");
	else if (series->workload->tool == TOOL_UCX_PERFTEST)
		fprintf(line, "ucx_perftest %s -t %s -s %zu -n %ld -p %d -R 99 -f -v", server ?: "",
			test, series->size, count, port);
	else if (server) /* it takes whole seconds */
		fprintf(line, "qperf -lp %d %s -t 1 -uu -vs -e 5 -m %zu %s quit", port, server,
			series->size, test);
	else
		fprintf(line, "qperf -lp %d", port);
}

/* In the last line that begins with a number. */
static double column_of(const char *output, int column)
{
	const char *results = "";
	char *rest;

	for (; output; output = strchr(output + 1, '\n')) {
		if (strtod(output, NULL) > 0)
			results = output;
		if (!*output)
			break;
	}
	for (;; results = rest + (*rest == ',')) {
		double figure = strtod(results, &rest);

		if (!column--)
			return figure;
	}
}

/* In the last "LABEL = NUMBER": of a datagram test's figures, the receiver's comes last. */
static double labelled_figure(const char *output, const char *label)
{
	double figure = 0;

	while ((output = strstr(output, label))) {
		output += strlen(label);
		figure = strtod(output + strspn(output, " ="), NULL);
	}
	return figure;
}

struct sample stock_read(const struct series *series, const char *output)
{
	struct sample sample = { NAN, NAN, NAN };
	bool is_perftest = series->workload->tool == TOOL_PERFTEST;

	if (series->workload->tool == TOOL_QPERF) {
		sample.time = series->is_latency ?
				      labelled_figure(output, "latency ") / 1e9 :
				      (double)series->size / labelled_figure(output, "bw ");
	} else if (series->is_latency) {
		sample.time = column_of(output, is_perftest ? PERFTEST_MEAN : UCX_MEAN) / 1e6;
		sample.tail = column_of(output, is_perftest ? PERFTEST_P99 : UCX_PERCENTILE) / 1e6;
	} else {
		sample.time = is_perftest ? 1e-6 / column_of(output, PERFTEST_RATE) :
					    1 / column_of(output, UCX_RATE);
	}
	return sample;
}

bool stock_has_raced(const struct series *series, const struct command *client)
{
	return series->workload->tool == TOOL_QPERF &&
	       strstr(client->err, "connect failed: Connection refused");
}
