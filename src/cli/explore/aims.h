/* What there is to hit: each kind of fault, at each place where the fault-free runs went. */
#pragma once

#include "fault/survey.h"

#define SURVEYS 3
/* In one schedule. */
#define MOST_STEPS 4
/* A fault that may cost a retry falls only while the QP has this many left. */
#define SPARE_RETRIES 2

enum trait {
	/* It may cost a retry, and so is for a requester that has some to spare. */
	TRAIT_RETRIES = 1 << 0,
	TRAIT_LOSES = 1 << 1,
	TRAIT_LASTS = 1 << 2, /* it takes for= */
	TRAIT_ONCE = 1 << 3,
	TRAIT_FATAL = 1 << 4,
	TRAIT_ANY_OP = 1 << 5,
	TRAIT_NEEDS_SRQ = 1 << 6,
	TRAIT_NEEDS_UNRELIABLE = 1 << 7,
	TRAIT_ONWARD = 1 << 8,	    /* from its nth on, for a while */
	TRAIT_SILENCES_CM = 1 << 9, /* for good */
	TRAIT_SETTING = 1 << 10,    /* it is no rule, but an order of arbitration */
};

struct fault {
	const char *action;
	enum site site;
	enum direction direction;
	uint32_t traffic, traits;
};

struct aim {
	const struct fault *fault;
	char process[RULE_NAME_SIZE]; /* a pattern, or empty for all */
	unsigned conn;		      /* or 0 for all */
	const char *subject;	      /* the op, or the verb */
	uint32_t matches;	      /* that a rule may choose among */
	uint32_t longest_message;
	uint64_t longest_duration; /* that is within the budget */
	uint64_t timeout;	   /* the longest that it may set off */
	uint64_t aftermath;	   /* how long a peer may take to notice a fatal fault */

	unsigned times_dealt;
	uint32_t last_match; /* that was drawn */
};

/* Each aim is dealt once before any is dealt again. */
struct deck {
	struct aim *aims;
	unsigned count, capacity, dealt;
};

struct aims {
	struct deck survivable, fatal;
	unsigned processes, conns; /* in one run; only QPs with traffic count */
};

void aims_find(struct aims *aims, struct survey *const surveys[SURVEYS], bool wants_fatal);
void aims_free(struct aims *aims);
