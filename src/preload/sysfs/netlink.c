#include "preload/sysfs/netlink.h"

#include "host/next.h"
#include "host/ports.h"

#include <endian.h>
#include <errno.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <rdma/rdma_netlink.h>
#include <string.h>

/* The SO_RCVLOWAT of our sockets, which netlink ignores. */
#define STAMP 0x76657262

#define NLDEV(command) RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##command)

struct message {
	struct nlmsghdr header;
	char attributes[512];
};

struct exchange {
	int fd;
	struct sockaddr_nl self;
	const struct nlmsghdr *request;
};

static _Atomic bool has_opened;

int netlink_open(int type)
{
	int fd = NEXT(socket)(AF_NETLINK, type, NETLINK_USERSOCK);

	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ STAMP }, sizeof(int)))
		has_opened = true;
	return fd;
}

bool netlink_owns(int fd)
{
	socklen_t size = sizeof(int);
	int saved_errno, stamp = 0;

	if (likely(!has_opened))
		return false;
	saved_errno = errno;
	getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &stamp, &size);
	errno = saved_errno;
	return stamp == STAMP;
}

static void append(struct message *message, const void *bytes, size_t size)
{
	memcpy(message->attributes + message->header.nlmsg_len - NLMSG_HDRLEN, bytes, size);
	message->header.nlmsg_len += NLMSG_ALIGN(size);
}

static void put(struct message *message, uint16_t type, const void *value, size_t size)
{
	append(message, &(struct nlattr){ NLA_HDRLEN + size, type }, NLA_HDRLEN);
	append(message, value, size);
}

