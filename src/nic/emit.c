#include "nic/emit.h"

OUT_OF_LINE void emit_staged_send(const struct qp *qp, const struct ibv_send_wr *wr)
{
	emit_activity(qp->nic, EVENT_SEND_STAGED, .qp = qp, .request = wr,
		      .send = send_queue_at(&qp->sq, qp->sq.staged));
}

COLD void emit_packet(const struct qp *qp, enum event_kind kind, enum cause cause,
		      struct packet_header header, const struct path *path)
{
	emit_event(qp->nic, qp->port,
		   &(struct event){ kind, cause, .qp = qp, .header = &header, .path = path });
}

OUT_OF_LINE void emit_posted_sends(const struct qp *qp)
{
	for (uint32_t index = qp->sq.posted; index != qp->sq.staged; index++)
		emit_activity(qp->nic, EVENT_SEND_POSTED, .qp = qp,
			      .send = send_queue_at(&qp->sq, index));
}

OUT_OF_LINE void emit_posted_receive(struct nic *nic, const struct qp *qp, const struct srq *srq)
{
	const struct receive_queue *queue = srq ? &srq->queue : &qp->rq;

	emit_activity(nic, EVENT_RECEIVE_POSTED, .qp = qp, .srq = srq,
		      .receive = receive_queue_at(queue, queue->posted - 1));
}

OUT_OF_LINE void emit_burst(enum event_kind kind, const struct qp *qp,
			    const struct packet_header *header, uint32_t bytes)
{
	emit_activity(qp->nic, kind, .qp = qp, .header = header, .bytes_landed = bytes);
}

OUT_OF_LINE void emit_polled(const struct cq *cq, struct ibv_wc *completions, int count)
{
	for (int i = 0; i < count; i++)
		emit_activity(cq->nic, EVENT_POLLED, .cq = cq, .completion = &completions[i]);
}
