/* For the functions that stand in for libc's. */
#pragma once

#include "preload/rds/rds.h"

#include <stdarg.h>

/* If @fd is an RDS socket, returns what the expression makes of `call`. */
#define RETURN_IF_RDS(fd, ...)                                                             \
	do {                                                                               \
		struct rds_call call;                                                      \
		if (rds_may_own(fd) && rds_enter(fd, &call))                               \
			return rds_leave(&call, call.error ? -call.error : (__VA_ARGS__)); \
	} while (0)

/* The same for a cancellation point, which it has to be also where it never blocks. */
#define TRANSFER_IF_RDS(fd, ...)                        \
	do {                                            \
		if (rds_may_own(fd)) {                  \
			pthread_testcancel();           \
			RETURN_IF_RDS(fd, __VA_ARGS__); \
		}                                       \
	} while (0)

/* The one optional argument of ioctl(), which is in a register whatever its type. */
#define ARGUMENT_AFTER(last)                              \
	({                                                \
		va_list arguments_;                       \
		va_start(arguments_, last);               \
		void *next_ = va_arg(arguments_, void *); \
		va_end(arguments_);                       \
		next_;                                    \
	})
