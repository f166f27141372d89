/*
 * Link replay: a layer below the transport that numbers the packets between two processes, sends
 * again those that are lost, and hands them up once and in order. It never has to succeed: when it
 * gives up, the transport's own retries take over.
 *
 * Two reserved bits of the BTH carry it. A plain packet with REPLAY_OFFER, which other devices
 * ignore, says that its sender understands frames. A frame is a packet with REPLAY_FRAME, and a tag
 * between its padding and its ICRC:
 *
 *	session (20 bits)  the sender's block of QP numbers (12)  sequence (16)  expected (16)
 *
 * A status is a frame outside the sequence: a BTH with a manufacturer's opcode, then a bit for each
 * frame from the expected one on that has arrived.
 */
#pragma once

#include "wire/codec.h"

#define REPLAY_FLAGS_BYTE 8 /* of the BTH */
#define REPLAY_OFFER 0x01
#define REPLAY_FRAME 0x02
#define REPLAY_TAG_SIZE 8

/* What may be unacknowledged. */
#define REPLAY_FRAMES 1024
#define REPLAY_BYTES (512U << 10)

/* A frame from so many sessions ago is still known to be stale. Each lasts 100 ms at least. */
#define REPLAY_PAST_SESSIONS 64

#define REPLAY_STATUS_SIZE (BTH_SIZE + REPLAY_FRAMES / 8 + REPLAY_TAG_SIZE)

struct replay;

struct replay_ops {
	void (*resend)(struct replay *replay, const uint8_t *frame, size_t size);
	/* A packet, without its tag. It may send, but not receive. */
	void (*deliver)(struct replay *replay, const uint8_t *packet, size_t size);
};

struct replay {
	const struct replay_ops *ops;
	uint32_t block;

	/* Sending. Each transmission gets a stamp: a frame is lost if a later one arrived. */
	uint32_t session, stamp;
	uint16_t oldest, next;
	uint32_t tail; /* of the kept bytes */
	bool made_progress;
	unsigned tries;
	uint64_t deadline; /* for replay_expire(), or NEVER */
	struct kept_frame {
		uint32_t offset, stamp;
		uint16_t size;
		bool has_arrived;
	} kept[REPLAY_FRAMES];

	/* Receiving. */
	uint32_t peer_session, former_peer_session;
	uint16_t expected, reported;
	bool has_news; /* of a gap or a duplicate */
	unsigned early_count;
	struct early_frame *early[REPLAY_FRAMES];

	uint8_t bytes[REPLAY_BYTES];
};

/* @replay is zeroed memory. */
void replay_init(struct replay *replay, const struct replay_ops *ops, uint32_t block,
		 uint32_t random);
void replay_finish(struct replay *replay);

/* Whether @packets of the largest size could be kept. */
bool replay_has_room(const struct replay *replay, unsigned packets);
/* Makes the packet a frame, which is REPLAY_TAG_SIZE longer, and keeps a copy. */
void replay_send(struct replay *replay, uint8_t *packet, size_t size);

/* Of a frame, which is at least as long as a BTH and a tag. */
uint32_t replay_sender_block(const uint8_t *frame, size_t size);
void replay_receive(struct replay *replay, const uint8_t *frame, size_t size);

/* Ask after a batch of frames, once all that could carry the news has been sent. */
bool replay_owes_status(const struct replay *replay);
void replay_write_status(struct replay *replay, uint32_t dest_qpn,
			 uint8_t status[REPLAY_STATUS_SIZE]);

/* Call it after sending. */
void replay_start_timer(struct replay *replay, uint64_t now, uint64_t round_trip);
/* False if it has given up on the peer, and forgotten what it kept. */
bool replay_expire(struct replay *replay, uint64_t now, uint64_t round_trip);
