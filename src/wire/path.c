#include "wire/path.h"

#include <netinet/ip.h>
#include <string.h>

#define NEXT_HEADER_IB 0x1b
#define UDP_HEADER_SIZE 8

bool gid_is_ipv4(const union ibv_gid *gid)
{
	return gid->global.subnet_prefix == 0 && be64toh(gid->global.interface_id) >> 32 == 0xffff;
}

bool gid_is_ipv4_loopback(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) && gid->raw[GID_IPV4_OFFSET] == IN_LOOPBACKNET;
}

bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff ||
	       (gid_is_ipv4(gid) && (gid->raw[GID_IPV4_OFFSET] & 0xf0) == 0xe0);
}

static uint32_t gid_ipv4(const union ibv_gid *gid)
{
	return (uint32_t)be64toh(gid->global.interface_id);
}

/* The IPv4 header takes the last 20 bytes. libibverbs knows it by its valid checksum. */
static void write_ipv4(const struct path *path, uint32_t length, uint8_t grh[GRH_SIZE])
{
	uint32_t words[] = {
		0x45U << 24 | path->traffic_class << 16 | (length + sizeof(struct iphdr)),
		IP_DF,
		(uint32_t)path->hop_limit << 24 | IPPROTO_UDP << 16,
		gid_ipv4(&path->source),
		gid_ipv4(&path->destination),
	};
	uint64_t sum = 0;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		sum += words[i];
	/* The one's complement sum of 16-bit words is the sum modulo 2^16 - 1. */
	words[2] |= (0xffff - sum % 0xffff) % 0xffff;

	memset(grh, 0, GRH_SIZE - sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		uint32_t word = htobe32(words[i]);

		memcpy(grh + GRH_SIZE - sizeof(words) + i * sizeof(word), &word, sizeof(word));
	}
}

bool path_is_ipv4(const struct path *path)
{
	return path->is_roce && gid_is_ipv4(&path->source) && gid_is_ipv4(&path->destination);
}

OUT_OF_LINE void path_write_grh(const struct path *path, uint32_t length, uint8_t grh[GRH_SIZE])
{
	if (path->is_roce)
		length += UDP_HEADER_SIZE;
	if (path_is_ipv4(path)) {
		write_ipv4(path, length, grh);
		return;
	}

	struct ibv_grh header = {
		.version_tclass_flow =
			htobe32(6U << 28 | path->traffic_class << 20 | path->flow_label),
		.paylen = htobe16(length),
		.next_hdr = path->is_roce ? IPPROTO_UDP : NEXT_HEADER_IB,
		.hop_limit = path->hop_limit,
		.sgid = path->source,
		.dgid = path->destination,
	};

	memcpy(grh, &header, GRH_SIZE);
}

struct path path_reversed(const struct path *path)
{
	struct path back = *path;

	back.source = path->destination;
	back.destination = path->source;
	back.source_lid = path->destination_lid;
	back.destination_lid = path->source_lid;
	return back;
}
