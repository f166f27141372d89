/* The socket calls of <verbatim/rds.h>. */
#include "preload/rds/rds.h"

#include <sys/ioctl.h>
#include <unistd.h>
#include <verbatim/rds.h>

#define ON_SOCKET(fd, ...)                                                  \
	({                                                                  \
		struct rds_call call;                                       \
		rds_enter_surely(fd, &call);                                \
		rds_leave(&call, call.error ? -call.error : (__VA_ARGS__)); \
	})

int verbatim_rds_socket(int family, int type, int protocol)
{
	if (rds_is_family(family, type))
		return rds_open(family, type, protocol);
	errno = EAFNOSUPPORT;
	return -1;
}

int verbatim_rds_close(int fd)
{
	rds_forget(fd, fd);
	return close(fd);
}

int verbatim_rds_bind(int fd, const struct sockaddr *address, socklen_t length)
{
	return ON_SOCKET(fd, rds_bind(&call, address, length));
}

int verbatim_rds_connect(int fd, const struct sockaddr *address, socklen_t length)
{
	return ON_SOCKET(fd, rds_connect(&call, address, length));
}

int verbatim_rds_getsockname(int fd, struct sockaddr *address, socklen_t *length)
{
	return ON_SOCKET(fd, rds_get_name(&call, false, address, length));
}

int verbatim_rds_getpeername(int fd, struct sockaddr *address, socklen_t *length)
{
	return ON_SOCKET(fd, rds_get_name(&call, true, address, length));
}

int verbatim_rds_setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	return ON_SOCKET(fd, rds_set_option(&call, level, name, value, length));
}

int verbatim_rds_getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
	return ON_SOCKET(fd, rds_get_option(&call, level, name, value, length));
}

int verbatim_rds_ioctl(int fd, unsigned long request, void *argument)
{
	if (!rds_knows_ioctl(request))
		return ioctl(fd, request, argument);
	return ON_SOCKET(fd, rds_ioctl(&call, request, argument));
}

ssize_t verbatim_rds_sendto(int fd, const void *data, size_t length, int flags,
			    const struct sockaddr *address, socklen_t address_length)
{
	return ON_SOCKET(fd, rds_sendto(&call, data, length, flags, address, address_length));
}

ssize_t verbatim_rds_sendmsg(int fd, const struct msghdr *message, int flags)
{
	return ON_SOCKET(fd, rds_sendmsg(&call, message, flags));
}

ssize_t verbatim_rds_recvfrom(int fd, void *data, size_t length, int flags,
			      struct sockaddr *address, socklen_t *address_length)
{
	return ON_SOCKET(fd, rds_recvfrom(&call, data, length, flags, address, address_length));
}

ssize_t verbatim_rds_recvmsg(int fd, struct msghdr *message, int flags)
{
	return ON_SOCKET(fd, rds_recvmsg(&call, message, flags));
}
