/*
 * RDS sockets inside a program. socket/socket.h says what one is made of.
 *
 * Like system calls, the functions that take a struct rds_call return a result or minus an errno,
 * and give EFAULT for a bad pointer. Sending and receiving take no lock of the process's and
 * allocate nothing, so they may be used after fork() and in signal handlers.
 */
#pragma once

#include "host/guard_signals.h"
#include "socket/request.h"

#include <verbatim/rds.h>

/* A socket's segment in this process: one of our own sockets, or one that we send to. */
struct mapping {
	_Atomic uint32_t references; /* at zero the struct is free, but stays readable */
	struct shared_socket *socket;
	struct board *board; /* for our own */
	/* A copy of the far end, or -1. The program may have closed it, hence its inode. */
	int bell;
	uint64_t bell_inode;
	_Atomic bool talks_to_node; /* its last message went that way */
	_Atomic bool found_nothing; /* at its last call that could not wait */
	_Atomic bool had_backlog;   /* its last receive left another message */
};

struct rds_call {
	int fd;
	int saved_errno;
	int error; /* why there is no mapping */
	struct mapping *mapping;
	struct shared_socket *socket;
	struct board *board;
};

/* mapping.c */

/* Leaves the descriptors open. @board_fd may be -1. NULL, with errno, on failure. */
struct mapping *mapping_open(int segment_fd, uint64_t offset, int board_fd);
/* A new reference to what @slot points to, or NULL. */
struct mapping *mapping_get(struct mapping *_Atomic *slot);
void mapping_put(struct mapping *mapping);
/* Keeps a copy of the descriptor, if the process can spare one. */
void mapping_keep_bell(struct mapping *mapping, int far_end);
/* The far end, or -1. */
int mapping_bell(const struct mapping *mapping);
/* Of a socket; otherwise 0. */
uint64_t socket_inode_of(int fd);

/* descriptors.c */

#define RDS_DESCRIPTORS (1 << 20)

enum descriptor_kind {
	DESCRIPTOR_UNKNOWN,
	DESCRIPTOR_PLAIN,
	DESCRIPTOR_SOCKET,
	DESCRIPTOR_EXPOSED_SOCKET, /* libc may close it without our seeing */
	DESCRIPTOR_CONFIG,
};

extern _Atomic uint8_t descriptor_kinds[RDS_DESCRIPTORS];

/* All that a call on another descriptor costs. */
static inline bool rds_may_own(int fd)
{
	return unlikely((unsigned)fd < RDS_DESCRIPTORS &&
			atomic_load_explicit(&descriptor_kinds[fd], memory_order_relaxed) !=
				DESCRIPTOR_PLAIN);
}

/* False if @fd is no RDS socket. Otherwise rds_leave() follows, and sets errno as libc would. */
bool rds_enter(int fd, struct rds_call *call);
/* For a caller whose other calls we may not see. If it is no RDS socket, call->error says so. */
void rds_enter_surely(int fd, struct rds_call *call);
ssize_t rds_leave(struct rds_call *call, ssize_t result);
/* After a wait, in which another thread may have closed it. */
bool rds_still_has_descriptor(const struct rds_call *call);
bool rds_is_config(int fd);

/* These keep errno. The first takes the reference. */
void rds_remember(int fd, struct mapping *mapping);
/* These numbers are about to be closed. */
void rds_forget(unsigned first, unsigned last);
/* The number has just been given to something that may be a socket. */
void rds_suspect(int fd);
void rds_duplicated(int from, int to);
/* stdio is about to get the descriptor. */
void rds_expose(int fd);

/* open.c */

