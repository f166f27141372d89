#include "cli/explore/aims.h"

#include "base/words.h"
#include "cli/cli.h"
#include "config/rules.h"
#include "fault/values.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_DURATION (100 * MILLISECOND)
/* A loss is noticed after two timeouts at most. */
#define TIMEOUTS_TO_FAIL (2 * (MOST_RETRIES + 1))
/* rdma_cm sends a message 16 times, 4.3 s apart. */
#define CM_PATIENCE (70 * SECOND)

#define ANSWERS (TRAFFIC_RESPONSES & ~TRAFFIC_NAK)
#define WORK (TRAFFIC_REQUESTS | TRAFFIC_RECV)
#define HANDSHAKE (TRAFFIC_CM & ~TRAFFIC_MRA)
#define BLOW (TRAIT_FATAL | TRAIT_ONCE)
#define OUT DIRECTION_OUT
#define IN DIRECTION_IN

/*
 * Survivable faults on packets all act at the requester, since only that knows what is left of its
 * retries. A READ is not delayed: it could arrive after its own retry has completed and the region
 * has gone, which no program can prevent.
 */
/* clang-format off */
static const struct fault faults[] = {
	{ "drop",             SITE_PACKET,     OUT, TRAFFIC_REQUESTS, TRAIT_RETRIES | TRAIT_LOSES },
	{ "drop",             SITE_PACKET,     IN,  ANSWERS,          TRAIT_RETRIES | TRAIT_LOSES },
	{ "duplicate",        SITE_PACKET,     OUT, TRAFFIC_REQUESTS, TRAIT_RETRIES },
	{ "delay",            SITE_PACKET,     OUT, TRAFFIC_REQUESTS & ~TRAFFIC_READ, TRAIT_RETRIES | TRAIT_LASTS | TRAIT_ONCE },
	{ "delay",            SITE_PACKET,     IN,  ANSWERS,          TRAIT_RETRIES | TRAIT_LASTS | TRAIT_ONCE },
	{ "delay",            SITE_PACKET,     IN,  HANDSHAKE,        TRAIT_LASTS },
	{ "duplicate",        SITE_PACKET,     IN,  HANDSHAKE },
	{ "page-stall",       SITE_MEMORY,     OUT, WORK,             TRAIT_LASTS },
	{ "page-stall",       SITE_MEMORY,     IN,  WORK,             TRAIT_LASTS },
	{ "completion-delay", SITE_COMPLETION, IN,  WORK,             TRAIT_LASTS },

	{ "qp-error",     SITE_PACKET,  OUT, TRAFFIC_REQUESTS, BLOW },
	{ "qp-error",     SITE_PACKET,  IN,  TRAFFIC_REQUESTS, BLOW },
	{ "cq-error",     SITE_PACKET,  OUT, TRAFFIC_REQUESTS, BLOW },
	{ "srq-error",    SITE_PACKET,  IN,  TRAFFIC_REQUESTS, BLOW | TRAIT_NEEDS_SRQ },
	{ "device-fatal", SITE_PACKET,  OUT, TRAFFIC_REQUESTS, BLOW | TRAIT_SILENCES_CM },
	{ "port-down",    SITE_PACKET,  OUT, TRAFFIC_REQUESTS, BLOW | TRAIT_LASTS },
	{ "partition",    SITE_PACKET,  OUT, TRAFFIC_REQUESTS, BLOW | TRAIT_ANY_OP },
	{ "drop",         SITE_PACKET,  OUT, TRAFFIC_REQUESTS, BLOW | TRAIT_NEEDS_UNRELIABLE },
	{ "reject",       SITE_PACKET,  IN,  TRAFFIC_REQ | TRAFFIC_SIDR_REQ, BLOW },
	{ "rnr",          SITE_RECEIVE, IN,  TRAFFIC_REQUESTS, BLOW | TRAIT_LASTS | TRAIT_ONWARD },
	{ "memory-error", SITE_MEMORY,  OUT, WORK,             BLOW },
	{ "memory-error", SITE_MEMORY,  IN,  WORK,             BLOW },
};

static const struct fault failing_verb = { "fail", SITE_VERB, .traits = BLOW };
static const struct fault arbitration = { .traits = TRAIT_SETTING | TRAIT_ONCE };

