/* The error that stops a QP. The flushes that follow, or that were asked for, are not explained. */
#include "host/explain/parts.h"
#include "nic/key.h"

static const char *const status_texts[] = {
	[IBV_WC_LOC_LEN_ERR] = "local length error",
	[IBV_WC_LOC_QP_OP_ERR] = "local QP operation error",
	[IBV_WC_LOC_PROT_ERR] = "local protection error",
	[IBV_WC_MW_BIND_ERR] = "memory window bind error",
	[IBV_WC_BAD_RESP_ERR] = "bad response",
	[IBV_WC_LOC_ACCESS_ERR] = "local access error",
	[IBV_WC_REM_INV_REQ_ERR] = "remote invalid request",
	[IBV_WC_REM_ACCESS_ERR] = "remote access error",
	[IBV_WC_REM_OP_ERR] = "remote operation error",
	[IBV_WC_RETRY_EXC_ERR] = "transport retries exceeded",
	[IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retries exceeded",
};

static void say_failed_work(struct sentence *symptom, const struct event *event)
{
	say(symptom, "QP %#x wr_id %" PRIu64 ": %s failed, status %d (%s)", event->qp->qpn,
	    event->wr_id, event->work_name, event->status, status_texts[event->status]);
}

static bool is_our_rkey(const struct qp *qp, uint32_t rkey)
{
	const struct key_entry *entry = key_entry_at(qp->nic->config.aperture, rkey);

	return entry && entry->kind >= KEY_ORDINARY && entry->rkey == rkey;
}

/* The half of the story that the responder lacks. */
static void say_what_was_sent(struct sentence *reason, const struct qp *qp,
			      const struct send_wqe *wqe, enum cause peer_cause)
{
	if (peer_cause == CAUSE_RECEIVE_TOO_SHORT)
		say(reason, ", and the message has %u", wqe->length);
	else if (peer_cause == CAUSE_PACKET_LENGTH)
		say(reason, ", and %u at this QP", 1U << qp->mtu_shift);
	else if (peer_cause == CAUSE_TOO_MANY_READS)
		say(reason, ", and max_rd_atomic is %u at this QP", qp->attr.max_rd_atomic);
	else if (peer_cause == CAUSE_KEY_UNKNOWN && wqe->header.operation != OP_SEND &&
		 peer_owner(qp).fate != OWNER_IS_US && is_our_rkey(qp, wqe->header.rkey))
		say(reason, "; it is a key of this process's own");
}

/* Over a wire, the NAK's code is all that we get. */
static void say_remote_refusal(struct sentence *reason, const struct event *event,
			       const struct send_wqe *wqe)
{
	const struct qp *qp = event->qp;

	say_qp(reason, qp->nic, qp->attr.dest_qp_num, &qp->path);
	say(reason, " %s %u bytes", event->cause == CAUSE_PEER_OPERATION ? "failed at" : "refused",
	    wqe->length);
	if (wqe->header.operation != OP_SEND)
		say(reason, " at %#" PRIx64 " under rkey %#x", wqe->header.address,
		    wqe->header.rkey);
	if (event->cause == CAUSE_PEER_INVALID_REQUEST)
		say(reason, " with a path_mtu of %u", 1U << qp->mtu_shift);
	say(reason, "; if verbatim runs there, it has said why");
}

static void say_peer_refusal(struct sentence *reason, const struct event *event,
			     const struct send_wqe *wqe)
{
	const struct qp *qp = event->qp;
	struct qp_owner owner = peer_owner(qp);
	struct sentence notice = { 0 };

	if (!event->peer_cause) {
		say_remote_refusal(reason, event, wqe);
		return;
	}

	bool has_notice = notice_read(&owner, qp->attr.dest_qp_num, &notice) == event->peer_cause;

	say(reason, "%s", has_notice ? notice.text : cause_text(event->peer_cause));
	say_where(reason, &owner);
	if (has_notice)
		say_what_was_sent(reason, qp, wqe, event->peer_cause);
}

/* A responder cuts a READ's data by its own path_mtu. */
static void say_bad_response(struct sentence *reason, const struct qp *qp)
{
	struct qp_owner owner = peer_owner(qp);
	const struct responder_view *peer = owner_view(&owner, qp->attr.dest_qp_num);
	unsigned peer_shift = peer ? MIN(peer->mtu_shift, LARGEST_MTU_SHIFT) : qp->mtu_shift;

	if (peer_shift == qp->mtu_shift) {
		say(reason, "%s, as when the peer's path_mtu is not %u",
		    cause_text(CAUSE_BAD_RESPONSE), 1U << qp->mtu_shift);
		return;
	}
	say(reason, "path_mtu is %u at ", 1U << peer_shift);
	say_qp(reason, qp->nic, qp->attr.dest_qp_num, &qp->path);
	say(reason, ", and %u at this QP", 1U << qp->mtu_shift);
}

static void say_send_failure(struct sentence *reason, const struct event *event)
{
	const struct qp *qp = event->qp;
	const struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.done - 1);

	switch (event->cause) {
	case CAUSE_PEER_INVALID_REQUEST ... CAUSE_PEER_OPERATION:
		return say_peer_refusal(reason, event, wqe);
	case CAUSE_BAD_RESPONSE:
		return say_bad_response(reason, qp);
	case CAUSE_RETRIES_EXHAUSTED:
		if (!qp->requester.saw_gap || qp->path.is_local)
			return (void)say_silence(reason, qp);
		say_qp(reason, qp->nic, qp->attr.dest_qp_num, &qp->path);
		return say(reason,
			   " answers, but packets are lost or reordered on the way, and retry_cnt "
			   "is %u",
			   qp->attr.retry_cnt);
	case CAUSE_RNR_RETRIES_EXHAUSTED:
		say_unreadiness(reason, qp, wqe);
		return say(reason, ", and rnr_retry is %u", qp->attr.rnr_retry);
	case CAUSE_MESSAGE_TOO_LONG:
		return say(reason, "it has %u bytes, and the port's max_msg_sz is %u", wqe->length,
			   qp->nic->config.limits.max_message);
	case CAUSE_DATAGRAM_TOO_LONG:
		return say(reason, "it has %u bytes, and a datagram must fit the port's MTU of %u",
			   wqe->length, 1U << qp->mtu_shift);
	case CAUSE_ATOMIC_LENGTH:
		return say(reason, "%s, not %u", cause_text(event->cause), wqe->length);
	case CAUSE_OPCODE_UNSUPPORTED:
		return say(reason, "a QP of type %s does not have this opcode",
			   transport_name(qp->transport));
	default:
		return say_cause(reason, qp, event->cause, event->access, event->bytes_landed);
	}
}

