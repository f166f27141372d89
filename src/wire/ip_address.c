#include "wire/ip_address.h"

#include <arpa/inet.h>
#include <string.h>

struct gid_text gid_text(const union ibv_gid *gid)
{
	bool is_ipv4 = gid_is_ipv4(gid);
	struct gid_text result;

	inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &gid->raw[is_ipv4 ? GID_IPV4_OFFSET : 0],
		  result.text, sizeof(result.text));
	return result;
}

union ibv_gid gid_of_ipv4(__be32 address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.raw[GID_IPV4_OFFSET], &address, sizeof(address));
	return gid;
}

bool gid_from_sockaddr(const struct sockaddr *address, union ibv_gid *gid)
{
	if (address->sa_family == AF_INET)
		*gid = gid_of_ipv4(((const struct sockaddr_in *)address)->sin_addr.s_addr);
	else if (address->sa_family == AF_INET6)
		memcpy(gid, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(*gid));
	else
		return false;
	return true;
}

union ip_sockaddr gid_to_sockaddr(const union ibv_gid *gid, uint16_t port)
{
	union ip_sockaddr address = { .ipv6 = { AF_INET6, htobe16(port) } };

	if (gid_is_ipv4(gid)) {
		address.ipv4.sin_family = AF_INET;
		memcpy(&address.ipv4.sin_addr, &gid->raw[GID_IPV4_OFFSET], sizeof(struct in_addr));
	} else {
		memcpy(&address.ipv6.sin6_addr, gid, sizeof(*gid));
	}
	return address;
}