/* Those that can run short of something. */
static const char *const verbs_that_may_fail[] = {
	"ibv_open_device", "ibv_alloc_pd", "ibv_reg_mr", "ibv_alloc_mw", "ibv_alloc_dm",
	"ibv_create_comp_channel", "ibv_create_cq", "ibv_resize_cq", "ibv_create_qp", "ibv_modify_qp",
	"ibv_create_srq", "ibv_create_ah", "ibv_open_xrcd", "ibv_attach_mcast", "rdma_create_id",
	"rdma_bind_addr", "rdma_resolve_addr", "rdma_resolve_route", "rdma_listen", "rdma_connect",
	"rdma_accept", "rdma_join_multicast",
};
/* clang-format on */

/* The processes that one pattern names, in all the surveys. */
struct role {
	char pattern[RULE_NAME_SIZE];
	const struct surveyed_process *members[SURVEYS * SURVEYED_PROCESSES];
	unsigned member_count;
};

struct finder {
	struct aims *aims;
	struct survey *const *surveys;
	bool wants_fatal;
	struct surveyed_conn whole; /* of every QP in every run */
	bool has_cm;
};

static bool has_traffic(const struct surveyed_conn *conn)
{
	static const struct surveyed_conn idle;

	return memcmp(conn->matches, idle.matches, sizeof(idle.matches)) != 0;
}

static unsigned count_conns(const struct surveyed_process *process)
{
	unsigned count = 0;

	for (unsigned conn = 1; conn <= SURVEYED_CONNS; conn++)
		count += has_traffic(&process->conns[conn]);
	return count;
}

/* All but the counts. */
static void merge_attributes(struct surveyed_conn *sum, const struct surveyed_conn *conn)
{
	if (conn->shortest_timeout)
		sum->shortest_timeout = MIN(sum->shortest_timeout ?: NEVER, conn->shortest_timeout);
	sum->longest_timeout = MAX(sum->longest_timeout, conn->longest_timeout);
	sum->retry_cnt = MAX(sum->retry_cnt, conn->retry_cnt);
	sum->is_unreliable |= conn->is_unreliable;
	sum->is_on_wire |= conn->is_on_wire;
	sum->has_srq |= conn->has_srq;
}

/* What a rule would match in a role. */
struct sighting {
	struct surveyed_conn attributes;
	uint32_t most, fewest; /* in one process that had any */
	uint32_t longest_message;
	unsigned conns; /* the most that one process had them on */
};

static struct sighting look(const struct role *role, struct range conns, const struct fault *fault,
			    unsigned kind)
{
	struct sighting seen = { .fewest = UINT32_MAX };
	bool is_in = fault->direction == DIRECTION_IN;

	for (unsigned i = 0; i < role->member_count; i++) {
		uint64_t matches = 0;
		unsigned active = 0;

		for (uint64_t number = conns.first; number <= conns.last; number++) {
			const struct surveyed_conn *conn = &role->members[i]->conns[number];

			if (!conn->matches[fault->site][is_in][kind])
				continue;
			matches += conn->matches[fault->site][is_in][kind];
			active++;
			merge_attributes(&seen.attributes, conn);
			seen.longest_message =
				MAX(seen.longest_message, conn->longest_message[is_in][kind]);
		}
		seen.most = MAX(seen.most, MIN(matches, UINT32_MAX));
		seen.fewest = matches ? MIN(seen.fewest, matches) : seen.fewest;
		seen.conns = MAX(seen.conns, active);
	}
	return seen;
}

static void add(struct finder *finder, struct aim aim, const struct role *role)
{
	bool is_fatal = aim.fault->traits & TRAIT_FATAL;
	struct deck *deck = is_fatal ? &finder->aims->fatal : &finder->aims->survivable;

	if (!aim.matches || (is_fatal && !finder->wants_fatal))
		return;
	if (role)
		memcpy(aim.process, role->pattern, RULE_NAME_SIZE);
	if (is_fatal)
		aim.aftermath = TIMEOUTS_TO_FAIL * finder->whole.longest_timeout;
	if (aim.fault->traits & TRAIT_SILENCES_CM && finder->has_cm)
		aim.aftermath += CM_PATIENCE;
	if (deck->count == deck->capacity) {
		deck->capacity = 2 * deck->capacity + 16;
		deck->aims = reallocarray(deck->aims, deck->capacity, sizeof(aim));
		if (!deck->aims)
			exit(fail(EXIT_CANNOT_RUN, "out of memory"));
	}
	deck->aims[deck->count++] = aim;
}

