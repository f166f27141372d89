/* A QP's life: creation, error, reset and destruction. */
#include "nic/completion.h"
#include "nic/delay.h"
#include "nic/emit.h"
#include "nic/ingress.h"
#include "nic/qp_table.h"
#include "nic/responder.h"
#include "nic/stale.h"
#include "nic/trap.h"

#include <stdlib.h>

static const struct qp_kind {
	enum ibv_qp_type type;
	enum transport transport;
	bool sends, receives; /* with queues and CQs of its own */
} qp_kinds[] = {
	{ IBV_QPT_RC, TRANSPORT_RC, true, true },
	{ IBV_QPT_UC, TRANSPORT_UC, true, true },
	{ IBV_QPT_UD, TRANSPORT_UD, true, true },
	{ IBV_QPT_XRC_SEND, TRANSPORT_XRC, true, false },
	{ IBV_QPT_XRC_RECV, TRANSPORT_XRC, false, false },
};

static const struct qp_kind *find_kind(enum ibv_qp_type type)
{
	for (size_t i = 0; i < ARRAY_SIZE(qp_kinds); i++) {
		if (qp_kinds[i].type == type)
			return &qp_kinds[i];
	}
	return NULL;
}

/* Clears what this kind of QP ignores, and checks the rest. */
static int check_attachments(const struct qp_kind *kind, struct qp_init *init, struct refusal *why)
{
	if (!kind->receives) {
		init->receive_cq = NULL;
		init->srq = NULL;
	}
	if (!kind->sends) {
		init->send_cq = NULL;
		init->pd = NULL;
		return init->domain ? 0 : refuse(why, EINVAL, "an XRC receiving QP needs an xrcd");
	}
	init->domain = NULL;
	if (!init->pd)
		return refuse(why, EINVAL, "pd is NULL");
	if (!init->send_cq)
		return refuse(why, EINVAL, "send_cq is NULL");
	if (kind->receives && !init->receive_cq)
		return refuse(why, EINVAL, "recv_cq is NULL");
	if (init->srq && init->srq->domain)
		return refuse(why, EINVAL, "srq is an XRC SRQ, which no QP is attached to");
	return 0;
}

static int check_sizes(const struct nic_limits *limits, const struct ibv_qp_cap *cap,
		       struct refusal *why)
{
	const struct {
		const char *name;
		uint32_t wanted, limit;
	} sizes[] = {
		{ "max_send_wr", cap->max_send_wr, limits->max_qp_wr },
		{ "max_recv_wr", cap->max_recv_wr, limits->max_qp_wr },
		{ "max_send_sge", cap->max_send_sge, limits->max_sge },
		{ "max_recv_sge", cap->max_recv_sge, limits->max_sge },
	};

	/* Programs find this limit by trying sizes, so the line names none, and repeats fold. */
	if (cap->max_inline_data > limits->max_inline)
		return refuse(why, EINVAL, "cap.max_inline_data is over the device's limit of %u",
			      limits->max_inline);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		if (sizes[i].wanted > sizes[i].limit)
			return refuse(why, EINVAL, "cap.%s is %u, and the device's limit is %u",
				      sizes[i].name, sizes[i].wanted, sizes[i].limit);
	}
	return 0;
}

/* As on ConnectX, depths are rounded up to a power of two, and spare room serves inline data. */
static uint32_t grant_depth(uint32_t wanted, const struct nic_limits *limits)
{
	return wanted ? MIN(round_up_to_power_of_two(wanted), limits->max_qp_wr) : 0;
}

static int allocate_send_queue(struct qp *qp, struct ibv_qp_cap *cap, struct refusal *why)
{
	const struct nic_limits *limits = &qp->nic->config.limits;

	cap->max_send_wr = grant_depth(cap->max_send_wr, limits);
	cap->max_send_sge = MAX(cap->max_send_sge, 1);

	size_t data = MAX(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data);
	size_t fixed =
		sizeof(struct send_wqe) + (qp->transport == TRANSPORT_UD ? sizeof(struct path) : 0);
	uint32_t slots = round_up_to_power_of_two(cap->max_send_wr);

	qp->sq.stride = round_up(fixed + MAX(data, sizeof(struct window_bind)), CACHE_LINE);
	qp->sq.mask = slots - 1;
	cap->max_inline_data = MIN(qp->sq.stride - fixed, limits->max_inline);
	qp->sq.wqes = aligned_alloc(CACHE_LINE, (size_t)slots * qp->sq.stride);
	return qp->sq.wqes ? 0 : refuse_out_of_memory(why);
}

static int allocate_receive_side(struct qp *qp, struct ibv_qp_cap *cap, struct refusal *why)
{
	const struct nic_limits *limits = &qp->nic->config.limits;
	struct responder *responder = &qp->responder;

	if (transport_is_reliable(qp->transport)) {
		responder->replies =
			calloc(MAX(limits->max_rd_atomic, 1), sizeof(*responder->replies));
		if (!responder->replies)
			return refuse_out_of_memory(why);
	}
	if (qp->srq || qp->domain) {
		responder->srq_receive = malloc(
			receive_wqe_size(qp->srq ? qp->srq->queue.max_sge : limits->max_sge));
		return responder->srq_receive ? 0 : refuse_out_of_memory(why);
	}
	if (!qp->receive_cq)
		return 0;
	cap->max_recv_wr = grant_depth(cap->max_recv_wr, limits);
	cap->max_recv_sge = MAX(cap->max_recv_sge, 1);
	return receive_queue_init(&qp->rq, cap->max_recv_wr, cap->max_recv_sge, why);
}

