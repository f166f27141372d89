/* The verbs behind each of a session's two QPs. */
#include "rds/session.h"

#define RNR_TIMER 10 /* 0.32 ms, as Linux has it */
/* 134 ms, so that a peer gets a second or two. Linux gets what the connection manager says. */
#define ACK_TIMEOUT 15

static bool make_room_for_completions(struct rds *rds, uint32_t more)
{
	uint32_t due = rds->completions_due + more;
	struct refusal why;

	if (due > rds->queues.cq->mask && cq_resize(rds->queues.cq, due, &why))
		return false;
	rds->completions_due = due;
	return true;
}

bool lane_open(struct lane *lane, struct rds_session *session, uint32_t depth)
{
	struct rds *rds = session->rds;
	struct qp_init init = {
		.type = IBV_QPT_RC,
		.port = session->route.port,
		.pd = rds->pd,
		.send_cq = rds->queues.cq,
		.receive_cq = rds->queues.cq,
		.srq = rds->queues.srq,
		.cap = { .max_send_wr = depth, .max_send_sge = 1 },
		.signals_all = true,
	};
	struct refusal why;

	if (!make_room_for_completions(rds, depth))
		return false;
	lane->slot_count = depth;
	return !qp_create(rds->nic, &init, &session->owner, &lane->qp, &why);
}

bool lane_connect(struct lane *lane, struct rds_session *session, const struct rds_hello *hello)
{
	struct refusal why;

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attributes;
		int mask = session->rds->ops->qp_attributes(session->handshake, state, &attributes);

		attributes.min_rnr_timer = RNR_TIMER;
		if (!session->is_linux)
			attributes.timeout = ACK_TIMEOUT;
		if (hello) {
			attributes.dest_qp_num = hello->control_qpn;
			attributes.sq_psn = hello->control_psn;
			attributes.rq_psn = session->control_psn;
		}
		if (!mask || qp_modify(lane->qp, &attributes, mask, &why))
			return false;
	}
	return true;
}

void lane_stop(struct lane *lane)
{
	struct refusal why;

	if (lane->qp)
		qp_modify(lane->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE,
			  &why);
}

void lane_close(struct lane *lane, struct rds *rds)
{
	struct refusal why;

	if (lane->qp)
		qp_destroy(lane->qp, &why);
	rds->completions_due -= lane->slot_count;
}

void lane_post(struct lane *lane, struct rds_session *session, struct ibv_send_wr *request)
{
	struct refusal why;

	if (!session_has_sends_in_flight(session))
		session->last_progress = session->rds->now;
	lane->in_flight++;
	if (++lane->next_slot == lane->slot_count)
		lane->next_slot = 0;
	request->num_sge = 1;
	request->sg_list->lkey = session->rds->lkey;
	if (unlikely(qp_post_send(lane->qp, request, NULL, &why)))
		session_doom(session, PARTING_FAULT);
}

/* Linux wakes only for a solicited one. */
void lane_send(struct lane *lane, struct rds_session *session, uint32_t length, unsigned flags)
{
	struct ibv_sge slot = { (uintptr_t)lane_next_slot(lane), length };

	lane_post(lane, session,
		  &(struct ibv_send_wr){ .sg_list = &slot,
					 .opcode = IBV_WR_SEND,
					 .send_flags = flags | IBV_SEND_SOLICITED });
}
