#include "socket/lobby.h"

#include "host/host.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

uint32_t lobby_enter(struct lobby *lobby)
{
	return atomic_fetch_or(&lobby->word, 1) | 1;
}

/* Unlike FUTEX_WAIT with a timeout, this heeds SA_RESTART. False if the kernel does not have it. */
static bool sleep_restartably(struct lobby *lobby, uint32_t entry, uint64_t nanoseconds)
{
#ifdef SYS_futex_waitv
	struct futex_waitv waiter = { entry, (uintptr_t)&lobby->word, FUTEX_32 };
	uint64_t deadline = host_now() + nanoseconds;

	return !syscall(SYS_futex_waitv, &waiter, 1, 0,
			&(struct timespec){ deadline / SECOND, deadline % SECOND },
			CLOCK_MONOTONIC) ||
	       errno == EAGAIN || errno == ETIMEDOUT || errno == EINTR;
#else
	return false;
#endif
}

int lobby_sleep(struct lobby *lobby, uint32_t entry, uint64_t nanoseconds)
{
	struct timespec timeout = { nanoseconds / SECOND, nanoseconds % SECOND };

	errno = 0;
	if (!sleep_restartably(lobby, entry, nanoseconds))
		syscall(SYS_futex, &lobby->word, FUTEX_WAIT, entry, &timeout);
	return errno == EINTR ? EINTR : 0;
}

void lobby_wake(struct lobby *lobby)
{
	uint32_t word = lobby->word;

	if (word & 1 && atomic_compare_exchange_strong(&lobby->word, &word, word + 1))
		syscall(SYS_futex, &lobby->word, FUTEX_WAKE, INT_MAX);
}
