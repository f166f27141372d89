/* Verbs. Requests are posted one by one, and a quarter of a window is signalled at a time. */
#include "queues.h"

#include <err.h>
#include <stdlib.h>

#define POLL_BATCH 16
#define SGE_GAP CACHE_LINE
#define GRH_SIZE 40
/* The wr_id of a send is how many its completion stands for. */
#define RECEIVE_ID 0

static const enum ibv_wr_opcode opcodes[ACTIONS] = {
	[DO_SEND] = IBV_WR_SEND,
	[DO_SEND_IMM] = IBV_WR_SEND_WITH_IMM,
	[DO_WRITE_IMM] = IBV_WR_RDMA_WRITE_WITH_IMM,
	[DO_WRITE] = IBV_WR_RDMA_WRITE,
	[DO_READ] = IBV_WR_RDMA_READ,
	[DO_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
	[DO_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
};

struct verbs {
	struct queues queues;
	struct ibv_send_wr request; /* what does not change is filled in once */
	struct ibv_sge sges[MAX_SGES];
	unsigned unsignaled, receives;
	bool is_armed;
};

static void open_verbs(struct end *end)
{
	struct verbs *verbs = allocate(sizeof(*verbs));
	const struct queues *queues = &verbs->queues;
	struct ibv_send_wr *request = &verbs->request;

	queues_open(&verbs->queues, end);
	request->opcode = opcodes[end->action];
	request->sg_list = verbs->sges;
	request->num_sge = (int)queues->sge_count;
	request->qp_type.xrc.remote_srqn = queues->peer.srqn;
	if (queues->ah) {
		request->wr.ud.ah = queues->ah;
		request->wr.ud.remote_qpn = queues->peer.qpn;
		request->wr.ud.remote_qkey = QKEY;
	} else if (end->action >= DO_FETCH_ADD) {
		request->wr.atomic.remote_addr = queues->peer.address;
		request->wr.atomic.rkey = queues->peer.rkey;
		request->wr.atomic.compare_add = 1;
	} else {
		request->wr.rdma.rkey = queues->peer.rkey;
	}
	end->is_lossy = queues->type == IBV_QPT_UC || queues->type == IBV_QPT_UD;
	end->state = verbs;
}

/* The pieces do not touch, so that they cannot be merged. */
static void cut_up(struct ibv_sge *sges, unsigned count, const struct ibv_mr *mr, size_t offset,
		   size_t size)
{
	uint64_t address = (uintptr_t)mr->addr + offset;

	for (; count > 1; count--) {
		uint32_t piece = size / count;

		*sges++ = (struct ibv_sge){ address, piece, mr->lkey };
		address += piece + SGE_GAP;
		size -= piece;
	}
	*sges = (struct ibv_sge){ address, size, mr->lkey };
}

static int post_by_wr_calls(const struct queues *queues, const struct ibv_send_wr *request)
{
	const struct ibv_sge *sge = request->sg_list;
	uint64_t address = request->wr.rdma.remote_addr;
	struct ibv_qp_ex *qp = queues->qp_ex;
	uint32_t rkey = queues->peer.rkey;

	ibv_wr_start(qp);
	qp->wr_id = request->wr_id;
	qp->wr_flags = request->send_flags;
	if (request->opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (request->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, rkey, address);
	else if (request->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, rkey, address);
	else if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		ibv_wr_atomic_fetch_add(qp, rkey, queues->peer.address, 1);
	else
		errx(EXIT_FAILURE, "'wr' goes with send, write, read and fetch-add");
	if (request->num_sge == 1)
		ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
	else
		ibv_wr_set_sge_list(qp, request->num_sge, sge);
	return ibv_wr_complete(qp);
}

static bool post_send(struct end *end, bool is_last)
{
	struct verbs *verbs = end->state;
	const struct queues *queues = &verbs->queues;
	struct ibv_send_wr *request = &verbs->request, *bad;
	size_t offset = buffer_advance(&end->near, end->size);

	cut_up(verbs->sges, queues->sge_count, queues->near, offset, end->size);
	if (end->action >= DO_WRITE_IMM && end->action <= DO_READ)
		request->wr.rdma.remote_addr = queues->peer.address + offset;
	request->wr_id = ++verbs->unsignaled;
	request->send_flags = queues->is_inline ? IBV_SEND_INLINE : 0;
	if (is_last || verbs->unsignaled >= end->window / 4) {
		request->send_flags |= IBV_SEND_SIGNALED;
		verbs->unsignaled = 0;
	}
	if (queues->qp_ex ? post_by_wr_calls(queues, request) :
			    ibv_post_send(queues->qp, request, &bad))
		errx(EXIT_FAILURE, "cannot post a send");
	end->in_flight++;
	return true;
}

/* Where messages may be lost, receives are left over for a later size, so they fit any. */
static void post_receives(struct end *end, struct verbs *verbs)
{
	const struct queues *queues = &verbs->queues;
	size_t size = end->is_lossy ? end->largest + GRH_SIZE : end->size;
	struct ibv_recv_wr request = { RECEIVE_ID, NULL, verbs->sges, (int)queues->sge_count },
			   *bad;

	for (; verbs->receives < MIN(end->to_receive, RECEIVE_DEPTH); verbs->receives++) {
		cut_up(verbs->sges, queues->sge_count, queues->far, buffer_advance(&end->far, size),
		       size);
		if (queues->srq ? ibv_post_srq_recv(queues->srq, &request, &bad) :
				  ibv_post_recv(queues->qp, &request, &bad))
			errx(EXIT_FAILURE, "cannot post a receive");
	}
}

static void complete(struct end *end, struct verbs *verbs, enum ibv_wc_status status, uint64_t id)
{
	if (status != IBV_WC_SUCCESS)
		errx(EXIT_FAILURE, "%s", ibv_wc_status_str(status));
	verbs->receives -= id == RECEIVE_ID;
	end->in_flight -= id;
}

static int poll_classic(struct end *end, struct verbs *verbs)
{
	struct ibv_wc completions[POLL_BATCH];
	int count = ibv_poll_cq(verbs->queues.cq, POLL_BATCH, completions);

	require(count >= 0, "ibv_poll_cq");
	for (int i = 0; i < count; i++)
		complete(end, verbs, completions[i].status, completions[i].wr_id);
	return count;
}

static int poll_extended(struct end *end, struct verbs *verbs)
{
	struct ibv_cq_ex *cq = verbs->queues.cq_ex;
	struct ibv_poll_cq_attr attr = { 0 };
	int count = 0, error = ibv_start_poll(cq, &attr);

	if (error == ENOENT)
		return 0;
	require(!error, "ibv_start_poll");
	do
		complete(end, verbs, cq->status, cq->wr_id);
	while (++count < POLL_BATCH && !ibv_next_poll(cq));
	ibv_end_poll(cq);
	return count;
}

/* Between arming and blocking comes another poll, for what completed before the arming. */
static void arm_or_block(struct verbs *verbs)
{
	struct ibv_cq *cq = verbs->queues.cq;
	void *context;

	if (verbs->is_armed) {
		require(!ibv_get_cq_event(verbs->queues.channel, &cq, &context),
			"ibv_get_cq_event");
		ibv_ack_cq_events(cq, 1);
	} else {
		require(!ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
	}
	verbs->is_armed = !verbs->is_armed;
}

static unsigned poll_verbs(struct end *end, bool may_block)
{
	struct verbs *verbs = end->state;

	post_receives(end, verbs);

	unsigned posted = verbs->receives;
	int count = verbs->queues.cq_ex ? poll_extended(end, verbs) : poll_classic(end, verbs);

	if (!count && may_block && verbs->queues.channel)
		arm_or_block(verbs);
	return posted - verbs->receives;
}

const struct carrier carrier = { open_verbs, post_send, poll_verbs };
