/*
 * A socket of its own for the flow that brings nearly all the traffic. For one that is connected,
 * the kernel keeps the route, and has no filter to run and no destination to report, which saves a
 * sixth of a small message's way. It makes every other flow wait for a poller's second look, so it
 * lasts only while those are rare.
 */
#include "host/system.h"
#include "host/udp/peer.h"
#include "host/udp/sockets.h"

#include <unistd.h>

/* Each datagram of the flow adds one to its lead, and any other takes this much away. */
#define COST_OF_ANOTHER 16
#define LEAD_TO_OPEN 512

void shortcut_count(struct udp_receiver *receiver, const struct icrc_flow *flow)
{
	struct udp_shortcut *shortcut = &receiver->link->shortcut;

	if (likely(icrc_flow_equal(flow, &shortcut->flow)))
		shortcut->lead = MIN(shortcut->lead + 1, LEAD_TO_OPEN);
	else if (shortcut->lead > COST_OF_ANOTHER || shortcut->receiver)
		shortcut->lead -= MIN(shortcut->lead, COST_OF_ANOTHER);
	else if (!gid_is_multicast(&flow->destination))
		*shortcut = (struct udp_shortcut){ *flow, .shared = receiver };
}

void shortcut_note_stray(struct udp_link *link, const struct icrc_flow *flow)
{
	link->shortcut.has_strays |= icrc_flow_equal(flow, &link->shortcut.flow);
}

static COLD void open_shortcut(struct udp_link *link)
{
	UNDISTURBED_SCOPE;
	struct udp_shortcut *shortcut = &link->shortcut;
	int fd = socket_open_beside(shortcut->shared->watch.fd, &shortcut->flow);
	struct refusal why;

	if (fd < 0 || udp_add_receiver(link, fd, &shortcut->flow.destination, &why)) {
		if (fd >= 0)
			close(fd);
		shortcut->lead = 0;
		return;
	}
	shortcut->receiver = link->receivers[link->receiver_count - 1];
	shortcut->receiver->predecessor = shortcut->shared;
	if (!socket_take_flow(fd, &shortcut->flow))
		udp_detach(link, fd);
}

/* In two steps, so that nothing is lost: the socket stays until the shared one has emptied it. */
static COLD void close_shortcut(struct udp_link *link)
{
	UNDISTURBED_SCOPE;
	struct udp_shortcut *shortcut = &link->shortcut;

	if (!shortcut->is_closing) {
		socket_return_flow(shortcut->receiver->watch.fd, &shortcut->flow);
		shortcut->receiver->predecessor = NULL;
		shortcut->shared->predecessor = shortcut->receiver;
		shortcut->is_closing = true;
	} else if (!shortcut->shared->predecessor) {
		udp_detach(link, shortcut->receiver->watch.fd);
	}
}

void shortcut_review(struct udp_link *link)
{
	const struct udp_shortcut *shortcut = &link->shortcut;

	if (!shortcut->receiver) {
		if (unlikely(shortcut->lead == LEAD_TO_OPEN && !shortcut->has_strays))
			open_shortcut(link);
	} else if (unlikely(!shortcut->lead || shortcut->has_strays || shortcut->is_closing)) {
		close_shortcut(link);
	}
}

void shortcut_forget(struct udp_link *link, const struct udp_receiver *leaving)
{
	struct udp_receiver *own = link->shortcut.receiver;

	if (leaving != own && leaving != link->shortcut.shared)
		return;
	link->shortcut.shared->predecessor = NULL;
	link->shortcut = (struct udp_shortcut){ 0 };
	if (own && own != leaving)
		udp_detach(link, own->watch.fd);
}
