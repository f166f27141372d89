#include "nic/completion.h"

#include "nic/delay.h"
#include "nic/emit.h"
#include "nic/storm.h"

static const struct failure flushed = { IBV_WC_WR_FLUSH_ERR, CAUSE_FLUSHED };

static void report(struct qp *qp, enum event_kind kind, uint64_t wr_id, const char *work_name,
		   const struct failure *failure)
{
	bool is_flush = failure == &flushed;
	struct event event = {
		.kind = is_flush ? EVENT_FLUSHED : kind,
		.cause = failure->cause,
		.peer_cause = failure->peer_cause,
		.qp = qp,
		.wr_id = wr_id,
		.work_name = work_name,
		.status = failure->status,
		.is_first_error = !qp->has_reported_error,
		.access = cause_has_access_report(failure->cause) ? failure->access : NULL,
		.bytes_landed =
			cause_is_memory_failure(failure->cause) ? failure->access->landed : 0,
	};

	qp->has_reported_error = true;
	emit_event(qp->nic, qp->port, &event);
}

void report_qp_failure(struct qp *qp, const struct failure *failure)
{
	report(qp, EVENT_QP_FAILED, 0, NULL, failure);
}

/* A send completion also stands for the unsignalled requests before it, and frees their slots. */
static struct ibv_wc *send_completion(struct qp *qp, const struct send_wqe *wqe)
{
	struct cqe *cqe = cq_next_entry(qp->send_cq);

	cqe->wc = (struct ibv_wc){
		.wr_id = wqe->wr_id,
		.opcode = (enum ibv_wc_opcode)wqe->rule->completion,
		.byte_len = wqe->length,
		.qp_num = qp->qpn,
	};
	cqe->released = &qp->sq.released;
	cqe->slots = qp->sq.done - qp->sq.reported;
	qp->sq.reported = qp->sq.done;
	return &cqe->wc;
}

static OUT_OF_LINE void complete_watched_send(struct qp *qp, const struct send_wqe *wqe)
{
	emit_activity(qp->nic, EVENT_SEND_ENDED, .qp = qp, .send = wqe, .status = IBV_WC_SUCCESS);
	send_completion(qp, wqe);
	if (qp->nic->takes_faults)
		delay_send_completion(qp, wqe);
	else
		cq_commit(qp->send_cq, false);
}

void complete_send(struct qp *qp)
{
	const struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.done++);

	if (!(wqe->flags & IBV_SEND_SIGNALED))
		return;
	if (unlikely(qp->nic->is_watched)) {
		complete_watched_send(qp, wqe);
	} else {
		send_completion(qp, wqe);
		cq_commit(qp->send_cq, false);
	}
}

void fail_send(struct qp *qp, const struct failure *failure)
{
	delay_end_all(qp);

	const struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.done++);
	struct ibv_wc *wc = send_completion(qp, wqe);

	wc->status = failure->status;
	wc->vendor_err = cause_code(failure->cause);
	report(qp, EVENT_SEND_FAILED, wqe->wr_id, wqe->rule->name, failure);
	emit_activity(qp->nic, EVENT_SEND_ENDED, .qp = qp, .send = wqe, .status = wc->status);
	cq_commit(qp->send_cq, true);
}

COLD void flush_send_queue(struct qp *qp)
{
	while (qp->sq.done != qp->sq.posted)
		fail_send(qp, &flushed);
	qp->sq.next = qp->sq.done;
	qp->sq.started = qp->sq.done;
}

bool take_receive(struct qp *qp, struct srq *srq)
{
	struct responder *responder = &qp->responder;

	if (responder->receive)
		return true;
	if (srq) {
		if (unlikely(!srq_take(srq, responder->srq_receive))) {
			if (srq->has_failed)
				storm_add_qp(qp, CAUSE_SRQ_FAULT);
			return false;
		}
		responder->receive = responder->srq_receive;
		srq->users++;
	} else {
		if (qp->rq.taken == qp->rq.posted)
			return false;
		responder->receive = receive_queue_at(&qp->rq, qp->rq.taken++);
	}
	responder->srq = srq;
	return true;
}

static void let_go_of_receive(struct responder *responder)
{
	if (responder->srq)
		responder->srq->users--;
	responder->srq = NULL;
	responder->receive = NULL;
}

