/* Connecting simulated QPs, as a program would. */
#include "sim/sim.h"

enum {
	INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
	INIT_CONNECTED = INIT | IBV_QP_ACCESS_FLAGS,
	RTR_CONNECTED = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	RTR_RELIABLE = RTR_CONNECTED | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	RTS_RELIABLE = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		       IBV_QP_MAX_QP_RD_ATOMIC,
};

/* By QP type, and by the state to leave. */
static const int required[][IBV_QPS_RTS] = {
	[IBV_QPT_RC] = { INIT_CONNECTED, RTR_RELIABLE, RTS_RELIABLE },
	[IBV_QPT_UC] = { INIT_CONNECTED, RTR_CONNECTED, IBV_QP_SQ_PSN },
	[IBV_QPT_UD] = { INIT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN },
	[IBV_QPT_XRC_SEND] = { INIT_CONNECTED, RTR_CONNECTED, RTS_RELIABLE },
	[IBV_QPT_XRC_RECV] = { INIT_CONNECTED, RTR_RELIABLE, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT },
};

struct ibv_qp_attr sim_qp_attr(const struct sim_device *peer, uint32_t peer_qpn)
{
	return (struct ibv_qp_attr){
		.port_num = PORT_NUMBER,
		.qkey = 0x11111111,
		.qp_access_flags = ACCESS_REMOTE,
		.ah_attr = { .is_global = peer->port.is_roce,
			     .grh = { .dgid = peer->port.gids[SIM_GID_IPV4].gid, .hop_limit = 64 },
			     .dlid = peer->port.lid,
			     .port_num = PORT_NUMBER },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer_qpn,
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
}

int sim_required_attributes(enum ibv_qp_type type, enum ibv_qp_state state)
{
	return IBV_QP_STATE | required[type][state - 1];
}

int sim_bring_up(struct qp *qp, const struct ibv_qp_attr *attr, enum ibv_qp_state state,
		 struct refusal *why)
{
	struct ibv_qp_attr step = *attr;
	int error = 0;

	while (!error && qp->state < state) {
		step.qp_state = qp->state + 1;
		error = qp_modify(qp, &step, sim_required_attributes(qp->type, step.qp_state), why);
	}
	return error;
}
