/*
 * Completion vectors. An armed CQ's event waits at its vector until the program takes the next
 * one, and the arbiter decides then whose that is. Vectors take turns.
 *
 * Each completion channel has a notifier, so that one that nobody reads holds up no other.
 */
#pragma once

#include "nic/cq.h"

struct vector {
	struct arbiter arbiter;
	struct contender turn;
	uint32_t cq_count;
	struct notifier *notifier;
};

struct notifier {
	struct nic *nic;
	uint8_t group;				    /* see partition.c */
	struct arbiter arbiter;			    /* among the vectors */
	struct vector *vectors[COMPLETION_VECTORS]; /* those that have been used */
};

void notifier_init(struct notifier *notifier, struct nic *nic);
void notifier_finish(struct notifier *notifier);

/* Until cq_destroy(). */
int notifier_attach(struct notifier *notifier, struct cq *cq, unsigned number, struct refusal *why);

void notifier_raise(struct notifier *notifier, struct cq *cq);
/* The CQ whose event is next, or NULL. */
struct cq *notifier_take(struct notifier *notifier);
/* Forgets the CQ's events, and returns how many there were. */
uint32_t notifier_drop(struct notifier *notifier, struct cq *cq);
