/*
 * The shim turns what the allocator is asked into a system call, so that the referee hears of both
 * in one way. It uses one that does nothing and that nobody else here makes. The answer is the
 * number of seconds that the shim is to add to the monotonic clock.
 */
#pragma once

#include <sys/syscall.h>

#define SYS_SHIM SYS_getsid

/* Its second argument. The first two can be refused. */
enum shim_news {
	SHIM_ALLOCATES,
	SHIM_RESIZES,
	SHIM_ALLOCATES_FOR_LIBRDMACM, /* which deadlocks or crashes if some of its own fail */
	SHIM_FREES,
	SHIM_IS_IN_NODE,
};
