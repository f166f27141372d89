#include "nic/cq.h"

#include "nic/emit.h"
#include "nic/notifier.h"
#include "nic/storm.h"

#include <stdlib.h>

/* Gives @cq room for @size completions, and moves the ones that it holds. */
static int allocate(struct cq *cq, uint32_t size, bool has_timestamps, struct refusal *why)
{
	uint32_t most = cq->nic->config.limits.max_cqe;

	if (size < 1 || size > most)
		return refuse(why, EINVAL, "cqe is %d, and must be from 1 to %u (max_cqe)",
			      (int)size, most);

	uint32_t slots = round_up_to_power_of_two(size + 1), count = 0;
	struct cqe *entries = aligned_alloc(CACHE_LINE, slots * sizeof(*entries));
	uint64_t *timestamps = has_timestamps ? calloc(slots, sizeof(*timestamps)) : NULL;

	if (!entries || (has_timestamps && !timestamps)) {
		free(entries);
		free(timestamps);
		return refuse_out_of_memory(why);
	}
	for (; !cq_is_empty(cq); cq->polled++, count++) {
		entries[count] = cq->entries[cq->polled & cq->mask];
		if (timestamps)
			timestamps[count] = cq_next_timestamp(cq);
	}
	free(cq->entries);
	free(cq->timestamps);
	cq->entries = entries;
	cq->timestamps = timestamps;
	cq->mask = slots - 1;
	cq->polled = 0;
	cq->written = count;
	return 0;
}

int cq_create(struct nic *nic, const struct cq_attr *attr, struct nic_owner *owner, struct cq **cq,
	      struct refusal *why)
{
	if (nic->cq_count == nic->config.limits.max_cq)
		return refuse(why, ENOMEM, "all %u CQs (max_cq) are in use", nic->cq_count);

	struct cq *fresh = malloc(sizeof(*fresh));

	if (!fresh)
		return refuse_out_of_memory(why);
	*fresh =
		(struct cq){ .nic = nic, .owner = owner, .ignores_overrun = attr->ignores_overrun };
	list_init(&fresh->qps);
	list_init(&fresh->xrc_srqs);

	int error = allocate(fresh, attr->size, attr->has_timestamps, why);

	if (error) {
		free(fresh);
		return error;
	}
	nic->cq_count++;
	fresh->serial = ++nic->cqs_created;
	contender_init(&fresh->turn,
		       weight_by_serial(&nic->config.arbitration.cq_weights, fresh->serial));
	emit_activity(nic, EVENT_CREATED, .cq = fresh);
	*cq = fresh;
	return 0;
}

int cq_resize(struct cq *cq, uint32_t size, struct refusal *why)
{
	if (size < cq->written - cq->polled)
		return refuse(why, EINVAL, "it holds %u completions, more than the new size of %u",
			      cq->written - cq->polled, size);
	return allocate(cq, size, cq->timestamps != NULL, why);
}

int cq_destroy(struct cq *cq, struct refusal *why)
{
	if (cq->users)
		return refuse(why, EBUSY, "%u work queues still complete to it", cq->users);
	emit_activity(cq->nic, EVENT_DESTROYING, .cq = cq);
	if (cq->vector)
		cq->vector->cq_count--;
	cq->nic->cq_count--;
	free(cq->entries);
	free(cq->timestamps);
	free(cq);
	return 0;
}

int cq_set_weight(struct cq *cq, unsigned weight, struct refusal *why)
{
	int error = arbiter_check_weight(weight, why);

	if (error)
		return error;
	if (cq->vector)
		arbiter_set_weight(&cq->vector->arbiter, &cq->turn, weight);
	else
		cq->turn.weight = weight;
	return 0;
}

void cq_arm(struct cq *cq, bool solicited_only)
{
	cq->arming = MAX(cq->arming, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED);
}

/* A QP that has been brought up since the CQ failed finds out here. */
static COLD void lose_completion(struct cq *cq)
{
	storm_add_cq(cq, CAUSE_CQ_OVERRUN);
	storm_add_qp(qp_find(cq->nic, cq_next_entry(cq)->wc.qp_num), cq->failure);
}

void cq_commit(struct cq *cq, bool solicited)
{
	if (unlikely(cq->written - cq->polled == cq->mask || cq->failure)) {
		if (!cq->ignores_overrun || cq->failure) {
			lose_completion(cq);
			return;
		}

		const struct cqe *oldest = &cq->entries[cq->polled++ & cq->mask];

		*oldest->released += oldest->slots;
	}
	if (unlikely(cq->timestamps))
		cq->timestamps[cq->written & cq->mask] = cq->nic->config.ops.now(cq->nic);
	cq->written++;
	if (cq->arming >= (solicited ? CQ_ARMED_SOLICITED : CQ_ARMED)) {
		cq->arming = CQ_UNARMED;
		cq->owner->completion_event(cq->owner);
	}
}

static void move_entry(struct cq *cq, uint32_t to, uint32_t from)
{
	if (cq->timestamps)
		cq->timestamps[to & cq->mask] = cq->timestamps[from & cq->mask];
	cq->entries[to & cq->mask] = cq->entries[from & cq->mask];
}

/* Marks the entry for deletion if it is one of those meant. Returns the slots that this frees. */
static uint32_t strike(struct cqe *cqe, uint32_t qpn, const uint32_t *released)
{
	if (cqe->wc.qp_num != qpn && cqe->released != released)
		return 0;
	*cqe->released += cqe->slots;
	cqe->released = NULL;
	return cqe->slots;
}

/*
 * Programs destroy their QPs in the order in which they flushed them, or in the opposite. So the
 * search works inwards from both ends, and the gaps close towards the middle, which stays in place.
 */
void cq_purge(struct cq *cq, uint32_t qpn, const uint32_t *released, uint32_t most_slots)
{
	uint32_t front = cq->polled, back = cq->written;

	for (uint32_t freed = 0, step = 0; freed < most_slots && front != back; step++)
		freed += strike(&cq->entries[(step % 2 ? --back : front++) & cq->mask], qpn,
				released);

	uint32_t first_kept = front, after_kept = back;

	while (front != cq->polled) {
		if (cq->entries[--front & cq->mask].released)
			move_entry(cq, --first_kept, front);
	}
	for (; back != cq->written; back++) {
		if (cq->entries[back & cq->mask].released)
			move_entry(cq, after_kept++, back);
	}
	cq->polled = first_kept;
	cq->written = after_kept;
}
