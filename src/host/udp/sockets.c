#include "host/udp/sockets.h"

#include "host/process.h"
#include "host/system.h"
#include "wire/codec.h"

#include <netinet/in.h>

#include <linux/in6.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The kernel cuts this down to net.core.rmem_max and wmem_max. */
#define BUFFER_SIZE (16 << 20)

enum role {
	RECEIVING = 1,
	SENDING = 2,
	BOTH = RECEIVING | SENDING
};

static const struct option {
	int family; /* or AF_UNSPEC for both */
	enum role role;
	int level, name, value;
} options[] = {
	{ AF_UNSPEC, RECEIVING, SOL_SOCKET, SO_REUSEPORT, true },
	{ AF_UNSPEC, RECEIVING, SOL_SOCKET, SO_RCVBUF, BUFFER_SIZE },
	{ AF_UNSPEC, RECEIVING, SOL_UDP, UDP_GRO, true },
	{ AF_UNSPEC, SENDING, SOL_SOCKET, SO_SNDBUF, BUFFER_SIZE },
	{ AF_INET, RECEIVING, SOL_IP, IP_PKTINFO, true },
	{ AF_INET, RECEIVING, SOL_IP, IP_RECVTOS, true },
	{ AF_INET, RECEIVING, SOL_IP, IP_RECVTTL, true },
	{ AF_INET, RECEIVING, SOL_IP, IP_MULTICAST_ALL, false },
	{ AF_INET, SENDING, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
	{ AF_INET6, BOTH, SOL_IPV6, IPV6_V6ONLY, true },
	{ AF_INET6, RECEIVING, SOL_IPV6, IPV6_RECVPKTINFO, true },
	{ AF_INET6, RECEIVING, SOL_IPV6, IPV6_RECVTCLASS, true },
	{ AF_INET6, RECEIVING, SOL_IPV6, IPV6_RECVHOPLIMIT, true },
	{ AF_INET6, RECEIVING, SOL_IPV6, IPV6_FLOWINFO, true },
	{ AF_INET6, RECEIVING, SOL_IPV6, IPV6_MULTICAST_ALL, false },
	/* Soft-RoCE and hardware leave the UDP checksum at zero. */
	{ AF_INET6, RECEIVING, SOL_UDP, UDP_NO_CHECK6_RX, true },
	{ AF_INET6, SENDING, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO },
};

static bool set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

static bool set_options(int fd, int family, enum role role, unsigned device)
{
	const struct settings *settings = process_settings();

	for (const struct option *option = options; option < options + ARRAY_SIZE(options);
	     option++) {
		if ((option->family == AF_UNSPEC || option->family == family) &&
		    (option->role & role) &&
		    !set_option(fd, option->level, option->name, option->value))
			return false;
	}
	/* The members of a group on this host hear by the local link, if there is one. */
	return set_option(fd, family == AF_INET ? SOL_IP : SOL_IPV6,
			  family == AF_INET ? IP_MULTICAST_LOOP : IPV6_MULTICAST_LOOP,
			  !settings->local_link) &&
	       set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)settings->net.indexes[device]);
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
	if (owner >= 0 && owner != geteuid())
		return refuse(
			why, EADDRINUSE,
			"UDP port %d on %s belongs to user %ld, and only the processes of one "
			"user can share it",
			ROCE_UDP_PORT, interface, owner);
	return refuse(why, EADDRINUSE,
		      "UDP port %d on %s belongs to a program that does not share it; "
		      "`ss -ulpn sport %d` names it",
		      ROCE_UDP_PORT, interface, ROCE_UDP_PORT);
}

static int open_socket(struct udp_socket *pair, enum role role, struct refusal *why)
{
	int family = pair->is_ipv6 ? AF_INET6 : AF_INET;
	int *fd = role == SENDING ? &pair->send_fd : &pair->fd;
	/* With no address in it, this is a sockaddr_in too. */
	struct sockaddr_in6 address = { family, role == SENDING ? 0 : htons(ROCE_UDP_PORT) };
	socklen_t size = sizeof(address);

	*fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (*fd < 0)
		return refuse_errno(why, "open a UDP socket");
	if (!set_options(*fd, family, role, pair->device))
		return refuse_errno(why, "set up a UDP socket (--net needs Linux 5.7)");
	if (bind(*fd, (struct sockaddr *)&address, size))
		return errno == EADDRINUSE && role == RECEIVING ?
			       refuse_taken_port(process_settings()->net.names[pair->device], why) :
			       refuse_errno(why, "bind a UDP socket");
	if (role == SENDING) {
		getsockname(*fd, (struct sockaddr *)&address, &size);
		pair->source_port = ntohs(address.sin6_port);
	}
	return 0;
}

int udp_sockets_open(struct udp_sockets *sockets, struct refusal *why)
{
	sockets->count = 0;
	for (unsigned i = 0; i < 2 * process_settings()->net.count; i++) {
		struct udp_socket *pair = &sockets->at[sockets->count++];
		int error;

		*pair = (struct udp_socket){
			.fd = -1, .send_fd = -1, .device = i / 2, .is_ipv6 = i % 2
		};
		error = open_socket(pair, SENDING, why) ?: open_socket(pair, RECEIVING, why);
		if (error == EAFNOSUPPORT && pair->is_ipv6) {
			sockets->count--;
		} else if (error) {
			udp_sockets_close(sockets);
			return error;
		}
	}
	return 0;
}

void udp_sockets_close(struct udp_sockets *sockets)
{
	while (sockets->count) {
		const struct udp_socket *pair = &sockets->at[--sockets->count];

		if (pair->fd >= 0)
			close(pair->fd);
		if (pair->send_fd >= 0)
			close(pair->send_fd);
	}
}
