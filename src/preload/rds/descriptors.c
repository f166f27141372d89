/*
 * Which descriptors are RDS sockets.
 *
 * The kernel is asked once for each number, when the program first uses it, and that finds the
 * sockets that came through exec(). A plain number stays plain when it is closed and reused, since
 * a socket can only come to it through a call that we see: socket(), dup() and its kin, or
 * recvmsg(). Forgetting is always safe, as it only makes us ask again.
 */
#include "host/custody.h"
#include "host/guard.h"
#include "host/system.h"
#include "preload/rds/rds.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

_Atomic uint8_t descriptor_kinds[RDS_DESCRIPTORS];
static struct mapping *_Atomic sockets[RDS_DESCRIPTORS];
static _Atomic unsigned socket_count, highest;

static bool is_socket(enum descriptor_kind kind)
{
	return kind == DESCRIPTOR_SOCKET || kind == DESCRIPTOR_EXPOSED_SOCKET;
}

static void replace(int fd, struct mapping *mapping)
{
	struct mapping *old = atomic_exchange(&sockets[fd], mapping);

	socket_count += mapping != NULL;
	if (!old)
		return;
	mapping_put(old);
	if (!--socket_count)
		routes_forget();
}

static void set_kind(int fd, enum descriptor_kind kind, struct mapping *mapping)
{
	int saved_errno = errno;

	if (!custody_is_here()) {
		descriptor_kinds[fd] = DESCRIPTOR_UNKNOWN;
		if (mapping)
			mapping_put(mapping);
	} else {
		for (unsigned top = highest; kind != DESCRIPTOR_PLAIN && top < (unsigned)fd;)
			atomic_compare_exchange_weak(&highest, &top, fd);
		if (mapping || sockets[fd])
			replace(fd, mapping);
		descriptor_kinds[fd] = kind;
	}
	errno = saved_errno;
}

/* daemon(), fclose() and others replace or close the standard three from inside libc. */
void rds_remember(int fd, struct mapping *mapping)
{
	set_kind(fd, fd <= STDERR_FILENO ? DESCRIPTOR_EXPOSED_SOCKET : DESCRIPTOR_SOCKET, mapping);
}

void rds_forget(unsigned first, unsigned last)
{
	unsigned top = highest;

	for (unsigned fd = first; fd <= MIN(last, top); fd++) {
		if (descriptor_kinds[fd] > DESCRIPTOR_PLAIN || sockets[fd])
			set_kind(fd, DESCRIPTOR_UNKNOWN, NULL);
	}
}

void rds_suspect(int fd)
{
	if ((unsigned)fd < RDS_DESCRIPTORS)
		descriptor_kinds[fd] = DESCRIPTOR_UNKNOWN;
}

static bool has_prefix(const struct sockaddr_un *name, const char *prefix)
{
	return !name->sun_path[0] && !strncmp(name->sun_path + 1, prefix, strlen(prefix));
}

/* Anybody can choose a name. Root's node counts, for a program that has since dropped root. */
static enum descriptor_kind ask_kernel(int fd)
{
	struct sockaddr_un name = { 0 };
	struct ucred node;

	if (!socket_inode_of(fd) ||
	    syscall(SYS_getpeername, fd, &name, &(socklen_t){ sizeof(name) }) ||
	    name.sun_family != AF_UNIX)
		return DESCRIPTOR_PLAIN;

	enum descriptor_kind kind = has_prefix(&name, SOCKET_NAME_PREFIX) ? DESCRIPTOR_SOCKET :
				    has_prefix(&name, CONFIG_NAME_PREFIX) ? DESCRIPTOR_CONFIG :
									    DESCRIPTOR_PLAIN;

	if (kind == DESCRIPTOR_PLAIN || syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &node,
						&(socklen_t){ sizeof(node) }))
		return DESCRIPTOR_PLAIN;
	return !node.uid || node.uid == geteuid() ? kind : DESCRIPTOR_PLAIN;
}

/* A socket stays unknown until it has been mapped. */
static COLD enum descriptor_kind identify(int fd)
{
	int saved_errno = errno;
	enum descriptor_kind kind = ask_kernel(fd);

	if (kind != DESCRIPTOR_SOCKET)
		set_kind(fd, kind, NULL);
	errno = saved_errno;
	return kind;
}

