/* The inside of the UDP link, for the files that make it up. */
#pragma once

#include "host/udp/link.h"
#include "nic/congestion.h"
#include "wire/icrc.h"
#include "wire/ip_address.h"
#include "wire/replay.h"

#define HELD_UDP_ACKS 64
#define BATCHES 4
#define DATAGRAMS_PER_CALL 8
#define GHOSTS 1024
#define FAR_LANES 65536

#define READS_TO_SETTLE 32
#define READS_TO_EMPTY 1024

/* The limits of one GSO send, and of what GRO hands over. */
#define LARGEST_RUN 65000U
#define LONGEST_RUN 64U
#define LARGEST_DATAGRAM (64U << 10)

/* A batch leaves when it needs another run and has this many bytes, or runs. */
#define BATCH_BYTES (32U << 10)
#define BATCH_RUNS SORTED_PACKETS

/*
 * A socket to send from. GRO merges the packets of one source port, and what it has merged is
 * steered as a whole, so each process of a host is sent to from another slot.
 */
struct udp_sender {
	struct list link;
	union ibv_gid address;
	unsigned rail, slot;
	int fd;
	uint16_t port;
	uint8_t batch_serial; /* see wire/sorting.h */
};

/* One of our blocks of QP numbers and one of another process, and the addresses between them. */
struct udp_peer {
	struct congestion congestion;
	struct udp_link *link;
	struct port *port; /* that counts for it */
	struct icrc_flow flow;
	uint32_t own_block, block;
	unsigned rail; /* our lane and theirs: see lanes_rail() */
	struct udp_sender *sender;
	union ip_sockaddr address;

	struct udp_batch *batch; /* or NULL */
	struct list waiters;	 /* for its socket, or for room to keep frames */
	uint8_t traffic_class;	 /* of the latest packet */
	bool lacks_gso;
	bool restores_order; /* see wire/sorting.h */
	int error;	     /* of the latest send that failed */

	/* The program answers its requests at once, so an ACK can wait to ride on the answer. */
	bool converses;
	uint32_t acked_in_poll;

	struct udp_replay *replay; /* NULL until it has offered that */

	unsigned users;
	bool has_left; /* its last QP has stopped, which frees its slot for the next process */
	struct hash_node node;
	struct list all, unused, timed;
};

struct udp_replay {
	struct udp_peer *peer;
	const struct udp_origin *origin; /* of the frame that is being received */
	struct replay replay;
};

/* Packets that one GSO send can carry: all of one size, but that the last may be shorter. */
struct run {
	uint32_t offset, size;
	uint16_t segment_size, count;
};

/* Packets for one peer, ready to leave in one system call. */
struct udp_batch {
	struct udp_peer *peer; /* NULL while it is free */
	uint32_t size;
	unsigned packet_count, run_count, runs_sent;
	bool may_sort;
	bool is_stuck;	/* the socket had no room for it */
	uint8_t *bytes; /* one of the workspace's buffers */
	struct run runs[BATCH_RUNS];
};

struct held_ack {
	struct qp *qp;
	uint32_t psn, msn;
};

/* What is left of a QP that has stopped: enough to repeat its last ACK. */
struct ghost {
	union ibv_gid source, destination;
	uint64_t until;
	uint32_t qpn, dest_qpn, expected_psn, msn;
};

/* See lanes.c. */
struct udp_lanes {
	uint32_t packets_to_count;
	unsigned uncounted; /* a bit for each lane with a flow that found no room */
	unsigned flow_count, recent_flow;
	struct counted_flow {
		struct icrc_flow flow;
		struct udp_receiver *shared;
		unsigned lanes;
	} flows[UDP_MAX_FLOWS];
	/* By a hash of address and QP number. A wrong one only mixes a flow. */
	uint8_t far_lanes[FAR_LANES];
};

struct udp_workspace {
	struct held_ack acks[HELD_UDP_ACKS];
	struct udp_batch batches[BATCHES];
	struct ghost ghosts[GHOSTS]; /* by QP number */
	bool has_new_ghosts;
	struct udp_lanes lanes;
	struct icrc_solver solver;
	uint8_t *spare_buffer; /* to sort a batch into */
	_Alignas(CACHE_LINE) uint8_t buffers[BATCHES + 1][SORTED_BYTES];
	_Alignas(CACHE_LINE) uint8_t datagrams[DATAGRAMS_PER_CALL][LARGEST_DATAGRAM];
};

