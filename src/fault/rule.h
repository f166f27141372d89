/*
 * The rule language: an action, then KEY=VALUE words. docs/faults.md is its definition, and what
 * it accepts stays accepted, since users keep rules in files.
 */
#pragma once

#include "base/refusal.h"

#include <infiniband/verbs.h>

#define RULE_TEXT_SIZE 256
#define RULE_NAME_SIZE 64
/* As much of it as process= sees. */
#define COMMAND_LINE_SIZE 4096
/* In force in one process at a time. */
#define MAX_RULES 256
/* The most that a requester can ask for. */
#define MOST_RETRIES 7

enum action {
	/* What becomes of a packet. */
	ACTION_DROP,
	ACTION_DUPLICATE,
	ACTION_DELAY,
	ACTION_REORDER,
	ACTION_CORRUPT,
	ACTION_ECN,
	ACTION_HOLD,
	ACTION_PARTITION,
	ACTION_REJECT,
	ACTION_UNREACHABLE,
	/* At the engine's injection points, and at a verb. */
	ACTION_RNR,
	ACTION_COMPLETION_DELAY,
	ACTION_PAGE_STALL,
	ACTION_MEMORY_ERROR,
	ACTION_FAIL,
	/* Blows, which fall at a time or at a packet. */
	ACTION_RELEASE,
	ACTION_QP_ERROR,
	ACTION_CQ_ERROR,
	ACTION_SRQ_ERROR,
	ACTION_PORT_DOWN,
	ACTION_GID_CHANGE,
	ACTION_ADDR_CHANGE,
	ACTION_DEVICE_FATAL,
};

/* Where an action's rules are consulted. */
enum site {
	SITE_PACKET,
	SITE_RECEIVE,
	SITE_COMPLETION,
	SITE_MEMORY,
	SITE_VERB,
	SITE_CLOCK,
};

enum rule_key {
	RULE_OP = 1 << 0,
	RULE_DIR = 1 << 1,
	RULE_QP = 1 << 2,
	RULE_CONN = 1 << 3,
	RULE_PEER = 1 << 4,
	RULE_PORT = 1 << 5,
	RULE_DEV = 1 << 6,
	RULE_PROCESS = 1 << 7,
	RULE_WR_ID = 1 << 8,
	RULE_SIZE = 1 << 9,
	RULE_OFFSET = 1 << 10,
	RULE_NTH = 1 << 11,
	RULE_EVERY = 1 << 12,
	RULE_RATE = 1 << 13,
	RULE_COUNT = 1 << 14,
	RULE_AFTER = 1 << 15,
	RULE_FOR = 1 << 16,
	RULE_VERB = 1 << 17,
	RULE_ERRNO = 1 << 18,
	RULE_REASON = 1 << 19,
	RULE_OPTIONAL = 1 << 20,
	RULE_RETRIES = 1 << 21,
};

/* What op= chooses among. */
enum traffic {
	TRAFFIC_SEND = 1 << 0,
	TRAFFIC_WRITE = 1 << 1,
	TRAFFIC_READ = 1 << 2,
	TRAFFIC_ATOMIC = 1 << 3,
	TRAFFIC_FLUSH = 1 << 4,
	TRAFFIC_READ_RESPONSE = 1 << 5,
	TRAFFIC_ATOMIC_ACK = 1 << 6,
	TRAFFIC_ACK = 1 << 7,
	TRAFFIC_NAK = 1 << 8,
	TRAFFIC_RECV = 1 << 9,
	/* In the order of enum cm_kind. */
	TRAFFIC_REQ = 1 << 10,
	TRAFFIC_MRA = 1 << 11,
	TRAFFIC_REJ = 1 << 12,
	TRAFFIC_REP = 1 << 13,
	TRAFFIC_RTU = 1 << 14,
	TRAFFIC_DREQ = 1 << 15,
	TRAFFIC_DREP = 1 << 16,
	TRAFFIC_SIDR_REQ = 1 << 17,
	TRAFFIC_SIDR_REP = 1 << 18,

	TRAFFIC_REQUESTS = TRAFFIC_READ_RESPONSE - TRAFFIC_SEND,
	TRAFFIC_RESPONSES = TRAFFIC_RECV - TRAFFIC_READ_RESPONSE,
	TRAFFIC_CM = 2 * TRAFFIC_SIDR_REP - TRAFFIC_REQ,
};

enum direction {
	DIRECTION_OUT = 1 << 0,
	DIRECTION_IN = 1 << 1,
	DIRECTION_BOTH = DIRECTION_OUT | DIRECTION_IN,
};

struct range {
	uint64_t first, last;
};

struct rule_peer {
	union ibv_gid gid;
	unsigned prefix; /* bits of the GID that count */
	uint16_t lid;	 /* if not 0, instead */
};

/* A key that is not given has its action's default, or else matches everything. */
struct rule {
	enum action action;
	enum site site;
	uint32_t keys; /* those that are given */

	uint32_t traffic, directions;
	struct range qp, conn, retries, wr_id, size;
	struct rule_peer peer;
	uint64_t port, offset;
	char device[RULE_NAME_SIZE], process[RULE_NAME_SIZE];
	const char *verb;

	struct range nth;
	uint64_t every, rate, count;
	uint64_t after;
	uint64_t window;   /* for=, where that is how long the rule is in force */
	uint64_t duration; /* for=, where that is how long its effect lasts */

	int error;
	uint64_t reason;
	char text[RULE_TEXT_SIZE]; /* as typed, with single spaces */
};

#define ANY_DEVICE UINT32_MAX
#define RATE_ALWAYS UINT64_C(1000000000)

static inline bool action_is_blow(enum action action)
{
	return action >= ACTION_RELEASE;
}

static inline bool action_is_about_qps(enum action action)
{
	return action >= ACTION_QP_ERROR && action <= ACTION_SRQ_ERROR;
}

static inline bool range_has(struct range range, uint64_t number)
{
	return number >= range.first && number <= range.last;
}

int rule_parse(const char *text, struct rule *rule, struct refusal *why);

/* The narrowest name for a kind of traffic. */
const char *traffic_name(enum traffic traffic);

typedef int rule_taker(const struct rule *rule, void *context, struct refusal *why);

/*
 * Parses a rule file, or a variable, and hands over each rule in turn. A refusal begins with
 * @source and, if there are several lines, the number of the one at fault.
 */
int rules_parse(const char *source, const char *text, rule_taker *take, void *context,
		struct refusal *why);
