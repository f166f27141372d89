/* The work that the program has posted and not got back, and the memory that it uses. */
#include "host/check/checker.h"
#include "host/process.h"

#include <stdlib.h>

/* Work with this many spans or fewer is kept for reuse. */
#define USUAL_SPANS 2

/* A flush completes every request, signalled or not. */
static void check_cq_size(struct checker *checker, const struct work *work)
{
	const struct queue *queue = work->queue;
	const struct cq *cq = work->rule ? queue->qp->send_cq : queue->qp->receive_cq;

	if (likely(queue->cq->owed <= cq->mask) || cq->ignores_overrun)
		return;
	report_finding(checker,
		       FINDING(CHECK_CQ_SIZE, { { "the CQ was created", queue->cq->notes.created },
						{ "the request was posted", work->posted } }),
		       WORK_FORMAT
		       ": with this %s, %u requests are outstanding on a CQ of %u entries. "
		       "An error flushes them all, signalled or not, and the CQ overflows",
		       WORK_ARGUMENTS(work), work_name(work), queue->cq->owed, cq->mask);
}

static void enqueue(struct work *work, struct queue *queue)
{
	work->queue = queue;
	list_append(&queue->work, &work->link);
	if (queue->cq)
		queue->cq->owed++;
}

static void dequeue(struct work *work)
{
	list_remove(&work->link);
	if (work->queue->cq)
		work->queue->cq->owed--;
}

struct work *work_begin(struct checker *checker, const struct work *fields, unsigned most)
{
	unsigned room = MAX(most, USUAL_SPANS);
	struct work *work = room == USUAL_SPANS && !list_is_empty(&checker->spare_work) ?
				    work_at(list_pop(&checker->spare_work)) :
				    malloc(sizeof(*work) + room * sizeof(struct span));

	if (!work) {
		log_line("--check is out of memory, and leaves a request unchecked");
		return NULL;
	}
	*work = *fields;
	work->span_room = room;
	work->posted = stack_here(checker->stacks);
	enqueue(work, fields->queue);
	if (work->queue->cq)
		check_cq_size(checker, work);
	return work;
}

void work_move(struct work *work, struct queue *queue)
{
	dequeue(work);
	enqueue(work, queue);
}

struct span *work_add_span(struct work *work, uint64_t begin, uint64_t length)
{
	struct span *span = &work->spans[work->span_count++];

	span->range.begin = begin;
	span->range.end = begin + length;
	span->set = NULL;
	span->work = work;
	list_init(&span->link);
	return span;
}

static bool has_memory(const struct region *region, uintptr_t memory, uint32_t length)
{
	return !region->is_null && !region->device &&
	       !intervals_overlap(memory, memory + length, region->lost_begin, region->lost_end);
}

struct span *work_add_sge(struct checker *checker, struct work *work, const struct ibv_sge *sge,
			  enum cause *cause)
{
	const struct key_entry *key = key_entry_at(checker->nic->config.aperture, sge->lkey);
	const struct queue *queue = work->queue;
	bool is_written = !work->rule || operation_draws_response(work->rule->operation);
	struct access access = {
		.key = sge->lkey,
		.pd = (queue->srq ? queue->srq->pd : queue->qp->pd)->id,
		.rights = is_written ? IBV_ACCESS_LOCAL_WRITE : 0,
		.address = sge->addr,
		.length = sge->length,
	};

	*cause = sge->length ? key_check(key, &access) : CAUSE_NONE;
	if (*cause || !sge->length || key->window)
		return NULL;

	uintptr_t memory = key_translate(key, sge->addr);
	struct region_notes *region = notes_of_region(checker, key->region);

	if (!region || !has_memory(key->region, memory, sge->length))
		return NULL;

	struct span *span = work_add_span(work, memory, sge->length);

	list_append(&region->spans, &span->link);
	return span;
}

static void work_end(struct work *work)
{
	for (unsigned i = 0; i < work->span_count; i++) {
		span_leave_set(&work->spans[i]);
		list_remove(&work->spans[i].link);
	}
	dequeue(work);
	if (work->span_room == USUAL_SPANS)
		list_append(work->queue->spares, &work->link);
	else
		free(work);
}

void queue_end_before(struct queue *queue, uint32_t end)
{
	list_for_each(link, &queue->work) {
		if (!is_before(work_at(link)->index, end))
			break;
		work_end(work_at(link));
	}
}

void queue_end_all(struct queue *queue)
{
	list_for_each(link, &queue->work)
		work_end(work_at(link));
}

void span_join(struct span *span, struct intervals *set)
{
	span->set = set;
	intervals_insert(set, &span->range);
}

void span_leave_set(struct span *span)
{
	if (span->set)
		intervals_remove(span->set, &span->range);
	span->set = NULL;
}

struct span *span_find(const struct intervals *set, uint64_t begin, uint64_t end)
{
	struct interval *range = intervals_find(set, begin, end);

	return range ? container_of(range, struct span, range) : NULL;
}