void explain_failed_send(struct nic *nic, const struct event *event)
{
	struct sentence symptom = { 0 }, reason = { 0 }, notice = { 0 };

	if (!event->is_first_error)
		return;
	say_failed_work(&symptom, event);
	say_send_failure(&reason, event);
	say(&notice, "its own %s failed with status %d: %s", event->work_name, event->status,
	    reason.text);
	/* Under a cause that no NAK has, so that only a peer that gets status 12 quotes it. */
	notice_post(event->qp, CAUSE_FLUSHED, &notice);
	report_error(event, &symptom, &reason);
}

static void say_fault(struct sentence *reason, const struct qp *qp)
{
	const struct responder *responder = &qp->responder;

	say_refusal(reason, qp, responder->fault_cause, &responder->fault_request,
		    &responder->fault_access);
}

void announce_refusal(struct nic *nic, const struct event *event)
{
	struct sentence reason = { 0 };

	say_fault(&reason, event->qp);
	notice_post(event->qp, event->cause, &reason);
}

static void say_storm(struct sentence *reason, const struct qp *qp, enum cause cause)
{
	const struct cq *cq = qp->send_cq && qp->send_cq->failure ? qp->send_cq : qp->receive_cq;

	say(reason, "%s", cause_text(cause));
	if (cause == CAUSE_CQ_OVERRUN && cq && cq->failure)
		say(reason, ": it has room for %u completions", cq->mask);
}

void explain_failed_responder(struct nic *nic, const struct event *event)
{
	const struct qp *qp = event->qp;
	const struct packet_header *request = &qp->responder.fault_request;
	struct sentence symptom = { 0 }, reason = { 0 };

	if (!event->is_first_error)
		return;
	if (cause_is_storm(event->cause)) {
		say(&symptom, "QP %#x went to ERR", qp->qpn);
		say_storm(&reason, qp, event->cause);
		notice_post(qp, event->cause, &reason);
		report_error(event, &symptom, &reason);
		return;
	}
	if (event->kind == EVENT_RECEIVE_FAILED) {
		say_failed_work(&symptom, event);
		say(&symptom, ", over ");
	} else {
		say(&symptom, "QP %#x went to ERR over ", qp->qpn);
	}
	say_request(&symptom, qp, request, NULL);
	say_fault(&reason, qp);
	say_what_arrived(&reason, qp, event->cause, request);
	report_error(event, &symptom, &reason);
}
