/*
 * Fails each allocation and each system call of a script in turn, in the client, the server and the
 * RDS node. It runs on h1 of in-network; under --net the server is on h2.
 *
 *	test_shortage SCRIPT [N [FAULT]...]
 *
 * tries all the faults, or every Nth and those whose name matches a FAULT. For an N of 0, it
 * tries only those.
 *
 * A trial runs the script twice in new processes. The first run has the fault, and may end in an
 * error that names it. The second must succeed, and leave no more held than it does without faults.
 */
#include "shortage/script.h"
#include "support/holdings.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE (FIXTURE_PATIENCE_SECONDS * SECOND)
#define SHORTAGE_TIME (10 * MILLISECOND)
/* After these, nothing of the first run is in TIMEWAIT, or waits for its owner to turn up. */
#define SKIPPED_SECONDS 40
/* For the census. If it is too short, the test is only less strict. */
#define SETTLING_TIME (100 * MILLISECOND)
#define MOST_POLLS 6

static const char *const party_names[] = { "client", "server", "node" };

static script *body;
static unsigned stride = 1;
static char **patterns = (char *[]){ NULL };
static int log_fd;
static char verdict[256];
static struct estate {
	struct holdings held;
	long blocks;
} usual[PARTIES];
static unsigned census[PARTIES][CALLS];
static struct {
	unsigned trials, strikes, errors, failures;
} tally;

#define condemn(...) (snprintf(verdict, sizeof(verdict), __VA_ARGS__), false)

static void become_player(unsigned host, void *party)
{
	referee_disown();
	dup2(log_fd, STDERR_FILENO);
	play(body, (uintptr_t)party);
}

/* A node that cannot start says so by its status, and is started again. */
static bool nobody_has_died(void)
{
	siginfo_t info = { 0 };

	while (!waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) && info.si_pid) {
		if (info.si_code != CLD_EXITED)
			return condemn("process %d has died of signal %d", info.si_pid,
				       info.si_status);
		if (info.si_pid == match->pids[CLIENT] || info.si_pid == match->pids[SERVER])
			return condemn("a player has exited");
		waitpid(info.si_pid, NULL, 0);
	}
	return true;
}

static bool run_script(void)
{
	const struct player *client = &stage->players[CLIENT], *server = &stage->players[SERVER];
	uint64_t end = now() + PATIENCE;

	for (struct player *player = stage->players; player < stage->players + 2; player++)
		*player = (struct player){ .runs_over = player->runs_over, .doing = "" };
	stage->runs_allowed++;
	while (MIN(client->runs_over, server->runs_over) < stage->runs_allowed) {
		if (!nobody_has_died())
			return false;
		if (now() > end)
			return condemn("run %u hangs in %s and %s", stage->runs_allowed,
				       client->doing, server->doing);
		if (match->struck_at && now() > match->struck_at + SHORTAGE_TIME)
			referee_relieve();
		usleep(200);
	}
	referee_relieve();
	return true;
}

static const char *read_log(void)
{
	static char text[1 << 14];
	ssize_t length = pread(log_fd, text, sizeof(text) - 1, 0);

	text[MAX(length, 0)] = '\0';
	return text;
}

static bool names_the_fault(int error)
{
	const struct fault *fault = &match->fault;
	int cause = fault->lasts && fault->call != ALLOCATION ? EMFILE : kind_of(fault->call).error;

	return error == cause || strstr(read_log(), strerror(cause)) ||
	       (cause == ENOMEM && strstr(read_log(), "out of memory"));
}

/* The first to quit may make the other fail in any way. */
static bool errors_are_clean(void)
{
	const struct player *failed = NULL;

	for (struct player *player = stage->players; player < stage->players + 2; player++) {
		if (!player->failure)
			continue;
		if (player->error < 0)
			return condemn("%s has failed without errno", player->failure);
		if (!failed || !player->error || names_the_fault(player->error))
			failed = player;
	}
	tally.errors += !!failed;
	/* A node has nowhere to say why it could not start. */
	if (failed && failed->error && match->fault.party != NODE &&
	    !names_the_fault(failed->error))
		return condemn("%s blames %s", failed->failure, strerrorname_np(failed->error));
	return true;
}

static bool has_succeeded(void)
{
	for (struct player *player = stage->players; player < stage->players + 2; player++) {
		if (player->failure)
			return condemn("afterwards %s fails: %s", player->failure,
				       strerror(player->error));
	}
	return true;
}

static struct estate estate_of(enum party party)
{
	return (struct estate){ holdings_of(match->pids[party]), match->blocks[party] };
}

static bool holds_as_usual(enum party party)
{
	const struct estate *most = &usual[party];

	for (uint64_t end = now() + PATIENCE; match->pids[party]; usleep(500)) {
		struct estate is = estate_of(party);

		if (is.blocks <= most->blocks && holdings_are_within(is.held, most->held))
			break;
		if (now() > end)
			return condemn("the %s keeps %+ld blocks, %+zd descriptors, %+zd mappings "
				       "and %+zd threads",
				       party_names[party], is.blocks - most->blocks,
				       is.held.descriptors - most->held.descriptors,
				       is.held.mappings - most->held.mappings,
				       is.held.threads - most->held.threads);
	}
	return true;
}

