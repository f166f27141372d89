#include "wire/icrc.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <string.h>

#define LRH_SIZE 8 /* InfiniBand's link header, for which ones stand in */
#define IPV4_MAX_HEADER 60
#define BTH_CONGESTION_BYTE 4
/* The BTH before its PSN, after which nothing is masked. */
#define HEAD_SIZE sizeof(uint64_t)

/* Polynomials are reflected, as in the CRC's register: the top bit is the constant term. */
#define POLYNOMIAL 0xedb88320U
#define ONE 0x80000000U
#define INVERSE_OF_X (POLYNOMIAL << 1 | 1)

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

/* Up to the end of the head. */
static uint32_t open_crc(const uint8_t *envelope, const uint8_t *head)
{
	uint8_t masked[LRH_SIZE + IPV4_MAX_HEADER + sizeof(struct udphdr) + HEAD_SIZE];
	size_t ip_size = copy_masked_ip(masked + LRH_SIZE, envelope);
	uint8_t *udp = masked + LRH_SIZE + ip_size, *bth = udp + sizeof(struct udphdr);

	memset(masked, 0xff, LRH_SIZE);
	memcpy(udp, envelope + ip_size, sizeof(struct udphdr));
	memset(udp + offsetof(struct udphdr, check), 0xff, 2);
	memcpy(bth, head, HEAD_SIZE);
	bth[BTH_CONGESTION_BYTE] = 0xff;
	return icrc_add(0, masked, bth + HEAD_SIZE - masked);
}

uint32_t icrc_begin(const uint8_t *envelope, const uint8_t *headers, size_t size)
{
	return icrc_add(open_crc(envelope, headers), headers + HEAD_SIZE, size - HEAD_SIZE);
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

/* @size is the packet's, without its ICRC. */
static OUT_OF_LINE uint32_t open_in_flow(const struct icrc_flow *flow, uint16_t id,
					 const uint8_t *packet, size_t size)
{
	uint16_t length = sizeof(struct udphdr) + size + ICRC_SIZE;
	struct udphdr udp = { .source = htobe16(flow->source_port),
			      .dest = htobe16(ROCE_UDP_PORT),
			      .len = htobe16(length) };

	if (gid_is_ipv4(&flow->source)) {
		struct {
			struct iphdr ip;
			struct udphdr udp;
		} ipv4 = { { .version = 4,
			     .ihl = sizeof(struct iphdr) / 4,
			     .tot_len = htobe16(sizeof(struct iphdr) + length),
			     .id = htobe16(id),
			     .frag_off = htobe16(IP_DF),
			     .protocol = IPPROTO_UDP },
			   udp };

		memcpy(&ipv4.ip.saddr, flow->source.raw + GID_IPV4_OFFSET, sizeof(ipv4.ip.saddr));
		memcpy(&ipv4.ip.daddr, flow->destination.raw + GID_IPV4_OFFSET,
		       sizeof(ipv4.ip.daddr));
		return open_crc((const uint8_t *)&ipv4, packet);
	}

	struct {
		struct ibv_grh ip;
		struct udphdr udp;
	} ipv6 = { { .version_tclass_flow = htobe32(6U << 28),
		     .paylen = htobe16(length),
		     .next_hdr = IPPROTO_UDP,
		     .sgid = flow->source,
		     .dgid = flow->destination },
		   udp };

	return open_crc((const uint8_t *)&ipv6, packet);
}

void icrc_seal(const struct icrc_flow *flow, uint16_t id, uint8_t *packet, size_t size)
{
	icrc_store(icrc_add(open_in_flow(flow, id, packet, size), packet + HEAD_SIZE,
			    size - HEAD_SIZE),
		   packet + size);
}

/* The packets of one GSO send take neighbouring places. */
static uint32_t compute(struct icrc_solver *solver, const struct icrc_flow *flow, uint16_t id,
			const uint8_t *packet, size_t size)
{
	uint32_t size_and_id = size << 16 | id;
	uint64_t head;

	memcpy(&head, packet, HEAD_SIZE);
	head |= htole64(UINT64_C(0xff) << NBBY * BTH_CONGESTION_BYTE);

	size_t place = ((head ^ size) * UINT64_C(0x9e3779b97f4a7c15) >> 56) + id;
	struct icrc_opening *opening = &solver->openings[place % ARRAY_SIZE(solver->openings)];

	if (unlikely(opening->head != head || opening->size_and_id != size_and_id ||
		     !icrc_flow_equal(&opening->flow, flow)))
		*opening = (struct icrc_opening){ head, size_and_id,
						  open_in_flow(flow, id, packet, size), *flow };
	return icrc_add(opening->crc, packet + HEAD_SIZE, size - HEAD_SIZE);
}

void icrc_seal_next(struct icrc_solver *solver, const struct icrc_flow *flow, uint16_t id,
		    uint8_t *packet, size_t size)
{
	icrc_store(compute(solver, flow, id, packet, size), packet + size);
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a & ONE ? b : 0;
		b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0);
	}
	return product;
}

/* What runs the register back over @bytes. */
static COLD uint32_t inverse_over(size_t bytes)
{
	uint32_t inverse = ONE, square = INVERSE_OF_X;

	for (size_t bits = bytes * NBBY; bits; bits >>= 1) {
		if (bits & 1)
			inverse = multiply(inverse, square);
		square = multiply(square, square);
	}
	return inverse;
}

/* The CRC is linear: what it is off by, run back to the ID, is what the ID is off by. */
bool icrc_verify(struct icrc_solver *solver, const struct icrc_flow *flow, uint16_t *id,
		 const uint8_t *packet, size_t size)
{
	uint32_t *inverse = &solver->inverses[size / 4], error;

	size -= ICRC_SIZE;
	memcpy(&error, packet + size, ICRC_SIZE);
	error = le32toh(error) ^ compute(solver, flow, *id, packet, size);
	if (likely(!error) || !gid_is_ipv4(&flow->source))
		return !error;
	if (unlikely(!*inverse))
		*inverse = inverse_over(sizeof(struct iphdr) - offsetof(struct iphdr, id) +
					sizeof(struct udphdr) + size);
	error = multiply(error, *inverse);
	if (error > UINT16_MAX)
		return false;
	*id ^= __builtin_bswap16(error);
	return true;
}
