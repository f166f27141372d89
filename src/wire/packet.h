/*
 * The transport headers of a packet, parsed.
 *
 * The same struct describes a burst: consecutive packets of one message, as one header and one
 * payload that spans many PSNs. A packet is a burst of one. Where the wire has an opcode for each
 * place in a message, a burst has an operation and says whether it holds the FIRST packet, the
 * LAST, both or neither, so cutting one in two is a matter of clearing flags.
 */
#pragma once

#include "base/base.h"
#include "wire/psn.h"

#define QPN_MASK 0xffffffU
#define QPN_MANAGEMENT 1U
#define QPN_MULTICAST 0xffffffU

#define DEFAULT_PKEY 0xffff

#define LARGEST_MTU_SHIFT 12
#define LARGEST_MTU (1U << LARGEST_MTU_SHIFT)

enum transport {
	TRANSPORT_RC,
	TRANSPORT_XRC,
	TRANSPORT_UC,
	TRANSPORT_UD,
};

enum operation {
	OP_SEND,
	OP_WRITE,
	/* Requests that draw a response of their own. */
	OP_READ,
	OP_COMPARE_SWAP,
	OP_FETCH_ADD,
	OP_ATOMIC_WRITE, /* 8 bytes of payload; answered by an empty READ response */
	OP_FLUSH,	 /* answered by an empty READ response */
	/* Responses. */
	OP_READ_RESPONSE,
	OP_ATOMIC_ACK,
	OP_ACK, /* also every NAK */
	OP_COUNT,
};

enum packet_flag {
	PACKET_FIRST = 1 << 0,
	PACKET_LAST = 1 << 1,
	PACKET_ONLY = PACKET_FIRST | PACKET_LAST,
	/* These belong to a burst's final packet. */
	PACKET_IMMEDIATE = 1 << 2,
	PACKET_INVALIDATE = 1 << 3,
	PACKET_SOLICITED = 1 << 4,
	PACKET_ACK_REQUEST = 1 << 5,
	PACKET_REMAINDER = 1 << 6, /* of a WRITE or READ that began on the direct path */
};

/* The AETH syndrome: a kind in the top bits, and a credit count, timer or code in the low five. */
enum syndrome {
	SYNDROME_KIND_MASK = 0xe0,
	SYNDROME_VALUE_MASK = 0x1f,
	SYNDROME_KIND_ACK = 0x00,
	SYNDROME_KIND_RNR = 0x20,
	SYNDROME_KIND_NAK = 0x60,

	SYNDROME_ACK = 0x1f, /* credits not reported */
	SYNDROME_NAK_SEQUENCE = 0x60,
	SYNDROME_NAK_INVALID = 0x61,
	SYNDROME_NAK_ACCESS = 0x62,
	SYNDROME_NAK_OPERATION = 0x63,
};

/* Incarnations count from 1 to this and wrap. */
#define INCARNATION_MAX 0x7fffU

/* Numbers are in host order, except the immediate data, which nobody but the program reads. */
struct packet_header {
	uint8_t operation; /* enum operation */
	uint8_t flags;	   /* enum packet_flag */
	uint8_t transport; /* enum transport */
	uint8_t syndrome;  /* responses */

	/* These three have no place on the wire, and are 0 in a packet that came from it. */
	uint16_t incarnation; /* of the requester's QP; responses echo it */
	uint8_t mtu_shift;    /* log2 of the MTU at which the burst stands for packets */
	uint8_t cause;	      /* why the responder sent this NAK */

	uint32_t dest_qpn;
	uint32_t psn;	 /* of the first packet */
	uint32_t length; /* of the payload, without padding */
	union {
		uint32_t immediate;
		uint32_t invalidate_key;
		uint32_t flush_type;  /* the FETH: selectivity << 4 | placement */
		uint32_t went_direct; /* the bytes before a remainder */
	};
	union {
		uint32_t source_qpn; /* UD */
		uint32_t srq_number; /* XRC requests */
		uint32_t msn;	     /* responses */
	};
	union {
		uint32_t rkey;
		uint32_t qkey;
	};
	uint64_t address;
	union {
		uint32_t total_length; /* the RETH's length */
		uint64_t original;     /* an atomic's answer */
		struct {
			uint64_t swap_add;
			uint64_t compare;
		};
	};
};

