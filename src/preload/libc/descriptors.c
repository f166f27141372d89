/* Calls on descriptors: the rdma_cm device file's, and the socket that would show real devices. */
#include "host/next.h"
#include "preload/cm/device_file.h"

#include <errno.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <unistd.h>

INTERPOSER ssize_t write(int fd, const void *data, size_t length)
{
	if (unlikely(cm_file_owns(fd)))
		return cm_file_write(fd, data, length);
	return NEXT(write)(fd, data, length);
}

INTERPOSER int close(int fd)
{
	if (unlikely(cm_file_owns(fd)))
		return cm_file_close(fd);
	return NEXT(close)(fd);
}

/* Answered as by a kernel without RDMA, after which libraries turn to sysfs. */
INTERPOSER int socket(int family, int type, int protocol)
{
	if (family == AF_NETLINK && protocol == NETLINK_RDMA) {
		errno = EPROTONOSUPPORT;
		return -1;
	}
	return NEXT(socket)(family, type, protocol);
}
