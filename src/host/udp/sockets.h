/* The sockets of the UDP link: a pair for each interface of --net and each version of IP. */
#pragma once

#include "config/settings.h"

/* Both are bound to the interface and to no address, so that they outlast changes of address. */
struct udp_socket {
	/* On port 4791, which our user's processes share. Reports GRO and the IP header's fields.
	 */
	int fd;
	/* Unconnected, and never fragments: so the IPv4 ID, which the ICRC covers, is known. */
	int send_fd;
	uint16_t source_port; /* of send_fd */
	uint8_t device;
	bool is_ipv6;
};

struct udp_sockets {
	unsigned count;
	struct udp_socket at[2 * MAX_DEVICES];
};

/* Opens none without --net, and none for IPv6 on a kernel that lacks it. */
int udp_sockets_open(struct udp_sockets *sockets, struct refusal *why);
/* Passes over descriptors that have been set to -1. Safe in a forked child. */
void udp_sockets_close(struct udp_sockets *sockets);

static inline struct udp_socket *udp_socket_of(struct udp_sockets *sockets, unsigned device,
					       bool is_ipv6)
{
	for (unsigned i = 0; i < sockets->count; i++) {
		if (sockets->at[i].device == device && sockets->at[i].is_ipv6 == is_ipv6)
			return &sockets->at[i];
	}
	return NULL;
}