static inline bool rds_is_family(int family, int type)
{
	return family == AF_RDS || (family == PF_INET_OFFLOAD &&
				    (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_DGRAM);
}

/* As socket(). */
int rds_open(int family, int type, int protocol);
/* The first descriptor of the parcel, whose others are closed. */
int take_lowest_number(struct fd_parcel *parcel, bool closes_on_exec);
/* A request to the socket's node. Explains a refusal that needs it, as the failure of @verb. */
int rds_ask(const struct rds_call *call, const char *verb, struct request *request,
	    struct answer *answer);
/* The same where the reply is all there is. */
int rds_tell(const struct rds_call *call, const char *verb, struct request *request);
/* Takes the error that is pending, which is ENETDOWN for good once the node has gone. */
int rds_take_error(const struct rds_call *call, const char *verb);
/* The last pending error that this thread has taken. */
extern THREAD_LOCAL int rds_taken_error;
/* Makes the descriptor unwritable if the send buffer is full. */
void rds_plug_if_full(const struct rds_call *call);
/* Brings the descriptor's readability up to date after news has been taken. */
void rds_settle(const struct rds_call *call);
void rds_have_node_ring(const struct rds_call *call, struct shared_socket *socket);

/* user.c: the program's memory. */

int user_copy(void *to, const void *from, size_t length);
/* The sum of the lengths. */
ssize_t user_length(const struct iovec *pieces, size_t count);
int user_gather(void *to, const struct iovec *pieces, size_t count, size_t length);
/* The same for the receiver to read, which may be far from this core. */
int user_gather_afar(void *to, const struct iovec *pieces, size_t count, size_t length);
int user_scatter(const struct iovec *pieces, size_t count, const void *from, size_t length);

/* names.c */

enum name_use {
	NAME_TO_BIND,
	NAME_TO_CONNECT,
	NAME_TO_SEND,
};

int name_from_user(const void *address, socklen_t length, enum name_use use, struct rds_name *name);
/* *@length is ours, and says how much room there is. */
int name_to_user(const struct rds_name *name, void *address, socklen_t *length);
int rds_bind(const struct rds_call *call, const struct sockaddr *address, socklen_t length);
int rds_connect(const struct rds_call *call, const struct sockaddr *address, socklen_t length);
int rds_get_name(const struct rds_call *call, bool of_peer, struct sockaddr *address,
		 socklen_t *length);

/* routes.c */

struct course {
	enum route route;
	struct mapping *destination; /* ROUTE_SOCKET: a reference */
	const struct board_peer *peer;
};

void route_find(const struct rds_call *call, const struct rds_name *name, struct course *way);
/* The process has closed its last socket. */
void routes_forget(void);
/* The node is dead. If its warden is too, its sockets do not see that while we hold far ends. */
void routes_hang_up(uint64_t node_id);

/* wait.c */

struct wait {
	bool (*is_over)(const void *context);
	const void *context;
	uint64_t timeout, deadline; /* the first is 0 for none, and the second until it is known */
	struct mapping *other;	    /* a further reference, to drop if the thread is cancelled */
	uint64_t napped;
};

/* Returns 0 if the wait is over or the spin is, and -EINTR for a signal. */
int wait_spinning(const struct rds_call *call, struct wait *wait);
/* These return 0, perhaps for no reason; -EINTR, -EBADF, or -ETIMEDOUT. */
int wait_in_lobby(const struct rds_call *call, struct wait *wait, struct lobby *lobby);
/* For what nothing announces. */
int wait_briefly(const struct rds_call *call, struct wait *wait);
/* Also -EAGAIN under O_NONBLOCK. */
int wait_for_bell(const struct rds_call *call, struct wait *wait);
/* Yields the core, if the node needs it for other hosts. */
void rds_give_way(const struct rds_call *call);
/* After a call that did not wait. A program that polls gives way. */
void rds_note_poll(const struct rds_call *call, bool has_failed);
bool rds_is_nonblocking(const struct rds_call *call);

/* send.c and receive.c. The struct msghdr is ours, and what it points to is the program's. */

ssize_t rds_send(const struct rds_call *call, const struct msghdr *message, int flags);
ssize_t rds_receive(const struct rds_call *call, struct msghdr *message, int flags);

/* messages.c: the other forms of those two. */

ssize_t rds_sendto(const struct rds_call *call, const void *data, size_t length, int flags,
		   const struct sockaddr *address, socklen_t address_length);
ssize_t rds_sendmsg(const struct rds_call *call, const struct msghdr *message, int flags);
int rds_sendmmsg(const struct rds_call *call, struct mmsghdr *messages, unsigned count, int flags);
ssize_t rds_writev(const struct rds_call *call, const struct iovec *pieces, int count);
ssize_t rds_recvfrom(const struct rds_call *call, void *data, size_t length, int flags,
		     struct sockaddr *address, socklen_t *address_length);
ssize_t rds_recvmsg(const struct rds_call *call, struct msghdr *message, int flags);
int rds_recvmmsg(const struct rds_call *call, struct mmsghdr *messages, unsigned count, int flags,
		 struct timespec *timeout);
ssize_t rds_readv(const struct rds_call *call, const struct iovec *pieces, int count);

/* options.c */

int rds_set_option(const struct rds_call *call, int level, int name, const void *value,
		   socklen_t length);
int rds_get_option(const struct rds_call *call, int level, int name, void *value,
		   socklen_t *length);
bool rds_knows_ioctl(unsigned long request);
int rds_ioctl(const struct rds_call *call, unsigned long request, void *argument);

/* files.c: /proc/driver/rds. These return as their libc namesakes. */

int rds_file_show(int fd, enum report_kind kind);
int rds_config_open(int flags);
ssize_t rds_config_read(int fd, const struct iovec *pieces, int count);
ssize_t rds_config_write(int fd, const struct iovec *pieces, int count);
