/*
 * Sorting: the packets of a batch leave grouped by size, and the receiver puts them back in order.
 * One GSO send takes only packets of one size, so messages that end in a short packet, or begin
 * with a longer header, would each cost a pass through the kernel.
 *
 * Packets of the size that makes up most of the batch leave last and in order, as *timely* ones.
 * The others leave first, and the receiver holds these *early* ones until their turn. If the
 * timely packet before them is lost, they go with the next packet of the flow.
 *
 * Each packet stays valid RoCEv2: only reserved bits of the BTH are used. A packet without payload
 * that has SORTING_OFFER, which other devices ignore, says that its sender can restore the order.
 */
#pragma once

#include "base/list.h"
#include "wire/icrc.h"

#define SORTING_FLAGS_BYTE 8 /* of the BTH */
#define SORTING_OFFER 0x04
#define SORTING_EARLY 0x08
#define SORTING_SERIAL 0x70 /* of the batch in its flow, or 0 if that is not sorted */
/* Beside FECN and BECN: the packet's place in its batch. */
#define SORTING_PLACE_BYTE 4

/* The most that a batch may have. */
#define SORTED_PACKETS 64
#define SORTED_BYTES (192U << 10)

struct sorted_packet {
	uint8_t *bytes;
	uint32_t size;
};

/* Marks the packets, and puts them in the order in which they leave. It advances *@serial. */
void sort_packets(struct sorted_packet packets[], unsigned count, uint8_t *serial);

static inline bool packet_is_sorted(const uint8_t bth[BTH_SIZE])
{
	return bth[SORTING_FLAGS_BYTE] & SORTING_OFFER && bth[SORTING_FLAGS_BYTE] & SORTING_SERIAL;
}

/* The receiving end, for all flows. */
struct sorter {
	uint64_t (*now)(void);
	/* It may send, but not receive. @note came with the packet. */
	void (*deliver)(void *context, const uint8_t *packet, size_t size, uint8_t note);
	struct list busy_holds, idle_holds; /* the former from the oldest */
	unsigned hold_count;
};

void sorter_init(struct sorter *sorter);
void sorter_finish(struct sorter *sorter);
/* Takes any packet, and delivers those whose turn it is. What it has no room for is lost. */
void sorter_take(struct sorter *sorter, const struct icrc_flow *flow, const uint8_t *packet,
		 size_t size, uint8_t note, void *context);
/* The flow's next packet will go to another sorter. */
void sorter_hand_over(struct sorter *from, struct sorter *to, const struct icrc_flow *flow);

/* Whether that would only deliver the packet. */
static inline bool sorter_passes(const struct sorter *sorter, const uint8_t bth[BTH_SIZE])
{
	return !packet_is_sorted(bth) && list_is_empty(&sorter->busy_holds);
}
