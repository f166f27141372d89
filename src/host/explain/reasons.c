/* Causes that lie in this process, with their keys, sizes and distances. */
#include "host/explain/parts.h"
#include "nic/key.h"
#include "nic/responder.h"

#include <byteswap.h>

static const char *key_name(const struct access_report *access)
{
	return access->is_remote ? "rkey" : "lkey";
}

static void say_region(struct sentence *sentence, const struct qp *qp,
		       const struct access_report *access)
{
	const struct key_entry *entry = key_entry_at(qp->nic->config.aperture, access->key);

	say(sentence, "%s %s %#x (%#" PRIx64 ", %" PRIu64 " bytes)",
	    entry && entry->window ? "window" : "region", key_name(access), access->key,
	    access->region_address, access->region_length);
}

static const char *bytes(uint64_t count)
{
	return count == 1 ? "byte" : "bytes";
}

/* Sums could overflow here, and differences cannot. */
static void say_distance(struct sentence *sentence, const struct access_report *access)
{
	const char *subject = access->is_remote ? "it" : "the buffer";
	uint64_t before = access->region_address - access->address, offset = -before;
	uint64_t past = access->length - (access->region_length - offset);

	if (access->address < access->region_address && before < access->length)
		say(sentence, "%s starts %" PRIu64 " %s before ", subject, before, bytes(before));
	else if (access->address >= access->region_address && offset <= access->region_length)
		say(sentence, "%s ends %" PRIu64 " %s past ", subject, past, bytes(past));
	else
		say(sentence, "%s (%#" PRIx64 ", %" PRIu64 " %s) lies wholly outside ", subject,
		    access->address, access->length, bytes(access->length));
}

static bool is_in_service(const struct key_entry *entry)
{
	return entry && entry->kind >= KEY_ORDINARY;
}

/* A freed entry keeps its keys until it is used again, which is late. */
static void say_unknown_key(struct sentence *sentence, const struct qp *qp,
			    const struct access_report *access)
{
	struct aperture *aperture = qp->nic->config.aperture;
	const struct key_entry *entry = key_entry_at(aperture, access->key);
	const struct key_entry *swapped = key_entry_at(aperture, bswap_32(access->key));
	bool is_either = entry && (entry->lkey == access->key || entry->rkey == access->key);

	say(sentence, "%s %#x ", key_name(access), access->key);
	if (is_either && entry->kind == KEY_FREE)
		say(sentence, "names a %s",
		    entry->window ? "window that was deallocated" : "region that was deregistered");
	else if (is_either && entry->kind == KEY_UNBOUND_WINDOW)
		say(sentence, "names a window that is not bound");
	else if (is_in_service(entry) && entry->window)
		say(sentence, "is not the current rkey %#x of its window", entry->rkey);
	else if (is_either && access->is_remote)
		say(sentence, "is the lkey of the region whose rkey is %#x", entry->rkey);
	else if (is_either)
		say(sentence, "is the rkey of the region whose lkey is %#x", entry->lkey);
	else if (is_in_service(swapped) && swapped->rkey == bswap_32(access->key))
		say(sentence, "is in the wrong byte order for the key %#x", swapped->rkey);
	else
		say(sentence, "names no region%s", access->is_remote ? " or window" : "");
}

static void say_access(struct sentence *sentence, const struct qp *qp, enum cause cause,
		       const struct access_report *access)
{
	if (cause == CAUSE_KEY_UNKNOWN) {
		say_unknown_key(sentence, qp, access);
		return;
	}
	/* An invalidation has a key and no range. */
	if (!access->region_address && !access->region_length) {
		say(sentence, "%s: %s %#x", cause_text(cause), key_name(access), access->key);
		return;
	}
	if (cause == CAUSE_KEY_BOUNDS)
		say_distance(sentence, access);
	else if (cause == CAUSE_KEY_RIGHTS)
		say(sentence, "%s is missing from ", right_name(access->missing_rights));
	else if (cause == CAUSE_KEY_DOMAIN)
		say(sentence, "QP %#x is not in the protection domain of ", qp->qpn);
	else if (cause == CAUSE_KEY_OTHER_QP)
		say(sentence, "a QP other than %#x has bound the type 2 ", qp->qpn);
	else
		say(sentence, "the memory was unmapped while it was registered as ");
	say_region(sentence, qp, access);
}

