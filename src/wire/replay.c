#include "wire/replay.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#define OPCODE_STATUS 0xc0
#define BLOCK_BITS 12
#define SESSIONS ((1U << (32 - BLOCK_BITS)) - 1) /* from 1 */
#define LARGEST_FRAME (PACKET_MAX_SIZE + REPLAY_TAG_SIZE)

/* With no frames going back to carry it, the sender hears from us this often. */
#define FRAMES_PER_STATUS 32
#define SHORTEST_TIMEOUT (200 * MICROSECOND)
#define MOST_TRIES 8

struct tag {
	uint32_t session, block;
	uint16_t sequence, expected;
};

struct wire_tag {
	uint32_t sender;
	uint16_t sequence, expected;
};

/* A frame that has overtaken a lost one. */
struct early_frame {
	size_t size;
	uint8_t bytes[];
};

static struct tag read_tag(const uint8_t *frame, size_t size)
{
	struct wire_tag wire;

	memcpy(&wire, frame + size - REPLAY_TAG_SIZE, REPLAY_TAG_SIZE);
	return (struct tag){
		.session = be32toh(wire.sender) >> BLOCK_BITS,
		.block = be32toh(wire.sender) % (1U << BLOCK_BITS),
		.sequence = be16toh(wire.sequence),
		.expected = be16toh(wire.expected),
	};
}

static void write_tag(struct replay *replay, uint16_t sequence, uint8_t *frame, size_t size)
{
	struct wire_tag wire = { htobe32(replay->session << BLOCK_BITS | replay->block),
				 htobe16(sequence), htobe16(replay->expected) };

	frame[REPLAY_FLAGS_BYTE] |= REPLAY_FRAME;
	memcpy(frame + size - REPLAY_TAG_SIZE, &wire, REPLAY_TAG_SIZE);
	replay->reported = replay->expected;
}

/* Far from the last session's, and from 0, so that what is said of those is out of range. */
static uint16_t first_sequence(uint32_t session)
{
	return 0x4000 + session * 0x1357 % 0x8000;
}

static void start_session(struct replay *replay, uint32_t after)
{
	replay->session = after % SESSIONS + 1;
	replay->oldest = first_sequence(replay->session);
	replay->next = replay->oldest;
	replay->tries = 0;
	replay->deadline = NEVER;
}

void replay_init(struct replay *replay, const struct replay_ops *ops, uint32_t block,
		 uint32_t random)
{
	replay->ops = ops;
	replay->block = block;
	start_session(replay, random);
}

void replay_finish(struct replay *replay)
{
	for (unsigned i = 0; replay->early_count; i++) {
		replay->early_count -= replay->early[i] != NULL;
		free(replay->early[i]);
		replay->early[i] = NULL;
	}
}

static uint16_t kept_count(const struct replay *replay)
{
	return replay->next - replay->oldest;
}

/* Counting from the oldest. */
static struct kept_frame *kept_at(struct replay *replay, unsigned place)
{
	return &replay->kept[(replay->oldest + place) % REPLAY_FRAMES];
}

bool replay_has_room(const struct replay *replay, unsigned packets)
{
	uint32_t head = replay->kept[replay->oldest % REPLAY_FRAMES].offset;
	uint32_t used = kept_count(replay) ? (replay->tail - head) % REPLAY_BYTES : 0;

	/* Up to a frame is wasted where the bytes wrap. */
	return kept_count(replay) + packets <= REPLAY_FRAMES &&
	       used + (packets + 1) * LARGEST_FRAME < REPLAY_BYTES;
}

void replay_send(struct replay *replay, uint8_t *packet, size_t size)
{
	size += REPLAY_TAG_SIZE;
	if (!kept_count(replay) || replay->tail + size > REPLAY_BYTES)
		replay->tail = 0;
	write_tag(replay, replay->next, packet, size);
	replay->kept[replay->next++ % REPLAY_FRAMES] =
		(struct kept_frame){ replay->tail, ++replay->stamp, size };
	memcpy(replay->bytes + replay->tail, packet, size);
	replay->tail += size;
}

static void resend(struct replay *replay, unsigned place)
{
	struct kept_frame *kept = kept_at(replay, place);
	uint8_t *frame = replay->bytes + kept->offset;

	kept->stamp = ++replay->stamp;
	write_tag(replay, replay->oldest + place, frame, kept->size);
	replay->ops->resend(replay, frame, kept->size);
}

static uint32_t later(uint32_t stamp, uint32_t other)
{
	return (int32_t)(stamp - other) > 0 ? stamp : other;
}

/* False if @expected is stale. */
static bool acknowledge(struct replay *replay, uint16_t expected)
{
	uint16_t count = expected - replay->oldest;

	if (count > kept_count(replay))
		return false;
	replay->oldest = expected;
	replay->made_progress |= count != 0;
	return true;
}

