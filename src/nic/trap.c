#include "nic/trap.h"

#include "nic/delay.h"
#include "nic/ingress.h"
#include "nic/requester.h"
#include "nic/responder.h"

struct verdict ask_environment(const struct injection_site *site)
{
	struct nic *nic = site->qp->nic;

	return nic->config.ops.inject ? nic->config.ops.inject(nic, site) : (struct verdict){ 0 };
}

static void ask_about_rest(struct trap *trap, struct injection_site site,
			   const struct mapping *mapping)
{
	uint32_t end = site.offset + mapping->wanted, absent = site.offset + mapping->length;

	site.offset = MAX(site.offset, trap->asked);
	if (site.offset >= end)
		return;
	site.length = end - site.offset;
	site.first_touch = mapping->fault.length ? MAX(absent, site.offset) : site.offset;

	struct verdict verdict = ask_environment(&site);

	trap->is_set = verdict.action != VERDICT_GO_ON;
	trap->fails = verdict.action == VERDICT_FAIL;
	trap->offset = MIN(MAX(verdict.offset, site.offset), end - 1);
	trap->duration = verdict.duration;
	trap->asked = trap->is_set ? trap->offset + 1 : end;
}

/* @message tells a gather's message from the one before. */
static void lay(struct trap *trap, uint32_t message, const struct injection_site *site,
		struct mapping *mapping)
{
	if (trap->message != message) {
		trap->message = message;
		trap->asked = 0;
		trap->is_set = false;
	}
	if (!trap->is_set)
		ask_about_rest(trap, *site, mapping);

	uint32_t before = trap->offset - site->offset;

	if (trap->is_set && before < mapping->wanted && before <= mapping->length) {
		mapping->length = before;
		mapping->fault = (struct page_fault){ .length = 1, .trap = trap };
	}
	/* What is scattered whole never comes again. */
	if (site->point == INJECT_SCATTER && !mapping->fault.length)
		trap->asked = 0;
}

static struct injection_site site_of_wqe(struct qp *qp, const struct send_wqe *wqe,
					 enum injection_point point, uint32_t psn)
{
	return (struct injection_site){
		.point = point,
		.qp = qp,
		.operation = wqe->header.operation,
		.has_wr_id = true,
		.wr_id = wqe->wr_id,
		.psn = psn & PSN_MASK,
		.size = wqe->length,
		.offset = wqe_offset(qp, wqe, psn),
	};
}

COLD void trap_request(struct qp *qp, const struct send_wqe *wqe, struct mapping *mapping)
{
	struct injection_site site = site_of_wqe(qp, wqe, INJECT_GATHER, qp->requester.next_psn);
	bool was_sent = (int32_t)(wqe->end_psn - qp->requester.new_psn) <= 0;

	if (!was_sent && !(wqe->flags & IBV_SEND_INLINE))
		lay(&qp->traps[TRAP_REQUEST], wqe->first_psn, &site, mapping);
}

COLD void trap_response(struct qp *qp, const struct send_wqe *wqe, struct mapping *mapping)
{
	struct injection_site site =
		site_of_wqe(qp, wqe, INJECT_SCATTER, qp->requester.unacked_psn);

	lay(&qp->traps[TRAP_RESPONSE], 0, &site, mapping);
}

static struct injection_site site_of_arrival(struct qp *qp, const struct packet_header *request,
					     enum injection_point point, uint32_t length)
{
	const struct responder *responder = &qp->responder;

	return (struct injection_site){
		.point = point,
		.qp = qp,
		.operation = request->operation,
		.is_responder = true,
		.has_wr_id = responder->receive != NULL,
		.wr_id = responder->receive ? responder->receive->wr_id : 0,
		.psn = request->psn,
		.size = request->operation == OP_WRITE ? responder->total_length :
							 responder->received + length,
		.offset = responder->received,
	};
}

COLD void trap_arrival(struct qp *qp, const struct packet_header *request, struct mapping *mapping)
{
	struct injection_site site = site_of_arrival(qp, request, INJECT_SCATTER, mapping->wanted);

	lay(&qp->traps[TRAP_ARRIVAL], 0, &site, mapping);
}

COLD void trap_reply(struct qp *qp, const struct reply *reply, struct mapping *mapping)
{
	struct injection_site site = {
		.point = INJECT_GATHER,
		.qp = qp,
		.operation = reply->operation,
		.is_responder = true,
		.psn = reply_psn(qp, reply),
		.size = reply->length,
		.offset = reply->offset,
	};

	if (!reply->was_sent)
		lay(&qp->traps[TRAP_REPLY], reply->msn, &site, mapping);
}

COLD bool trap_hides_receive(struct qp *qp, const struct packet_header *request)
{
	struct injection_site site = site_of_arrival(qp, request, INJECT_RECEIVE, request->length);

	return !qp->responder.receive && ask_environment(&site).action == VERDICT_FAIL;
}

enum cause trap_spring(struct qp *qp, struct trap *trap, enum stall stall)
{
	struct nic *nic = qp->nic;

	trap->is_set = false;
	if (trap->fails)
		return CAUSE_MEMORY_FAILED;
	trap->stall = stall;
	alarm_set(nic, &trap->alarm, nic->config.ops.now(nic) + trap->duration);
	return CAUSE_PAGE_ABSENT;
}

static void end_stall(struct alarm *alarm)
{
	const struct trap *trap = container_of(alarm, struct trap, alarm);

	qp_resume(trap->qp, trap->stall);
}

void traps_init(struct qp *qp)
{
	for (struct trap *trap = qp->traps; trap < qp->traps + TRAPS; trap++) {
		*trap = (struct trap){ .qp = qp };
		alarm_init(&trap->alarm, end_stall);
	}
}

void traps_clear(struct qp *qp)
{
	for (unsigned i = 0; i < TRAPS; i++)
		alarm_cancel(qp->nic, &qp->traps[i].alarm);
	traps_init(qp);
}

static void forget_verdicts(struct qp *qp)
{
	for (unsigned i = 0; i < TRAPS; i++) {
		qp->traps[i].is_set = false;
		qp->traps[i].asked = 0;
	}
}

void nic_watch(struct nic *nic, bool takes_faults)
{
	bool is_watched = takes_faults || (nic->config.observed_events & ~COUNTED_EVENTS);

	if (nic->is_watched == is_watched && nic->takes_faults == takes_faults)
		return;
	nic->takes_faults = takes_faults;
	nic->is_watched = is_watched;
	scheduler_reconsider(nic);
	for_each_qp(qp, nic) {
		qp->responder.is_predictable = false;
		responder_update_gate(qp);
		forget_verdicts(qp);
		delay_end_all(qp);
	}
}
