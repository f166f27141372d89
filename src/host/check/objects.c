/* The notes on each object, from its creation to its end or the program's. */
#include "host/check/checker.h"
#include "host/process.h"

#include <stdio.h>
#include <stdlib.h>

static const struct {
	const char *noun;
	size_t size;
} kinds[OBJECT_KINDS] = {
	[OBJECT_QP] = { "QP", sizeof(struct qp_notes) },
	[OBJECT_SRQ] = { "SRQ", sizeof(struct srq_notes) },
	[OBJECT_CQ] = { "CQ", sizeof(struct cq_notes) },
	[OBJECT_REGION] = { "MR", sizeof(struct region_notes) },
	[OBJECT_PD] = { "PD", sizeof(struct notes) },
};

static const void *object_of(const struct event *event, enum object_kind *kind)
{
	const void *objects[OBJECT_KINDS] = { event->qp, event->srq, event->cq, event->region,
					      event->pd };

	for (*kind = 0; !objects[*kind] && *kind < OBJECT_PD;)
		++*kind;
	return objects[*kind];
}

static struct hash_key key_of(const void *object)
{
	return (struct hash_key){ .low = (uintptr_t)object };
}

void *find_notes(struct checker *checker, const void *object)
{
	struct hash_node *node = hash_table_find(&checker->objects, key_of(object));

	if (!node)
		return NULL;

	struct notes *notes = container_of(node, struct notes, node);

	checker->recent_objects[notes->kind] = notes;
	return notes;
}

static void queue_init(struct checker *checker, struct queue *queue, const struct qp *qp,
		       const struct srq *srq, struct cq_notes *cq)
{
	*queue = (struct queue){ .qp = qp, .srq = srq, .spares = &checker->spare_work, .cq = cq };
	list_init(&queue->work);
}

static void qp_created(struct checker *checker, const struct qp *qp, struct qp_notes *notes)
{
	queue_init(checker, &notes->sends, qp, NULL, notes_of_cq(checker, qp->send_cq));
	queue_init(checker, &notes->receives, qp, NULL, notes_of_cq(checker, qp->receive_cq));
	queue_init(checker, &notes->answered, qp, NULL, NULL);
}

void object_created(struct checker *checker, const struct event *event)
{
	enum object_kind kind;
	const void *object = object_of(event, &kind);
	struct notes *notes = calloc(1, kinds[kind].size);

	if (!notes) {
		log_line("--check is out of memory, and leaves a %s unchecked", kinds[kind].noun);
		return;
	}
	notes->kind = kind;
	notes->created = stack_here(checker->stacks);
	hash_table_insert(&checker->objects, &notes->node, key_of(object));
	list_append(&checker->oldest_objects, &notes->link);
	if (kind == OBJECT_QP)
		qp_created(checker, object, (struct qp_notes *)notes);
	else if (kind == OBJECT_SRQ)
		queue_init(checker, &((struct srq_notes *)notes)->receives, NULL, object, NULL);
	else if (kind == OBJECT_REGION)
		region_registered(checker, object, (struct region_notes *)notes);
}

void object_destroying(struct checker *checker, const struct event *event)
{
	enum object_kind kind;
	const void *object = object_of(event, &kind);
	struct notes *notes = find_notes(checker, object);

	if (!notes)
		return;
	if (kind == OBJECT_QP)
		qp_ending(checker, (struct qp_notes *)notes);
	else if (kind == OBJECT_SRQ)
		queue_end_all(&((struct srq_notes *)notes)->receives);
	else if (kind == OBJECT_REGION)
		region_deregistering(checker, object, (struct region_notes *)notes);
	checker->recent_objects[kind] = NULL;
	hash_table_remove(&checker->objects, &notes->node);
	list_remove(&notes->link);
	free(notes);
}

/* Shows one that nothing else needs, since it may be what keeps the others alive. */
void report_leaks(struct checker *checker)
{
	unsigned counts[OBJECT_KINDS] = { 0 };
	const struct notes *example = NULL;
	char list[FINDING_SIZE], role[32];
	int length = 0;

	list_for_each(link, &checker->oldest_objects) {
		const struct notes *notes = container_of(link, struct notes, link);

		counts[notes->kind]++;
		if (!example || notes->kind < example->kind)
			example = notes;
	}
	if (!example)
		return;
	for (unsigned kind = 0; kind < OBJECT_KINDS; kind++) {
		if (counts[kind])
			length += snprintf(list + length, sizeof(list) - length, "%s%u %s%s",
					   length ? ", " : "", counts[kind], kinds[kind].noun,
					   plural(counts[kind]));
	}
	snprintf(role, sizeof(role), "the oldest %s was created", kinds[example->kind].noun);
	report_finding(checker,
		       FINDING(CHECK_LEAKS, { { role, example->created } }, .is_note = true),
		       "never destroyed: %s", list);
}
