#include "fault/rule.h"

#include "base/words.h"
#include "fault/values.h"
#include "wire/cm_message.h"

#include <stdio.h>
#include <string.h>

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

#define ALWAYS (RULE_PROCESS | RULE_AFTER | RULE_OPTIONAL)
#define PLACE (RULE_QP | RULE_CONN | RULE_RETRIES | RULE_PEER | RULE_PORT | RULE_DEV)
#define WORK (RULE_OP | RULE_WR_ID | RULE_SIZE)
#define CHOICE (RULE_NTH | RULE_EVERY | RULE_RATE)
#define COMMON (ALWAYS | PLACE | WORK | CHOICE | RULE_COUNT)
#define PACKET (COMMON | RULE_DIR | RULE_OFFSET)
#define MESSAGE \
	(PACKET & ~(RULE_QP | RULE_CONN | RULE_RETRIES | RULE_WR_ID | RULE_SIZE | RULE_OFFSET))
/* A blow with one of these waits for a packet. */
#define TRIGGERS (WORK | CHOICE | RULE_DIR | RULE_OFFSET)

#define QP_TRAFFIC (TRAFFIC_REQUESTS | TRAFFIC_RESPONSES)
#define ALL_TRAFFIC (QP_TRAFFIC | TRAFFIC_CM)
#define WORK_TRAFFIC (TRAFFIC_REQUESTS | TRAFFIC_RECV)
#define CONNECTING (TRAFFIC_REQ | TRAFFIC_SIDR_REQ)

/* What for= means. Any other value is the length of the effect where for= is not given. */
#define IS_WINDOW (NEVER - 1)
#define IS_NEEDED (NEVER - 2)

