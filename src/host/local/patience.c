/*
 * In a conversation, where each side answers the other, the ACK of a request rides on its answer.
 * So for a moment after sending one, a polling program does not go looking for that ACK, which is
 * what delayed ACKs are to TCP, seen from the other end. It saves two cache misses a round trip.
 * And a program that waits for its WRITE's completion is still polling when the answer comes, so
 * the answer can take the channel, which is several times faster than the direct path.
 *
 * Hardware takes about as long to complete a send.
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

/* The clock is slower than a poll. It is read at the first in case polls are rare, and then seldom.
 */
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
