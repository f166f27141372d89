/*
 * bench-post classic|wr COUNT [HOST]: millions of 8-byte RC sends a second, posted one by one with
 * ibv_post_send() or with ibv_wr_*(). perftest uses the latter only on hardware that it recognises.
 */
#include "endpoint.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEND_WINDOW 128
#define SIGNAL_EVERY 32
#define POLL_BATCH 16
#define RNR_TIMER_10_MICROSECONDS 1

static struct ibv_sge register_message(struct endpoint *endpoint)
{
	static uint64_t message;
	struct ibv_mr *mr =
		ibv_reg_mr(endpoint->pd, &message, sizeof(message), IBV_ACCESS_LOCAL_WRITE);

	require(mr, "ibv_reg_mr");
	return (struct ibv_sge){ (uintptr_t)&message, sizeof(message), mr->lkey };
}

static int poll_batch(struct endpoint *endpoint, struct ibv_wc *completions)
{
	int count = ibv_poll_cq(endpoint->cq, POLL_BATCH, completions);

	require(count >= 0, "ibv_poll_cq");
	for (int i = 0; i < count; i++) {
		if (completions[i].status != IBV_WC_SUCCESS)
			errx(EXIT_FAILURE, "%s", ibv_wc_status_str(completions[i].status));
	}
	return count;
}

static void post_receives(struct ibv_qp *qp, struct ibv_sge *message, int count)
{
	struct ibv_recv_wr request = { .sg_list = message, .num_sge = 1 }, *bad;

	while (count--)
		require(!ibv_post_recv(qp, &request, &bad), "ibv_post_recv");
}

static void receive_all(struct endpoint *endpoint, long count)
{
	/* rdma_cm leaves the longest timer, 655 ms. */
	struct ibv_qp_attr attr = { .min_rnr_timer = RNR_TIMER_10_MICROSECONDS };
	struct ibv_wc completions[POLL_BATCH];
	struct ibv_sge message;
	struct rdma_cm_id *id;

	endpoint_listen(endpoint);
	id = endpoint_expect(endpoint, RDMA_CM_EVENT_CONNECT_REQUEST);
	endpoint_create_qp(endpoint, id);
	message = register_message(endpoint);
	post_receives(id->qp, &message, QUEUE_DEPTH);
	endpoint_accept(id);
	require(!ibv_modify_qp(id->qp, &attr, IBV_QP_MIN_RNR_TIMER), "ibv_modify_qp");
	endpoint_expect(endpoint, RDMA_CM_EVENT_ESTABLISHED);
	while (count > 0) {
		int received = poll_batch(endpoint, completions);

		post_receives(id->qp, &message, received);
		count -= received;
	}
	endpoint_expect(endpoint, RDMA_CM_EVENT_DISCONNECTED);
}

static int post_classic(struct ibv_qp *qp, struct ibv_sge *message, uint64_t id, unsigned flags)
{
	struct ibv_send_wr *bad, request = {
		.wr_id = id,
		.sg_list = message,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = flags,
	};

	return ibv_post_send(qp, &request, &bad);
}

static int post_wr(struct ibv_qp_ex *qp, const struct ibv_sge *message, uint64_t id, unsigned flags)
{
	ibv_wr_start(qp);
	qp->wr_id = id;
	qp->wr_flags = flags;
	ibv_wr_send(qp);
	ibv_wr_set_sge(qp, message->lkey, message->addr, message->length);
	return ibv_wr_complete(qp);
}

static void send_all(struct endpoint *endpoint, long count, const char *host)
{
	struct rdma_cm_id *id = endpoint_connect(endpoint, host);
	struct ibv_qp_ex *extended = endpoint->uses_wr_interface ? ibv_qp_to_qp_ex(id->qp) : NULL;
	struct ibv_sge message = register_message(endpoint);
	struct ibv_wc completions[POLL_BATCH];
	long posted = 0, completed = 0;
	double start = seconds_now();

	require(extended || !endpoint->uses_wr_interface, "ibv_qp_to_qp_ex");
	while (completed < count) {
		int polled;

		while (posted < count && posted - completed < SEND_WINDOW) {
			bool is_signaled = ++posted % SIGNAL_EVERY == 0 || posted == count;
			unsigned flags = is_signaled ? IBV_SEND_SIGNALED : 0;

			require(extended ? !post_wr(extended, &message, posted, flags) :
					   !post_classic(id->qp, &message, posted, flags),
				"cannot post a send");
		}
		polled = poll_batch(endpoint, completions);
		if (polled)
			completed = (long)completions[polled - 1].wr_id;
	}
	printf("%f\n", (double)count / (seconds_now() - start) / 1e6);
	require(!rdma_disconnect(id), "rdma_disconnect");
}

int main(int argc, char **argv)
{
	struct endpoint endpoint = { .uses_wr_interface = argc > 1 && strcmp(argv[1], "wr") == 0 };

	if (argc < 3 || argc > 4 ||
	    (!endpoint.uses_wr_interface && strcmp(argv[1], "classic") != 0))
		errx(EXIT_FAILURE, "usage: bench-post classic|wr COUNT [HOST]");
	endpoint_open(&endpoint);
	if (argv[3])
		send_all(&endpoint, parse_count(argv[2]), argv[3]);
	else
		receive_all(&endpoint, parse_count(argv[2]));
	return EXIT_SUCCESS;
}
