/*
 * The engine's lock. It is held for some tens of nanoseconds at a time, and nearly always by the
 * same thread, to which it then becomes biased: that thread takes it with a plain store, and any
 * other has the kernel put a fence on every core to take it away. Nobody is ever woken. Waiters
 * spin, then yield, then nap, and a holder that would loop steps back when it sees them.
 */
#pragma once

#include "base/base.h"

#include <stdatomic.h>

/* Threads that come later than this many do without the bias. */
#define LOCK_SEATS 256
#define LOCK_NO_SEAT LOCK_SEATS

struct lock {
	_Atomic unsigned favoured; /* a seat, or 0 */
	_Atomic unsigned waiters;
	_Atomic uintptr_t holder; /* unless it is the favoured thread */
	uintptr_t last_holder;
	unsigned streak, handovers;
	/* One each, since a thread that was favoured may write to its own long after. */
	_Atomic bool is_inside[LOCK_SEATS + 1];
};

/* From 1, once the thread has been favoured. Its address names the thread. */
extern _Thread_local unsigned lock_seat;

static inline uintptr_t lock_thread(void)
{
	return (uintptr_t)&lock_seat;
}

/* False if the lock is abandoned, or at @deadline. */
bool lock_wait(struct lock *lock, uint64_t deadline);
/* For a holder that is not the favoured thread. */
void lock_let_go(struct lock *lock);

/* Only the favoured thread succeeds, and may then use lock_drop_favoured(). */
static inline bool lock_take_favoured(struct lock *lock)
{
	unsigned seat = lock_seat;

	if (unlikely(atomic_load_explicit(&lock->favoured, memory_order_relaxed) != seat))
		return false;
	atomic_store_explicit(&lock->is_inside[seat], true, memory_order_relaxed);
	/* Whoever takes the bias away makes a real fence of this. */
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(atomic_load_explicit(&lock->favoured, memory_order_relaxed) == seat))
		return true;
	atomic_store_explicit(&lock->is_inside[seat], false, memory_order_release);
	return false;
}

static inline void lock_drop_favoured(struct lock *lock)
{
	atomic_store_explicit(&lock->is_inside[lock_seat], false, memory_order_release);
}

static inline bool lock_take(struct lock *lock)
{
	return likely(lock_take_favoured(lock)) || lock_wait(lock, NEVER);
}

static inline void lock_drop(struct lock *lock)
{
	_Atomic bool *is_inside = &lock->is_inside[lock_seat];

	if (likely(atomic_load_explicit(is_inside, memory_order_relaxed)))
		atomic_store_explicit(is_inside, false, memory_order_release);
	else
		lock_let_go(lock);
}

bool lock_is_mine(const struct lock *lock);
/* A guess. */
bool lock_is_held(const struct lock *lock);
/* For the holder: how often it has changed hands since the last call. */
unsigned lock_count_handovers(struct lock *lock);

static inline bool lock_is_wanted(const struct lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

/* Lets a waiter go first, and takes the lock back. */
void lock_step_back(struct lock *lock);

/* In a child that inherited the lock through fork(): nobody gets it again. */
void lock_abandon(struct lock *lock);
