/* Calls on descriptors: those of the rdma_cm device file, and of NETLINK_RDMA sockets. */
#include "host/host.h"
#include "host/next.h"
#include "preload/cm/device_file.h"
#include "preload/sysfs/netlink.h"

#include <linux/netlink.h>
#include <sys/socket.h>
#include <unistd.h>

INTERPOSER ssize_t write(int fd, const void *data, size_t length)
{
	ssize_t result = unlikely(cm_file_owns(fd)) ? cm_file_write(fd, data, length) :
						      NEXT(write)(fd, data, length);

	/* rping, for one, closes its event channel under a thread and returns from main(). */
	if (unlikely(result < 0) && errno == EBADF)
		host_outwait_exit();
	return result;
}

INTERPOSER int close(int fd)
{
	if (unlikely(cm_file_owns(fd)))
		return cm_file_close(fd);
	return NEXT(close)(fd);
}

INTERPOSER int socket(int family, int type, int protocol)
{
	if (family == AF_NETLINK && protocol == NETLINK_RDMA)
		return netlink_open(type);
	return NEXT(socket)(family, type, protocol);
}

INTERPOSER ssize_t sendto(int fd, const void *data, size_t length, int flags,
			  __CONST_SOCKADDR_ARG address, socklen_t address_size)
{
	if (unlikely(address_size == sizeof(struct sockaddr_nl) && netlink_owns(fd)))
		return netlink_answer(fd, data, length);
	return NEXT(sendto)(fd, data, length, flags, address, address_size);
}
