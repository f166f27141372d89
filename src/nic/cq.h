/* Completion queues. */
#pragma once

#include "nic/nic.h"

struct cqe {
	struct ibv_wc wc;
	/* As on hardware, queue slots come free when their completion is polled. */
	uint32_t *released;
	uint32_t slots;
};

struct cq_attr {
	uint32_t size;
	bool has_timestamps;
	bool ignores_overrun; /* the oldest entry gives way */
};

enum cq_arming {
	CQ_UNARMED,
	CQ_ARMED_SOLICITED,
	CQ_ARMED,
};

struct cq {
	struct cqe *entries;
	uint32_t mask; /* also how many entries it holds */
	uint32_t written, polled;
	enum cq_arming arming;
	uint64_t *timestamps; /* beside the entries, or NULL */
	bool ignores_overrun;
	uint8_t failure; /* enum cause */
	uint32_t users;
	struct nic *nic;
	uintptr_t poller; /* the environment's name for who last found it empty, or 0 */
	uint8_t group;	  /* see partition.c */
	struct nic_owner *owner;
	uint32_t serial;	   /* its order of creation, from 1 */
	struct list qps, xrc_srqs; /* that complete to it */

	/* See notifier.h. */
	struct vector *vector; /* or NULL */
	struct contender turn;
	uint32_t pending_events;
};

int cq_create(struct nic *nic, const struct cq_attr *attr, struct nic_owner *owner, struct cq **cq,
	      struct refusal *why);
int cq_resize(struct cq *cq, uint32_t size, struct refusal *why);
int cq_destroy(struct cq *cq, struct refusal *why);

/* For its completion vector. */
int cq_set_weight(struct cq *cq, unsigned weight, struct refusal *why);

/* One-shot: the next completion added calls the owner's completion_event(). */
void cq_arm(struct cq *cq, bool solicited_only);

static inline bool cq_is_empty(const struct cq *cq)
{
	return cq->written == cq->polled;
}

/* Of a queue that is not empty. */
static inline const struct cqe *cq_oldest(const struct cq *cq)
{
	return &cq->entries[cq->polled & cq->mask];
}

/* A guess, which any thread may make at any time. */
static inline __attribute__((no_sanitize("thread"))) bool cq_looks_ready(const struct cq *cq)
{
	return __atomic_load_n(&cq->written, __ATOMIC_RELAXED) !=
	       __atomic_load_n(&cq->polled, __ATOMIC_RELAXED);
}

/* When the next completion to be polled was written, by nic_ops.now(); 0 without timestamps. */
static inline uint64_t cq_next_timestamp(const struct cq *cq)
{
	return cq->timestamps ? cq->timestamps[cq->polled & cq->mask] : 0;
}

void emit_polled(const struct cq *cq, struct ibv_wc *completions, int count);

/* cq_poll() while nobody observes that. */
static inline int cq_take(struct cq *cq, int most, struct ibv_wc *completions)
{
	int count = 0;

	for (; count < most && !cq_is_empty(cq); count++) {
		const struct cqe *cqe = &cq->entries[cq->polled++ & cq->mask];

		completions[count] = cqe->wc;
		*cqe->released += cqe->slots;
	}
	/* Starting over keeps a queue that is polled promptly within a few cache lines. */
	if (count && cq_is_empty(cq))
		cq->polled = cq->written = 0;
	return count;
}

static inline int cq_poll(struct cq *cq, int most, struct ibv_wc *completions)
{
	int count = cq_take(cq, most, completions);

	if (count && unlikely(nic_is_observed(cq->nic, EVENT_POLLED)))
		emit_polled(cq, completions, count);
	return count;
}

/* The rest is for the engine. */

/* The entry to fill in before cq_commit(). One is always spare, even in a full queue. */
static inline struct cqe *cq_next_entry(struct cq *cq)
{
	return &cq->entries[cq->written & cq->mask];
}

void cq_commit(struct cq *cq, bool solicited);
/*
 * Deletes the unpolled completions of the QP, or those that release slots of the counter. It looks
 * no further once they have released @most_slots.
 */
void cq_purge(struct cq *cq, uint32_t qpn, const uint32_t *released, uint32_t most_slots);
