/* What the rules do to packets, and the packets that wait. */
#include "fault/match.h"

#include <stdlib.h>
#include <string.h>

/* A packet whose time has come tries this often for room on its link, and is then lost. */
#define ROOM_INTERVAL (100 * MICROSECOND)
#define ROOM_ATTEMPTS 2000

struct waiting_packet {
	struct list link;
	uint64_t due;
	const struct active_rule *holder;
	bool is_unreachable_report; /* it does not travel, and only names its connection */
	unsigned attempts;
	struct tapped_packet packet;
	uint8_t payload[];
};

/* All that the chosen rules ask for. */
struct fate {
	bool is_lost, is_overtaken;
	unsigned copies;
	uint64_t delay;
	const struct active_rule *holder;
};

#define waiting_at(node) container_of(node, struct waiting_packet, link)

static void enqueue(struct injector *injector, struct list *queue, struct waiting_packet *waiting,
		    uint64_t due)
{
	struct list *earlier = queue->prev;

	while (earlier != queue && waiting_at(earlier)->due > due)
		earlier = earlier->prev;
	waiting->due = due;
	list_append(earlier->next, &waiting->link);
	injector_wake_by(injector, due);
}

/* NULL if it is lost instead. */
static struct waiting_packet *keep(struct injector *injector, struct list *queue,
				   const struct tapped_packet *packet, uint64_t due)
{
	size_t size = sizeof(struct waiting_packet) + packet->header.length;
	struct waiting_packet *waiting =
		injector->waiting_bytes + size <= MAX_WAITING_BYTES ? malloc(size) : NULL;

	if (!waiting)
		return NULL;
	*waiting = (struct waiting_packet){ .packet = *packet };
	if (packet->header.length)
		memcpy(waiting->payload, packet->payload, packet->header.length);
	waiting->packet.payload = waiting->payload;
	injector->waiting_bytes += size;
	enqueue(injector, queue, waiting, due);
	return waiting;
}

static void forget(struct injector *injector, struct waiting_packet *waiting)
{
	injector->waiting_bytes -= sizeof(*waiting) + waiting->packet.header.length;
	free(waiting);
}

static bool is_cut_off(const struct injector *injector, const struct tapped_packet *packet)
{
	return injector->ports[packet->device].state == IBV_PORT_DOWN;
}

/* False if the link has no room. */
static bool pass_on(struct injector *injector, const struct tapped_packet *packet)
{
	if (is_cut_off(injector, packet))
		return true;
	if (packet->direction == DIRECTION_OUT)
		return injector->ops->send(injector, packet);
	injector->ops->deliver(injector, packet);
	return true;
}

/* Takes over a packet that is on no list. */
static void let_go(struct injector *injector, struct waiting_packet *waiting)
{
	if (waiting->is_unreachable_report) {
		message_report_unreachable(injector, &waiting->packet);
	} else if (!pass_on(injector, &waiting->packet) && ++waiting->attempts < ROOM_ATTEMPTS) {
		enqueue(injector, &injector->delayed, waiting,
			injector->ops->now(injector) + ROOM_INTERVAL);
		return;
	}
	forget(injector, waiting);
}

/* Delivering one may queue others, so they leave their list before any of them goes. */
static void let_all_go(struct injector *injector, struct list *leaving)
{
	while (!list_is_empty(leaving))
		let_go(injector, waiting_at(list_pop(leaving)));
}

static void let_overtaken_follow(struct injector *injector, const struct tapped_packet *passer)
{
	struct list leaving;

	list_init(&leaving);
	list_for_each(node, &injector->overtaken) {
		const struct tapped_packet *packet = &waiting_at(node)->packet;

		if (packet->qpn == passer->qpn && packet->direction == passer->direction) {
			list_remove(node);
			list_append(&leaving, node);
		}
	}
	let_all_go(injector, &leaving);
}

static struct fate decide(const struct injector *injector, struct tapped_packet *packet)
{
	struct fate fate = { 0 };

	list_for_each(node, &injector->rules) {
		const struct active_rule *active = active_rule_at(node);
		enum action action = active->rule.action;

		if (!active->is_chosen)
			continue;
		fate.is_lost |= action == ACTION_DROP || action == ACTION_PARTITION ||
				action == ACTION_REJECT || blow_takes_packet(action);
		fate.copies += action == ACTION_DUPLICATE;
		fate.is_overtaken |= action == ACTION_REORDER;
		packet->is_corrupt |= action == ACTION_CORRUPT;
		packet->is_congested |= action == ACTION_ECN;
		if (action == ACTION_DELAY || action == ACTION_REORDER)
			fate.delay += active->rule.duration;
		if (action == ACTION_HOLD)
			fate.holder = active;
	}
	return fate;
}

