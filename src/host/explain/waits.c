/* Requests that wait with no end in sight, which a program sees as a hang. */
#include "host/explain/parts.h"

static bool say_endless_rnr(struct sentence *reason, const struct qp *qp,
			    const struct send_wqe *wqe)
{
	say_unreadiness(reason, qp, wqe);
	say(reason, "; rnr_retry 7 retries for ever");
	return qp->attr.rnr_retry == RNR_RETRY_FOREVER;
}

/* A peer that is only starved, or waits for a page, needs no word. */
static bool say_stopped_peer(struct sentence *reason, const struct qp *qp)
{
	struct qp_owner owner = peer_owner(qp);

	say(reason, "QP %#x is", qp->attr.dest_qp_num);
	say_where(reason, &owner);
	say(reason, ", which is stopped; that costs no retries");
	return owner_is_stopped(&owner);
}

/* A guess can wait for status 12, if that is ever to come. */
static bool say_long_silence(struct sentence *reason, const struct qp *qp)
{
	bool is_certain = say_silence(reason, qp);

	if (!qp->attr.timeout)
		say(reason, "; a timeout of 0 waits for ever");
	else if (qp->nic->config.never_times_out)
		say(reason, "; timeouts=off waits for ever");
	else
		return is_certain;
	return true;
}

/* True once in each LONG_WAIT without progress. */
static bool has_waited_long(const struct qp *qp)
{
	struct qp_troubles *troubles = troubles_of(qp);
	uint64_t now = host_now();
	bool is_same_wait =
		troubles->waiting_since && troubles->waiting_psn == qp->requester.unacked_psn;

	if (is_same_wait && now - troubles->waiting_since < LONG_WAIT)
		return false;
	troubles->waiting_psn = qp->requester.unacked_psn;
	troubles->waiting_since = now;
	return is_same_wait;
}

void explain_wait(struct nic *nic, const struct event *event)
{
	const struct qp *qp = event->qp;
	const struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.done);

	if (!has_waited_long(qp))
		return;

	struct sentence symptom = { 0 }, reason = { 0 };
	bool is_rnr = event->kind == EVENT_RNR_NAK_RECEIVED;
	bool is_worth_telling = is_rnr			     ? say_endless_rnr(&reason, qp, wqe) :
				event->kind == EVENT_DELAYED ? say_stopped_peer(&reason, qp) :
							       say_long_silence(&reason, qp);

	if (!is_worth_telling ||
	    !is_news(qp, is_rnr ? CAUSE_RNR_RETRIES_EXHAUSTED : CAUSE_RETRIES_EXHAUSTED))
		return;
	say(&symptom, "QP %#x wr_id %" PRIu64 ": %s has been waiting for over a second", qp->qpn,
	    wqe->wr_id, wqe->rule->name);
	report(qp, &symptom, &reason);
}
