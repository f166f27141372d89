/* The calls that an RDS socket answers. Any other descriptor costs them one look at a table. */
#undef _FORTIFY_SOURCE /* it defines read() and recv() */

#include "host/next.h"
#include "preload/rds/hook.h"
#include "preload/sysfs/netlink.h"

#include <linux/netlink.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

/* With _GNU_SOURCE, socket addresses are passed as transparent unions. */
#define ADDRESS(argument) ((argument).__sockaddr__)

INTERPOSER int socket(int family, int type, int protocol)
{
	if (unlikely(rds_is_family(family, type)))
		return rds_open(family, type, protocol);
	if (family == AF_NETLINK && protocol == NETLINK_RDMA)
		return netlink_open(type);
	return NEXT(socket)(family, type, protocol);
}

INTERPOSER int socketpair(int family, int type, int protocol, int fds[2])
{
	if (unlikely(rds_is_family(family, type))) {
		errno = EOPNOTSUPP;
		return -1;
	}
	return NEXT(socketpair)(family, type, protocol, fds);
}

INTERPOSER int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	RETURN_IF_RDS(fd, rds_bind(&call, ADDRESS(address), length));
	return NEXT(bind)(fd, address, length);
}

INTERPOSER int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
	RETURN_IF_RDS(fd, rds_connect(&call, ADDRESS(address), length));
	return NEXT(connect)(fd, address, length);
}

INTERPOSER int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	RETURN_IF_RDS(fd, rds_get_name(&call, false, ADDRESS(address), length));
	return NEXT(getsockname)(fd, address, length);
}

INTERPOSER int getpeername(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	RETURN_IF_RDS(fd, rds_get_name(&call, true, ADDRESS(address), length));
	return NEXT(getpeername)(fd, address, length);
}

INTERPOSER int listen(int fd, int backlog)
{
	RETURN_IF_RDS(fd, -EOPNOTSUPP);
	return NEXT(listen)(fd, backlog);
}

INTERPOSER int accept(int fd, __SOCKADDR_ARG address, socklen_t *length)
{
	RETURN_IF_RDS(fd, -EOPNOTSUPP);
	return NEXT(accept)(fd, address, length);
}

INTERPOSER int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
	RETURN_IF_RDS(fd, -EOPNOTSUPP);
	return NEXT(accept4)(fd, address, length, flags);
}

INTERPOSER int shutdown(int fd, int how)
{
	RETURN_IF_RDS(fd, -EOPNOTSUPP);
	return NEXT(shutdown)(fd, how);
}

INTERPOSER int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	RETURN_IF_RDS(fd, rds_set_option(&call, level, name, value, length));
	return NEXT(setsockopt)(fd, level, name, value, length);
}

INTERPOSER int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
	RETURN_IF_RDS(fd, rds_get_option(&call, level, name, value, length));
	return NEXT(getsockopt)(fd, level, name, value, length);
}

INTERPOSER int ioctl(int fd, unsigned long request, ...)
{
	void *argument = ARGUMENT_AFTER(request);

	if (rds_knows_ioctl(request))
		RETURN_IF_RDS(fd, rds_ioctl(&call, request, argument));
	return NEXT(ioctl)(fd, request, argument);
}

/* An edge for each message needs a byte for each message. */
INTERPOSER int epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
	int result = NEXT(epoll_ctl)(epoll_fd, operation, fd, event);
	struct rds_call call;

	if (!result && operation != EPOLL_CTL_DEL && event->events & EPOLLET && rds_may_own(fd) &&
	    rds_enter(fd, &call)) {
		if (call.socket && event->events & EPOLLIN)
			call.socket->is_edge_triggered = true;
		rds_leave(&call, 0);
	}
	return result;
}

INTERPOSER ssize_t send(int fd, const void *data, size_t length, int flags)
{
	TRANSFER_IF_RDS(fd, rds_sendto(&call, data, length, flags, NULL, 0));
	return NEXT(send)(fd, data, length, flags);
}

INTERPOSER ssize_t sendto(int fd, const void *data, size_t length, int flags,
			  __CONST_SOCKADDR_ARG address, socklen_t address_size)
{
	TRANSFER_IF_RDS(fd, rds_sendto(&call, data, length, flags, ADDRESS(address), address_size));
	if (unlikely(address_size == sizeof(struct sockaddr_nl) && netlink_owns(fd)))
		return netlink_answer(fd, data, length);
	return NEXT(sendto)(fd, data, length, flags, address, address_size);
}