void discard_receive(struct qp *qp)
{
	if (qp->responder.srq)
		qp->responder.srq->queue.released++;
	let_go_of_receive(&qp->responder);
}

static struct cq *receive_cq(const struct qp *qp)
{
	const struct srq *srq = qp->responder.srq;

	return srq && srq->cq ? srq->cq : qp->receive_cq;
}

static struct ibv_wc *start_completion(const struct qp *qp, struct cq *cq,
				       struct receive_queue *queue, const struct receive_wqe *wqe)
{
	struct cqe *cqe = cq_next_entry(cq);

	cqe->wc = (struct ibv_wc){ .wr_id = wqe->wr_id, .opcode = IBV_WC_RECV, .qp_num = qp->qpn };
	cqe->released = &queue->released;
	cqe->slots = 1;
	return &cqe->wc;
}

static struct ibv_wc *start_receive_completion(struct qp *qp)
{
	struct srq *srq = qp->responder.srq;

	return start_completion(qp, receive_cq(qp), srq ? &srq->queue : &qp->rq,
				qp->responder.receive);
}

static struct ibv_wc *describe_message(const struct qp *qp, const struct packet_header *last,
				       uint32_t length, struct ibv_wc *wc)
{
	wc->byte_len = length;
	wc->src_qp = qp->attr.dest_qp_num;
	if (unlikely(last->operation == OP_WRITE))
		wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	if (likely(!(last->flags & (PACKET_IMMEDIATE | PACKET_INVALIDATE))))
		return wc;
	if (last->flags & PACKET_IMMEDIATE) {
		wc->wc_flags = IBV_WC_WITH_IMM;
		wc->imm_data = last->immediate;
	} else {
		wc->wc_flags = IBV_WC_WITH_INV;
		wc->invalidated_rkey = last->invalidate_key;
	}
	return wc;
}

struct ibv_wc *receive_completion(struct qp *qp, const struct packet_header *last, uint32_t length)
{
	return describe_message(qp, last, length, start_receive_completion(qp));
}

void complete_oldest_receive(struct qp *qp, struct receive_queue *queue,
			     const struct receive_wqe *wqe, const struct packet_header *send)
{
	describe_message(qp, send, send->length, start_completion(qp, qp->receive_cq, queue, wqe));
	cq_commit(qp->receive_cq, send->flags & PACKET_SOLICITED);
	queue->taken++;
	if (qp->srq)
		srq_check_limit(qp->srq);
}

static OUT_OF_LINE void emit_ended_receive(const struct qp *qp)
{
	emit_activity(qp->nic, EVENT_RECEIVE_ENDED, .qp = qp, .srq = qp->responder.srq,
		      .receive = qp->responder.receive,
		      .completion = &cq_next_entry(receive_cq(qp))->wc);
}

static OUT_OF_LINE void complete_watched_receive(struct qp *qp, bool solicited)
{
	emit_ended_receive(qp);
	if (qp->nic->takes_faults)
		delay_receive_completion(qp, receive_cq(qp), solicited);
	else
		cq_commit(receive_cq(qp), solicited);
}

void complete_receive(struct qp *qp, bool solicited)
{
	if (unlikely(qp->nic->is_watched))
		complete_watched_receive(qp, solicited);
	else
		cq_commit(receive_cq(qp), solicited);
	let_go_of_receive(&qp->responder);
}

void fail_receive(struct qp *qp, const struct failure *failure)
{
	delay_end_all(qp);

	struct ibv_wc *wc = start_receive_completion(qp);

	wc->status = failure->status;
	wc->vendor_err = cause_code(failure->cause);
	report(qp, EVENT_RECEIVE_FAILED, wc->wr_id, "receive", failure);
	emit_ended_receive(qp);
	cq_commit(receive_cq(qp), true);
	let_go_of_receive(&qp->responder);
}

/* Of an SRQ's requests, only the one that the QP had taken is flushed. */
COLD void flush_receive_queue(struct qp *qp)
{
	while (take_receive(qp, NULL))
		fail_receive(qp, &flushed);
}

COLD bool flush_one(struct qp *qp)
{
	if (qp->sq.done != qp->sq.posted)
		fail_send(qp, &flushed);
	else if (take_receive(qp, NULL))
		fail_receive(qp, &flushed);
	else
		return false;
	return true;
}
