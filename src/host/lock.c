#include "host/lock.h"

#include "host/host.h"
#include "host/system.h"

#include <sched.h>

#define SPINS 64
#define YIELDS 64
#define NAP (50 * MICROSECOND)

_Thread_local char lock_identity;

static void back_off(unsigned attempt)
{
	if (attempt < SPINS)
		cpu_relax();
	else if (attempt < SPINS + YIELDS)
		sched_yield();
	else
		sleep_for(NAP);
}

COLD bool lock_wait(struct lock *lock, uint64_t deadline)
{
	bool is_taken = false;

	lock->waiters++;
	for (unsigned attempt = 0;; attempt += attempt < SPINS + YIELDS) {
		uintptr_t holder = atomic_load_explicit(&lock->holder, memory_order_relaxed);

		is_taken = !holder && lock_try(lock);
		if (is_taken || holder == LOCK_ABANDONED ||
		    (attempt == SPINS + YIELDS && host_now() >= deadline))
			break;
		back_off(attempt);
	}
	lock->waiters--;
	return is_taken;
}

COLD void lock_step_back(struct lock *lock)
{
	lock_drop(lock);
	/* The waiter may need this very core, but a waiter that naps is not worth waiting for long.
	 */
	for (unsigned attempt = 0; attempt < SPINS + 2 && lock_is_wanted(lock) && !lock->holder;
	     attempt++)
		back_off(attempt);
	lock_take(lock);
}
