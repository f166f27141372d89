#include "host/local/filling.h"

#include "host/guard.h"
#include "host/host.h"

#define CHUNKS_PER_TRIAL 64

/*
 * Streaming moves work to the receiver, so it has to win by a margin. The margin to go on with it
 * is wider, since a lone ordinary chunk costs more than one of many.
 */
#define MARGIN_TO_START 2
#define MARGIN_TO_GO_ON 3

static void judge(struct filling *filling, uint64_t trial_cost)
{
	bool is_wrong = filling->is_streaming ? trial_cost < MARGIN_TO_GO_ON * filling->usual_cost :
						filling->usual_cost > MARGIN_TO_START * trial_cost;

	/* One result may be an interrupt's doing. The second trial follows at once. */
	if (is_wrong && filling->has_doubt)
		filling->is_streaming = !filling->is_streaming;
	filling->has_doubt = is_wrong && !filling->has_doubt;
	filling->chunks = filling->has_doubt ? CHUNKS_PER_TRIAL - 2 : 0;
}

OUT_OF_LINE enum cause filling_gather(struct filling *filling, const struct burst *burst,
				      uint32_t offset, void *to, uint32_t length)
{
	bool is_timed = ++filling->chunks >= CHUNKS_PER_TRIAL - 1;
	bool is_trial = filling->chunks == CHUNKS_PER_TRIAL;
	uint64_t start = is_timed ? host_now() : 0;
	enum cause cause =
		dma_gather_with(filling->is_streaming != is_trial ? guard_stream : guard_copy,
				burst, offset, to, length);

	if (!is_timed)
		return cause;

	uint64_t cost = (host_now() - start) * FILLING_MIN / length;

	if (is_trial)
		judge(filling, cost);
	else
		filling->usual_cost = cost;
	return cause;
}
