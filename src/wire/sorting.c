#include "wire/sorting.h"

#include <stdlib.h>
#include <string.h>

#define PLACE_MASK (SORTED_PACKETS - 1)
#define SERIAL_STEP (SORTING_SERIAL & -SORTING_SERIAL)
#define ALL_PLACES UINT64_MAX
/* Flows that are in the middle of a batch at once. */
#define MOST_HOLDS 256
/* What is left of a batch is not let go later than this, since no network would be so slow. */
#define LONGEST_HOLD (100 * MILLISECOND)

/* The early packets of one batch. */
struct hold {
	struct list link;
	struct icrc_flow flow;
	uint64_t places; /* a bit for each packet that is here */
	uint64_t since;
	uint8_t serial;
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

void sort_packets(struct sorted_packet packets[], unsigned count, uint8_t *serial)
{
	uint32_t timely_size = commonest_size(packets, count);
	struct sorted_packet timely[SORTED_PACKETS];
	unsigned timely_count = 0, early_count = 0;

	*serial = *serial % SORTING_SERIAL + SERIAL_STEP;
	for (unsigned place = 0; place < count; place++) {
		struct sorted_packet packet = packets[place];
		bool is_timely = packet.size == timely_size;

		packet.bytes[SORTING_PLACE_BYTE] |= place;
		packet.bytes[SORTING_FLAGS_BYTE] |=
			SORTING_OFFER | *serial | (is_timely ? 0 : SORTING_EARLY);
		*(is_timely ? &timely[timely_count++] : &packets[early_count++]) = packet;
	}
	qsort(packets, early_count, sizeof(*packets), longest_first);
	memcpy(packets + early_count, timely, timely_count * sizeof(*packets));
}

void sorter_init(struct sorter *sorter)
{
	list_init(&sorter->busy_holds);
	list_init(&sorter->idle_holds);
}

static struct hold *hold_at(struct list *link)
{
	return container_of(link, struct hold, link);
}

void sorter_finish(struct sorter *sorter)
{
	list_splice(&sorter->idle_holds, &sorter->busy_holds);
	list_for_each(link, &sorter->idle_holds)
		free(hold_at(link));
}

static struct hold *find_hold(const struct sorter *sorter, const struct icrc_flow *flow)
{
	list_for_each(link, &sorter->busy_holds) {
		if (icrc_flow_equal(&hold_at(link)->flow, flow))
			return hold_at(link);
	}
	return NULL;
}

void sorter_hand_over(struct sorter *from, struct sorter *to, const struct icrc_flow *flow)
{
	struct hold *hold = find_hold(from, flow);

	if (!hold)
		return;
	list_remove(&hold->link);
	list_append(&to->busy_holds, &hold->link);
	from->hold_count--;
	to->hold_count++;
}

/* One that is idle, or a new one, or else the oldest. */
static struct hold *take_hold(struct sorter *sorter)
{
	if (!list_is_empty(&sorter->idle_holds))
		return hold_at(list_pop(&sorter->idle_holds));

	struct hold *fresh = sorter->hold_count < MOST_HOLDS ? malloc(sizeof(*fresh)) : NULL;

	sorter->hold_count += fresh != NULL;
	if (fresh || list_is_empty(&sorter->busy_holds))
		return fresh;
	return hold_at(list_pop(&sorter->busy_holds));
}

static struct hold *begin_hold(struct sorter *sorter, const struct icrc_flow *flow, uint8_t serial)
{
	struct hold *hold = take_hold(sorter);

	if (!hold)
		return NULL;
	list_append(&sorter->busy_holds, &hold->link);
	hold->flow = *flow;
	hold->serial = serial;
	hold->since = sorter->now();
	hold->places = hold->size = 0;
	return hold;
}

static void add_early(struct hold *hold, unsigned place, const uint8_t *packet, size_t size,
		      uint8_t note)
{
	if (size > SORTED_BYTES - hold->size)
		return;
	hold->packets[place] = (struct held_packet){ hold->size, size, note };
	hold->places |= UINT64_C(1) << place;
	memcpy(hold->bytes + hold->size, packet, size);
	hold->size += size;
}

/* Returns the hold, or NULL if that has become idle. */
static struct hold *release(struct sorter *sorter, struct hold *hold, uint64_t places,
			    void *context)
{
	for (places &= hold->places, hold->places ^= places; places; places &= places - 1) {
		const struct held_packet *held = &hold->packets[__builtin_ctzll(places)];

		sorter->deliver(context, hold->bytes + held->offset, held->size, held->note);
	}
	if (hold->places)
		return hold;
	list_remove(&hold->link);
	list_append(&sorter->idle_holds, &hold->link);
	return NULL;
}

void sorter_take(struct sorter *sorter, const struct icrc_flow *flow, const uint8_t *packet,
		 size_t size, uint8_t note, void *context)
{
	uint8_t serial = packet_is_sorted(packet) ? packet[SORTING_FLAGS_BYTE] & SORTING_SERIAL : 0;
	unsigned place = packet[SORTING_PLACE_BYTE] & PLACE_MASK;
	uint64_t own = UINT64_C(1) << place;
	struct hold *hold = find_hold(sorter, flow);

	/* Its batch is over, and some timely packets were lost. */
	if (hold && hold->serial != serial) {
		if (sorter->now() - hold->since > LONGEST_HOLD)
			hold->places = 0;
		hold = release(sorter, hold, ALL_PLACES, context);
	}
	if (serial && packet[SORTING_FLAGS_BYTE] & SORTING_EARLY) {
		hold = hold ?: begin_hold(sorter, flow, serial);
		if (hold)
			add_early(hold, place, packet, size, note);
		return;
	}
	if (hold)
		hold = release(sorter, hold, own - 1, context);
	sorter->deliver(context, packet, size, note);
	/* Those that follow without a gap: the carry runs through their bits. */
	if (hold)
		release(sorter, hold, ~(hold->places + 2 * own), context);
}
