/*
 * Messages that vanish with no error at either end, as on UD and UC. What comes of an ordinary
 * shutdown or of loss on the way is left out.
 */
#include "host/explain/parts.h"
#include "wire/ip_address.h"

static void explain_unknown_qp(struct nic *nic, const struct packet_header *datagram)
{
	static uint32_t last_qpn;
	const struct responder_view *view = aperture_view(nic->config.aperture, datagram->dest_qpn);
	struct sentence symptom = { 0 }, reason = { 0 };

	if (datagram->transport != TRANSPORT_UD || !view || view->incarnation ||
	    datagram->dest_qpn == last_qpn)
		return;
	last_qpn = datagram->dest_qpn;
	say(&symptom, "dropped a datagram from QP %#x", datagram->source_qpn);
	say(&reason, "it is for QP %#x, which this process has never had", datagram->dest_qpn);
	report(NULL, &symptom, &reason);
}

/* The requester, on another host, sees only status 12. */
static void explain_wrong_source(const struct qp *qp, const struct path *path)
{
	struct sentence symptom = { 0 }, reason = { 0 };

	if (qp->responder.is_established || !is_news(qp, CAUSE_WRONG_SOURCE))
		return;
	say(&symptom, "QP %#x dropped a packet from %s to %s", qp->qpn,
	    gid_text(&path->source).text, gid_text(&path->destination).text);
	say(&reason,
	    "its ah_attr takes them only from %s to %s; compare the GID indexes of the two ends",
	    gid_text(&qp->path.destination).text, gid_text(&qp->path.source).text);
	report(qp, &symptom, &reason);
}

static bool is_a_mistake(const struct qp *qp, enum cause cause, const struct packet_header *header)
{
	if (transport_is_reliable(header->transport))
		return false;
	if (cause == CAUSE_QP_NOT_READY)
		return qp->state < IBV_QPS_RTR && !qp->was_connected;
	return cause != CAUSE_OUT_OF_SEQUENCE && cause != CAUSE_OPCODE_ORDER;
}

void explain_drop(struct nic *nic, const struct event *event)
{
	const struct packet_header *header = event->header;
	const struct qp *qp = event->qp;

	if (!header)
		return;
	if (!qp)
		return explain_unknown_qp(nic, header);
	if (event->cause == CAUSE_WRONG_SOURCE)
		return explain_wrong_source(qp, event->path);
	if (!is_a_mistake(qp, event->cause, header) || !is_news(qp, event->cause))
		return;

	struct sentence symptom = { 0 }, reason = { 0 };

	say(&symptom, "QP %#x dropped ", qp->qpn);
	say_request(&symptom, qp, header, event->path);
	if (event->cause == CAUSE_QP_NOT_READY)
		say(&reason, "this QP is in %s, and takes nothing before RTR",
		    qp_state_name(qp->state));
	else if (event->cause == CAUSE_WRONG_TRANSPORT)
		say(&reason, "this QP is of type %s, not %s", transport_name(qp->transport),
		    transport_name(header->transport));
	else
		say_refusal(&reason, qp, event->cause, header, &qp->nic->failed_access);
	say_what_arrived(&reason, qp, event->cause, header);
	report(qp, &symptom, &reason);
}

void explain_unroutable(struct nic *nic, const struct event *event)
{
	const struct qp *qp = event->qp;
	uint32_t qpn = event->header->dest_qpn;

	if (transport_is_reliable(qp->transport) ||
	    (event->path->is_local &&
	     owner_of(&host_of(nic)->link, qpn).fate == OWNER_HAS_CLOSED) ||
	    !is_news(qp, CAUSE_QP_UNKNOWN))
		return;

	struct sentence symptom = { 0 }, reason = { 0 };

	say(&symptom, "QP %#x sent a %s that completes, but reaches nobody", qp->qpn,
	    qp->transport == TRANSPORT_UD ? "datagram" : "message");
	say_no_route(&reason, nic, qpn, event->path);
	report(qp, &symptom, &reason);
}
