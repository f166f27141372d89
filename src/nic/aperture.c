#include "nic/key.h"

/* The table is at most half full, so that QP numbers are reused late. */
static uint32_t qp_slots(const struct nic_limits *limits)
{
	return round_up(2 * limits->max_qp, QPN_BLOCK_SIZE);
}

size_t aperture_size(const struct nic_limits *limits)
{
	return sizeof(struct aperture) + qp_slots(limits) * sizeof(struct responder_view) +
	       limits->max_mr * sizeof(struct key_entry);
}

void aperture_init(struct aperture *aperture, const struct nic_limits *limits)
{
	aperture->qp_slots = qp_slots(limits);
	aperture->key_slots = limits->max_mr;
}

struct responder_view *aperture_view(struct aperture *aperture, uint32_t qpn)
{
	uint32_t slot = aperture_qp_slot(aperture, qpn);

	return slot < aperture->qp_slots ? &aperture->views[slot] : NULL;
}

/* What is read here may be changing. The sequence and the serial tell afterwards if it was. */
bool aperture_admit(struct aperture *aperture, uint32_t source_qpn,
		    const struct packet_header *request, struct admission *admission)
{
	struct responder_view *view = aperture_view(aperture, request->dest_qpn);
	const struct key_entry *key = key_entry_at(aperture, request->rkey);

	if (!view || !key)
		return false;

	uint64_t sequence = view->sequence;
	uint32_t key_serial = key->direct_serial;
	struct access access = {
		.key = request->rkey,
		.pd = view->pd,
		.rights = request->operation == OP_READ ? IBV_ACCESS_REMOTE_READ :
							  IBV_ACCESS_REMOTE_WRITE,
		.address = request->address,
		.length = request->total_length,
	};

	if (sequence_psn(sequence) != request->psn || !(view->gate & access.rights) ||
	    view->peer_qpn != source_qpn || view->mtu_shift != request->mtu_shift || !key_serial ||
	    key_check(key, &access) != CAUSE_NONE)
		return false;

	struct direct_traffic *traffic = &aperture->traffic[view->port % NIC_MAX_PORTS];

	*admission = (struct admission){
		.tally = request->operation == OP_READ ? &traffic->read : &traffic->written,
		.view = view,
		.key = key,
		.sequence = sequence,
		.restarts = view->restarts,
		.key_serial = key_serial,
		.memory = key_translate(key, request->address),
	};
	return true;
}

bool aperture_still_admits(const struct admission *admission)
{
	return admission->view->sequence == admission->sequence &&
	       admission->key->direct_serial == admission->key_serial;
}

/*
 * The owner may have seen the data, and acted on it, long before we get here. Its sequence still
 * has to count the request, unless it has been restarted for another connection.
 */
void aperture_commit(const struct admission *admission, uint32_t packets, uint32_t bytes)
{
	struct responder_view *view = admission->view;
	uint64_t seen = admission->sequence;

	while (!atomic_compare_exchange_strong(&view->sequence, &seen,
					       sequence_advance(seen, packets, 1))) {
		if (view->restarts != admission->restarts)
			break;
	}
	atomic_fetch_add_explicit(&admission->tally->packets, packets, memory_order_relaxed);
	atomic_fetch_add_explicit(&admission->tally->bytes, bytes, memory_order_relaxed);
}

bool aperture_is_busy(struct aperture *aperture, uint32_t qpn)
{
	const struct responder_view *view = aperture_view(aperture, qpn);

	return view && view->is_busy;
}

bool aperture_has_moved_on(struct aperture *aperture, uint32_t qpn, uint16_t incarnation)
{
	const struct responder_view *view = aperture_view(aperture, qpn);

	return view && view->incarnation != incarnation;
}
