/* The sockets of a device, other than those that send its data. */
#pragma once

#include "base/refusal.h"
#include "wire/ip_address.h"

/*
 * Port 4791 of the device's interface, which our user's processes share. It serves IPv4 and IPv6,
 * and is bound to no address, so that it outlasts changes of address.
 */
int socket_open_shared(unsigned device, int *fd, struct refusal *why);

/* The same on a *@port of its own, to send from. It is ready when the network returns a packet. */
int socket_open_private(unsigned device, int *fd, uint16_t *port, struct refusal *why);
/* The errno of the next such packet, and as much of it as was returned. 0 if there is none. */
int socket_take_bounce(int fd, void *bytes, size_t size);

/* From one of the interface's addresses. */
bool socket_send(int fd, const union ibv_gid *from, const union ibv_gid *to, uint16_t port,
		 const void *bytes, size_t size);

/* Joins or leaves an IP multicast group. False with errno. */
bool socket_set_membership(int fd, uint32_t ifindex, const union ibv_gid *group, bool is_member);
