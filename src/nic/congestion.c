#include "nic/congestion.h"

#include "nic/responder.h"

#define SMALLEST_WINDOW (16U << 10)
#define GROWTH_PER_WINDOW (8U << 10)
/* On a QP with nothing in flight, a message this short need not wait behind bulk. */
#define SMALL_MESSAGE 512U
/* The most that one READ request asks for, so that its response fits a stock buffer. */
#define READ_BYTES (64U << 10)
#define READ_PACKETS 64U

/* Probes are quick where packets get lost, and elsewhere leave a busy peer alone. */
#define PROBE_DELAY_AFTER_GAP (250 * MICROSECOND)
#define PROBE_DELAY_AFTER_SILENCE MILLISECOND
#define CALM_PROBE_DELAY (4 * MILLISECOND)
#define CROWDED_PROBE_DELAY (8 * MILLISECOND) /* quick ones would fill the socket by themselves */
#define REPAIRED_PROBE_DELAY (16 * MILLISECOND)
#define LOSS_MEMORY (250 * MILLISECOND)
#define ROUND_TRIP_MEMORY SECOND
#define MOST_PROBE_DOUBLINGS 10U
#define SILENCES_OF_THE_DEAD 4

#define LINE_RATE UINT64_C(12500000000) /* 100 Gb/s: the limit ends when it gets back here */
#define LOWEST_RATE UINT64_C(1250000)
#define ADDITIVE_INCREASE UINT64_C(5000000)
#define HYPER_INCREASE UINT64_C(50000000)
#define FAST_RECOVERY_TICKS 5
#define RATE_TICK (275 * MICROSECOND)
#define ALPHA_ONE (1U << 16)
#define ALPHA_GAIN 256
#define ALPHA_DECAYS_PER_TICK 5 /* one each 55 us */
/* Packets leave this much of the rate at a time, and a late timer is made up for by as much. */
#define PACING_QUANTUM (100 * MICROSECOND)

static uint64_t now_of(const struct qp *qp)
{
	return qp->nic->config.ops.now(qp->nic);
}

/* Linux charges a socket for the power of two that holds a packet, and for its sk_buff. */
static uint32_t packet_cost(uint32_t payload)
{
	return round_up_to_power_of_two(payload + 512) + 256;
}

void congestion_init(struct congestion *congestion, uint32_t socket_buffer)
{
	*congestion = (struct congestion){
		.window = MIN(socket_buffer, STOCK_SOCKET_BUFFER),
		.largest_window = socket_buffer,
		.resume_at = NEVER,
	};
	list_init(&congestion->waiters);
}

void congestion_divide(struct congestion *old, struct congestion *new)
{
	new->window = old->window = MAX(old->window / 2, SMALLEST_WINDOW);
	new->rate = old->rate;
	new->round_trip = old->round_trip;
}

void congestion_join(struct congestion *congestion, struct qp *qp)
{
	qp->link.congestion = congestion;
	qp->link.read_packets = MIN(READ_BYTES >> qp->mtu_shift, READ_PACKETS);
}

void congestion_leave(struct qp *qp)
{
	congestion_release(qp);
	if (qp->is_waiting)
		schedule(qp);
	qp->link.congestion = NULL;
	qp->link.read_packets = 0;
	qp->link.window = qp->nic->config.window;
}

/* The rate. */

static void recover_rate(struct rate *rate, uint64_t now)
{
	for (; rate->current && now - rate->last_tick >= RATE_TICK; rate->last_tick += RATE_TICK) {
		rate->alpha -= rate->alpha * ALPHA_DECAYS_PER_TICK / ALPHA_GAIN;
		if (++rate->ticks > FAST_RECOVERY_TICKS)
			rate->target += rate->ticks > 2 * FAST_RECOVERY_TICKS ? HYPER_INCREASE :
										ADDITIVE_INCREASE;
		rate->current = (rate->current + rate->target) / 2;
		if (rate->current >= LINE_RATE)
			rate->current = 0;
	}
}

void congestion_take_cnp(struct congestion *congestion, uint64_t now)
{
	struct rate *rate = &congestion->rate;

	recover_rate(rate, now);
	if (!rate->current)
		*rate = (struct rate){ .current = LINE_RATE, .alpha = ALPHA_ONE };
	else if (now - rate->last_cut < CNP_INTERVAL)
		return;
	rate->target = rate->current;
	rate->current -= rate->current * rate->alpha / ALPHA_ONE / 2;
	rate->current = MAX(rate->current, LOWEST_RATE);
	rate->alpha += (ALPHA_ONE - rate->alpha) / ALPHA_GAIN;
	rate->ticks = 0;
	rate->last_cut = now;
	rate->last_tick = now;
}

