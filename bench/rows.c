#include "rows.h"

#define PERFTEST(label, arguments)              \
	{                                       \
		TOOL_PERFTEST, label, arguments \
	}
#define LOSSY(label, arguments)                       \
	{                                             \
		TOOL_PERFTEST, label, arguments, true \
	}
#define OWN(label, arguments)              \
	{                                  \
		TOOL_OWN, label, arguments \
	}
#define UCX(test, arguments)                                    \
	{                                                       \
		TOOL_UCX, "UCX " test, "-t " test " " arguments \
	}

#define REPLAYED(label, arguments, percent)                                    \
	{                                                                      \
		TOOL_PERFTEST, label, arguments, .settings = "link-replay=on", \
						 .loss_percent = (percent)     \
	}
#define RAW_UDP(arguments)                                              \
	{                                                               \
		TOOL_PLAIN, "UDP ceiling", "bench-udp " arguments, true \
	}

#define QPERF(test, size)                                                     \
	{                                                                     \
		TOOL_QPERF, test " " #size " B", "-m " #size " " test " quit" \
	}

#define LATENCY "-s 8 -n 200000"
#define RATE "-s 8 -n 3000000"
#define BANDWIDTH "-s 65536 -n 50000"
/* A receiver that counted messages would wait for ever for one that was dropped. */
#define TIMED_RATE "-s 8 -D 1 -f 0"

#define SEND_LATENCY "ib_send_lat " LATENCY
#define SEND_RATE "ib_send_bw " RATE
#define TIMED_SEND_RATE "ib_send_bw " TIMED_RATE
#define PAGE_SENDS "ib_send_bw -s 4096 -n 500000"
/* Enough for the one report, which takes some 50 ms, to count for little. */
#define MORE_PAGE_SENDS "ib_send_bw -s 4096 -n 3000000"
#define WRITE_BANDWIDTH "ib_write_bw " BANDWIDTH

#define WIRE_LATENCY "-s 8 -n 50000"
#define WIRE_RATE "-s 8 -n 300000"
#define WIRE_PAGES "-s 4096 -n 150000"
#define WIRE_BANDWIDTH "-s 65536 -n 20000"
#define WIRE_SEND "ib_send_bw " WIRE_BANDWIDTH
#define WIRE_WRITE "ib_write_bw " WIRE_BANDWIDTH
#define JUMBO 4200
#define ETHERNET 1500

