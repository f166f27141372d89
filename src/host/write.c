/* The system calls are raw, for this library stands in for libc's. */
#include "host/write.h"

#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BIT_OF(number) (UINT64_C(1) << ((number)-1))

ssize_t write_without_signal(int fd, const struct iovec *parts, size_t count)
{
	const uint64_t both = BIT_OF(SIGPIPE) | BIT_OF(SIGXFSZ);
	const struct timespec no_wait = { 0 };
	uint64_t mask, pending;
	ssize_t written;

	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &both, &mask, sizeof(mask));
	syscall(SYS_rt_sigpending, &pending, sizeof(pending));
	do
		written = syscall(SYS_writev, fd, parts, count);
	while (written < 0 && errno == EINTR);

	int error = errno;
	uint64_t raised = BIT_OF(error == EPIPE ? SIGPIPE : SIGXFSZ);

	if (written < 0 && (error == EPIPE || error == EFBIG) && !(pending & raised))
		syscall(SYS_rt_sigtimedwait, &raised, NULL, &no_wait, sizeof(raised));
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
	errno = error;
	return written;
}
