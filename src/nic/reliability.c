#include "nic/reliability.h"

#include "nic/completion.h"
#include "nic/congestion.h"
#include "nic/emit.h"
#include "nic/requester.h"

#define TIMEOUT_UNIT UINT64_C(4096)
#define FIRST_LOCAL_PROBE MILLISECOND
/* A timer that fires this late shows that we were stopped or starved. */
#define OVERSLEPT (50 * MILLISECOND)

/* What min_rnr_timer stands for, in tens of microseconds. */
static const uint32_t rnr_delays[] = {
	65536, 1,    2,	   3,	 4,    6,     8,     12,    16,	   24,	  32,
	48,    64,   96,   128,	 192,  256,   384,   512,   768,   1024,  1536,
	2048,  3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152,
};

/* Causes that are not here are about keys and memory, and give a local protection error. */
static const enum ibv_wc_status send_statuses[CAUSE_COUNT] = {
	[CAUSE_MEMORY_FAILED] = IBV_WC_LOC_QP_OP_ERR,
	[CAUSE_OPCODE_UNSUPPORTED] = IBV_WC_LOC_QP_OP_ERR,
	[CAUSE_MESSAGE_TOO_LONG] = IBV_WC_LOC_LEN_ERR,
	[CAUSE_DATAGRAM_TOO_LONG] = IBV_WC_LOC_LEN_ERR,
	[CAUSE_ATOMIC_LENGTH] = IBV_WC_LOC_LEN_ERR,
	[CAUSE_PEER_INVALID_REQUEST] = IBV_WC_REM_INV_REQ_ERR,
	[CAUSE_PEER_ACCESS] = IBV_WC_REM_ACCESS_ERR,
	[CAUSE_PEER_OPERATION] = IBV_WC_REM_OP_ERR,
	[CAUSE_BAD_RESPONSE] = IBV_WC_BAD_RESP_ERR,
	[CAUSE_RETRIES_EXHAUSTED] = IBV_WC_RETRY_EXC_ERR,
	[CAUSE_RNR_RETRIES_EXHAUSTED] = IBV_WC_RNR_RETRY_EXC_ERR,
};

COLD void reliability_fail_oldest(struct qp *qp, enum cause cause, enum cause peer_cause)
{
	const struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.done);
	struct failure failure = {
		.status = send_statuses[cause],
		.cause = cause,
		.peer_cause = peer_cause,
		.access = &qp->failed_request,
	};

	if (!failure.status)
		failure.status = wqe->rule->is_local ? IBV_WC_MW_BIND_ERR : IBV_WC_LOC_PROT_ERR;
	fail_send(qp, &failure);
	qp_stop_sending(qp);
}

/* Of a request that fails while it is gathered, or while its response is scattered. */
static uint32_t bytes_moved(const struct qp *qp, const struct send_wqe *wqe)
{
	if (wqe_draws_response(wqe))
		return wqe_offset(qp, wqe, qp->requester.unacked_psn) + qp->placed;
	return wqe_offset(qp, wqe, qp->requester.next_psn);
}

COLD void reliability_mark_failed(struct qp *qp, struct send_wqe *wqe, enum cause cause)
{
	wqe->failure = cause;
	qp->failed_request = qp->nic->failed_access;
	qp->failed_request.landed = bytes_moved(qp, wqe);
}

COLD void reliability_fail(struct qp *qp, struct send_wqe *wqe, enum cause cause)
{
	reliability_mark_failed(qp, wqe, cause);
	if (wqe == send_queue_at(&qp->sq, qp->sq.done))
		reliability_fail_oldest(qp, cause, CAUSE_NONE);
}

void reliability_reload(struct qp *qp)
{
	qp->requester.retries_left = qp->attr.retry_cnt;
	qp->requester.rnr_retries_left = qp->attr.rnr_retry;
	qp->requester.has_spent_retries = false;
}

static void note_progress(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	requester->made_progress = true;
	requester->is_recovering = false;
	if (unlikely(requester->has_spent_retries))
		reliability_reload(qp);
	if (unlikely(requester->awaits_rnr_timer)) {
		requester->awaits_rnr_timer = false;
		timer_disarm(&qp->nic->timers, &requester->timer);
	}
}

static void go_back(struct qp *qp)
{
	qp->requester.next_psn = qp->requester.unacked_psn;
	qp->sq.next = qp->sq.done;
}

/* What was in flight is lost, or will be dropped on arrival. */
static void start_over(struct qp *qp)
{
	go_back(qp);
	if (qp->link.congestion)
		congestion_release(qp);
}

