/*
 * The UDP link: RoCEv2 to other hosts, from ordinary sockets. All under its host's lock.
 *
 * It receives on the sockets that it is given, which are bound to port 4791, and opens its own to
 * send from. What is not for one of the engine's QPs goes to its owner.
 */
#pragma once

#include "cm/hash_table.h"
#include "host/host.h"
#include "nic/partition.h"
#include "wire/sorting.h"

/* Those that may have a socket each. Before Linux 6.13, every one slows the kernel's lookup. */
#define UDP_MAX_FLOWS 64
/* Enough for each device's too. */
#define UDP_MAX_RECEIVERS (32 + UDP_MAX_FLOWS)

/* What the IP and UDP headers of a packet said. IPv4 addresses are mapped, as in a GID. */
struct udp_origin {
	union ibv_gid source, destination;
	uint16_t source_port;
	uint8_t traffic_class, hop_limit; /* the former with its ECN bits */
};

/* The packets that these are given have the right ICRC, but for those to QP 0. Both may send. */
struct udp_owner {
	/* A datagram for QP 1. @path is as it arrived: its source is the sender. */
	void (*receive_management)(struct udp_owner *owner, const struct packet *packet,
				   const struct path *path);
	/* A packet, from BTH to ICRC, for a QP number that is not ours. False drops it. */
	bool (*forward)(struct udp_owner *owner, uint32_t dest_qpn, const struct udp_origin *origin,
			const void *bytes, size_t size);
};

struct udp_receiver {
	struct host_watch watch;
	struct udp_link *link;
	bool has_flows_back; /* what is left in their own sockets goes before our next */
	bool is_flowing;     /* the last read found something */

	/* The rest is zero unless it has taken one flow from a shared socket: see flow.c. */
	struct udp_receiver *shared;
	struct icrc_flow flow;
	uint8_t lane;	/* that it leaves with, or 0 */
	bool was_heard; /* since the last sweep */
	bool is_given_up;
};

/* The send that is expected next: see primer.c. */
struct udp_primer {
	struct udp_peer *peer;
	uint16_t segment_size;
	uint8_t traffic_class;
	uint8_t repeats;
	bool is_due, is_primed;
	uint32_t primed_in_poll;
};

/* The busiest flow: see shortcut.c. */
struct udp_shortcut {
	struct icrc_flow flow;
	unsigned lead;
	bool has_strays; /* it is not ours alone, and must stay where the filter steers it */
	struct udp_receiver *shared;   /* that it has come by */
	struct udp_receiver *receiver; /* its own, or NULL */
};

struct udp_link {
	bool is_in_use;	   /* some QP has a path over it, so pollers read the sockets */
	bool has_output;   /* for udp_push() */
	uint64_t deadline; /* of its timers */

	bool is_polled, may_hold; /* as udp_set_attention() said */
	bool is_muted;		  /* the progress thread does not watch the sockets */
	bool is_urgent;		  /* the output is not to wait */
	bool has_corked;	  /* some of it is requests */
	bool is_owed_a_poll;	  /* a request has completed by being staged; the host clears it */
	bool took_one_sided; /* a request that the program will not hear of; the host clears it */
	bool has_written;    /* our last request was a lone WRITE, and none has come since */
	bool is_crowded;     /* the last read found a long queue, which the ACKs are to say */
	bool offers_replay, offers_sorting;
	uint32_t polls, sent_in_poll;
	uint64_t requests_in_poll; /* that one */
	unsigned ack_count,
		ack_polls; /* those that are held, and the polls that they have waited */
	uint64_t last_ack; /* when one was sent, or passed over by a poll */
	int error;	   /* why there could be no peer */

	struct nic *nic;
	struct host *host;
	struct udp_owner *owner; /* NULL while the link is closed */
	struct udp_workspace *workspace;
	uint32_t socket_buffer;

	struct hash_table peer_table;
	struct list peers, unused_peers, timed_peers, senders;
	struct udp_peer *framing_peer; /* whose frames came last */
	unsigned unused_peer_count, user_count;

	struct udp_lanes *lanes; /* the trunk's, or NULL until either end has any */
	bool is_branch;
	unsigned borrowed_users;
	struct {
		struct list packets;
		size_t size;
	} aside;

