/*
 * The inside of the checker. It keeps notes on each object, and a ledger of the work whose buffers
 * the program has not yet got back. It runs with the host's lock held.
 *
 * It goes by what the program can know, and not by how far the engine has got. A send is over in a
 * microsecond here, and a buffer that is reused too early would otherwise seldom be caught.
 */
#pragma once

#include "base/intervals.h"
#include "config/checks.h"
#include "host/check/stack.h"
#include "host/observe.h"
#include "nic/key.h"
#include "nic/qp.h"

#include <inttypes.h>

enum object_kind {
	OBJECT_QP,
	OBJECT_SRQ,
	OBJECT_CQ,
	OBJECT_REGION,
	OBJECT_PD,
	OBJECT_KINDS,
};

/* What the notes on any object begin with. */
struct notes {
	struct hash_node node; /* by the object's address */
	struct list link;
	enum object_kind kind;
	struct stack *created;
};

struct cq_notes {
	struct notes notes;
	uint32_t owed; /* the completions that a flush could bring */
};

struct region_notes {
	struct notes notes;
	struct list spans;
	uint64_t pinned; /* bytes, on hardware */
};

struct queue {
	struct list work; /* oldest first */
	const struct qp *qp;
	const struct srq *srq;
	struct list *spares; /* the checker's */
	struct cq_notes *cq; /* where it is flushed to, or NULL */
};

struct srq_notes {
	struct notes notes;
	struct queue receives;
};

struct qp_notes {
	struct notes notes;
	struct queue sends, receives;
	/* Sends that a message of the peer's may have answered. Their buffers are the program's. */
	struct queue answered;
	/* Of the READs and atomics since the last fence: where they land, and what READs fetch. */
	struct intervals landings, fetches;
	/* The send queue's index after its latest signalled request, and READ or atomic. */
	uint32_t signalled_end, drawing_end;
	uint32_t fenced_end;			 /* drawing_end at the latest fence */
	struct stack *made_ready, *made_sending; /* RTR and RTS */
	bool has_compared_mtu, has_compared_depth;
	bool awaits_peer;		/* some of its sends do */
	struct kept_finding *suspicion; /* see finding.unless_ended; or NULL */
};

/* A stretch of memory that a request uses. */
struct span {
	struct interval range;
	struct intervals *set; /* that it is in, or NULL */
	struct list link;      /* on its region, if it is local */
	struct work *work;
};

/* A request in the ledger. */
struct work {
	struct list link;
	struct queue *queue;
	uint32_t index;		      /* in the engine's queue */
	const struct work_rule *rule; /* NULL for a receive */
	uint64_t wr_id;
	struct stack *posted;
	uint32_t rkey;
	bool awaits_peer; /* its rkey could not be looked up yet */
	bool has_digest;
	uint64_t digest;
	uint8_t span_count, span_room;
	struct span spans[];
};

#define FINDING_SIZE 400

struct finding {
	enum check check;
	/* Up to two calls. The first is at fault, and its repeats are folded. */
	struct call {
		const char *role; /* "posted" */
		struct stack *stack;
	} calls[2];
	bool is_note; /* it does not make the run fail */
	/* It is reported when this QP is next used, and not if the QP ends first. Or NULL. */
	struct qp_notes *unless_ended;
};

struct kept_finding {
	struct finding finding;
	char text[FINDING_SIZE];
};

struct checker {
	struct observer observer;
	struct host *host;
	struct nic *nic;
	uint32_t enabled; /* a bit for each enum check */
	struct stacks *stacks;
	struct hash_table objects;
	struct notes *recent_objects[OBJECT_KINDS]; /* where the last lookups led */
	struct list oldest_objects;
	struct intervals receive_buffers;
	struct list spare_work;
	uint64_t pinned;

	/* See report.c. */
	char *findings_files;
	struct tally_of_check {
		unsigned reported;
		uint64_t folded;
	} tallies[CHECK_COUNT];
	struct kept_finding postponed; /* its text is empty if there is none */
	struct frames postponed_frames;
};

/* NULL unless the peer is on this host, and has answered our greeting. */
static inline struct aperture *peer_aperture(const struct checker *checker, const struct qp *qp)
{
	return checker->nic->config.ops.peer_aperture(checker->nic, qp);
}

static inline bool is_enabled(const struct checker *checker, enum check check)
{
	return checker->enabled & 1U << check;
}

/* Of indexes that run freely. */
static inline bool is_before(uint32_t index, uint32_t other)
{
	return (int32_t)(index - other) < 0;
}

/* report.c */

void report_finding(struct checker *checker, const struct finding *finding, const char *format, ...)
	PRINTF_LIKE(3);
bool report_is_repeat(const struct checker *checker, const struct finding *finding);
/* Where nothing may be allocated. The caller's stack is at fault, and the next event reports it. */
void report_later(struct checker *checker, const struct finding *finding, const char *format, ...)
	PRINTF_LIKE(3);
void report_postponed(struct checker *checker);
void report_suspicion(struct checker *checker, struct qp_notes *notes);
void report_folded(struct checker *checker);