/* clang-format off */
static const struct action_row {
	const char *name;
	enum site site;
	uint32_t keys;
	uint64_t duration;
	uint32_t directions;	 /* by default */
	uint32_t traffic, usual; /* that op= may name, and the default if that is less */
} actions[] = {
	[ACTION_DROP]      = { "drop",      SITE_PACKET, PACKET | RULE_FOR, IS_WINDOW,   DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_DUPLICATE] = { "duplicate", SITE_PACKET, PACKET | RULE_FOR, IS_WINDOW,   DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_DELAY]     = { "delay",     SITE_PACKET, PACKET | RULE_FOR, IS_NEEDED,   DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_REORDER]   = { "reorder",   SITE_PACKET, PACKET | RULE_FOR, MILLISECOND, DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_CORRUPT]   = { "corrupt",   SITE_PACKET, PACKET | RULE_FOR, IS_WINDOW,   DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_ECN]       = { "ecn",       SITE_PACKET, PACKET | RULE_FOR, IS_WINDOW,   DIRECTION_OUT, QP_TRAFFIC },
	[ACTION_HOLD]      = { "hold",      SITE_PACKET, PACKET | RULE_FOR, IS_WINDOW,   DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_PARTITION] = { "partition", SITE_PACKET, ALWAYS | PLACE | RULE_DIR | RULE_NTH | RULE_FOR, IS_WINDOW, DIRECTION_BOTH, ALL_TRAFFIC },

	[ACTION_REJECT]      = { "reject",      SITE_PACKET, MESSAGE | RULE_FOR | RULE_REASON, IS_WINDOW, DIRECTION_BOTH, CONNECTING },
	[ACTION_UNREACHABLE] = { "unreachable", SITE_PACKET, MESSAGE | RULE_FOR,               0,         DIRECTION_BOTH, TRAFFIC_CM, TRAFFIC_RTU },

	[ACTION_RNR]              = { "rnr",              SITE_RECEIVE,    (COMMON & ~RULE_WR_ID) | RULE_FOR, IS_WINDOW, DIRECTION_BOTH, TRAFFIC_SEND | TRAFFIC_WRITE | TRAFFIC_RECV },
	[ACTION_COMPLETION_DELAY] = { "completion-delay", SITE_COMPLETION, COMMON | RULE_FOR, IS_NEEDED,   DIRECTION_BOTH, WORK_TRAFFIC },
	[ACTION_PAGE_STALL]       = { "page-stall",       SITE_MEMORY,     PACKET | RULE_FOR, MILLISECOND, DIRECTION_BOTH, WORK_TRAFFIC & ~TRAFFIC_FLUSH },
	[ACTION_MEMORY_ERROR]     = { "memory-error",     SITE_MEMORY,     PACKET | RULE_FOR, IS_WINDOW,   DIRECTION_BOTH, WORK_TRAFFIC & ~TRAFFIC_FLUSH },
	[ACTION_FAIL]             = { "fail",             SITE_VERB,       ALWAYS | CHOICE | RULE_COUNT | RULE_DEV | RULE_FOR | RULE_VERB | RULE_ERRNO, IS_WINDOW, DIRECTION_BOTH },

	[ACTION_RELEASE]      = { "release",      SITE_CLOCK, PACKET,            0,     DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_QP_ERROR]     = { "qp-error",     SITE_CLOCK, PACKET,            0,     DIRECTION_OUT, QP_TRAFFIC },
	[ACTION_CQ_ERROR]     = { "cq-error",     SITE_CLOCK, PACKET,            0,     DIRECTION_OUT, QP_TRAFFIC },
	[ACTION_SRQ_ERROR]    = { "srq-error",    SITE_CLOCK, PACKET,            0,     DIRECTION_OUT, QP_TRAFFIC },
	[ACTION_PORT_DOWN]    = { "port-down",    SITE_CLOCK, PACKET | RULE_FOR, NEVER, DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_GID_CHANGE]   = { "gid-change",   SITE_CLOCK, PACKET | RULE_FOR, 0,     DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_ADDR_CHANGE]  = { "addr-change",  SITE_CLOCK, PACKET,            0,     DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	[ACTION_DEVICE_FATAL] = { "device-fatal", SITE_CLOCK, PACKET,            0,     DIRECTION_OUT, ALL_TRAFFIC, QP_TRAFFIC },
	{ NULL },
};

#define AT(member) offsetof(struct rule, member)

static const struct key_row {
	const char *name;
	enum rule_key key;
	enum { TRAFFIC, DIRECTION, RANGE, NUMBER, PEER, NAME, RATE, TIME, VERB, ERRNO, FLAG } type;
	size_t offset;
	const char *wanted;
	uint64_t min, max;
} keys[] = {
	{ "op",       RULE_OP,       TRAFFIC,   AT(traffic),    "a kind of traffic, such as send, write, read or ack" },
	{ "dir",      RULE_DIR,      DIRECTION, AT(directions), "out, in or both" },
	{ "qp",       RULE_QP,       RANGE,     AT(qp),         "a QP number, or a range such as 0x100..0x1ff", 0, 0xffffff },
	{ "conn",     RULE_CONN,     RANGE,     AT(conn),       "a number from 1, or a range such as 2..4", 1, UINT32_MAX },
	{ "retries",  RULE_RETRIES,  RANGE,     AT(retries),    "a number from 0 to 7, or a range such as 2..", 0, MOST_RETRIES },
	{ "peer",     RULE_PEER,     PEER,      AT(peer),       "an IP address, with a /prefix or without, or a LID" },
	{ "port",     RULE_PORT,     NUMBER,    AT(port),       "a number from 1 to 65535", 1, UINT16_MAX },
	{ "dev",      RULE_DEV,      NAME,      AT(device),     "a device's name or number" },
	{ "process",  RULE_PROCESS,  NAME,      AT(process),    "a pid, a name or a pattern, of up to 63 bytes" },
	{ "wr_id",    RULE_WR_ID,    RANGE,     AT(wr_id),      "a number of 64 bits, or a range such as 10..19", 0, UINT64_MAX },
	{ "size",     RULE_SIZE,     RANGE,     AT(size),       "a size such as 12KiB, or a range such as 4k..", 0, UINT32_MAX },
	{ "offset",   RULE_OFFSET,   NUMBER,    AT(offset),     "a size such as 12KiB, below 4GiB", 0, UINT32_MAX },
	{ "nth",      RULE_NTH,      RANGE,     AT(nth),        "a number from 1, or a range such as 3..5", 1, UINT64_MAX },
	{ "every",    RULE_EVERY,    NUMBER,    AT(every),      "a number from 1", 1, UINT64_MAX },
	{ "rate",     RULE_RATE,     RATE,      AT(rate),       "a share up to 100%, such as 2% or 0.02" },
	{ "count",    RULE_COUNT,    NUMBER,    AT(count),      "a number from 1", 1, UINT64_MAX },
	{ "after",    RULE_AFTER,    TIME,      AT(after),      "a time up to 24h, such as 50us, 5ms or 1.5s" },
	{ "for",      RULE_FOR,      TIME,      AT(duration),   "a time up to 24h, such as 50us, 5ms or 1.5s" },
	{ "verb",     RULE_VERB,     VERB,      AT(verb),       "a verb that can fail, such as ibv_reg_mr" },
	{ "errno",    RULE_ERRNO,    ERRNO,     AT(error),      "an errno, such as ENOMEM" },
	{ "reason",   RULE_REASON,   NUMBER,    AT(reason),     "a number from 1 to 65535", 1, UINT16_MAX },
	{ "optional", RULE_OPTIONAL, FLAG,      0,              "alone, with no value" },
	{ NULL },
};
/* clang-format on */

static const char *const directions[] = { "out", "in", "both", NULL };

/* Of a row of any table, or NULL for NULL. */
static const char *name_of(const void *row)
{
	return row ? *(const char *const *)row : NULL;
}

#define find(table, word) word_find(table, sizeof(*(table)), word)
#define nearest_name(table, word) name_of(word_nearest(table, sizeof(*(table)), word))

static int refuse_unknown(const char *kind, const char *word, const char *nearest,
			  const char *example, struct refusal *why)
{
	if (nearest)
		return refuse(why, EINVAL, "unknown %s '%.40s'; did you mean '%s'?", kind, word,
			      nearest);
	return refuse(why, EINVAL, "unknown %s '%.40s'; expected %s", kind, word, example);
}

static int take_traffic(const struct key_row *key, char *words, struct rule *rule,
			struct refusal *why)
{
	const struct action_row *action = &actions[rule->action];
	const char *word;

	rule->traffic = 0;
	while ((word = strsep(&words, ","))) {
		const struct traffic_word *found = find(traffic_words, word);

		if (!found)
			return refuse_unknown("op", word, nearest_name(traffic_words, word),
					      key->wanted, why);
		if (!(found->traffic & action->traffic))
			return refuse(why, EINVAL, "%s does not act on op=%s%s", action->name,
				      found->name,
				      found->traffic == TRAFFIC_RECV &&
						      action->traffic & TRAFFIC_SEND ?
					      "; did you mean 'op=send dir=in'?" :
					      "");
		rule->traffic |= found->traffic;
	}
	return 0;
}

static bool parse_value(const struct key_row *key, char *word, void *member, const char **nearest)
{
	switch (key->type) {
	case DIRECTION:
		*nearest = nearest_name(directions, word);
		return (*(uint32_t *)member = word_index(directions, word) + 1);
	case RANGE:
		return parse_range(word, key->min, key->max, member);
	case NUMBER:
		return word_to_number(word, key->min, key->max, member);
	case PEER:
		return parse_peer(word, member);
	case NAME:
		return snprintf(member, RULE_NAME_SIZE, "%s", word) < RULE_NAME_SIZE;
	case RATE:
		return parse_rate(word, member);
	case TIME:
		return parse_duration(word, member);
	case VERB:
		*nearest = nearest_name(failable_verbs, word);
		return (*(const char **)member = name_of(find(failable_verbs, word)));
	case ERRNO:
		return parse_errno(word, member, nearest);
	default:
		return false;
	}
}

static int take_value(const struct key_row *key, const char *value, struct rule *rule,
		      struct refusal *why)
{
	const char *nearest = NULL;
	char word[RULE_TEXT_SIZE];

	snprintf(word, sizeof(word), "%s", value);
	if (key->type == TRAFFIC)
		return take_traffic(key, word, rule, why);
	if (parse_value(key, word, (char *)rule + key->offset, &nearest))
		return 0;
	if (nearest)
		return refuse_unknown(key->name, value, nearest, NULL, why);
	return refuse(why, EINVAL, "%s must be %s, not '%.40s'", key->name, key->wanted, value);
}

static int take_word(char *word, struct rule *rule, struct refusal *why)
{
	const struct action_row *action = &actions[rule->action];
	const char *name = strsep(&word, "=");
	const struct key_row *key = find(keys, name);

	if (!key && !word && find(actions, name))
		return refuse(why, EINVAL, "'%s' is a second action; give it a rule of its own",
			      name);
	if (!key)
		return refuse_unknown("key", name, nearest_name(keys, name),
				      "KEY=VALUE, such as nth=3", why);
	if (!(action->keys & key->key))
		return refuse(why, EINVAL, "%s does not take the key '%s'", action->name,
			      key->name);
	if (rule->keys & key->key)
		return refuse(why, EINVAL, "'%s' is given twice", key->name);
	rule->keys |= key->key;
	if (key->type == FLAG && !word)
		return 0;
	if (!word || !*word)
		return refuse(why, EINVAL, "'%s' needs a value: %s", key->name, key->wanted);
	return take_value(key, word, rule, why);
}

static int check_sense(const struct rule *rule, struct refusal *why)
{
	const struct action_row *action = &actions[rule->action];
	const uint32_t of_qps = PACKET & ~MESSAGE;

	if (action->duration == IS_NEEDED && !(rule->keys & RULE_FOR))
		return refuse(why, EINVAL, "%s needs 'for', as in for=5ms", action->name);
	if (rule->action == ACTION_FAIL && !rule->verb)
		return refuse(why, EINVAL, "fail needs 'verb', as in verb=ibv_reg_mr");
	if (rule->traffic && !(rule->traffic & ~TRAFFIC_CM) && rule->keys & of_qps)
		return refuse(why, EINVAL,
			      "CM messages have no 'qp', 'conn', 'retries', 'wr_id', 'size' or "
			      "'offset'; aim at them with 'port', 'peer' or 'nth'");
	if (rule->action == ACTION_PARTITION && rule->nth.first != rule->nth.last &&
	    rule->nth.last != UINT64_MAX)
		return refuse(why, EINVAL, "a partition begins at 'nth', and ends by 'for'");
	return 0;
}

/* A blow that is aimed at some QP's packets, and not at the QP, has to wait for one. */
static bool waits_for_packet(const struct rule *rule)
{
	return rule->keys & TRIGGERS ||
	       (!action_is_about_qps(rule->action) &&
		(rule->keys & (RULE_QP | RULE_CONN | RULE_RETRIES | RULE_PEER) || rule->port > 1));
}

static void settle(struct rule *rule)
{
	if (actions[rule->action].duration == IS_WINDOW && rule->keys & RULE_FOR)
		rule->window = rule->duration;
	if (rule->action == ACTION_PARTITION)
		rule->nth.last = UINT64_MAX;
	if (!action_is_blow(rule->action) || !waits_for_packet(rule))
		return;
	rule->site = SITE_PACKET;
	if (!(rule->keys & (CHOICE | RULE_COUNT)))
		rule->count = 1;
}

static void begin(struct rule *rule, const struct action_row *action)
{
	rule->action = action - actions;
	rule->site = action->site;
	rule->traffic = action->usual ?: action->traffic;
	rule->directions = action->directions;
	rule->duration = action->duration;
	rule->nth = (struct range){ 1, UINT64_MAX };
	rule->every = rule->port = 1;
	rule->count = UINT64_MAX;
	rule->window = NEVER;
	rule->error = EIO;
	rule->reason = CM_REJECT_CONSUMER;
}

/* The bytes of the blank that @text starts with. Documents and web pages make the wide one. */
static size_t blank_at(const char *text)
{
	return strncmp(text, NO_BREAK_SPACE, 2) ? *text && strchr(BLANKS, *text) : 2;
}

/* Leaves one space between words, and none beside '=' or a comma. False if it does not fit. */
static bool tidy(const char *text, const char *end, char tidied[RULE_TEXT_SIZE])
{
	size_t length = 0;
	bool owes_space = false;

	for (size_t blank; text < end; text += blank ?: 1) {
		blank = blank_at(text);
		if (blank) {
			owes_space = length && !strchr("=,", tidied[length - 1]);
			continue;
		}
		owes_space = owes_space && !strchr("=,", *text);
		if (length + owes_space + 1 >= RULE_TEXT_SIZE)
			return false;
		if (owes_space)
			tidied[length++] = ' ';
		tidied[length++] = *text;
		owes_space = false;
	}
	tidied[length] = '\0';
	return true;
}

/* Leaves rule->text empty if there are only blanks. */
static int parse_span(const char *text, const char *end, struct rule *rule, struct refusal *why)
{
	char words[RULE_TEXT_SIZE], *rest = words, *word;
	const struct action_row *action;
	int error = 0;

	*rule = (struct rule){ 0 };
	if (!tidy(text, end, words))
		return refuse(why, EINVAL, "the rule '%.24s...' is longer than %d bytes", words,
			      RULE_TEXT_SIZE - 1);
	if (!*words)
		return 0;
	memcpy(rule->text, words, strlen(words));
	word = strsep(&rest, " ");
	action = find(actions, word);
	if (!action)
		return refuse_unknown("action", word, nearest_name(actions, word),
				      "one such as drop, delay or qp-error", why);
	begin(rule, action);
	while (!error && (word = strsep(&rest, " ")))
		error = take_word(word, rule, why);
	error = error ?: check_sense(rule, why);
	settle(rule);
	return error;
}

static int parse_line(const char *line, rule_taker *take, void *context, struct refusal *why)
{
	do {
		const char *end = line + strcspn(line, ";#\r\n");
		struct rule rule;
		int error = parse_span(line, end, &rule, why);

		if (!error && *rule.text)
			error = take(&rule, context, why);
		if (error)
			return error;
		line = end;
	} while (*line++ == ';');
	return 0;
}

int rules_parse(const char *source, const char *text, rule_taker *take, void *context,
		struct refusal *why)
{
	bool has_lines = strpbrk(text, "\r\n");

	for (unsigned number = 1; *text; number++) {
		struct refusal inner;
		int error;

		/* On any line, since files get joined. */
		text += strncmp(text, BYTE_ORDER_MARK, 3) ? 0 : 3;
		error = parse_line(text, take, context, &inner);
		if (error && has_lines)
			return refuse(why, error, "%s:%u: %s", source, number, inner.text);
		if (error)
			return refuse(why, error, "%s: %s", source, inner.text);
		text += strcspn(text, "\r\n");
		text += strncmp(text, "\r\n", 2) ? *text != '\0' : 2;
	}
	return 0;
}

static int take_only(const struct rule *rule, void *context, struct refusal *why)
{
	struct rule *only = context;

	if (*only->text)
		return refuse(why, EINVAL, "give one rule at a time");
	*only = *rule;
	return 0;
}

int rule_parse(const char *text, struct rule *rule, struct refusal *why)
{
	int error;

	rule->text[0] = '\0';
	error = rules_parse("rule", text, take_only, rule, why);
	return error || *rule->text ? error : refuse(why, EINVAL, "the rule is empty");
}
