/* Posting and polling. A completion must be for a request that was accepted, and come once. */
#include "nic/send_queue.h"
#include "verbs.h"

#define MOST_SGES 4
#define LONGEST_LIST 3

static uint64_t address_in(const struct ibv_mr *mr, uint32_t length, struct input *input)
{
	uint64_t offset = take_place(input, length) - memory;

	return take_near(input, (mr ? (uintptr_t)mr->addr : 0) + offset);
}

/* Inline data is read without a key, and so only from the memory. Returns their number. */
static int take_sges(const struct objects *objects, bool is_inline, struct ibv_sge *sges,
		     struct input *input)
{
	const struct ibv_mr *mr = take_object(input, objects->mrs);
	int count = take_one_of(input, 1, 1, 0, 2, MOST_SGES);

	for (int i = 0; i < count; i++) {
		sges[i].length = take_near(input, take_one_of(input, 8, 0, 64, 1024, 5000));
		sges[i].addr = is_inline ? (uintptr_t)take_place(input, sges[i].length) :
					   address_in(mr, sges[i].length, input);
		sges[i].lkey = take_near(input, mr ? mr->lkey : 0);
	}
	return count;
}

static void aim(const struct objects *objects, const struct ibv_qp *qp, struct ibv_send_wr *wr,
		struct input *input)
{
	struct ibv_mr *mr = take_object(input, objects->mrs);
	struct ibv_mw *mw = *take_slot(input, objects->mws);
	const struct ibv_qp *peer = *take_slot(input, objects->qps);
	uint64_t address = address_in(mr, wr->num_sge ? wr->sg_list->length : 0, input);
	uint32_t rkey = take_near(input, mw ? mw->rkey : mr ? mr->rkey : 0);

	wr->invalidate_rkey = rkey;
	if (qp->qp_type == IBV_QPT_UD) {
		wr->wr.ud.ah = take_object(input, objects->ahs);
		wr->wr.ud.remote_qpn = peer ? peer->qp_num : QPN_MULTICAST;
		wr->wr.ud.remote_qkey = take_near(input, 1);
	} else if (operation_is_atomic(work_rules[wr->opcode % 16].operation) &&
		   wr->opcode != WR_ATOMIC_WRITE) {
		wr->wr.atomic.remote_addr = address;
		wr->wr.atomic.rkey = rkey;
	} else {
		wr->wr.rdma.remote_addr = address;
		wr->wr.rdma.rkey = rkey;
	}
	if (qp->qp_type == IBV_QPT_XRC_SEND && *objects->srqs)
		ibv_get_srq_num(*objects->srqs, &wr->qp_type.xrc.remote_srqn);
	if (wr->opcode != IBV_WR_BIND_MW)
		return;
	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = rkey;
	wr->bind_mw.bind_info = (struct ibv_mw_bind_info){ mr, address };
	wr->bind_mw.bind_info.length = take_near(input, 4096);
	wr->bind_mw.bind_info.mw_access_flags = take_number(input, 1);
}

static void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags;
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else if (wr->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else if (wr->opcode == IBV_WR_BIND_MW)
		ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	else
		ibv_wr_send(qp);
	if (wr->send_flags & IBV_SEND_INLINE && wr->num_sge)
		ibv_wr_set_inline_data(qp, memory, wr->sg_list->length);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	if (qp->qp_base.qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
}

/* Returns the first request that was not posted. */
static struct ibv_send_wr *post_batch(struct ibv_qp_ex *qp, struct ibv_send_wr *list, bool aborts)
{
	ibv_wr_start(qp);
	for (const struct ibv_send_wr *wr = list; wr; wr = wr->next)
		build(qp, wr);
	if (aborts)
		ibv_wr_abort(qp);
	return aborts || ibv_wr_complete(qp) ? list : NULL;
}

void work_post_sends(struct objects *objects, struct ibv_qp *qp, struct input *input)
{
	struct ibv_sge sges[LONGEST_LIST][MOST_SGES];
	struct ibv_send_wr list[LONGEST_LIST] = { 0 }, *bad = NULL;
	unsigned count = take_one_of(input, 1, 1, 2, LONGEST_LIST);

	if (objects->work_count + count > MOST_WORK)
		return;
	for (struct ibv_send_wr *wr = list; wr < list + count; wr++) {
		wr->wr_id = objects->work_count++;
		wr->next = wr + 1 < list + count ? wr + 1 : NULL;
		wr->opcode = take_near(input, take_below(input, 16));
		wr->send_flags = take_number(input, 1) ^ IBV_SEND_SIGNALED;
		wr->sg_list = sges[wr - list];
		wr->num_sge = take_sges(
			objects, wr->send_flags & IBV_SEND_INLINE || wr->opcode == WR_ATOMIC_WRITE,
			wr->sg_list, input);
		aim(objects, qp, wr, input);
	}
	if (ibv_qp_to_qp_ex(qp) && take_rarely(input))
		bad = post_batch(ibv_qp_to_qp_ex(qp), list, take_rarely(input));
	else
		check(!ibv_post_send(qp, list, &bad) == !bad);
	for (const struct ibv_send_wr *wr = list; wr != bad; wr = wr->next)
		objects->is_outstanding[wr->wr_id] = true;
}

void work_post_receives(struct objects *objects, struct ibv_qp *qp, struct input *input)
{
	struct ibv_srq *srq = take_rarely(input) ? *take_slot(input, objects->srqs) : qp->srq;
	struct ibv_sge sges[MOST_SGES];
	struct ibv_recv_wr wr = { .sg_list = sges }, *bad = NULL;

	wr.num_sge = take_sges(objects, false, sges, input);
	for (unsigned i = take_one_of(input, 1, 4); i && objects->work_count < MOST_WORK; i--) {
		wr.wr_id = objects->work_count++;
		bad = NULL;
		check(!(srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)) ==
		      !bad);
		objects->is_outstanding[wr.wr_id] = !bad;
	}
}

static void take_events(const struct objects *objects)
{
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_async_event(objects->context, &event))
		ibv_ack_async_event(&event);
	while (objects->channel && !ibv_get_cq_event(objects->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
}

void work_poll(struct objects *objects, struct input *input)
{
	struct ibv_cq *cq = take_object(input, objects->cqs);
	struct ibv_wc completions[8];
	int most = take_one_of(input, ARRAY_SIZE(completions), 1, 0);
	int count = cq ? ibv_poll_cq(cq, most, completions) : 0;

	check(count <= most);
	for (const struct ibv_wc *wc = completions; wc < completions + count; wc++) {
		check(wc->wr_id < objects->work_count && objects->is_outstanding[wc->wr_id]);
		objects->is_outstanding[wc->wr_id] = false;
	}
	if (take_rarely(input))
		take_events(objects);
}
