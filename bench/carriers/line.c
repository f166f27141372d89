/* The limit for short messages on one host: each is one cache line of a ring in shared memory. */
#include "meter/meeting.h"

#include <err.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define LINES 512

struct ring {
	struct line {
		uint8_t bytes[CACHE_LINE - sizeof(uint64_t)];
		_Atomic uint64_t number; /* of its message, from 1; stored last */
	} lines[LINES];
	_Atomic uint64_t taken;
};

_Static_assert(sizeof(struct ring) <= MEETING_SPARE_SIZE, "the ring must fit");

struct rings {
	struct ring *out, *in;
	uint64_t sent, may_send, taken;
};

static void open_rings(struct end *end)
{
	struct rings *rings = allocate(sizeof(*rings));

	if (end->largest > sizeof(rings->in->lines->bytes))
		errx(EXIT_FAILURE, "%zu bytes do not fit in a line", end->largest);
	rings->out = meeting_spare(!end->is_client);
	rings->in = meeting_spare(end->is_client);
	end->state = rings;
}

static bool put_line(struct end *end, bool is_last)
{
	struct rings *rings = end->state;
	struct line *line = &rings->out->lines[rings->sent % LINES];

	if (rings->sent == rings->may_send)
		rings->may_send = rings->out->taken + LINES;
	if (rings->sent == rings->may_send)
		return false;
	memcpy(line->bytes, end->near.bytes, end->size);
	atomic_store_explicit(&line->number, ++rings->sent, memory_order_release);
	return true;
}

static unsigned take_line(struct end *end, bool may_block)
{
	struct rings *rings = end->state;
	struct line *line = &rings->in->lines[rings->taken % LINES];

	if (line->number != rings->taken + 1)
		return 0;
	memcpy(end->far.bytes, line->bytes, end->size);
	if (++rings->taken % (LINES / 4) == 0)
		rings->in->taken = rings->taken;
	return 1;
}

const struct carrier carrier = { open_rings, put_line, take_line };