static void free_qp(struct qp *qp)
{
	free(qp->sq.wqes);
	free(qp->rq.wqes);
	free(qp->responder.replies);
	free(qp->responder.srq_receive);
	free(qp);
}

static void count_as_user(const struct qp *qp, int change)
{
	uint32_t *counts[] = {
		qp->pd ? &qp->pd->users : NULL,
		qp->send_cq ? &qp->send_cq->users : NULL,
		qp->receive_cq ? &qp->receive_cq->users : NULL,
		qp->srq ? &qp->srq->users : NULL,
		qp->domain ? &qp->domain->users : NULL,
	};

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		if (counts[i])
			*counts[i] += change;
	}
}

/* Puts a QP that has its number on the lists by which a fault finds it. */
static void enlist(struct qp *qp)
{
	struct nic *nic = qp->nic;
	struct list *lists[ARRAY_SIZE(qp->attachments)] = {
		qp->send_cq ? &qp->send_cq->qps : NULL,
		qp->receive_cq ? &qp->receive_cq->qps : NULL,
		qp->srq	   ? &qp->srq->qps :
		qp->domain ? &qp->domain->qps :
			     NULL,
	};

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		qp->attachments[i].qp = qp;
		list_init(&qp->attachments[i].link);
		if (lists[i])
			list_append(lists[i], &qp->attachments[i].link);
	}
	list_append(&nic->all_qps, &qp->creation_link);
	qp->serial = ++nic->qps_created;
	contender_init(&qp->turn,
		       weight_by_serial(&nic->config.arbitration.qp_weights, qp->serial));
	contender_init(&qp->flush_turn, qp->turn.weight);
	list_init(&qp->casualty_link);
	list_init(&qp->delayed_sends);
	list_init(&qp->delayed_receives);
	traps_init(qp);
	stale_init(qp);
}

static void delist(struct qp *qp)
{
	for (size_t i = 0; i < ARRAY_SIZE(qp->attachments); i++)
		list_remove(&qp->attachments[i].link);
	list_remove(&qp->creation_link);
}

static int check_init(const struct nic *nic, const struct qp_kind *kind, struct qp_init *init,
		      struct ibv_qp_cap *cap, struct refusal *why)
{
	if (!kind)
		return refuse(why, EOPNOTSUPP, "qp_type %d is none of RC, UC, UD and XRC",
			      init->type);

	int error = check_attachments(kind, init, why);

	if (error)
		return error;
	*cap = kind->sends ? init->cap : (struct ibv_qp_cap){ 0 };
	if (!kind->receives || init->srq) {
		cap->max_recv_wr = 0;
		cap->max_recv_sge = 0;
	}
	return check_sizes(&nic->config.limits, cap, why);
}

/* The state of a QP that has nothing in flight and no peer. */
static void start_afresh(struct qp *qp)
{
	struct responder *responder = &qp->responder;

	qp->state = IBV_QPS_RESET;
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	stale_reincarnate(qp);
	qp->has_reported_error = false;
	qp->troubles = (struct qp_troubles){ 0 };
	qp->mtu_shift = mtu_shift_of(qp->port->mtu);
	qp->link = (struct qp_link){ .window = qp->nic->config.window };
	qp->sq = (struct send_queue){ .wqes = qp->sq.wqes,
				      .stride = qp->sq.stride,
				      .mask = qp->sq.mask };
	qp->rq.posted = qp->rq.taken = qp->rq.released = 0;
	qp->requester = (struct requester){ 0 };
	*responder = (struct responder){
		.view = responder->view,
		.replies = responder->replies,
		.srq_receive = responder->srq_receive,
	};
	responder_set_sequence(qp, 0);
}

int qp_create(struct nic *nic, struct qp_init *init, struct nic_owner *owner, struct qp **qp,
	      struct refusal *why)
{
	const struct qp_kind *kind = find_kind(init->type);
	struct ibv_qp_cap cap;
	int error = check_init(nic, kind, init, &cap, why);

	if (error)
		return error;

	struct qp *fresh = aligned_alloc(CACHE_LINE, round_up(sizeof(*fresh), CACHE_LINE));

