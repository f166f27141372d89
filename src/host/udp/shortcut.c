/*
 * A socket of its own for the flow that brings nearly all the traffic. For one that is connected,
 * the kernel keeps the route, and has no filter to run and no destination to report, which saves a
 * sixth of a small message's way. It makes every other flow wait for a poller's second look, so it
 * lasts only while those are rare.
 */
#include "host/udp/peer.h"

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
	else if (!receiver->shared && !gid_is_multicast(&flow->destination))
		*shortcut = (struct udp_shortcut){ *flow, .shared = receiver };
}

void shortcut_note_stray(struct udp_link *link, const struct icrc_flow *flow)
{
	link->shortcut.has_strays |= icrc_flow_equal(flow, &link->shortcut.flow);
}

/* What is read on the way must not change the choice. */
static COLD void open_shortcut(struct udp_shortcut *shortcut)
{
	struct udp_shortcut chosen = *shortcut;

	chosen.receiver = flow_take(chosen.shared, &chosen.flow);
	if (chosen.receiver)
		*shortcut = chosen;
	else
		shortcut->lead = 0;
}

void shortcut_review(struct udp_link *link)
{
	struct udp_shortcut *shortcut = &link->shortcut;

	if (shortcut->receiver) {
		if (unlikely(!shortcut->lead))
			flow_give_up(link, &shortcut->flow);
	} else if (unlikely(shortcut->lead == LEAD_TO_OPEN && !shortcut->has_strays)) {
		open_shortcut(shortcut);
	}
}

void shortcut_forget(struct udp_link *link, const struct udp_receiver *receiver)
{
	struct udp_shortcut *shortcut = &link->shortcut;

	if (receiver == shortcut->shared || icrc_flow_equal(&receiver->flow, &shortcut->flow))
		*shortcut = (struct udp_shortcut){ 0 };
}
