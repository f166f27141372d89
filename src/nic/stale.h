/*
 * The stale guard: nothing that answers a QP's life before a RESET completes work of the next, and
 * neither does an answer to an earlier QP of the same number. tests/model/stale_ack.pml checks it.
 *
 * On the local link, each life has an incarnation number, which requests carry and responses echo.
 * The wire has no room for one. There, a QP number does not use a PSN again until every answer to
 * it must have died. That goes for acknowledged PSNs too: an ACK can be duplicated or overtaken.
 */
#pragma once

#include "nic/qp.h"

/* The PSNs to which answers may still come. One for each QP number; it outlives the QP. */
struct quarantine {
	uint64_t until;
	uint32_t first_psn, count;
};

void stale_init(struct qp *qp);
/* The QP has been given its first PSN. */
void stale_begin_life(struct qp *qp);
/* It stops sending, for good. */
void stale_end_life(struct qp *qp);
/* It starts afresh. */
void stale_reincarnate(struct qp *qp);

/* During STALL_QUARANTINE: whether the next request has to wait. */
bool stale_holds_back(struct qp *qp, const struct send_wqe *wqe);

/* For a response that the requester drops. Tells if it would have been taken but for the guard. */
void stale_note_response(struct qp *qp, const struct packet_header *response);
/* For a request of another incarnation than the one before it. */
bool stale_refuses_request(struct qp *qp, const struct packet_header *request);
