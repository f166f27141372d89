/* A QP's attributes, alone and against its peer's, and what its changes of state cost. */
#include "host/check/checker.h"

#include <stdlib.h>

struct terms {
	unsigned mtu, max_dest_rd_atomic;
};

static bool is_connected_to(const struct responder_view *view, const struct qp *qp)
{
	return view->state >= IBV_QPS_RTR && view->peer_qpn == qp->qpn;
}

/* The peer may be on its way through RESET meanwhile. */
static bool read_peer(const struct checker *checker, const struct qp *qp, struct terms *peer)
{
	struct aperture *aperture = peer_aperture(checker, qp);
	const struct responder_view *view =
		aperture ? aperture_view(aperture, qp->attr.dest_qp_num) : NULL;

	if (!view || !is_connected_to(view, qp))
		return false;
	*peer = (struct terms){ 1U << view->mtu_shift, view->max_dest_rd_atomic };
	return is_connected_to(view, qp);
}

static void compare_mtu(struct checker *checker, const struct qp_notes *notes,
			const struct terms *peer)
{
	const struct qp *qp = notes->sends.qp;
	unsigned ours = 1U << qp->mtu_shift, theirs = peer->mtu;

	if (ours != theirs)
		report_finding(
			checker, FINDING(CHECK_MTU, { { "set", notes->made_ready } }),
			"QP %#x has a path_mtu of %u bytes, and its peer, QP %#x, one of %u. The "
			"first message that is longer than %u fails",
			qp->qpn, ours, qp->attr.dest_qp_num, theirs, MIN(ours, theirs));
}

static void compare_depth(struct checker *checker, const struct qp_notes *notes,
			  const struct terms *peer)
{
	const struct qp *qp = notes->sends.qp;
	unsigned theirs = peer->max_dest_rd_atomic;

	if (qp->attr.max_rd_atomic > theirs)
		report_finding(
			checker, FINDING(CHECK_RD_ATOMIC, { { "set", notes->made_sending } }),
			"QP %#x has a max_rd_atomic of %u, and its peer, QP %#x, a "
			"max_dest_rd_atomic of %u. It fails with status 9 once the peer falls "
			"behind with READs or atomics",
			qp->qpn, qp->attr.max_rd_atomic, qp->attr.dest_qp_num, theirs);
}

void meet_peer(struct checker *checker, struct qp_notes *notes)
{
	const struct qp *qp = notes->sends.qp;
	bool wants_mtu = notes->made_ready && !notes->has_compared_mtu;
	bool wants_depth = notes->made_sending && !notes->has_compared_depth;

	check_early_rkeys(checker, notes);
	if (likely(!wants_mtu && !wants_depth) || qp->transport == TRANSPORT_UD)
		return;

	struct terms peer;

	if (!read_peer(checker, qp, &peer))
		return;
	if (wants_mtu)
		compare_mtu(checker, notes, &peer);
	if (wants_depth)
		compare_depth(checker, notes, &peer);
	notes->has_compared_mtu |= wants_mtu;
	notes->has_compared_depth |= wants_depth;
}

static void check_psn(struct checker *checker, const struct qp *qp, const char *name, uint32_t psn,
		      struct stack *stack)
{
	if (psn > PSN_MASK)
		report_finding(
			checker, FINDING(CHECK_WIDE_PSN, { { "set", stack } }),
			"QP %#x: %s is %#x, and a PSN has 24 bits. Linux cuts it short with a "
			"warning in its log",
			qp->qpn, name, psn);
}

static void check_reset(struct checker *checker, const struct qp_notes *notes)
{
	const struct qp *qp = notes->sends.qp;
	unsigned sends = 0, receives = qp->rq.posted - qp->rq.released;
	const struct work *oldest = NULL;

	list_for_each(link, &notes->sends.work) {
		if (send_is_outstanding(work_at(link)) && !sends++)
			oldest = work_at(link);
	}
	/* The ledger has nothing of a QP that has been flushed. */
	sends = MAX(sends, qp->sq.reported - qp->sq.released);
	if (!oldest && !list_is_empty(&notes->receives.work))
		oldest = work_at(notes->receives.work.next);
	if (!sends && !receives)
		return;
	report_finding(
		checker,
		FINDING(CHECK_RESET,
			{ { "reset", stack_here(checker->stacks) },
			  { "the oldest was posted", oldest ? oldest->posted : NULL } }),
		"QP %#x goes from %s to RESET with %u send%s and %u receive%s whose completions "
		"have not been polled, and now never come. Move it to ERR and drain its CQs first",
		qp->qpn, qp_state_name(qp->state), sends, plural(sends), receives,
		plural(receives));
}

void qp_ending(struct checker *checker, struct qp_notes *notes)
{
	const struct qp *qp = notes->sends.qp;

	meet_peer(checker, notes);
	free(notes->suspicion);
	notes->suspicion = NULL;
	sends_forget(notes);
	queue_end_all(&notes->receives);
	if (qp->responder.srq)
		srq_catch_up(checker, qp->responder.srq);
}

/* The new attributes are in place. */
void qp_changing(struct checker *checker, const struct event *event)
{
	const struct qp *qp = event->qp;
	struct qp_notes *notes = notes_of_qp(checker, qp);

	if (!notes)
		return;
	if (event->state == IBV_QPS_RTR) {
		notes->made_ready = stack_here(checker->stacks);
		check_psn(checker, qp, "rq_psn", qp->attr.rq_psn, notes->made_ready);
		meet_peer(checker, notes);
	} else if (event->state == IBV_QPS_RTS && qp->state == IBV_QPS_RTR) {
		notes->made_sending = stack_here(checker->stacks);
		check_psn(checker, qp, "sq_psn", qp->attr.sq_psn, notes->made_sending);
		meet_peer(checker, notes);
	} else if (event->state == IBV_QPS_SQD && qp->state == IBV_QPS_SQD) {
		notes->made_sending = stack_here(checker->stacks);
		notes->has_compared_depth = false;
		meet_peer(checker, notes);
	} else if (event->state == IBV_QPS_SQE) {
		sends_forget(notes);
		notes->signalled_end = qp->sq.posted;
	} else if (event->state == IBV_QPS_ERR) {
		qp_ending(checker, notes);
	} else if (event->state == IBV_QPS_RESET) {
		check_reset(checker, notes);
		qp_ending(checker, notes);
		notes->signalled_end = notes->drawing_end = notes->fenced_end = 0;
		notes->made_ready = notes->made_sending = NULL;
		notes->has_compared_mtu = notes->has_compared_depth = false;
	}
}

void stale_refused(struct checker *checker, const struct event *event)
{
	const struct qp_notes *notes = notes_of_qp(checker, event->qp);

	if (notes)
		report_finding(
			checker,
			FINDING(CHECK_STALE,
				{ { "connected", notes->made_sending ?: notes->made_ready } }),
			"QP %#x: %s. Only the stale guard has refused it; choose a fresh PSN for "
			"each connection",
			event->qp->qpn, cause_text(event->cause));
}
