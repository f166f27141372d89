#include "host/lock.h"

#include "host/host.h"
#include "host/system.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SPINS 64
#define YIELDS 64
#define NAP (50 * MICROSECOND)

/* Taking the bias away costs about as much as this many atomic instructions. */
#define STREAK_TO_FAVOUR 1024
/* No store stays in a core's buffer for this long. */
#define STORES_SETTLE (10 * MILLISECOND)

#define ABANDONED 1

_Thread_local unsigned lock_seat = LOCK_NO_SEAT;

/*
 * ThreadSanitizer cannot see our atomics, unless we are built with it too. In a program that is, we
 * tell it and favour nobody.
 */
#ifdef __SANITIZE_THREAD__
static void (*const tell_sanitizer_acquired)(void *lock),
	(*const tell_sanitizer_released)(void *lock);
#else
void tell_sanitizer_acquired(void *lock) __asm__("__tsan_acquire") __attribute__((weak));
void tell_sanitizer_released(void *lock) __asm__("__tsan_release") __attribute__((weak));
#endif

static bool try_to_hold(struct lock *lock)
{
	uintptr_t nobody = 0;

	return atomic_compare_exchange_strong_explicit(&lock->holder, &nobody, lock_thread(),
						       memory_order_acquire, memory_order_relaxed);
}

/* False at the deadline. */
static bool back_off(unsigned attempt, uint64_t deadline)
{
	if (attempt < SPINS)
		cpu_relax();
	else if (attempt < SPINS + YIELDS)
		sched_yield();
	else if (host_now() < deadline)
		sleep_for(NAP);
	else
		return false;
	return true;
}

static bool fence_everywhere(int command)
{
	UNDISTURBED_SCOPE;

	return syscall(SYS_membarrier, command, 0, 0) == 0;
}

static COLD void favour_this_thread(struct lock *lock)
{
	static _Atomic unsigned seats_taken;

	/* The holders of other locks may be here too. */
	if (lock_seat == LOCK_NO_SEAT && seats_taken < LOCK_SEATS) {
		unsigned seat = ++seats_taken;

		lock_seat = MIN(seat, LOCK_NO_SEAT);
	}
	if (lock_seat != LOCK_NO_SEAT &&
	    fence_everywhere(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
		lock->favoured = lock_seat;
}

/* By the holder. After the fence, the favoured thread either shows as inside or sees the change. */
static bool end_favour(struct lock *lock, uint64_t deadline)
{
	unsigned seat = atomic_exchange(&lock->favoured, 0);

	/* The program may have entered a sandbox since the call last worked. */
	if (!fence_everywhere(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		sleep_for(STORES_SETTLE);
	for (unsigned attempt = 0; lock->is_inside[seat]; attempt++) {
		if (!back_off(attempt, deadline)) {
			lock->favoured = seat;
			lock->holder = 0;
			return false;
		}
	}
	return true;
}

static COLD bool contend(struct lock *lock, bool is_holder, uint64_t deadline)
{
	lock->waiters++;
	for (unsigned attempt = 0; !is_holder; attempt++) {
		uintptr_t holder = atomic_load_explicit(&lock->holder, memory_order_relaxed);

		is_holder = !holder && try_to_hold(lock);
		if (!is_holder && (holder == ABANDONED || !back_off(attempt, deadline)))
			break;
	}
	if (is_holder && lock->favoured)
		is_holder = end_favour(lock, deadline);
	lock->waiters--;
	return is_holder;
}

OUT_OF_LINE bool lock_wait(struct lock *lock, uint64_t deadline)
{
	bool is_holder = try_to_hold(lock);

	if (unlikely(!is_holder || lock->favoured) && !contend(lock, is_holder, deadline))
		return false;
	if (unlikely(tell_sanitizer_acquired)) {
		tell_sanitizer_acquired(lock);
	} else if (lock->last_holder != lock_thread()) {
		lock->last_holder = lock_thread();
		lock->streak = 0;
		lock->handovers++;
	} else if (++lock->streak == STREAK_TO_FAVOUR) {
		lock->streak = 0;
		favour_this_thread(lock);
	}
	return true;
}

OUT_OF_LINE void lock_let_go(struct lock *lock)
{
	if (unlikely(tell_sanitizer_released))
		tell_sanitizer_released(lock);
	atomic_store_explicit(&lock->holder, 0, memory_order_release);
}

bool lock_is_mine(const struct lock *lock)
{
	return lock->holder == lock_thread() || lock->is_inside[lock_seat];
}

bool lock_is_held(const struct lock *lock)
{
	return lock->holder || lock->is_inside[atomic_load(&lock->favoured)];
}

unsigned lock_count_handovers(struct lock *lock)
{
	unsigned handovers = lock->handovers;

	lock->handovers = 0;
	return handovers;
}

COLD void lock_step_back(struct lock *lock)
{
	lock_drop(lock);
	/* The waiter may need this very core, but one that naps is not worth waiting for long. */
	for (unsigned attempt = 0; attempt < SPINS + 2 && lock_is_wanted(lock) && !lock->holder;
	     attempt++)
		back_off(attempt, NEVER);
	lock_take(lock);
}

void lock_abandon(struct lock *lock)
{
	lock->favoured = 0;
	lock->is_inside[lock_seat] = false;
	lock->holder = ABANDONED;
}
