/*
 * A NAK has room for a code, and silence for nothing. So a QP puts its reason in its home before
 * the NAK leaves, where the requester finds it. QPs share the places; a notice that is gone, or
 * half written by a process that has stopped there, costs the reader only detail.
 */
#include "host/explain/parts.h"

void notice_post(const struct qp *qp, enum cause cause, const struct sentence *reason)
{
	struct notice *notice = &host_of(qp->nic)->link.home->notices[qp->qpn % NOTICES];
	size_t length = strnlen(reason->text, sizeof(notice->text) - 1);

	/* Its reader may be at it, as with each RNR NAK of a series. */
	if (notice->qpn == qp->qpn && notice->cause == cause &&
	    !strncmp(notice->text, reason->text, sizeof(notice->text) - 1))
		return;
	notice->version++;
	atomic_thread_fence(memory_order_release);
	notice->qpn = qp->qpn;
	notice->cause = cause;
	memcpy(notice->text, reason->text, length);
	notice->text[length] = '\0';
	notice->version++;
}

enum cause notice_read(const struct qp_owner *owner, uint32_t qpn, struct sentence *sentence)
{
	if (!owner->home)
		return CAUSE_NONE;

	const struct notice *shared = &owner->home->notices[qpn % NOTICES];
	uint32_t version = shared->version;
	struct notice notice;

	memcpy(&notice, shared, sizeof(notice));
	atomic_thread_fence(memory_order_acquire);
	if (version % 2 || shared->version != version || notice.qpn != qpn ||
	    notice.cause >= CAUSE_COUNT)
		return CAUSE_NONE;
	say(sentence, "%.*s", (int)sizeof(notice.text), notice.text);
	return notice.cause;
}
