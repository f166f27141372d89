/* Processes that end, and processes that start others. */
#include "link/traffic.h"
#include "trust/names.h"

#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

static void expect_status_12_and_a_flush(struct traffic *traffic)
{
	enum ibv_wc_status status;

	until((status = traffic_step(traffic)) != IBV_WC_SUCCESS)
		;
	assert_int_equal(status, IBV_WC_RETRY_EXC_ERR);
	traffic_drain(traffic, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(side_state(traffic->side), IBV_QPS_ERR);
}

static void a_peer_may_be_killed_at_any_point(void **state)
{
	/* Keeps the engine alive from one trial to the next, with whatever the dead left in it. */
	struct side *bystander = side_open(&default_setup);

	for (uint64_t trial = 0; trial < 24; trial++) {
		struct pair pair = traffic_pair();
		struct traffic traffic = { pair.a, trial << 16 };
		uint64_t seed = trial << 24;

		if (draw(&seed, 4))
			side_start(pair.b, traffic_until_told, &seed, sizeof(seed));
		for (uint32_t steps = draw(&seed, 20); steps; steps--)
			assert_int_equal(traffic_step(&traffic), IBV_WC_SUCCESS);
		spin_for(draw(&seed, 300) * MICROSECOND);
		assert_int_equal(kill(pair.b->pid, SIGKILL), 0);
		expect_status_12_and_a_flush(&traffic);
		side_kill(pair.b);
		pair_close(pair);
	}
	side_close(bystander);
}

static void a_peer_may_be_killed_while_stopped_with_its_channel_full(void **state)
{
	struct pair pair = pair_open(SETUP(setup = impatient(setup)), true);

	side_receive(pair.a, .wr_id = 4, SPAN(0, 8));
	side_stop(pair.b);
	for (uint64_t n = 0; n < 4; n++)
		side_post(pair.a, IBV_WR_SEND, n, SPAN(0, 1 << 20));
	side_kill(pair.b);
	for (uint64_t n = 0; n < 5; n++)
		side_expect(pair.a, n, n ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR);
	pair_close(pair);
}

#define BLOCK_OF(side) ((side)->self.qpn >> 12)
#define MENTIONED_BLOCKS 800

static const char *name_of_block(uint32_t block)
{
	char name[16];

	snprintf(name, sizeof(name), "qp/%03x", block);
	return name_make(name, 0);
}

static bool is_mentioned(uint32_t block)
{
	FILE *sockets = fopen("/proc/net/unix", "re");
	char line[256], *name = strdup(name_of_block(block));
	bool is_found = false;

	*strrchr(name, '/') = '\0';
	while (!is_found && fgets(line, sizeof(line), sockets))
		is_found = strstr(line, name);
	fclose(sockets);
	free(name);
	return is_found;
}

/* A survivor that has yet to notice the death would take the new owner for the old. */
static void the_numbers_of_the_dead_rest_while_a_peer_remembers_them(void **state)
{
	struct pair pair = { side_fork(&default_setup), side_fork(&default_setup) };
	int mentions[MENTIONED_BLOCKS];

	side_connect(pair.a, pair.b);
	introduce(pair);
	side_stop(pair.a);
	side_kill(pair.b);
	assert_true(is_mentioned(BLOCK_OF(pair.b)));
	side_continue(pair.a);
	wait_until(!is_mentioned(BLOCK_OF(pair.b)));
	pair_close(pair);

	for (uint32_t block = 0; block < MENTIONED_BLOCKS; block++)
		mentions[block] = name_bind(name_of_block(block));
	for (int i = 0; i < 40; i++) {
		struct side *side = side_open(&default_setup);

		assert_true(BLOCK_OF(side) >= MENTIONED_BLOCKS);
		side_close(side);
	}
	for (uint32_t block = 0; block < MENTIONED_BLOCKS; block++)
		close(mentions[block]);
}

static void receive_and_go(struct side *side, void *is_killed)
{
	side_expect(side, 1, IBV_WC_SUCCESS);
	/* The first process of a PID namespace cannot kill itself, and exits instead. */
	if (*(bool *)is_killed)
		raise(SIGKILL);
	_exit(0);
}

static void a_message_that_was_received_succeeds_though_the_receiver_is_gone(void **state)
{
	struct setup setup = impatient(default_setup);

	for (uint64_t trial = 0; trial < 24; trial++) {
		struct pair pair = { side_fork(&setup), side_fork(&setup) };
		bool is_killed = trial & 1, sender_sleeps_through_it = trial & 2;
		uint32_t length = trial & 4 ? 8 : 200000;

		side_connect(pair.a, pair.b);
		side_receive(pair.b, .wr_id = 1, SPAN(0, length));
		side_start(pair.b, receive_and_go, &is_killed, sizeof(is_killed));
		if (sender_sleeps_through_it)
			side_stop(pair.b);
		side_post(pair.a, IBV_WR_SEND, 2, SPAN(0, length));
		if (sender_sleeps_through_it) {
			side_stop(pair.a);
			side_continue(pair.b);
		}
		assert_true(is_readable(pair.b->socket, FIXTURE_PATIENCE_SECONDS * 1000));
		side_kill(pair.b);
		side_continue(pair.a);
		side_expect(pair.a, 2, IBV_WC_SUCCESS);
		pair_close(pair);
	}
}

static void expect_exit_status(pid_t pid, int expected)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, W_EXITCODE(expected, 0));
}

