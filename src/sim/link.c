/* The link between simulated devices: bursts become frames of the network, and back. */
#include "sim/environment.h"
#include "wire/codec.h"

#include <stdlib.h>
#include <string.h>

#define MAX_TIME_WITHOUT_ROOM (5 * MICROSECOND)

/* NULL if nobody has the address. */
static struct sim_device *destination_of(struct sim *sim, const struct path *path)
{
	unsigned host = path->is_roce ? path->destination.raw[15] : path->destination_lid;

	return host - 1 < sim->config.device_count ? &sim->devices[host - 1] : NULL;
}

static void forward(struct sim *sim, const struct frame *frame)
{
	const struct path *path = &((const struct envelope *)frame->bytes)->path;

	for (unsigned i = 0; i < sim->config.device_count; i++)
		if (path->is_multicast ? sim->devices[i].wants_multicast :
					 destination_of(sim, path) == &sim->devices[i])
			network_send(&sim->network, i, frame->bytes, frame->size);
}

void sim_release(struct sim *sim)
{
	list_for_each(link, &sim->held)
		forward(sim, container_of(link, struct frame, link));
	frames_free(&sim->held);
}

/* Makes a frame with room for the payload at @payload. */
static struct frame *wrap(const struct sim *sim, const struct packet_header *header,
			  const struct path *path, uint8_t **payload)
{
	size_t size = header->length + packet_padding(header->length);
	struct frame *frame =
		sim_allocate(sizeof(*frame) + sizeof(struct envelope) + PACKET_MAX_HEADERS + size);
	struct envelope *envelope = (struct envelope *)frame->bytes;

	envelope->path = *path;
	*payload = (uint8_t *)(envelope + 1);
	if (sim->config.link == SIM_LINK_PACKETS) {
		envelope->kind = CARRIES_PACKET;
		*payload += packet_encode(header, &(struct packet_marks){ .pkey = DEFAULT_PKEY },
					  *payload);
	} else {
		envelope->kind = CARRIES_BURST;
		envelope->header = *header;
	}
	frame->size = *payload + size - frame->bytes;
	return frame;
}

enum cause sim_send_slice(struct sim_device *device, const struct qp *qp, const struct burst *burst,
			  uint32_t offset, uint32_t length)
{
	struct packet_header header = packet_slice(&burst->header, offset, length);
	struct sim *sim = device->sim;
	uint8_t *payload;

	/* Wherever the burst ends, the window has to open again. */
	if (qp && qp->link.congestion && header.operation <= OP_WRITE &&
	    transport_is_reliable(header.transport))
		header.flags |= PACKET_ACK_REQUEST;

	struct frame *frame = wrap(sim, &header, burst->path, &payload);
	enum cause cause =
		length ? dma_gather(&device->nic, burst, offset, payload, length) : CAUSE_NONE;
	enum sim_fate fate = cause ? SIM_DROP : SIM_PASS;

	if (!cause && qp && sim->hooks.sent)
		fate = sim->hooks.sent(sim, qp, &header, payload);
	if (fate == SIM_HOLD) {
		list_append(&sim->held, &frame->link);
		return CAUSE_NONE;
	}
	if (fate == SIM_PASS)
		forward(sim, frame);
	free(frame);
	return cause;
}

/* The bytes of the next slice: whole packets, up to @most of them, or all that is left. */
static uint32_t cut(struct sim *sim, const struct packet_header *burst, uint32_t left,
		    uint32_t most)
{
	uint64_t packets;

	if (!burst->mtu_shift)
		return left;
	most = MIN(most, psn_count(left, burst->mtu_shift));
	packets = random_chance(&sim->random, 50) ? most : random_between(&sim->random, 1, most);
	return MIN(left, packets << burst->mtu_shift);
}

bool sim_has_room(struct sim_device *device, struct qp *qp)
{
	struct sim *sim = device->sim;
	struct envelope room = { .kind = CARRIES_ROOM };

	if (!random_chance(&sim->random, sim->config.full_percent))
		return true;
	nic_wait(qp, &device->waiters);
	network_schedule(&sim->network, random_below(&sim->random, MAX_TIME_WITHOUT_ROOM),
			 device->index, &room, sizeof(room));
	return false;
}

static struct transfer send_burst(struct nic *nic, struct qp *qp, const struct burst *burst)
{
	struct sim *sim = sim_device_of(nic)->sim;
	uint32_t most = sim->config.link == SIM_LINK_PACKETS ? 1 : UINT32_MAX, sent = 0;

	if (sim_device_of(nic)->has_rules)
		return injector_transmit(&sim_device_of(nic)->injector, qp, burst);
	do {
		uint32_t length = cut(sim, &burst->header, burst->header.length - sent, most);
		enum cause cause;

		if (!sim_has_room(sim_device_of(nic), qp))
			return (struct transfer){ .status = TRANSFER_BLOCKED, .bytes = sent };
		cause = sim_send_slice(sim_device_of(nic), qp, burst, sent, length);
		if (cause)
			return (struct transfer){ TRANSFER_FAILED, cause, sent };
		sent += length;
	} while (sent < burst->header.length);
	return (struct transfer){ .status = TRANSFER_DONE, .bytes = sent };
}

void sim_connect(struct nic *nic, struct qp *qp)
{
	struct sim_device *device = sim_device_of(nic);
	struct sim_device *peer = destination_of(device->sim, &qp->path);

	sim_disconnect(nic, qp);
	if (peer && device->sim->config.socket_buffer &&
	    device->sim->config.link == SIM_LINK_PACKETS)
		congestion_join(&device->congestions[peer->index], qp);
}

void sim_disconnect(struct nic *nic, struct qp *qp)
{
	if (qp->link.congestion)
		congestion_leave(qp);
}