void say_cause(struct sentence *sentence, const struct qp *qp, enum cause cause,
	       const struct access_report *access, uint32_t bytes_landed)
{
	if (cause_has_access_report(cause))
		say_access(sentence, qp, cause, access);
	else if (cause_is_memory_failure(cause))
		say(sentence, "%s after %u bytes of the message", cause_text(cause), bytes_landed);
	else
		say(sentence, "%s", cause_text(cause));
}

/* A fault rule can hide a receive that is there. */
static void say_no_receive(struct sentence *sentence, const struct qp *qp)
{
	const struct receive_queue *queue = qp->srq ? &qp->srq->queue : &qp->rq;

	if (qp->domain)
		say(sentence, "no receive is posted to the XRC SRQ behind");
	else if (queue->posted != queue->taken)
		say(sentence, "a fault rule hides the receives of");
	else if (!queue->posted)
		say(sentence, "no receive has yet been posted to%s", qp->srq ? " the SRQ of" : "");
	else
		say(sentence, "messages have used up the %u %s posted to%s", queue->posted,
		    queue->posted == 1 ? "receive" : "receives", qp->srq ? " the SRQ of" : "");
	say(sentence, " QP %#x", qp->qpn);
}

void say_refusal(struct sentence *sentence, const struct qp *qp, enum cause cause,
		 const struct packet_header *request, const struct access_report *access)
{
	const struct receive_wqe *receive = qp->responder.receive;

	switch (cause) {
	case CAUSE_NO_RECEIVE:
		return say_no_receive(sentence, qp);
	case CAUSE_PAGE_ABSENT:
		return say(sentence,
			   "an absent page, under page-fault=rnr, draws RNR NAKs from QP %#x",
			   qp->qpn);
	case CAUSE_RECEIVE_TOO_SHORT:
		return say(sentence,
			   "there is room for only %u bytes in receive wr_id %" PRIu64 " of QP %#x",
			   receive->capacity, receive->wr_id, qp->qpn);
	case CAUSE_OPERATION_DISABLED:
		return say(sentence, "%s is missing from the qp_access_flags of QP %#x",
			   right_name(needed_rights[request->operation]), qp->qpn);
	case CAUSE_PACKET_LENGTH:
		return say(sentence, "path_mtu is %u at QP %#x", 1U << qp->mtu_shift, qp->qpn);
	case CAUSE_TOO_MANY_READS:
		return say(sentence, "max_dest_rd_atomic is only %u at QP %#x",
			   qp->attr.max_dest_rd_atomic, qp->qpn);
	case CAUSE_ATOMIC_MISALIGNED:
		return say(sentence, "an atomic needs 8 aligned bytes, unlike those at %#" PRIx64,
			   request->address);
	case CAUSE_SRQ_UNKNOWN:
		return say(sentence, "SRQ %#x is not in the XRC domain of QP %#x",
			   request->srq_number, qp->qpn);
	case CAUSE_WRONG_QKEY:
		return say(sentence, "its Q_Key is %#x, and this QP's is %#x", request->qkey,
			   qp->attr.qkey);
	default:
		if (receive && cause_has_access_report(cause) && !access->is_remote)
			say(sentence, "in receive wr_id %" PRIu64 ", ", receive->wr_id);
		return say_cause(sentence, qp, cause, access, access->landed);
	}
}

void say_what_arrived(struct sentence *sentence, const struct qp *qp, enum cause cause,
		      const struct packet_header *request)
{
	if (cause == CAUSE_PACKET_LENGTH)
		say(sentence, ", and a packet of %u bytes arrived",
		    packet_count(request) > 1 ? 1U << request->mtu_shift : request->length);
	else if (cause == CAUSE_RECEIVE_TOO_SHORT && qp->transport == TRANSPORT_UD)
		say(sentence, ", and the datagram needs %u: %d for the GRH and %u of data",
		    GRH_SIZE + request->length, GRH_SIZE, request->length);
	else if (cause == CAUSE_RECEIVE_TOO_SHORT)
		say(sentence, ", and the message has %s%u",
		    request->flags & PACKET_LAST ? "" : "more than ",
		    qp->responder.received + request->length);
}
