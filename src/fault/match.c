/*
 * rate= draws no random numbers. It hashes what a packet is: the seed, its QP's order of creation,
 * its distance from the connection's first PSN, and how often it has been here before. So the
 * choice does not depend on how threads and QPs interleave, and a retry gets a chance of its own.
 */
#include "fault/match.h"

#include "nic/emit.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REMEMBERED_PSNS 512

struct attempts {
	bool has_begun;
	uint32_t next_psn; /* the first that has not been seen */
	uint8_t counts[REMEMBERED_PSNS];
};

/* qp->fault_notes, once a rate has been drawn for the QP. */
struct notes {
	uint32_t occasions[STREAMS];
	struct attempts attempts[STREAM_GATHERS];
};

enum traffic traffic_of(enum operation operation)
{
	static const uint16_t traffic[OP_COUNT + 1] = {
		[OP_SEND] = TRAFFIC_SEND,
		[OP_WRITE] = TRAFFIC_WRITE,
		[OP_READ] = TRAFFIC_READ,
		[OP_COMPARE_SWAP] = TRAFFIC_ATOMIC,
		[OP_FETCH_ADD] = TRAFFIC_ATOMIC,
		[OP_ATOMIC_WRITE] = TRAFFIC_ATOMIC,
		[OP_FLUSH] = TRAFFIC_FLUSH,
		[OP_READ_RESPONSE] = TRAFFIC_READ_RESPONSE,
		[OP_ATOMIC_ACK] = TRAFFIC_ATOMIC_ACK,
		[OP_ACK] = TRAFFIC_ACK,
	};

	return traffic[operation];
}

void occasion_set_qp(struct occasion *occasion, struct qp *qp)
{
	occasion->qp = qp;
	occasion->device = qp_device(qp);
	if (!occasion->peer && qp->transport != TRANSPORT_UD) {
		occasion->peer = &qp->path.destination;
		occasion->peer_lid = qp->path.destination_lid;
	}
}

uint32_t psn_offset(const struct qp *qp, uint32_t psn, bool is_own)
{
	if (qp->transport == TRANSPORT_UD)
		return NO_PSN;
	return (psn - (is_own ? qp->attr.sq_psn : qp->attr.rq_psn)) & PSN_MASK;
}

static bool is_peer(const struct rule_peer *peer, const struct occasion *occasion)
{
	unsigned bytes = peer->prefix / 8, bits = peer->prefix % 8;

	if (!occasion->peer || peer->lid)
		return peer->lid && peer->lid == occasion->peer_lid;
	return !memcmp(peer->gid.raw, occasion->peer->raw, bytes) &&
	       (!bits || !((peer->gid.raw[bytes] ^ occasion->peer->raw[bytes]) >> (8 - bits)));
}

static unsigned retries_left(const struct qp *qp)
{
	return can_retry(qp) ? qp->requester.retries_left : 0;
}

static bool is_at_place(const struct injector *injector, const struct active_rule *active,
			const struct occasion *occasion)
{
	const struct rule *rule = &active->rule;
	const struct qp *qp = occasion->qp;

	return (!(rule->keys & RULE_QP) || (qp && range_has(rule->qp, qp->qpn))) &&
	       (!(rule->keys & RULE_CONN) || (qp && range_has(rule->conn, qp->serial))) &&
	       (!(rule->keys & RULE_RETRIES) ||
		(qp && range_has(rule->retries, retries_left(qp)))) &&
	       (!(rule->keys & RULE_PEER) || is_peer(&rule->peer, occasion)) &&
	       (rule->port == PORT_NUMBER ||
		rule->port == (qp ? service_port_of(injector, qp) : occasion->service_port)) &&
	       (active->device == ANY_DEVICE || active->device == occasion->device);
}

static bool has_target(enum action action, const struct qp *qp)
{
	return qp && (action != ACTION_SRQ_ERROR || qp->srq) &&
	       (action != ACTION_CQ_ERROR || qp->send_cq || qp->receive_cq);
}

