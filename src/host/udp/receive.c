/* Datagrams become packets, which are checked before the engine sees them. */
#include "host/engine.h"
#include "host/system.h"
#include "host/tap/tap.h"
#include "host/udp/peer.h"
#include "nic/emit.h"

#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PKEY_NUMBER_MASK 0x7fff
#define CONTROL_SIZE 192
/* Beyond this, a queue adds nothing but delay. */
#define LONGEST_USEFUL_QUEUE (512U << 10)

struct message_parts {
	union ip_sockaddr source;
	struct iovec bytes;
	_Alignas(struct cmsghdr) char control[CONTROL_SIZE];
};

static void count(struct udp_link *link, const struct udp_origin *origin, enum event_kind kind,
		  enum cause cause)
{
	emit_event(link->nic, udp_find_port(link, &origin->destination),
		   &(struct event){ .kind = kind, .cause = cause });
}

COLD void udp_drop(struct udp_link *link, const struct udp_origin *origin, enum cause cause)
{
	count(link, origin, EVENT_DROPPED, cause);
}

static struct path path_of(const struct udp_origin *origin)
{
	return (struct path){
		.source = origin->source,
		.destination = origin->destination,
		.traffic_class = origin->traffic_class,
		.hop_limit = origin->hop_limit,
		.has_grh = true,
		.is_roce = true,
		.is_multicast = gid_is_multicast(&origin->destination),
	};
}

static COLD void answer_mark(struct qp *qp, struct udp_peer *peer, uint32_t sender_qpn)
{
	uint64_t now = host_now();

	emit(qp, EVENT_ECN_MARKED, CAUSE_NONE);
	if (now - qp->link.last_cnp < CNP_INTERVAL)
		return;
	qp->link.last_cnp = now;
	udp_send_cnp(qp, peer, sender_qpn);
}

void udp_note_congestion(struct qp *qp)
{
	if (peer_of(qp) && qp->transport != TRANSPORT_UD)
		answer_mark(qp, peer_of(qp), qp->attr.dest_qp_num);
}

static COLD void take_cnp(struct udp_link *link, const struct udp_origin *origin, struct qp *qp)
{
	if (!qp || !is_from_peer(qp, origin)) {
		udp_drop(link, origin, qp ? CAUSE_WRONG_SOURCE : CAUSE_QP_UNKNOWN);
		return;
	}
	emit(qp, EVENT_CNP_RECEIVED, CAUSE_NONE);
	congestion_take_cnp(qp->link.congestion, host_now());
}

static bool is_marked(const struct udp_origin *origin)
{
	return (origin->traffic_class & ECN_MASK) == ECN_MARKED;
}

/* A UD QP takes from anyone. It gets a peer all the same, so that its program polls the socket. */
static OUT_OF_LINE bool admit_datagram(struct udp_link *link, const struct udp_origin *origin,
				       struct qp *qp, const struct packet_header *header,
				       bool is_offer)
{
	if (header->length > 1U << qp->mtu_shift) {
		udp_drop(link, origin, CAUSE_PACKET_LENGTH);
		return false;
	}
	if (header->transport != TRANSPORT_UD || gid_is_multicast(&origin->destination))
		return true;
	if (!peer_of(qp))
		udp_peer_bind(link, qp, &origin->destination, &origin->source, header->source_qpn);
	if (!is_offer && !is_marked(origin))
		return true;

	struct udp_peer *peer = udp_peer_get(link, &origin->destination, &origin->source, qp->qpn,
					     header->source_qpn);

	if (peer && is_offer)
		repair_start(peer);
	if (peer && is_marked(origin))
		answer_mark(qp, peer, header->source_qpn);
	return true;
}

static COLD void turn_stranger_away(struct udp_link *link, const struct udp_origin *origin,
				    const struct packet_header *header, const struct qp *qp)
{
	struct path path = path_of(origin);

	if (!ghost_answer(link, origin, header))
		emit_packet(qp, EVENT_DROPPED, CAUSE_WRONG_SOURCE, *header, &path);
}

