/*
 * The injector: the rules in force on one engine, and the packets that they keep waiting. Like the
 * engine it does no I/O, so the host's tap and the simulator run the same one.
 *
 *	engine  -- injector_transmit() -->  cut into packets  -->  rules  -- send() -->  link
 *	engine  <-- deliver() --  rules  <--  cut into packets  <-- injector_receive() --  link
 *
 * CM messages take the same ways, as datagrams for QP 1.
 */
#pragma once

#include "cm/cm.h"
#include "fault/rule.h"
#include "nic/inject.h"

/* Packets that would take more than this while they wait are lost, as in a switch. */
#define MAX_WAITING_BYTES (64U << 20)

struct injector;
struct surveyed_process;

/* One packet, of at most one MTU. */
struct tapped_packet {
	struct packet_header header;
	struct path path; /* as it travels */
	const void *payload;
	enum direction direction;
	unsigned device;
	uint32_t qpn;	 /* ours */
	uint32_t member; /* of a CM message: see struct cm_peer */
	bool is_corrupt, is_congested;
};

struct active_rule {
	struct rule rule;
	struct list link;
	int id;
	bool is_dormant; /* it is for another process, or a release has ended it */
	bool is_timed;	 /* a blow that has yet to fall */
	unsigned device;
	uint64_t starts_at, ends_at;
	uint64_t matches, firings;
	uint32_t held_ports; /* a bit for each that it keeps down or without GIDs, until up_at */
	uint64_t up_at;
	bool is_matched, is_chosen; /* from rules_consider() to rules_commit() */
};

struct injector_ops {
	uint64_t (*now)(struct injector *injector);
	/*
	 * Whether the link takes the QP's next packet, whatever the rules will do to it. If not, it
	 * has called nic_wait(). It may ask for an ACK in @header. Optional.
	 */
	bool (*admit)(struct injector *injector, struct qp *qp, const struct path *path,
		      struct packet_header *header);
	/* False if the link has no room. */
	bool (*send)(struct injector *injector, const struct tapped_packet *packet);
	/* A packet has come off the link, and the rules have yet to see it. Optional. */
	void (*arrived)(struct injector *injector, const struct tapped_packet *packet);
	void (*deliver)(struct injector *injector, const struct tapped_packet *packet);
	/* These are optional, and do not call back. */
	void (*fired)(struct injector *injector, const struct active_rule *rule,
		      const char *occasion);
	void (*port_event)(struct injector *injector, unsigned device, enum ibv_event_type type);
};

/* Embedded by the environment, which calls injector_expire() at the deadline. */
struct injector {
	const struct injector_ops *ops;
	struct nic *nic;    /* NULL while there is no engine */
	struct port *ports; /* the engine's, which outlast it; NULL until there has been one */
	struct cm *cm;	    /* or NULL */
	uint64_t seed;
	uint64_t deadline;
	struct surveyed_process *survey; /* or NULL */
	bool surveys_verbs;

	struct list rules;
	unsigned rule_count;
	int last_id;
	uint32_t dead_devices; /* a bit for each */

	/* Packets, each list in the order of their times. */
	struct list delayed, overtaken, held;
	struct list lost_acks; /* those that are their QP's last word so far */
	size_t waiting_bytes;
};

void injector_init(struct injector *injector, const struct injector_ops *ops, uint64_t seed);
/* Frees the rules and the waiting packets. */
void injector_finish(struct injector *injector);

/* @device is the one that the rule names, or ANY_DEVICE. What is due takes injector_expire(). */
int injector_add(struct injector *injector, const struct rule *rule, unsigned device,
		 struct active_rule **active, struct refusal *why);
struct active_rule *injector_find(const struct injector *injector, int id);
void injector_remove(struct injector *injector, struct active_rule *active);
/* A bit for each that its rules keep down. */
uint32_t injector_downed_ports(const struct injector *injector);
/* Whether the engine has to be watched. */
bool injector_needs_watch(const struct injector *injector);

/*
 * A fault that is aimed at a packet has to run the course that the QP's timeout gives it. Random
 * loss stands for a bad network, on which a timeout for each lost tail would take hours.
 */
enum probing injector_probing(const struct injector *injector);

/* Not from within an operation of the engine. */
void injector_expire(struct injector *injector);
/* Before the engine stops: what was to leave later leaves now. Held packets are lost. */
void injector_drain(struct injector *injector);

/* For nic_ops.transmit and nic_ops.inject. */
struct transfer injector_transmit(struct injector *injector, struct qp *qp,
				  const struct burst *burst);
struct verdict injector_judge(struct injector *injector, const struct injection_site *site);

/*
 * In place of nic_receive(). Fill in the header, the payload, the marks and the path, which a
 * connected QP knows for itself if its peer is on this host.
 */
void injector_receive(struct injector *injector, const struct tapped_packet *burst);
/* A packet that no QP of the engine sends or receives, such as a CM message. */
void injector_pass(struct injector *injector, const struct tapped_packet *packet);

/* Whether the next has anything to do. */
bool injector_fails_verbs(const struct injector *injector);
/* The errno with which a call of the verb is to fail, or 0. */
int injector_check_verb(struct injector *injector, const char *verb, unsigned device,
			struct refusal *why);

static inline bool packet_is_management(const struct tapped_packet *packet)
{
	return packet->header.dest_qpn == QPN_MANAGEMENT;
}
