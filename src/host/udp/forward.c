#include "host/udp/forward.h"

#include "host/engine.h"
#include "host/ports.h"
#include "host/udp/network.h"
#include "host/udp/sockets.h"
#include "nic/emit.h"
#include "wire/control.h"

#include <string.h>

/* Any host can send to QP numbers that nobody owns, and looking for an owner is slow. */
#define SEARCH_PERIOD (100 * MILLISECOND)
#define SEARCH_ALLOWANCE (20 * MILLISECOND)

/* With room for the link's own framing. */
#define LARGEST_CONTENTS (PACKET_MAX_SIZE + 64)

struct parcel {
	uint32_t kind;
	struct udp_origin origin;
	_Alignas(8) char contents[LARGEST_CONTENTS];
};

#define PARCEL_HEADER_SIZE offsetof(struct parcel, contents)

/* Returns 0, EHOSTUNREACH, or EAGAIN if there is no time to look. */
static int find_owner(struct network *network, uint32_t qpn)
{
	struct local_link *link = &network->host->link;
	uint64_t start;

	if (local_has_route(link, qpn))
		return 0;
	start = host_now();
	if (start >= network->search_period_end) {
		network->search_period_end = start + SEARCH_PERIOD;
		network->search_time = 0;
	}
	if (network->search_time >= SEARCH_ALLOWANCE)
		return EAGAIN;
	if (local_member_of(link, qpn))
		return 0;
	network->search_time += host_now() - start;
	return EHOSTUNREACH;
}

int parcel_send(struct network *network, uint32_t qpn, enum parcel_kind kind,
		const struct udp_origin *origin, const void *contents, size_t size)
{
	struct parcel parcel;
	int error = size > sizeof(parcel.contents) ? EMSGSIZE : find_owner(network, qpn);

	if (error)
		return error;
	parcel.kind = kind;
	parcel.origin = *origin;
	memcpy(parcel.contents, contents, size);
	return local_send_parcel(&network->host->link, qpn, &parcel, PARCEL_HEADER_SIZE + size);
}

/* The device that a packet came to, or NULL if it is none of this process's. */
static struct steering *device_of(struct network *network, const struct udp_origin *origin)
{
	unsigned device, gid_index;

	/* No address stands in for a loopback one here. */
	if (!device_find_address(&origin->destination, &device, &gid_index) ||
	    !gid_equal(&process_ports()[device].gids[gid_index].gid, &origin->destination))
		return NULL;
	return &network->devices[device];
}

void parcel_receive(struct host *host, const void *bytes, size_t size)
{
	struct network *network = host->network;
	const struct parcel *parcel = bytes;
	struct steering *steering;

	if (size < PARCEL_HEADER_SIZE)
		return;
	size -= PARCEL_HEADER_SIZE;
	steering = device_of(network, &parcel->origin);
	if (!steering)
		return;
	if (parcel->kind == PARCEL_PACKET)
		udp_inject(&host->udp, &parcel->origin, parcel->contents, size);
	else if (parcel->kind == PARCEL_MAD && size == MAD_SIZE)
		reception_deliver(&network->reception, &parcel->origin, parcel->contents);
	else if (parcel->kind == PARCEL_ROLL_ANSWER && size == sizeof(struct roll_answer))
		steering_take_answer(steering, (const struct roll_answer *)parcel->contents);
}

/* No longer than the request, so that nobody can use us to amplify. */
static void answer_echo(const struct steering *steering, const struct udp_origin *origin,
			const void *request, size_t size)
{
	union {
		struct echo echo;
		char bytes[LARGEST_CONTENTS];
	} reply;
	const struct port *port = &process_ports()[steering->device];
	struct socket_route back = { origin->destination, origin->source, port->ifindex,
				     origin->source_port };

	size = MIN(size, sizeof(reply));
	memcpy(&reply, request, size);
	reply.echo.header.kind = htobe32(CONTROL_ECHO_REPLY);
	reply.echo.source_port = htobe16(origin->source_port);
	reply.echo.path_mtu = htobe16(1U << mtu_shift_of(port->mtu));
	reply.echo.source = origin->source;
	reply.echo.destination = origin->destination;
	socket_send(steering->fd, &back, &reply, size);
}

static bool receive_control(struct steering *steering, const struct udp_origin *origin,
			    const void *bytes, size_t size)
{
	struct roll_call call;
	uint32_t kind;

	if (size < sizeof(call))
		return false;
	memcpy(&call, bytes, sizeof(call));
	kind = be32toh(call.header.kind);
	if (kind == CONTROL_ROLL_CALL && gid_equal(&origin->source, &origin->destination))
		steering_answer_call(steering, origin, &call);
	else if (kind == CONTROL_ECHO_REQUEST && size >= sizeof(struct echo))
		answer_echo(steering, origin, bytes, size);
	else
		return false;
	return true;
}

bool forward_packet(struct udp_owner *owner, uint32_t dest_qpn, const struct udp_origin *origin,
		    const void *bytes, size_t size)
{
	struct network *network = container_of(owner, struct network, owner);
	struct steering *steering = device_of(network, origin);

	if (!steering)
		return false;
	if (dest_qpn == QPN_CONTROL)
		return receive_control(steering, origin, bytes, size);
	if (parcel_send(network, dest_qpn, PARCEL_PACKET, origin, bytes, size))
		return false;
	emit_event(&network->host->nic, &process_ports()[steering->device],
		   &(struct event){ .kind = EVENT_FORWARDED });
	steering_note_stray(steering);
	return true;
}
