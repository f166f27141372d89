/* Calls that close and copy descriptors, and writes to those that stand for a kernel's files. */
#include "host/host.h"
#include "host/next.h"
#include "preload/cm/device_file.h"
#include "preload/rds/hook.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

INTERPOSER ssize_t write(int fd, const void *data, size_t length)
{
	TRANSFER_IF_RDS(fd, rds_writev(&call, &(struct iovec){ (void *)data, length }, 1));
	if (rds_may_own(fd) && rds_is_config(fd))
		return rds_config_write(fd, &(struct iovec){ (void *)data, length }, 1);
	if (!cm_file_was_opened)
		return NEXT(write)(fd, data, length);

	ssize_t result =
		cm_file_owns(fd) ? cm_file_write(fd, data, length) : NEXT(write)(fd, data, length);

	/* rping, for one, closes its event channel under a thread and returns from main(). */
	if (unlikely(result < 0) && errno == EBADF)
		host_outwait_exit();
	return result;
}

INTERPOSER int close(int fd)
{
	if (rds_may_own(fd))
		rds_forget(fd, fd);
	if (unlikely(cm_file_was_opened) && cm_file_owns(fd))
		return cm_file_close(fd);
	return NEXT(close)(fd);
}

INTERPOSER int close_range(unsigned first, unsigned last, int flags)
{
	if (!(flags & CLOSE_RANGE_CLOEXEC))
		rds_forget(first, last);
	return NEXT(close_range)(first, last, flags);
}

INTERPOSER void closefrom(int first)
{
	rds_forget(MAX(first, 0), UINT_MAX);
	NEXT(closefrom)(first);
}

static int after_copy(int from, int to)
{
	if (to >= 0)
		rds_duplicated(from, to);
	return to;
}

INTERPOSER int dup(int fd)
{
	return after_copy(fd, NEXT(dup)(fd));
}

INTERPOSER int dup2(int from, int to)
{
	return after_copy(from, NEXT(dup2)(from, to));
}

INTERPOSER int dup3(int from, int to, int flags)
{
	return after_copy(from, NEXT(dup3)(from, to, flags));
}

static bool copies(long command)
{
	return (int)command == F_DUPFD || (int)command == F_DUPFD_CLOEXEC;
}

/* The third argument is in a register whatever its type, and va_start() forbids a tail call. */
int control_file(int fd, int command, void *argument) __asm__("fcntl");

INTERPOSER int control_file(int fd, int command, void *argument)
{
	if (unlikely(copies(command)))
		return after_copy(fd, NEXT(fcntl)(fd, command, argument));
	return NEXT(fcntl)(fd, command, argument);
}
INTERPOSER_TWIN(fcntl64, fcntl);

INTERPOSER FILE *fdopen(int fd, const char *mode)
{
	rds_expose(fd);
	return NEXT(fdopen)(fd, mode);
}

int pidfd_getfd(int pid_fd, int fd, unsigned flags);

INTERPOSER int pidfd_getfd(int pid_fd, int fd, unsigned flags)
{
	return (int)syscall(SYS_pidfd_getfd, pid_fd, fd, flags);
}

static bool gives_descriptor(long number, long second)
{
#ifdef SYS_dup2
	if (number == SYS_dup2)
		return true;
#endif
	return number == SYS_dup || number == SYS_dup3 || number == SYS_pidfd_getfd ||
	       (number == SYS_fcntl && copies(second));
}

/* libuv, for one, closes its descriptors this way. Like libc's, it reads six arguments anyway. */
INTERPOSER __attribute__((no_sanitize("address"))) long syscall(long number, ...)
{
	va_list arguments;
	long a[6], result;

	va_start(arguments, number);
	for (size_t i = 0; i < ARRAY_SIZE(a); i++)
		a[i] = va_arg(arguments, long);
	va_end(arguments);
	if (number == SYS_close || number == SYS_close_range)
		rds_forget(a[0], number == SYS_close ? a[0] : a[1]);
	result = NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (result >= 0 && gives_descriptor(number, a[1]))
		rds_suspect((int)result);
	return result;
}