COLD void reliability_check_drained(struct qp *qp)
{
	if (qp->sq.done != qp->sq.started)
		return;
	qp->requester.is_draining = false;
	if (qp->attr.en_sqd_async_notify)
		qp->owner->async_event(qp->owner, IBV_EVENT_SQ_DRAINED);
}

/* The way of most requests in a stream: covered whole, and with nothing to show for it. */
static void retire_silent(struct qp *qp, uint32_t psn)
{
	const struct send_queue sq = qp->sq;
	uint32_t done = sq.done, unacked = qp->requester.unacked_psn;

	for (; done != sq.started; done++) {
		const struct send_wqe *wqe = send_queue_at(&sq, done);

		if ((wqe->flags & IBV_SEND_SIGNALED) || wqe->failure || wqe_draws_response(wqe) ||
		    psn - unacked < wqe->end_psn - unacked)
			break;
		unacked = wqe->end_psn;
	}
	qp->sq.done = done;
	qp->requester.unacked_psn = unacked;
}

/* Completes what @psn covers. It stops short at a request that awaits its own response. */
static bool retire(struct qp *qp, uint32_t psn)
{
	struct requester *requester = &qp->requester;
	struct send_queue *sq = &qp->sq;
	uint32_t before = requester->unacked_psn;

	if (psn - before > 1)
		retire_silent(qp, psn);
	while (sq->done != sq->started) {
		const struct send_wqe *wqe = send_queue_at(sq, sq->done);
		uint32_t covered = psn - requester->unacked_psn;
		uint32_t left = wqe->end_psn - requester->unacked_psn;

		if (unlikely(wqe->failure)) {
			reliability_fail_oldest(qp, wqe->failure, CAUSE_NONE);
			return false;
		}
		if (unlikely(wqe_draws_response(wqe))) {
			if (left)
				break;
			requester->responses_due--;
		}
		requester->unacked_psn += MIN(covered, left);
		if (covered < left)
			break;
		complete_send(qp);
	}
	if (requester->unacked_psn != before)
		note_progress(qp);
	return true;
}

bool reliability_acknowledge(struct qp *qp, uint32_t psn)
{
	struct requester *requester = &qp->requester;

	if (unlikely(!retire(qp, psn)))
		return false;
	/* What a retry was about to send again may have been acknowledged meanwhile. */
	if ((int32_t)(requester->next_psn - requester->unacked_psn) <= 0)
		go_back(qp);
	if (unlikely(qp->link.congestion))
		congestion_note_progress(qp);
	if (unlikely(requester->is_draining))
		reliability_check_drained(qp);
	/* The window, a fence or max_rd_atomic may have held something back. */
	if (qp->sq.next != qp->sq.posted && transport_is_reliable(qp->transport) && !qp->is_waiting)
		schedule(qp);
	if (likely(requester->unacked_psn == psn))
		return true;
	reliability_recover(qp, EVENT_RESPONSE_LOST);
	return false;
}

void reliability_take_response(struct qp *qp, uint32_t psns)
{
	qp->requester.unacked_psn += psns;
	note_progress(qp);
	reliability_acknowledge(qp, qp->requester.unacked_psn);
}

static void retry(struct qp *qp, enum event_kind reason)
{
	struct requester *requester = &qp->requester;
	uint8_t cost = reason == EVENT_TIMEOUT && qp->nic->config.never_times_out ? 0 : 1;

	emit(qp, reason, CAUSE_NONE);
	requester->saw_gap = reason != EVENT_TIMEOUT;
	if (requester->retries_left < cost) {
		reliability_fail_oldest(qp, CAUSE_RETRIES_EXHAUSTED, CAUSE_NONE);
		return;
	}
	requester->retries_left -= cost;
	requester->has_spent_retries = true;
	requester->is_recovering = true;
	timer_disarm(&qp->nic->timers, &requester->timer);
	if (qp->link.congestion)
		congestion_note_loss(qp, reason);
	start_over(qp);
	schedule(qp);
}

COLD void reliability_recover(struct qp *qp, enum event_kind sign)
{
	if (!qp->requester.is_recovering && !qp->requester.awaits_rnr_timer)
		retry(qp, sign);
}

