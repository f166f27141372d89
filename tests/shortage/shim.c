#include "shortage/shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define MOST_VARIABLES 64

void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *libc_realloc(void *block, size_t size) __asm__("__libc_realloc");
void *libc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void libc_free(void *block) __asm__("__libc_free");

static _Atomic long skipped_seconds;

/* Without a referee, no process has this number, and the call fails with ESRCH. */
static bool announce(enum shim_news news)
{
	int saved_errno = errno;
	long answer = syscall(SYS_SHIM, INT_MAX, news);

	if (answer < 0 && errno == ENOMEM)
		return false;
	skipped_seconds = answer < 0 ? 0 : answer;
	errno = saved_errno;
	return true;
}

EXPORTED int clock_gettime(clockid_t clock, struct timespec *time)
{
	static int (*_Atomic next)(clockid_t, struct timespec *);
	int result;

	if (!next)
		next = dlsym(RTLD_NEXT, "clock_gettime");
	result = next(clock, time);
	if (clock == CLOCK_MONOTONIC)
		time->tv_sec += skipped_seconds;
	return result;
}

static bool announce_block(const void *caller)
{
	Dl_info code;
	bool is_librdmacm = dladdr(caller, &code) && strstr(code.dli_fname, "/librdmacm.so");

	return announce(is_librdmacm ? SHIM_ALLOCATES_FOR_LIBRDMACM : SHIM_ALLOCATES);
}

EXPORTED void *malloc(size_t size)
{
	return announce_block(__builtin_return_address(0)) ? libc_malloc(size) : NULL;
}

EXPORTED void *calloc(size_t count, size_t size)
{
	return announce_block(__builtin_return_address(0)) ? libc_calloc(count, size) : NULL;
}

EXPORTED void *realloc(void *block, size_t size)
{
	return announce(block ? SHIM_RESIZES : SHIM_ALLOCATES) ? libc_realloc(block, size) : NULL;
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size)
{
	return announce(SHIM_ALLOCATES) ? libc_memalign(alignment, size) : NULL;
}

EXPORTED int posix_memalign(void **block, size_t alignment, size_t size)
{
	*block = aligned_alloc(alignment, size);
	return *block ? 0 : ENOMEM;
}

EXPORTED void free(void *block)
{
	if (block)
		announce(SHIM_FREES);
	libc_free(block);
}

/* The node is started without the environment that would have brought us along. */
EXPORTED int execve(const char *path, char *const arguments[], char *const variables[])
{
	char *more[MOST_VARIABLES + 2] = { "LD_PRELOAD=" SHIM };

	for (unsigned i = 0; i < MOST_VARIABLES && variables[i]; i++)
		more[1 + i] = variables[i];
	return (int)syscall(SYS_execve, path, arguments, more);
}

__attribute__((constructor)) static void start(void)
{
	/* libc would map an arena for each thread that happens to allocate. */
	mallopt(M_ARENA_MAX, 1);
	/* Now, since the dynamic linker keeps what it has mapped when it fails halfway. */
	dlopen("libisal.so.2", RTLD_NOW);
	if (!strcmp(program_invocation_short_name, "verbatim-node"))
		announce(SHIM_IS_IN_NODE);
}
