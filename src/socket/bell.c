#include "socket/bell.h"

#include "host/host.h"
#include "host/insist.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/*
 * A ringer first promises its byte, then writes it, and then notes that it has. Only the note lets
 * others skip theirs, so a ringer that dies or stops on the way silences nobody. A reader that
 * claims the promised bytes starts a new round, which voids the notes still to come.
 */
#define PROMISES UINT64_C(0xffffffff)
#define RUNG (UINT64_C(1) << 32)
#define HUSHED (UINT64_C(1) << 33)
#define ROUND (UINT64_C(1) << 34)

/* How long a reader waits for a promised byte. One that comes later is a spurious wake-up. */
#define PATIENCE (20 * MILLISECOND)
/* A ringer that is running is done sooner than a sleeper could be woken. */
#define RING_TIME (5 * MICROSECOND)

static bool is_same_round(uint64_t a, uint64_t b)
{
	return a / ROUND == b / ROUND;
}

bool bell_is_needed(struct shared_socket *socket)
{
	uint64_t bell = socket->bell;

	while (bell & HUSHED) {
		if (atomic_compare_exchange_weak(&socket->bell, &bell, bell & ~HUSHED))
			return false;
	}
	lobby_wake(&socket->reader_lobby);
	return (!(bell & RUNG) || socket->is_edge_triggered) && socket_has_news(socket);
}

/* Adds @change to the word, if the round is still that of @bell. */
static bool amend(struct shared_socket *socket, uint64_t bell, uint64_t change, uint64_t flags)
{
	for (uint64_t now = socket->bell; is_same_round(now, bell);) {
		if (atomic_compare_exchange_weak(&socket->bell, &now, (now + change) | flags))
			return true;
	}
	return false;
}

void bell_ring(struct shared_socket *socket, int far_end)
{
	uint64_t bell = socket->bell++;

	/* Either we see that the news has been taken, or its reader sees our promise. */
	if (!socket_has_news(socket) && amend(socket, bell, -1, 0))
		return;
	if (send_wake_up(far_end))
		amend(socket, bell, 0, RUNG);
	else
		amend(socket, bell, -1, 0);
}

void bell_repair(struct shared_socket *socket, int far_end)
{
	if (!socket_has_news(socket))
		return;
	lobby_clear(&socket->reader_lobby);
	if (!(socket->bell & RUNG))
		bell_ring(socket, far_end);
}

bool bell_is_set(const struct shared_socket *socket)
{
	return socket->bell & PROMISES;
}

bool bell_hush(struct shared_socket *socket)
{
	return !(atomic_fetch_or(&socket->bell, HUSHED) & HUSHED);
}

bool bell_unhush(struct shared_socket *socket)
{
	return !(socket->bell & HUSHED) || !(atomic_fetch_and(&socket->bell, ~HUSHED) & HUSHED);
}

static bool read_byte(int fd, int flags)
{
	char byte;

	return syscall(SYS_recvfrom, fd, &byte, 1, flags | MSG_DONTWAIT, NULL, NULL) == 1;
}

static bool await_byte(int fd)
{
	uint64_t start = host_now(), waited = 0;

	for (; waited < PATIENCE; waited = host_now() - start) {
		struct timespec nap = { .tv_nsec = waited < RING_TIME ? 0 : PATIENCE - waited };

		if (syscall(SYS_ppoll, &(struct pollfd){ fd, POLLIN }, 1, &nap, NULL, 0) > 0)
			return true;
	}
	return false;
}

/* If a ringer never wrote its byte, we may have taken one that was for newer news. */
static bool has_robbed(struct shared_socket *socket, int fd)
{
	if (!(socket->bell & PROMISES) || !socket_has_news(socket) || await_byte(fd))
		return false;
	socket->bell &= ~RUNG;
	return true;
}

bool bell_settle(struct shared_socket *socket, int fd)
{
	uint64_t bell = socket->bell;

	for (;; bell = socket->bell) {
		if (likely(!(bell & PROMISES)) || socket_has_news(socket))
			return false;
		if (!atomic_compare_exchange_strong(&socket->bell, &bell,
						    (bell & ~(PROMISES | RUNG)) + ROUND))
			continue;
		if (!socket_has_news(socket))
			break;
		/* Its bringer may have relied on these bytes. */
		while (!amend(socket, socket->bell, bell & PROMISES, bell & RUNG))
			continue;
	}

	uint32_t promised = bell & PROMISES;

	for (uint32_t i = 0; i < promised; i++) {
		if (!read_byte(fd, 0) && !(await_byte(fd) && read_byte(fd, 0)))
			break;
	}
	return (promised > 1 || !(bell & RUNG)) && has_robbed(socket, fd);
}

/* A byte that stays is nobody's: it came too late, or its reader was killed. */
bool bell_silence(struct shared_socket *socket, int fd)
{
	uint64_t bell = socket->bell, deadline = 0;

	if (bell & PROMISES)
		return bell_settle(socket, fd);
	do {
		if (!read_byte(fd, MSG_PEEK) || (socket->bell ^ bell) & ~HUSHED)
			return false;
		deadline = deadline ?: host_now() + MILLISECOND;
		sched_yield();
	} while (host_now() < deadline);
	return read_byte(fd, 0) && has_robbed(socket, fd);
}
