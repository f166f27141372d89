/* The requester: turns work requests into bursts, and takes their responses. */
#pragma once

#include "nic/scheduler.h"

enum turn requester_transmit(struct qp *qp, int32_t *budget);
void requester_receive(struct qp *qp, const struct packet_header *response, const void *payload);

/* Whether only a response of its own can complete the request, and no acknowledgement. */
static inline bool wqe_draws_response(const struct send_wqe *wqe)
{
	return operation_draws_response(wqe->header.operation);
}

/* How far into the request's data @psn is. */
static inline uint32_t wqe_offset(const struct qp *qp, const struct send_wqe *wqe, uint32_t psn)
{
	return (psn - wqe->first_psn) << qp->mtu_shift;
}
