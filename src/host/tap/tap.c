/* The injector's environment in a real process: the two links, the engine and the capture. */
#include "host/ports.h"
#include "host/tap/parts.h"
#include "nic/emit.h"

static uint64_t read_clock(struct injector *injector)
{
	return host_now();
}

static bool takes_local_link(const struct path *path)
{
	return path->is_local || path->is_multicast;
}

static bool takes_wire(const struct host *host, const struct path *path)
{
	return !path->is_local && path->is_roce && host->udp.owner;
}

static bool admit(struct injector *injector, struct qp *qp, const struct path *path,
		  struct packet_header *header)
{
	struct host *host = host_of_injector(injector);
	struct burst packet = { *header, path };

	if (path->is_local)
		return local_admit(&host->link, qp, &packet);
	if (path->is_multicast)
		return true;
	if (!takes_wire(host, path)) {
		emit_packet(qp, EVENT_UNROUTABLE, CAUSE_NONE, *header, path);
		return true;
	}

	bool is_admitted = udp_admit(&host->udp, qp, &packet);

	*header = packet.header;
	return is_admitted;
}

static bool send_on_links(struct host *host, const struct tapped_packet *packet)
{
	struct path path = packet->path;
	struct iovec piece = { (void *)packet->payload, packet->header.length };
	struct burst burst = { packet->header, &path, &piece, 1 };
	uint8_t marks = (packet->is_corrupt ? SLOT_CORRUPT : 0) |
			(packet->is_congested ? SLOT_CONGESTED : 0);

	if (takes_local_link(&path) &&
	    !local_send_packet(&host->link, qp_find(&host->nic, packet->qpn), &burst, marks))
		return false;
	if (!takes_wire(host, &path))
		return true;
	path.traffic_class = (path.traffic_class & ~ECN_MASK) | (packet->is_congested * ECN_MARKED);
	return udp_send_packet(&host->udp, path.is_multicast ? 0 : packet->qpn, &burst,
			       packet->is_corrupt) ||
	       path.is_multicast;
}

static bool send_packet(struct injector *injector, const struct tapped_packet *packet)
{
	struct host *host = host_of_injector(injector);

	/* A corrupt CM message goes no further: its receiver would only drop it. */
	if (!packet_is_management(packet)) {
		if (!send_on_links(host, packet))
			return false;
	} else if (injector->cm && !packet->is_corrupt) {
		host->tap.manager->send(injector->cm,
					&(struct cm_peer){ packet->path, packet->member },
					packet->payload);
	}
	capture_packet(&host->tap.capture, packet);
	return true;
}

static void record_arrival(struct injector *injector, const struct tapped_packet *packet)
{
	capture_packet(&host_of_injector(injector)->tap.capture, packet);
}

static void count(struct nic *nic, const struct tapped_packet *packet, enum event_kind kind,
		  enum cause cause)
{
	emit_event(nic, &nic->config.ports[packet->device],
		   &(struct event){ .kind = kind, .cause = cause });
}

/* The local link loses nothing, and so has no rate to lower. */
static void answer_congestion(struct nic *nic, const struct tapped_packet *packet)
{
	struct qp *qp = qp_find(nic, packet->qpn);

	if (qp && qp->transport != TRANSPORT_UD && !qp->path.is_local)
		udp_note_congestion(qp);
	else
		count(nic, packet, EVENT_ECN_MARKED, CAUSE_NONE);
}

/* What a stalled QP has no room for is lost, as it would be on a wire. */
static void deliver(struct injector *injector, const struct tapped_packet *packet)
{
	struct host *host = host_of_injector(injector);

	if (packet->is_corrupt) {
		count(&host->nic, packet, EVENT_BAD_ICRC, CAUSE_NONE);
		count(&host->nic, packet, EVENT_DROPPED, CAUSE_BAD_ICRC);
	} else if (!packet_is_management(packet)) {
		if (packet->is_congested)
			answer_congestion(&host->nic, packet);
		nic_receive(&host->nic, &packet->header, packet->payload, &packet->path);
	} else if (injector->cm) {
		host->tap.manager->receive(
			injector->cm,
			&(struct cm_peer){ path_reversed(&packet->path), packet->member },
			packet->payload, packet->header.length);
	}
}

static void raise_port_event(struct injector *injector, unsigned device, enum ibv_event_type type)
{
	if (type == IBV_EVENT_DEVICE_FATAL)
		tap_checks_verbs = true;
	host_port_event(host_of_injector(injector), device, type);
}

static const struct injector_ops ops = {
	.now = read_clock,
	.admit = admit,
	.send = send_packet,
	.arrived = record_arrival,
	.deliver = deliver,
	.fired = rules_report,
	.port_event = raise_port_event,
};

void tap_init(struct host *host)
{
	injector_init(&host->tap.injector, &ops, process_settings()->seed);
	rules_inherit(host);
}

