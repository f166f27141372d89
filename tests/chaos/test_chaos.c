/*
 * The director. It runs on h1 of in-network, and uses no device itself.
 *
 *	test_chaos [SEED [BLOWS]]	as fast as the survivors recover
 *	test_chaos SEED soak SECONDS	slowly, sparing the nodes, and watching for growth
 *
 * The seed gives the blows and the data. Where a blow finds its victim is up to the scheduler.
 */
#include "chaos/chaos.h"
#include "chaos/remains.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY WORKERS
#define PATIENCE (30 * SECOND)
#define PAUSE (5 * MILLISECOND)
#define SOAK_PAUSE (50 * MILLISECOND)
/* Delays reach about as far as the work of a round does, and as a worker's start. */
#define ROUND_BITS 19
#define START_BITS 24

struct board *board;

static uint64_t blows_wanted = 40, soak_time;
static struct dice dice;
static pid_t pids[WORKERS], victim;
static char last_blow[64] = "the start";
static struct {
	uint64_t kills, stops, node_kills, node_stops;
} dealt;

static uint64_t blows_dealt(void)
{
	return dealt.kills + dealt.stops + dealt.node_kills + dealt.node_stops;
}

/* Nodes are our children too, once their starters have left them. Returns whether there are any. */
static bool watch_children(void)
{
	siginfo_t info = { 0 };

	if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT))
		return false;
	if (!info.si_pid || info.si_pid == victim)
		return true;
	if (info.si_status)
		fail_msg("process %d has ended with status or signal %d, after %s", info.si_pid,
			 info.si_status, last_blow);
	waitpid(info.si_pid, NULL, 0);
	return true;
}

#define eventually(condition, ...)                                                  \
	for (uint64_t end_ = now() + PATIENCE; !(condition);                        \
	     usleep(board->pause / 4 / MICROSECOND)) {                              \
		watch_children();                                                   \
		if (now() > end_) {                                                 \
			print_error(__VA_ARGS__);                                   \
			fail_msg(", after blow %lu: %s", blows_dealt(), last_blow); \
		}                                                                   \
	}

static void become_worker(unsigned host, void *identity)
{
	worker_run(*(struct identity *)identity);
}

static void start_worker(unsigned index)
{
	struct worker *worker = &board->workers[index];
	struct identity identity = { index, ++worker->life };

	worker->connections = 0;
	worker->accounts[identity.life % OPEN_LIVES] = (struct account){ 0 };
	pids[index] = child_start(host_of(index), become_worker, &identity);
}

/* Each worker but @absent gets something new through to each other. */
static void expect_progress(enum stream stream, unsigned absent)
{
	uint64_t beat = ++board->beat;

	for (unsigned from = 0; from < WORKERS; from++) {
		for (unsigned to = 0; to < WORKERS; to++) {
			if (from == to || from == absent || to == absent)
				continue;
			eventually(board->workers[from].beats[stream][to] >= beat,
				   "stream %d from worker %u to %u hangs", stream, from, to);
		}
	}
}

static void expect_all_progress(unsigned absent)
{
	expect_progress(STREAM_VERBS, absent);
	expect_progress(STREAM_RDS, absent);
}

/* What a send has accepted arrives, whatever became of the sender. */
static void expect_delivery(unsigned from, uint32_t life)
{
	const struct account *account = &board->workers[from].accounts[life % OPEN_LIVES];

	for (unsigned to = 0; to < ELDERS; to++)
		eventually(account->received[to] >= account->sent[to],
			   "RDS has lost the last messages from worker %u to %u", from, to);
}

static bool victim_has(int change, int signal)
{
	siginfo_t info = { 0 };

	assert_return_code(waitid(P_PID, victim, &info, change | WNOHANG | WNOWAIT), errno);
	if (info.si_pid)
		assert_int_equal(info.si_status, signal);
	return info.si_pid;
}

static void await_blow(int signal)
{
	eventually(victim_has(signal == SIGKILL ? WEXITED : WSTOPPED | WEXITED, signal),
		   "the victim hangs");
}

static void order(unsigned index, int signal, unsigned delay_bits)
{
	struct worker *worker = &board->workers[index];

	worker->delay = 1 + roll(&dice, 1U << (delay_bits - roll(&dice, 4)));
	worker->orders[roll(&dice, STREAMS)] = signal;
	snprintf(last_blow, sizeof(last_blow), "SIG%s for worker %u%s", sigabbrev_np(signal), index,
		 delay_bits == START_BITS ? " as it starts" : "");
	*(signal == SIGKILL ? &dealt.kills : &dealt.stops) += 1;
}

static void bury(unsigned index)
{
	victim = pids[index];
	await_blow(SIGKILL);
	child_kill(victim);
}

/* The others go on while it stands, with whatever it holds. */
static void outlast_stop(unsigned index)
{
	victim = pids[index];
	await_blow(SIGSTOP);
	expect_all_progress(index);
}

/* Its successor may be struck as well, while it opens the device and meets the others. */
static void replace(unsigned index)
{
	struct worker *worker = &board->workers[index];
	uint32_t first_life = worker->life;

	bury(index);
	while (worker->life - first_life < OPEN_LIVES - 2 && !roll(&dice, 3)) {
		worker->doomed_life++;
		order(index, SIGKILL, START_BITS);
		start_worker(index);
		bury(index);
	}
	if (roll(&dice, 4)) {
		start_worker(index);
	} else {
		order(index, SIGSTOP, START_BITS);
		start_worker(index);
		outlast_stop(index);
		kill(victim, SIGCONT);
	}
	for (uint32_t life = first_life; life < worker->life; life++)
		expect_delivery(index, life);
}

