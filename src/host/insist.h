/* System calls that have nobody to fail to, and whose loss would leave somebody asleep for ever. */
#pragma once

#include "host/system.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INSISTENCE_MILLISECONDS 1000

static inline bool outwait_full_kernel(unsigned tries)
{
	if ((errno != ENOBUFS && errno != ENOMEM && errno != ENOSPC) ||
	    tries == INSISTENCE_MILLISECONDS)
		return false;
	sleep_for(MILLISECOND);
	return true;
}

/* Repeats @call for a while if the kernel has no room for it. */
#define INSIST(call)                                                                              \
	({                                                                                        \
		ssize_t result_;                                                                  \
		for (unsigned tries_ = 0; (result_ = (call)) < 0 && outwait_full_kernel(tries_);) \
			tries_++;                                                                 \
		result_;                                                                          \
	})

/* False if the socket is full or closed. Raw, since the library interposes send() for RDS. */
static inline bool send_wake_up(int socket)
{
	return INSIST(syscall(SYS_sendto, socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0)) ==
	       1;
}
