/* The RDS library's asynchronous queue. */
#include "meter/meter.h"

#include <err.h>
#include <stdlib.h>
#include <verbatim/rds.h>

enum direction {
	SENDING,
	RECEIVING
};

/* Operations complete in order, so a slot is free again after a window. */
struct slots {
	struct slot {
		struct msghdr message;
		struct iovec data;
	} ring[MAX_WINDOW];
	unsigned used;
};

struct rds {
	int fd;
	struct verbatim_rds_queue *queue;
	struct slots sends, receives;
	unsigned waiting_receives;
};

static void open_rds(struct end *end)
{
	struct rds *rds = allocate(sizeof(*rds));

	rds->fd = verbatim_rds_socket(AF_RDS, SOCK_SEQPACKET, 0);
	require(rds->fd >= 0, "verbatim_rds_socket");
	require(!verbatim_rds_bind(rds->fd, (void *)&end->address, sizeof(end->address)) &&
			!verbatim_rds_connect(rds->fd, (void *)&end->peer_address,
					      sizeof(end->peer_address)),
		"cannot bind and connect");
	rds->queue = verbatim_rds_queue_create();
	require(rds->queue, "verbatim_rds_queue_create");
	end->state = rds;
}

static struct msghdr *next_message(struct slots *slots, struct buffer *buffer, size_t size)
{
	struct slot *slot = &slots->ring[slots->used++ % MAX_WINDOW];

	slot->data = (struct iovec){ buffer_next(buffer, size), size };
	slot->message = (struct msghdr){ .msg_iov = &slot->data, .msg_iovlen = 1 };
	return &slot->message;
}

static bool submit_send(struct end *end, bool is_last)
{
	struct rds *rds = end->state;

	require(!verbatim_rds_submit_send(rds->queue, rds->fd,
					  next_message(&rds->sends, &end->near, end->size), 0,
					  SENDING),
		"verbatim_rds_submit_send");
	end->in_flight++;
	return true;
}

static unsigned reap(struct end *end, bool may_block)
{
	struct verbatim_rds_completion completions[MAX_WINDOW];
	struct rds *rds = end->state;
	unsigned arrivals = 0;

	for (; rds->waiting_receives < MIN(end->to_receive, end->window); rds->waiting_receives++)
		require(!verbatim_rds_submit_recv(
				rds->queue, rds->fd,
				next_message(&rds->receives, &end->far, end->size), 0, RECEIVING),
			"verbatim_rds_submit_recv");

	int count = verbatim_rds_reap(rds->queue, completions, MAX_WINDOW);

	require(count >= 0, "verbatim_rds_reap");
	for (int i = 0; i < count; i++) {
		if (completions[i].result != (int64_t)end->size)
			errx(EXIT_FAILURE, "a completion has the result %lld",
			     (long long)completions[i].result);
		arrivals += completions[i].token == RECEIVING;
	}
	end->in_flight -= count - arrivals;
	rds->waiting_receives -= arrivals;
	return arrivals;
}

const struct carrier carrier = { open_rds, submit_send, reap };
