#include "rows.h"

#include <fnmatch.h>

#define SELF (1U << PATH_SELF)
#define HOST (1U << PATH_HOST)
#define RINGS (1U << PATH_RINGS)
#define WIRE (1U << PATH_WIRE)
#define WIRES (WIRE | 1U << PATH_1500)
#define ALL ((1U << PATHS) - 1)
#define APART (ALL & ~SELF)
#define MAIN (HOST | WIRE)

#define LINE_PAYLOAD 56

/* Each side of a boundary: inline data, a cache line, an MTU, a page, a GSO send, the channel. */
#define SWEEP                                                                                  \
	"1,3,8,16,17,33,64,65,127,256,257,511,1K,1025,2049,4095,4K,4097,8K,16K,16385,32K,64K," \
	"65537,128K,262143,512K,1M,1048577,4M,16777217,64M,256M"

/* clang-format off */
const struct path paths[PATHS] = {
	[PATH_SELF]  = { "self",  "One process",                "" },
	[PATH_HOST]  = { "host",  "One host",                   "" },
	[PATH_RINGS] = { "rings", "One host, cross-memory=off", "--set cross-memory=off" },
	[PATH_WIRE]  = { "wire",  "The wire, MTU 4200",         "", 4200, 4096 },
	[PATH_1500]  = { "1500",  "The wire, MTU 1500",         "", 1500, 1024 },
};

#define OURS(words)          { TOOL_METER, "", words }
#define VERBS(words)         OURS("verbs " words)
#define PLAIN(label, words)  { TOOL_METER, label, "verbs " words }
#define NATIVE(label, words) { TOOL_METER, label, words, .is_native = true }
#define TAG(words)           NATIVE("UCX tag", "ucx " words)
#define PUT(words)           NATIVE("UCX put", "ucx " words " write")
#define TCP(words)           NATIVE("TCP", "socket tcp " words)
#define MEMCPY(words)        NATIVE("memcpy", "memcpy write " words)
#define MPI(words)           { TOOL_MPI, "", "mpi " words }, { TOOL_MPI, "MPI alone", "mpi " words, true }
#define PERFTEST(test, ...)  { TOOL_PERFTEST, test, test, __VA_ARGS__ }
#define UCX_PERFTEST(test)   { TOOL_UCX_PERFTEST, test, test, .is_native = true }
#define QPERF(ours, native)  { TOOL_QPERF, "", ours }, { TOOL_QPERF, native, native, true }
#define LOOPED(label, words) { TOOL_METER, label, "verbs " words, .is_alone = true, .options = "--set local-link=off" }
#define REPLAYED             .options = "--set link-replay=on"