/* What the chosen rules do besides deciding the packet's fate. */
static void act(struct injector *injector, const struct occasion *occasion,
		const struct tapped_packet *packet)
{
	list_for_each(node, &injector->rules) {
		struct active_rule *active = active_rule_at(node);
		const struct rule *rule = &active->rule;

		if (!active->is_chosen)
			continue;
		if (action_is_blow(rule->action)) {
			blow_strike(injector, active, occasion);
		} else if (rule->action == ACTION_REJECT) {
			uint8_t mad[MAD_SIZE];
			struct tapped_packet refusal = message_refusal(packet, rule->reason, mad);

			keep(injector, &injector->delayed, &refusal, 0);
		} else if (rule->action == ACTION_UNREACHABLE) {
			struct waiting_packet *report =
				keep(injector, &injector->delayed, packet,
				     injector->ops->now(injector) + rule->duration);

			if (report)
				report->is_unreachable_report = true;
		}
	}
}

static void set_aside(struct injector *injector, const struct tapped_packet *packet,
		      const struct fate *fate)
{
	if (fate->holder) {
		struct waiting_packet *held =
			keep(injector, &injector->held, packet, fate->holder->ends_at);

		if (held)
			held->holder = fate->holder;
	} else {
		keep(injector, fate->is_overtaken ? &injector->overtaken : &injector->delayed,
		     packet, injector->ops->now(injector) + fate->delay);
	}
}

/* Off its list, or NULL. */
static struct waiting_packet *take_lost_ack(struct injector *injector, uint32_t qpn)
{
	list_for_each(node, &injector->lost_acks) {
		if (waiting_at(node)->packet.qpn == qpn) {
			list_remove(node);
			return waiting_at(node);
		}
	}
	return NULL;
}

/*
 * A receiver that has all it wants destroys its QP and exits. If its last ACK was lost, a correct
 * sender would fail, so that ACK is kept to answer the retry.
 */
static void note_ack(struct injector *injector, struct tapped_packet ack, bool is_lost)
{
	struct waiting_packet *earlier = take_lost_ack(injector, ack.qpn);

	ack.is_corrupt = false;
	if (is_lost)
		keep(injector, &injector->lost_acks, &ack, NEVER);
	if (earlier)
		forget(injector, earlier);
}

/* The way of every packet. */
static void pass(struct injector *injector, struct qp *qp, struct tapped_packet *packet)
{
	struct occasion occasion = describe_packet(injector, qp, packet);

	rules_consider(injector, &occasion);
	rules_commit(injector, &occasion);

	struct fate fate = decide(injector, packet);
	bool waits = fate.holder || fate.delay || fate.is_overtaken;

	act(injector, &occasion, packet);
	if (packet->direction == DIRECTION_OUT && occasion.traffic == TRAFFIC_ACK)
		note_ack(injector, *packet, fate.is_lost || packet->is_corrupt);
	if (fate.is_lost)
		return;
	for (unsigned copy = 0; copy <= fate.copies; copy++) {
		if (waits || !pass_on(injector, packet))
			set_aside(injector, packet, &fate);
	}
	if (!waits)
		let_overtaken_follow(injector, packet);
}

static void repeat_lost_ack(struct injector *injector, uint32_t qpn)
{
	struct waiting_packet *ack = take_lost_ack(injector, qpn);

	if (ack) {
		pass(injector, NULL, &ack->packet);
		forget(injector, ack);
	}
}

/* The bytes of the burst's packet at @offset. */
static uint32_t packet_length(const struct packet_header *burst, uint32_t offset)
{
	return MIN(burst->length - offset, burst->mtu_shift ? 1U << burst->mtu_shift : LARGEST_MTU);
}

