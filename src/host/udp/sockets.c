#include "host/udp/sockets.h"

#include "host/process.h"
#include "host/system.h"
#include "wire/codec.h"

#include <linux/errqueue.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Nobody sends RoCE from it. */
#define UNUSED_PORT 1

enum use {
	SHARED = 1,
	PRIVATE = 2
};

/* The UDP link adds those that concern the data. */
static const struct option {
	unsigned uses;
	int level, name, value;
} options[] = {
	{ SHARED | PRIVATE, SOL_IPV6, IPV6_V6ONLY, false },
	/* Only the groups that this process has joined. */
	{ SHARED | PRIVATE, SOL_IP, IP_MULTICAST_ALL, false },
	{ SHARED | PRIVATE, SOL_IPV6, IPV6_MULTICAST_ALL, false },
	{ SHARED | PRIVATE, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
	{ SHARED | PRIVATE, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO },
	{ SHARED, SOL_SOCKET, SO_REUSEPORT, true },
	{ PRIVATE, SOL_IP, IP_RECVERR, true },
	{ PRIVATE, SOL_IPV6, IPV6_RECVERR, true },
};

static bool set_options(int fd, enum use use, uint32_t ifindex)
{
	for (const struct option *option = options; option < options + ARRAY_SIZE(options);
	     option++) {
		if ((option->uses & use) &&
		    setsockopt(fd, option->level, option->name, &option->value, sizeof(int)))
			return false;
	}
	return !setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &ifindex, sizeof(ifindex));
}

/* Looks in one of the kernel's listings for a socket on our port, of another user's if possible. */
static void find_owner(const char *file, long *owner)
{
	FILE *listing = fopen(file, "re");
	char line[256], port[8], user[16];

	if (!listing)
		return;
	while (fgets(line, sizeof(line), listing)) {
		if (sscanf(line, "%*s %*[^:]:%7s %*s %*s %*s %*s %*s %15s", port, user) == 2 &&
		    strtol(port, NULL, 16) == ROCE_UDP_PORT && (*owner < 0 || *owner == geteuid()))
			*owner = strtol(user, NULL, 10);
	}
	fclose(listing);
}

static int refuse_taken_port(const char *interface, struct refusal *why)
{
	long owner = -1;

	find_owner("/proc/thread-self/net/udp", &owner);
	find_owner("/proc/thread-self/net/udp6", &owner);
	if (owner <= 0 && !access("/sys/module/rdma_rxe", F_OK))
		return refuse(why, EADDRINUSE,
			      "UDP port %d on %s is taken, probably by the kernel's Soft-RoCE; "
			      "`rmmod rdma_rxe` frees it",
			      ROCE_UDP_PORT, interface);
	if (owner > 0 && owner != geteuid())
		return refuse(
			why, EADDRINUSE,
			"UDP port %d on %s belongs to user %ld, and only the processes of one "
			"user can share it",
			ROCE_UDP_PORT, interface, owner);
	return refuse(why, EADDRINUSE,
		      "UDP port %d on %s belongs to the kernel, to root, or to a program that does "
		      "not share it; `ss -ulpn sport %d` shows which",
		      ROCE_UDP_PORT, interface, ROCE_UDP_PORT);
}