static COLD void attach(struct rds_call *call)
{
	UNDISTURBED_SCOPE;
	struct mapping *mapping = mapping_get(&sockets[call->fd]);
	struct answer answer;

	if (mapping && mapping->socket->inode != socket_inode_of(call->fd)) {
		mapping_put(mapping);
		mapping = NULL;
	}
	if (!mapping) {
		guard_install();
		call->error = -rds_ask(call, "an inherited socket",
				       &(struct request){ .kind = REQUEST_ATTACH }, &answer);
		if (call->error)
			return;
		mapping = mapping_open(answer.parcel.fds[0], answer.reply.segment_offset,
				       answer.parcel.fds[1]);
		call->error = mapping ? 0 : errno;
		parcel_close(&answer.parcel);
		if (!mapping)
			return;
	}
	*call = (struct rds_call){ call->fd, call->saved_errno, 0,
				   mapping,  mapping->socket,	mapping->board };
	mapping->references++;
	rds_remember(call->fd, mapping);
	rds_plug_if_full(call);
}

bool rds_enter(int fd, struct rds_call *call)
{
	enum descriptor_kind kind = descriptor_kinds[fd];
	struct mapping *mapping = is_socket(kind) ? mapping_get(&sockets[fd]) : NULL;

	*call = (struct rds_call){ fd, errno };
	if (likely(mapping)) {
		/* If the node has seen it closed, it was, by a way that we do not watch. */
		if (likely(!mapping->socket->is_closed &&
			   (kind == DESCRIPTOR_SOCKET ||
			    mapping->socket->inode == socket_inode_of(fd)))) {
			call->mapping = mapping;
			call->socket = mapping->socket;
			call->board = mapping->board;
			return true;
		}
		mapping_put(mapping);
		errno = call->saved_errno;
	}
	if (identify(fd) != DESCRIPTOR_SOCKET)
		return false;
	attach(call);
	return true;
}

void rds_enter_surely(int fd, struct rds_call *call)
{
	if ((unsigned)fd >= RDS_DESCRIPTORS)
		*call = (struct rds_call){ fd, errno, EBADF };
	else if (!rds_enter(fd, call))
		call->error = syscall(SYS_fcntl, fd, F_GETFD) < 0 ? EBADF : ENOTSOCK;
}

ssize_t rds_leave(struct rds_call *call, ssize_t result)
{
	if (likely(call->mapping))
		mapping_put(call->mapping);
	errno = result < 0 ? (int)-result : call->saved_errno;
	return result < 0 ? -1 : result;
}

bool rds_still_has_descriptor(const struct rds_call *call)
{
	return (descriptor_kinds[call->fd] == DESCRIPTOR_SOCKET &&
		sockets[call->fd] == call->mapping) ||
	       socket_inode_of(call->fd) == call->socket->inode;
}

/* Just after rds_enter() has declined, which has asked the kernel. */
bool rds_is_config(int fd)
{
	return descriptor_kinds[fd] == DESCRIPTOR_CONFIG;
}

void rds_duplicated(int from, int to)
{
	if ((unsigned)to >= RDS_DESCRIPTORS || to == from)
		return;
	if (rds_may_own(from) && descriptor_kinds[from] == DESCRIPTOR_UNKNOWN)
		identify(from);
	if (!rds_may_own(from)) {
		rds_forget(to, to);
		return;
	}

	struct mapping *mapping =
		descriptor_kinds[from] == DESCRIPTOR_SOCKET ? mapping_get(&sockets[from]) : NULL;

	if (mapping)
		rds_remember(to, mapping);
	else
		rds_suspect(to);
}

void rds_expose(int fd)
{
	struct rds_call call;

	if (!rds_may_own(fd) || !rds_enter(fd, &call))
		return;
	if (descriptor_kinds[fd] == DESCRIPTOR_SOCKET)
		descriptor_kinds[fd] = DESCRIPTOR_EXPOSED_SOCKET;
	rds_leave(&call, 0);
}