	if (!fresh)
		return refuse_out_of_memory(why);
	*fresh = (struct qp){
		.nic = nic,
		.port = init->port,
		.pd = init->pd,
		.type = init->type,
		.transport = kind->transport,
		.signals_all = init->signals_all,
		.send_cq = init->send_cq,
		.receive_cq = init->receive_cq,
		.srq = init->srq,
		.domain = init->domain,
		.recent_keys = { nic->keys, nic->keys, nic->keys },
		.owner = owner,
	};
	list_init(&fresh->parked);
	error = kind->sends ? allocate_send_queue(fresh, &cap, why) : 0;
	if (!error)
		error = allocate_receive_side(fresh, &cap, why);
	if (!error)
		error = qp_table_insert(nic, fresh, why);
	if (error) {
		free_qp(fresh);
		return error;
	}
	enlist(fresh);
	fresh->attr.cap = cap;
	init->cap = cap;
	start_afresh(fresh);
	count_as_user(fresh, 1);
	emit_activity(nic, EVENT_CREATED, .qp = fresh);
	*qp = fresh;
	return 0;
}

int qp_set_weight(struct qp *qp, unsigned weight, struct refusal *why)
{
	int error = arbiter_check_weight(weight, why);

	if (error)
		return error;
	arbiter_set_weight(&qp->nic->ready, &qp->turn, weight);
	arbiter_set_weight(&qp->nic->flushes, &qp->flush_turn, weight);
	return 0;
}

int qp_post_receive(struct qp *qp, const struct ibv_recv_wr *wr, struct refusal *why)
{
	if (unlikely(!qp->rq.wqes))
		return refuse(why, EINVAL, "the QP has no receive queue of its own");
	if (unlikely(qp->state == IBV_QPS_RESET))
		return refuse(why, EINVAL, "the QP is in RESET, and takes receives from INIT on");

	int error = receive_queue_post(&qp->rq, wr, why);

	if (unlikely(qp->nic->is_watched) && !error)
		emit_posted_receive(qp->nic, qp, NULL);
	if (unlikely(qp->state == IBV_QPS_ERR))
		flush_receive_queue(qp);
	return error;
}

static void stop_requester(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	timer_disarm(&qp->nic->timers, &requester->timer);
	requester->unacked_psn = requester->new_psn;
	requester->next_psn = requester->new_psn;
	requester->responses_due = 0;
	requester->awaits_rnr_timer = false;
	requester->is_draining = false;
	qp->stalls &= ~STALL_REQUESTS;
}

/* No byte moves for the QP after this, and no timer of its fires. */
static void stop(struct qp *qp, enum ibv_qp_state state)
{
	qp->state = state;
	responder_update_gate(qp);
	responder_stop(qp);
	stale_end_life(qp);
	stop_requester(qp);
	if (qp->nic->config.ops.disconnect)
		qp->nic->config.ops.disconnect(qp->nic, qp);
	unschedule(qp);
	ingress_discard_parked(qp);
	traps_clear(qp);
	list_remove(&qp->casualty_link);
	qp->stalls = 0;
	responder_update_busy(qp);
}

void qp_halt(struct qp *qp)
{
	emit_activity(qp->nic, EVENT_QP_CHANGING, .qp = qp, .state = IBV_QPS_ERR);
	stop(qp, IBV_QPS_ERR);
	delay_end_all(qp);
}

void qp_flush(struct qp *qp)
{
	flush_send_queue(qp);
	flush_receive_queue(qp);
	if (qp->srq)
		qp->owner->async_event(qp->owner, IBV_EVENT_QP_LAST_WQE_REACHED);
}

void qp_enter_error(struct qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	qp_halt(qp);
	qp_flush(qp);
}

void qp_stop_sending(struct qp *qp)
{
	if (transport_is_reliable(qp->transport)) {
		qp_enter_error(qp);
		return;
	}
	emit_activity(qp->nic, EVENT_QP_CHANGING, .qp = qp, .state = IBV_QPS_SQE);
	qp->state = IBV_QPS_SQE;
	stop_requester(qp);
	flush_send_queue(qp);
}

/* Those that are unpolled hold slots. An SRQ knows only how many for all its QPs together. */
static void purge_completions(struct qp *qp)
{
	const struct receive_queue *queue = qp->srq ? &qp->srq->queue : &qp->rq;
	uint32_t sends = qp->sq.reported - qp->sq.released;
	uint32_t receives = queue->taken - queue->released;
	bool has_one_cq = qp->receive_cq == qp->send_cq;

	if (qp->send_cq)
		cq_purge(qp->send_cq, qp->qpn, NULL, sends + (has_one_cq ? receives : 0));
	if (qp->receive_cq && !has_one_cq)
		cq_purge(qp->receive_cq, qp->qpn, NULL, receives);
}

void qp_reset(struct qp *qp)
{
	qp->was_connected |= qp->attr.dest_qp_num != 0;
	stop(qp, IBV_QPS_RESET);
	delay_discard_all(qp);
	discard_receive(qp);
	purge_completions(qp);
	free(qp->fault_notes);
	qp->fault_notes = NULL;
	start_afresh(qp);
}

int qp_destroy(struct qp *qp, struct refusal *why)
{
	if (qp->multicast_count)
		return refuse(why, EBUSY, "it is still attached to %u multicast groups",
			      qp->multicast_count);
	emit_activity(qp->nic, EVENT_DESTROYING, .qp = qp);
	qp_reset(qp);
	count_as_user(qp, -1);
	delist(qp);
	qp_table_remove(qp->nic, qp);
	free(qp->explanation);
	free_qp(qp);
	return 0;
}