static int open_socket(enum use use, uint32_t ifindex, int *fd, struct refusal *why)
{
	struct sockaddr_in6 address = { AF_INET6, use == SHARED ? htons(ROCE_UDP_PORT) : 0 };
	int error;

	*fd = above_stdio(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	if (*fd < 0)
		return refuse_errno(why, "open a UDP socket for IPv4 and IPv6");
	if (!set_options(*fd, use, ifindex))
		error = refuse_errno(why, "set up a UDP socket (--net needs Linux 5.7)");
	else if (bind(*fd, (struct sockaddr *)&address, sizeof(address)))
		error = refuse_errno(why, "bind a UDP socket");
	else
		return 0;
	close(*fd);
	return error;
}

int socket_open_shared(unsigned device, int *fd, struct refusal *why)
{
	const struct interfaces *net = &process_settings()->net;
	int error = open_socket(SHARED, net->indexes[device], fd, why);

	return error == EADDRINUSE ? refuse_taken_port(net->names[device], why) : error;
}

/* One that is bound to an interface would not hear this host say that a neighbour is missing. */
int socket_open_private(int *fd, uint16_t *port, struct refusal *why)
{
	struct sockaddr_in6 address = { 0 };
	socklen_t size = sizeof(address);
	int error = open_socket(PRIVATE, 0, fd, why);

	if (!error && getsockname(*fd, (struct sockaddr *)&address, &size)) {
		error = refuse_errno(why, "learn the port of a UDP socket");
		close(*fd);
	}
	*port = ntohs(address.sin6_port);
	return error;
}

static int connect_to(int fd, const union ibv_gid *address, uint16_t port)
{
	union ip_sockaddr peer = gid_to_sockaddr(address, port);

	return connect(fd, &peer.any, sizeof(peer));
}

int socket_open_beside(int shared_fd, const struct icrc_flow *flow)
{
	int family = gid_is_ipv4(&flow->source) ? AF_INET : AF_INET6, on = 1, ifindex;
	int fd = above_stdio((int)syscall(SYS_socket, family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	socklen_t size = sizeof(int);

	if (fd < 0 || (!getsockopt(shared_fd, SOL_SOCKET, SO_BINDTOIFINDEX, &ifindex, &size) &&
		       !setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &ifindex, size) &&
		       !setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, size)))
		return fd;
	close(fd);
	return -1;
}

/* With an address of its own, it is no member of the group that the filter steers among. */
bool socket_take_address(int fd, const union ibv_gid *address)
{
	union ip_sockaddr own = gid_to_sockaddr(address, ROCE_UDP_PORT);

	return !bind(fd, &own.any, sizeof(own));
}

bool socket_take_flow(int fd, const struct icrc_flow *flow)
{
	return !connect_to(fd, &flow->source, flow->source_port);
}

void socket_return_flow(int fd, const struct icrc_flow *flow)
{
	connect_to(fd, &flow->source, UNUSED_PORT);
}

int socket_take_bounce(int fd, void *bytes, size_t size)
{
	_Alignas(struct cmsghdr) char control[256];
	struct msghdr message = {
		.msg_iov = &(struct iovec){ bytes, size },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};

	if (recvmsg(fd, &message, MSG_ERRQUEUE) < 0) {
		/* Then somebody has sent to it. */
		recv(fd, NULL, 0, 0);
		return 0;
	}
	for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part;
	     part = CMSG_NXTHDR(&message, part)) {
		if (part->cmsg_level == SOL_IPV6 && part->cmsg_type == IPV6_RECVERR)
			return (int)((const struct sock_extended_err *)CMSG_DATA(part))->ee_errno;
	}
	return 0;
}

/* These sockets take IPv4 addresses mapped, as a GID has them. */
bool socket_send(int fd, const struct socket_route *route, const void *bytes, size_t size)
{
	struct sockaddr_in6 address = { AF_INET6, htons(route->port),
					.sin6_scope_id = route->ifindex };
	struct in6_pktinfo source = { .ipi6_ifindex = route->ifindex };
	union {
		char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
		struct cmsghdr header;
	} control = { 0 };
	struct msghdr message = {
		.msg_name = &address,
		.msg_namelen = sizeof(address),
		.msg_iov = &(struct iovec){ (void *)bytes, size },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};

	memcpy(&address.sin6_addr, &route->destination, sizeof(route->destination));
	memcpy(&source.ipi6_addr, &route->source, sizeof(route->source));
	control.header =
		(struct cmsghdr){ CMSG_LEN(sizeof(struct in6_pktinfo)), SOL_IPV6, IPV6_PKTINFO };
	memcpy(CMSG_DATA(&control.header), &source, sizeof(source));
	return sendmsg(fd, &message, 0) >= 0;
}

bool socket_set_membership(int fd, uint32_t ifindex, const union ibv_gid *group, bool is_member)
{
	union ip_sockaddr address = gid_to_sockaddr(group, 0);
	struct group_req request = { ifindex };

	memcpy(&request.gr_group, &address, sizeof(address));
	return !setsockopt(fd, gid_is_ipv4(group) ? SOL_IP : SOL_IPV6,
			   is_member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP, &request,
			   sizeof(request));
}