static void take_status(struct replay *replay, uint16_t expected, const uint8_t *arrived)
{
	uint16_t count = expected - replay->oldest;
	uint32_t latest = replay->stamp - INT32_MAX;

	if (count > kept_count(replay))
		return;
	for (unsigned place = 0; place < kept_count(replay); place++) {
		struct kept_frame *kept = kept_at(replay, place);
		unsigned bit = place - count;

		kept->has_arrived |= place < count || (arrived[bit / 8] >> bit % 8 & 1);
		if (kept->has_arrived)
			latest = later(latest, kept->stamp);
	}
	acknowledge(replay, expected);
	for (unsigned place = 0; place < kept_count(replay); place++) {
		const struct kept_frame *kept = kept_at(replay, place);

		if (!kept->has_arrived && later(latest, kept->stamp) == latest)
			resend(replay, place);
	}
}

uint32_t replay_sender_block(const uint8_t *frame, size_t size)
{
	return read_tag(frame, size).block;
}

/* Short of memory, the frame counts as lost. */
static COLD void keep_early(struct replay *replay, uint16_t sequence, const uint8_t *packet,
			    size_t size)
{
	struct early_frame **early = &replay->early[sequence % REPLAY_FRAMES];

	if (*early)
		return;
	*early = malloc(sizeof(**early) + size);
	if (!*early)
		return;
	(*early)->size = size;
	memcpy((*early)->bytes, packet, size);
	replay->early_count++;
}

static COLD void deliver_early(struct replay *replay)
{
	for (struct early_frame *early;
	     (early = replay->early[replay->expected % REPLAY_FRAMES]);) {
		replay->early[replay->expected++ % REPLAY_FRAMES] = NULL;
		replay->early_count--;
		replay->ops->deliver(replay, early->bytes, early->size);
		free(early);
	}
	replay->has_news = true;
}

static COLD void follow_session(struct replay *replay, uint32_t session)
{
	replay_finish(replay);
	replay->former_peer_session = replay->peer_session;
	replay->peer_session = session;
	replay->expected = first_sequence(session);
	replay->reported = replay->expected;
}

/* A peer counts its sessions up, and the one that it replaced began anywhere. */
static bool is_past(const struct replay *replay, uint32_t session)
{
	uint32_t age = (replay->peer_session + SESSIONS - session) % SESSIONS;

	return session == replay->former_peer_session ||
	       (replay->peer_session && age <= REPLAY_PAST_SESSIONS);
}

void replay_receive(struct replay *replay, const uint8_t *frame, size_t size)
{
	struct tag tag = read_tag(frame, size);

	if (unlikely(tag.session != replay->peer_session || !tag.session)) {
		if (is_past(replay, tag.session))
			return;
		follow_session(replay, tag.session);
	}
	if (frame[0] == OPCODE_STATUS) {
		if (size == REPLAY_STATUS_SIZE)
			take_status(replay, tag.expected, frame + BTH_SIZE);
		return;
	}
	acknowledge(replay, tag.expected);
	size -= REPLAY_TAG_SIZE;
	if (unlikely(tag.sequence != replay->expected)) {
		if ((uint16_t)(tag.sequence - replay->expected) < REPLAY_FRAMES &&
		    size <= PACKET_MAX_SIZE)
			keep_early(replay, tag.sequence, frame, size);
		replay->has_news = true;
		return;
	}
	replay->expected++;
	replay->ops->deliver(replay, frame, size);
	if (unlikely(replay->early_count))
		deliver_early(replay);
}

bool replay_owes_status(const struct replay *replay)
{
	return replay->has_news ||
	       (uint16_t)(replay->expected - replay->reported) >= FRAMES_PER_STATUS;
}

void replay_write_status(struct replay *replay, uint32_t dest_qpn,
			 uint8_t status[REPLAY_STATUS_SIZE])
{
	uint32_t bth[] = { htobe32((uint32_t)OPCODE_STATUS << 24 | 0xffff), htobe32(dest_qpn) };

	memset(status, 0, REPLAY_STATUS_SIZE);
	memcpy(status, bth, sizeof(bth));
	for (unsigned bit = 0, left = replay->early_count; left; bit++) {
		if (!replay->early[(replay->expected + bit) % REPLAY_FRAMES])
			continue;
		status[BTH_SIZE + bit / 8] |= 1 << bit % 8;
		left--;
	}
	write_tag(replay, 0, status, REPLAY_STATUS_SIZE);
	replay->has_news = false;
}

void replay_start_timer(struct replay *replay, uint64_t now, uint64_t round_trip)
{
	if (replay->deadline != NEVER || !kept_count(replay))
		return;
	replay->made_progress = false;
	replay->deadline = now + (SHORTEST_TIMEOUT << replay->tries) + round_trip;
}

/* The newest frame that is in doubt draws a status, which shows what else is missing. */
static void probe(struct replay *replay)
{
	unsigned place = kept_count(replay) - 1;

	while (place && kept_at(replay, place)->has_arrived)
		place--;
	resend(replay, place);
}

bool replay_expire(struct replay *replay, uint64_t now, uint64_t round_trip)
{
	replay->deadline = NEVER;
	if (replay->made_progress || !kept_count(replay)) {
		replay->tries = 0;
	} else if (++replay->tries > MOST_TRIES) {
		start_session(replay, replay->session);
		return false;
	} else {
		probe(replay);
	}
	replay_start_timer(replay, now, round_trip);
	return true;
}
