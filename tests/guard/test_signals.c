/*
 * A program cannot tell that it shares SIGSEGV and SIGBUS. Each scenario runs in new processes:
 * once with the kernel alone, and once for each of its steps with the guard installed there. It
 * must write the same story and end the same way each time, while guarded faults are caught.
 */
#include "guard/fragile.h"
#include "host/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <cmocka.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): these handlers interrupt no libc call. */

#define NEVER_INSTALL (-1)
#define STORY_SIZE 512

static struct outcome {
	char story[STORY_SIZE];
	int steps;
} * outcome;

static int first_guarded_step;
static struct fragile forbidden, truncated;
static sigjmp_buf escape;

static void tell(const char *word)
{
	size_t used = strlen(outcome->story);

	snprintf(outcome->story + used, STORY_SIZE - used, "%s%s", used ? " " : "", word);
}

static void step(void)
{
	if (first_guarded_step == NEVER_INSTALL || outcome->steps++ < first_guarded_step)
		return;
	guard_install();
	if (guard_place(NULL, "x", 1) != CAUSE_MEMORY_UNMAPPED ||
	    guard_place(truncated.bytes, "x", 1) != CAUSE_MEMORY_FAILED)
		tell("UNGUARDED");
}

static void touch(const struct fragile *memory)
{
	*(volatile uint8_t *)memory->bytes = 1;
}

static void tell_mask(void)
{
	sigset_t mask;

	pthread_sigmask(SIG_BLOCK, NULL, &mask);
	tell(sigismember(&mask, SIGSEGV) ? "+segv" : "-segv");
	if (sigismember(&mask, SIGUSR1))
		tell("+usr1");
}

static void tell_handler(int number)
{
	struct sigaction action;

	sigaction(number, NULL, &action);
	tell(action.sa_handler == SIG_DFL ? "default" :
	     action.sa_handler == SIG_IGN ? "ignored" :
	     action.sa_flags & SA_SIGINFO ? "siginfo" :
					    "plain");
}

static void block_all(void)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
}

static void jump_out(int number)
{
	stack_t stack;

	tell(number == SIGSEGV ? "SEGV" : "BUS");
	tell_mask();
	sigaltstack(NULL, &stack);
	if (stack.ss_flags & SS_ONSTACK)
		tell("altstack");
	siglongjmp(escape, 1);
}

static void survive(const struct fragile *memory)
{
	step();
	if (!sigsetjmp(escape, true))
		touch(memory);
	step();
}

static void repair(int number, siginfo_t *info, void *context)
{
	tell(info->si_addr == forbidden.bytes && info->si_code == SEGV_ACCERR ? "repaired" : "?");
	tell_mask();
	mprotect(forbidden.bytes, forbidden.length, PROT_READ | PROT_WRITE);
}

static void default_action_for_a_fault(void)
{
	step();
	tell_handler(SIGSEGV);
	touch(&forbidden);
}

static void default_action_for_a_sent_signal(void)
{
	step();
	kill(getpid(), SIGBUS);
}

static void only_sent_signals_can_be_ignored(void)
{
	step();
	sigignore(SIGBUS);
	step();
	tell_handler(SIGBUS);
	raise(SIGBUS);
	tell("alive");
	step();
	touch(&truncated);
}

static void handler_gets_its_information_and_mask(void)
{
	struct sigaction action = { .sa_sigaction = repair, .sa_flags = SA_SIGINFO };

	sigaddset(&action.sa_mask, SIGUSR1);
	step();
	sigaction(SIGSEGV, &action, NULL);
	step();
	tell_handler(SIGSEGV);
	touch(&forbidden);
	tell_mask();
	step();
}

static void one_shot_handler(void)
{
	step();
	sysv_signal(SIGSEGV, jump_out);
	survive(&forbidden);
	tell_handler(SIGSEGV);
	survive(&forbidden);
}

