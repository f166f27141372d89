/*
 * The DMA engine. A transfer is first mapped, which checks every key and finds the memory, and only
 * then copied. It ends done, failed, or paused at an absent page with the place to resume from.
 */
#pragma once

#include "nic/key.h"
#include "nic/qp.h"

/* A piece of a null region has no address. */
struct mapping {
	uint32_t wanted; /* bytes to map; a longer range is still checked whole */
	uint32_t length; /* bytes mapped: less than wanted if the next page is absent */
	unsigned count;
	struct page_fault fault; /* about that page; its length is 0 if there is none */
	struct iovec pieces[NIC_MAX_SGE];
};

static inline void mapping_init(struct mapping *mapping, uint32_t wanted)
{
	mapping->wanted = wanted;
	mapping->length = 0;
	mapping->count = 0;
	mapping->fault.length = 0;
}

static inline void mapping_add(struct mapping *mapping, uintptr_t memory, uint32_t length)
{
	mapping->pieces[mapping->count++] = (struct iovec){ (void *)memory, length };
	mapping->length += length;
}

/* Adds one range. */
enum cause dma_map(struct qp *qp, const struct access *access, struct mapping *mapping);

/* The memory of a range that passes its checks and is resident. NULL says no more than that. */
void *dma_find(struct qp *qp, const struct access *access);

/* A stretch of a work request's scatter/gather list. */
struct local_range {
	const struct ibv_sge *sges;
	uint32_t pd, rights;
	uint32_t offset, length; /* within the list */
};

enum cause dma_map_local(struct qp *qp, const struct local_range *range, struct mapping *mapping);

/* Stops that part of the QP until the mapping's absent page is there, unless that is a trap. */
enum cause dma_pause(struct qp *qp, const struct mapping *mapping, enum stall stall);

/*
 * Shortens an outgoing burst to the whole packets that are mapped, or pauses if there are none.
 * The burst's pieces become the mapping's.
 */
enum cause dma_attach(struct qp *qp, const struct mapping *mapping, struct burst *burst,
		      enum stall stall);

enum cause dma_scatter(struct nic *nic, const struct mapping *mapping, uint32_t offset,
		       const void *from, uint32_t length);

/*
 * Scatters an incoming burst's payload, or what is left of it after a pause. At an absent page it
 * pauses the QP's inbound side, and the same burst comes again when the page is there. After a
 * pause or a failure, qp->placed is how much of the burst has landed.
 */
enum cause dma_place(struct qp *qp, const struct mapping *mapping, const void *payload);