struct transfer injector_transmit(struct injector *injector, struct qp *qp,
				  const struct burst *burst)
{
	uint8_t payload[LARGEST_MTU];
	uint32_t sent = 0;

	do {
		uint32_t length = packet_length(&burst->header, sent);
		enum cause cause =
			length ? dma_gather(qp->nic, burst, sent, payload, length) : CAUSE_NONE;
		struct tapped_packet packet = {
			.header = packet_slice(&burst->header, sent, length),
			.path = *burst->path,
			.payload = payload,
			.direction = DIRECTION_OUT,
			.device = qp_device(qp),
			.qpn = qp->qpn,
		};

		if (cause)
			return (struct transfer){ TRANSFER_FAILED, cause, sent };
		if (injector->ops->admit &&
		    !injector->ops->admit(injector, qp, burst->path, &packet.header))
			return (struct transfer){ .status = TRANSFER_BLOCKED, .bytes = sent };
		pass(injector, qp, &packet);
		sent += length;
	} while (sent < burst->header.length);
	return (struct transfer){ .status = TRANSFER_DONE, .bytes = sent };
}

static void take(struct injector *injector, struct qp *qp, struct tapped_packet *packet)
{
	if (injector->ops->arrived)
		injector->ops->arrived(injector, packet);
	if (packet->is_corrupt)
		pass_on(injector, packet);
	else
		pass(injector, qp, packet);
}

void injector_receive(struct injector *injector, const struct tapped_packet *burst)
{
	struct qp *qp = qp_find(injector->nic, burst->header.dest_qpn);
	struct tapped_packet first = *burst;
	uint32_t taken = 0;

	first.direction = DIRECTION_IN;
	first.qpn = burst->header.dest_qpn;
	if (qp)
		first.device = qp_device(qp);
	if (qp && qp->transport != TRANSPORT_UD && qp->state >= IBV_QPS_RTR && qp->path.is_local)
		first.path = path_reversed(&qp->path);
	do {
		struct tapped_packet packet = first;
		uint32_t length = packet_length(&burst->header, taken);

		packet.header = packet_slice(&burst->header, taken, length);
		if (taken)
			packet.payload = (const char *)burst->payload + taken;
		take(injector, qp, &packet);
		taken += length;
	} while (taken < burst->header.length);
	if (!qp)
		repeat_lost_ack(injector, first.qpn);
}

void injector_pass(struct injector *injector, const struct tapped_packet *given)
{
	struct tapped_packet packet = *given;

	if (packet.direction == DIRECTION_IN)
		take(injector, NULL, &packet);
	else
		pass(injector, NULL, &packet);
}

static uint64_t queue_deadline(const struct list *queue)
{
	return list_is_empty(queue) ? NEVER : waiting_at(queue->next)->due;
}

uint64_t packets_deadline(const struct injector *injector)
{
	return MIN(MIN(queue_deadline(&injector->delayed), queue_deadline(&injector->overtaken)),
		   queue_deadline(&injector->held));
}

void packets_expire(struct injector *injector, uint64_t now)
{
	struct list *queues[] = { &injector->held, &injector->overtaken, &injector->delayed };
	struct list leaving;

	list_init(&leaving);
	for (size_t i = 0; i < ARRAY_SIZE(queues); i++) {
		while (queue_deadline(queues[i]) <= now)
			list_append(&leaving, list_pop(queues[i]));
	}
	let_all_go(injector, &leaving);
}

void packets_release(struct injector *injector, const struct active_rule *holder)
{
	list_for_each(node, &injector->held) {
		if (holder && waiting_at(node)->holder != holder)
			continue;
		list_remove(node);
		enqueue(injector, &injector->delayed, waiting_at(node), 0);
	}
}

void packets_discard(struct injector *injector)
{
	list_splice(&injector->delayed, &injector->overtaken);
	list_splice(&injector->delayed, &injector->held);
	list_splice(&injector->delayed, &injector->lost_acks);
	while (!list_is_empty(&injector->delayed))
		forget(injector, waiting_at(list_pop(&injector->delayed)));
}

void injector_drain(struct injector *injector)
{
	for (int retry = 0; retry < MOST_RETRIES; retry++) {
		struct list acks;

		list_init(&acks);
		list_splice(&acks, &injector->lost_acks);
		list_for_each(node, &acks) {
			pass(injector, NULL, &waiting_at(node)->packet);
			forget(injector, waiting_at(node));
		}
	}
	list_splice(&injector->delayed, &injector->overtaken);
	list_for_each(node, &injector->delayed) {
		const struct waiting_packet *waiting = waiting_at(node);

		if (waiting->packet.direction == DIRECTION_OUT && !waiting->is_unreachable_report)
			pass_on(injector, &waiting->packet);
	}
	packets_discard(injector);
}