void reliability_wait_for_receiver(struct qp *qp, unsigned rnr_timer)
{
	struct requester *requester = &qp->requester;
	struct nic *nic = qp->nic;

	if (requester->awaits_rnr_timer)
		return;
	emit(qp, EVENT_RNR_NAK_RECEIVED, CAUSE_NO_RECEIVE);
	if (!requester->rnr_retries_left) {
		reliability_fail_oldest(qp, CAUSE_RNR_RETRIES_EXHAUSTED, CAUSE_NONE);
		return;
	}
	if (qp->attr.rnr_retry != RNR_RETRY_FOREVER)
		requester->rnr_retries_left--;
	/* The peer is there. Without this, rare losses would add up over a long wait. */
	requester->retries_left = qp->attr.retry_cnt;
	requester->is_recovering = false;
	requester->awaits_rnr_timer = requester->has_spent_retries = true;
	start_over(qp);
	timer_arm(&nic->timers, &requester->timer,
		  nic->config.ops.now(nic) + 10 * MICROSECOND * rnr_delays[rnr_timer]);
}

/* NEVER for none. A program that allows no retry gets no probe either. */
static uint64_t next_probe(const struct qp *qp, uint64_t now)
{
	const struct nic_ops *ops = &qp->nic->config.ops;
	enum probing probing = ops->probing ? ops->probing(qp->nic, qp) : PROBING_ON_THE_WIRE;

	if (!qp->attr.retry_cnt || probing == PROBING_NOWHERE)
		return NEVER;
	if (qp->link.congestion)
		return now + congestion_probe_delay(qp->link.congestion, now);
	if (probing != PROBING_EVERYWHERE || !qp->attr.timeout)
		return NEVER;

	uint64_t silence = now + (TIMEOUT_UNIT << qp->attr.timeout) - qp->requester.timeout_at;

	return now + MAX(silence, FIRST_LOCAL_PROBE);
}

static void arm_for_next_silence(struct qp *qp, uint64_t now)
{
	uint64_t probe_at = next_probe(qp, now), deadline = MIN(qp->requester.timeout_at, probe_at);

	if (qp->nic->config.longest_silence)
		deadline = MIN(deadline, now + qp->nic->config.longest_silence);
	if (deadline != NEVER)
		timer_arm(&qp->nic->timers, &qp->requester.timer, deadline);
}

COLD void reliability_arm_timer(struct qp *qp)
{
	if (!qp->attr.timeout && !qp->link.congestion && !qp->nic->config.longest_silence)
		return;

	uint64_t now = qp->nic->config.ops.now(qp->nic);

	qp->requester.made_progress = false;
	qp->requester.timeout_at =
		qp->attr.timeout ? now + (TIMEOUT_UNIT << qp->attr.timeout) : NEVER;
	arm_for_next_silence(qp, now);
}

/*
 * No NAK tells of a loss at the end of a flight. Any responder answers the oldest packet, be it new
 * or a duplicate, and so says where to go on.
 */
static void probe(struct qp *qp, uint64_t now)
{
	emit(qp, EVENT_PROBE, CAUSE_NONE);
	if (qp->link.congestion)
		congestion_note_loss(qp, EVENT_PROBE);
	start_over(qp);
	schedule(qp);
	arm_for_next_silence(qp, now);
}

/* Only a message's end is sure to be answered, and that waits for our own turn. */
static bool is_due_to_go_on(const struct qp *qp)
{
	return contender_is_in(&qp->turn) && qp->sq.next != qp->sq.started &&
	       qp->requester.next_psn != send_queue_at(&qp->sq, qp->sq.next)->first_psn;
}

/* Silence means nothing while we are the ones who are slow, or the link knows the peer to be. */
static bool is_only_delayed(struct qp *qp)
{
	const struct nic_ops *ops = &qp->nic->config.ops;

	/* A window, though, may be full of the very packets that are lost. */
	return ((qp->is_waiting || is_due_to_go_on(qp)) && !qp->link.congestion) ||
	       (qp->stalls & STALL_INBOUND) ||
	       (ops->is_in_transit && ops->is_in_transit(qp->nic, qp));
}

static void answer_silence(struct qp *qp, uint64_t now)
{
	emit(qp, EVENT_UNANSWERED, CAUSE_NONE);
	if (now >= qp->requester.timeout_at)
		retry(qp, EVENT_TIMEOUT);
	else if (next_probe(qp, now) != NEVER)
		probe(qp, now);
	else
		arm_for_next_silence(qp, now);
}

void reliability_expire(struct qp *qp, uint64_t now)
{
	struct requester *requester = &qp->requester;

	if (requester->awaits_rnr_timer) {
		requester->awaits_rnr_timer = false;
		schedule(qp);
	} else if (requester->unacked_psn == requester->next_psn) {
		return;
	} else if (requester->made_progress || now - requester->timer.deadline > OVERSLEPT) {
		reliability_arm_timer(qp);
	} else if (is_only_delayed(qp)) {
		emit(qp, EVENT_DELAYED, CAUSE_NONE);
		reliability_arm_timer(qp);
	} else {
		answer_silence(qp, now);
	}
}
