/* IP addresses as GIDs, in which IPv4 is mapped into IPv6, and as socket addresses. */
#pragma once

#include "wire/path.h"

#include <netinet/in.h>

union ip_sockaddr {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

struct gid_text {
	char text[INET6_ADDRSTRLEN];
};

/* As an IP address: IPv4 has its usual form. */
struct gid_text gid_text(const union ibv_gid *gid);

union ibv_gid gid_of_ipv4(__be32 address);
/* False if the address is of another family. */
bool gid_from_sockaddr(const struct sockaddr *address, union ibv_gid *gid);
union ip_sockaddr gid_to_sockaddr(const union ibv_gid *gid, uint16_t port);
