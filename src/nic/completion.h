/* CQE generation: the one way in which a work request ends. */
#pragma once

#include "nic/qp.h"

/* An error, and all that is known about it. */
struct failure {
	enum ibv_wc_status status;
	enum cause cause, peer_cause;
	const struct access_report *access;
};

/* These end the oldest request of the send queue. */
void complete_send(struct qp *qp);
void fail_send(struct qp *qp, const struct failure *failure);

/* Makes the oldest request of @srq, or else of the QP's own queue, the responder's. */
bool take_receive(struct qp *qp, struct srq *srq);
/* The completion of that request, for the caller to add to before complete_receive(). */
struct ibv_wc *receive_completion(struct qp *qp, const struct packet_header *last, uint32_t length);
void complete_receive(struct qp *qp, bool solicited);
void fail_receive(struct qp *qp, const struct failure *failure);
/* All three steps at once, for a SEND of one packet, unless the engine is watched. */
void complete_oldest_receive(struct qp *qp, struct receive_queue *queue,
			     const struct receive_wqe *wqe, const struct packet_header *send);
/* Gives the request up without a completion. */
void discard_receive(struct qp *qp);

/* Tells of an error for which there is no work request to fail. */
void report_qp_failure(struct qp *qp, const struct failure *failure);

void flush_send_queue(struct qp *qp);
void flush_receive_queue(struct qp *qp);
/* The oldest send, or else the oldest receive. False if there is neither. */
bool flush_one(struct qp *qp);
