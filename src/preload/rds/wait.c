/* How a call blocks: it spins for a moment, and then sleeps as a system call would. */
#include "host/guard_signals.h"
#include "host/host.h"
#include "host/next.h"
#include "host/system.h"
#include "preload/rds/rds.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* An answer from another core takes less than this. After it, the core is offered to others. */
#define TIGHT_SPIN (3 * MICROSECOND)
/* Nothing wakes a lobby when the node is killed or the thread cancelled. */
#define LOBBY_PATIENCE (100 * MILLISECOND)
/* A spin that has lost the core for this long has met a program that does not give it back. */
#define LOST_CORE (2 * MILLISECOND)
#define WAITS_WITHOUT_SPIN 32
#define SHORTEST_NAP (50 * MICROSECOND)
#define LONGEST_NAP (10 * MILLISECOND)

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))
/* Faults interrupt no call, and glibc keeps two signals for itself. */
#define PROGRAM_SIGNALS                                                                         \
	(~(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) | \
	   SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(SIGABRT) | SIGNAL_BIT(32) |    \
	   SIGNAL_BIT(33)))

static THREAD_LOCAL unsigned waits_without_spin;

/* Whether one of these signals has a handler without SA_RESTART. */
static bool would_interrupt(uint64_t signals)
{
	for (signals &= PROGRAM_SIGNALS; signals; signals &= signals - 1) {
		struct sigaction action;

		if (!sigaction(__builtin_ctzll(signals) + 1, NULL, &action) &&
		    action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
		    !(action.sa_flags & SA_RESTART))
			return true;
	}
	return false;
}

/* A timed sleep may end with EINTR for any handler, and does not say whose. */
static int after_interruption(void)
{
	uint64_t blocked = 0;

	syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, sizeof(blocked));
	return would_interrupt(~blocked) ? -EINTR : 0;
}

/* Signals are held back, since a handler that ran now would not keep us from going on to sleep. */
static int spin_yielding(struct wait *wait, uint64_t until)
{
	uint64_t signals = PROGRAM_SIGNALS, blocked, pending = 0, now;
	bool is_over;

	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &signals, &blocked, sizeof(signals));
	do {
		sched_yield();
		is_over = wait->is_over(wait->context);
		now = host_now();
	} while (!is_over && now < until);
	if (now > until + LOST_CORE)
		waits_without_spin = WAITS_WITHOUT_SPIN;
	if (!is_over)
		syscall(SYS_rt_sigpending, &pending, sizeof(pending));

	bool is_interrupted = would_interrupt(pending & ~blocked);

	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof(blocked));
	return is_interrupted ? -EINTR : 0;
}

int wait_spinning(const struct rds_call *call, struct wait *wait)
{
	uint64_t length = call->board->spin_us * MICROSECOND;

	if (!length || (waits_without_spin && waits_without_spin--))
		return 0;

	uint64_t start = host_now();
	/* The node may well be waiting for this very core. */
	uint64_t tight_until = call->mapping->talks_to_node ? 0 : start + MIN(length, TIGHT_SPIN);

	for (unsigned spins = 1; tight_until && (spins % 16 || host_now() < tight_until); spins++) {
		if (wait->is_over(wait->context))
			return 0;
		cpu_relax();
	}
	return spin_yielding(wait, start + length);
}

void rds_give_way(const struct rds_call *call)
{
	if (call->socket->is_networked && call->board->cpu == sched_getcpu())
		sched_yield();
}

void rds_note_poll(const struct rds_call *call, bool has_failed)
{
	struct mapping *mapping = call->mapping;

	if (has_failed && mapping->found_nothing)
		rds_give_way(call);
	atomic_store_explicit(&mapping->found_nothing, has_failed, memory_order_relaxed);
}

/* Until the deadline, and at most @longest. 0 once it has passed. */
static uint64_t time_left(struct wait *wait, uint64_t longest)
{
	if (!wait->timeout)
		return longest;

	uint64_t now = host_now();

	wait->deadline = wait->deadline ?: now + wait->timeout;
	return now < wait->deadline ? MIN(wait->deadline - now, longest) : 0;
}

struct sleeper {
	const struct rds_call *call;
	struct mapping *other;
	bool is_first;
};

