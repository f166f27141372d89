/* A place in shared memory where threads sleep until something changes. Zero is a valid one. */
#pragma once

#include "base/base.h"

#include <pthread.h>
#include <stdatomic.h>

struct lobby {
	_Atomic uint32_t word; /* odd while somebody may be asleep */
};

/* A sleeper calls this, then checks its condition, and then passes the result to lobby_sleep(). */
uint32_t lobby_enter(struct lobby *lobby);
/* Returns 0, perhaps for no reason, or EINTR. */
int lobby_sleep(struct lobby *lobby, uint32_t entry, uint64_t nanoseconds);
/*
 * The same for as long as the robust mutex @life is held, which lobby_announce_death() has had.
 * ENOSYS before Linux 5.16.
 */
int lobby_sleep_while_held(struct lobby *lobby, uint32_t entry, pthread_mutex_t *life);
/* For its holder, who never unlocks it. */
void lobby_announce_death(pthread_mutex_t *life);
/* After the change. Makes no system call unless somebody has entered. */
void lobby_wake(struct lobby *lobby);
/* Also wakes those whose waker was killed on the way. */
void lobby_clear(struct lobby *lobby);
