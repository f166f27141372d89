/*
 * /dev/infiniband/rdma_cm, as the stock librdmacm uses it: each open() is an event channel, and
 * each write() a command. These are for the libc interposers; the descriptor itself is a socket, so
 * poll(), epoll and fcntl() need none.
 */
#pragma once

#include "base/base.h"

#include <sys/types.h>

#define CM_FILE_PATH "/dev/infiniband/rdma_cm"

/* Until then, write() and close() need not ask about their descriptor. */
extern _Atomic bool cm_file_was_opened;

/* As open(): a descriptor, or -1 with errno. */
int cm_file_open(int flags);

/*
 * Whether @fd is a channel, for which the fstat() family must report a character device. Two loads
 * for other descriptors; a channel's is checked against its inode, so a number that was reused
 * unseen is not mistaken for it. Async-signal-safe, keeps errno, and calls nothing interposed.
 */
bool cm_file_owns(int fd);

/* For a descriptor that cm_file_owns(). Stands in for the real call. */
ssize_t cm_file_write(int fd, const void *command, size_t length);
/* Ends the channel of one that the program closes or replaces, after custody_forget(). */
void cm_file_release(int fd);
/*
 * Before a write() fails with EBADF. rping, for one, closes its channel while its event thread is
 * between two calls, and returns from main(). That thread must not be the first to call exit().
 */
void cm_file_outwait_close(void);
