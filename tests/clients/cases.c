#include "cases.h"

#define INFINIBAND "--set link-layer=infiniband"
#define RINGS_ONLY "--set cross-memory=off"

#define PINGPONG(kind, arguments) \
	"ibv_" kind "_pingpong -p $PORT -n 500 " arguments, "^500 iters in [0-9.]+ seconds"

/* The row of results: the size, the number of iterations, and a figure. */
#define RESULT(size, iterations) "^ " size " +" iterations " +[0-9]+\\.[0-9]+ "
#define PERFTEST(test) "ib_" test " -F -p $PORT "
#define LATENCY(test, arguments) PERFTEST(test "_lat") "-n 500 " arguments, RESULT("[28]", "500")
#define BANDWIDTH(test, arguments) \
	PERFTEST(test "_bw") "-n 200 " arguments, RESULT("(8|4096|65536)", "(200|12800)")
#define ALL_SIZES(test) PERFTEST(test "_bw") "-a -n 20", RESULT("8388608", "20")
#define PERFTEST_REJECTED "Unexpected CM event bl blka 8"

/* qperf frees its PD before its MR, and hardware refuses that too. */
#define QPERF(arguments)                                                                  \
	"qperf -lp $PORT", "(^(ver_)?rc_[a-z_]+:\n +[a-z_]+ += +[1-9][0-9.,]* .*\n){12}", \
		.client = "127.0.0.1 -t 1 " arguments " " QPERF_TESTS " quit",            \
		.refusals = "ibv_dealloc_pd.*EBUSY: MR"
#define QPERF_TESTS                                                                    \
	"rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw "     \
	"rc_rdma_write_lat rc_rdma_write_poll_lat rc_compare_swap_mr rc_fetch_add_mr " \
	"ver_rc_compare_swap ver_rc_fetch_add"

#define UCX_ON_VERBS "env UCX_TLS=rc_verbs,ud_verbs"
#define UCX(arguments)                                                              \
	"ucx_perftest -p $PORT -n 1000 -w 100 -f -v " arguments, "^1000,[0-9.,]+$", \
		.launcher = UCX_ON_VERBS

/* libfabric finds the limit on inline data by trying. */
#define FI_PINGPONG(endpoint)                                                                  \
	"fi_pingpong -c -p verbs -I 20 -e " endpoint, "^64 +20 +=20 ",                         \
		.server = "-B $PORT", .client = "-P $PORT 127.0.0.1", .needs_interface = true, \
		.refusals = "max_inline_data"

