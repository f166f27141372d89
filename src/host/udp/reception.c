#include "host/udp/reception.h"

#include "host/cm/remote.h"
#include "host/engine.h"
#include "host/ports.h"
#include "host/system.h"
#include "host/udp/forward.h"
#include "host/udp/network.h"
#include "host/udp/sockets.h"
#include "wire/mad.h"

static struct network *network_of(struct reception *reception)
{
	return container_of(reception, struct network, reception);
}

static struct host *host_behind(struct cm *cm)
{
	return network_of(container_of(cm, struct reception, cm))->host;
}

static uint64_t read_clock(struct cm *cm)
{
	return host_now();
}

static uint32_t draw_random(struct cm *cm)
{
	return host_random(host_behind(cm));
}

void reception_send(struct host *host, const struct path *path, const uint8_t mad[MAD_SIZE])
{
	UNDISTURBED_SCOPE;
	const struct reception *reception = &host->network->reception;
	struct icrc_flow flow = { path->source, path->destination, reception->port };
	struct socket_route route = { path->source, path->destination, .port = ROCE_UDP_PORT };
	struct mad_packet packet = mad_seal(&flow, mad);
	unsigned device, gid_index;

	if (!device_find_address(&path->source, &device, &gid_index))
		return;
	route.ifindex = process_ports()[device].ifindex;
	/* The first attempt may only report the error that an earlier packet met. */
	if (!socket_send(reception->socket.fd, &route, &packet, sizeof(packet)))
		socket_send(reception->socket.fd, &route, &packet, sizeof(packet));
}

static void socket_ready(struct host_watch *watch)
{
	struct host *host = network_of(container_of(watch, struct reception, socket))->host;
	struct host_service *service = host->link.service;
	struct mad_packet packet = { 0 };
	int error = socket_take_bounce(watch->fd, &packet, sizeof(packet));

	if (error && service)
		service->bounce(service, packet.bytes + MAD_OFFSET, error);
}

static void send_mad(struct cm *cm, const struct cm_peer *peer, const uint8_t mad[MAD_SIZE])
{
	reception_send(host_behind(cm), &peer->path, mad);
}

static int refuse_request(struct cm_connection *connection, const struct cm_message *request)
{
	return CM_REJECT_INVALID_SERVICE_ID;
}

int reception_open(struct reception *reception, struct host *host, struct refusal *why)
{
	static const struct cm_ops ops = { read_clock, draw_random, send_mad, refuse_request };
	int error = socket_open_private(&reception->socket.fd, &reception->port, why);

	reception->socket.ready = socket_ready;
	if (!error)
		error = host_watch_new(host, &reception->socket, "open a UDP socket", why);
	if (error)
		return error;
	if (cm_init(&reception->cm, &ops)) {
		if (bindings_init(&reception->bindings, host))
			return 0;
		cm_free(&reception->cm);
	}
	host_unwatch(host, &reception->socket);
	return refuse_out_of_memory(why);
}

void reception_close(struct reception *reception)
{
	host_unwatch(network_of(reception)->host, &reception->socket);
	bindings_free(&reception->bindings);
	cm_free(&reception->cm);
}

static void answer_for_nobody(struct reception *reception, const struct udp_origin *origin,
			      const void *mad)
{
	struct cm_peer from = remote_peer(origin);

	cm_receive(&reception->cm, &from, mad, MAD_SIZE);
}

static void deliver_now(struct udp_link *link, const struct udp_origin *origin, const uint8_t *mad,
			size_t size)
{
	struct host_service *service = link->host->link.service;
	struct cm_peer from = remote_peer(origin);
	struct path path = path_reversed(&from.path);

	if (service)
		service->receive(service, mad, MAD_SIZE, &path, from.member);
	else
		answer_for_nobody(&link->host->network->reception, origin, mad);
}

/* A DREQ must not overtake its connection's last packets, nor other MADs the DREQ. */
void reception_deliver(struct reception *reception, const struct udp_origin *origin,
		       const void *mad)
{
	struct udp_link *link = &network_of(reception)->host->udp;
	struct cm_message message;

	if (link->aside.size ||
	    (udp_may_lag(link) && cm_decode(mad, MAD_SIZE, &message) && message.kind == CM_DREQ))
		udp_take_last(link, deliver_now, origin, mad, MAD_SIZE);
	else
		deliver_now(link, origin, mad, MAD_SIZE);
}

static uint32_t recall_request(const struct reception *reception, uint32_t sender, uint32_t id)
{
	for (unsigned i = 0; i < ARRAY_SIZE(reception->recent); i++) {
		if (reception->recent[i].sender == sender && reception->recent[i].id == id)
			return reception->recent[i].member;
	}
	return 0;
}

/* A program that was not given this interface is not to be reached through it. */
static uint32_t find_listener(struct reception *reception, const struct cm_peer *from,
			      const struct cm_message *request)
{
	struct ends ends[REQUEST_READINGS];
	unsigned count = request_ends(request, &from->path, ends), device, gid_index;

	if (!device_find_address(&from->path.source, &device, &gid_index))
		return 0;
	for (unsigned i = 0; i < count; i++) {
		uint32_t member = bindings_find_claimant(&reception->bindings, &ends[i].local);

		if (member && steering_has_member(&network_of(reception)->devices[device], member))
			return member;
	}
	return 0;
}

/* A QP number of the process that the message is for, or 0. */
static uint32_t find_addressee(struct reception *reception, const struct cm_peer *from,
			       const struct cm_message *message)
{
	bool is_request = message->kind == CM_REQ || message->kind == CM_SIDR_REQ;
	uint32_t member;

	if (!is_request && message->remote_id)
		return member_of_id(message->remote_id);
	member = recall_request(reception, from->member, message->local_id);
	if (member || !is_request)
		return member;
	member = find_listener(reception, from, message);
	if (member)
		reception->recent[reception->next_recent++ % ARRAY_SIZE(reception->recent)] =
			(struct recent_request){ from->member, message->local_id, member };
	return member;
}

void reception_receive(struct udp_owner *owner, const struct packet *packet,
		       const struct path *path)
{
	struct network *network = container_of(owner, struct network, owner);
	struct udp_origin origin = { path->source, path->destination,
				     .traffic_class = path->traffic_class };
	struct cm_peer from = remote_peer(&origin);
	struct cm_message message;
	uint32_t member;

	if (packet->header.qkey != MAD_QKEY || packet->header.length != MAD_SIZE ||
	    path->is_multicast || !cm_decode(packet->payload, MAD_SIZE, &message))
		return;
	member = find_addressee(&network->reception, &from, &message);
	if (member == host_member(network->host))
		reception_deliver(&network->reception, &origin, packet->payload);
	else if (!member || parcel_send(network, member, PARCEL_MAD, &origin, packet->payload,
					MAD_SIZE) == EHOSTUNREACH)
		answer_for_nobody(&network->reception, &origin, packet->payload);
}
