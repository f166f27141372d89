#include "nic/stale.h"

#include "nic/emit.h"
#include "nic/ingress.h"
#include "nic/requester.h"

#define ALL_PSNS (PSN_MASK + 1)

static struct quarantine *quarantine_of(const struct qp *qp)
{
	return &qp->nic->quarantines[aperture_qp_slot(qp->nic->config.aperture, qp->qpn)];
}

static uint64_t now(const struct qp *qp)
{
	return qp->nic->config.ops.now(qp->nic);
}

/* How far it is from @from forwards to @to. */
static uint32_t distance(uint32_t from, uint32_t to)
{
	return (to - from) & PSN_MASK;
}

static void end_quarantine(struct alarm *alarm)
{
	qp_resume(container_of(alarm, struct qp, quarantine_alarm), STALL_QUARANTINE);
}

void stale_init(struct qp *qp)
{
	struct responder_view *view = qp->responder.view;

	alarm_init(&qp->quarantine_alarm, end_quarantine);
	/* Another process may have had the number before. */
	if (!view->incarnation)
		view->incarnation = qp->nic->config.ops.random(qp->nic) % INCARNATION_MAX;
}

void stale_reincarnate(struct qp *qp)
{
	qp->incarnation = qp->responder.view->incarnation % INCARNATION_MAX + 1;
	qp->responder.view->incarnation = qp->incarnation;
}

void stale_begin_life(struct qp *qp)
{
	const struct quarantine *quarantine = quarantine_of(qp);

	if (!transport_is_reliable(qp->transport) || !quarantine->count ||
	    quarantine->until <= now(qp))
		return;
	qp->stalls |= STALL_QUARANTINE;
	alarm_set(qp->nic, &qp->quarantine_alarm, quarantine->until);
}

/* Widens @quarantine to the shorter of the two stretches that cover @other too. */
static void merge(struct quarantine *quarantine, const struct quarantine *other)
{
	uint32_t from_ours = MAX(quarantine->count,
				 distance(quarantine->first_psn, other->first_psn) + other->count);
	uint32_t from_theirs = MAX(other->count, distance(other->first_psn, quarantine->first_psn) +
							 quarantine->count);

	if (from_theirs < from_ours)
		quarantine->first_psn = other->first_psn;
	quarantine->count = MIN(MIN(from_ours, from_theirs), ALL_PSNS);
	quarantine->until = MAX(quarantine->until, other->until);
}

/* The ACK timer runs whenever something has been sent lately. */
static uint64_t last_sent(const struct qp *qp)
{
	const struct timer *timer = &qp->requester.timer;

	return qp->attr.timeout && timer->deadline ? MIN(timer->deadline, now(qp)) : now(qp);
}

void stale_end_life(struct qp *qp)
{
	const struct nic_config *config = &qp->nic->config;
	struct quarantine *quarantine = quarantine_of(qp);
	struct quarantine fresh = {
		.first_psn = qp->attr.sq_psn,
		.count = MIN(qp->requester.new_psn - qp->attr.sq_psn, ALL_PSNS),
	};

	alarm_cancel(qp->nic, &qp->quarantine_alarm);
	if (config->is_unguarded || qp->path.is_local || !transport_is_reliable(qp->transport) ||
	    !fresh.count)
		return;
	fresh.until = (timer_is_armed(&qp->requester.timer) ? now(qp) : last_sent(qp)) +
		      config->packet_lifetime;
	if (quarantine->until > now(qp))
		merge(&fresh, quarantine);
	*quarantine = fresh;
}

static bool covers(const struct quarantine *quarantine, uint32_t psn)
{
	return distance(quarantine->first_psn, psn) < quarantine->count;
}

COLD bool stale_holds_back(struct qp *qp, const struct send_wqe *wqe)
{
	const struct quarantine *quarantine = quarantine_of(qp);
	uint32_t psn = qp->requester.new_psn, psns = wqe_psn_count(qp, wqe);

	if (!psns || (!covers(quarantine, psn) && distance(psn, quarantine->first_psn) >= psns))
		return false;
	if (!qp->requester.was_held_back)
		emit(qp, EVENT_HELD_BACK, CAUSE_PSN_IN_QUARANTINE);
	qp->requester.was_held_back = true;
	return true;
}

/* Whether the PSN would be in flight if nothing were held back. */
static bool is_held_back(const struct qp *qp, uint32_t psn)
{
	uint64_t psns = 0;

	if (!(qp->stalls & STALL_QUARANTINE) || !covers(quarantine_of(qp), psn))
		return false;
	for (uint32_t index = qp->sq.started; index != qp->sq.posted; index++)
		psns += wqe_psn_count(qp, send_queue_at(&qp->sq, index));
	return distance(qp->requester.new_psn, psn) < psns;
}

COLD void stale_note_response(struct qp *qp, const struct packet_header *response)
{
	const struct requester *requester = &qp->requester;
	bool is_in_flight = distance(requester->unacked_psn, response->psn) <
			    requester->new_psn - requester->unacked_psn;

	if (is_in_flight || is_held_back(qp, response->psn))
		emit(qp, EVENT_STALE_REFUSED, CAUSE_RESPONSE_FROM_BEFORE_RESET);
}

/*
 * A first connection takes what it is sent, even by a QP that has been destroyed since. So does
 * UC, where the request has completed.
 */
COLD bool stale_refuses_request(struct qp *qp, const struct packet_header *request)
{
	struct nic *nic = qp->nic;
	const struct nic_config *config = &nic->config;

	if (config->is_unguarded || !request->incarnation || !config->ops.peer_aperture ||
	    !transport_is_reliable(qp->transport) ||
	    !(qp->was_connected || qp->responder.peer_incarnation))
		return false;

	struct aperture *aperture = config->ops.peer_aperture(nic, qp);

	if (!aperture ||
	    !aperture_has_moved_on(aperture, qp->attr.dest_qp_num, request->incarnation))
		return false;
	if (request->psn == sequence_psn(qp->responder.view->sequence))
		emit(qp, EVENT_STALE_REFUSED, CAUSE_REQUEST_FROM_BEFORE_RESET);
	emit(qp, EVENT_DROPPED, CAUSE_REQUEST_FROM_BEFORE_RESET);
	return true;
}