/* Whether the engine is to have the packet. That counts those for which there is no QP. */
static bool admit(struct udp_link *link, const struct udp_origin *origin,
		  const struct packet_header *header, struct qp *qp, bool is_offer)
{
	if (unlikely(!is_ready(qp)))
		return !ghost_answer(link, origin, header);
	if (qp->transport == TRANSPORT_UD)
		return admit_datagram(link, origin, qp, header, is_offer);
	if (unlikely(!is_from_peer(qp, origin))) {
		turn_stranger_away(link, origin, header, qp);
		return false;
	}
	if (unlikely(is_offer))
		repair_start(peer_of(qp));
	if (unlikely(is_marked(origin)) && header->operation != OP_ACK)
		udp_note_congestion(qp);
	if (unlikely(qp->stalls))
		return !stall_answer(qp, header);
	qp->link.stalled_since = 0;
	return true;
}

static COLD void deliver_management(struct udp_link *link, const struct udp_origin *origin,
				    const struct packet *packet)
{
	struct path path = path_of(origin);

	if (packet->header.transport == TRANSPORT_UD)
		link->owner->receive_management(link->owner, packet, &path);
	else
		udp_drop(link, origin, CAUSE_WRONG_TRANSPORT);
}

static COLD void deliver_undecoded(struct udp_link *link, const struct udp_origin *origin,
				   const uint8_t *bytes, size_t size)
{
	if (!lanes_is_notice(bytes, size))
		udp_drop(link, origin, CAUSE_MALFORMED);
	else if (host_is_split(link->host))
		aside_put(link, lanes_take_notice, origin, bytes, size);
	else
		lanes_take_notice(link, origin, bytes, size);
}

/* With one socket and no lanes, every packet is delivered as it comes. */
static bool must_wait(struct udp_link *link, const struct udp_origin *origin,
		      const struct packet_header *header, struct qp *qp)
{
	if (link->lanes && !link->is_branch && qp && header)
		lanes_count(link, origin, header, qp);
	return (link->flow_count || link->aside.size || host_is_split(link->host)) &&
	       aside_is_for(link, qp, header);
}

FLAT void udp_deliver(struct udp_link *link, const struct udp_origin *origin, const uint8_t *bytes,
		      size_t size)
{
	struct packet packet;
	const struct packet_header *header = &packet.header;
	enum packet_verdict verdict = packet_decode(bytes, size, &packet);
	struct path path;

	if (unlikely(verdict > PACKET_IS_CNP)) {
		deliver_undecoded(link, origin, bytes, size);
		return;
	}
	if (unlikely((packet.marks.pkey & PKEY_NUMBER_MASK) != (DEFAULT_PKEY & PKEY_NUMBER_MASK))) {
		udp_drop(link, origin, CAUSE_WRONG_PKEY);
		return;
	}

	struct qp *qp = qp_find(link->nic, header->dest_qpn);
	bool is_offer = link->offers_replay && (bytes[REPLAY_FLAGS_BYTE] & REPLAY_OFFER);

	if (unlikely(must_wait(link, origin, verdict == PACKET_VALID ? header : NULL, qp))) {
		aside_put(link, udp_deliver, origin, bytes, size);
	} else if (unlikely(verdict == PACKET_IS_CNP)) {
		tap_record_cnp(link->nic, &origin->source, &origin->destination, header->dest_qpn);
		take_cnp(link, origin, qp);
	} else if (unlikely(header->dest_qpn == QPN_MANAGEMENT)) {
		deliver_management(link, origin, &packet);
	} else if (likely(admit(link, origin, header, qp, is_offer))) {
		if (header->transport == TRANSPORT_UD || unlikely(link->nic->takes_faults))
			path = path_of(origin);
		if (!header->length && is_ready(qp) && qp->transport != TRANSPORT_UD)
			peer_of(qp)->restores_order =
				link->offers_sorting && bytes[SORTING_FLAGS_BYTE] & SORTING_OFFER;
		if (unlikely(packet.marks.becn) && header->operation == OP_ACK && qp &&
		    qp->link.congestion)
			congestion_note_crowding(qp->link.congestion, host_now());
		if (packet_is_one_sided(header)) {
			link->took_one_sided = true;
			link->has_written &= !(header->flags & PACKET_LAST);
		}
		tap_receive(link->nic, header, packet.payload, &path);
	}
}

struct arrival {
	struct udp_link *link;
	struct udp_origin origin;
};

