/* What a packet is to the rules. Its header does not say which message it is of; its QP does. */
#include "fault/match.h"

#include "nic/responder.h"

static void set_message(struct occasion *occasion, uint32_t size, uint32_t offset)
{
	occasion->known |= RULE_SIZE | RULE_OFFSET;
	occasion->size = size;
	occasion->offset = offset;
}

/* A request that is leaving is the next in the queue. A response is seldom far from the oldest. */
static void describe_own(const struct qp *qp, const struct tapped_packet *packet,
			 struct occasion *occasion)
{
	uint32_t index = packet->direction == DIRECTION_OUT ? qp->sq.next : qp->sq.done;
	uint32_t psn = packet->header.psn;

	if (((psn - qp->requester.unacked_psn) & PSN_MASK) > NIC_MAX_WINDOW)
		return;
	for (; index != qp->sq.started; index++) {
		const struct send_wqe *wqe = send_queue_at(&qp->sq, index);
		uint32_t place = (psn - wqe->first_psn) & PSN_MASK;

		if (place < wqe->end_psn - wqe->first_psn) {
			occasion->known |= RULE_WR_ID;
			occasion->wr_id = wqe->wr_id;
			set_message(occasion, wqe->length, place << qp->mtu_shift);
			return;
		}
	}
}

static void describe_reply(const struct qp *qp, uint32_t psn, struct occasion *occasion)
{
	for (unsigned i = 0; i < qp->attr.max_dest_rd_atomic; i++) {
		const struct reply *reply = &qp->responder.replies[i];
		uint32_t place = (psn - reply->first_psn) & PSN_MASK;

		if (reply->is_owed && place < psn_count(reply->length, qp->mtu_shift))
			set_message(occasion, reply->length, place << qp->mtu_shift);
	}
}

/* A SEND does not say how long it is until it ends. */
static void describe_request(const struct qp *qp, const struct packet_header *header,
			     struct occasion *occasion)
{
	const struct responder *responder = &qp->responder;
	bool is_first = header->flags & PACKET_FIRST;
	uint32_t offset = is_first ? 0 : responder->received;

	if (!is_first &&
	    (!responder->is_mid_message || header->psn != sequence_psn(responder_sequence(qp))))
		return;
	if (header->operation == OP_SEND) {
		set_message(occasion, offset + header->length, offset);
		if (!(header->flags & PACKET_LAST))
			occasion->known &= ~RULE_SIZE;
	} else if (operation_is_atomic(header->operation)) {
		set_message(occasion, sizeof(uint64_t), 0);
	} else {
		set_message(occasion, is_first ? header->total_length : responder->total_length,
			    offset);
	}
}

struct occasion describe_packet(struct injector *injector, struct qp *qp,
				const struct tapped_packet *packet)
{
	const struct packet_header *header = &packet->header;
	const struct path *path = &packet->path;
	bool is_in = packet->direction == DIRECTION_IN;
	bool is_response = operation_is_response(header->operation), is_own = is_in == is_response;
	struct occasion occasion = {
		.site = SITE_PACKET,
		.traffic = traffic_of(header->operation),
		.directions = packet->direction,
		.device = packet->device,
		.peer = is_in ? &path->source : &path->destination,
		.peer_lid = is_in ? path->source_lid : path->destination_lid,
		.length = header->length,
		.header = header,
		.stream = (is_response ? STREAM_RESPONSES_OUT : STREAM_REQUESTS_OUT) + is_in,
		.psn = NO_PSN,
	};

	if (header->operation == OP_ACK && header->syndrome & SYNDROME_KIND_MASK)
		occasion.traffic = TRAFFIC_NAK;
	if (packet_is_management(packet))
		describe_message(injector, packet, &occasion);
	if (!qp)
		return occasion;
	occasion_set_qp(&occasion, qp);
	occasion.psn = psn_offset(qp, header->psn, is_own);
	if (is_own)
		describe_own(qp, packet, &occasion);
	else if (is_in)
		describe_request(qp, header, &occasion);
	else if (header->operation == OP_READ_RESPONSE)
		describe_reply(qp, header->psn, &occasion);
	return occasion;
}
