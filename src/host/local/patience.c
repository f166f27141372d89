/*
 * In a conversation of WRITEs, each side waits for its completion and then spins on memory, where
 * only the direct path can reach it. So for a moment after sending one, a polling program does not
 * go looking for the ACK, and lets it ride on the answer: delayed ACKs, seen from the other end. It
 * is then still polling when the answer comes, and that can take the channel, which is several
 * times faster.
 *
 * Hardware takes about as long to complete a WRITE.
 */
#include "host/local/peer.h"
#include "nic/responder.h"

void patience_consider(struct local_link *link, struct peer *peer, struct qp *qp, uint64_t patience)
{
	uint32_t heard = sequence_psn(responder_sequence(qp));

	if (heard == qp->link.heard_psn)
		return;
	qp->link.heard_psn = heard;
	if (link->may_be_patient) {
		link->patient_with = peer;
		link->patient_until = host_now() + patience;
		link->patient_polls = 0;
	}
}

/* The clock is slower than a poll. It is read at the first, in case they are rare, then seldom. */
void patience_tick(struct local_link *link)
{
	unsigned polls = link->patient_polls++;

	if (polls % 8 == 0 && host_now() >= link->patient_until)
		local_end_patience(link);
}

void local_end_patience(struct local_link *link)
{
	link->patient_with = NULL;
}
