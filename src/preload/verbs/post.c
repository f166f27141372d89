/* Posting lists of work requests. Those before the first that is refused stand. */
#include "preload/verbs/post.h"

/* The line names no wr_id, so that a program that keeps trying has its repeats folded. */
static COLD int fail_post(const char *verb, const struct object *queue, int error,
			  const struct refusal *why)
{
	return verb_failed(error, why, "%s(%s %#x)", verb, queue->type->noun, queue->number);
}

/* Leaves *@wr at the request that was refused. */
static inline int post_sends(struct verbs_qp *qp, struct ibv_send_wr **wr, struct refusal *why)
{
	struct host *host = qp->object.host;
	int error = 0;

	post_lock_batch(qp);
	if (likely(host_enter(host))) {
		while (*wr && likely(!(error = post_one(qp, *wr, 0, why))))
			*wr = (*wr)->next;
		host_leave(host);
	} else {
		error = refuse_inherited(why);
	}
	post_unlock_batch(qp);
	return error;
}

static FLAT int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct refusal why;
	int error = object_check_verb(&to_qp(qp)->object, "ibv_post_send", &why) ?:
			    post_sends(to_qp(qp), &wr, &why);

	if (likely(!error))
		return 0;
	if (bad_wr)
		*bad_wr = wr;
	return fail_post("ibv_post_send", &to_qp(qp)->object, error, &why);
}

/* A type 1 window: the device chooses the new key. */
static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr request = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
	};
	struct ibv_send_wr *wr = &request;
	struct refusal why;
	int error = object_check_verb(&to_qp(qp)->object, "ibv_bind_mw", &why) ?:
			    post_sends(to_qp(qp), &wr, &why);

	if (error)
		return fail_post("ibv_bind_mw", &to_qp(qp)->object, error, &why);
	mw->rkey = request.bind_mw.rkey;
	return 0;
}

/* To a QP or else to an SRQ; once inlined, it knows which. */
static inline int post_receives(const char *verb, const struct object *queue, struct qp *qp,
				struct srq *srq, bool is_shared, struct ibv_recv_wr *wr,
				struct ibv_recv_wr **bad_wr)
{
	struct host *host = queue->host;
	struct refusal why;
	int error = object_check_verb(queue, verb, &why);

	if (likely(!error && host_enter(host))) {
		for (; wr; wr = wr->next) {
			error = is_shared ? srq_post(srq, wr, &why) : qp_post_receive(qp, wr, &why);
			if (unlikely(error))
				break;
		}
		host_leave_quietly(host);
	} else if (!error) {
		error = refuse_inherited(&why);
	}
	if (likely(!error))
		return 0;
	if (bad_wr)
		*bad_wr = wr;
	return fail_post(verb, queue, error, &why);
}

static FLAT int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct verbs_qp *qp = to_qp(ibv);

	return post_receives("ibv_post_recv", &qp->object, qp->engine, NULL, false, wr, bad_wr);
}

static FLAT int post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr,
			      struct ibv_recv_wr **bad_wr)
{
	struct verbs_srq *srq = to_srq(ibv);

	return post_receives("ibv_post_srq_recv", &srq->object, NULL, srq->engine, true, wr,
			     bad_wr);
}

void install_post_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.bind_mw = bind_mw;
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.post_srq_recv = post_srq_recv;
}
