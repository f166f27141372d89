/*
 * Requests of the send queue. The program has a buffer back when it polls a completion that covers
 * the request. It may also take a message of the peer's for an answer, and so for proof of
 * delivery; that holds unless the request is then sent again.
 */
#include "host/check/checker.h"
#include "host/check/digest.h"
#include "host/guard.h"

static bool draws_response(const struct work *work)
{
	return !work->rule->is_local && operation_draws_response(work->rule->operation);
}

static bool take_digest(const struct work *work, uint64_t *digest)
{
	*digest = 0;
	for (unsigned i = 0; i < work->span_count; i++) {
		const struct interval *range = &work->spans[i].range;

		if (guard_access(digest, (const void *)range->begin, range->end - range->begin,
				 digest_add))
			return false;
	}
	return true;
}

static bool overlaps_work(const struct work *work, uint64_t begin, uint64_t end)
{
	for (unsigned i = 0; i < work->span_count; i++) {
		if (intervals_overlap(work->spans[i].range.begin, work->spans[i].range.end, begin,
				      end))
			return true;
	}
	return false;
}

static bool lands_on(const struct checker *checker, const struct work *work,
		     const struct ibv_sge *sge, uint32_t length)
{
	for (uint64_t passed = 0; passed < length; passed += sge++->length) {
		const struct key_entry *key =
			key_entry_at(checker->nic->config.aperture, sge->lkey);
		uintptr_t memory = key ? key_translate(key, sge->addr) : 0;

		if (overlaps_work(work, memory, memory + sge->length))
			return true;
	}
	return false;
}

/* By an answer of the peer's, or by a later READ. Both come after the request's delivery. */
static COLD bool is_overwritten_in_order(const struct checker *checker, const struct work *work)
{
	const struct qp *qp = work->queue->qp;
	const struct receive_wqe *receive = qp->responder.receive;

	if (receive && lands_on(checker, work, receive->sges, receive->capacity))
		return true;
	for (uint32_t index = work->index + 1; is_before(index, qp->sq.started); index++) {
		const struct send_wqe *wqe = send_queue_at(&qp->sq, index);

		if (!wqe->rule->is_local && !wqe->failure && !(wqe->flags & IBV_SEND_INLINE) &&
		    operation_draws_response(wqe->rule->operation) &&
		    lands_on(checker, work, wqe->sges, wqe->length))
			return true;
	}
	return false;
}

static void verify(struct checker *checker, struct work *work)
{
	uint64_t digest;

	if (!work->has_digest || !take_digest(work, &digest) || likely(digest == work->digest))
		return;

	const struct finding *finding =
		FINDING(CHECK_BUFFER_CHANGED, { { "posted", work->posted } });

	work->has_digest = false;
	/* A repeat is not worth the search through the queue. */
	if (!report_is_repeat(checker, finding) && is_overwritten_in_order(checker, work))
		return;
	report_finding(checker, finding,
		       WORK_FORMAT
		       ": the buffer of this %s (" SPAN_FORMAT "%s) changed before a completion "
		       "gave it back. The device reads it at any time until then, and a retry "
		       "would send other bytes",
		       WORK_ARGUMENTS(work), work_name(work), SPAN_ARGUMENTS(work->spans),
		       work->span_count > 1 ? ", and more" : "");
}

/* Only the completion of a signalled request frees slots. */
static void check_signalling(struct checker *checker, const struct qp_notes *notes,
			     const struct work *work)
{
	const struct qp *qp = work->queue->qp;
	uint32_t depth = qp->attr.cap.max_send_wr;

	if (unlikely(work->index + 1 - notes->signalled_end == depth))
		report_finding(checker, FINDING(CHECK_UNSIGNALLED, { { "posted", work->posted } }),
			       WORK_FORMAT
			       ": all %u slots of the send queue now hold unsignalled requests. "
			       "Only a signalled completion frees slots, so every later post "
			       "fails with ENOMEM",
			       WORK_ARGUMENTS(work), depth);
}

static void check_depth(struct checker *checker, const struct work *work)
{
	if (draws_response(work) && !work->queue->qp->attr.max_rd_atomic)
		report_finding(checker, FINDING(CHECK_RD_ATOMIC, { { "posted", work->posted } }),
			       WORK_FORMAT
			       ": this %s is posted with max_rd_atomic 0, which a ConnectX "
			       "takes for 1 and other devices do not",
			       WORK_ARGUMENTS(work), work_name(work));
}