/* clang-format off */
const struct client_case cases[] = {
	{ "ibv: devices", "ibv_devices", "^ +verbatim0\\s+[0-9a-f]{16}$", .has_no_server = true },
	{ "ibv: devinfo", "ibv_devinfo -v", "PORT_ACTIVE(.*\n)*.*GID.*127\\.0\\.0\\.1, RoCE v2",
	  .has_no_server = true },
	{ "ibv: rc", PINGPONG("rc", "-g 0 -c") },
	{ "ibv: rc with events", PINGPONG("rc", "-g 0 -c -e") },
	{ "ibv: rc with ibv_wr", PINGPONG("rc", "-g 0 -c -N") },
	{ "ibv: rc with on-demand paging", PINGPONG("rc", "-g 0 -c -o") },
	{ "ibv: rc by LID", PINGPONG("rc", "-c"), INFINIBAND },
	{ "ibv: rc as on a ConnectX", PINGPONG("rc", "-d mlx5_1 -g 3 -c"),
	  "--set device-name=mlx5_0,devices=2,gid-layout=connectx" },
	{ "ibv: uc", PINGPONG("uc", "-g 0 -c") },
	{ "ibv: ud", PINGPONG("ud", "-g 0 -c") },
	{ "ibv: srq", PINGPONG("srq", "-g 0 -c") },
	{ "ibv: xsrq", "ibv_xsrq_pingpong -p $PORT -n 500 -g 0", "^success$" },

	{ "perftest: send latency", LATENCY("send", "") },
	{ "perftest: write latency", LATENCY("write", "") },
	{ "perftest: read latency", LATENCY("read", "") },
	{ "perftest: atomic latency", LATENCY("atomic", "") },
	{ "perftest: send", BANDWIDTH("send", "") },
	{ "perftest: write", BANDWIDTH("write", "") },
	{ "perftest: read", BANDWIDTH("read", "") },
	{ "perftest: atomic", BANDWIDTH("atomic", "") },
	{ "perftest: send, all sizes", ALL_SIZES("send") },
	{ "perftest: write, all sizes", ALL_SIZES("write") },
	{ "perftest: read, all sizes", ALL_SIZES("read") },
	{ "perftest: send, both ways", BANDWIDTH("send", "-b") },
	{ "perftest: write, both ways", BANDWIDTH("write", "-b") },
	{ "perftest: read, both ways", BANDWIDTH("read", "-b") },
	{ "perftest: atomic, both ways", BANDWIDTH("atomic", "-b") },
	{ "perftest: send, 64 QPs", BANDWIDTH("send", "-q 64") },
	{ "perftest: write, 64 QPs", BANDWIDTH("write", "-q 64") },
	{ "perftest: read, 64 QPs", BANDWIDTH("read", "-q 64") },
	{ "perftest: atomic, 64 QPs", BANDWIDTH("atomic", "-q 64") },
	{ "perftest: write, unprivileged", BANDWIDTH("write", ""), .launcher = "$UNPRIVILEGED" },
	{ "perftest: write latency, rings only", LATENCY("write", ""), RINGS_ONLY },
	{ "perftest: send, rings only", BANDWIDTH("send", ""), RINGS_ONLY },
	{ "perftest: read, rings only", BANDWIDTH("read", ""), RINGS_ONLY },
	{ "perftest: UC send", BANDWIDTH("send", "-c UC") },
	{ "perftest: UC write", BANDWIDTH("write", "-c UC") },
	{ "perftest: UD send", BANDWIDTH("send", "-c UD") },
	{ "perftest: UD send latency", LATENCY("send", "-c UD") },
	{ "perftest: SRQ", BANDWIDTH("send", "--use-srq") },
	{ "perftest: ODP send", BANDWIDTH("send", "--odp") },
	{ "perftest: ODP write", BANDWIDTH("write", "--odp") },
	{ "perftest: ODP read", BANDWIDTH("read", "--odp") },

	{ "rdmacm: perftest write", BANDWIDTH("write", "-R"), .too_early = PERFTEST_REJECTED },
	{ "rdmacm: perftest send latency", LATENCY("send", "-R"), .too_early = PERFTEST_REJECTED },
	{ "rdmacm: rping", "rping -V -v -C 100 -a 127.0.0.1", "^ping data: rdma-ping-99: ",
	  .server = "-s", .client = "-c", .too_early = "REJECTED, error 8" },
	{ "rdmacm: rping over IPv6", "rping -V -v -C 100 -a ::1", "^ping data: rdma-ping-99: ",
	  .server = "-s", .client = "-c", .too_early = "REJECTED, error 8" },
	{ "rdmacm: rstream", "rstream -T verify -S 65536 -C 100", "^custom +64k +100 ",
	  .server = "-b 127.0.0.1", .client = "-s 127.0.0.1", .too_early = "Connection refused" },

	{ "qperf: by rdma_cm", QPERF("-cm1") },
	{ "qperf: by LID", QPERF(""), .options = INFINIBAND },

	{ "ucx: tag latency", UCX("-t tag_lat -s 8") },
	{ "ucx: tag rendezvous", UCX("-t tag_bw -s 262144") },
	{ "ucx: put", UCX("-t ucp_put_bw -s 65536") },
	{ "ucx: get", UCX("-t ucp_get -s 65536") },

	{ "libfabric: msg", FI_PINGPONG("msg") },
	{ "libfabric: rdm", FI_PINGPONG("rdm") },
	{ "libfabric: dgram", FI_PINGPONG("dgram") },

	{ "mpi: four ranks",
	  "mpirun --allow-run-as-root --oversubscribe -np 4 --mca oob_tcp_if_include lo --mca pml ucx "
	  "--mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any "
	  "'" MPI_JOB "'",
	  "^4 ranks, 0 wrong values$", .launcher = UCX_ON_VERBS, .has_no_server = true },
};
/* clang-format on */

const size_t case_count = ARRAY_SIZE(cases);
