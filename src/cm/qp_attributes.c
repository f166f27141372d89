/* The terms of a connection, as the arguments of ibv_modify_qp(). */
#include "cm/cm.h"

#define TO_INIT (IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define TO_RTR (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define TO_RTS (IBV_QP_STATE | IBV_QP_SQ_PSN)

#define RELIABLE_RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RELIABLE_REQUESTER (IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

static int mask_for(const struct cm_connection *connection, enum ibv_qp_state state)
{
	bool is_rc = connection->transport == CM_TRANSPORT_RC;
	bool is_xrc = connection->transport == CM_TRANSPORT_XRC;
	bool responds = is_rc || (is_xrc && !connection->is_active);
	bool requests = is_rc || (is_xrc && connection->is_active);

	if (connection->state > CM_ESTABLISHED)
		return 0;
	if (state == IBV_QPS_INIT)
		return TO_INIT;
	if (connection->state == CM_REQ_SENT)
		return 0;
	if (state == IBV_QPS_RTR)
		return TO_RTR | (responds ? RELIABLE_RESPONDER : 0);
	if (state == IBV_QPS_RTS)
		return TO_RTS | (is_rc || is_xrc ? IBV_QP_TIMEOUT : 0) |
		       (requests ? RELIABLE_REQUESTER : 0);
	return 0;
}

int cm_qp_attributes(const struct cm_connection *connection, enum ibv_qp_state state,
		     struct ibv_qp_attr *attributes)
{
	*attributes = (struct ibv_qp_attr){
		.qp_state = state,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = connection->mtu,
		.dest_qp_num = connection->remote_qpn,
		.rq_psn = connection->receive_psn,
		.sq_psn = connection->send_psn,
		.max_dest_rd_atomic = connection->responder_resources,
		.max_rd_atomic = connection->initiator_depth,
		.timeout = connection->ack_timeout,
		.retry_cnt = connection->retry_count,
		.rnr_retry = connection->rnr_retry,
	};
	if (connection->responder_resources)
		attributes->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return mask_for(connection, state);
}
