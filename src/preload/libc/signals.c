/* Every way in libc to set a handler or a signal mask. host/guard_signals.h has the plan. */
#undef _FORTIFY_SOURCE /* it renames siglongjmp() */

#include "host/guard_signals.h"
#include "host/next.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <ucontext.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

INTERPOSER int sigaction(int number, const struct sigaction *action, struct sigaction *previous)
{
	if (guard_uses_signal(number))
		return guard_sigaction(number, action, previous);
	return NEXT(sigaction)(number, action, previous);
}
INTERPOSER_TWIN(__sigaction, sigaction);

static sighandler_t set_handler(int number, sighandler_t handler, unsigned flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = (int)flags }, previous;

	if (handler == SIG_ERR) {
		errno = EINVAL;
		return SIG_ERR;
	}
	return guard_sigaction(number, &action, &previous) ? SIG_ERR : previous.sa_handler;
}

INTERPOSER sighandler_t signal(int number, sighandler_t handler)
{
	if (guard_uses_signal(number))
		return set_handler(number, handler, SA_RESTART);
	return NEXT(signal)(number, handler);
}
INTERPOSER_TWIN(bsd_signal, signal);
INTERPOSER_TWIN(ssignal, signal);

INTERPOSER sighandler_t sysv_signal(int number, sighandler_t handler)
{
	if (guard_uses_signal(number))
		return set_handler(number, handler, SA_RESETHAND | SA_NODEFER);
	return NEXT(sysv_signal)(number, handler);
}
INTERPOSER_TWIN(__sysv_signal, sysv_signal);

INTERPOSER int sigignore(int number)
{
	if (guard_uses_signal(number))
		return set_handler(number, SIG_IGN, 0) == SIG_ERR ? -1 : 0;
	return NEXT(sigignore)(number);
}

/* The program is about to read or change its mask, in a way that may block one of our signals. */
static void before_any_mask(void)
{
	guard_return_signals();
	guard_thread_is_ready = false;
}

/* Two calls of sigismember() would add a twentieth to the system call. */
static bool holds_our_signals(const sigset_t *set)
{
	return set->__val[0] & (1UL << (SIGSEGV - 1) | 1UL << (SIGBUS - 1));
}

/* The same where we can see the set: most leave our signals alone, and cost nothing later. */
static inline void before_mask(int how, const sigset_t *set)
{
	guard_return_signals();
	if (set && how != SIG_UNBLOCK && holds_our_signals(set))
		guard_thread_is_ready = false;
}

INTERPOSER int pthread_sigmask(int how, const sigset_t *set, sigset_t *previous)
{
	before_mask(how, set);
	return NEXT(pthread_sigmask)(how, set, previous);
}

INTERPOSER int sigprocmask(int how, const sigset_t *set, sigset_t *previous)
{
	before_mask(how, set);
	return NEXT(sigprocmask)(how, set, previous);
}

#define INTERPOSE_OLD_MASK_CALL(function)        \
	INTERPOSER int function(int argument)    \
	{                                        \
		before_any_mask();               \
		return NEXT(function)(argument); \
	}

INTERPOSE_OLD_MASK_CALL(sigblock)
INTERPOSE_OLD_MASK_CALL(sigsetmask)
INTERPOSE_OLD_MASK_CALL(sighold)
INTERPOSE_OLD_MASK_CALL(sigrelse)

INTERPOSER sighandler_t sigset(int number, sighandler_t handler)
{
	struct sigaction previous;
	sigset_t just_this, mask;

	if (!guard_uses_signal(number))
		return NEXT(sigset)(number, handler);
	guard_sigaction(number,
			handler == SIG_HOLD ? NULL : &(struct sigaction){ .sa_handler = handler },
			&previous);
	sigemptyset(&just_this);
	sigaddset(&just_this, number);
	pthread_sigmask(handler == SIG_HOLD ? SIG_BLOCK : SIG_UNBLOCK, &just_this, &mask);
	return sigismember(&mask, number) ? SIG_HOLD : previous.sa_handler;
}

/* The new thread inherits the mask. */
INTERPOSER int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
			      void *(*start)(void *), void *argument)
{
	guard_return_signals();
	return NEXT(pthread_create)(thread, attributes, start, argument);
}

/* The rest restore a saved mask. */

INTERPOSER int setcontext(const ucontext_t *context)
{
	before_mask(SIG_SETMASK, &context->uc_sigmask);
	return NEXT(setcontext)(context);
}

INTERPOSER int swapcontext(ucontext_t *saved, const ucontext_t *context)
{
	before_mask(SIG_SETMASK, &context->uc_sigmask);
	return NEXT(swapcontext)(saved, context);
}

#define INTERPOSE_JUMP(function)                               \
	INTERPOSER void function(sigjmp_buf target, int value) \
	{                                                      \
		if (target->__mask_was_saved)                  \
			before_any_mask();                     \
		NEXT(function)(target, value);                 \
		__builtin_unreachable();                       \
	}

void __longjmp_chk(sigjmp_buf target, int value);

INTERPOSE_JUMP(siglongjmp)
INTERPOSE_JUMP(__longjmp_chk)
