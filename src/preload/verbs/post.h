/* What ibv_post_send() and the ibv_wr_*() calls share. */
#pragma once

#include "nic/express.h"
#include "preload/verbs/objects.h"

static inline const struct path *post_path(const struct verbs_qp *qp, const struct ibv_send_wr *wr)
{
	return qp->ibv.qp_type == IBV_QPT_UD && wr->wr.ud.ah ? &to_ah(wr->wr.ud.ah)->path : NULL;
}

/* The next two are called with the engine's lock held. */

static inline void post_announce(struct host *host, const struct verbs_qp *qp, unsigned send_flags)
{
	if ((send_flags & IBV_SEND_SIGNALED) || qp->engine->signals_all)
		host_expect_poll(host);
}

/* Also sends what has been staged, whose flags are @staged_flags. */
static inline int post_one(struct host *host, struct verbs_qp *qp, const struct ibv_send_wr *wr,
			   unsigned staged_flags, struct refusal *why)
{
	post_announce(host, qp, wr->send_flags | staged_flags);
	return qp_post_send(qp->engine, wr, post_path(qp, wr), why);
}

/* The common case. Called without the engine's lock. False if it has done nothing. */
static inline bool post_at_once(struct verbs_qp *qp, const struct ibv_send_wr *wr)
{
	struct host *host = host_enter_at_once(&qp->engine->nic);

	if (unlikely(!host))
		return false;
	post_announce(host, qp, wr->send_flags);

	bool is_sent = express_send(qp->engine, wr, post_path(qp, wr));

	host_leave(host);
	return is_sent;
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