/* A limit at the line's rate ends with its first tick. */
void congestion_pause(struct congestion *congestion, uint64_t now)
{
	struct rate *rate = &congestion->rate;

	if (!rate->current || rate->current == LINE_RATE)
		*rate = (struct rate){ LINE_RATE, LINE_RATE, ALPHA_ONE, .last_tick = now };
	rate->next_send = MAX(rate->next_send, now + RATE_TICK);
}

static COLD uint32_t admit_by_rate(struct congestion *congestion, uint32_t payload, uint64_t now)
{
	struct rate *rate = &congestion->rate;

	recover_rate(rate, now);
	if (!rate->current)
		return UINT32_MAX;
	if (rate->next_send > now) {
		congestion->resume_at = rate->next_send;
		return 0;
	}
	rate->next_send = MAX(rate->next_send + PACING_QUANTUM, now) - PACING_QUANTUM;
	return rate->current * PACING_QUANTUM / SECOND / (payload + 1) + 1;
}

/* The window. */

static bool takes_window(const struct packet_header *burst)
{
	return transport_is_reliable(burst->transport) && !operation_is_response(burst->operation);
}

/* Of each packet; a READ is charged for its response. */
static uint32_t payload_of(const struct qp *qp, const struct packet_header *burst)
{
	return MIN(burst->operation == OP_READ ? burst->total_length : burst->length,
		   1U << qp->mtu_shift);
}

static uint32_t admit_by_window(struct qp *qp, const struct packet_header *burst)
{
	struct congestion *congestion = qp->link.congestion;
	uint32_t payload = payload_of(qp, burst), cost = packet_cost(payload);

	if (likely(congestion->in_flight < congestion->window &&
		   list_is_empty(&congestion->waiters)))
		return howmany(congestion->window - congestion->in_flight, cost);
	if (qp->link.charge)
		return 0;
	/* QPs must be able to run out of retries side by side, and not one after another. */
	if (qp->link.window == 1 || congestion->silences >= SILENCES_OF_THE_DEAD)
		return 1;
	if (payload > SMALL_MESSAGE || congestion->overdraft > congestion->window / 8)
		return 0;
	congestion->overdraft += cost;
	return 1;
}

uint32_t congestion_admit(struct qp *qp, const struct packet_header *burst)
{
	struct congestion *congestion = qp->link.congestion;
	uint32_t packets = UINT32_MAX;

	if (unlikely(congestion->rate.current))
		packets = admit_by_rate(congestion, payload_of(qp, burst), now_of(qp));
	if (packets && takes_window(burst)) {
		uint32_t room = admit_by_window(qp, burst);

		packets = MIN(packets, room);
	}
	return MIN(packets, packet_count(burst));
}

void congestion_charge(struct qp *qp, const struct packet_header *burst, uint32_t packets)
{
	struct congestion *congestion = qp->link.congestion;
	struct rate *rate = &congestion->rate;
	uint32_t payload = payload_of(qp, burst);

	if (unlikely(rate->current) && burst->length)
		rate->next_send += (uint64_t)packets * payload * SECOND / rate->current;
	if (!takes_window(burst) || !packets)
		return;
	if (burst->operation == OP_READ)
		packets = psn_count(burst->total_length, qp->mtu_shift);

	uint32_t length = burst->operation == OP_READ ? burst->total_length : burst->length;
	uint32_t last = MIN(length - (packets - 1) * payload, payload);
	uint32_t cost = (packets - 1) * packet_cost(payload) + packet_cost(last);

	qp->link.charged_psns += packets;
	qp->link.charge += cost;
	congestion->in_flight += cost;
	congestion->has_been_full |= congestion->in_flight >= congestion->window;
	/* The answer to a packet that is sent again may be to either. */
	if (!congestion->timed_qp && qp->requester.next_psn == qp->requester.new_psn) {
		congestion->timed_qp = qp;
		congestion->timed_psn = qp->requester.next_psn;
		congestion->timed_since = now_of(qp);
	}
}

void congestion_wait(struct qp *qp, uint32_t admitted)
{
	struct congestion *congestion = qp->link.congestion;
	/* Two QPs that READ from each other must not keep their replies behind their windows. */
	bool can_reply = responder_owes(&qp->responder) && !qp->is_waiting &&
			 !(qp->stalls & STALL_REPLIES) && congestion->resume_at == NEVER;

	/* A QP that has sent asks again, behind the others, and then learns what to wait for. */
	if (admitted || can_reply)
		schedule(qp);
	else if (!qp->is_waiting)
		nic_wait(qp, &congestion->waiters);
}

void congestion_resume(struct nic *nic, struct congestion *congestion)
{
	congestion->resume_at = NEVER;
	congestion->overdraft = 0;
	nic_wake(nic, &congestion->waiters);
}