const struct comparison comparisons[] = {
	/* Stock programs on both sides. */
	{ "ib_send_lat", "8", KIND_LATENCY, APART, MAIN, PERFTEST("ib_send_lat"), UCX_PERFTEST("tag_lat") },
	{ "ib_write_lat", "8", KIND_LATENCY, HOST, HOST, PERFTEST("ib_write_lat"), UCX_PERFTEST("ucp_put_lat") },
	{ "ib_send_bw", "8", KIND_THROUGHPUT, APART, MAIN, PERFTEST("ib_send_bw"), UCX_PERFTEST("tag_bw") },
	{ "ib_send_bw", "4K", KIND_THROUGHPUT, WIRES, WIRE, PERFTEST("ib_send_bw"), UCX_PERFTEST("tag_bw") },
	{ "ib_send_bw", "64K", KIND_THROUGHPUT, APART, MAIN | RINGS, PERFTEST("ib_send_bw"), UCX_PERFTEST("tag_bw") },
	{ "ib_send_bw", "1M", KIND_THROUGHPUT, APART, HOST | RINGS, PERFTEST("ib_send_bw"), UCX_PERFTEST("tag_bw") },
	{ "ib_write_bw", "8", KIND_THROUGHPUT, HOST, HOST, PERFTEST("ib_write_bw"), UCX_PERFTEST("ucp_put_bw") },
	{ "ib_write_bw", "64K,1M", KIND_THROUGHPUT, HOST | RINGS, ALL, PERFTEST("ib_write_bw"), UCX_PERFTEST("tag_bw") },
	{ "ib_write_bw", "64K,1M", KIND_THROUGHPUT, WIRES, WIRE, PERFTEST("ib_write_bw"), UCX_PERFTEST("ucp_put_bw") },
	{ "ib_write_bw-put", "64K", KIND_THROUGHPUT, HOST, HOST, PERFTEST("ib_write_bw"), UCX_PERFTEST("ucp_put_bw") },
	{ "ib_read_bw", "64K,1M", KIND_THROUGHPUT, HOST, HOST, PERFTEST("ib_read_bw"), PERFTEST("ib_write_bw") },
	{ "ib_read_bw", "64K,1M", KIND_THROUGHPUT, RINGS, RINGS, PERFTEST("ib_read_bw"), UCX_PERFTEST("tag_bw") },
	{ "ib_read_bw", "64K,1M", KIND_THROUGHPUT, WIRES, WIRE, PERFTEST("ib_read_bw"), UCX_PERFTEST("ucp_put_bw") },
	{ "rds_lat", "1", KIND_LATENCY, HOST, HOST, QPERF("rds_lat", "udp_lat") },
	{ "rds_lat", "1", KIND_LATENCY, WIRE, WIRE, QPERF("rds_lat", "tcp_lat") },
	{ "rds_bw", "64", KIND_THROUGHPUT, WIRE, WIRE, QPERF("rds_bw", "udp_bw") },
	{ "rds_bw", "8K", KIND_THROUGHPUT, MAIN, MAIN, QPERF("rds_bw", "tcp_bw") },

	/* What an option costs. */
	{ "loss", "64K", KIND_THROUGHPUT, WIRE, WIRE,
	  PERFTEST("ib_write_bw", REPLAYED, .loss_percent = 1), { TOOL_PERFTEST, "no loss", "ib_write_bw", REPLAYED } },
	/* perftest posts all its receives to one buffer. That is a finding, whose report takes 50 ms. */
	{ "check", "4K", KIND_THROUGHPUT, HOST, HOST,
	  PERFTEST("ib_send_bw", .options = "--check", .status = 4, .seconds = 1), { TOOL_PERFTEST, "without", "ib_send_bw" } },
	{ "trace", "4K", KIND_THROUGHPUT, HOST, HOST,
	  PERFTEST("ib_send_bw", .options = "--trace " BENCH_TRACE), { TOOL_PERFTEST, "without", "ib_send_bw" } },

	/* Each operation. */
	{ "send-lat", "8,4K,64K", KIND_LATENCY, ALL, ALL, VERBS("ping-pong"), TAG("ping-pong") },
	{ "write-lat", "8,4K,64K", KIND_LATENCY, ALL, ALL, VERBS("ping-pong write"), PUT("ping-pong") },
	{ "read-lat", "8,4K,64K", KIND_ROUND_TRIP, ALL, ALL, VERBS("ping-pong read"), NATIVE("UCX get", "ucx ping-pong read") },
	{ "fetch-add-lat", "8", KIND_ROUND_TRIP, ALL, ALL, VERBS("ping-pong fetch-add"), NATIVE("UCX fadd", "ucx ping-pong fetch-add") },
	{ "compare-swap-lat", "8", KIND_ROUND_TRIP, ALL, MAIN, VERBS("ping-pong compare-swap"), NATIVE("UCX fadd", "ucx ping-pong fetch-add") },
	{ "send-imm-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong send-imm"), PLAIN("send", "ping-pong") },
	{ "write-imm-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong write-imm"), PLAIN("send", "ping-pong") },
	{ "inline-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong inline"), PLAIN("send", "ping-pong") },
	{ "send", "8,4K,64K,1M", KIND_THROUGHPUT, ALL, ALL, VERBS("stream"), TAG("stream") },
	{ "write", "8,4K,64K,1M", KIND_THROUGHPUT, ALL, ALL, VERBS("stream write"), PUT("stream") },
	{ "read", "8,4K,64K,1M", KIND_THROUGHPUT, ALL, ALL, VERBS("stream read"), PLAIN("write", "stream write") },
	{ "fetch-add", "8", KIND_THROUGHPUT, ALL, ALL, VERBS("stream fetch-add"), NATIVE("UCX fadd", "ucx stream fetch-add") },
	{ "compare-swap", "8", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream compare-swap"), NATIVE("UCX fadd", "ucx stream fetch-add") },
	{ "send-imm", "8", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream send-imm"), PLAIN("send", "stream") },
	{ "write-imm", "8,64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream write-imm"), PLAIN("send", "stream") },
	{ "inline", "8", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream inline"), PLAIN("send", "stream") },

	/* Each transport, and the kinds of queue and memory. */
	{ "uc-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong uc"), PLAIN("RC", "ping-pong") },
	{ "ud-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong ud"), PLAIN("RC", "ping-pong") },
	{ "xrc-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong xrc"), PLAIN("RC", "ping-pong") },
	{ "srq-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong srq"), PLAIN("RC", "ping-pong") },
	{ "odp-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong odp"), PLAIN("RC", "ping-pong") },
	{ "uc", "8,64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream uc"), PLAIN("RC", "stream") },
	/* Nothing would tell how many of these a wire had lost. */
	{ "uc-write", "64K", KIND_THROUGHPUT, ALL & ~WIRES, HOST, VERBS("stream uc write"), PLAIN("RC", "stream write") },
	{ "ud", "8,1K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream ud"), PLAIN("RC", "stream") },
	{ "xrc", "8,64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream xrc"), PLAIN("RC", "stream") },
	{ "srq", "8,64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream srq"), PLAIN("RC", "stream") },
	{ "odp-write", "64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream odp write"), PLAIN("RC", "stream write") },

	/* Each interface. */
	{ "wr-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong wr"), PLAIN("classic", "ping-pong") },
	{ "wr", "8,64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream wr"), PLAIN("classic", "stream") },
	{ "wr-write", "8", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream wr write"), PLAIN("classic", "stream write") },
	{ "wr-read", "8", KIND_THROUGHPUT, ALL, 0, VERBS("stream wr read"), PLAIN("classic", "stream read") },
	{ "events-lat", "8", KIND_LATENCY, ALL, ALL, VERBS("ping-pong events"), PLAIN("polling", "ping-pong") },
	{ "events", "8,64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream events"), PLAIN("polling", "stream") },
	{ "cm-lat", "8", KIND_LATENCY, ALL, MAIN, VERBS("ping-pong cm"), PLAIN("by hand", "ping-pong") },
	{ "cm", "8,64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream cm"), PLAIN("by hand", "stream") },
	{ "connect", "0", KIND_THROUGHPUT, ALL, MAIN, OURS("connect") },
	{ "rsocket-lat", "8", KIND_LATENCY, ALL, MAIN, OURS("socket rsocket ping-pong"), TCP("ping-pong") },
	{ "rsocket", "8,64K", KIND_THROUGHPUT, ALL, MAIN, OURS("socket rsocket stream"), TCP("stream") },
	{ "rds-lat", "8", KIND_LATENCY, ALL, MAIN, OURS("socket rds ping-pong"), TCP("ping-pong") },
	{ "rds", "8,64K", KIND_THROUGHPUT, ALL, MAIN, OURS("socket rds stream"), TCP("stream") },
	{ "rds-queue-lat", "8", KIND_LATENCY, ALL, MAIN, OURS("rds ping-pong"), TCP("ping-pong") },
	{ "rds-queue", "8,64K", KIND_THROUGHPUT, ALL, MAIN, OURS("rds stream"), TCP("stream") },
	{ "ucx-lat", "8", KIND_LATENCY, ALL, MAIN, OURS("ucx ping-pong"), TAG("ping-pong") },
	{ "ucx", "8,64K,1M", KIND_THROUGHPUT, ALL, MAIN, OURS("ucx stream"), TAG("stream") },
	{ "mpi-lat", "8", KIND_LATENCY, APART, MAIN, MPI("ping-pong") },
	{ "mpi", "8,64K,1M", KIND_THROUGHPUT, APART, MAIN, MPI("stream") },

	/* Awkward shapes. */
	{ "unaligned", "4099,65537", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream unaligned"), TAG("stream unaligned"), MEMCPY("one-loop unaligned") },
	{ "unaligned-write", "4099,65537", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream unaligned write"), TAG("stream unaligned"), MEMCPY("one-loop unaligned") },
	{ "sges", "4K,64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream sges=30"), PLAIN("one SGE", "stream") },
	{ "sges-read", "4K,64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("stream sges=30 read"), PLAIN("one SGE", "stream read") },
	{ "duplex", "8,64K,1M", KIND_THROUGHPUT, ALL, ALL, VERBS("duplex"), TAG("duplex") },
	{ "duplex-write", "8,64K,1M", KIND_THROUGHPUT, ALL, MAIN, VERBS("duplex write"), TAG("duplex") },
	{ "duplex-read", "64K", KIND_THROUGHPUT, ALL, MAIN, VERBS("duplex read"), TAG("duplex") },
	{ "uncached", "4K,64K,1M", KIND_THROUGHPUT, ALL, HOST, VERBS("stream span=256M"), TAG("stream span=256M"), MEMCPY("one-loop span=256M") },
	{ "uncached-write", "4K,64K,1M", KIND_THROUGHPUT, ALL, HOST, VERBS("stream span=256M write"), TAG("stream span=256M"), MEMCPY("one-loop span=256M") },
	/* Each thread has a CQ, and a QP that is connected to itself. */
	{ "two-threads", "8,64K", KIND_THROUGHPUT, SELF, SELF, VERBS("two-loops"), PLAIN("one thread", "one-loop"), MEMCPY("two-loops") },
	{ "two-threads", "8,64K", KIND_THROUGHPUT, WIRE, WIRE, LOOPED("", "two-loops"), LOOPED("one thread", "one-loop") },

	{ "send-sweep", SWEEP, KIND_SWEEP, ALL, MAIN, VERBS("stream"), TAG("stream") },
	{ "write-sweep", SWEEP, KIND_SWEEP, ALL, HOST, VERBS("stream write"), TAG("stream") },
	{ "read-sweep", SWEEP, KIND_SWEEP, ALL, HOST, VERBS("stream read"), TAG("stream") },
};

static const struct goal goals[] = {
	{ "host/ib_send_lat/8",               0.6,  1.0 },
	{ "host/ib_write_lat/8",              2.5 },
	{ "host/ib_send_bw/8",                2,    1.0 },
	{ "host/ib_send_bw/64K",              2,    1.3 },
	{ "host/ib_@(send|write)_bw*",        2 },
	{ "host/ib_read_bw/*",                0.9 },
	{ "rings/ib_*_bw/@(64K|1M)",          1 },
	{ "wire/ib_send_lat/8",               0.75, 1.0 },
	{ "wire/ib_send_bw/8",                10,   3 },
	{ "wire/ib_send_bw/4K",               4,    2 },
	{ "wire/ib_send_bw/64K",              1.2,  1.0 },
	{ "wire/ib_write_bw/64K",             2.5,  2 },
	{ "wire/ib_@(write|read)_bw/*",       2.5 },
	{ "wire/loss/*",                      0.7 },
	{ "host/rds_lat/*",                   0.25 },
	{ "host/rds_bw/*",                    2 },
	{ "wire/rds_lat/*",                   1.4 },
	{ "wire/rds_bw/64",                   2 },
	{ "wire/rds_bw/8K",                   0.5 },
	{ "host/check/*",                     0.334 },
	{ "host/trace/*",                     0.5 },
	{ "host/@(uc|ud|srq|odp)-lat/8",      1.2 },
	{ "host/@(uc|ud|srq|wr)/8",           0.8 },
	{ "host/@(uc|odp)-write/64K",         0.8 },
	{ "host/connect",                     5000 },
};
/* clang-format on */

const size_t comparison_count = ARRAY_SIZE(comparisons);

const struct goal *goal_of(const char *row_name)
{
	for (size_t i = 0; i < ARRAY_SIZE(goals); i++) {
		if (fnmatch(goals[i].rows, row_name, FNM_EXTMATCH) == 0)
			return &goals[i];
	}
	return NULL;
}

const struct workload *limit_of(const struct comparison *comparison, const struct path *path,
				size_t size)
{
	/* For throughput, and for latency. */
	static const struct workload udp[] = { NATIVE("UDP", "udp stream"),
					       NATIVE("UDP", "udp ping-pong") };
	static const struct workload line[] = { NATIVE("line", "line stream"),
						NATIVE("line", "line ping-pong") };
	static const struct workload copy = MEMCPY("one-loop");

	if (!size)
		return NULL;
	if (comparison->kind == KIND_SWEEP)
		return &copy;
	if (path->mtu)
		return &udp[is_latency(comparison->kind)];
	if (comparison->limit.arguments)
		return &comparison->limit;
	return size <= LINE_PAYLOAD ? &line[is_latency(comparison->kind)] : &copy;
}
