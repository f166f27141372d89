/* The questions that `verbatim ping` puts to port 4791 of a host. Each returns 0 or an errno. */
#pragma once

#include "wire/control.h"
#include "wire/icrc.h"
#include "wire/ip_address.h"

struct probe {
	int fd;
	union ip_sockaddr source, destination;
	struct icrc_flow flow;
	uint32_t number;     /* of the latest echo */
	uint64_t round_trip; /* of the latest that came back */
};

int probe_open(struct probe *probe, const struct sockaddr *host, socklen_t size);

/* With the largest packet of a path MTU, or a small one if @mtu is 0. Only verbatim answers. */
int probe_echo(struct probe *probe, unsigned mtu, int attempts, struct echo *reply);

/* The path MTU that a port on our interface has. */
unsigned probe_port_mtu(struct probe *probe);

/* Asks for a service that nobody has, which any RoCE host denies. */
int probe_ask_manager(const struct probe *probe);
