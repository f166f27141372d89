/*
 * Shared memory follows the traffic. A sender uses only a span at the start of a channel's data,
 * which doubles when it is found full. The channels of a process share a budget for that, and those
 * that have fallen idle give their pages back when another needs them.
 */
#include "host/local/peer.h"
#include "host/system.h"

#include <sys/mman.h>

#define BUDGET (4 * CHANNEL_DATA_SIZE)
#define IDLE_AFTER (10 * MILLISECOND)

void span_release(struct local_link *link, const struct outbound *out)
{
	if (out->channel)
		link->span_growth -= out->span - SHORTEST_SPAN;
}

static bool is_idle(const struct outbound *out)
{
	return out->data == out->data_when_reviewed && out->data == out->channel->data_consumed;
}

static void shrink_idle(struct local_link *link)
{
	UNDISTURBED_SCOPE;
	uint64_t now = host_now();

	if (now < link->next_shrinking)
		return;
	link->next_shrinking = now + IDLE_AFTER;
	list_for_each(node, &link->peers) {
		struct outbound *out = &container_of(node, struct peer, link)->out;

		if (out->span > SHORTEST_SPAN && is_idle(out)) {
			madvise(out->channel->data + SHORTEST_SPAN, out->span - SHORTEST_SPAN,
				MADV_REMOVE);
			span_release(link, out);
			out->span = SHORTEST_SPAN;
		}
		out->data_when_reviewed = out->data;
	}
}

OUT_OF_LINE bool span_grow(struct outbound *out)
{
	struct local_link *link = container_of(out, struct peer, out)->outbound_connection->link;

	if (out->span == CHANNEL_DATA_SIZE)
		return false;
	if (link->span_growth + out->span > BUDGET)
		shrink_idle(link);
	if (link->span_growth + out->span > BUDGET)
		return false;
	link->span_growth += out->span;
	out->span *= 2;
	return true;
}