/* clang-format off */
const struct row rows[] = {
	{ "send-lat", METRIC_LATENCY,
	  PERFTEST("ib_send_lat 8 B", SEND_LATENCY), UCX("tag_lat", LATENCY), 1.0 },
	{ "write-lat", METRIC_LATENCY,
	  PERFTEST("ib_write_lat 8 B", "ib_write_lat " LATENCY), UCX("ucp_put_lat", LATENCY), 2.5 },
	{ "send-rate", METRIC_RATE,
	  PERFTEST("ib_send_bw 8 B", SEND_RATE), UCX("tag_bw", RATE), 1.0 },
	{ "send-bw", METRIC_BANDWIDTH,
	  PERFTEST("ib_send_bw 64 KiB", "ib_send_bw " BANDWIDTH), UCX("tag_bw", BANDWIDTH), 1.3 },
	{ "write-bw", METRIC_BANDWIDTH,
	  PERFTEST("ib_write_bw 64 KiB", WRITE_BANDWIDTH), UCX("ucp_put_bw", BANDWIDTH), 2.0 },

	{ "uc-lat", METRIC_LATENCY,
	  PERFTEST("UC send 8 B", SEND_LATENCY " -c UC"), PERFTEST("RC", SEND_LATENCY), 1.2 },
	{ "uc-rate", METRIC_RATE,
	  LOSSY("UC send 8 B", TIMED_SEND_RATE " -c UC"), LOSSY("RC", TIMED_SEND_RATE), 0.8 },
	{ "uc-bw", METRIC_BANDWIDTH,
	  PERFTEST("UC write 64 KiB", WRITE_BANDWIDTH " -c UC"), PERFTEST("RC", WRITE_BANDWIDTH),
	  0.8 },
	{ "ud-lat", METRIC_LATENCY,
	  PERFTEST("UD send 8 B", SEND_LATENCY " -c UD"), PERFTEST("RC", SEND_LATENCY), 1.2 },
	{ "ud-rate", METRIC_RATE,
	  LOSSY("UD send 8 B", TIMED_SEND_RATE " -c UD"), LOSSY("RC", TIMED_SEND_RATE), 0.8 },
	{ "srq-lat", METRIC_LATENCY,
	  PERFTEST("SRQ send 8 B", SEND_LATENCY " --use-srq"), PERFTEST("RC", SEND_LATENCY), 1.2 },
	{ "srq-rate", METRIC_RATE,
	  PERFTEST("SRQ send 8 B", SEND_RATE " --use-srq"), PERFTEST("RC", SEND_RATE), 0.8 },
	{ "odp-lat", METRIC_LATENCY,
	  PERFTEST("ODP send 8 B", SEND_LATENCY " --odp"), PERFTEST("RC", SEND_LATENCY), 1.2 },
	{ "odp-bw", METRIC_BANDWIDTH,
	  PERFTEST("ODP write 64 KiB", WRITE_BANDWIDTH " --odp"), PERFTEST("RC", WRITE_BANDWIDTH),
	  0.8 },
	{ "wr-rate", METRIC_RATE,
	  OWN("ibv_wr_send 8 B", "bench-post wr 3000000"),
	  OWN("ibv_post_send", "bench-post classic 3000000"), 0.8 },
	{ "event-lat", METRIC_LATENCY,
	  PERFTEST("send 8 B, events", "ib_send_lat -s 8 -n 20000 -e"),
	  PERFTEST("polling", SEND_LATENCY) },
	{ "connect", METRIC_CONNECTIONS,
	  OWN("rdma_cm connections", "bench-connect 5000"), { TOOL_NONE }, 5000 },
	/* perftest posts all its receives to one buffer, which is a finding. */
	{ "check-cost", METRIC_BANDWIDTH,
	  { TOOL_PERFTEST, "--check, 4 KiB", MORE_PAGE_SENDS, .options = "--check", .status = 4 },
	  PERFTEST("without", MORE_PAGE_SENDS), 0.334 },
	{ "trace-cost", METRIC_BANDWIDTH,
	  { TOOL_PERFTEST, "--trace, 4 KiB", PAGE_SENDS, .options = "--trace " BENCH_TRACE },
	  PERFTEST("without", PAGE_SENDS), 0.5 },

	{ "wire-lat", METRIC_LATENCY,
	  PERFTEST("ib_send_lat 8 B", "ib_send_lat " WIRE_LATENCY), UCX("tag_lat", WIRE_LATENCY),
	  1.0, JUMBO },
	{ "wire-rate", METRIC_RATE,
	  PERFTEST("ib_send_bw 8 B", SEND_RATE), UCX("tag_bw", WIRE_RATE), 3.0, JUMBO },
	{ "wire-4k", METRIC_BANDWIDTH,
	  PERFTEST("ib_send_bw 4 KiB", "ib_send_bw " WIRE_PAGES), UCX("tag_bw", WIRE_PAGES),
	  2.0, JUMBO },
	{ "wire-send", METRIC_BANDWIDTH,
	  PERFTEST("ib_send_bw 64 KiB", WIRE_SEND), UCX("tag_bw", WIRE_BANDWIDTH), 1.0, JUMBO },
	{ "wire-write", METRIC_BANDWIDTH,
	  PERFTEST("ib_write_bw 64 KiB", WIRE_WRITE), UCX("ucp_put_bw", WIRE_BANDWIDTH),
	  2.0, JUMBO },
	{ "wire-read", METRIC_BANDWIDTH,
	  PERFTEST("ib_read_bw 64 KiB", "ib_read_bw " WIRE_BANDWIDTH),
	  UCX("ucp_put_bw", WIRE_BANDWIDTH), 0, JUMBO },
	{ "wire-loss", METRIC_BANDWIDTH,
	  REPLAYED("replay, 1% loss", WIRE_WRITE, 1), REPLAYED("no loss", WIRE_WRITE, 0),
	  0.7, JUMBO },
	{ "wire-udp", METRIC_BANDWIDTH,
	  PERFTEST("ib_send_bw 64 KiB", WIRE_SEND), RAW_UDP("4096"), 0, JUMBO },
	{ "1500-send", METRIC_BANDWIDTH,
	  PERFTEST("ib_send_bw 64 KiB", WIRE_SEND), UCX("tag_bw", WIRE_BANDWIDTH), 0, ETHERNET },
	{ "1500-write", METRIC_BANDWIDTH,
	  PERFTEST("ib_write_bw 64 KiB", WIRE_WRITE), UCX("ucp_put_bw", WIRE_BANDWIDTH),
	  0, ETHERNET },
	{ "1500-udp", METRIC_BANDWIDTH,
	  PERFTEST("ib_send_bw 64 KiB", WIRE_SEND), RAW_UDP("1024"), 0, ETHERNET },

	{ "rds-lat", METRIC_LATENCY, QPERF("rds_lat", 1), QPERF("udp_lat", 1), 0.25 },
	{ "rds-bw", METRIC_BANDWIDTH, QPERF("rds_bw", 8192), QPERF("tcp_bw", 8192), 2.0 },
	{ "rds2-lat", METRIC_LATENCY, QPERF("rds_lat", 1), QPERF("tcp_lat", 1), 1.4, JUMBO },
	{ "rds2-bw", METRIC_BANDWIDTH, QPERF("rds_bw", 8192), QPERF("tcp_bw", 8192), 0.5, JUMBO },
	{ "rds2-rate", METRIC_RATE, QPERF("rds_bw", 64), QPERF("udp_bw", 64), 2.0, JUMBO },
};
/* clang-format on */

const size_t row_count = ARRAY_SIZE(rows);