#define FINDING(...) (&(struct finding){ __VA_ARGS__ })

/* objects.c. An object has no notes if memory ran out, and then goes unchecked. */

void *find_notes(struct checker *checker, const void *object);

static inline void *notes_of_kind(struct checker *checker, enum object_kind kind,
				  const void *object)
{
	struct notes *recent = checker->recent_objects[kind];

	return likely(recent && recent->node.key.low == (uintptr_t)object) ?
		       recent :
		       find_notes(checker, object);
}

#define DEFINE_NOTES_OF(type, kind)                                                   \
	static inline struct type##_notes *notes_of_##type(struct checker *checker,   \
							   const struct type *object) \
	{                                                                             \
		return notes_of_kind(checker, kind, object);                          \
	}

DEFINE_NOTES_OF(qp, OBJECT_QP)
DEFINE_NOTES_OF(srq, OBJECT_SRQ)
DEFINE_NOTES_OF(cq, OBJECT_CQ)
DEFINE_NOTES_OF(region, OBJECT_REGION)

void object_created(struct checker *checker, const struct event *event);
void object_destroying(struct checker *checker, const struct event *event);
void report_leaks(struct checker *checker);

/* ledger.c */

/* Takes a work's fields that are not about its spans, and has room for @most of those. */
struct work *work_begin(struct checker *checker, const struct work *fields, unsigned most);
struct span *work_add_span(struct work *work, uint64_t begin, uint64_t length);
/* The memory of an SGE. NULL, with the cause, if its key refuses it; and if it has no memory. */
struct span *work_add_sge(struct checker *checker, struct work *work, const struct ibv_sge *sge,
			  enum cause *cause);
void work_move(struct work *work, struct queue *queue);
/* Ends the work whose index is before @end, or all of it. */
void queue_end_before(struct queue *queue, uint32_t end);
void queue_end_all(struct queue *queue);

void span_join(struct span *span, struct intervals *set);
void span_leave_set(struct span *span);
/* A span of the set that overlaps this memory, or NULL. */
struct span *span_find(const struct intervals *set, uint64_t begin, uint64_t end);

static inline struct work *work_at(struct list *link)
{
	return container_of(link, struct work, link);
}

/* A work in a message: "QP 0x1a4 wr_id 7". */
#define WORK_FORMAT "%s %#x wr_id %" PRIu64
#define WORK_ARGUMENTS(work)                                                              \
	(work)->queue->srq ? "SRQ" : "QP",                                                \
		(work)->queue->srq ? (work)->queue->srq->serial : (work)->queue->qp->qpn, \
		(work)->wr_id
#define SPAN_FORMAT "%" PRIu64 " bytes at %#" PRIx64
#define SPAN_ARGUMENTS(span) (span)->range.end - (span)->range.begin, (span)->range.begin

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static inline const char *work_name(const struct work *work)
{
	return work->rule ? work->rule->name : "receive";
}

/* sends.c */

void send_staged(struct checker *checker, const struct event *event);
void send_posted(struct checker *checker, const struct event *event);
void sends_polled(struct checker *checker, const struct qp *qp);
/* A message of the peer's has filled a receive. */
void sends_answered(struct checker *checker, struct qp_notes *notes);
void sends_retried(struct checker *checker, const struct event *event);
void sends_forget(struct qp_notes *notes);
/* Whether the program still has to wait for it. */
bool send_is_outstanding(const struct work *work);

/* fences.c */

/* After the work has got its local spans. Returns whether an earlier READ may yet change them. */
bool check_fence(struct checker *checker, struct qp_notes *notes, struct work *work,
		 const struct send_wqe *wqe);
void check_inline_data(struct checker *checker, const struct qp *qp, const struct ibv_send_wr *wr);

/* receives.c */

void receive_posted(struct checker *checker, const struct event *event);
void receive_ended(struct checker *checker, const struct event *event);
/* Ends the receives that the engine has taken from an SRQ. */
void srq_catch_up(struct checker *checker, const struct srq *srq);

/* keys.c */

void report_empty_sge(struct checker *checker, const struct work *work, unsigned place);
/* Of an SGE that its key has refused. False if the reason is another. */
bool check_lkey(struct checker *checker, const struct work *work, uint32_t lkey);
void check_rkey(struct checker *checker, struct qp_notes *notes, struct work *work);
/* Those that were posted before the link to the peer was up. */
void check_early_rkeys(struct checker *checker, struct qp_notes *notes);
void access_refused(struct checker *checker, const struct event *event);

/* regions.c */

void region_registered(struct checker *checker, const struct region *region,
		       struct region_notes *notes);
void region_deregistering(struct checker *checker, const struct region *region,
			  struct region_notes *notes);
void region_unmapped(struct checker *checker, const struct event *event);

/* connections.c */

void qp_changing(struct checker *checker, const struct event *event);
void qp_ending(struct checker *checker, struct qp_notes *notes);
/* Compares the QP with its peer, once that is on this host and ready. */
void meet_peer(struct checker *checker, struct qp_notes *notes);
void stale_refused(struct checker *checker, const struct event *event);
