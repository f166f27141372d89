/* The responder of a UD QP. */
#include "nic/completion.h"
#include "nic/emit.h"
#include "nic/responder.h"
#include "nic/trap.h"

#include <string.h>

/* The BTH, the DETH and the ICRC. */
#define DATAGRAM_OVERHEAD 24

/* On RoCE, ConnectX puts the kind of packet in a completion's sl, and UCX relies on it. */
#define PACKET_KIND_IPV6 1
#define PACKET_KIND_IPV4 2

/* Datagrams come in runs from one sender, so the last one's GRH is kept. */
const uint8_t *datagram_grh(struct nic *nic, const struct packet_header *header,
			    const struct path *path)
{
	struct recent_grh *recent = &nic->recent_grh;
	uint32_t immediate = header->flags & PACKET_IMMEDIATE ? sizeof(header->immediate) : 0;
	uint32_t length = DATAGRAM_OVERHEAD + immediate + round_up(header->length, 4);

	if (unlikely(length != recent->length || !path_equals(path, &recent->path))) {
		recent->length = length;
		recent->path = *path;
		path_write_grh(path, length, recent->bytes);
	}
	return recent->bytes;
}

/* In one piece, so that it can pause or fail at any byte. */
static COLD enum cause place_with_care(struct qp *qp, const struct packet_header *header,
				       const void *payload, const struct path *path,
				       struct mapping *mapping)
{
	uint8_t whole[GRH_SIZE + LARGEST_MTU] = { 0 };

	if (header->length > LARGEST_MTU)
		return CAUSE_RECEIVE_TOO_SHORT;
	if (path->has_grh)
		memcpy(whole, datagram_grh(qp->nic, header, path), GRH_SIZE);
	if (header->length)
		memcpy(whole + GRH_SIZE, payload, header->length);
	if (qp->nic->takes_faults)
		trap_arrival(qp, header, mapping);
	if (!path->has_grh)
		qp->placed = MAX(qp->placed, GRH_SIZE);
	return dma_place(qp, mapping, whole);
}

static enum cause place_datagram(struct qp *qp, const struct packet_header *header,
				 const void *payload, const struct path *path)
{
	struct mapping mapping;
	enum cause cause = responder_map_receive(qp, GRH_SIZE + header->length, &mapping);

	if (unlikely(cause))
		return cause;
	if (unlikely(mapping.fault.length || qp->placed || qp->nic->takes_faults))
		return place_with_care(qp, header, payload, path, &mapping);
	if (path->has_grh)
		cause = dma_scatter(qp->nic, &mapping, 0, datagram_grh(qp->nic, header, path),
				    GRH_SIZE);
	if (likely(!cause))
		cause = dma_scatter(qp->nic, &mapping, GRH_SIZE, payload, header->length);
	return likely(!cause) ? CAUSE_NONE : place_with_care(qp, header, payload, path, &mapping);
}

void datagram_complete(struct qp *qp, const struct packet_header *header, const struct path *path)
{
	struct ibv_wc *wc = receive_completion(qp, header, GRH_SIZE + header->length);

	wc->src_qp = header->source_qpn;
	wc->slid = path->source_lid;
	wc->sl = path->service_level;
	if (path->is_roce)
		wc->sl = path_is_ipv4(path) ? PACKET_KIND_IPV4 : PACKET_KIND_IPV6;
	if (path->has_grh)
		wc->wc_flags |= IBV_WC_GRH;
	complete_receive(qp, header->flags & PACKET_SOLICITED);
}

void datagram_receive(struct qp *qp, const struct packet_header *header, const void *payload,
		      const struct path *path)
{
	if (unlikely(header->qkey != qp->attr.qkey)) {
		emit_packet(qp, EVENT_DROPPED, CAUSE_WRONG_QKEY, *header, path);
		return;
	}
	if (unlikely(!responder_find_receive(qp, header, qp->srq))) {
		emit_packet(qp, EVENT_DROPPED, CAUSE_NO_RECEIVE, *header, path);
		return;
	}

	enum cause cause = place_datagram(qp, header, payload, path);

	if (unlikely(cause)) {
		responder_fail_receive(qp, cause, header);
		return;
	}
	datagram_complete(qp, header, path);
}
