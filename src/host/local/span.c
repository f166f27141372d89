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
	for_each_driven_rail(rail, link) {
		struct outbound *out = &rail->out;

		if (out->span > SHORTEST_SPAN && is_idle(out)) {
			madvise(out->channel->data + SHORTEST_SPAN, out->span - SHORTEST_SPAN,
				MADV_REMOVE);
			link->span_growth -= span_growth(out);
			out->span = SHORTEST_SPAN;
		}
		out->data_when_reviewed = out->data;
	}
}

OUT_OF_LINE bool span_grow(struct outbound *out)
{
	struct local_link *link = out->driver;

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