static bool play_trial(struct fault fault, pid_t players[2])
{
	*match = (struct match){ fault, .is_on = true };
	*stage = (struct stage){ .has_two_hosts = getenv("VERBATIM_NET") };
	assert_return_code(ftruncate(log_fd, 0), errno);
	lseek(log_fd, 0, SEEK_SET);
	players[CLIENT] = child_start(1, become_player, (void *)CLIENT);
	players[SERVER] = child_start(1 + stage->has_two_hosts, become_player, (void *)SERVER);
	if (!run_script() || !errors_are_clean())
		return false;
	/* If one has hung up on the other, the news may come only in the next run, and end it. */
	for (unsigned tries = 0; tries < 2; tries++) {
		match->skipped_seconds += SKIPPED_SECONDS;
		if (!run_script())
			return false;
		if (has_succeeded())
			return true;
	}
	return false;
}

/* Nodes have become our children. */
static void clear_stage(const pid_t players[2])
{
	referee_relieve();
	child_kill(players[CLIENT]);
	child_kill(players[SERVER]);
	while (waitpid(-1, NULL, WNOHANG) >= 0) {
		for (unsigned i = 0; i < MOST_NODES && match->nodes[i]; i++) {
			if (!waitpid(match->nodes[i], NULL, WNOHANG))
				kill(match->nodes[i], SIGKILL);
		}
		usleep(100);
	}
}

static void take_census(void)
{
	pid_t players[2];

	if (!play_trial((struct fault){ 0 }, players))
		fail_msg("without any fault, %s\n%s", verdict, read_log());
	usleep(SETTLING_TIME / MICROSECOND);
	for (enum party party = CLIENT; party < PARTIES; party++) {
		usual[party] = estate_of(party);
		for (unsigned call = 0; call < CALLS; call++)
			census[party][call] = match->counts[party][call];
	}
	clear_stage(players);
}

static bool is_wanted(const char *name)
{
	static unsigned number;
	bool is_due = stride && number++ % stride == 0;

	for (char **pattern = patterns; *pattern && !is_due; pattern++)
		is_due = !fnmatch(*pattern, name, 0);
	return is_due;
}

static void try_fault(struct fault fault)
{
	pid_t players[2];
	char name[80];
	bool is_good;

	snprintf(name, sizeof(name), "%s:%s:%u:%s", party_names[fault.party],
		 kind_of(fault.call).name, fault.nth, fault.lasts ? "lasting" : "once");
	if (!is_wanted(name))
		return;
	is_good = play_trial(fault, players) && holds_as_usual(CLIENT) && holds_as_usual(SERVER) &&
		  holds_as_usual(NODE) && nobody_has_died();
	if (!is_good)
		print_error("%s: %s\n%s", name, verdict, read_log());
	tally.trials++;
	tally.strikes += !!match->struck_at;
	tally.failures += !is_good;
	clear_stage(players);
}

static void try_call(enum party party, unsigned call)
{
	struct kind kind = kind_of(call);
	unsigned count = MIN(census[party][call], kind.nature == POLLS ? MOST_POLLS : UINT_MAX);

	for (unsigned nth = 1; nth <= count; nth++) {
		try_fault((struct fault){ party, call, nth });
		if (call == ALLOCATION || kind.nature == MAKES_DESCRIPTOR)
			try_fault((struct fault){ party, call, nth, .lasts = true });
	}
}

static void each_shortage_is_a_clean_error(void **state)
{
	stage = shared_memory(sizeof(*stage));
	log_fd = memfd_create("log", MFD_CLOEXEC);
	assert_return_code(prctl(PR_SET_CHILD_SUBREAPER, 1), errno);
	referee_start();
	take_census();
	for (enum party party = CLIENT; party < PARTIES; party++) {
		for (unsigned call = 0; call < CALLS; call++)
			try_call(party, call);
	}
	printf("Of %u faults %u struck, and %u became errors.\n", tally.trials, tally.strikes,
	       tally.errors);
	assert_int_equal(tally.failures, 0);
	assert_true(tally.strikes > tally.trials / 2);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		script *body;
	} scripts[] = { { "verbs", verbs_script }, { "cm", cm_script }, { "rds", rds_script } };
	const struct CMUnitTest tests[] = { cmocka_unit_test(each_shortage_is_a_clean_error) };

	for (size_t i = 0; i < ARRAY_SIZE(scripts) && argc > 1; i++) {
		if (!strcmp(argv[1], scripts[i].name))
			body = scripts[i].body;
	}
	if (!body) {
		fputs("usage: test_shortage verbs|cm|rds [N [FAULT]...]\n", stderr);
		return EXIT_FAILURE;
	}
	if (argc > 2) {
		stride = strtoul(argv[2], NULL, 0);
		patterns = argv + 3;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