static void let_go(void *argument)
{
	const struct sleeper *sleeper = argument;

	if (sleeper->is_first)
		sleeper->call->socket->has_sleeper = false;
	if (sleeper->other)
		mapping_put(sleeper->other);
	mapping_put(sleeper->call->mapping);
}

static int sleep_in_lobby(const struct rds_call *call, struct wait *wait, struct lobby *lobby,
			  uint64_t longest)
{
	struct sleeper sleeper = { call, wait->other };

	pthread_cleanup_push(let_go, &sleeper);
	pthread_testcancel();
	pthread_cleanup_pop(false);

	uint32_t entry = lobby_enter(lobby);
	uint64_t left = time_left(wait, longest);
	int error = 0;

	if (!wait->is_over(wait->context)) {
		if (!left)
			return -ETIMEDOUT;
		if (lobby_sleep(lobby, entry, left))
			error = after_interruption();
	}
	return rds_still_has_descriptor(call) ? error : -EBADF;
}

int wait_in_lobby(const struct rds_call *call, struct wait *wait, struct lobby *lobby)
{
	return sleep_in_lobby(call, wait, lobby, LOBBY_PATIENCE);
}

/* A nap is a part of the time waited, so short waits end promptly and long ones are cheap. */
int wait_briefly(const struct rds_call *call, struct wait *wait)
{
	wait->napped += SHORTEST_NAP + wait->napped / 4;
	wait->napped = MIN(wait->napped, 4 * LONGEST_NAP);
	return sleep_in_lobby(call, wait, &(struct lobby){ 0 }, wait->napped / 4);
}

bool rds_is_nonblocking(const struct rds_call *call)
{
	return syscall(SYS_fcntl, call->fd, F_GETFL) & O_NONBLOCK;
}

/* A real recv() has the kernel's own handling of O_NONBLOCK and SA_RESTART. */
static int sleep_in_recv(const struct rds_call *call)
{
	char byte;
	ssize_t length = NEXT(recv)(call->fd, &byte, 1, MSG_PEEK);

	return length > 0 ? 0 : !length || errno == ECONNRESET ? -ENETDOWN : -errno;
}

static int sleep_in_poll(const struct rds_call *call, struct wait *wait)
{
	struct pollfd descriptor = { call->fd, POLLIN };
	uint64_t left = time_left(wait, INT32_MAX * SECOND);

	if (rds_is_nonblocking(call))
		return -EAGAIN;
	if (!left)
		return -ETIMEDOUT;
	if (ppoll(&descriptor, 1, &(struct timespec){ left / SECOND, left % SECOND }, NULL) < 0)
		return errno != EINTR || wait->timeout ? -errno : after_interruption();
	return descriptor.revents & POLLHUP ? -ENETDOWN : 0;
}

/* Unlike poll(), this heeds SA_RESTART. It has no timeout, at which a signal could be missed. */
static int sleep_beside_first(const struct rds_call *call, struct wait *wait)
{
	struct shared_socket *socket = call->socket;
	int error, type;

	if (rds_is_nonblocking(call))
		return -EAGAIN;

	uint32_t entry = lobby_enter(&socket->reader_lobby);

	if (socket_has_news(socket) || socket->is_closed)
		return 0;
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type); // NOLINT: it holds no lock
	error = lobby_sleep_while_held(&socket->reader_lobby, entry, &call->board->life);
	pthread_setcanceltype(type, NULL);
	return error == ENOSYS ? sleep_in_poll(call, wait) : -error;
}

/* A byte wakes only one of the threads in recv(), so only one may be there. */
int wait_for_bell(const struct rds_call *call, struct wait *wait)
{
	struct shared_socket *socket = call->socket;
	struct sleeper sleeper = { call, NULL,
				   !wait->timeout && !atomic_exchange(&socket->has_sleeper, true) };
	int error;

	pthread_cleanup_push(let_go, &sleeper);
	if (sleeper.is_first)
		error = sleep_in_recv(call);
	else
		error = wait->timeout ? sleep_in_poll(call, wait) : sleep_beside_first(call, wait);
	pthread_cleanup_pop(false);
	if (sleeper.is_first)
		socket->has_sleeper = false;
	if (socket->seems_nonblocking != (error == -EAGAIN))
		socket->seems_nonblocking = error == -EAGAIN;
	return rds_still_has_descriptor(call) ? error : -EBADF;
}
