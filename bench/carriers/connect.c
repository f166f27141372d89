/*
 * A "message" is an rdma_cm connection. One at a time, each is resolved, given a QP at both ends,
 * established, disconnected and destroyed.
 */
#include "cm.h"

#define QUEUE_DEPTH 512

struct connector {
	struct rdma_event_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
};

static void open_connector(struct end *end)
{
	struct connector *connector = allocate(sizeof(*connector));

	connector->channel = cm_open(end);
	end->state = connector;
}

static void join(struct end *end, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC,
					 .cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1 } };
	struct connector *connector = end->state;

	if (!connector->pd) {
		connector->pd = ibv_alloc_pd(id->verbs);
		connector->cq = ibv_create_cq(id->verbs, 2 * QUEUE_DEPTH, NULL, NULL, 0);
		require(connector->pd && connector->cq, "cannot create a PD and a CQ");
	}
	attr.send_cq = connector->cq;
	attr.recv_cq = connector->cq;
	require(!rdma_create_qp(id, connector->pd, &attr), "rdma_create_qp");
	cm_join(id, end);
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	require(!rdma_destroy_id(id), "rdma_destroy_id");
}

static bool connect_once(struct end *end, bool is_last)
{
	struct rdma_event_channel *channel = ((struct connector *)end->state)->channel;

	join(end, cm_resolve(channel, end));
	require(!rdma_disconnect(cm_expect(channel, RDMA_CM_EVENT_ESTABLISHED)), "rdma_disconnect");
	destroy(cm_expect(channel, RDMA_CM_EVENT_DISCONNECTED));
	return true;
}

static unsigned serve(struct end *end, bool may_block)
{
	struct connector *connector = end->state;
	enum rdma_cm_event_type type;
	struct rdma_cm_id *id;

	if (!may_block || !end->to_receive)
		return 0;
	id = cm_next_event(connector->channel, &type);
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		join(end, id);
	if (type != RDMA_CM_EVENT_DISCONNECTED)
		return 0;
	require(!rdma_disconnect(id), "rdma_disconnect");
	destroy(id);
	return 1;
}

const struct carrier carrier = { open_connector, connect_once, serve };
