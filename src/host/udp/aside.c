/*
 * Packets that cannot be delivered where they were read. Either they are for another branch, or
 * those before them may lie in another socket: a QP changes flows with its lane, and a flow changes
 * sockets. So the trunk takes the branches back, empties all sockets, and then delivers in order.
 */
#include "host/engine.h"
#include "host/udp/peer.h"
#include "nic/ingress.h"

#include <stdlib.h>
#include <string.h>

#define MOST_BYTES (16U << 20)
/* Each takes a QP's packets up to where they go on in a socket that was read earlier. */
#define PASSES 4

struct kept_packet {
	struct list link;
	struct udp_origin origin;
	udp_taker *take;
	bool is_last;
	size_t size;
	uint8_t bytes[];
};

/* Names what should have come first, or is 0. Each gap is looked into only once. */
static uint32_t find_gap(const struct qp *qp, const struct packet_header *header)
{
	uint32_t psn, gap;

	if (likely(!qp_misses_packet(qp, header, &psn)))
		return 0;
	gap = psn << 2 | operation_is_response(header->operation) << 1 | 1;
	return gap == qp->link.known_gap ? 0 : gap;
}

bool aside_is_for(const struct udp_link *link, const struct qp *qp,
		  const struct packet_header *header)
{
	if (unlikely(!qp))
		return link->is_branch;
	if (unlikely(link->aside.size || nic_at(&qp->nic) != link->nic))
		return true;
	if (unlikely(!is_ready(qp)))
		return link->is_branch;
	return header && find_gap(qp, header);
}

static void keep(struct udp_link *link, const struct kept_packet *head, const uint8_t *bytes)
{
	struct kept_packet *packet = malloc(sizeof(*packet) + head->size);

	if (!packet)
		return;
	*packet = *head;
	memcpy(packet->bytes, bytes, head->size);
	list_append(&link->aside.packets, &packet->link);
	link->aside.size += sizeof(*packet) + head->size;
	link->is_in_use = true;
}

COLD void aside_put(struct udp_link *link, udp_taker *take, const struct udp_origin *origin,
		    const uint8_t *bytes, size_t size)
{
	keep(link, &(struct kept_packet){ .origin = *origin, take, false, size }, bytes);
}

bool udp_may_lag(const struct udp_link *link)
{
	return !link->reading || link->flow_count;
}

void udp_take_last(struct udp_link *link, udp_taker *take, const struct udp_origin *origin,
		   const uint8_t *bytes, size_t size)
{
	keep(link, &(struct kept_packet){ .origin = *origin, take, true, size }, bytes);
}

bool aside_is_full(const struct udp_link *link)
{
	return link->aside.size > (link->is_branch ? 0 : MOST_BYTES);
}

/* In the end, what is still missing counts as lost. */
static bool is_due(const struct udp_link *link, const struct kept_packet *kept, unsigned pass)
{
	struct packet packet;
	struct qp *qp = NULL;
	uint32_t gap = 0;

	if (kept->is_last)
		return pass > PASSES;
	if (packet_decode(kept->bytes, kept->size, &packet) == PACKET_VALID)
		qp = qp_find(link->nic, packet.header.dest_qpn);
	if (is_ready(qp))
		gap = find_gap(qp, &packet.header);
	if (gap && pass == PASSES)
		qp->link.known_gap = gap;
	return !gap || pass == PASSES;
}

COLD void aside_catch_up(struct udp_link *link)
{
	UNDISTURBED_SCOPE;
	struct list waiting;

	if (!branches_rejoin(link->host))
		return;
	for_each_receiver(receiver, link)
		udp_drain(receiver, READS_TO_EMPTY);
	list_init(&waiting);
	list_splice(&waiting, &link->aside.packets);
	link->aside.size = 0;
	for (unsigned pass = 1; !list_is_empty(&waiting); pass++) {
		list_for_each(node, &waiting) {
			struct kept_packet *packet = container_of(node, struct kept_packet, link);

			if (!is_due(link, packet, pass))
				continue;
			list_remove(node);
			packet->take(link, &packet->origin, packet->bytes, packet->size);
			free(packet);
		}
	}
	udp_update_watches(link);
}

void aside_hand_over(struct udp_link *from, struct udp_link *to)
{
	list_splice(&to->aside.packets, &from->aside.packets);
	to->aside.size += from->aside.size;
	from->aside.size = 0;
}

void aside_discard(struct udp_link *link)
{
	list_for_each(node, &link->aside.packets)
		free(container_of(node, struct kept_packet, link));
}
