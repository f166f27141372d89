/* What is measured: each row compares a workload over verbatim with a peer. */
#pragma once

#include "base/base.h"

/* Both ends write to it. It is removed when the rows have run. */
#define BENCH_TRACE PROGRAM_FOLDER "/bench.trace"

enum metric {
	METRIC_LATENCY,	  /* microseconds, one way, the mean */
	METRIC_RATE,	  /* millions of messages a second */
	METRIC_BANDWIDTH, /* 10^9 bytes a second */
	METRIC_CONNECTIONS,
	METRIC_COUNT,
};

enum tool {
	TOOL_NONE,
	TOOL_PERFTEST, /* over verbatim */
	TOOL_OWN,      /* a program of this folder, over verbatim */
	TOOL_UCX,      /* ucx_perftest over shared memory or TCP, without verbatim */
	TOOL_PLAIN,    /* a program of this folder, without verbatim */
	TOOL_QPERF,    /* over verbatim for RDS, and otherwise without */
};

struct workload {
	enum tool tool;
	const char *label;
	const char *arguments; /* for both ends */
	bool is_lossy;	       /* so the receiver's figure counts, not the sender's */
	const char *settings;  /* of verbatim's, or NULL */
	const char *options;   /* of `verbatim run`, or NULL */
	int status;	       /* with which both ends may exit, besides 0 */
	int loss_percent;      /* on the wire, in each direction */
};

struct row {
	const char *name;
	enum metric metric;
	struct workload subject, peer;
	/* A ceiling for latency, a floor otherwise, on the ratio or the lone figure. 0 if none. */
	double target;
	int mtu; /* of the veth between two network namespaces, or 0 on one host */
};

extern const struct row rows[];
extern const size_t row_count;