#define put_number(message, name, type, value) \
	put(message, RDMA_NLDEV_ATTR_##name, &(type){ value }, sizeof(type))
#define put_string(message, name, text) put(message, RDMA_NLDEV_ATTR_##name, text, strlen(text) + 1)

static void describe_device(struct message *message, unsigned device)
{
	put_string(message, FW_VERSION, DEVICE_FIRMWARE);
	put_number(message, NODE_GUID, uint64_t, be64toh(device_guid(device)));
	put_number(message, SYS_IMAGE_GUID, uint64_t, be64toh(device_guid(device)));
	put_number(message, DEV_NODE_TYPE, uint8_t, IBV_NODE_CA);
	put_string(message, DEV_PROTOCOL, process_ports()[device].is_roce ? "roce" : "ib");
}

static void describe_port(struct message *message, unsigned device)
{
	const struct gid_entry *first = &process_ports()[device].gids[0];
	char interface[IF_NAMESIZE];
	struct ibv_port_attr attr;

	device_query_port(device, &attr);
	put_number(message, PORT_STATE, uint8_t, attr.state);
	put_number(message, PORT_PHYS_STATE, uint8_t, attr.phys_state);
	if (attr.link_layer == IBV_LINK_LAYER_INFINIBAND) {
		put_number(message, CAP_FLAGS, uint64_t, attr.port_cap_flags);
		put_number(message, SUBNET_PREFIX, uint64_t,
			   be64toh(first->gid.global.subnet_prefix));
		put_number(message, LID, uint32_t, attr.lid);
		put_number(message, SM_LID, uint32_t, attr.sm_lid);
		put_number(message, LMC, uint8_t, attr.lmc);
	} else if (if_indextoname(first->ifindex, interface)) {
		put_number(message, NDEV_INDEX, uint32_t, first->ifindex);
		put_string(message, NDEV_NAME, interface);
	}
}

static bool is_dump(const struct nlmsghdr *request)
{
	return (request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
}

static struct message begin_reply(const struct exchange *exchange, uint16_t type)
{
	return (struct message){
		.header.nlmsg_len = NLMSG_HDRLEN,
		.header.nlmsg_type = type,
		.header.nlmsg_flags =
			is_dump(exchange->request) && type != NLMSG_ERROR ? NLM_F_MULTI : 0,
		.header.nlmsg_seq = exchange->request->nlmsg_seq,
		.header.nlmsg_pid = exchange->self.nl_pid,
	};
}

/* Like the kernel's, a reply is lost if the program lets its queue fill up. */
static void send_reply(const struct exchange *exchange, const struct message *message)
{
	NEXT(sendto)
	(exchange->fd, message, message->header.nlmsg_len, MSG_DONTWAIT,
	 (const struct sockaddr *)&exchange->self, sizeof(exchange->self));
}

static void report(const struct exchange *exchange, unsigned device)
{
	struct message message = begin_reply(exchange, exchange->request->nlmsg_type);

	put_number(&message, DEV_INDEX, uint32_t, device);
	put_string(&message, DEV_NAME, device_name(device));
	/* For a device, this is how many ports it has. */
	put_number(&message, PORT_INDEX, uint32_t, PORT_NUMBER);
	if (exchange->request->nlmsg_type == NLDEV(GET))
		describe_device(&message, device);
	else
		describe_port(&message, device);
	send_reply(exchange, &message);
}

static uint32_t find_number(const struct nlmsghdr *request, uint16_t type, uint32_t if_absent)
{
	struct {
		struct nlattr header;
		uint32_t value;
	} attribute;

	for (size_t offset = NLMSG_HDRLEN; offset + sizeof(attribute) <= request->nlmsg_len;
	     offset += NLA_ALIGN(MAX(attribute.header.nla_len, NLA_HDRLEN))) {
		memcpy(&attribute, (const char *)request + offset, sizeof(attribute));
		if (attribute.header.nla_type == type)
			return attribute.value;
	}
	return if_absent;
}

static int serve(const struct exchange *exchange)
{
	const struct nlmsghdr *request = exchange->request;
	unsigned devices = process_settings()->devices;
	uint32_t device = find_number(request, RDMA_NLDEV_ATTR_DEV_INDEX, devices);

	if (request->nlmsg_type != NLDEV(GET) && request->nlmsg_type != NLDEV(PORT_GET))
		return EOPNOTSUPP;
	if (request->nlmsg_type == NLDEV(GET) && is_dump(request)) {
		for (device = 0; device < devices; device++)
			report(exchange, device);
		return 0;
	}
	if (device >= devices ||
	    find_number(request, RDMA_NLDEV_ATTR_PORT_INDEX, PORT_NUMBER) != PORT_NUMBER)
		return EINVAL;
	report(exchange, device);
	return 0;
}

/* A dump has an end. Anything else is acknowledged if it failed, or asked to be. */
static void conclude(const struct exchange *exchange, int error)
{
	bool ends_dump = !error && is_dump(exchange->request);
	struct message message = begin_reply(exchange, ends_dump ? NLMSG_DONE : NLMSG_ERROR);

	append(&message, &(struct nlmsgerr){ -error, *exchange->request },
	       ends_dump ? sizeof(int) : sizeof(struct nlmsgerr));
	if (ends_dump || error || (exchange->request->nlmsg_flags & NLM_F_ACK))
		send_reply(exchange, &message);
}

ssize_t netlink_answer(int fd, const void *requests, size_t length)
{
	struct exchange exchange = { fd, { .nl_family = AF_NETLINK }, requests };
	struct sockaddr *self = (struct sockaddr *)&exchange.self;
	socklen_t size = sizeof(exchange.self);
	int saved_errno = errno;

	/* The first message binds a socket that has no address yet. */
	if (getsockname(fd, self, &size) ||
	    (!exchange.self.nl_pid && (bind(fd, self, size) || getsockname(fd, self, &size))))
		return -1;
	exchange.self.nl_groups = 0;
	for (ssize_t left = (ssize_t)length; NLMSG_OK(exchange.request, left);
	     exchange.request = NLMSG_NEXT(exchange.request, left))
		conclude(&exchange, serve(&exchange));
	errno = saved_errno;
	return (ssize_t)length;
}