static void handlers_are_saved_and_restored(void)
{
	step();
	tell(signal(SIGBUS, jump_out) == SIG_DFL ? "was-default" : "?");
	survive(&truncated);
	tell(sigset(SIGBUS, SIG_HOLD) == jump_out ? "was-ours" : "?");
	step();
	tell(sigset(SIGBUS, SIG_DFL) == SIG_HOLD ? "was-held" : "?");
	survive(&truncated);
}

static void jump_that_leaves_the_signal_blocked(void)
{
	signal(SIGSEGV, jump_out);
	step();
	if (!sigsetjmp(escape, false))
		touch(&forbidden);
	step();
	tell_mask();
	survive(&forbidden);
}

static void alternate_stack_only_if_asked_for(void)
{
	static char room[1 << 17];

	sigaltstack(&(stack_t){ .ss_sp = room, .ss_size = sizeof(room) }, NULL);
	step();
	signal(SIGSEGV, jump_out);
	survive(&forbidden);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = jump_out, .sa_flags = SA_ONSTACK },
		  NULL);
	survive(&forbidden);
}

static void *inherit_mask(void *unused)
{
	step();
	tell_mask();
	return NULL;
}

static void blocked_signals_stay_blocked(void)
{
	pthread_t thread;

	step();
	block_all();
	step();
	tell_mask();
	step();
	pthread_create(&thread, NULL, inherit_mask, NULL);
	pthread_join(thread, NULL);
	step();
	sigrelse(SIGSEGV);
	step();
	tell_mask();
	sighold(SIGSEGV);
	step();
	tell_mask();
}

static void saved_masks_come_back(void)
{
	static volatile bool resumed;
	ucontext_t context;

	block_all();
	if (!sigsetjmp(escape, true)) {
		sigsetmask(0);
		step();
		siglongjmp(escape, 1);
	}
	step();
	tell_mask();
	getcontext(&context);
	if (!resumed) {
		resumed = true;
		sigsetmask(0);
		step();
		setcontext(&context);
	}
	step();
	tell_mask();
}

static void take_step(int number)
{
	step();
}

static void a_handlers_mask_ends_with_it(void)
{
	struct sigaction action = { .sa_handler = take_step };

	signal(SIGSEGV, jump_out);
	sigfillset(&action.sa_mask);
	sigaction(SIGUSR1, &action, NULL);
	raise(SIGUSR1);
	survive(&forbidden);
	tell_mask();
}

static void step_and_repair(int number)
{
	step();
	tell("repaired");
	mprotect(forbidden.bytes, forbidden.length, PROT_READ | PROT_WRITE);
}

static void a_fault_handler_may_move_data(void)
{
	signal(SIGSEGV, step_and_repair);
	if (first_guarded_step != NEVER_INSTALL)
		guard_install();
	for (int i = 0; i < 2; i++) {
		mprotect(forbidden.bytes, forbidden.length, PROT_NONE);
		touch(&forbidden);
	}
}

static void blocked_signal_stays_pending(void)
{
	sigset_t set;
	int number;

	block_all();
	step();
	kill(getpid(), SIGSEGV);
	sigpending(&set);
	tell(sigismember(&set, SIGSEGV) ? "pending" : "?");
	sigwait(&set, &number);
	tell(number == SIGSEGV ? "taken" : "?");
	step();
}

static void child_has_its_own_handlers(void)
{
	pid_t child;

	signal(SIGSEGV, jump_out);
	step();
	/* As CPython's subprocess does. */
	child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
	if (!child) {
		signal(SIGSEGV, SIG_DFL);
		_exit(0);
	}
	waitpid(child, NULL, 0);
	survive(&forbidden);
	child = fork();
	if (!child) {
		signal(SIGBUS, jump_out);
		survive(&truncated);
		_exit(0);
	}
	waitpid(child, NULL, 0);
	tell_handler(SIGBUS);
}