static void deliver_in_order(void *context, const uint8_t *bytes, size_t size,
			     uint8_t traffic_class)
{
	struct arrival *arrival = context;

	arrival->origin.traffic_class = traffic_class;
	udp_deliver(arrival->link, &arrival->origin, bytes, size);
}

void udp_init_sorter(struct udp_link *link)
{
	link->sorter = (struct sorter){ host_now, deliver_in_order };
	sorter_init(&link->sorter);
}

static void take_sorted(struct udp_link *link, const struct udp_origin *origin,
			const uint8_t *bytes, size_t size)
{
	struct icrc_flow flow = flow_of(origin);

	sorter_take(&link->sorter, &flow, bytes, size, origin->traffic_class,
		    &(struct arrival){ link, *origin });
}

/* The packet's ICRC is right, and is not counted in @size. */
static void take_packet(struct udp_link *link, const struct udp_origin *origin,
			const uint8_t *bytes, size_t size)
{
	if (link->offers_replay && (bytes[REPLAY_FLAGS_BYTE] & REPLAY_FRAME))
		repair_receive(link, origin, bytes, size);
	else if (unlikely(bytes[REPLAY_FLAGS_BYTE] & REPLAY_FRAME))
		udp_drop(link, origin, CAUSE_MALFORMED);
	else if (link->offers_sorting && !sorter_passes(&link->sorter, bytes))
		take_sorted(link, origin, bytes, size);
	else
		udp_deliver(link, origin, bytes, size);
}

void udp_inject(struct udp_link *link, const struct udp_origin *origin, const void *bytes,
		size_t size)
{
	if (icrc_fits(size))
		take_packet(link, origin, bytes, size - ICRC_SIZE);
	else
		udp_drop(link, origin, CAUSE_MALFORMED);
}

static bool is_ours(const struct udp_link *link, uint32_t qpn)
{
	return aperture_qp_slot(link->nic->config.aperture, qpn) != NO_SLOT ||
	       qpn == QPN_MANAGEMENT || qpn == QPN_MULTICAST;
}

/* A flow that is not ours alone has to stay where the filter steers it. */
static OUT_OF_LINE void forward(struct udp_link *link, const struct udp_origin *origin,
				const uint8_t *bytes, size_t size)
{
	struct icrc_flow flow = flow_of(origin);

	if (link->is_branch) {
		aside_put(link, forward, origin, bytes, size);
		return;
	}
	flow_give_up(link, &flow);
	shortcut_note_stray(link, &flow);
	lanes_note_stray(link, &flow);
	if (!link->owner->forward(link->owner, packet_dest_qpn(bytes), origin, bytes, size))
		udp_drop(link, origin, CAUSE_QP_UNKNOWN);
}

/* GRO has joined packets of @segment_size, whose IPv4 IDs are likely to count up. */
static void take_datagram(struct udp_receiver *receiver, const struct udp_origin *origin,
			  const uint8_t *bytes, size_t size, size_t segment_size)
{
	struct udp_link *link = receiver->link;
	struct icrc_flow flow = flow_of(origin);
	struct icrc_solver *solver = &link->workspace->solver;
	const uint8_t *end = bytes + size;
	uint16_t id = 0;

	shortcut_count(receiver, &flow);
	do {
		size = MIN(segment_size, (size_t)(end - bytes));

		/* QP 0 is for the owner's own messages, which have to get through NAT. */
		bool is_checked = size < BTH_SIZE || packet_dest_qpn(bytes);

		if (is_checked && unlikely(!icrc_fits(size))) {
			udp_drop(link, origin, CAUSE_MALFORMED);
		} else if (is_checked && unlikely(!icrc_verify(solver, &flow, &id, bytes, size))) {
			count(link, origin, EVENT_BAD_ICRC, CAUSE_BAD_ICRC);
			udp_drop(link, origin, CAUSE_BAD_ICRC);
		} else if (likely(is_ours(link, packet_dest_qpn(bytes)))) {
			take_packet(link, origin, bytes, size - ICRC_SIZE);
		} else {
			forward(link, origin, bytes, size);
		}
		id++;
		bytes += size;
	} while (bytes < end);
}