/* Any other stall keeps a peer waiting. */
static bool stalls_before_sending(const struct fault *fault, enum traffic traffic)
{
	return fault->direction == DIRECTION_OUT && traffic & (TRAFFIC_SEND | TRAFFIC_WRITE);
}

static bool is_applicable(const struct fault *fault, enum traffic traffic,
			  const struct surveyed_conn *qps)
{
	if (fault->traits & TRAIT_NEEDS_SRQ)
		return qps->has_srq;
	if (fault->traits & TRAIT_NEEDS_UNRELIABLE)
		return qps->is_unreliable;
	if (fault->traits & TRAIT_RETRIES)
		return qps->retry_cnt >= SPARE_RETRIES;
	/* On the wire a stalled responder sends RNR NAKs, and the peer's rnr_retry is not known. */
	return fault->traits & TRAIT_FATAL || fault->site != SITE_MEMORY || !qps->is_on_wire ||
	       stalls_before_sending(fault, traffic);
}

static uint64_t longest_duration(const struct finder *finder, const struct fault *fault,
				 enum traffic traffic, const struct surveyed_conn *qps)
{
	uint64_t timeout = 0;

	if (fault->traits & TRAIT_RETRIES)
		timeout = qps->shortest_timeout;
	else if (fault->site == SITE_MEMORY && !stalls_before_sending(fault, traffic))
		timeout = finder->whole.shortest_timeout;
	/* A schedule's delays may all fall on one request. */
	return MIN((timeout ?: NEVER) / MOST_STEPS, LONGEST_DURATION);
}

static void add_sighting(struct finder *finder, const struct role *role, unsigned conn,
			 const struct fault *fault, enum traffic traffic,
			 const struct sighting *seen)
{
	struct aim aim = {
		.fault = fault,
		.conn = conn,
		.subject = traffic_name(traffic),
		.matches = seen->most,
		.longest_message = fault->site == SITE_MEMORY ? seen->longest_message : 0,
		.longest_duration = longest_duration(finder, fault, traffic, &seen->attributes),
		.timeout = fault->traits & TRAIT_RETRIES ? seen->attributes.longest_timeout : 0,
	};

	if (!seen->most || !is_applicable(fault, traffic, &seen->attributes))
		return;
	/*
	 * Nobody may be left to repeat a connection's last ACK, and no program can make sure. So
	 * only the first half are lost.
	 */
	if (fault->traits & TRAIT_LOSES && traffic == TRAFFIC_ACK)
		aim.matches = seen->conns == 1 ? seen->fewest / 2 : 0;
	add(finder, aim, role);
}

static void aim_at_traffic(struct finder *finder, const struct role *role,
			   const struct fault *fault, unsigned kind)
{
	enum traffic traffic = 1U << kind;
	struct range all =
		traffic & TRAFFIC_CM ? (struct range){ 0, 0 } : (struct range){ 1, SURVEYED_CONNS };
	struct sighting seen = look(role, all, fault, kind);

	add_sighting(finder, role, 0, fault, traffic, &seen);
	if (seen.conns < 2)
		return;
	for (unsigned conn = 1; conn < SURVEYED_CONNS; conn++) {
		seen = look(role, (struct range){ conn, conn }, fault, kind);
		add_sighting(finder, role, conn, fault, traffic, &seen);
	}
}

static void aim_at_verb(struct finder *finder, const struct role *role, const char *verb)
{
	struct aim aim = { .fault = &failing_verb, .subject = verb };
	int index = word_index(failable_verbs, verb);

	for (unsigned i = 0; i < role->member_count; i++)
		aim.matches = MAX(aim.matches, role->members[i]->calls[index]);
	add(finder, aim, role);
}

static void aim_at_role(struct finder *finder, const struct role *role)
{
	for (const struct fault *fault = faults; fault < faults + ARRAY_SIZE(faults); fault++) {
		for (uint32_t kinds = fault->traffic; kinds; kinds &= kinds - 1)
			aim_at_traffic(finder, role, fault, __builtin_ctz(kinds));
	}
	for (size_t i = 0; i < ARRAY_SIZE(verbs_that_may_fail); i++)
		aim_at_verb(finder, role, verbs_that_may_fail[i]);
}

