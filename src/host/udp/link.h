/*
 * The UDP link: RoCEv2 to other hosts, from ordinary sockets. All under the host's lock.
 *
 * It receives on the sockets that it is given, which are bound to port 4791, and opens its own to
 * send from. What is not for one of the engine's QPs goes to its owner.
 */
#pragma once

#include "cm/hash_table.h"
#include "host/host.h"
#include "nic/qp.h"
#include "wire/codec.h"

#define UDP_MAX_RECEIVERS 32

/* What the IP and UDP headers of a packet said. IPv4 addresses are mapped, as in a GID. */
struct udp_origin {
	union ibv_gid source, destination;
	uint16_t source_port;
	uint8_t traffic_class, hop_limit; /* the former with its ECN bits */
};

/* The packets that these are given have the right ICRC. Both may send. */
struct udp_owner {
	/* A datagram for QP 1. @path is as it arrived: its source is the sender. */
	void (*receive_management)(struct udp_owner *owner, const struct packet *packet,
				   const struct path *path);
	/* A packet, from BTH to ICRC, for a block of QP numbers that is not ours. False drops it.
	 */
	bool (*forward)(struct udp_owner *owner, uint32_t dest_qpn, const struct udp_origin *origin,
			const void *bytes, size_t size);
};

struct udp_receiver {
	struct host_watch watch;
	struct udp_link *link;
};

struct udp_link {
	bool is_in_use;	 /* some QP has a path over it, so pollers read the sockets */
	bool has_output; /* for udp_push() */
	uint64_t deadline; /* for udp_expire() */

	struct nic *nic;
	struct host *host;
	struct udp_owner *owner; /* NULL while the link is closed */
	struct udp_receiver receivers[UDP_MAX_RECEIVERS];
	unsigned receiver_count;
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

/* Sends one packet that no QP stands behind, such as a MAD, at once. 0, or the errno of sending. */
int udp_send(struct udp_link *link, const struct path *path, const struct packet_header *header,
	     const void *payload);
/* Takes a packet that another process has forwarded. It is not forwarded again. */
void udp_inject(struct udp_link *link, const struct udp_origin *origin, const void *bytes,
		size_t size);
/* Sends all that is held back: corked messages and acknowledgements. */
void udp_flush(struct udp_link *link);
