/*
 * A sixth of a small message's way is the kernel finding a route and making a buffer. In a
 * conversation each send is like the last, so a poller has that done while it waits for the answer:
 * an empty send with MSG_MORE opens a datagram, which the real send fills and closes.
 */
#include "host/udp/peer.h"

#include <sys/syscall.h>
#include <unistd.h>

#define REPEATS_TO_PRIME 16
/* A packet, and the ACK that rides behind it. */
#define LONGEST_PRIMED_RUN 2
/* The open datagram keeps its route, which must not grow old. */
#define POLLS_UNTIL_STALE 4096

/* Its packets are cut at a size that was fixed when the datagram was opened. */
static bool is_expected(const struct udp_primer *primer, const struct udp_peer *peer,
			const struct run *run)
{
	return peer == primer->peer && peer->traffic_class == primer->traffic_class &&
	       run->count <= LONGEST_PRIMED_RUN &&
	       (run->count == 1 ? run->size <= primer->segment_size :
				  run->segment_size == primer->segment_size);
}

/* No call discards an open datagram, but one that would make it too long does. */
void primer_cancel(struct udp_link *link)
{
	static char too_much[UINT16_MAX];
	struct udp_primer *primer = &link->primer;
	int saved = errno;

	if (primer->is_primed)
		syscall(SYS_sendto, primer->peer->sender->fd, too_much, sizeof(too_much),
			MSG_DONTWAIT, NULL, 0);
	*primer = (struct udp_primer){ 0 };
	errno = saved;
}

bool primer_send(struct udp_batch *batch, const struct run *run)
{
	struct udp_peer *peer = batch->peer;
	struct udp_primer *primer = &peer->link->primer;

	if (!is_expected(primer, peer, run) || peer->lacks_gso) {
		primer_cancel(peer->link);
		*primer = (struct udp_primer){ peer, run->segment_size, peer->traffic_class };
		return false;
	}
	primer->repeats = MIN(primer->repeats + 1, REPEATS_TO_PRIME);
	primer->is_due = primer->repeats == REPEATS_TO_PRIME;
	if (!primer->is_primed)
		return false;
	if (unlikely(syscall(SYS_sendto, peer->sender->fd, batch->bytes + run->offset,
			     (size_t)run->size, MSG_DONTWAIT, NULL, 0) < 0)) {
		primer_cancel(peer->link);
		return false;
	}
	primer->is_primed = false;
	return true;
}

void primer_use_pause(struct udp_link *link)
{
	struct udp_primer *primer = &link->primer;

	if (primer->is_primed && unlikely(link->polls - primer->primed_in_poll > POLLS_UNTIL_STALE))
		primer_cancel(link);
	if (!primer->is_due)
		return;
	primer->is_due = false;
	primer->is_primed = batch_open_datagram(primer->peer, primer->segment_size);
	primer->primed_in_poll = link->polls;
}
