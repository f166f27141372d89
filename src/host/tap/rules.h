/* The rules of this process. These take the lock unless the thread has it, and need no engine. */
#pragma once

#include "fault/rule.h"

#include <stdatomic.h>

int tap_add_rule(const char *text, int *id, struct refusal *why);
int tap_remove_rule(int id, struct refusal *why);
int tap_count_firings(int id, uint64_t *firings, struct refusal *why);

/* False once it is known that no verb is to fail. */
extern _Atomic bool tap_checks_verbs;
int tap_judge_verb(const char *verb, unsigned device, struct refusal *why);

static inline bool tap_may_fail_verbs(void)
{
	return atomic_load_explicit(&tap_checks_verbs, memory_order_relaxed);
}

/* Every verb that can fail asks this first. @device may be ANY_DEVICE. */
#define tap_check_verb(verb, device, why) \
	(unlikely(tap_may_fail_verbs()) ? tap_judge_verb(verb, device, why) : 0)