static const struct scenario {
	const char *name;
	void (*run)(void);
	const char *story;
	int fatal_signal;
} scenarios[] = {
#define SCENARIO(function, ...)                  \
	{                                        \
#function, function, __VA_ARGS__ \
	}
	SCENARIO(default_action_for_a_fault, "default", SIGSEGV),
	SCENARIO(default_action_for_a_sent_signal, "", SIGBUS),
	SCENARIO(only_sent_signals_can_be_ignored, "ignored alive", SIGBUS),
	SCENARIO(handler_gets_its_information_and_mask, "siginfo repaired +segv +usr1 -segv"),
	SCENARIO(one_shot_handler, "SEGV -segv default", SIGSEGV),
	SCENARIO(handlers_are_saved_and_restored, "was-default BUS -segv was-ours was-held",
		 SIGBUS),
	SCENARIO(jump_that_leaves_the_signal_blocked, "SEGV +segv +segv", SIGSEGV),
	SCENARIO(alternate_stack_only_if_asked_for, "SEGV +segv SEGV +segv altstack"),
	SCENARIO(blocked_signals_stay_blocked, "+segv +usr1 +segv +usr1 -segv +usr1 +segv +usr1"),
	SCENARIO(saved_masks_come_back, "+segv +usr1 +segv +usr1"),
	SCENARIO(a_handlers_mask_ends_with_it, "SEGV +segv -segv"),
	SCENARIO(a_fault_handler_may_move_data, "repaired repaired"),
	SCENARIO(blocked_signal_stays_pending, "pending taken"),
	SCENARIO(child_has_its_own_handlers, "SEGV +segv BUS -segv default"),
};

static void play(const struct scenario *scenario, int install_at)
{
	int status;
	pid_t child;

	*outcome = (struct outcome){ 0 };
	first_guarded_step = install_at;
	child = fork();
	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		setrlimit(RLIMIT_CPU, &(struct rlimit){ 5, 5 }); /* a fault may recur for ever */
		signal(SIGSEGV, SIG_DFL);
		signal(SIGBUS, SIG_DFL);
		scenario->run();
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	if (strcmp(outcome->story, scenario->story) != 0 ||
	    (status & ~WCOREFLAG) != scenario->fatal_signal)
		fail_msg("guarded from step %d: \"%s\", status %#x", install_at, outcome->story,
			 status);
}

static void check_scenario(void **state)
{
	const struct scenario *scenario = *state;
	int install_at = NEVER_INSTALL;

#ifdef EMULATED
	if (scenario->run == blocked_signal_stays_pending ||
	    scenario->run == only_sent_signals_can_be_ignored) {
		print_message("SKIPPED: qemu-user gets this wrong even without the guard.\n");
		skip();
	}
#endif
	do
		play(scenario, install_at++);
	while (install_at < MAX(outcome->steps, 1));
}

static volatile sig_atomic_t interruptions;

static void fault_and_recover(int number)
{
	if (!sigsetjmp(escape, true))
		touch(&forbidden);
	interruptions++;
}

static void escape_quietly(int number)
{
	siglongjmp(escape, 1);
}

/* Nearly all of the time goes to copying, so that is what the timer interrupts. */
static void copy_under_faulting_timer(void)
{
	static char from[1 << 20], to[1 << 20];

	guard_install();
	signal(SIGSEGV, escape_quietly);
	signal(SIGALRM, fault_and_recover);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 1000 }, { 0, 1000 } }, NULL);
	while (interruptions < 50) {
		if (guard_copy(to, from, sizeof(to)) != CAUSE_NONE) {
			tell("blamed");
			return;
		}
	}
	tell("copied");
}

static void fault_in_an_interrupting_handler_is_the_programs(void **state)
{
	play(&(struct scenario){ .run = copy_under_faulting_timer, .story = "copied" }, 0);
}

/* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */

int main(void)
{
	struct CMUnitTest tests[ARRAY_SIZE(scenarios) + 1] = {
		cmocka_unit_test(fault_in_an_interrupting_handler_is_the_programs),
	};

	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++)
		tests[i + 1] = (struct CMUnitTest){ scenarios[i].name, check_scenario,
						    .initial_state = (void *)&scenarios[i] };
	outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	forbidden = fragile_create(getpagesize());
	fragile_spoil(&forbidden, 0, DAMAGE_PROTECTED);
	truncated = fragile_create(getpagesize());
	fragile_spoil(&truncated, 0, DAMAGE_TRUNCATED);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
