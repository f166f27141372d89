/* Receive queues: a QP's own, and shared ones. */
#pragma once

#include "nic/cq.h"
#include "nic/region.h"

struct receive_wqe {
	uint64_t wr_id;
	uint32_t capacity; /* of all its SGEs, or UINT32_MAX if that is less */
	uint32_t sge_count;
	struct ibv_sge sges[];
};

/* released <= taken <= posted, all running freely. */
struct receive_queue {
	char *wqes;
	uint32_t stride, mask;
	uint32_t depth, max_sge;
	uint32_t posted, taken, released;
};

/* An XRC domain: the SRQs that its receiving QPs may deliver to. */
struct xrc_domain {
	struct intervals srqs; /* by number */
	struct list qps;
	uint32_t users;
};

struct srq_attr {
	struct ibv_srq_attr sizes; /* in and out; the limit is ignored */
	/* For an XRC SRQ. */
	struct xrc_domain *domain;
	struct cq *cq;
};

struct srq {
	struct receive_queue queue;
	uint32_t limit;
	uint32_t number;
	uint32_t users;
	struct nic *nic;
	uint8_t group; /* see partition.c */
	struct pd *pd;
	struct nic_owner *owner;
	struct xrc_domain *domain;
	struct cq *cq;
	struct interval domain_place;
	struct list cq_link;
	struct list qps;
	uint32_t serial; /* its order of creation, from 1 */
	bool has_failed;
};

void xrc_domain_init(struct xrc_domain *domain);

int srq_create(struct pd *pd, struct srq_attr *attr, struct nic_owner *owner, struct srq **srq,
	       struct refusal *why);
int srq_modify(struct srq *srq, struct ibv_srq_attr *attr, int mask, struct refusal *why);
void srq_query(const struct srq *srq, struct ibv_srq_attr *attr);
int srq_destroy(struct srq *srq, struct refusal *why);
/* Posts this one request, and does not follow wr->next. */
int srq_post(struct srq *srq, const struct ibv_recv_wr *wr, struct refusal *why);

/* The rest is for the engine. */

/* Returns their length, or UINT32_MAX if that is less. */
static inline uint32_t sges_copy(struct ibv_sge *to, const struct ibv_sge *from, uint32_t count)
{
	uint64_t length = 0;

	if (likely(count == 1)) {
		*to = *from;
		return from->length;
	}
	for (uint32_t i = 0; i < count; i++) {
		to[i] = from[i];
		length += from[i].length;
	}
	return MIN(length, UINT32_MAX);
}

static inline size_t receive_wqe_size(uint32_t sge_count)
{
	return sizeof(struct receive_wqe) + sge_count * sizeof(struct ibv_sge);
}

static inline struct receive_wqe *receive_queue_at(const struct receive_queue *queue,
						   uint32_t index)
{
	return (struct receive_wqe *)(queue->wqes + (size_t)(index & queue->mask) * queue->stride);
}

static inline bool receive_queue_is_full(const struct receive_queue *queue)
{
	return queue->posted - queue->released >= queue->depth;
}

static inline void receive_queue_add(struct receive_queue *queue, uint64_t wr_id,
				     const struct ibv_sge *sges, uint32_t sge_count)
{
	struct receive_wqe *wqe = receive_queue_at(queue, queue->posted++);

	wqe->wr_id = wr_id;
	wqe->sge_count = sge_count;
	wqe->capacity = sges_copy(wqe->sges, sges, sge_count);
}

int receive_queue_init(struct receive_queue *queue, uint32_t depth, uint32_t max_sge,
		       struct refusal *why);
int receive_queue_post(struct receive_queue *queue, const struct ibv_recv_wr *wr,
		       struct refusal *why);
/* Moves the oldest request to @wqe, since other QPs' completions may free its slot. */
bool srq_take(struct srq *srq, struct receive_wqe *wqe);
/* After a request has been taken. */
void srq_check_limit(struct srq *srq);
struct srq *xrc_domain_find(struct xrc_domain *domain, uint32_t number);
