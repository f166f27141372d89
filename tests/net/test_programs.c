/* Stock programs between h1 and h2 of in-network, all at once, on networks good and bad. */
#include "support/sandbox.h"
#include "support/tcp.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define SECONDS 100
#define MOST_ATTEMPTS 100
#define FIRST_PORT 18000

#define ON(host) "exec on " host " $UNPRIVILEGED verbatim run --net eth0 "
#define RESULT(size, iterations) "^ " size " +" iterations " +[0-9]+\\.[0-9]+ "
#define RPING "rping -V -v -C 20 -S 9000 -a "

/* Lists each opcode once, after any objection. Wireshark is kept from guessing at payloads. */
#define DISSECT(file)                                                                         \
	"tshark -n -r " file " $(tshark -G heuristic-decodes | "                              \
	"awk '/^infiniband/ { print \"--disable-protocol\", $2 }') -T fields -E separator=: " \
	"-e _ws.malformed -e infiniband.bth.opcode | sort -u | tr '\\n' ' '"
#define WELL_FORMED "^(:[0-9]+ ){12,}$"

static const struct program {
	const char *line;   /* followed by -p PORT */
	const char *output; /* of the client */
	const char *server, *client;
	/* For those that listen with rdma_cm: the client is run again while it fails with this. */
	const char *too_early;
} programs[] = {
	{ "ib_send_bw -F -n 30", RESULT("65536", "30") },
	{ "ib_write_bw -F -n 30 -q 4", RESULT("65536", "120") },
	{ "ib_read_bw -F -n 30 -x 1", RESULT("65536", "30") },
	{ "ib_atomic_bw -F -n 200", RESULT("8", "200") },
	{ "ib_send_lat -F -n 30", RESULT("2", "30") },
	{ "ib_write_bw -F -n 30 -R", RESULT("65536", "30"), .too_early = "blka 8" },
	{ RPING "192.0.2.2", "^ping data: rdma-ping-19: ", "-s", "-c", "REJECTED, error 8" },
	{ RPING "2001:db8::2", "^ping data: rdma-ping-19: ", "-s", "-c", "REJECTED, error 8" },
};

#define PROGRAMS ARRAY_SIZE(programs)

static bool ends_well(struct command *command, const char *output)
{
	bool is_well = command->status == 0 && text_matches(command->out, output) &&
		       !text_matches(command->out, "UCX +(ERROR|WARN)") &&
		       !strstr(command->err, "verbatim: ");

	if (!is_well)
		command_report(command);
	command_free(command);
	return is_well;
}

static void run(const char *line, const char *output)
{
	struct command command;

	command_run(&command, SECONDS, "%s", line);
	assert_true(ends_well(&command, output));
}

static void start_client(struct command *client, size_t i, const char *options)
{
	command_start(client, ON("h1") "%s -- %s -p %zu %s", options, programs[i].line,
		      FIRST_PORT + i, programs[i].client ?: "192.0.2.2");
}

static bool finish_pair(struct command *server, struct command *client, size_t i,
			const char *options)
{
	const char *too_early = programs[i].too_early;

	for (int attempt = 0;
	     command_finish(client, SECONDS) && too_early && attempt < MOST_ATTEMPTS &&
	     strstr(client->err, too_early) && command_is_running(server);
	     attempt++) {
		command_free(client);
		start_client(client, i, options);
	}
	command_finish(server, client->status ? 1 : SECONDS);
	return ends_well(client, programs[i].output) + ends_well(server, "^") == 2;
}

static void run_programs(const char *options)
{
	struct command servers[PROGRAMS], clients[PROGRAMS];
	bool is_well = true;

	for (size_t i = 0; i < PROGRAMS; i++)
		command_start(&servers[i], ON("h2") "%s -- %s -p %zu %s", options, programs[i].line,
			      FIRST_PORT + i, programs[i].server ?: "");
	for (size_t i = 0; i < PROGRAMS; i++) {
		if (!programs[i].too_early)
			tcp_wait_for_listener(&servers[i], FIRST_PORT + (int)i, SECONDS);
	}
	for (size_t i = 0; i < PROGRAMS; i++)
		start_client(&clients[i], i, options);
	for (size_t i = 0; i < PROGRAMS; i++)
		is_well &= finish_pair(&servers[i], &clients[i], i, options);
	assert_true(is_well);
}

/* Two ranks on each host. They reach mpirun, which stays on the switch, by TCP. */
static void run_mpi_job(const char *options)
{
	struct command job;

	command_run(
		&job, SECONDS,
		"TMPDIR=$PREFIX UCX_TLS=rc_verbs,ud_verbs PMIX_MCA_ptl_tcp_remote_connections=1 "
		"PMIX_MCA_ptl_tcp_if_include=switch mpirun --allow-run-as-root --oversubscribe "
		"-np 4 --mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any "
		"--mca pml_ucx_devices any sh -c 'exec on h$((OMPI_COMM_WORLD_RANK %% 2 + 1)) "
		"verbatim run --net eth0 %s -- \"$0\"' '" MPI_JOB "'",
		options);
	assert_true(ends_well(&job, "^4 ranks, 0 wrong values$"));
}

/* Both off the wire, in single packets, and by --pcap. */
static void capture_programs(const char *options)
{
	struct command dumpcap;

	run("on h1 ip link set eth0 gso_max_segs 1 && on h2 ip link set eth0 gso_max_segs 1", "^");
	command_start(&dumpcap, "exec dumpcap -q -B 64 -i to1 -f 'udp port 4791' -w - >wire.pcap");
	assert_true(command_wait_for_text(&dumpcap, "File: ", SECONDS));
	run_programs("--pcap all.pcap");
	kill(dumpcap.pid, SIGINT);
	command_finish(&dumpcap, SECONDS);
	assert_true(ends_well(&dumpcap, "^"));
	run(DISSECT("wire.pcap"), WELL_FORMED);
	run(DISSECT("all.pcap"), WELL_FORMED);
}

static const struct scene {
	const char *name, *impairment;
	void (*run)(const char *options);
	const char *options;
} scenes[] = {
	{ "programs", NULL, run_programs },
	{ "programs, 1% loss", "impair loss 1", run_programs },
	{ "programs, 10% loss", "impair loss 10", run_programs },
	{ "programs, reordered", "impair reorder", run_programs },
	{ "programs, 10% loss, link replay", "impair loss 10", run_programs,
	  "--set link-replay=on" },
	{ "programs, captured", NULL, capture_programs },
	{ "MPI", NULL, run_mpi_job },
	{ "MPI, 1% loss", "impair loss 1", run_mpi_job },
	{ "MPI, 10% loss", "impair loss 10", run_mpi_job },
	{ "MPI, reordered", "impair reorder", run_mpi_job },
};

static void play(void **state)
{
	const struct scene *scene = *state;
	struct command drop;

	/* A user who is root only in a namespace has no other to become, and no need. */
	if (command_run(&drop, SECONDS, "$UNPRIVILEGED true"))
		unsetenv("UNPRIVILEGED");
	command_free(&drop);
	run(scene->impairment ?: "impair none", "^");
	scene->run(scene->options ?: "");
	if (scene->impairment)
		run("impair check", "^");
}

int main(int argc, char **argv)
{
	struct CMUnitTest tests[ARRAY_SIZE(scenes)];

	for (size_t i = 0; i < ARRAY_SIZE(scenes); i++)
		tests[i] = (struct CMUnitTest){ scenes[i].name, play, sandbox_enter, sandbox_leave,
						(void *)&scenes[i] };
	cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
