/* The rules in force, and what they answer at the engine's injection points and at verbs. */
#include "fault/match.h"

#include <stdlib.h>
#include <string.h>

void injector_init(struct injector *injector, const struct injector_ops *ops, uint64_t seed)
{
	*injector = (struct injector){ .ops = ops, .seed = seed, .deadline = NEVER };
	list_init(&injector->rules);
	list_init(&injector->delayed);
	list_init(&injector->overtaken);
	list_init(&injector->held);
	list_init(&injector->lost_acks);
}

void injector_finish(struct injector *injector)
{
	packets_discard(injector);
	while (!list_is_empty(&injector->rules))
		free(active_rule_at(list_pop(&injector->rules)));
}

int injector_add(struct injector *injector, const struct rule *rule, unsigned device,
		 struct active_rule **active, struct refusal *why)
{
	uint64_t start = injector->ops->now(injector) + rule->after;

	if (injector->rule_count == MAX_RULES)
		return refuse(why, ENOSPC, "a process can have %d rules in force", MAX_RULES);
	*active = malloc(sizeof(**active));
	if (!*active)
		return refuse_out_of_memory(why);
	**active = (struct active_rule){
		.rule = *rule,
		.id = ++injector->last_id,
		.is_timed = rule->site == SITE_CLOCK,
		.device = device,
		.starts_at = start,
		.ends_at = rule->keys & RULE_NTH ? NEVER : time_after(start, rule->window),
		.up_at = NEVER,
	};
	list_append(&injector->rules, &(*active)->link);
	injector->rule_count++;
	if ((*active)->is_timed)
		injector_wake_by(injector, start);
	return 0;
}

struct active_rule *injector_find(const struct injector *injector, int id)
{
	list_for_each(node, &injector->rules) {
		if (active_rule_at(node)->id == id)
			return active_rule_at(node);
	}
	return NULL;
}

void injector_remove(struct injector *injector, struct active_rule *active)
{
	packets_release(injector, active);
	blow_restore_ports(injector, active);
	list_remove(&active->link);
	injector->rule_count--;
	free(active);
}

static bool has_rule(const struct injector *injector, bool for_verbs)
{
	list_for_each(node, &injector->rules) {
		const struct active_rule *active = active_rule_at(node);

		if (!active->is_dormant && (active->rule.site == SITE_VERB) == for_verbs)
			return true;
	}
	return false;
}

bool injector_needs_watch(const struct injector *injector)
{
	return injector->dead_devices || injector->survey || has_rule(injector, false);
}

bool injector_fails_verbs(const struct injector *injector)
{
	return injector->dead_devices || injector->surveys_verbs || has_rule(injector, true);
}

enum probing injector_probing(const struct injector *injector)
{
	list_for_each(node, &injector->rules) {
		const struct active_rule *active = active_rule_at(node);
		enum action action = active->rule.action;

		if (!active->is_dormant && (action == ACTION_DROP || action == ACTION_CORRUPT) &&
		    active->rule.keys & RULE_RATE)
			return PROBING_EVERYWHERE;
	}
	return injector_needs_watch(injector) ? PROBING_NOWHERE : PROBING_ON_THE_WIRE;
}

void injector_expire(struct injector *injector)
{
	uint64_t now = injector->ops->now(injector);

	injector->deadline = NEVER;
	blows_expire(injector, now);
	packets_expire(injector, now);
	injector_wake_by(injector, packets_deadline(injector));
}

static struct occasion describe_site(const struct injection_site *site)
{
	struct occasion occasion = {
		.site = SITE_MEMORY,
		.known = RULE_SIZE | RULE_OFFSET | (site->has_wr_id ? RULE_WR_ID : 0),
		.traffic = traffic_of(site->operation),
		.directions = site->point == INJECT_GATHER ? DIRECTION_OUT : DIRECTION_IN,
		.wr_id = site->wr_id,
		.size = site->size,
		.offset = site->offset,
		.length = site->length,
		.psn = NO_PSN,
	};

	occasion_set_qp(&occasion, site->qp);
	if (site->point == INJECT_RECEIVE) {
		occasion.site = SITE_RECEIVE;
		occasion.traffic |= TRAFFIC_RECV;
		occasion.stream = STREAM_RECEIVES;
		occasion.psn = psn_offset(site->qp, site->psn, false);
		return occasion;
	}
	if (site->point == INJECT_COMPLETION) {
		occasion.site = SITE_COMPLETION;
		occasion.stream = STREAM_SEND_COMPLETIONS + site->is_responder;
	} else {
		occasion.stream = site->point == INJECT_GATHER ? STREAM_GATHERS : STREAM_SCATTERS;
		occasion.continues = site->offset;
	}
	if (site->is_responder && (site->operation == OP_SEND || site->point == INJECT_COMPLETION))
		occasion.traffic = TRAFFIC_RECV;
	return occasion;
}

/* The first byte that the rule keeps from moving. */
static uint32_t stop_of(const struct rule *rule, const struct injection_site *site)
{
	if (rule->keys & RULE_OFFSET)
		return rule->offset;
	return rule->action == ACTION_PAGE_STALL ? site->first_touch : site->offset;
}

struct verdict injector_judge(struct injector *injector, const struct injection_site *site)
{
	struct occasion occasion = describe_site(site);
	struct verdict verdict = { VERDICT_GO_ON, UINT32_MAX };

	rules_consider(injector, &occasion);
	list_for_each(node, &injector->rules) {
		const struct active_rule *active = active_rule_at(node);

		if (active->is_chosen)
			verdict.offset = MIN(verdict.offset, stop_of(&active->rule, site));
	}
	list_for_each(node, &injector->rules) {
		struct active_rule *active = active_rule_at(node);
		const struct rule *rule = &active->rule;

		/* The transfer stops short of it, and it will be asked about again. */
		if (active->is_matched && rule->offset > verdict.offset)
			active->is_matched = active->is_chosen = false;
		if (!active->is_chosen)
			continue;
		if (rule->action == ACTION_RNR || rule->action == ACTION_MEMORY_ERROR) {
			verdict.action = VERDICT_FAIL;
		} else {
			verdict.action = verdict.action ?: VERDICT_STALL;
			verdict.duration += rule->duration;
		}
	}
	rules_commit(injector, &occasion);
	return verdict;
}

/* As with a ConnectX, a program can still learn of a dead device's fate, and clean up. */
static bool needs_live_device(const char *verb)
{
	static const char *const parts[] = { "create", "_alloc", "reg_mr",
					     "modify", "resize", "open" };

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		if (strstr(verb, parts[i]))
			return !strstr(verb, "dereg");
	}
	return false;
}

int injector_check_verb(struct injector *injector, const char *verb, unsigned device,
			struct refusal *why)
{
	struct occasion occasion = {
		.site = SITE_VERB,
		.directions = DIRECTION_BOTH,
		.device = device,
		.verb = verb,
	};

	if (device != ANY_DEVICE && injector->dead_devices & 1U << device &&
	    needs_live_device(verb))
		return refuse(why, EIO, "the device has had a fatal error");
	rules_consider(injector, &occasion);
	rules_commit(injector, &occasion);
	list_for_each(node, &injector->rules) {
		const struct active_rule *active = active_rule_at(node);

		if (active->is_chosen)
			return refuse(why, active->rule.error, "injected by rule %d", active->id);
	}
	return 0;
}
