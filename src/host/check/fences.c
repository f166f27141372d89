/*
 * A request does not wait for an earlier READ or atomic unless it has IBV_SEND_FENCE. It depends on
 * one if it sends what that is yet to bring, or changes what a READ is yet to fetch.
 */
#include "host/check/checker.h"

static void report_dependency(struct checker *checker, const struct work *work,
			      const struct span *earlier, const char *how, const char *outcome)
{
	report_finding(checker,
		       FINDING(CHECK_FENCE,
			       { { "posted", work->posted },
				 { "the earlier request was posted", earlier->work->posted } }),
		       WORK_FORMAT
		       ": this %s has no IBV_SEND_FENCE, and %s the %s of wr_id %" PRIu64
		       " (" SPAN_FORMAT "), whose completion has not been polled. %s",
		       WORK_ARGUMENTS(work), work_name(work), how, work_name(earlier->work),
		       earlier->work->wr_id, SPAN_ARGUMENTS(earlier), outcome);
}

static bool check_local_data(struct checker *checker, const struct qp_notes *notes,
			     const struct work *work)
{
	for (unsigned i = 0; i < work->span_count; i++) {
		const struct interval *range = &work->spans[i].range;
		const struct span *earlier = span_find(&notes->landings, range->begin, range->end);

		if (earlier) {
			report_dependency(checker, work, earlier, "sends from the buffer of",
					  "It may leave with the old bytes");
			return true;
		}
	}
	return false;
}

static void check_remote_data(struct checker *checker, const struct qp_notes *notes,
			      const struct work *work, const struct send_wqe *wqe)
{
	enum operation operation = work->rule->operation;
	bool invalidates = work->rule->flags & PACKET_INVALIDATE;
	uint64_t begin = invalidates ? 0 : wqe->header.address;
	uint64_t end = invalidates ? UINT64_MAX : begin + wqe->length;
	const struct span *earlier;

	if (!invalidates && operation != OP_WRITE && !operation_is_atomic(operation))
		return;
	earlier = span_find(&notes->fetches, begin, end);
	if (earlier && invalidates && earlier->work->rkey == wqe->header.invalidate_key)
		report_dependency(checker, work, earlier, "invalidates the key of",
				  "The READ may find its key gone");
	else if (earlier && !invalidates && earlier->work->rkey == work->rkey)
		report_dependency(checker, work, earlier, "changes the source of",
				  "The READ may bring the new bytes");
}

static void empty(struct intervals *set)
{
	while (set->root)
		span_leave_set(container_of(set->root, struct span, range));
}

static void note_drawing(struct qp_notes *notes, struct work *work, const struct send_wqe *wqe)
{
	notes->drawing_end = work->index + 1;
	for (unsigned i = 0; i < work->span_count; i++)
		span_join(&work->spans[i], &notes->landings);
	if (work->rule->operation == OP_READ &&
	    wqe->header.address + wqe->length > wqe->header.address)
		span_join(work_add_span(work, wqe->header.address, wqe->length), &notes->fetches);
}

bool check_fence(struct checker *checker, struct qp_notes *notes, struct work *work,
		 const struct send_wqe *wqe)
{
	const struct send_queue *queue = &work->queue->qp->sq;

	if (unlikely(wqe->flags & IBV_SEND_FENCE)) {
		notes->fenced_end = notes->drawing_end;
		empty(&notes->landings);
		empty(&notes->fetches);
	}
	/* Or the index would come to look like one ahead, when the queue's has run on. */
	if (!is_before(queue->done, notes->fenced_end))
		notes->fenced_end = queue->done;
	if (!is_before(queue->done, notes->drawing_end))
		notes->drawing_end = queue->done;
	if (work->rule->is_local)
		return false;
	check_remote_data(checker, notes, work, wqe);
	if (!operation_draws_response(work->rule->operation))
		return check_local_data(checker, notes, work) || notes->fenced_end != queue->done;
	note_drawing(notes, work, wqe);
	return false;
}

void check_inline_data(struct checker *checker, const struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct qp_notes *notes = notes_of_qp(checker, qp);

	for (int i = 0; notes && i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];
		const struct span *earlier =
			span_find(&notes->landings, sge->addr, sge->addr + sge->length);

		if (!earlier)
			continue;
		report_finding(
			checker,
			FINDING(CHECK_FENCE,
				{ { "posted", stack_here(checker->stacks) },
				  { "the earlier request was posted", earlier->work->posted } }),
			"QP %#x wr_id %" PRIu64 ": the inline data is from the buffer of the %s of "
			"wr_id %" PRIu64 " (" SPAN_FORMAT
			"), whose completion has not been polled. "
			"It is copied at once, so not even a fence would wait for it",
			qp->qpn, wr->wr_id, work_name(earlier->work), earlier->work->wr_id,
			SPAN_ARGUMENTS(earlier));
		return;
	}
}
