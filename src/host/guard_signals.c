#include "host/guard_signals.h"

#include "host/next.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

/* A signal that we share, and what the program wants done with it. */
struct shared_signal {
	int number;
	struct sigaction action;
};

static struct shared_signal shared[] = { { SIGSEGV }, { SIGBUS } };
static bool (*recover_from)(int number, ucontext_t *context);
/* The process that shared[] describes, or 0. A vfork() child has our memory but its own signals. */
static pid_t owner;
/* Holds the locker's pid, so that a child does not wait for a thread that it did not inherit. */
static _Atomic pid_t lock;

THREAD_LOCAL bool guard_thread_is_ready;
THREAD_LOCAL unsigned guard_borrowed_signals;
/* The other signals that were blocked when those were borrowed, as the kernel's word. */
static THREAD_LOCAL uint64_t blocked_beside;

static uint64_t others_blocked(const sigset_t *mask)
{
	return mask->__val[0] & ~(UINT64_C(1) << (SIGSEGV - 1) | UINT64_C(1) << (SIGBUS - 1));
}

/* If some have come open unseen, the mask that we borrowed from was a handler's, and is gone. */
static void forget_handlers_mask(const sigset_t *mask)
{
	if (blocked_beside & ~others_blocked(mask))
		guard_borrowed_signals = 0;
}

static struct shared_signal *shared_signal(int number)
{
	return &shared[number == SIGBUS];
}

/* Handlers may call sigaction(), so none runs while the lock is held. */
static void lock_actions(sigset_t *saved_mask)
{
	pid_t self = getpid();
	sigset_t all;

	sigfillset(&all);
	NEXT(pthread_sigmask)(SIG_SETMASK, &all, saved_mask);
	while (atomic_exchange(&lock, self) == self)
		sched_yield();
}

static void unlock_actions(const sigset_t *saved_mask)
{
	atomic_store(&lock, 0);
	NEXT(pthread_sigmask)(SIG_SETMASK, saved_mask, NULL);
}

static bool is_function(sighandler_t handler)
{
	return handler != SIG_DFL && handler != SIG_IGN;
}

/* A fault recurs when the handler returns, so the core dump shows the instruction that made it. */
static void take_default_action(int number, bool is_fault)
{
	NEXT(sigaction)(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	if (!is_fault)
		(void)raise(number);
}

/* Somebody sent a signal that the program has blocked: block it after all, and send it again. */
static void leave_pending(int number, const siginfo_t *info, ucontext_t *context)
{
	sigset_t just_this;

	sigemptyset(&just_this);
	sigaddset(&just_this, number);
	NEXT(pthread_sigmask)(SIG_BLOCK, &just_this, NULL);
	sigaddset(&context->uc_sigmask, number);
	guard_borrowed_signals &= ~(1U << number);
	if (info->si_code == SI_TKILL)
		(void)raise(number);
	else
		kill(getpid(), number);
}

static void call_program(int number, siginfo_t *info, void *context, bool is_fault)
{
	struct sigaction action = shared_signal(number)->action;

	if (!is_function(action.sa_handler)) {
		/* The kernel lets nobody ignore a fault. */
		if (is_fault || action.sa_handler == SIG_DFL)
			take_default_action(number, is_fault);
		return;
	}
	if (action.sa_flags & SA_RESETHAND) {
		struct sigaction reset = action;

		reset.sa_handler = SIG_DFL;
		guard_sigaction(number, &reset, NULL);
	}

	unsigned borrowed = guard_borrowed_signals;
	uint64_t beside = blocked_beside;

	/* Like the kernel, pass all three arguments with or without SA_SIGINFO. */
	action.sa_sigaction(number, info, context);
	/* The mask is about to be what it was. */
	guard_borrowed_signals = borrowed;
	blocked_beside = beside;
}

static void handle_signal(int number, siginfo_t *info, void *context)
{
	bool is_fault = info->si_code > 0 && !(number == SIGBUS && info->si_code == BUS_MCEERR_AO);

	if (is_fault && recover_from(number, context))
		return;
	/* The program's handler may jump out with the signal blocked, or edit the saved mask. */
	guard_thread_is_ready = false;
	forget_handlers_mask(&((ucontext_t *)context)->uc_sigmask);
	if (!(guard_borrowed_signals & 1U << number))
		call_program(number, info, context, is_fault);
	else if (is_fault)
		take_default_action(number, true);
	else
		leave_pending(number, info, context);
	guard_thread_is_ready = false;
}

/* Ours takes the mask and flags of the program's, so the kernel sets the scene that it expects. */
static void install_handler(const struct shared_signal *signal)
{
	struct sigaction ours = { .sa_flags = SA_ONSTACK | SA_RESTART };

	if (is_function(signal->action.sa_handler))
		ours = signal->action;
	ours.sa_sigaction = handle_signal;
	ours.sa_flags = (int)((ours.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
	NEXT(sigaction)(signal->number, &ours, NULL);
}

static void become_owner(void)
{
	owner = getpid();
}

void guard_take_signals(bool (*recover)(int number, ucontext_t *context))
{
	sigset_t mask;

	recover_from = recover;
	pthread_atfork(NULL, NULL, become_owner);
	lock_actions(&mask);
	for (size_t i = 0; i < ARRAY_SIZE(shared); i++) {
		NEXT(sigaction)(shared[i].number, NULL, &shared[i].action);
		install_handler(&shared[i]);
	}
	become_owner();
	unlock_actions(&mask);
}

int guard_sigaction(int number, const struct sigaction *action, struct sigaction *previous)
{
	struct shared_signal *signal = shared_signal(number);
	struct sigaction wanted, old = { 0 };
	sigset_t mask;
	int result = 0;

	/* A bad pointer faults outside the lock. */
	if (action)
		wanted = *action;
	lock_actions(&mask);
	if (owner == getpid()) {
		old = signal->action;
		if (action) {
			signal->action = wanted;
			install_handler(signal);
		}
	} else {
		result = NEXT(sigaction)(number, action ? &wanted : NULL, &old);
		if (old.sa_sigaction == handle_signal)
			old = signal->action;
	}
	unlock_actions(&mask);
	if (previous && !result)
		*previous = old;
	return result;
}

static void change_borrowed(int how)
{
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(shared); i++)
		if (guard_borrowed_signals & 1U << shared[i].number)
			sigaddset(&set, shared[i].number);
	NEXT(pthread_sigmask)(how, &set, NULL);
}

COLD void guard_borrow_signals(void)
{
	sigset_t mask;

	/* First, because a signal that was pending arrives below and has to undo it. */
	guard_thread_is_ready = true;
	NEXT(pthread_sigmask)(SIG_BLOCK, NULL, &mask);
	forget_handlers_mask(&mask);
	if (!guard_borrowed_signals)
		blocked_beside = others_blocked(&mask);
	for (size_t i = 0; i < ARRAY_SIZE(shared); i++)
		if (sigismember(&mask, shared[i].number))
			guard_borrowed_signals |= 1U << shared[i].number;
	if (guard_borrowed_signals)
		change_borrowed(SIG_UNBLOCK);
}

COLD void guard_block_borrowed_signals(void)
{
	sigset_t mask;

	NEXT(pthread_sigmask)(SIG_BLOCK, NULL, &mask);
	forget_handlers_mask(&mask);
	change_borrowed(SIG_BLOCK);
	guard_borrowed_signals = 0;
	guard_thread_is_ready = false;
}