static void wait_for_congestion(struct sim_device *device, struct qp *qp, uint32_t admitted)
{
	struct envelope resume = { .kind = CARRIES_RESUME, .congestion = qp->link.congestion };
	struct network *network = &device->sim->network;
	uint64_t resume_at = resume.congestion->resume_at;

	congestion_wait(qp, admitted);
	if (resume_at != NEVER)
		network_schedule(network, resume_at - MIN(resume_at, network->now), device->index,
				 &resume, sizeof(resume));
}

struct transfer sim_transmit(struct nic *nic, struct qp *qp, const struct burst *burst)
{
	const struct packet_header *header = &burst->header;

	if (!qp->link.congestion || header->operation == OP_ACK)
		return send_burst(nic, qp, burst);

	uint32_t admitted = congestion_admit(qp, header);
	struct transfer transfer = { .status = TRANSFER_DONE };
	struct burst part = *burst;

	if (admitted < packet_count(header))
		part.header = packet_slice(header, 0, admitted << header->mtu_shift);
	if (admitted) {
		transfer = send_burst(nic, qp, &part);
		if (transfer.bytes || transfer.status == TRANSFER_DONE)
			congestion_charge(qp, header, psn_count(transfer.bytes, qp->mtu_shift));
	}
	if (transfer.status == TRANSFER_DONE && admitted < packet_count(header)) {
		transfer.status = TRANSFER_BLOCKED;
		wait_for_congestion(sim_device_of(nic), qp, admitted);
	}
	return transfer;
}

static bool take(struct sim_device *device, const struct packet_header *header, const void *payload,
		 const struct path *path)
{
	if (!device->has_rules)
		return nic_receive(&device->nic, header, payload, path);
	injector_receive(&device->injector, &(struct tapped_packet){ *header, *path, payload });
	return true;
}

/* False if the engine cannot take it yet. Between hosts nothing waits: such a packet is lost. */
static bool offer(struct sim_device *device, const struct frame *frame)
{
	const struct envelope *envelope = (const struct envelope *)frame->bytes;
	struct packet packet;

	if (envelope->kind == CARRIES_BURST)
		return take(device, &envelope->header, envelope + 1, &envelope->path);
	if (packet_decode(envelope + 1, frame->size - sizeof(*envelope), &packet) != PACKET_VALID)
		abort(); /* an engine sent what no packet can say */
	take(device, &packet.header, packet.payload, &envelope->path);
	return true;
}

void sim_drain_backlog(struct sim_device *device)
{
	while (!list_is_empty(&device->backlog) &&
	       offer(device, container_of(device->backlog.next, struct frame, link)))
		free(container_of(list_pop(&device->backlog), struct frame, link));
}

void sim_receive(struct sim_device *device, struct frame *frame)
{
	list_append(&device->backlog, &frame->link);
	sim_drain_backlog(device);
}

bool sim_is_in_transit(struct nic *nic, struct qp *qp)
{
	struct sim_device *target = destination_of(sim_device_of(nic)->sim, &qp->path);

	return target && (!list_is_empty(&target->backlog) ||
			  aperture_is_busy(target->nic.config.aperture, qp->attr.dest_qp_num));
}

struct aperture *sim_peer_aperture(struct nic *nic, const struct qp *qp)
{
	struct sim_device *peer = destination_of(sim_device_of(nic)->sim, &qp->path);

	return peer ? peer->nic.config.aperture : NULL;
}

static bool has_null_piece(const struct burst *burst)
{
	for (unsigned i = 0; i < burst->piece_count; i++)
		if (!burst->pieces[i].iov_base)
			return true;
	return false;
}

/* Copies between the leading @length bytes of the burst's pieces and the target's @memory. */
static bool copy_directly(const struct burst *burst, uint8_t *memory, uint32_t length)
{
	bool is_write = burst->header.operation == OP_WRITE;

	for (const struct iovec *piece = burst->pieces; length; piece++) {
		size_t size = MIN(length, piece->iov_len);

		if (sim_copy(is_write ? memory : piece->iov_base,
			     is_write ? piece->iov_base : memory, size))
			return false;
		memory += size;
		length -= size;
	}
	return true;
}

static void acknowledge(struct sim_device *initiator, const struct qp *qp,
			const struct admission *admission)
{
	uint64_t sequence = admission->view->sequence;
	struct envelope ack = {
		.kind = CARRIES_BURST,
		.header = { .operation = OP_ACK,
			    .flags = PACKET_ONLY,
			    .transport = qp->transport,
			    .syndrome = SYNDROME_ACK,
			    .incarnation = qp->incarnation,
			    .dest_qpn = qp->qpn,
			    .psn = psn_add(sequence_psn(sequence), PSN_MASK),
			    .msn = sequence_msn(sequence) },
	};

	network_send(&initiator->sim->network, initiator->index, &ack, sizeof(ack));
}

uint32_t sim_execute(struct nic *nic, struct qp *qp, const struct burst *burst)
{
	struct sim *sim = sim_device_of(nic)->sim;
	struct sim_device *target = destination_of(sim, burst->path);
	uint32_t length = cut(sim, &burst->header, burst->header.length, UINT32_MAX);
	struct admission admission;

	if (!target || has_null_piece(burst) ||
	    random_chance(&sim->random, sim->config.full_percent) ||
	    !aperture_admit(target->nic.config.aperture, qp->qpn, &burst->header, &admission) ||
	    !aperture_still_admits(&admission) ||
	    !copy_directly(burst, (uint8_t *)admission.memory, length))
		return 0;
	aperture_commit(&admission, psn_count(length, burst->header.mtu_shift), length);
	if (burst->header.operation == OP_WRITE)
		acknowledge(sim_device_of(nic), qp, &admission);
	return length;
}
