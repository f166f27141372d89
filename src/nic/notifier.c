#include "nic/notifier.h"

#include <stdlib.h>

void notifier_init(struct notifier *notifier, struct nic *nic)
{
	*notifier = (struct notifier){ .nic = nic };
	arbiter_init(&notifier->arbiter, POLICY_ROUND_ROBIN, 0);
}

void notifier_finish(struct notifier *notifier)
{
	for (unsigned i = 0; i < COMPLETION_VECTORS; i++) {
		if (notifier->vectors[i])
			arbiter_finish(&notifier->vectors[i]->arbiter);
		free(notifier->vectors[i]);
	}
}

static struct vector *new_vector(struct notifier *notifier)
{
	struct vector *vector = malloc(sizeof(*vector));

	if (!vector)
		return NULL;
	*vector = (struct vector){ .notifier = notifier };
	arbiter_init(&vector->arbiter, POLICY_ROUND_ROBIN, 0);
	contender_init(&vector->turn, 1);
	return vector;
}

int notifier_attach(struct notifier *notifier, struct cq *cq, unsigned number, struct refusal *why)
{
	struct vector *vector = notifier->vectors[number] ?: new_vector(notifier);

	notifier->vectors[number] = vector;
	if (!vector || !arbiter_reserve(&vector->arbiter, vector->cq_count + 1))
		return refuse_out_of_memory(why);
	vector->cq_count++;
	cq->vector = vector;
	return 0;
}

static void contend(struct notifier *notifier, struct cq *cq)
{
	if (cq->pending_events)
		arbiter_join(&cq->vector->arbiter, &cq->turn);
	if (!arbiter_is_idle(&cq->vector->arbiter))
		arbiter_join(&notifier->arbiter, &cq->vector->turn);
}

void notifier_raise(struct notifier *notifier, struct cq *cq)
{
	cq->pending_events++;
	contend(notifier, cq);
}

struct cq *notifier_take(struct notifier *notifier)
{
	if (arbiter_is_idle(&notifier->arbiter))
		return NULL;

	struct vector *vector = container_of(arbiter_next(&notifier->arbiter), struct vector, turn);

	arbiter_set_policy(&vector->arbiter,
			   notifier->nic->config.arbitration.policies[GATE_VECTOR]);

	struct cq *cq = container_of(arbiter_next(&vector->arbiter), struct cq, turn);

	arbiter_charge(&vector->arbiter, &cq->turn, TURN_COST);
	cq->pending_events--;
	contend(notifier, cq);
	return cq;
}

uint32_t notifier_drop(struct notifier *notifier, struct cq *cq)
{
	uint32_t count = cq->pending_events;

	cq->pending_events = 0;
	arbiter_leave(&cq->vector->arbiter, &cq->turn);
	if (arbiter_is_idle(&cq->vector->arbiter))
		arbiter_leave(&notifier->arbiter, &cq->vector->turn);
	return count;
}
