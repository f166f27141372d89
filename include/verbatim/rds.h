/*
 * Reliable Datagram Sockets, for programs that link to libverbatim: -lverbatim.
 *
 * Such a program needs no `verbatim run`, and takes its options from the VERBATIM_* variables. The
 * constants and control messages are those of <linux/rds.h>. All functions are thread-safe, and
 * fail by returning -1, or NULL, with errno.
 */
#ifndef VERBATIM_RDS_H
#define VERBATIM_RDS_H

#include <linux/rds.h>
#include <stdint.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* With SOCK_DGRAM: an RDS socket that never blocks in a send, and receives as UDP does. */
#ifndef PF_INET_OFFLOAD
#define PF_INET_OFFLOAD 0x26
#endif

/*
 * The socket calls. They are the same as libc's names are when libverbatim comes before libc, and
 * work also when it does not, as after dlopen(). The descriptor can be polled. Any other descriptor
 * gives ENOTSOCK.
 */
int verbatim_rds_socket(int family, int type, int protocol);
int verbatim_rds_close(int fd);
int verbatim_rds_bind(int fd, const struct sockaddr *address, socklen_t length);
int verbatim_rds_connect(int fd, const struct sockaddr *address, socklen_t length);
int verbatim_rds_getsockname(int fd, struct sockaddr *address, socklen_t *length);
int verbatim_rds_getpeername(int fd, struct sockaddr *address, socklen_t *length);
int verbatim_rds_setsockopt(int fd, int level, int name, const void *value, socklen_t length);
int verbatim_rds_getsockopt(int fd, int level, int name, void *value, socklen_t *length);
int verbatim_rds_ioctl(int fd, unsigned long request, void *argument);
ssize_t verbatim_rds_sendto(int fd, const void *data, size_t length, int flags,
			    const struct sockaddr *address, socklen_t address_length);
ssize_t verbatim_rds_sendmsg(int fd, const struct msghdr *message, int flags);
ssize_t verbatim_rds_recvfrom(int fd, void *data, size_t length, int flags,
			      struct sockaddr *address, socklen_t *address_length);
ssize_t verbatim_rds_recvmsg(int fd, struct msghdr *message, int flags);

/*
 * Asynchronous I/O. A queue takes sends and receives for any number of sockets, carries them out
 * without the program's help, and holds their completions. A child of fork() makes its own.
 */
struct verbatim_rds_queue;

struct verbatim_rds_completion {
	uint64_t token;
	/* What sendmsg() or recvmsg() would have returned, or minus the errno. */
	int64_t result;
};

/* Operations that have been submitted and not yet reaped. One more gives EAGAIN. */
#define VERBATIM_RDS_QUEUE_DEPTH 65536

struct verbatim_rds_queue *verbatim_rds_queue_create(void);
/* Drops what has not completed. No other thread may be using the queue. */
void verbatim_rds_queue_destroy(struct verbatim_rds_queue *queue);
/* Readable just while there are completions. It is the queue's: poll it, and do nothing else. */
int verbatim_rds_queue_fd(const struct verbatim_rds_queue *queue);

/*
 * @message, and all that it points to, is the queue's until the completion has been reaped.
 *
 * A send waits out a full buffer and a stalled port, and completes once it has been accepted, which
 * promises delivery. Those from one socket to one destination keep their order, and hold up no
 * others. A socket's receives are filled in order. Waiting operations keep their socket open.
 */
int verbatim_rds_submit_send(struct verbatim_rds_queue *queue, int fd, const struct msghdr *message,
			     int flags, uint64_t token);
int verbatim_rds_submit_recv(struct verbatim_rds_queue *queue, int fd, struct msghdr *message,
			     int flags, uint64_t token);
/* Completes the socket's waiting operations with -ECANCELED, and returns how many there were. */
int verbatim_rds_cancel(struct verbatim_rds_queue *queue, int fd);
/* Takes up to @count completions, oldest first, and returns how many. Never waits. */
int verbatim_rds_reap(struct verbatim_rds_queue *queue, struct verbatim_rds_completion *completions,
		      int count);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
