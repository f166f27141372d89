/* What ibv_post_send() and the ibv_wr_*() calls share. */
#pragma once

#include "preload/verbs/objects.h"

/* This and the next run with the engine's lock held. */
static inline int post_stage(struct verbs_qp *qp, const struct ibv_send_wr *wr, struct refusal *why)
{
	bool has_ah = qp->ibv.qp_type == IBV_QPT_UD && wr->wr.ud.ah;

	return qp_stage_send(qp->engine, wr, has_ah ? &to_ah(wr->wr.ud.ah)->path : NULL, why);
}

/* @send_flags are those of all the staged requests together. */
static inline void post_ring(struct verbs_qp *qp, unsigned send_flags)
{
	if ((send_flags & IBV_SEND_SIGNALED) || qp->engine->signals_all)
		host_expect_poll(qp->object.host);
	qp_ring_doorbell(qp->engine);
}

/* Without the engine's lock. A doorbell must not ring for half of another thread's batch. */
static inline void post_lock_batch(struct verbs_qp *qp)
{
	if (qp->needs_batch_lock)
		lock_take(&qp->batch->lock);
}

static inline void post_unlock_batch(struct verbs_qp *qp)
{
	if (qp->needs_batch_lock)
		lock_drop(&qp->batch->lock);
}
