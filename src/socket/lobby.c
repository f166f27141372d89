#include "socket/lobby.h"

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

int lobby_sleep(struct lobby *lobby, uint32_t entry, uint64_t nanoseconds)
{
	struct timespec timeout = { nanoseconds / SECOND, nanoseconds % SECOND };

	if (syscall(SYS_futex, &lobby->word, FUTEX_WAIT, entry, &timeout) && errno == EINTR)
		return EINTR;
	return 0;
}

void lobby_wake(struct lobby *lobby)
{
	uint32_t word = lobby->word;

	if (word & 1 && atomic_compare_exchange_strong(&lobby->word, &word, word + 1))
		syscall(SYS_futex, &lobby->word, FUTEX_WAKE, INT_MAX);
}
