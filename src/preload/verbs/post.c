/* Posting lists of work requests. Those before the first that is refused stand. */
#include "preload/verbs/post.h"

#include "nic/express.h"

/* The line names no wr_id, so that a program that keeps trying has its repeats folded. */
static COLD int fail_post(const char *verb, const struct object *queue, int error,
			  const struct refusal *why)
{
	return verb_failed(error, why, "%s(%s %#x)", verb, queue->type->noun, queue->number);
}

/* Leaves *@wr at the request that was refused. */
static inline int post_sends(struct verbs_qp *qp, struct ibv_send_wr **wr, struct refusal *why)
{
	int error = 0;

	post_lock_batch(qp);

	struct host *host = host_enter_home(&qp->engine->nic);

	if (likely(host)) {
		while (*wr && likely(!(error = post_one(host, qp, *wr, 0, why))))
			*wr = (*wr)->next;
		host_leave(host);
	} else {
		error = refuse_inherited(why);
	}
	post_unlock_batch(qp);
	return error;
}

static FLAT int post_send_list(struct ibv_qp *qp, struct ibv_send_wr *wr,
			       struct ibv_send_wr **bad_wr)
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

static FLAT int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct verbs_qp *qp = to_qp(ibv);

	if (likely(wr && !wr->next && !qp->needs_batch_lock && post_at_once(qp, wr)))
		return 0;
	return post_send_list(ibv, wr, bad_wr);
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
	int error = object_check_verb(&to_qp(qp)->object, "ibv_bind_mw", &why);

	if (!error && (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED))
		error = refuse(&why, EINVAL, "a type 1 window cannot be ZERO_BASED");
	if (!error)
		error = post_sends(to_qp(qp), &wr, &why);
	if (error)
		return fail_post("ibv_bind_mw", &to_qp(qp)->object, error, &why);
	mw->rkey = request.bind_mw.rkey;
	return 0;
}

/* To a QP or else to an SRQ. */
static FLAT int post_receive_list(const struct object *queue, struct qp *qp, struct srq *srq,
				  struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	const char *verb = srq ? "ibv_post_srq_recv" : "ibv_post_recv";
	struct refusal why;
	int error = object_check_verb(queue, verb, &why);
	struct host *host = error ? NULL : host_enter_home(srq ? &srq->nic : &qp->nic);

	if (likely(host)) {
		for (; wr; wr = wr->next) {
			error = srq ? srq_post(srq, wr, &why) : qp_post_receive(qp, wr, &why);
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
	struct host *host;

	if (likely(wr && !wr->next && (host = host_enter_at_once(&qp->engine->nic)))) {
		bool is_posted = express_post_receive(qp->engine, wr);

		host_leave_at_once(host);
		if (likely(is_posted))
			return 0;
	}
	return post_receive_list(&qp->object, qp->engine, NULL, wr, bad_wr);
}

static FLAT int post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr,
			      struct ibv_recv_wr **bad_wr)
{
	struct verbs_srq *srq = to_srq(ibv);
	struct host *host;

	if (likely(wr && !wr->next && (host = host_enter_at_once(&srq->engine->nic)))) {
		bool is_posted = express_post_shared_receive(srq->engine, wr);

		host_leave_at_once(host);
		if (likely(is_posted))
			return 0;
	}
	return post_receive_list(&srq->object, NULL, srq->engine, wr, bad_wr);
}

void install_post_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.bind_mw = bind_mw;
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.post_srq_recv = post_srq_recv;
}