static void discharge(struct qp *qp, uint32_t psns, uint32_t cost)
{
	struct congestion *congestion = qp->link.congestion;

	qp->link.charged_psns -= psns;
	qp->link.charge -= cost;
	congestion->in_flight -= cost;
	/* Waiters get room in pieces that are worth a system call. */
	if (!list_is_empty(&congestion->waiters) && congestion->resume_at == NEVER &&
	    congestion->in_flight <= congestion->window - congestion->window / 4)
		congestion_resume(qp->nic, congestion);
}

static bool is_recent(uint64_t time, uint64_t now, uint64_t memory)
{
	return time && now - time < memory;
}

static void measure_round_trip(struct congestion *congestion, uint64_t now)
{
	uint64_t sample = now - congestion->timed_since;

	/* Quick to rise and slow to fall, since a probe that is early costs more. */
	if (sample > congestion->round_trip)
		congestion->round_trip += (sample - congestion->round_trip) / 2;
	else
		congestion->round_trip -= (congestion->round_trip - sample) / 8;
	if (!congestion->last_measured || sample < congestion->shortest_round_trip)
		congestion->shortest_round_trip = sample;
	congestion->last_measured = now;
	congestion->timed_qp = NULL;
}

OUT_OF_LINE void congestion_note_progress(struct qp *qp)
{
	struct congestion *congestion = qp->link.congestion;
	const struct requester *requester = &qp->requester;
	uint32_t left = requester->next_psn - requester->unacked_psn;

	if (left >= qp->link.charged_psns)
		return;

	uint32_t psns = qp->link.charged_psns - left;
	uint32_t cost = (uint64_t)qp->link.charge * psns / qp->link.charged_psns;

	qp->link.window = qp->nic->config.window;
	if (congestion->timed_qp == qp &&
	    (int32_t)(requester->unacked_psn - congestion->timed_psn) > 0)
		measure_round_trip(congestion, now_of(qp));
	/* On a path that has become long, probes have to back off until one flight goes without. */
	if (unlikely(congestion->silences) &&
	    is_recent(congestion->last_measured, now_of(qp), ROUND_TRIP_MEMORY))
		congestion->silences = 0;
	congestion->old_flight -= MIN(cost, congestion->old_flight);
	if (congestion->has_been_full) {
		uint32_t growth = (uint64_t)GROWTH_PER_WINDOW * MIN(cost, congestion->window) /
				  congestion->window;

		congestion->window = MIN(congestion->window + growth, congestion->largest_window);
		congestion->has_been_full = congestion->in_flight > congestion->window / 2;
	}
	discharge(qp, psns, cost);
}

COLD void congestion_release(struct qp *qp)
{
	struct congestion *congestion = qp->link.congestion;

	if (congestion->timed_qp == qp)
		congestion->timed_qp = NULL;
	congestion->old_flight -= MIN(qp->link.charge, congestion->old_flight);
	discharge(qp, qp->link.charged_psns, qp->link.charge);
}

static void back_off(struct congestion *congestion, unsigned share)
{
	if (congestion->old_flight)
		return;
	congestion->window = MAX(congestion->window - congestion->window / share, SMALLEST_WINDOW);
	congestion->old_flight = congestion->in_flight;
}

COLD void congestion_note_loss(struct qp *qp, enum event_kind sign)
{
	struct congestion *congestion = qp->link.congestion;
	uint64_t now = now_of(qp);

	back_off(congestion, 2);
	if (sign != EVENT_PROBE && sign != EVENT_TIMEOUT) {
		congestion->last_gap = now;
		return;
	}
	qp->link.window = 1;
	/* The QPs of one flight all fall silent together. */
	if (is_recent(congestion->last_silence, now, PROBE_DELAY_AFTER_GAP))
		return;
	congestion->last_silence = now;
	congestion->silences = MIN(congestion->silences + 1, MOST_PROBE_DOUBLINGS);
	if (congestion->silences >= SILENCES_OF_THE_DEAD)
		congestion_resume(qp->nic, congestion);
}

void congestion_note_crowding(struct congestion *congestion, uint64_t now)
{
	congestion->last_crowding = now;
	back_off(congestion, 4);
}

/* A repair sends one packet again and not the whole window, so it adds less to the trouble. */
void congestion_note_repair(struct congestion *congestion)
{
	back_off(congestion, 8);
}

uint64_t congestion_probe_delay(const struct congestion *congestion, uint64_t now)
{
	uint64_t delay = CALM_PROBE_DELAY;

	if (congestion->is_repaired)
		delay = REPAIRED_PROBE_DELAY;
	else if (is_recent(congestion->last_crowding, now, LOSS_MEMORY))
		delay = CROWDED_PROBE_DELAY;
	else if (is_recent(congestion->last_gap, now, LOSS_MEMORY))
		delay = PROBE_DELAY_AFTER_GAP;
	else if (is_recent(congestion->last_silence, now, LOSS_MEMORY))
		delay = PROBE_DELAY_AFTER_SILENCE;
	return MAX(delay << congestion->silences, 2 * congestion->round_trip);
}
