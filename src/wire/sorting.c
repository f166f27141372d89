#include "wire/sorting.h"

#include <stdlib.h>
#include <string.h>

#define PLACE_MASK (SORTED_PACKETS - 1)
/* Flows that are in the middle of a batch at once. */
#define MOST_HOLDS 256
/* By then, the timely packets that were to follow are taken for lost. */
#define LONGEST_HOLD (100 * MILLISECOND)

/* The early packets of one batch. */
struct hold {
	struct list link;
	struct icrc_flow flow;
	uint64_t places; /* a bit for each packet that is here */
	uint64_t since;
	bool is_releasing; /* a timely packet has come */
	uint32_t size;
	struct held_packet {
		uint32_t offset;
		uint16_t size;
		uint8_t note;
	} packets[SORTED_PACKETS];
	uint8_t bytes[SORTED_BYTES];
};

static int longest_first(const void *left, const void *right)
{
	const struct sorted_packet *a = left, *b = right;

	if (a->size != b->size)
		return a->size < b->size ? 1 : -1;
	return (a->bytes[SORTING_PLACE_BYTE] & PLACE_MASK) -
	       (b->bytes[SORTING_PLACE_BYTE] & PLACE_MASK);
}

/* Of the size that makes up more than half of the bytes, if one does: Boyer and Moore's vote. */
static uint32_t commonest_size(const struct sorted_packet packets[], unsigned count)
{
	uint32_t leader = 0, lead = 0;

	for (unsigned i = 0; i < count; i++) {
		uint32_t size = packets[i].size;

		if (size == leader) {
			lead += size;
		} else if (size < lead) {
			lead -= size;
		} else {
			leader = size;
			lead = size - lead;
		}
	}
	return leader;
}

void sort_packets(struct sorted_packet packets[], unsigned count)
{
	uint32_t timely_size = commonest_size(packets, count);
	struct sorted_packet timely[SORTED_PACKETS];
	unsigned timely_count = 0, early_count = 0;

	for (unsigned place = 0; place < count; place++) {
		struct sorted_packet packet = packets[place];
		bool is_timely = packet.size == timely_size;

		packet.bytes[SORTING_PLACE_BYTE] |= place;
		packet.bytes[SORTING_FLAGS_BYTE] |=
			SORTING_OFFER | (is_timely ? SORTING_TIMELY : SORTING_EARLY);
		*(is_timely ? &timely[timely_count++] : &packets[early_count++]) = packet;
	}
	qsort(packets, early_count, sizeof(*packets), longest_first);
	memcpy(packets + early_count, timely, timely_count * sizeof(*packets));
}

void sorter_finish(struct sorter *sorter)
{
	list_for_each(link, &sorter->holds)
		free(container_of(link, struct hold, link));
}

static struct hold *find_hold(const struct sorter *sorter, const struct icrc_flow *flow)
{
	list_for_each(link, &sorter->holds) {
		struct hold *hold = container_of(link, struct hold, link);

		if (hold->places && icrc_flow_equal(&hold->flow, flow))
			return hold;
	}
	return NULL;
}

static bool is_overdue(const struct hold *hold, uint64_t now)
{
	return now - hold->since > LONGEST_HOLD;
}

/* One that is done with, or a new one, or else the oldest. */
static struct hold *find_free_hold(struct sorter *sorter, uint64_t now)
{
	struct hold *hold = NULL;

	list_for_each(link, &sorter->holds) {
		hold = container_of(link, struct hold, link);
		if (!hold->places || is_overdue(hold, now))
			return hold;
	}

	struct hold *fresh = sorter->hold_count < MOST_HOLDS ? malloc(sizeof(*fresh)) : NULL;

	if (!fresh)
		return hold;
	sorter->hold_count++;
	list_append(&sorter->holds, &fresh->link);
	return fresh;
}

/* @hold is the flow's last, if that has packets left. Their turn is not going to come. */
static struct hold *begin_hold(struct sorter *sorter, const struct icrc_flow *flow,
			       struct hold *hold)
{
	uint64_t now = sorter->now();

	hold = hold ?: find_free_hold(sorter, now);
	if (!hold)
		return NULL;
	list_remove(&hold->link);
	list_append(sorter->holds.next, &hold->link);
	hold->flow = *flow;
	hold->since = now;
	hold->places = hold->size = 0;
	hold->is_releasing = false;
	return hold;
}

static void hold_packet(struct sorter *sorter, const struct icrc_flow *flow, const uint8_t *packet,
			size_t size, uint8_t note)
{
	unsigned place = packet[SORTING_PLACE_BYTE] & PLACE_MASK;
	struct hold *hold = find_hold(sorter, flow);

	if (!hold || hold->is_releasing || hold->places >> place & 1 ||
	    size > SORTED_BYTES - hold->size)
		hold = begin_hold(sorter, flow, hold);
	if (!hold)
		return;
	hold->packets[place] = (struct held_packet){ hold->size, size, note };
	hold->places |= UINT64_C(1) << place;
	memcpy(hold->bytes + hold->size, packet, size);
	hold->size += size;
}

static void release(const struct sorter *sorter, struct hold *hold, uint64_t places, void *context)
{
	for (places &= hold->places, hold->places ^= places; places; places &= places - 1) {
		const struct held_packet *held = &hold->packets[__builtin_ctzll(places)];

		sorter->deliver(context, hold->bytes + held->offset, held->size, held->note);
	}
}

void sorter_take(struct sorter *sorter, const struct icrc_flow *flow, const uint8_t *packet,
		 size_t size, uint8_t note, void *context)
{
	if (packet[SORTING_FLAGS_BYTE] & SORTING_EARLY) {
		hold_packet(sorter, flow, packet, size, note);
		return;
	}

	uint64_t own = UINT64_C(1) << (packet[SORTING_PLACE_BYTE] & PLACE_MASK);
	struct hold *hold = find_hold(sorter, flow);

	if (hold && is_overdue(hold, sorter->now()))
		hold->places = 0;
	if (hold) {
		hold->is_releasing = true;
		release(sorter, hold, own - 1, context);
	}
	sorter->deliver(context, packet, size, note);
	/* Those that follow without a gap: the carry runs through their bits. */
	if (hold)
		release(sorter, hold, ~(hold->places + 2 * own), context);
}