static void kill_worker(void)
{
	unsigned index = ELDERS + roll(&dice, WORKERS - ELDERS);

	board->workers[index].doomed_life++;
	order(index, SIGKILL, ROUND_BITS);
	replace(index);
}

static void stop_worker(void)
{
	unsigned index = roll(&dice, WORKERS);

	order(index, SIGSTOP, ROUND_BITS);
	outlast_stop(index);
	if (index < ELDERS || roll(&dice, 2)) {
		kill(victim, SIGCONT);
		return;
	}
	board->workers[index].doomed_life++;
	dealt.kills++;
	kill(victim, SIGKILL);
	replace(index);
}

static void strike_node(int signal)
{
	unsigned host = 1 + roll(&dice, HOSTS);

	victim = board->nodes[host];
	/* This also shows that the number is that of a child of ours. */
	assert_false(victim_has(WEXITED, 0));
	snprintf(last_blow, sizeof(last_blow), "SIG%s for node %u", sigabbrev_np(signal), host);
	usleep(roll(&dice, PAUSE / MICROSECOND));
	kill(victim, signal);
	await_blow(signal);
}

static void stop_node(void)
{
	dealt.node_stops++;
	strike_node(SIGSTOP);
	expect_progress(STREAM_VERBS, NOBODY);
	kill(victim, SIGCONT);
}

static void kill_node(void)
{
	dealt.node_kills++;
	board->era++;
	strike_node(SIGKILL);
	waitpid(victim, NULL, 0);
	/* By the second time, each sender has also been told of its losses. */
	expect_all_progress(NOBODY);
	expect_progress(STREAM_RDS, NOBODY);
	board->era++;
}

static void deal_blow(void)
{
	static void (*const blows[])(void) = { kill_worker, kill_worker, kill_worker, stop_worker,
					       stop_worker, stop_worker, stop_node,   kill_node };

	blows[roll(&dice, ARRAY_SIZE(blows) - !!soak_time)]();
	victim = 0;
	expect_all_progress(NOBODY);
}

static void soak(void)
{
	static struct growth growths[ELDERS + HOSTS];
	bool is_flat = true;

	for (uint64_t start = now(), quarter; (quarter = (now() - start) * 4 / soak_time) < 4;) {
		for (unsigned i = 0; i < ARRAY_SIZE(growths); i++)
			growth_sample(&growths[i],
				      i < ELDERS ? pids[i] : board->nodes[1 + i - ELDERS], quarter);
		deal_blow();
	}
	for (unsigned i = 0; i < ARRAY_SIZE(growths); i++)
		is_flat &= growth_is_flat(&growths[i], i < ELDERS ? "worker" : "node");
	assert_true(is_flat);
}

static void wind_up(void)
{
	for (unsigned i = 0; i < WORKERS; i++)
		eventually(board->workers[i].connections == WORKERS - 1,
			   "worker %u keeps connections to the dead", i);
	/* A node stays for as long as it has messages for one that has left. */
	board->should_hush = true;
	expect_progress(STREAM_VERBS, NOBODY);
	for (unsigned i = 0; i < WORKERS; i++)
		expect_delivery(i, board->workers[i].life);
	board->should_end = true;
	eventually(!watch_children(), "a process is left");
	remains_expect_none();
}

static void survivors_carry_on_and_nothing_is_left(void **state)
{
	remains_prepare();
	assert_return_code(prctl(PR_SET_CHILD_SUBREAPER, 1), errno);
	for (unsigned i = 0; i < WORKERS; i++)
		start_worker(i);
	expect_all_progress(NOBODY);
	if (soak_time)
		soak();
	while (!soak_time && blows_dealt() < blows_wanted)
		deal_blow();
	wind_up();
	printf("Workers had %lu kills and %lu stops, and nodes %lu and %lu.\n", dealt.kills,
	       dealt.stops, dealt.node_kills, dealt.node_stops);
	for (unsigned i = 0; i < STREAMS; i++)
		printf("%s: %lu messages with %lu MB were checked.\n",
		       i == STREAM_RDS ? "RDS" : "RC", board->checked_messages[i],
		       board->checked_bytes[i] / 1000000);
}

/* Workers die with us. A node would stay if it were stopped. */
static int release_victim(void **state)
{
	if (victim && !waitid(P_PID, victim, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT))
		kill(victim, SIGCONT);
	return 0;
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(survivors_carry_on_and_nothing_is_left, release_victim),
	};

	board = shared_memory(sizeof(*board));
	board->seed = argc > 1 ? strtoul(argv[1], NULL, 0) : 1;
	if (argc > 3 && !strcmp(argv[2], "soak"))
		soak_time = strtoul(argv[3], NULL, 0) * SECOND;
	else if (argc > 2)
		blows_wanted = strtoul(argv[2], NULL, 0);
	board->pause = soak_time ? SOAK_PAUSE : PAUSE;
	dice = (struct dice){ { 0, board->seed, board->seed >> 16 } };
	printf("The seed is %u.\n", board->seed);
	fflush(stdout);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