static void read_control(const struct cmsghdr *control, struct udp_origin *origin,
			 size_t *segment_size)
{
	const unsigned char *data = CMSG_DATA(control);
	int level = control->cmsg_level, type = control->cmsg_type;

	/* Numbers are little-endian, so a byte and an int begin alike. */
	if (level == SOL_UDP && type == UDP_GRO)
		*segment_size = data[0] | data[1] << 8;
	else if (level == SOL_IP && type == IP_PKTINFO)
		origin->destination =
			gid_of_ipv4(((const struct in_pktinfo *)data)->ipi_addr.s_addr);
	else if (level == SOL_IPV6 && type == IPV6_PKTINFO)
		memcpy(&origin->destination, data, sizeof(origin->destination));
	else if ((level == SOL_IP && type == IP_TOS) || (level == SOL_IPV6 && type == IPV6_TCLASS))
		origin->traffic_class = data[0];
	else if ((level == SOL_IP && type == IP_TTL) ||
		 (level == SOL_IPV6 && type == IPV6_HOPLIMIT))
		origin->hop_limit = data[0];
}

static void take_message(struct udp_receiver *receiver, struct msghdr *message, size_t size)
{
	const union ip_sockaddr *source = message->msg_name;
	struct udp_origin origin = { .destination = receiver->flow.destination,
				     .source_port = ntohs(source->ipv4.sin_port) };
	size_t segment_size = 0;

	gid_from_sockaddr(&source->any, &origin.source);
	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control))
		read_control(control, &origin, &segment_size);
	take_datagram(receiver, &origin, message->msg_iov->iov_base, size,
		      segment_size ? segment_size : size);
}

/*
 * Senders cannot see each other, and a socket that overflows drops the packets of whoever happens
 * to run while its reader does not. So all of them are told before it comes to that.
 */
static bool is_crowded(const struct udp_receiver *receiver, const struct mmsghdr *messages,
		       long count)
{
	uint32_t memory[SK_MEMINFO_VARS] = { 0 }, queued;
	socklen_t size = sizeof(memory);

	if (count == DATAGRAMS_PER_CALL)
		getsockopt(receiver->watch.fd, SOL_SOCKET, SO_MEMINFO, memory, &size);
	queued = memory[SK_MEMINFO_RMEM_ALLOC];
	while (count--)
		queued += messages[count].msg_len;
	return queued > MIN(receiver->link->socket_buffer / 2, LONGEST_USEFUL_QUEUE);
}

/* A raw call is no cancellation point, and nobody's hook. */
static long receive(int fd, struct mmsghdr *messages, unsigned wanted)
{
	if (wanted > 1)
		return syscall(SYS_recvmmsg, fd, messages, wanted, MSG_DONTWAIT, NULL);

	long size = syscall(SYS_recvmsg, fd, &messages->msg_hdr, MSG_DONTWAIT);

	messages->msg_len = size;
	return size >= 0;
}

bool udp_read(struct udp_receiver *receiver)
{
	struct udp_link *link = receiver->link;
	struct mmsghdr messages[DATAGRAMS_PER_CALL];
	struct message_parts parts[DATAGRAMS_PER_CALL];
	/* Looking for a second datagram would only delay one that comes alone. */
	unsigned wanted = receiver->is_flowing ? DATAGRAMS_PER_CALL : 1;
	int saved = errno;

	if ((unlikely(receiver->has_flows_back) && !flows_follow_back(receiver)) ||
	    (unlikely(link->aside.size) && aside_is_full(link)))
		return false;
	for (unsigned i = 0; i < wanted; i++) {
		parts[i].bytes = (struct iovec){ link->workspace->datagrams[i], LARGEST_DATAGRAM };
		messages[i].msg_hdr = (struct msghdr){
			.msg_name = &parts[i].source,
			.msg_namelen = sizeof(parts[i].source),
			.msg_iov = &parts[i].bytes,
			.msg_iovlen = 1,
			.msg_control = parts[i].control,
			.msg_controllen = sizeof(parts[i].control),
		};
	}

	long count = receive(receiver->watch.fd, messages, wanted);

	receiver->is_flowing = count > 0;
	if (count > 0) {
		link->is_crowded = is_crowded(receiver, messages, count);
		receiver->was_heard = true;
		link->reading = receiver;
		for (long i = 0; i < count; i++)
			take_message(receiver, &messages[i].msg_hdr, messages[i].msg_len);
		link->reading = NULL;
	}
	errno = saved;
	return count > 0;
}