INTERPOSER ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	TRANSFER_IF_RDS(fd, rds_sendmsg(&call, message, flags));
	return NEXT(sendmsg)(fd, message, flags);
}

INTERPOSER int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
	TRANSFER_IF_RDS(fd, rds_sendmmsg(&call, messages, count, flags));
	return NEXT(sendmmsg)(fd, messages, count, flags);
}

INTERPOSER ssize_t writev(int fd, const struct iovec *pieces, int count)
{
	TRANSFER_IF_RDS(fd, rds_writev(&call, pieces, count));
	if (rds_may_own(fd) && rds_is_config(fd))
		return rds_config_write(fd, pieces, count);
	return NEXT(writev)(fd, pieces, count);
}

INTERPOSER ssize_t read(int fd, void *data, size_t length)
{
	TRANSFER_IF_RDS(fd, rds_readv(&call, &(struct iovec){ data, length }, 1));
	if (rds_may_own(fd) && rds_is_config(fd))
		return rds_config_read(fd, &(struct iovec){ data, length }, 1);
	return NEXT(read)(fd, data, length);
}

INTERPOSER ssize_t readv(int fd, const struct iovec *pieces, int count)
{
	TRANSFER_IF_RDS(fd, rds_readv(&call, pieces, count));
	if (rds_may_own(fd) && rds_is_config(fd))
		return rds_config_read(fd, pieces, count);
	return NEXT(readv)(fd, pieces, count);
}

INTERPOSER ssize_t recv(int fd, void *data, size_t length, int flags)
{
	TRANSFER_IF_RDS(fd, rds_recvfrom(&call, data, length, flags, NULL, NULL));
	return NEXT(recv)(fd, data, length, flags);
}

INTERPOSER ssize_t recvfrom(int fd, void *data, size_t length, int flags, __SOCKADDR_ARG address,
			    socklen_t *address_size)
{
	TRANSFER_IF_RDS(fd,
			rds_recvfrom(&call, data, length, flags, ADDRESS(address), address_size));
	return NEXT(recvfrom)(fd, data, length, flags, address, address_size);
}

/* Another process may have passed us an RDS socket. */
static void suspect_passed(struct msghdr *message)
{
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len;
		     at += sizeof(int)) {
			int fd;

			memcpy(&fd, CMSG_DATA(header) + at, sizeof(fd));
			rds_suspect(fd);
		}
	}
}

INTERPOSER ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	TRANSFER_IF_RDS(fd, rds_recvmsg(&call, message, flags));

	ssize_t result = NEXT(recvmsg)(fd, message, flags);

	if (result >= 0 && message->msg_control)
		suspect_passed(message);
	return result;
}

INTERPOSER int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags,
			struct timespec *timeout)
{
	TRANSFER_IF_RDS(fd, rds_recvmmsg(&call, messages, count, flags, timeout));

	int result = NEXT(recvmmsg)(fd, messages, count, flags, timeout);

	for (int i = 0; i < result; i++) {
		if (messages[i].msg_hdr.msg_control)
			suspect_passed(&messages[i].msg_hdr);
	}
	return result;
}

/* What fortified programs call. libc's own reports an overflow. */
ssize_t __read_chk(int fd, void *data, size_t length, size_t room);
ssize_t __recv_chk(int fd, void *data, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *data, size_t length, size_t room, int flags,
		       struct sockaddr *address, socklen_t *address_size);

INTERPOSER ssize_t __read_chk(int fd, void *data, size_t length, size_t room)
{
	if (length <= room && rds_may_own(fd))
		return read(fd, data, length);
	return NEXT(__read_chk)(fd, data, length, room);
}

INTERPOSER ssize_t __recv_chk(int fd, void *data, size_t length, size_t room, int flags)
{
	if (length <= room)
		TRANSFER_IF_RDS(fd, rds_recvfrom(&call, data, length, flags, NULL, NULL));
	return NEXT(__recv_chk)(fd, data, length, room, flags);
}

INTERPOSER ssize_t __recvfrom_chk(int fd, void *data, size_t length, size_t room, int flags,
				  struct sockaddr *address, socklen_t *address_size)
{
	if (length <= room)
		TRANSFER_IF_RDS(fd,
				rds_recvfrom(&call, data, length, flags, address, address_size));
	return NEXT(__recvfrom_chk)(fd, data, length, room, flags, address, address_size);
}
