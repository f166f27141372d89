/* What the victim's own program does meanwhile. It is a correct one. */
#include "victim.h"

#include "nic/key.h"

#define MOST_SGES 3

static const char *const rules[] = {
	"rnr every=2",
	"page-stall for=20us",
	"page-stall offset=300 for=20us",
	"memory-error offset=300 nth=2",
	"completion-delay for=20us",
	"duplicate dir=in",
	"reorder dir=in every=2 for=20us",
	"delay dir=both every=3 for=20us",
	"hold dir=in nth=2..3",
	"release",
	"qp-error dir=in nth=2",
	"cq-error dir=in nth=2",
	"srq-error dir=in nth=2",
	"port-down dir=in nth=2 for=20us",
	"device-fatal dir=in nth=3",
};

/* Returns their number. */
static int take_sges(struct victim *victim, struct input *input, uint32_t length,
		     struct ibv_sge sges[MOST_SGES])
{
	enum area area = take_rarely(input) ? AREA_LOCAL_PAGED : AREA_LOCAL;
	uint64_t address = victim->keys[area].addr + AREA_SIZE - length;
	int count = 1 + take_below(input, MOST_SGES);

	for (int i = 0; i < count; i++) {
		uint32_t size = i == count - 1 ? length : length / 3;

		sges[i] = (struct ibv_sge){ address, size, victim->regions[area]->key->lkey };
		address += size;
		length -= size;
	}
	return count;
}

static uint32_t take_length(struct input *input)
{
	return take_one_of(input, 700, 8, 0, 256, 512, 4136, AREA_SIZE);
}

static uint64_t add_work(struct victim *victim, uint64_t room)
{
	victim->work[victim->work_count].room = room;
	return victim->work_count++;
}

void victim_post_send(struct victim *victim, struct qp *qp, struct input *input)
{
	struct ibv_mr mr = { .lkey = victim->regions[AREA_WINDOW]->key->lkey };
	struct ibv_mw mw = { .rkey = victim->window->key->rkey };
	struct ibv_sge sges[MOST_SGES];
	struct ibv_send_wr wr = {
		.sg_list = sges,
		.opcode = take_one_of(input, IBV_WR_SEND, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
				      IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_BIND_MW, IBV_WR_LOCAL_INV,
				      WR_FLUSH, WR_ATOMIC_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM),
		.send_flags = take_one_of(input, IBV_SEND_SIGNALED, 0, IBV_SEND_FENCE),
		.invalidate_rkey = mw.rkey,
	};

	if (victim->work_count == MOST_WORK)
		return;
	wr.wr_id = add_work(victim, UINT64_MAX);
	wr.num_sge = take_sges(victim, input, take_length(input), sges);
	if (wr.opcode == IBV_WR_BIND_MW) {
		wr.bind_mw.mw = &mw;
		wr.bind_mw.rkey = ibv_inc_rkey(mw.rkey);
		wr.bind_mw.bind_info =
			(struct ibv_mw_bind_info){ &mr, victim->keys[AREA_WINDOW].addr, AREA_SIZE,
						   ACCESS_REMOTE };
	}
	(void)succeeds(qp_post_send(qp, &wr, qp->type == IBV_QPT_UD ? &victim->path : NULL, &why));
}

void victim_post_receive(struct victim *victim, struct qp *qp, struct input *input)
{
	struct srq *srq = qp->domain ? victim->xrc[take_below(input, 2)] : qp->srq;
	uint32_t length = take_length(input);
	struct ibv_sge sges[MOST_SGES];
	struct ibv_recv_wr wr = { .sg_list = sges };

	if (victim->work_count == MOST_WORK)
		return;
	wr.wr_id = add_work(victim, length);
	wr.num_sge = take_sges(victim, input, length, sges);
	(void)succeeds(srq ? srq_post(srq, &wr, &why) : qp_post_receive(qp, &wr, &why));
}

void victim_move(struct victim *victim, struct qp *qp, struct input *input)
{
	struct ibv_qp_attr attr = { .qp_state = take_below(input, IBV_QPS_ERR + 1) };

	if (attr.qp_state <= IBV_QPS_RTS && qp->state < attr.qp_state)
		(void)succeeds(sim_bring_up(qp, &victim->attr, attr.qp_state, &why));
	else
		(void)succeeds(qp_modify(qp, &attr, IBV_QP_STATE, &why));
}

static void deregister(struct victim *victim, enum area area)
{
	if (victim->regions[area])
		must_succeed(region_destroy(victim->regions[area], &why));
	victim->regions[area] = NULL;
}

void victim_meddle(struct victim *victim, struct qp *qp, struct input *input)
{
	uint64_t address =
		victim->keys[take_below(input, AREAS)].addr + take_below(input, AREA_SIZE);
	struct active_rule *rule;

	switch (take_below(input, 5)) {
	case 0:
		(void)succeeds(sim_add_rule(
			victim->device, rules[take_below(input, ARRAY_SIZE(rules))], &rule, &why));
		break;
	case 1:
		nic_memory_unmapped(qp->nic, address, 1);
		break;
	case 2:
		if (victim->sim.bad_range_count < SIM_MAX_BAD_RANGES)
			sim_break_memory(&victim->sim, (void *)address, 1, CAUSE_MEMORY_FAILED);
		break;
	case 3:
		deregister(victim, take_one_of(input, AREA_OPEN, AREA_PAGED, AREA_DEVICE));
		break;
	default:
		if (qp->type == IBV_QPT_UD)
			break;
		for (enum role role = 0; role < ROLES; role++)
			if (victim->qps[role] == qp)
				victim->qps[role] = NULL;
		must_succeed(qp_destroy(qp, &why));
	}
}

void victim_poll(struct victim *victim)
{
	for (struct ibv_wc wc; cq_poll(victim->cq, 1, &wc);) {
		check(wc.wr_id < victim->work_count && wc.status <= IBV_WC_GENERAL_ERR);
		check(!victim->work[wc.wr_id].has_ended);
		victim->work[wc.wr_id].has_ended = true;
		if (wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV)
			check(wc.byte_len <= victim->work[wc.wr_id].room);
	}
}
