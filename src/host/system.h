/* Asking the OS for things in a process that is not ours. */
#pragma once

#include "base/refusal.h"

#include <pthread.h>
#include <string.h>

struct undisturbed {
	int error, cancel_state;
};

struct undisturbed undisturbed_begin(void);
void undisturbed_end(const struct undisturbed *saved);

/* Until the scope ends, the thread cannot be cancelled; then errno is put back. */
#define UNDISTURBED_SCOPE                                                                  \
	struct undisturbed undisturbed __attribute__((cleanup(undisturbed_end), unused)) = \
		undisturbed_begin()

/* Refuses with the errno of the system call that has just failed at @task. */
int refuse_errno(struct refusal *why, const char *task) COLD;

/* Starts a thread that takes none of the program's signals. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
		 struct refusal *why);

/* The beginning of a file in /proc as one line, with spaces between its strings, or "". */
const char *read_words(const char *path, char *text, size_t size);

uint64_t host_now(void);
void sleep_for(uint64_t nanoseconds);

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#else
	__asm__ volatile("yield");
#endif
}

static inline void prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
	/* The compiler uses this only if told of a recent processor. Older ones ignore it. */
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

/*
 * For a new descriptor that will stay open, or -1. A daemon that has closed its standard streams is
 * about to put others in their place, so this moves it above them if it can.
 */
int above_stdio(int fd);