/* The WQE keeps neither the number of SGEs nor where inline data came from. */
void send_staged(struct checker *checker, const struct event *event)
{
	const struct ibv_send_wr *wr = event->request;
	const struct work_rule *rule = event->send->rule;

	if (rule->is_local || rule->operation == OP_FLUSH)
		return;
	if (event->send->flags & IBV_SEND_INLINE) {
		check_inline_data(checker, event->qp, wr);
		return;
	}
	for (int i = 0; i < wr->num_sge; i++) {
		if (unlikely(!wr->sg_list[i].length))
			report_empty_sge(
				checker,
				&(struct work){ .queue = &(struct queue){ .qp = event->qp },
						.rule = rule,
						.wr_id = wr->wr_id },
				i);
	}
}

static unsigned count_sges(const struct send_wqe *wqe)
{
	unsigned count = 0;

	if (wqe->rule->is_local || wqe->failure || (wqe->flags & IBV_SEND_INLINE) ||
	    wqe->rule->operation == OP_FLUSH)
		return 0;
	for (uint64_t passed = 0; passed < wqe->length;)
		passed += wqe->sges[count++].length;
	return count;
}

/* The WQEs of one doorbell are told in order, before sq.posted moves. */
static uint32_t index_of(const struct send_queue *queue, const struct send_wqe *wqe)
{
	uint32_t slot = (uint32_t)((const char *)wqe - queue->wqes) / queue->stride;

	return queue->posted + ((slot - queue->posted) & queue->mask);
}

void send_posted(struct checker *checker, const struct event *event)
{
	const struct qp *qp = event->qp;
	const struct send_wqe *wqe = event->send;
	struct qp_notes *notes = notes_of_qp(checker, qp);
	uint32_t index = index_of(&qp->sq, wqe);
	unsigned count = count_sges(wqe);
	enum cause cause;

	if (!notes)
		return;
	if ((wqe->flags & IBV_SEND_SIGNALED) || qp->state >= IBV_QPS_SQE)
		notes->signalled_end = index + 1;
	if (qp->state >= IBV_QPS_SQE)
		return;
	/* A CQ that ignores overruns frees slots with no poll. */
	queue_end_before(&notes->sends, qp->sq.released);
	report_suspicion(checker, notes);
	meet_peer(checker, notes);

	struct work fields = { .queue = &notes->sends,
			       .index = index,
			       .rule = wqe->rule,
			       .wr_id = wqe->wr_id,
			       .rkey = wqe->header.rkey };
	struct work *work = work_begin(checker, &fields, count + (wqe->rule->operation == OP_READ));

	if (!work)
		return;
	for (unsigned i = 0; i < count; i++) {
		if (!work_add_sge(checker, work, &wqe->sges[i], &cause) && cause)
			check_lkey(checker, work, wqe->sges[i].lkey);
	}
	if (!wqe->rule->is_local && wqe->rule->operation != OP_SEND && wqe->length)
		check_rkey(checker, notes, work);
	check_signalling(checker, notes, work);
	check_depth(checker, work);
	if (!check_fence(checker, notes, work, wqe) && !draws_response(work) && work->span_count &&
	    is_enabled(checker, CHECK_BUFFER_CHANGED))
		work->has_digest = take_digest(work, &work->digest);
}

void sends_polled(struct checker *checker, const struct qp *qp)
{
	struct qp_notes *notes = notes_of_qp(checker, qp);

	if (!notes)
		return;
	meet_peer(checker, notes);
	list_for_each(link, &notes->sends.work) {
		if (!is_before(work_at(link)->index, qp->sq.released))
			break;
		verify(checker, work_at(link));
	}
	queue_end_before(&notes->answered, qp->sq.done);
	queue_end_before(&notes->sends, qp->sq.released);
}

void sends_answered(struct checker *checker, struct qp_notes *notes)
{
	const struct qp *qp = notes->sends.qp;

	list_for_each(link, &notes->sends.work) {
		if (!is_before(work_at(link)->index, qp->sq.next))
			break;
		verify(checker, work_at(link));
		work_move(work_at(link), &notes->answered);
	}
	queue_end_before(&notes->answered, qp->sq.done);
}

void sends_retried(struct checker *checker, const struct event *event)
{
	struct qp_notes *notes = notes_of_qp(checker, event->qp);
	struct list later;

	if (!notes)
		return;
	queue_end_before(&notes->answered, event->qp->sq.done);
	list_init(&later);
	list_splice(&later, &notes->sends.work);
	list_for_each(link, &notes->answered.work)
		work_move(work_at(link), &notes->sends);
	list_splice(&notes->sends.work, &later);
}

void sends_forget(struct qp_notes *notes)
{
	queue_end_all(&notes->answered);
	queue_end_all(&notes->sends);
}

/* Nothing will tell of an unsignalled request that is done, with no signalled one after it. */
bool send_is_outstanding(const struct work *work)
{
	const struct send_queue *queue = &work->queue->qp->sq;
	bool is_answered = !work->queue->cq; /* that queue alone is flushed to none */

	return !is_answered &&
	       (!is_before(work->index, queue->done) || is_before(work->index, queue->reported));
}
