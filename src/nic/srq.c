/* Shared receive queues, and the XRC domains that gather them. */
#include "nic/emit.h"
#include "nic/receive_queue.h"

#include <stdlib.h>
#include <string.h>

void xrc_domain_init(struct xrc_domain *domain)
{
	*domain = (struct xrc_domain){ 0 };
	list_init(&domain->qps);
}

struct srq *xrc_domain_find(struct xrc_domain *domain, uint32_t number)
{
	struct interval *place = intervals_find(&domain->srqs, number, number + UINT64_C(1));

	return place ? container_of(place, struct srq, domain_place) : NULL;
}

static int check_depth(const struct nic *nic, uint32_t depth, struct refusal *why)
{
	if (depth < 1 || depth > nic->config.limits.max_srq_wr)
		return refuse(why, EINVAL, "max_wr is %u, and must be from 1 to %u (max_srq_wr)",
			      depth, nic->config.limits.max_srq_wr);
	return 0;
}

static void join_domain(struct srq *srq, struct xrc_domain *domain, struct cq *cq)
{
	struct nic *nic = srq->nic;

	do
		srq->number = ++nic->next_srq_number & QPN_MASK;
	while (!srq->number || xrc_domain_find(domain, srq->number));
	srq->domain = domain;
	srq->cq = cq;
	srq->domain_place = (struct interval){ srq->number, srq->number + 1 };
	intervals_insert(&domain->srqs, &srq->domain_place);
	list_append(&cq->xrc_srqs, &srq->cq_link);
	domain->users++;
	cq->users++;
}

int srq_create(struct pd *pd, struct srq_attr *attr, struct nic_owner *owner, struct srq **srq,
	       struct refusal *why)
{
	struct nic *nic = pd->nic;
	int error = check_depth(nic, attr->sizes.max_wr, why);

	if (error)
		return error;
	if (attr->sizes.max_sge > nic->config.limits.max_sge)
		return refuse(why, EINVAL, "max_sge is %u, and the limit is %u (max_srq_sge)",
			      attr->sizes.max_sge, nic->config.limits.max_sge);
	if (nic->srq_count == nic->config.limits.max_srq)
		return refuse(why, ENOMEM, "all %u SRQs (max_srq) are in use", nic->srq_count);

	struct srq *fresh = malloc(sizeof(*fresh));

	if (!fresh)
		return refuse_out_of_memory(why);
	*fresh = (struct srq){ .nic = nic, .pd = pd, .owner = owner };
	attr->sizes.max_sge = MAX(attr->sizes.max_sge, 1);
	error = receive_queue_init(&fresh->queue, attr->sizes.max_wr, attr->sizes.max_sge, why);
	if (error) {
		free(fresh);
		return error;
	}
	if (attr->domain)
		join_domain(fresh, attr->domain, attr->cq);
	list_init(&fresh->qps);
	fresh->serial = ++nic->srqs_created;
	pd->users++;
	nic->srq_count++;
	emit_activity(nic, EVENT_CREATED, .srq = fresh);
	*srq = fresh;
	return 0;
}

static int resize(struct srq *srq, uint32_t depth, struct refusal *why)
{
	struct receive_queue *queue = &srq->queue, fresh;
	int error = check_depth(srq->nic, depth, why);

	if (error)
		return error;
	if (depth < queue->posted - queue->released)
		return refuse(why, EINVAL, "it holds %u requests, more than the new max_wr of %u",
			      queue->posted - queue->released, depth);
	error = receive_queue_init(&fresh, depth, queue->max_sge, why);
	if (error)
		return error;

	for (uint32_t index = queue->taken; index != queue->posted; index++)
		memcpy(receive_queue_at(&fresh, index), receive_queue_at(queue, index),
		       queue->stride);
	free(queue->wqes);
	queue->wqes = fresh.wqes;
	queue->mask = fresh.mask;
	queue->depth = depth;
	return 0;
}

static COLD int refuse_failed(struct refusal *why)
{
	return refuse(why, EIO, "the SRQ has failed, and can only be destroyed");
}

int srq_modify(struct srq *srq, struct ibv_srq_attr *attr, int mask, struct refusal *why)
{
	uint32_t depth = mask & IBV_SRQ_MAX_WR ? attr->max_wr : srq->queue.depth;
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->limit;

	if (srq->has_failed)
		return refuse_failed(why);
	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return refuse(why, EINVAL, "srq_attr_mask %#x has unknown bits", mask);
	if (limit > depth)
		return refuse(why, EINVAL, "srq_limit %u is more than max_wr %u", limit, depth);

	int error = mask & IBV_SRQ_MAX_WR ? resize(srq, depth, why) : 0;

	if (!error)
		srq->limit = limit;
	return error;
}

void srq_query(const struct srq *srq, struct ibv_srq_attr *attr)
{
	attr->max_wr = srq->queue.depth;
	attr->max_sge = srq->queue.max_sge;
	attr->srq_limit = srq->limit;
}

int srq_destroy(struct srq *srq, struct refusal *why)
{
	if (srq->users)
		return refuse(why, EBUSY, "%u QPs still receive from it", srq->users);
	emit_activity(srq->nic, EVENT_DESTROYING, .srq = srq);
	if (srq->domain) {
		cq_purge(srq->cq, 0, &srq->queue.released, srq->queue.taken - srq->queue.released);
		intervals_remove(&srq->domain->srqs, &srq->domain_place);
		list_remove(&srq->cq_link);
		srq->domain->users--;
		srq->cq->users--;
	}
	srq->pd->users--;
	srq->nic->srq_count--;
	free(srq->queue.wqes);
	free(srq);
	return 0;
}

int srq_post(struct srq *srq, const struct ibv_recv_wr *wr, struct refusal *why)
{
	if (unlikely(srq->has_failed))
		return refuse_failed(why);

	struct nic *nic = srq->nic;
	int error = receive_queue_post(&srq->queue, wr, why);

	if (unlikely(nic->is_watched) && !error)
		emit_posted_receive(nic, NULL, srq);
	return error;
}

void srq_check_limit(struct srq *srq)
{
	if (unlikely(srq->queue.posted - srq->queue.taken < srq->limit)) {
		srq->limit = 0;
		srq->owner->async_event(srq->owner, IBV_EVENT_SRQ_LIMIT_REACHED);
	}
}

bool srq_take(struct srq *srq, struct receive_wqe *wqe)
{
	struct receive_queue *queue = &srq->queue;

	if (queue->taken == queue->posted)
		return false;

	const struct receive_wqe *oldest = receive_queue_at(queue, queue->taken++);

	*wqe = *oldest;
	sges_copy(wqe->sges, oldest->sges, oldest->sge_count);
	srq_check_limit(srq);
	return true;
}