bool rule_aims_at(const struct injector *injector, const struct active_rule *active,
		  const struct occasion *occasion)
{
	const struct rule *rule = &active->rule;
	/* A message moves a range at a time, and is one match. */
	bool has_offset = rule->keys & RULE_OFFSET || rule->site == SITE_MEMORY;

	if (occasion->verb ? strcmp(rule->verb, occasion->verb) != 0 :
			     !(rule->traffic & occasion->traffic))
		return false;
	if (rule->keys & (RULE_WR_ID | RULE_SIZE | RULE_OFFSET) & ~occasion->known)
		return false;
	if (action_is_about_qps(rule->action) && !has_target(rule->action, occasion->qp))
		return false;
	return rule->directions & occasion->directions && is_at_place(injector, active, occasion) &&
	       (!(rule->keys & RULE_WR_ID) || range_has(rule->wr_id, occasion->wr_id)) &&
	       (!(rule->keys & RULE_SIZE) || range_has(rule->size, occasion->size)) &&
	       (!has_offset || rule->offset - occasion->offset < occasion->length);
}

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t hash, uint64_t word)
{
	hash += word + UINT64_C(0x9e3779b97f4a7c15);
	hash = (hash ^ (hash >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	hash = (hash ^ (hash >> 27)) * UINT64_C(0x94d049bb133111eb);
	return hash ^ (hash >> 31);
}

/* How far @psn is behind the newest, which is 1; 0 if it is new. */
static uint32_t age_of(const struct attempts *attempts, uint32_t psn)
{
	uint32_t age = (attempts->next_psn - psn) & PSN_MASK;

	return attempts->has_begun && age <= PSN_MASK / 2 ? age : 0;
}

/* Beyond what is remembered, any number will do that is not the same for each retry. */
static uint64_t attempt_of(const struct notes *notes, const struct occasion *occasion)
{
	const struct attempts *attempts = &notes->attempts[occasion->stream];
	uint32_t age = age_of(attempts, occasion->psn);

	if (age > REMEMBERED_PSNS)
		return UINT8_MAX + (uint64_t)notes->occasions[occasion->stream];
	return age ? attempts->counts[occasion->psn % REMEMBERED_PSNS] : 0;
}

static void take_note(struct notes *notes, const struct occasion *occasion)
{
	uint32_t psn = occasion->psn;

	notes->occasions[occasion->stream] += !occasion->continues;
	if (psn == NO_PSN)
		return;

	struct attempts *attempts = &notes->attempts[occasion->stream];
	uint32_t age = age_of(attempts, psn), skipped = (psn - attempts->next_psn) & PSN_MASK;

	if (!age) {
		for (uint32_t i = 0; i <= MIN(skipped, REMEMBERED_PSNS); i++)
			attempts->counts[(psn - i) % REMEMBERED_PSNS] = 0;
		attempts->next_psn = psn + 1;
		attempts->has_begun = true;
	}
	if (age <= REMEMBERED_PSNS)
		attempts->counts[psn % REMEMBERED_PSNS]++;
}

static bool is_drawn(const struct injector *injector, const struct active_rule *active,
		     const struct occasion *occasion)
{
	uint64_t hash = mix(mix(injector->seed, active->rule.action), active->rule.traffic);
	struct qp *qp = occasion->qp;

	if (qp && !qp->fault_notes)
		qp->fault_notes = calloc(1, sizeof(struct notes));

	const struct notes *notes = qp ? qp->fault_notes : NULL;

	if (!notes) {
		hash = mix(hash, active->matches);
	} else {
		hash = mix(mix(hash, qp->serial), occasion->stream);
		hash = occasion->psn == NO_PSN ?
			       mix(hash,
				   notes->occasions[occasion->stream] + !occasion->continues) :
			       mix(mix(hash, occasion->psn), attempt_of(notes, occasion));
	}
	return hash % RATE_ALWAYS < active->rule.rate;
}

static bool is_chosen(const struct injector *injector, const struct active_rule *active,
		      const struct occasion *occasion)
{
	const struct rule *rule = &active->rule;
	uint64_t match = active->matches + 1;

	/* every= counts from nth=, or else from none. */
	return range_has(rule->nth, match) &&
	       (match - (rule->keys & RULE_NTH ? rule->nth.first : 0)) % rule->every == 0 &&
	       (!(rule->keys & RULE_RATE) || is_drawn(injector, active, occasion));
}

static bool is_in_force(struct injector *injector, const struct active_rule *active)
{
	if (active->is_dormant || active->is_timed || active->firings >= active->rule.count)
		return false;
	if (!active->rule.after && active->ends_at == NEVER)
		return true;

	uint64_t now = injector->ops->now(injector);

	return now >= active->starts_at && now < active->ends_at;
}

void rules_consider(struct injector *injector, const struct occasion *occasion)
{
	list_for_each(node, &injector->rules) {
		struct active_rule *active = active_rule_at(node);

		active->is_matched = active->rule.site == occasion->site &&
				     rule_aims_at(injector, active, occasion) &&
				     is_in_force(injector, active);
		active->is_chosen = active->is_matched && is_chosen(injector, active, occasion);
	}
}

static void describe(const struct occasion *occasion, char *text, size_t size)
{
	static const char *const moments[] = {
		[SITE_RECEIVE] = "receive for a",
		[SITE_COMPLETION] = "completion of a",
		[SITE_MEMORY] = "memory of a",
	};
	const char *moment = moments[MIN(occasion->site, SITE_MEMORY)];
	int length = 0;

	if (occasion->verb) {
		snprintf(text, size, "a call of %s", occasion->verb);
		return;
	}
	if (occasion->site == SITE_PACKET)
		moment = occasion->directions == DIRECTION_IN ? "incoming" : "outgoing";
	if (occasion->site != SITE_CLOCK)
		length = snprintf(text, size, "the %s %s of ", moment,
				  traffic_name(occasion->traffic));
	if (!occasion->qp) {
		snprintf(text + length, size - length, "device %u", occasion->device);
		return;
	}
	length += snprintf(text + length, size - length, "QP %#x (conn %u", occasion->qp->qpn,
			   (unsigned)occasion->qp->serial);
	if (occasion->known & RULE_WR_ID)
		length +=
			snprintf(text + length, size - length, ", wr_id %" PRIu64, occasion->wr_id);
	if (occasion->psn != NO_PSN)
		length += snprintf(text + length, size - length, ", PSN +%u", occasion->psn);
	snprintf(text + length, size - length, ")");
}

void rule_fire(struct injector *injector, struct active_rule *active,
	       const struct occasion *occasion)
{
	char text[160];

	if (!active->firings++ && active->rule.keys & RULE_NTH)
		active->ends_at = time_after(injector->ops->now(injector), active->rule.window);
	if (injector->ports && occasion->device != ANY_DEVICE)
		injector->ports[occasion->device].counters.events[EVENT_RULE_FIRED]++;
	describe(occasion, text, sizeof(text));
	if (injector->nic)
		emit_activity(injector->nic, EVENT_RULE_FIRED, .qp = occasion->qp,
			      .header = occasion->header, .rule = active->rule.text,
			      .occasion = text);
	if (injector->ops->fired)
		injector->ops->fired(injector, active, text);
}

void rules_commit(struct injector *injector, const struct occasion *occasion)
{
	if (injector->survey)
		survey_note(injector->survey, occasion);
	if (occasion->qp && occasion->qp->fault_notes)
		take_note(occasion->qp->fault_notes, occasion);
	list_for_each(node, &injector->rules) {
		struct active_rule *active = active_rule_at(node);

		active->matches += active->is_matched;
		if (active->is_chosen)
			rule_fire(injector, active, occasion);
	}
}
