#include "sick_socket.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic int failure, failures_left;

void sick_socket_fail(int error, int times)
{
	failure = error;
	failures_left = times;
}

int sick_socket_failures_left(void)
{
	return failures_left;
}

/* The link sends by this function, and the program's comes before the C library's. */
__attribute__((visibility("default"), no_sanitize("address"))) long syscall(long number, ...)
{
	static long (*_Atomic real)(long number, ...);
	va_list list;
	long at[6];

	if ((number == SYS_sendto || number == SYS_sendmsg || number == SYS_sendmmsg) &&
	    failures_left > 0) {
		failures_left--;
		errno = failure;
		return -1;
	}
	va_start(list, number);
	for (int i = 0; i < 6; i++)
		at[i] = va_arg(list, long);
	va_end(list);
	if (!real)
		real = dlsym(RTLD_NEXT, "syscall");
	return real(number, at[0], at[1], at[2], at[3], at[4], at[5]);
}
