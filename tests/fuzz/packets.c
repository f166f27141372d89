/*
 * Packets for a live device, between the calls of its program. Each starts as the one that its QP
 * expects next, with the right PSN, key and length, and the input bends it from there.
 */
#include "nic/requester.h"
#include "nic/responder.h"
#include "victim.h"
#include "wire/codec.h"

static struct victim victim;

static void aim(struct packet_header *header, struct input *input)
{
	enum area area = take_below(input, AREAS);
	uint32_t length = operation_is_atomic(header->operation) ?
				  sizeof(uint64_t) :
				  take_one_of(input, 8, 700, 0, 256, 512, 4100, AREA_SIZE);
	const struct ibv_sge *key = &victim.keys[area];
	uint64_t offset = take_one_of(input, 0, AREA_SIZE - length, sizeof(uint64_t));

	header->address = take_near(input, key->addr + offset);
	header->rkey = take_near(input, area == AREA_WINDOW ? victim.window->key->rkey : key->lkey);
	header->total_length = take_near(input, length);
}

/* The next packet of a message of which @left bytes are to come. */
static void cut(const struct qp *qp, struct packet_header *header, uint32_t left, bool is_first)
{
	header->length = MIN(left, 1U << qp->mtu_shift);
	header->flags = (is_first ? PACKET_FIRST : 0) | (header->length == left ? PACKET_LAST : 0);
}

static void compose_request(const struct qp *qp, struct packet_header *header, struct input *input)
{
	const struct responder *responder = &qp->responder;
	bool goes_on = responder->is_mid_message && !take_rarely(input);

	header->operation = goes_on ? responder->operation : take_below(input, OP_READ_RESPONSE);
	header->psn = sequence_psn(responder_sequence(qp));
	header->srq_number = take_near(input, victim.xrc[take_rarely(input)]->number);
	header->flags = PACKET_ONLY;
	if (header->operation == OP_SEND) {
		cut(qp, header, take_one_of(input, 8, 0, 256, 5000), !goes_on);
		header->qkey = take_near(input, victim.attr.qkey);
	} else if (goes_on) {
		cut(qp, header, responder->total_length - responder->received, false);
	} else {
		aim(header, input);
		if (header->operation == OP_WRITE || header->operation == OP_ATOMIC_WRITE)
			cut(qp, header, header->total_length, true);
	}
	if (header->flags & PACKET_LAST && header->operation <= OP_WRITE)
		header->flags |= take_one_of(input, 0, PACKET_IMMEDIATE, PACKET_INVALIDATE);
	header->invalidate_key =
		take_near(input, header->operation == OP_FLUSH ? 1 : victim.window->key->rkey);
}

static void compose_response(const struct qp *qp, struct packet_header *header, struct input *input)
{
	const struct send_queue *sq = &qp->sq;
	const struct send_wqe *wqe = sq->done == sq->started ? NULL : send_queue_at(sq, sq->done);
	uint32_t psn = qp->requester.unacked_psn;

	header->operation = OP_ACK;
	header->flags = PACKET_ONLY;
	header->psn = psn;
	header->syndrome = take_one_of(input, SYNDROME_ACK, SYNDROME_ACK, SYNDROME_NAK_SEQUENCE,
				       SYNDROME_KIND_RNR | 1, SYNDROME_NAK_ACCESS);
	if (take_rarely(input)) {
		header->operation = OP_READ_RESPONSE + take_below(input, 3);
	} else if (wqe && wqe->header.operation == OP_FETCH_ADD) {
		header->operation = OP_ATOMIC_ACK;
	} else if (wqe && wqe_draws_response(wqe)) {
		header->operation = OP_READ_RESPONSE;
		cut(qp, header,
		    wqe->header.operation == OP_READ ? wqe->length - wqe_offset(qp, wqe, psn) : 0,
		    psn == wqe->first_psn);
	}
}

