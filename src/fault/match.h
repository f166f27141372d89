/* Which rules fire, and what the files of this folder do for each other. */
#pragma once

#include "fault/injector.h"

/* Each QP keeps count of these apart. Those that have PSNs come first. */
enum stream {
	STREAM_REQUESTS_OUT,
	STREAM_REQUESTS_IN,
	STREAM_RESPONSES_OUT,
	STREAM_RESPONSES_IN,
	STREAM_RECEIVES,
	STREAM_GATHERS,
	STREAM_SCATTERS,
	STREAM_SEND_COMPLETIONS,
	STREAM_RECEIVE_COMPLETIONS,
	STREAMS,
};

#define NO_PSN UINT32_MAX

/* Something that a rule may fire on. A key matches only if the occasion knows its subject. */
struct occasion {
	enum site site;
	uint32_t known; /* among RULE_WR_ID, RULE_SIZE and RULE_OFFSET */
	uint32_t traffic, directions;
	struct qp *qp;
	unsigned device;
	const union ibv_gid *peer;
	uint16_t peer_lid;
	uint16_t service_port; /* of a CM message */
	uint64_t wr_id;
	uint32_t size, offset, length; /* of the message, and the part of it at hand */
	const char *verb;
	const struct packet_header *header; /* of a packet */

	enum stream stream;
	bool continues; /* it is a later range of a message, and so is not counted again */
	uint32_t psn;	/* counted from the connection's first, or NO_PSN */
};

#define active_rule_at(node) container_of(node, struct active_rule, link)

enum traffic traffic_of(enum operation operation);
/* Fills in what the QP says: the device and, unless it is known, the peer. */
void occasion_set_qp(struct occasion *occasion, struct qp *qp);
/* @psn of one of the QP's own requests, or of one of its peer's, counted from the first. */
uint32_t psn_offset(const struct qp *qp, uint32_t psn, bool is_own);

/* Whether the occasion is where the rule aims, whatever the time and the count. */
bool rule_aims_at(const struct injector *injector, const struct active_rule *active,
		  const struct occasion *occasion);

/* The first marks the rules that match and those that are chosen. The second counts and fires. */
void rules_consider(struct injector *injector, const struct occasion *occasion);
void rules_commit(struct injector *injector, const struct occasion *occasion);
void rule_fire(struct injector *injector, struct active_rule *active,
	       const struct occasion *occasion);

/* survey.c */
void survey_note(struct surveyed_process *process, const struct occasion *occasion);

/* Whether the QP would notice any loss of its requests, or of their responses. */
static inline bool can_retry(const struct qp *qp)
{
	return transport_is_reliable(qp->transport) && qp->attr.timeout;
}

/* packets.c */
void packets_expire(struct injector *injector, uint64_t now);
uint64_t packets_deadline(const struct injector *injector);
/* Lets go of what @holder holds, or of all that is held for NULL. */
void packets_release(struct injector *injector, const struct active_rule *holder);
void packets_discard(struct injector *injector);

/* describe.c */
struct occasion describe_packet(struct injector *injector, struct qp *qp,
				const struct tapped_packet *packet);

/* messages.c */
void describe_message(struct injector *injector, const struct tapped_packet *packet,
		      struct occasion *occasion);
/* The port to which rdma_cm has connected the QP, or 0. */
uint16_t service_port_of(const struct injector *injector, const struct qp *qp);
/* Makes the refusal that answers a request, with its payload in @mad. */
struct tapped_packet message_refusal(const struct tapped_packet *request, uint16_t reason,
				     uint8_t mad[MAD_SIZE]);
/* Tells the owner of the message's connection, if it still has one, that the peer is gone. */
void message_report_unreachable(struct injector *injector, const struct tapped_packet *packet);

/* Whether the packet that sets it off is lost in it. */
static inline bool blow_takes_packet(enum action action)
{
	return action > ACTION_RELEASE && action != ACTION_GID_CHANGE &&
	       action != ACTION_ADDR_CHANGE;
}

/* blows.c */
void blow_strike(struct injector *injector, struct active_rule *active,
		 const struct occasion *occasion);
void blows_expire(struct injector *injector, uint64_t now);
void blow_restore_ports(struct injector *injector, struct active_rule *active);

static inline void injector_wake_by(struct injector *injector, uint64_t deadline)
{
	injector->deadline = MIN(injector->deadline, deadline);
}

/* @duration may be NEVER. */
static inline uint64_t time_after(uint64_t time, uint64_t duration)
{
	return duration == NEVER ? NEVER : time + duration;
}
