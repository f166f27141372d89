/* Arriving bursts: which QP and side they go to, and what becomes of them while it is paused. */
#pragma once

#include "nic/qp.h"

void ingress_discard_parked(struct qp *qp);
/* Ends a stall, if the QP is still in it. */
void qp_resume(struct qp *qp, enum stall stall);
/* Whether a packet shows the one with *@psn to be missing, as far as that is news to the QP. */
bool qp_misses_packet(const struct qp *qp, const struct packet_header *header, uint32_t *psn);
