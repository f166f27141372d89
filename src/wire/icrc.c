#include "wire/icrc.h"

#include "wire/codec.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <string.h>

#define LRH_SIZE 8 /* InfiniBand's link header, for which ones stand in */
#define IPV4_MAX_HEADER 60
#define BTH_CONGESTION_BYTE 4

/* Sets the fields that routers change to ones, and returns the header's size. */
static size_t copy_masked_ip(uint8_t *to, const uint8_t *ip)
{
	size_t size;

	if (ip[0] >> 4 == 6) {
		memcpy(to, ip, sizeof(struct ip6_hdr));
		to[0] |= 0x0f; /* the traffic class and the flow label */
		memset(to + 1, 0xff, 3);
		to[offsetof(struct ip6_hdr, ip6_hlim)] = 0xff;
		return sizeof(struct ip6_hdr);
	}
	size = (size_t)(ip[0] & 0x0f) * 4;
	memcpy(to, ip, size);
	to[offsetof(struct iphdr, tos)] = 0xff;
	to[offsetof(struct iphdr, ttl)] = 0xff;
	memset(to + offsetof(struct iphdr, check), 0xff, 2);
	return size;
}

uint32_t icrc_begin(const uint8_t *envelope, const uint8_t *headers, size_t size)
{
	uint8_t masked[LRH_SIZE + IPV4_MAX_HEADER + sizeof(struct udphdr) + BTH_SIZE];
	size_t ip_size = copy_masked_ip(masked + LRH_SIZE, envelope);
	uint8_t *udp = masked + LRH_SIZE + ip_size, *bth = udp + sizeof(struct udphdr);

	memset(masked, 0xff, LRH_SIZE);
	memcpy(udp, envelope + ip_size, sizeof(struct udphdr));
	memset(udp + offsetof(struct udphdr, check), 0xff, 2);
	memcpy(bth, headers, BTH_SIZE);
	bth[BTH_CONGESTION_BYTE] = 0xff;
	return icrc_add(icrc_add(0, masked, bth + BTH_SIZE - masked), headers + BTH_SIZE,
			size - BTH_SIZE);
}

uint32_t icrc_add(uint32_t crc, const void *bytes, size_t size)
{
	return crc32_gzip_refl(crc, bytes, size);
}

void icrc_store(uint32_t crc, uint8_t trailer[ICRC_SIZE])
{
	crc = htole32(crc);
	memcpy(trailer, &crc, ICRC_SIZE);
}

bool icrc_is_right(const uint8_t *envelope, const uint8_t *packet, size_t size)
{
	uint8_t expected[ICRC_SIZE];

	if (size < BTH_SIZE + ICRC_SIZE)
		return false;
	icrc_store(icrc_begin(envelope, packet, size - ICRC_SIZE), expected);
	return !memcmp(expected, packet + size - ICRC_SIZE, ICRC_SIZE);
}
