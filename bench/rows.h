/* What is measured. A row is a comparison on a path at a size, named PATH/COMPARISON/SIZE. */
#pragma once

#include "base/base.h"

/* Both ends write to it. It is removed when the rows have run. */
#define BENCH_TRACE PROGRAM_FOLDER "/bench.trace"

enum path_id {
	PATH_SELF,
	PATH_HOST,
	PATH_RINGS,
	PATH_WIRE,
	PATH_1500,
	PATHS
};

struct path {
	const char *name, *title;
	const char *options; /* of `verbatim run` */
	int mtu;	     /* of the veth between two network namespaces, or 0 on one host */
	int payload;	     /* the most that a packet then carries */
};

enum tool {
	TOOL_METER, /* a program of carriers/ */
	TOOL_MPI,   /* the same under mpirun */
	TOOL_PERFTEST,
	TOOL_UCX_PERFTEST,
	TOOL_QPERF,
};

struct workload {
	enum tool tool;
	const char *label;
	const char *arguments; /* for both ends */
	bool is_native;	       /* it runs without verbatim */
	bool is_alone;	       /* both ends are threads of the client, on any path */
	const char *options;   /* of `verbatim run`, or NULL */
	int status;	       /* with which both ends may exit, besides 0 */
	int loss_percent;      /* on the wire, in each direction */
	double seconds;	       /* that a stock tool must run, if the usual is too short */
};

enum kind {
	KIND_LATENCY, /* one way */
	KIND_ROUND_TRIP,
	KIND_THROUGHPUT,
	KIND_SWEEP, /* of throughput, reported only by its cliffs */
};

struct comparison {
	const char *name, *sizes;
	enum kind kind;
	unsigned paths, quick_paths; /* a bit for each */
	struct workload subject, peer;
	struct workload limit; /* on one host, if not the usual one */
};

/* Bounds on the ratio to the peer, or on a lone figure: ceilings for latency, otherwise floors. */
struct goal {
	const char *rows; /* a pattern, with ksh's extensions */
	double target;
	double floor; /* a lesser bound that the row must keep in any case, or 0 */
};

extern const struct path paths[PATHS];
extern const struct comparison comparisons[];
extern const size_t comparison_count;

static inline bool is_latency(enum kind kind)
{
	return kind <= KIND_ROUND_TRIP;
}

/* These return NULL if there is none. */
const struct goal *goal_of(const char *row_name);
const struct workload *limit_of(const struct comparison *comparison, const struct path *path,
				size_t size);