static inline struct udp_peer *peer_of(const struct qp *qp)
{
	return qp->link.congestion ?
		       container_of(qp->link.congestion, struct udp_peer, congestion) :
		       NULL;
}

/* The lane with which it leaves. That is its rail's, unless there was no socket to be had. */
static inline unsigned peer_lane(const struct udp_peer *peer)
{
	return peer->sender->rail / LANES;
}

static inline bool is_ready(const struct qp *qp)
{
	return qp && qp->state >= IBV_QPS_RTR && qp->state != IBV_QPS_ERR;
}

static inline bool is_from_peer(const struct qp *qp, const struct udp_origin *origin)
{
	return peer_of(qp) && gid_equal(&origin->source, &peer_of(qp)->flow.destination) &&
	       gid_equal(&origin->destination, &peer_of(qp)->flow.source);
}

static inline struct icrc_flow flow_of(const struct udp_origin *origin)
{
	return (struct icrc_flow){ origin->source, origin->destination, origin->source_port };
}

/* The body may add receivers. */
#define for_each_receiver(name, link)                                                         \
	for (struct udp_receiver *const *name##_at = (link)->receivers, *(name);              \
	     name##_at < (link)->receivers + (link)->receiver_count && ((name) = *name##_at); \
	     name##_at++)

/* peer.c */

/* Finds or makes it. NULL, with link->error set, if there can be no socket for the addresses. */
struct udp_peer *udp_peer_get(struct udp_link *link, const union ibv_gid *source,
			      const union ibv_gid *destination, uint32_t own_qpn, uint32_t qpn);
/* Makes the owner of @qpn the QP's peer, if it is not. */
struct udp_peer *udp_peer_bind(struct udp_link *link, struct qp *qp, const union ibv_gid *source,
			       const union ibv_gid *destination, uint32_t qpn);
void udp_peer_unbind(struct udp_link *link, struct qp *qp);
/* A peer that is held is not pushed out by newer ones. */
void udp_peer_hold(struct udp_peer *peer);
void udp_peer_release(struct udp_peer *peer);
/* The one that has the address, or else the first. */
struct port *udp_find_port(const struct udp_link *link, const union ibv_gid *gid);
void udp_peers_free(struct udp_link *link);
/* Gives every QP that waits for the link another turn. */
void udp_peers_wake(struct udp_link *link);
/* Those of @lanes, for which no QP waits, with their sockets. Returns how many users they have. */
unsigned udp_peers_move(struct udp_link *from, struct udp_link *to, unsigned lanes);
/* Has the link look at the peer by @deadline. */
void udp_peer_wake_by(struct udp_peer *peer, uint64_t deadline);

/* link.c */

/* Gives the sockets to the progress thread or takes them, after a change in who would read them. */
void udp_update_watches(struct udp_link *link);
/* As udp_attach(), for a socket that is bound to @address, or to any if that is NULL. */
int udp_add_receiver(struct udp_link *link, int fd, const union ibv_gid *address,
		     struct refusal *why);
/* Takes what has arrived, unless more keeps coming. */
void udp_drain(struct udp_receiver *receiver, unsigned most_reads);

/* batch.c */

void batches_init(struct udp_workspace *workspace);
/* Room for a packet of @size bytes and its ICRC, or NULL while the socket is full. */
uint8_t *batch_reserve(struct udp_peer *peer, size_t size);
/* Adds the ICRC to what has been written there. */
void batch_commit(struct udp_peer *peer, size_t size);
/* Both steps, for a packet that may as well be lost. */
void batch_add(struct udp_peer *peer, const uint8_t *packet, size_t size);
/* False if the socket is full: the peer keeps the rest, to try again. */
bool batch_send(struct udp_batch *batch);
/* The peer has come to another link with a batch that is stuck. */
void batch_follow(struct udp_peer *peer);
/* Begins a datagram, which the next send on the peer's socket ends. False if it has not. */
bool batch_open_datagram(struct udp_peer *peer, uint16_t segment_size);

/* primer.c */

/* Every run is offered here first. False if it has to be sent in the usual way. */
bool primer_send(struct udp_batch *batch, const struct run *run);
/* A poll has found nothing. */
void primer_use_pause(struct udp_link *link);
void primer_cancel(struct udp_link *link);

/* flow.c */

/* Returns the flow to the shared socket, if it has left that. */
void flow_give_up(struct udp_link *link, const struct icrc_flow *flow);
/* Before a socket that has_flows_back is read. False if it is empty. */
bool flows_follow_back(struct udp_receiver *shared);
/* The next three read sockets. This finds or opens the flow's; NULL if there can be none now. */
struct udp_receiver *flow_take(struct udp_receiver *shared, const struct icrc_flow *flow);
void flows_close_spent(struct udp_link *link);
/* Gives up the flows of lanes that have been idle since the last call. */
void flows_sweep(struct udp_link *link);
/* Before a receiver is freed. No flow's socket outlives the one that it stands in for. */
void flows_forget(struct udp_link *link, const struct udp_receiver *leaving);

/* lanes.c, with link->lanes unless it is about a notice or a stray */

/* The lane of our QP times LANES, plus that of theirs. */
unsigned lanes_rail(const struct udp_link *link, const union ibv_gid *destination, uint32_t own_qpn,
		    uint32_t qpn);
/* For the trunk: a packet has come for the QP, which may be a branch's. */
void lanes_count(struct udp_link *link, const struct udp_origin *origin,
		 const struct packet_header *header, struct qp *qp);
/* The flow has brought one for another process. */
void lanes_note_stray(struct udp_link *link, const struct icrc_flow *flow);
bool lanes_is_notice(const uint8_t *bytes, size_t size);
/* While there are no branches. */
udp_taker lanes_take_notice;

/* aside.c */

/* Whether the packet has to wait. @qp may be NULL, and so is @header if it has no PSN. */
bool aside_is_for(const struct udp_link *link, const struct qp *qp,
		  const struct packet_header *header);
/* Short of memory, the packet is lost. */
void aside_put(struct udp_link *link, udp_taker *take, const struct udp_origin *origin,
	       const uint8_t *bytes, size_t size);
/* Then nothing more is to be read. */
bool aside_is_full(const struct udp_link *link);
/* Delivers all, or in a branch asks for that. Not while a socket is being read. */
void aside_catch_up(struct udp_link *link);
void aside_hand_over(struct udp_link *from, struct udp_link *to);
void aside_discard(struct udp_link *link);

/* shortcut.c */

/* A datagram has arrived. */
void shortcut_count(struct udp_receiver *receiver, const struct icrc_flow *flow);
/* It has brought a packet for another process. */
void shortcut_note_stray(struct udp_link *link, const struct icrc_flow *flow);
/* Opens the socket or gives it up, if that is due. Not while a socket is being read. */
void shortcut_review(struct udp_link *link);
/* The receiver is to close, or to serve a lane. */
void shortcut_forget(struct udp_link *link, const struct udp_receiver *receiver);

/* send.c */

/* As udp_flush(), but that ACKs may wait a few polls for the answer that they are to ride on. */
void udp_flush_for_poll(struct udp_link *link);
void udp_send_cnp(struct qp *qp, struct udp_peer *peer, uint32_t dest_qpn);
/* An ACK or NAK that the engine knows nothing of. */
void udp_send_ack(struct udp_peer *peer, const struct packet_header *ack);

/* receive.c */

void udp_init_sorter(struct udp_link *link);
/* Takes a batch from the socket. True if there was any. */
bool udp_read(struct udp_receiver *receiver);
/* A packet, without ICRC or tag, whose turn has come. */
udp_taker udp_deliver;
void udp_drop(struct udp_link *link, const struct udp_origin *origin, enum cause cause);

/* repair.c */

/* Not the usual one, which includes the time that repairs take. */
static inline uint64_t replay_round_trip(const struct udp_peer *peer)
{
	return 2 * peer->congestion.shortest_round_trip;
}

/* The peer understands frames. */
void repair_start(struct udp_peer *peer);
void repair_receive(struct udp_link *link, const struct udp_origin *origin, const uint8_t *frame,
		    size_t size);
/* Sends the status that the latest frames have called for, if nothing else has carried it. */
void repair_report(struct udp_link *link);
void repair_expire(struct udp_peer *peer, uint64_t now);

/* courtesy.c */

void ghost_remember(struct udp_link *link, const struct qp *qp);
void ghosts_hand_over(struct udp_link *from, struct udp_link *to);
/* Acknowledges a request that a QP executed before it stopped. False for any other packet. */
bool ghost_answer(struct udp_link *link, const struct udp_origin *origin,
		  const struct packet_header *request);
/* For a QP that waits for a page. True if the request is a repetition, and has been dealt with. */
bool stall_answer(struct qp *qp, const struct packet_header *request);
