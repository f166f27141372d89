/*
 * Between bytes and struct packet_header. A packet here runs from the BTH to the end of the
 * padding; the IP and UDP headers before it and the ICRC after it are the link's.
 *
 *	BTH  XRCETH  DETH  FETH  RETH  AtomicETH  AETH  AtomicAckETH  ImmDt  IETH  payload  padding
 *	12   4       8     4     16    28         4     8             4      4     0..4096  0..3
 */
#pragma once

#include "wire/packet.h"

#define ROCE_UDP_PORT 4791
#define BTH_SIZE 12
#define PACKET_MAX_HEADERS 44 /* an XRC atomic */
#define PACKET_MAX_PAYLOAD 4096
#define PACKET_MAX_SIZE (PACKET_MAX_HEADERS + PACKET_MAX_PAYLOAD)
/* What a path MTU must leave of an interface's, as Linux reckons: IPv6, UDP, headers and ICRC. */
#define ROCE_OVERHEAD (40 + 8 + PACKET_MAX_HEADERS + 4)
#define CNP_SIZE (BTH_SIZE + 16)

/* The fields of the BTH that concern the link and not the engine. */
struct packet_marks {
	uint16_t pkey;
	bool is_migrated; /* MigReq */
	bool fecn, becn;
};

struct packet {
	struct packet_header header;
	struct packet_marks marks;
	const uint8_t *payload; /* inside the bytes that were decoded */
};

enum packet_verdict {
	PACKET_VALID,
	PACKET_IS_CNP, /* a congestion notification: only the marks and dest_qpn are set */
	PACKET_BAD_VERSION,
	PACKET_BAD_OPCODE,
	PACKET_BAD_LENGTH,
};

/* Checks all that needs no QP: whether a payload fits the path MTU is for the engine to say. */
enum packet_verdict packet_decode(const void *bytes, size_t size, struct packet *packet);

/*
 * Writes the headers of one packet and returns their size, or 0 if no opcode stands for @header.
 * The payload and packet_padding() zero bytes are to follow.
 */
size_t packet_encode(const struct packet_header *header, const struct packet_marks *marks,
		     uint8_t bytes[PACKET_MAX_HEADERS]);

/* What that would write, for a header that has an opcode. */
size_t packet_headers_size(const struct packet_header *header);

void packet_encode_cnp(uint32_t dest_qpn, uint16_t pkey, uint8_t bytes[CNP_SIZE]);

static inline uint32_t packet_dest_qpn(const uint8_t bth[BTH_SIZE])
{
	return (uint32_t)bth[5] << 16 | bth[6] << 8 | bth[7];
}

static inline uint32_t packet_padding(uint32_t length)
{
	return -length & 3;
}
