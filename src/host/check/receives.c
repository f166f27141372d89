/* Receives, from their post until a message takes them. */
#include "host/check/checker.h"

static struct queue *queue_of(struct checker *checker, const struct event *event)
{
	struct srq_notes *srq = event->srq ? notes_of_srq(checker, event->srq) : NULL;
	struct qp_notes *qp = event->srq ? NULL : notes_of_qp(checker, event->qp);

	if (srq)
		return &srq->receives;
	return qp ? &qp->receives : NULL;
}

static void check_overlap(struct checker *checker, const struct span *span)
{
	const struct work *work = span->work;
	const struct span *other =
		span_find(&checker->receive_buffers, span->range.begin, span->range.end);

	if (other)
		report_finding(
			checker,
			FINDING(CHECK_RECEIVE_OVERLAP,
				{ { "posted", work->posted },
				  { "the other was posted", other->work->posted == work->posted ?
								    NULL :
								    other->work->posted } }),
			WORK_FORMAT ": this receive (" SPAN_FORMAT ") overlaps that of " WORK_FORMAT
				    " (" SPAN_FORMAT
				    "). One message may overwrite the other before "
				    "the program has read it",
			WORK_ARGUMENTS(work), SPAN_ARGUMENTS(span), WORK_ARGUMENTS(other->work),
			SPAN_ARGUMENTS(other));
}

static void report_key(struct checker *checker, const struct work *work, const struct ibv_sge *sge,
		       enum cause cause)
{
	report_finding(checker, FINDING(CHECK_RECEIVE_KEY, { { "posted", work->posted } }),
		       WORK_FORMAT ": lkey %#x does not serve this receive (%u bytes at %#" PRIx64
				   "): %s. That shows only when a message reaches those bytes",
		       WORK_ARGUMENTS(work), sge->lkey, sge->length, sge->addr, cause_text(cause));
}

void receive_posted(struct checker *checker, const struct event *event)
{
	const struct receive_queue *source = event->srq ? &event->srq->queue : &event->qp->rq;
	const struct receive_wqe *wqe = event->receive;
	struct work fields = {
		.queue = queue_of(checker, event),
		.index = source->posted - 1,
		.wr_id = wqe->wr_id,
	};
	struct work *work;
	enum cause cause;

	if (!fields.queue || (!event->srq && event->qp->state == IBV_QPS_ERR))
		return;
	if (!event->srq)
		report_suspicion(checker, container_of(fields.queue, struct qp_notes, receives));
	work = work_begin(checker, &fields, wqe->sge_count);
	if (!work)
		return;
	for (const struct ibv_sge *sge = wqe->sges; sge < wqe->sges + wqe->sge_count; sge++) {
		struct span *span = work_add_sge(checker, work, sge, &cause);

		if (unlikely(!sge->length)) {
			report_empty_sge(checker, work, sge - wqe->sges);
		} else if (span && is_enabled(checker, CHECK_RECEIVE_OVERLAP)) {
			check_overlap(checker, span);
			span_join(span, &checker->receive_buffers);
		} else if (cause && !check_lkey(checker, work, sge->lkey)) {
			report_key(checker, work, sge, cause);
		}
	}
}

void srq_catch_up(struct checker *checker, const struct srq *srq)
{
	struct srq_notes *notes = notes_of_srq(checker, srq);

	if (notes)
		queue_end_before(&notes->receives, srq->queue.taken);
}

void receive_ended(struct checker *checker, const struct event *event)
{
	struct qp_notes *notes = notes_of_qp(checker, event->qp);

	if (event->srq)
		srq_catch_up(checker, event->srq);
	if (!notes)
		return;
	report_suspicion(checker, notes);
	queue_end_before(&notes->receives, event->qp->rq.taken);
	if (event->completion->status == IBV_WC_SUCCESS) {
		meet_peer(checker, notes);
		sends_answered(checker, notes);
	}
}
