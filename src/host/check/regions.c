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
	return roundup(key->memory % page + key->length, page);
}

void region_registered(struct checker *checker, const struct region *region,
		       struct region_notes *notes)
{
	UNDISTURBED_SCOPE;
	struct rlimit limit;

	list_init(&notes->spans);
	notes->pinned = bytes_to_pin(region);
	checker->pinned += notes->pinned;
	if (!notes->pinned || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    checker->pinned <= limit.rlim_cur)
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

/* Takes the spans in a range off the region. Returns the oldest that is outstanding, or NULL. */
static const struct span *drop_spans(struct region_notes *notes, uint64_t begin, uint64_t end,
				     bool keeps_receives, unsigned *count)
{
	const struct span *oldest = NULL;

	*count = 0;
	list_for_each(link, &notes->spans) {
		struct span *span = container_of(link, struct span, link);

		if (!intervals_overlap(span->range.begin, span->range.end, begin, end) ||
		    (keeps_receives && !span->work->rule))
			continue;
		if (is_outstanding(span->work) && !(*count)++)
			oldest = span;
		span->work->has_digest = false;
		span_leave_set(span);
		list_remove(link);
	}
	return oldest;
}

#define USER_FORMAT \
	"%u buffer%s in use; the oldest is of the %s of " WORK_FORMAT " (" SPAN_FORMAT ")"
#define USER_ARGUMENTS(span, count)                                                            \
	count, (count) == 1 ? "" : "s", work_name((span)->work), WORK_ARGUMENTS((span)->work), \
		SPAN_ARGUMENTS(span)

void region_deregistering(struct checker *checker, const struct region *region,
			  struct region_notes *notes)
{
	unsigned count;
	const struct span *span = drop_spans(notes, 0, UINT64_MAX, false, &count);

	checker->pinned -= notes->pinned;
	if (span)
		report_finding(checker,
			       FINDING(CHECK_DEREGISTERED,
				       { { "deregistered", stack_here(checker->stacks) },
					 { "the request was posted", span->work->posted } }),
			       "the region of lkey %#x is deregistered with " USER_FORMAT
			       ". Poll for its completion, or stop the QP, first",
			       region->key->lkey, USER_ARGUMENTS(span, count));
}

/*
 * The caller may be an allocator, under its own lock. An on-demand receive needs no pages until its
 * message comes.
 */
void region_unmapped(struct checker *checker, const struct event *event)
{
	const struct access_report *lost = event->access;
	struct region_notes *notes = notes_of(checker, event->region);
	unsigned count;
	const struct span *span =
		notes ? drop_spans(notes, lost->address, lost->address + lost->length,
				   event->region->pages, &count) :
			NULL;

	if (span)
		report_later(
			checker,
			FINDING(CHECK_UNMAPPED,
				{ { "unmapped" },
				  { "the request was posted", span->work->posted } }),
			"memory of the region of lkey %#x is unmapped or freed with " USER_FORMAT
			". Hardware goes on with the old pages, which the program no longer has",
			event->region->key->lkey, USER_ARGUMENTS(span, count));
}
