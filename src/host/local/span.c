/*
 * Shared memory follows the traffic. A sender uses only a span at the start of a channel's data,
 * which doubles when it is found full. The channels of a process share a budget for that, and those
 * that have fallen idle give their pages back when another needs them.
 *
 * A long span only pays if the two ends take turns. While they copy at the same time, it pushes
 * their own buffers out of the cache, so then the sender does not reach to its end.
 */
#include "host/local/peer.h"
#include "host/system.h"

#include <sys/mman.h>

#define BUDGET (4 * CHANNEL_DATA_SIZE)
#define LAPS_TO_FORGET_ABSENCE 4UL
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
			out->span = out->reach = SHORTEST_SPAN;
		}
		out->data_when_reviewed = out->data;
	}
}

static bool grow(struct outbound *out)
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

/* Positions skip what lies beyond the reach. */
static uint64_t bytes_before(const struct outbound *out, uint64_t position)
{
	return position / CHANNEL_DATA_SIZE * out->reach +
	       MIN(position % CHANNEL_DATA_SIZE, out->reach);
}

OUT_OF_LINE bool span_reach_further(struct outbound *out)
{
	uint64_t unheeded = bytes_before(out, out->data) - bytes_before(out, out->data_at_progress);

	if (unheeded > out->reach / 2)
		out->data_at_absence = out->data;
	else if (out->reach >= CACHED_SPAN)
		return false;
	if (out->reach == out->span && !grow(out))
		return false;
	out->reach *= 2;
	return true;
}

void span_note_progress(struct outbound *out)
{
	out->data_at_progress = out->data;
	if (out->data - out->data_at_absence > LAPS_TO_FORGET_ABSENCE * CHANNEL_DATA_SIZE)
		out->reach = MIN(out->reach, CACHED_SPAN);
}
