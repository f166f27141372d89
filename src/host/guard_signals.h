/*
 * SIGSEGV and SIGBUS, shared with a program that believes it has them to itself.
 *
 * Dispositions: once our handler is installed it stays, and the program's is kept here.
 *
 * Masks: a fault kills a thread that has the signal blocked, whatever the handler. So before its
 * first guarded access a thread borrows the two signals, which is to unblock them and remember
 * which were blocked, and it gives them back whenever the program uses its mask. A thread that
 * makes no guarded access is never touched.
 */
#pragma once

#include "base/base.h"

#include <signal.h>

/* Initial-exec, so that using it neither allocates nor calls the dynamic linker. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

static inline bool guard_uses_signal(int number)
{
	return number == SIGSEGV || number == SIGBUS;
}

/* Installs the handler. It asks @recover about each fault first, and chains if that declines. */
void guard_take_signals(bool (*recover)(int number, ucontext_t *context));

/* sigaction() as the program sees it, for one of the two signals. */
int guard_sigaction(int number, const struct sigaction *action, struct sigaction *previous);

/* Whether this thread is known to have both signals unblocked. */
extern THREAD_LOCAL bool guard_thread_is_ready;
/* A bit for each signal that the program has blocked in this thread, and we have unblocked. */
extern THREAD_LOCAL unsigned guard_borrowed_signals;

void guard_borrow_signals(void);
void guard_block_borrowed_signals(void);

/* Makes this thread's mask what the program set. */
static inline void guard_return_signals(void)
{
	if (unlikely(guard_borrowed_signals))
		guard_block_borrowed_signals();
}