void tap_apply(struct host *host)
{
	struct tap *tap = &host->tap;

	if (!tap->injector.nic)
		return;
	/* What the links hold back left the engine under the old rules. */
	udp_flush(&host->udp);
	injector_expire(&tap->injector);
	tap->probing = injector_probing(&tap->injector);
	host->link.home->is_lossy = tap->probing == PROBING_EVERYWHERE;
	tap->is_in_line = tap->capture.is_open || injector_needs_watch(&tap->injector);
	host->link.home->wants_every_ack = tap->is_in_line;
	nic_watch(&host->nic, tap->is_in_line);
}

int tap_start(struct host *host, struct refusal *why)
{
	int error = capture_open(&host->tap.capture, why) ?: control_open(host, why);

	if (error)
		return error;
	host->tap.injector.nic = &host->nic;
	host->tap.injector.ports = host->nic.config.ports;
	tap_apply(host);
	host->progress.deadline = host->tap.injector.deadline;
	return 0;
}

void tap_drain(struct host *host)
{
	if (!host->tap.injector.nic)
		return;
	injector_drain(&host->tap.injector);
	local_flush(&host->link);
}

/* The control sockets close with the host's other watches. */
void tap_stop(struct host *host)
{
	tap_drain(host);
	host->tap.injector.nic = NULL;
	capture_close(&host->tap.capture);
}

void tap_disown(struct host *host)
{
	const struct injector *injector = &host->tap.injector;

	for (uint32_t down = injector_downed_ports(injector); down; down &= down - 1)
		injector->ports[__builtin_ctz(down)].state = IBV_PORT_ACTIVE;
	for (unsigned i = 0; injector->ports && i < process_settings()->devices; i++)
		injector->ports[i].has_lost_gids = false;
	capture_close(&host->tap.capture);
	tap_checks_verbs = true;
}

COLD struct transfer tap_transmit(struct nic *nic, struct qp *qp, const struct burst *burst)
{
	return injector_transmit(&host_of(nic)->tap.injector, qp, burst);
}

struct verdict tap_inject(struct nic *nic, const struct injection_site *site)
{
	return injector_judge(&host_of(nic)->tap.injector, site);
}

enum probing tap_probing(struct nic *nic, const struct qp *qp)
{
	struct host *host = host_of(nic);

	return local_peer_is_lossy(&host->link, qp) ? PROBING_EVERYWHERE : host->tap.probing;
}

COLD void tap_receive_marked(struct nic *nic, const struct tapped_packet *burst)
{
	/* CM messages come another way. */
	if (!packet_is_management(burst))
		injector_receive(&host_of(nic)->tap.injector, burst);
}

OUT_OF_LINE void tap_receive_in_line(struct nic *nic, struct packet_header header,
				     const void *payload, const struct path *path)
{
	tap_receive_marked(nic, &(struct tapped_packet){ header, *path, payload });
}

static struct path wire_path(const union ibv_gid *source, const union ibv_gid *destination)
{
	return (struct path){ *source, *destination, .has_grh = true, .is_roce = true };
}

COLD void tap_send_answer(struct nic *nic, const struct port *port, uint32_t qpn,
			  const union ibv_gid *source, const union ibv_gid *destination,
			  const struct packet_header *answer)
{
	struct tapped_packet packet = {
		.header = *answer,
		.path = wire_path(source, destination),
		.direction = DIRECTION_OUT,
		.device = port - nic->config.ports,
		.qpn = qpn,
	};

	injector_pass(&host_of(nic)->tap.injector, &packet);
}

COLD void tap_record_cnp(struct nic *nic, const union ibv_gid *source,
			 const union ibv_gid *destination, uint32_t dest_qpn)
{
	struct path path = wire_path(source, destination);

	capture_cnp(&host_of(nic)->tap.capture, &path, dest_qpn);
}

void tap_set_manager(struct host *host, struct cm *cm, const struct tap_manager *manager)
{
	host->tap.injector.cm = cm;
	host->tap.manager = manager;
}

static unsigned device_of(const struct path *path)
{
	unsigned device = path->source_lid - 1U, gid_index;

	if (path->is_roce && !device_find_address(&path->source, &device, &gid_index))
		return 0;
	return device < process_settings()->devices ? device : 0;
}

bool tap_takes_message(struct host *host, enum direction direction, const struct cm_peer *peer,
		       const void *mad, size_t length)
{
	if (!host->nic.is_watched || length != MAD_SIZE)
		return false;

	struct tapped_packet packet = {
		.header = { .operation = OP_SEND,
			    .flags = PACKET_ONLY,
			    .transport = TRANSPORT_UD,
			    .dest_qpn = QPN_MANAGEMENT,
			    .psn = host->tap.management_psn++ & PSN_MASK,
			    .length = MAD_SIZE,
			    .source_qpn = QPN_MANAGEMENT,
			    .qkey = MAD_QKEY },
		.path = direction == DIRECTION_IN ? path_reversed(&peer->path) : peer->path,
		.payload = mad,
		.direction = direction,
		.device = device_of(&peer->path),
		.qpn = QPN_MANAGEMENT,
		.member = peer->member,
	};

	injector_pass(&host->tap.injector, &packet);
	return true;
}
