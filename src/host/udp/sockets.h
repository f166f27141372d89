/* The sockets of a device, other than those that send its data. */
#pragma once

#include "base/refusal.h"
#include "wire/icrc.h"
#include "wire/ip_address.h"

/*
 * Port 4791 of the device's interface, which our user's processes share. It serves IPv4 and IPv6,
 * and is bound to no address, so that it outlasts changes of address.
 */
int socket_open_shared(unsigned device, int *fd, struct refusal *why);

/* A socket that can take one flow away from a shared one. Returns the descriptor, or -1. */
int socket_open_beside(int shared_fd, const struct icrc_flow *flow);
/* In this order. */
bool socket_take_address(int fd, const union ibv_gid *address);
bool socket_take_flow(int fd, const struct icrc_flow *flow);
/* What has arrived can still be read. */
void socket_return_flow(int fd, const struct icrc_flow *flow);

/* To send from, on any interface and a *@port of its own. It hears of packets that are returned. */
int socket_open_private(int *fd, uint16_t *port, struct refusal *why);
/* The errno of the next such packet, and as much of it as was returned. 0 if there is none. */
int socket_take_bounce(int fd, void *bytes, size_t size);

struct socket_route {
	union ibv_gid source, destination;
	uint32_t ifindex;
	uint16_t port;
};

bool socket_send(int fd, const struct socket_route *route, const void *bytes, size_t size);

/* Joins or leaves an IP multicast group. False with errno. */
bool socket_set_membership(int fd, uint32_t ifindex, const union ibv_gid *group, bool is_member);
