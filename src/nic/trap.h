/*
 * The engine's side of inject.h. A verdict on a transfer becomes a trap, and a trap looks to the
 * DMA engine like an absent page: the mapping ends there, and dma_pause() springs it.
 *
 * Call these only while the engine takes faults, but for the last three.
 */
#pragma once

#include "nic/dma.h"
#include "nic/inject.h"

/* Each is given the mapping of the next range, before any byte of that moves. */
void trap_request(struct qp *qp, const struct send_wqe *wqe, struct mapping *mapping);
void trap_response(struct qp *qp, const struct send_wqe *wqe, struct mapping *mapping);
void trap_arrival(struct qp *qp, const struct packet_header *request, struct mapping *mapping);
void trap_reply(struct qp *qp, const struct reply *reply, struct mapping *mapping);

/* Whether the request is to find no receive, whatever is posted. */
bool trap_hides_receive(struct qp *qp, const struct packet_header *request);

/* CAUSE_MEMORY_FAILED, or CAUSE_PAGE_ABSENT with an alarm set for qp_resume(). */
enum cause trap_spring(struct qp *qp, struct trap *trap, enum stall stall);

void traps_init(struct qp *qp);
void traps_clear(struct qp *qp);

struct verdict ask_environment(const struct injection_site *site);