static size_t encode(const struct qp *qp, bool is_response, struct input *input, uint8_t *bytes)
{
	struct packet_header header = { .transport = qp->transport, .dest_qpn = qp->qpn };
	size_t size;

	(is_response ? compose_response : compose_request)(qp, &header, input);
	header.psn = take_near(input, header.psn) & PSN_MASK;
	header.length = take_near(input, header.length) % (PACKET_MAX_PAYLOAD + 8);
	header.flags |= take_one_of(input, 0, PACKET_ACK_REQUEST, PACKET_SOLICITED);
	if (take_rarely(input)) {
		header.flags ^= take_below(input, PACKET_ONLY + 1);
		header.transport ^= take_below(input, TRANSPORT_UD + 1);
		header.dest_qpn = take_one_of(input, qp->qpn, qp->qpn + 1, QPN_MULTICAST);
	}
	size = packet_encode(&header, &(struct packet_marks){ .pkey = DEFAULT_PKEY }, bytes);
	if (!size)
		return 0;
	take_damage(input, bytes, size);
	memset(bytes + size, 1, round_up(header.length, 4));
	return size + round_up(header.length, 4);
}

/* What is decoded says the same when it has been encoded again. */
static void check_codec(const struct packet *packet, const uint8_t *bytes)
{
	uint8_t again[PACKET_MAX_HEADERS];
	size_t size = packet_encode(&packet->header, &packet->marks, again);

	check(bytes + size == packet->payload && *again == *bytes);
	check(packet_dest_qpn(again) == packet_dest_qpn(bytes));
}

static void deliver(const struct packet *packet)
{
	const struct qp *qp = qp_find(&victim.device->nic, packet->header.dest_qpn);
	bool is_deaf = qp && (qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR);
	struct path path = path_reversed(&victim.path);
	unsigned effects = victim.effects;

	if (packet->header.dest_qpn == QPN_MULTICAST) {
		path.destination = victim_group;
		path.is_multicast = true;
	}
	if (victim.device->has_rules) {
		injector_receive(&victim.device->injector,
				 &(struct tapped_packet){ packet->header, path, packet->payload });
		return;
	}
	nic_receive(&victim.device->nic, &packet->header, packet->payload, &path);
	check(!is_deaf || victim.effects == effects);
}

static void receive(const uint8_t *bytes, size_t size)
{
	uint8_t *copy = exact_copy(bytes, size);
	struct packet packet;

	if (packet_decode(copy, size, &packet) == PACKET_VALID) {
		check_codec(&packet, copy);
		deliver(&packet);
	}
	free(copy);
}

static void take_step(struct input *input)
{
	static uint8_t bytes[PACKET_MAX_SIZE + 8];
	unsigned choice = take_number(input, 1);
	struct qp *qp = victim_qp(&victim, take_below(input, ROLES), input);
	size_t size;

	switch (choice % 16) {
	case 0 ... 5:
		receive(bytes, encode(qp, choice % 16 > 3, input, bytes));
		break;
	case 6:
		size = take_below(input, 2 * PACKET_MAX_HEADERS);
		take_bytes(input, bytes, size);
		receive(bytes, size);
		break;
	case 7 ... 8:
		victim_post_receive(&victim, qp, input);
		break;
	case 9 ... 11:
		victim_post_send(&victim, qp, input);
		break;
	case 12:
		victim_move(&victim, qp, input);
		break;
	case 13:
		victim_meddle(&victim, qp, input);
		break;
	case 14:
		victim_poll(&victim);
		break;
	default:
		sim_run_for(&victim.sim, take_one_of(input, 30 * MICROSECOND, 150 * MILLISECOND));
	}
	/* Otherwise the next packet finds the work of this one still undone. */
	if (choice < 0xc0)
		sim_settle(&victim.sim);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	victim_start(&victim, &input);
	while (input.left)
		take_step(&input);
	sim_run_for(&victim.sim, MILLISECOND);
	victim_finish(&victim);
	return 0;
}