	unsigned receiver_count, flow_count;
	bool has_flows_to_close;
	bool has_busy_sockets;				   /* besides the first */
	struct udp_receiver *reading;			   /* or NULL */
	struct udp_receiver *receivers[UDP_MAX_RECEIVERS]; /* the busiest first */
	struct udp_shortcut shortcut;
	struct udp_primer primer;
	struct sorter sorter;
};

/* After the engine has started. The host closes the link, and its sockets, when it stops. */
int udp_open(struct udp_link *link, struct host *host, struct udp_owner *owner,
	     struct refusal *why);

/*
 * Receives from a bound socket: IPv4, IPv6 or both, on one address or on any. Each costs pollers a
 * system call, so fewer are better. On success the link takes the descriptor, and sets the options
 * that concern the data: buffer size, GRO, ancillary data and zero checksums.
 */
int udp_attach(struct udp_link *link, int fd, struct refusal *why);
/* Closes it. */
void udp_detach(struct udp_link *link, int fd);

/* Takes a packet that another process has forwarded. It is not forwarded again. */
void udp_inject(struct udp_link *link, const struct udp_origin *origin, const void *bytes,
		size_t size);
/* One of the ways in which a packet is taken. */
typedef void udp_taker(struct udp_link *link, const struct udp_origin *origin, const uint8_t *bytes,
		       size_t size);
/* Whether what is being taken now may have overtaken packets in a socket. */
bool udp_may_lag(const struct udp_link *link);
/* Has @take called with a copy, after all that has come to any socket by now. It may be lost. */
void udp_take_last(struct udp_link *link, udp_taker *take, const struct udp_origin *origin,
		   const uint8_t *bytes, size_t size);

/* A packet for the connected QP has come with an ECN mark. */
void udp_note_congestion(struct qp *qp);
/* Sends all that is held back: corked messages and acknowledgements. */
void udp_flush(struct udp_link *link);

/* The rest is for the host. All but the two that send are harmless while the link is closed. */

void udp_init(struct udp_link *link);
void udp_close(struct udp_link *link);
/* In a forked child. The receiving sockets are among the host's watches. */
void udp_close_senders(const struct udp_link *link);

/* These are the nic_ops of the same names. */
void udp_connect(struct udp_link *link, struct qp *qp);
void udp_disconnect(struct udp_link *link, struct qp *qp);
struct transfer udp_transmit(struct udp_link *link, struct qp *qp, const struct burst *burst);
/* A datagram that the local link has taken too. It is lost if it would have to wait. */
void udp_multicast(struct udp_link *link, const struct burst *burst);

/* For the tap, one packet at a time: see struct injector_ops. The path's ECN bits go along. */
bool udp_admit(struct udp_link *link, struct qp *qp, struct burst *packet);
bool udp_send_packet(struct udp_link *link, uint32_t qpn, const struct burst *packet,
		     bool is_corrupt);

/* Whether a thread is about to poll, and whether output may wait for that. */
void udp_set_attention(struct udp_link *link, bool is_polled, bool may_hold);
/* Sends what was held back, and takes a batch of what has arrived. True if anything had. */
bool udp_poll(struct udp_link *link);
/* After the engine has run: sends the output, unless it gains by waiting. */
void udp_push(struct udp_link *link);
/* Takes what has arrived, and fires the timers that are due. */
void udp_settle(struct udp_link *link, uint64_t now);

/*
 * After partition_plan(): takes what has arrived, and moves each lane's traffic towards sockets of
 * its own. Returns the lanes that have them. No QP waits for the link until the engine runs.
 */
unsigned udp_plan_lanes(struct udp_link *trunk, const struct partition *partition);
/* Before nic_branch(). False if memory is short. The link stays open until the trunk's closes. */
bool udp_prepare_branch(struct udp_link *link, struct host *branch, const struct udp_link *trunk);
/* After it, and before nic_rejoin(). Both locks are held. */
void udp_branch(struct udp_link *link, struct udp_link *trunk, unsigned lane);
void udp_rejoin(struct udp_link *link, struct udp_link *trunk);

/* Until when a process that set out to leave at @start should stay, to repeat a lost ACK. */
uint64_t udp_linger_until(const struct udp_link *link, uint64_t start);
/* The errno of the latest send to the QP's peer that failed, or 0. */
int udp_send_error(const struct udp_link *link, const struct qp *qp);
