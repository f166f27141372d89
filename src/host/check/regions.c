/* Regions that go too early, and regions that hardware would not have pinned. */
#include "host/check/checker.h"
#include "host/system.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel's PROC_USER_INIT_INO. */
#define FIRST_USER_NAMESPACE 0xeffffffdU

/* The root of any other user namespace has the capability in name only. */
static bool may_lock_without_limit(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	struct stat namespace;

	return !syscall(SYS_capget, &header, sets) && (sets[0].effective & 1U << CAP_IPC_LOCK) &&
	       (stat("/proc/self/ns/user", &namespace) || namespace.st_ino == FIRST_USER_NAMESPACE);
}

/* The kernel counts a page again for each region that has it. */
static uint64_t bytes_to_pin(const struct region *region)
{
	const struct key_entry *key = region->key;
	uint64_t page = (uint64_t)getpagesize();

	if (region->pages || region->is_null || region->device || !key->length)
		return 0;
	return round_up(key->memory % page + key->length, page);
}

void region_registered(struct checker *checker, const struct region *region,
		       struct region_notes *notes)
{
	UNDISTURBED_SCOPE;
	struct rlimit limit;

	list_init(&notes->spans);
	notes->pinned = bytes_to_pin(region);
	checker->pinned += notes->pinned;
	/* Only the registration that crosses the limit is at fault. */
	if (getrlimit(RLIMIT_MEMLOCK, &limit) || checker->pinned <= limit.rlim_cur ||
	    checker->pinned - notes->pinned > limit.rlim_cur)
		return;

	bool is_exempt = may_lock_without_limit();

	report_finding(
		checker,
		FINDING(CHECK_MEMLOCK, { { "registered", notes->notes.created } }, is_exempt),
		"this region of %" PRIu64 " KiB brings the registered memory to %" PRIu64
		" KiB, and `ulimit -l` is %" PRIu64 ". On hardware ibv_reg_mr() %s",
		notes->pinned >> 10, checker->pinned >> 10, (uint64_t)limit.rlim_cur >> 10,
		is_exempt ? "succeeds only because this process has CAP_IPC_LOCK" :
			    "fails with ENOMEM");
}

/* A receive in an SRQ that no QP takes from is out of any message's reach. */
static bool is_outstanding(const struct work *work)
{
	const struct srq *srq = work->queue->srq;

	if (work->rule)
		return send_is_outstanding(work);
	return !srq || (!srq->has_failed && (srq->domain || !list_is_empty(&srq->qps)));
}

/*
 * A datagram may be lost in any case, so it does no harm to take the receive buffers from a UD QP
 * that is about to be destroyed, as UCX does.
 */
static struct qp_notes *excuse_for(const struct work *work)
{
	struct queue *queue = work->queue;

	return !work->rule && !queue->srq && queue->qp->transport == TRANSPORT_UD ?
		       container_of(queue, struct qp_notes, receives) :
		       NULL;
}

/* The outstanding spans that have lost their memory. */
struct victims {
	unsigned count;
	const struct span *first; /* of those without an excuse, if there are any */
};

static struct victims drop_spans(struct region_notes *notes, uint64_t begin, uint64_t end,
				 bool keeps_receives)
{
	struct victims victims = { 0 };

	list_for_each(link, &notes->spans) {
		struct span *span = container_of(link, struct span, link);

		if (!intervals_overlap(span->range.begin, span->range.end, begin, end) ||
		    (keeps_receives && !span->work->rule))
			continue;
		if (is_outstanding(span->work)) {
			victims.count++;
			if (!victims.first ||
			    (excuse_for(victims.first->work) && !excuse_for(span->work)))
				victims.first = span;
		}
		span->work->has_digest = false;
		span_leave_set(span);
		list_remove(link);
	}
	return victims;
}

#define VICTIMS_FORMAT "%u buffer%s in use, such as for the %s of " WORK_FORMAT " (" SPAN_FORMAT ")"
#define VICTIMS_ARGUMENTS(victims)                                                  \
	(victims).count, plural((victims).count), work_name((victims).first->work), \
		WORK_ARGUMENTS((victims).first->work), SPAN_ARGUMENTS((victims).first)

void region_deregistering(struct checker *checker, const struct region *region,
			  struct region_notes *notes)
{
	struct victims victims = drop_spans(notes, 0, UINT64_MAX, false);

	checker->pinned -= notes->pinned;
	if (!victims.first)
		return;

	struct finding finding = {
		CHECK_DEREGISTERED,
		{ { "deregistered", stack_here(checker->stacks) },
		  { "the request was posted", victims.first->work->posted } },
		.unless_ended = excuse_for(victims.first->work),
	};

	report_finding(checker, &finding,
		       "the region of lkey %#x is deregistered with " VICTIMS_FORMAT
		       ". Poll for the completion, or stop the QP, first",
		       region->key->lkey, VICTIMS_ARGUMENTS(victims));
}

/*
 * The caller may be an allocator, under its own lock. An on-demand receive needs no pages until its
 * message comes.
 */
void region_unmapped(struct checker *checker, const struct event *event)
{
	const struct access_report *lost = event->access;
	struct region_notes *notes = notes_of_region(checker, event->region);
	struct victims victims = { 0 };

	if (notes)
		victims = drop_spans(notes, lost->address, lost->address + lost->length,
				     event->region->pages);
	if (!victims.first)
		return;

	struct finding finding = {
		CHECK_UNMAPPED,
		{ { "unmapped" }, { "the request was posted", victims.first->work->posted } },
		.unless_ended = excuse_for(victims.first->work),
	};

	report_later(checker, &finding,
		     "memory of the region of lkey %#x is unmapped or freed with " VICTIMS_FORMAT
		     ". Hardware goes on with the old pages, which the program no longer has",
		     event->region->key->lkey, VICTIMS_ARGUMENTS(victims));
}
