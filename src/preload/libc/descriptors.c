/* Calls that close and copy descriptors, and writes to those that stand for a kernel's files. */
#include "host/custody.h"
#include "host/next.h"
#include "host/process.h"
#include "host/system.h"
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

	if (unlikely(result < 0) && errno == EBADF)
		cm_file_outwait_close();
	return result;
}

static void let_go(int fd, bool is_channel)
{
	custody_forget(fd);
	if (unlikely(is_channel))
		cm_file_release(fd);
}

/* False, with errno, for a descriptor that as far as the program knows is not open. */
static bool prepare_to_close(int fd)
{
	if (custody_hides(fd)) {
		errno = EBADF;
		return false;
	}
	if (rds_may_own(fd))
		rds_forget(fd, fd);
	let_go(fd, unlikely(cm_file_was_opened) && cm_file_owns(fd));
	return true;
}

INTERPOSER FLAT int close(int fd)
{
	return prepare_to_close(fd) ? NEXT(close)(fd) : -1;
}

/* From this number on, a range has none of ours and can go in one call. */
static unsigned first_unguarded(unsigned first)
{
	return custody_is_here() ? MAX(first, custody_end()) : first;
}

static void close_each(unsigned first, unsigned end)
{
	UNDISTURBED_SCOPE;

	for (unsigned fd = first; fd < end; fd++)
		close((int)fd);
}

INTERPOSER int close_range(unsigned first, unsigned last, int flags)
{
	unsigned rest = first_unguarded(first);

	if (flags & CLOSE_RANGE_CLOEXEC || first > last)
		return NEXT(close_range)(first, last, flags);
	rds_forget(first, last);
	/* Even with nothing to close, this judges the flags and carries them out. */
	if (NEXT(close_range)(rest <= last ? rest : UINT_MAX, rest <= last ? last : UINT_MAX,
			      flags))
		return -1;
	close_each(first, rest <= last ? rest : last + 1);
	return 0;
}

INTERPOSER void closefrom(int first)
{
	unsigned rest = first_unguarded(MAX(first, 0));

	rds_forget(MAX(first, 0), UINT_MAX);
	NEXT(closefrom)((int)rest);
	close_each(MAX(first, 0), rest);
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

static COLD int refuse_to_replace(int fd)
{
	log_line("dup2(%d): EBUSY: the RDMA device uses that descriptor", fd);
	errno = EBUSY;
	return -1;
}

static int after_replacing(int from, int to, bool was_channel)
{
	if (to >= 0 && to != from)
		let_go(to, was_channel);
	return after_copy(from, to);
}

INTERPOSER int dup2(int from, int to)
{
	bool is_channel = cm_file_owns(to);

	return custody_hides(to) ? refuse_to_replace(to) :
				   after_replacing(from, NEXT(dup2)(from, to), is_channel);
}

INTERPOSER int dup3(int from, int to, int flags)
{
	bool is_channel = cm_file_owns(to);

	return custody_hides(to) ? refuse_to_replace(to) :
				   after_replacing(from, NEXT(dup3)(from, to, flags), is_channel);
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
	return number == SYS_dup || number == SYS_pidfd_getfd ||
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
#ifdef SYS_dup2
	if (number == SYS_dup2)
		return dup2((int)a[0], (int)a[1]);
#endif
	if (number == SYS_dup3)
		return dup3((int)a[0], (int)a[1], (int)a[2]);
	if (number == SYS_close_range)
		return close_range(a[0], a[1], (int)a[2]);
	if (number == SYS_close && !prepare_to_close((int)a[0]))
		return -1;
	result = NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (result >= 0 && gives_descriptor(number, a[1]))
		rds_suspect((int)result);
	return result;
}
