/*
 * The engine's lock. It is held for a hundred nanoseconds at a time, mostly by one thread, so
 * taking it is one atomic instruction and dropping it a plain store. Nobody is woken: waiters spin,
 * then yield, then nap, and a holder that would loop steps back when it sees them.
 */
#pragma once

#include "base/base.h"

#include <stdatomic.h>

struct lock {
	_Atomic uintptr_t holder;
	_Atomic unsigned waiters;
};

/* A holder that never lets go: the lock was inherited through fork(). */
#define LOCK_ABANDONED 1

/* Its address names the thread. */
extern _Thread_local char lock_identity;

static inline bool lock_try(struct lock *lock)
{
	uintptr_t nobody = 0;

	return atomic_compare_exchange_strong_explicit(&lock->holder, &nobody,
						       (uintptr_t)&lock_identity,
						       memory_order_acquire, memory_order_relaxed);
}

/* False if the lock is abandoned, or at @deadline. */
bool lock_wait(struct lock *lock, uint64_t deadline);

static inline bool lock_take(struct lock *lock)
{
	return likely(lock_try(lock)) || lock_wait(lock, NEVER);
}

static inline void lock_drop(struct lock *lock)
{
	atomic_store_explicit(&lock->holder, 0, memory_order_release);
}

static inline bool lock_is_mine(const struct lock *lock)
{
	return atomic_load_explicit(&lock->holder, memory_order_relaxed) ==
	       (uintptr_t)&lock_identity;
}

static inline bool lock_is_wanted(const struct lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

/* Lets a waiter go first, and takes the lock back. */
void lock_step_back(struct lock *lock);
