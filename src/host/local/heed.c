/*
 * A poll must not cost more for each peer that is silent. So their channels are marked as ignored,
 * and a sender that sees the mark knocks at our home, which each poll looks at.
 *
 * Senders do not fence between writing and looking for the mark. So we go on polling a marked
 * channel until the next review, by when all that was written without a knock is there to see.
 */
#include "host/local/peer.h"

#define REVIEW_INTERVAL (5 * MILLISECOND)
/* To poll this many costs less than a knock does. */
#define ALWAYS_HEEDED 2

/* Changes with whatever is taken from the channel. */
static uint64_t news_taken(const struct inbound *in)
{
	return in->slots + in->last_ack;
}

static bool is_silent(const struct peer *peer)
{
	return news_taken(&peer->in) == peer->in.news_when_reviewed && !peer_has_news(peer);
}

static void mark(struct inbound *in, bool is_ignored)
{
	if (in->is_ignored != is_ignored)
		in->channel->is_ignored = in->is_ignored = is_ignored;
}

void heed(struct local_link *link, struct peer *peer)
{
	if (!peer->in.channel)
		return;
	mark(&peer->in, false);
	if (!list_is_linked(&peer->heeded_link))
		list_append(&link->heeded, &peer->heeded_link);
}

COLD void heed_knock(struct local_link *link)
{
	/* Sequentially consistent: what we do not find now will knock again. */
	link->home->knocks &= ~link->lanes;
	for_each_driven_rail(peer, link) {
		if (peer->in.is_ignored && !is_silent(peer))
			heed(link, peer);
	}
}

void local_review(struct local_link *link, uint64_t now)
{
	unsigned heeded = 0;

	if (now < link->next_review)
		return;
	link->next_review = now + REVIEW_INTERVAL;
	list_for_each(node, &link->heeded) {
		struct peer *peer = container_of(node, struct peer, heeded_link);
		bool is_dull = ++heeded > ALWAYS_HEEDED && is_silent(peer);

		if (is_dull && peer->in.is_ignored)
			list_remove(&peer->heeded_link);
		mark(&peer->in, is_dull);
		peer->in.news_when_reviewed = news_taken(&peer->in);
	}
}
