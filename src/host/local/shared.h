/*
 * What processes on the local link share. Each has one home, which all its peers map, and one
 * channel to each process that it sends to. Both are memfds, handed over a Unix socket that then
 * serves as the doorbell, and whose hang-up tells of a death. Every field has one writer, except
 * where it says otherwise, and nothing here is a lock.
 */
#pragma once

#include "nic/aperture.h"

#include <sys/uio.h>

/* Processes that differ in this do not talk. Raise it with any change of layout or meaning. */
#define LOCAL_PROTOCOL 5

/* Neighbouring cache lines are fetched in pairs. */
#define APART _Alignas(2 * CACHE_LINE)

/* How soon a process will look at its channels by itself. */
enum attention {
	ATTENTION_AWAY,
	ATTENTION_FICKLE,   /* away, and lately it has left one-sided requests waiting */
	ATTENTION_POLLING,  /* the program is probably waiting for a completion */
	ATTENTION_SPINNING, /* we spin, and will look once more after saying otherwise */
};

#define PROGRAM_NAME_SIZE 32
#define NOTICES 256

/* Why a QP has failed or refused a request, for its peer to quote. See explain/notice.c. */
struct notice {
	_Atomic uint32_t version; /* odd while the rest changes */
	uint32_t qpn;
	uint8_t cause;
	char text[247];
};

struct home {
	/* Not 0 while the process wants the doorbell. Each sender rings once for each value. */
	APART _Atomic uint32_t sleep_epoch;
	_Atomic bool wants_multicast;
	_Atomic bool is_lossy;	      /* its rules lose packets at random */
	_Atomic bool wants_every_ack; /* it has rules or a capture, which count them */
	APART _Atomic uint8_t attention;
	/* By lane. Any sender sets a bit, after writing to an ignored channel. */
	APART _Atomic uint32_t knocks;
	/* For explanations. */
	APART char program[PROGRAM_NAME_SIZE];
	_Atomic bool is_closed; /* in good order, and not by the process's death */
	_Atomic bool is_port_down[NIC_MAX_PORTS];
	struct notice notices[NOTICES]; /* by QP number */
	APART char aperture[];
};

/* Slots that are not bursts, in packet_header.operation. */
enum {
	SLOT_PATH = OP_COUNT, /* the struct path of the datagrams and messages that follow */
	SLOT_SERVICE,	      /* a message for the host's service */
	SLOT_PARCEL,	      /* from a process that shares a UDP port with us; see udp/forward.h */
	SLOT_LANES,	      /* see rail.c */
	SLOT_ACKS,	      /* to several QPs; see struct slot */
};

/* In packet_header.operation: what a rule has done to the packet. */
#define SLOT_CORRUPT 0x80
#define SLOT_CONGESTED 0x40

/* In packet_header.flags: more slots are likely to follow at once. */
#define SLOT_IN_RUN 0x80

#define ACKS_PER_SLOT 6

/*
 * One cache line, so that a small message costs one miss. A payload that fits lies over the end of
 * the header. A larger one is in the channel's data, at the position that the last word gives.
 */
struct slot {
	/* Written last. Bit 0 flips with each lap; the rest is an ACK to deliver first, or 0. */
	_Atomic uint64_t stamp;
	union {
		struct packet_header header;
		/* Of SLOT_ACKS, after the header's first word. A 0 ends them. */
		uint64_t words[1 + ACKS_PER_SLOT];
	};
};

#define SLOT_INLINE_OFFSET offsetof(struct packet_header, swap_add)
#define SLOT_INLINE_SIZE (sizeof(struct packet_header) - SLOT_INLINE_OFFSET)

_Static_assert(sizeof(struct slot) == CACHE_LINE, "a slot is one cache line");

static inline void *slot_inline_data(struct slot *slot)
{
	return (char *)&slot->header + SLOT_INLINE_OFFSET;
}

static inline uint64_t slot_data_position(const struct slot *slot)
{
	return slot->header.compare;
}

#define CHANNEL_SLOTS 1024U
#define CHANNEL_DATA_SIZE (1U << 20)
/* Of a slot's payload: small enough that the two ends copy at the same time. */
#define CHUNK_SIZE (32U << 10)

/* The copy that the sender is making by the direct path. See aperture.h. */
struct direct_copy {
	_Atomic uint32_t qpn, rkey; /* qpn is 0 between copies */
	_Atomic uint32_t serial;
	_Atomic pid_t thread;
	/* The canary, the data, and its last word. To revoke, the receiver clears the first. */
	struct iovec remote[3];
};

struct channel {
	/* The receiver's. */
	APART _Atomic uint64_t slots_consumed, data_consumed;
	/*
	 * The newest plain ACK. It stands behind every slot written so far, and rides in the next.
	 * So it is published at once, yet costs no cache miss unless the receiver comes to look.
	 */
	APART _Atomic uint64_t latest_ack;
	/* The slots written, as of the last one that was in a run. */
	APART _Atomic uint64_t run_end;
	APART _Atomic bool wants_room;
	/* The receiver's. For the second, see heed.c. */
	APART _Atomic bool is_mapped;
	_Atomic bool is_ignored;
	APART struct direct_copy copy;
	APART struct slot slots[CHANNEL_SLOTS];
	_Alignas(4096) char data[CHANNEL_DATA_SIZE];
};

/*
 * Slots are used in a scrambled order. Otherwise the receiver's processor fetches ahead by itself,
 * and takes away the lines that the sender is about to write.
 */
static inline struct slot *channel_slot(struct channel *channel, uint64_t position)
{
	/* With one coefficient even and the other odd, this is a permutation. */
	return &channel->slots[position * (74 * position + 333) % CHANNEL_SLOTS];
}

/* The next slot that an end will use. */
struct cursor {
	struct slot *slot;
	uint64_t lap_bit; /* of its stamp, once it is written */
};

static inline struct cursor cursor_at(struct channel *channel, uint64_t position)
{
	return (struct cursor){ channel_slot(channel, position),
				(position / CHANNEL_SLOTS + 1) & 1 };
}

/* Positions run freely. A sender may skip some, and no payload wraps around. */
static inline void *data_at(struct channel *channel, uint64_t position)
{
	return &channel->data[position % CHANNEL_DATA_SIZE];
}

/* A plain RC ACK in 63 bits, never all zero. */
static inline uint64_t ack_pack(uint32_t qpn, uint16_t incarnation, uint32_t psn)
{
	return (uint64_t)incarnation << 48 | (uint64_t)qpn << 24 | (psn & PSN_MASK);
}

static inline bool acks_are_for_one_qp(uint64_t a, uint64_t b)
{
	return a >> 24 == b >> 24;
}

static inline struct packet_header ack_unpack(uint64_t ack)
{
	return (struct packet_header){
		.operation = OP_ACK,
		.flags = PACKET_ONLY,
		.transport = TRANSPORT_RC,
		.syndrome = SYNDROME_ACK,
		.incarnation = ack >> 48,
		.dest_qpn = (ack >> 24) & QPN_MASK,
		.psn = ack & PSN_MASK,
	};
}

/*
 * The first bytes on a connection, both ways. They carry the home and, first, the channel. After
 * them a byte is the doorbell, or else the number of a rail, whose channel it carries.
 */
struct greeting {
	uint32_t protocol;
	uint32_t member;
	uint64_t pid_namespace; /* 0 if the process takes no part in direct copies */
	uint64_t canary;	/* the address of a page that only this process has */
};