/*
 * A load that spans several recent stores waits until they have reached the cache. So the data path
 * writes and copies a header in whole words: HEADER_WORD(name) is the one that holds a field, and
 * HEADER_BITS(name, value) the field's part of it.
 */
typedef uint64_t __attribute__((may_alias)) header_word;

#define HEADER_WORDS (sizeof(struct packet_header) / sizeof(header_word))
#define HEADER_WORD(name) (offsetof(struct packet_header, name) / sizeof(header_word))
#define HEADER_BITS(name, value) \
	((uint64_t)(value) << NBBY * (offsetof(struct packet_header, name) % sizeof(header_word)))

static inline void header_copy(struct packet_header *to, const struct packet_header *from,
			       size_t words)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < words; i++)
		((header_word *)to)[i] = ((const header_word *)from)[i];
}

static inline bool operation_is_response(enum operation operation)
{
	return operation >= OP_READ_RESPONSE;
}

static inline bool operation_draws_response(enum operation operation)
{
	return operation >= OP_READ && operation < OP_READ_RESPONSE;
}

/* These act on one aligned 8-byte word. */
static inline bool operation_is_atomic(enum operation operation)
{
	return operation >= OP_COMPARE_SWAP && operation <= OP_ATOMIC_WRITE;
}

static inline bool transport_is_reliable(enum transport transport)
{
	return transport <= TRANSPORT_XRC;
}

/* The packets that a burst stands for. */
static inline uint32_t packet_count(const struct packet_header *burst)
{
	return burst->mtu_shift ? psn_count(burst->length, burst->mtu_shift) : 1;
}

/*
 * The header for @length bytes of a burst's payload, from @offset. Both ends of the slice fall on
 * packet boundaries.
 */
static inline struct packet_header packet_slice(const struct packet_header *burst, uint32_t offset,
						uint32_t length)
{
	struct packet_header slice = *burst;

	slice.length = length;
	slice.psn = psn_add(burst->psn, offset >> burst->mtu_shift);
	if (offset + length < burst->length)
		slice.flags &= PACKET_FIRST | PACKET_REMAINDER;
	if (offset)
		slice.flags &= ~PACKET_FIRST;
	return slice;
}

/* The rest of a burst after its first @packets, of which it has more. Moves *@payload along. */
static inline struct packet_header packet_skip(const struct packet_header *burst, uint32_t packets,
					       const void **payload)
{
	uint32_t offset = packets << burst->mtu_shift;

	*payload = (const char *)*payload + offset;
	return packet_slice(burst, offset, burst->length - offset);
}

/* Whether every packet but a message's last carries one MTU, and that one no more. */
static inline bool packet_fits_mtu(const struct packet_header *burst, unsigned mtu_shift)
{
	uint32_t mtu = 1U << mtu_shift;

	if (packet_count(burst) > 1 ? burst->mtu_shift != mtu_shift : burst->length > mtu)
		return false;
	return (burst->flags & PACKET_LAST) || (burst->length && burst->length % mtu == 0);
}

/* And not a NAK. */
static inline bool packet_is_ack(const struct packet_header *header)
{
	return header->operation == OP_ACK &&
	       (header->syndrome & SYNDROME_KIND_MASK) == SYNDROME_KIND_ACK;
}

/* Whether the burst is a request that the responder's program will not hear of. */
static inline bool packet_is_one_sided(const struct packet_header *burst)
{
	return burst->operation != OP_SEND && !operation_is_response(burst->operation) &&
	       !(burst->flags & PACKET_IMMEDIATE);
}