static void start_children(void)
{
	pid_t pid = fork();

	if (!pid)
		exit(3);
	expect_exit_status(pid, 3);
	assert_int_equal(system("exit 4"), W_EXITCODE(4, 0)); /* NOLINT(cert-env33-c) */
	assert_int_equal(
		posix_spawnp(&pid, "false", NULL, NULL, (char *[]){ "false", NULL }, environ), 0);
	expect_exit_status(pid, 1);
}

static void children_may_be_started_under_traffic(void **state)
{
	struct pair pair = traffic_pair();
	struct traffic traffic = { pair.a };

	side_start(pair.b, traffic_until_told, &(uint64_t){ 1 << 24 }, sizeof(uint64_t));
	for (int round = 0; round < 10; round++) {
		for (int step = 0; step < 10; step++)
			assert_int_equal(traffic_step(&traffic), IBV_WC_SUCCESS);
		fflush(NULL);
		start_children();
	}
	traffic_drain(&traffic, IBV_WC_SUCCESS);
	board->should_stop = true;
	side_finish(pair.b, NULL, 0);
	pair_close(pair);
}

/* Both live until the pipe is closed. */
static void leave_children(struct side *side, void *argument)
{
	const int *pipe_ends = argument;
	pid_t pid;

	close(pipe_ends[1]);
	assert_int_equal(dup2(pipe_ends[0], STDIN_FILENO), STDIN_FILENO);
	assert_int_equal(posix_spawnp(&pid, "cat", NULL, NULL, (char *[]){ "cat", NULL }, environ),
			 0);
	pid = fork();
	assert_true(pid >= 0);
	if (!pid)
		_exit(getchar() != EOF);
}

static void children_do_not_hide_the_death_of_their_parent(void **state)
{
	int pipe_ends[2];

	assert_int_equal(pipe(pipe_ends), 0);

	struct pair pair = traffic_pair();

	introduce(pair);
	side_run(pair.b, leave_children, pipe_ends, sizeof(pipe_ends));
	side_kill(pair.b);
	expect_status_12_and_a_flush(&(struct traffic){ pair.a });
	close(pipe_ends[0]);
	close(pipe_ends[1]);
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(a_peer_may_be_killed_at_any_point),
		link_test(a_peer_may_be_killed_while_stopped_with_its_channel_full),
		link_test(the_numbers_of_the_dead_rest_while_a_peer_remembers_them),
		link_test(a_message_that_was_received_succeeds_though_the_receiver_is_gone),
		link_test(children_may_be_started_under_traffic),
		link_test(children_do_not_hide_the_death_of_their_parent),
	};

	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
