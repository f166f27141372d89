#include "host/explain/parts.h"

static void explain_stale_guard(struct nic *nic, const struct event *event)
{
	struct sentence symptom = { 0 };

	say(&symptom, "QP %#x: stale guard: %s", event->qp->qpn, cause_text(event->cause));
	report(event->qp, &symptom, NULL);
}

static void (*const handlers[EVENT_KINDS])(struct nic *nic, const struct event *event) = {
	[EVENT_SEND_FAILED] = explain_failed_send,
	[EVENT_RECEIVE_FAILED] = explain_failed_responder,
	[EVENT_QP_FAILED] = explain_failed_responder,
	[EVENT_REFUSING] = announce_refusal,
	[EVENT_RNR_NAK_SENT] = announce_unreadiness,
	[EVENT_DROPPED] = explain_drop,
	[EVENT_UNROUTABLE] = explain_unroutable,
	[EVENT_RNR_NAK_RECEIVED] = explain_wait,
	[EVENT_DELAYED] = explain_wait,
	[EVENT_UNANSWERED] = explain_wait,
	[EVENT_STALE_REFUSED] = explain_stale_guard,
	[EVENT_HELD_BACK] = explain_stale_guard,
};

static void explain(struct observer *observer, struct nic *nic, const struct event *event)
{
	handlers[event->kind](nic, event);
}

void explain_start(struct host *host)
{
	static struct observer explainer = { .observe = explain };

	for (unsigned kind = 0; kind < EVENT_KINDS; kind++)
		explainer.events |= handlers[kind] ? EVENT_BIT(kind) : 0;
	host_add_observer(host, &explainer);
}
