#include "host/custody.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* The kernel's usual ceiling. A descriptor beyond it goes unguarded. */
#define DESCRIPTORS (1U << 20)
#define HIDDEN 1U

/* A ticket, which is even, and perhaps HIDDEN; or 0. */
static _Atomic uint32_t entries[DESCRIPTORS];
static _Atomic unsigned end;
static pid_t owner;

static void take_over(void)
{
	owner = getpid();
	for (unsigned fd = 0; fd < end; fd++) {
		if (entries[fd] & HIDDEN)
			entries[fd] &= ~HIDDEN;
	}
}

static __attribute__((constructor)) void follow_forks(void)
{
	owner = getpid();
	pthread_atfork(NULL, NULL, take_over);
}

bool custody_is_here(void)
{
	return !owner || owner == getpid();
}

static uint32_t enter(unsigned fd, uint32_t flags)
{
	static _Atomic uint32_t last_ticket;
	uint32_t ticket = atomic_fetch_add(&last_ticket, 2) ?: atomic_fetch_add(&last_ticket, 2);

	if (fd >= DESCRIPTORS)
		return 0;
	entries[fd] = ticket | flags;
	for (unsigned seen = end; seen <= fd;)
		atomic_compare_exchange_weak(&end, &seen, fd + 1);
	return ticket;
}

uint32_t custody_hide(int fd)
{
	return enter(fd, HIDDEN);
}

uint32_t custody_show(int fd)
{
	return enter(fd, 0);
}

static uint32_t entry_of(unsigned fd)
{
	return fd < end ? entries[fd] : 0;
}

bool custody_holds(int fd, uint32_t ticket)
{
	return (entry_of(fd) & ~HIDDEN) == ticket;
}

unsigned custody_end(void)
{
	return end;
}

bool custody_hides(int fd)
{
	return unlikely(entry_of(fd) & HIDDEN) && custody_is_here();
}

void custody_forget(int fd)
{
	if (unlikely(entry_of(fd)) && custody_is_here())
		entries[fd] = 0;
}

void custody_close(int fd)
{
	custody_forget(fd);
	close(fd);
}
