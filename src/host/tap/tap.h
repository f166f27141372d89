/*
 * The tap: the one place between the engine and both links, where packets meet the rules and the
 * capture. While a process has neither, traffic goes around the tap.
 *
 *	engine, CM  <-->  injector  <-->  capture  <-->  local link, UDP link
 */
#pragma once

#include "fault/injector.h"
#include "host/host.h"
#include "host/tap/capture.h"
#include "host/tap/rules.h"

/* The connection manager's own ways to and from the links. */
struct tap_manager {
	void (*send)(struct cm *cm, const struct cm_peer *to, const uint8_t mad[MAD_SIZE]);
	void (*receive)(struct cm *cm, const struct cm_peer *from, const void *mad, size_t length);
};

struct tap {
	bool is_in_line; /* there are rules or a capture */
	struct injector injector;
	const struct tap_manager *manager;
	enum probing probing;
	uint32_t management_psn;
	struct capture capture;

	/* The rules with numbers up to this are those that the process started with. */
	int last_inherited_rule;
	char *fired_files; /* see FIRED_VARIABLE */

	/* The listening socket of `verbatim inject`, and its connections. */
	struct host_watch control;
	struct caller {
		struct host_watch watch;
		struct host *host; /* NULL while the place is free */
	} callers[16];
	unsigned last_caller;
};

/* Once for a host, which has not started. The rest are called with its lock held. */
void tap_init(struct host *host);
int tap_start(struct host *host, struct refusal *why);
/* After a change in rules or observers: strikes what is due, and watches the engine if need be. */
void tap_apply(struct host *host);
/* Before the links close, or the process exits. */
void tap_drain(struct host *host);
void tap_stop(struct host *host);
/* In a forked child, which starts afresh with the rules of its environment. */
void tap_disown(struct host *host);

/* These are the nic_ops of the same names, for an engine that is watched. */
struct transfer tap_transmit(struct nic *nic, struct qp *qp, const struct burst *burst);
struct verdict tap_inject(struct nic *nic, const struct injection_site *site);
/* And for any engine. */
enum probing tap_probing(struct nic *nic, const struct qp *qp);

/* Whether or not the engine is watched: see injector_receive(). */
void tap_receive_marked(struct nic *nic, const struct tapped_packet *burst);
void tap_receive_in_line(struct nic *nic, struct packet_header header, const void *payload,
			 const struct path *path);

/* What the links call in place of nic_receive(). */
static inline bool tap_receive(struct nic *nic, const struct packet_header *header,
			       const void *payload, const struct path *path)
{
	if (likely(!nic->takes_faults))
		return nic_receive(nic, header, payload, path);
	tap_receive_in_line(nic, *header, payload, path);
	return true;
}

/* Packets that the UDP link makes by itself: an answer on behalf of @qpn, and a CNP either way. */
void tap_send_answer(struct nic *nic, const struct port *port, uint32_t qpn,
		     const union ibv_gid *source, const union ibv_gid *destination,
		     const struct packet_header *answer);
void tap_record_cnp(struct nic *nic, const union ibv_gid *source, const union ibv_gid *destination,
		    uint32_t dest_qpn);

void tap_set_manager(struct host *host, struct cm *cm, const struct tap_manager *manager);
/* False if the engine is not watched. Otherwise the message comes back through the manager. */
bool tap_takes_message(struct host *host, enum direction direction, const struct cm_peer *peer,
		       const void *mad, size_t length);
