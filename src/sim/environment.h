/* The parts of the simulator's struct nic_ops, for sim.c to put together. */
#pragma once

#include "sim/sim.h"

/* Opens each frame. */
struct envelope {
	enum {
		CARRIES_PACKET, /* encoded, in the bytes that follow */
		CARRIES_BURST,	/* its payload follows */
		CARRIES_ROOM,	/* the link has room again */
		CARRIES_RESUME, /* the rate to a peer allows more */
		CARRIES_PAGES,	/* a fault is resolved */
	} kind;
	struct path path;
	union {
		struct packet_header header;
		struct page_fault fault;
		struct congestion *congestion;
	};
};

void sim_connect(struct nic *nic, struct qp *qp);
void sim_disconnect(struct nic *nic, struct qp *qp);
struct transfer sim_transmit(struct nic *nic, struct qp *qp, const struct burst *burst);
uint32_t sim_execute(struct nic *nic, struct qp *qp, const struct burst *burst);
bool sim_is_in_transit(struct nic *nic, struct qp *qp);
struct aperture *sim_peer_aperture(struct nic *nic, const struct qp *qp);
/* The parts of sim_transmit(), for the rules. The first parks the QP if it is false. */
bool sim_has_room(struct sim_device *device, struct qp *qp);
enum cause sim_send_slice(struct sim_device *device, const struct qp *qp, const struct burst *burst,
			  uint32_t offset, uint32_t length);
void sim_init_rules(struct sim_device *device);
/* Takes over a frame that carries a packet or a burst. */
void sim_receive(struct sim_device *device, struct frame *frame);
void sim_drain_backlog(struct sim_device *device);

/* Says whose memory the next two work on. */
void sim_select_memory(struct sim *sim);
enum cause sim_copy(void *to, const void *from, size_t length);
enum cause sim_atomic(uint64_t *word, const struct packet_header *request, uint64_t *original);
