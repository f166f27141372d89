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

int lobby_sleep_while_held(struct lobby *lobby, uint32_t entry, pthread_mutex_t *life)
{
#ifdef SYS_futex_waitv
	int *word = &life->__data.__lock, error = 0;
	uint32_t holder = __atomic_load_n(word, __ATOMIC_ACQUIRE);
	struct futex_waitv waiters[] = { { entry, (uintptr_t)&lobby->word, FUTEX_32 },
					 { holder, (uintptr_t)word, FUTEX_32 } };

	if (holder & FUTEX_TID_MASK &&
	    syscall(SYS_futex_waitv, waiters, ARRAY_SIZE(waiters), 0, NULL, 0) < 0 &&
	    errno != EAGAIN)
		error = errno == EINTR ? EINTR : ENOSYS;
	/* At the holder's death the kernel wakes only one. */
	if (!(__atomic_load_n(word, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK))
		syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
	return error;
#else
	return ENOSYS;
#endif
}

void lobby_announce_death(pthread_mutex_t *life)
{
	__atomic_fetch_or(&life->__data.__lock, FUTEX_WAITERS, __ATOMIC_RELAXED);
}

void lobby_wake(struct lobby *lobby)
{
	uint32_t word = lobby->word;

	if (word & 1 && atomic_compare_exchange_strong(&lobby->word, &word, word + 1))
		syscall(SYS_futex, &lobby->word, FUTEX_WAKE, INT_MAX);
}

void lobby_clear(struct lobby *lobby)
{
	if (!lobby->word)
		return;
	lobby_enter(lobby);
	lobby_wake(lobby);
}
