/* The requester: turns work requests into bursts, and takes their responses. */
#pragma once

#include "nic/scheduler.h"

enum turn requester_transmit(struct qp *qp, int32_t *budget);
void requester_receive(struct qp *qp, const struct packet_header *response, const void *payload);

/* Gives the next request its PSNs. */
void requester_start(struct qp *qp, struct send_wqe *wqe, uint32_t psns);
/* The link has taken the request's next @psns. */
void requester_sent(struct qp *qp, const struct send_wqe *wqe, uint32_t psns);

/* Whether only a response of its own can complete the request, and no acknowledgement. */
static inline bool wqe_draws_response(const struct send_wqe *wqe)
{
	return operation_draws_response(wqe->header.operation);
}

static inline uint32_t wqe_psn_count(const struct qp *qp, const struct send_wqe *wqe)
{
	if (unlikely(wqe->rule->is_local))
		return 0;
	return wqe->header.operation == OP_FLUSH ? 1 : psn_count(wqe->length, qp->mtu_shift);
}

/* How far into the request's data @psn is. */
static inline uint32_t wqe_offset(const struct qp *qp, const struct send_wqe *wqe, uint32_t psn)
{
	return (psn - wqe->first_psn) << qp->mtu_shift;
}

/*
 * The end of the READ request that asks for @psn. Over a link with congestion control a long READ
 * takes several, each at fixed PSNs, since one that is sent again must lie inside the original.
 */
static inline uint32_t wqe_request_end(const struct qp *qp, const struct send_wqe *wqe,
				       uint32_t psn)
{
	uint32_t most = qp->link.read_packets;

	if (likely(!most))
		return wqe->end_psn;
	return psn + MIN(wqe->end_psn - psn, most - (psn - wqe->first_psn) % most);
}

static inline const struct path *wqe_path(const struct qp *qp, struct send_wqe *wqe)
{
	return qp->transport == TRANSPORT_UD ? send_wqe_path(&qp->sq, wqe) : &qp->path;
}

/* An answer to the QP's life before a reset may name a PSN that is in flight again. */
static inline bool requester_is_addressed(const struct qp *qp, const struct packet_header *response)
{
	return likely(response->incarnation == qp->incarnation) || !response->incarnation ||
	       qp->nic->config.is_unguarded;
}