/* Adds those of @survey that the role's pattern names, and says how many they are. */
static unsigned enlist(struct role *role, const struct survey *survey)
{
	unsigned before = role->member_count;

	for (unsigned i = 0; i < survey->process_count; i++) {
		const struct surveyed_process *process = &survey->processes[i];

		if (!*role->pattern ||
		    pattern_names_process(role->pattern, process->name, process->command_line))
			role->members[role->member_count++] = process;
	}
	return role->member_count - before;
}

/* False unless the pattern names as many in each run: it may hold a port, or a pid. */
static bool cast(struct role *role, struct survey *const *surveys)
{
	bool is_steady = true;
	unsigned first;

	role->member_count = 0;
	first = enlist(role, surveys[0]);
	for (unsigned i = 1; i < SURVEYS; i++)
		is_steady &= enlist(role, surveys[i]) == first;
	return is_steady && first;
}

/* A name reads better than any part of a command line. */
static bool is_better(const struct role *role, const struct role *best)
{
	if (role->member_count != best->member_count)
		return role->member_count < best->member_count;
	return *best->pattern == '*' && strlen(role->pattern) < strlen(best->pattern);
}

/* What a rule or a pattern would not take as text is '?'. */
static void consider(struct role *best, struct survey *const *surveys, const char *prefix,
		     const char *text, size_t length, const char *suffix)
{
	struct role role;

	if (snprintf(role.pattern, RULE_NAME_SIZE, "%s%.*s%s", prefix, (int)length, text, suffix) >=
	    RULE_NAME_SIZE)
		return;
	for (char *c = role.pattern + strlen(prefix); length--; c++)
		*c = isalnum((unsigned char)*c) || strchr("-_./:+@", *c) ? *c : '?';
	/* Digits alone would be a pid. */
	if (role.pattern[strspn(role.pattern, DIGITS)] && cast(&role, surveys) &&
	    is_better(&role, best))
		*best = role;
}

/* The narrowest that its name, the end of its command line, or a word or two of that gives. */
static void find_role(struct role *role, struct survey *const *surveys,
		      const struct surveyed_process *process)
{
	const char *line = process->command_line;

	role->pattern[0] = '\0';
	cast(role, surveys);
	consider(role, surveys, "", process->name, strlen(process->name), "");
	for (size_t at = strlen(line); at--;) {
		if (line[at] != ' ')
			continue;

		const char *word = line + at + 1;
		size_t one = strcspn(word, " "), two = one + strspn(word + one, " ");

		two += strcspn(word + two, " ");
		consider(role, surveys, "*", word, strlen(word), "");
		consider(role, surveys, "*", word, one, "*");
		consider(role, surveys, "*", word, two, "*");
	}
}

static void take_stock(struct finder *finder)
{
	unsigned most_conns = 0;

	for (unsigned i = 0; i < SURVEYS; i++) {
		for (unsigned j = 0; j < finder->surveys[i]->process_count; j++) {
			const struct surveyed_process *process = &finder->surveys[i]->processes[j];

			for (unsigned conn = 1; conn <= SURVEYED_CONNS; conn++)
				merge_attributes(&finder->whole, &process->conns[conn]);
			finder->has_cm |= has_traffic(&process->conns[0]);
			finder->aims->conns += i ? 0 : count_conns(process);
			most_conns = MAX(most_conns, count_conns(process));
		}
	}
	finder->aims->processes = finder->surveys[0]->process_count;
	if (most_conns > 1)
		add(finder, (struct aim){ &arbitration, .conn = most_conns, .matches = 1 }, NULL);
}

void aims_find(struct aims *aims, struct survey *const surveys[SURVEYS], bool wants_fatal)
{
	struct finder finder = { aims, surveys, wants_fatal };
	char patterns[SURVEYED_PROCESSES][RULE_NAME_SIZE];

	*aims = (struct aims){ 0 };
	take_stock(&finder);
	for (unsigned i = 0; i < aims->processes; i++) {
		unsigned earlier = 0;
		struct role role;

		find_role(&role, surveys, &surveys[0]->processes[i]);
		memcpy(patterns[i], role.pattern, RULE_NAME_SIZE);
		while (strcmp(patterns[earlier], role.pattern) != 0)
			earlier++;
		if (earlier == i)
			aim_at_role(&finder, &role);
	}
}

void aims_free(struct aims *aims)
{
	free(aims->survivable.aims);
	free(aims->fatal.aims);
}
