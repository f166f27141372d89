#include "nic/receive_queue.h"

#include <stdlib.h>

int receive_queue_init(struct receive_queue *queue, uint32_t depth, uint32_t max_sge,
		       struct refusal *why)
{
	uint32_t slots = round_up_to_power_of_two(depth);

	*queue = (struct receive_queue){
		.stride = receive_wqe_size(max_sge),
		.mask = slots - 1,
		.depth = depth,
		.max_sge = max_sge,
	};
	queue->wqes = malloc((size_t)slots * queue->stride);
	return queue->wqes ? 0 : refuse_out_of_memory(why);
}

int receive_queue_post(struct receive_queue *queue, const struct ibv_recv_wr *wr,
		       struct refusal *why)
{
	if (unlikely(receive_queue_is_full(queue)))
		return refuse(why, ENOMEM,
			      "the receive queue is full: its %u slots come free as their "
			      "completions are polled",
			      queue->depth);
	if (unlikely((uint32_t)wr->num_sge > queue->max_sge))
		return refuse(why, EINVAL, "num_sge is %d, and the receive queue takes %u",
			      wr->num_sge, queue->max_sge);
	receive_queue_add(queue, wr->wr_id, wr->sg_list, wr->num_sge);
	return 0;
}
