#include "preload/cm/marshal.h"

#include "host/ports.h"

/* As ibv_get_device_index() says: librdmacm then finds the device by its GUID. */
#define NO_DEVICE_INDEX UINT32_MAX
#define SELECT_EXACTLY 2

struct endpoint_terms unmarshal_terms(const struct rdma_ucm_conn_param *parameters,
				      struct rdma_ucm_ece ece)
{
	return (struct endpoint_terms){
		.private_data = parameters->private_data,
		.private_data_length = parameters->private_data_len,
		.qpn = parameters->qp_num,
		.qkey = parameters->qkey,
		.responder_resources = parameters->responder_resources,
		.initiator_depth = parameters->initiator_depth,
		.retry_count = parameters->retry_count,
		.rnr_retry = parameters->rnr_retry_count,
		.has_flow_control = parameters->flow_control,
		.has_srq = parameters->srq,
		.ece_vendor = ece.vendor_id,
		.ece_options = ece.attr_mod,
	};
}

static struct ib_uverbs_ah_attr marshal_vector(const struct ibv_ah_attr *vector)
{
	struct ib_uverbs_ah_attr result = {
		.grh.flow_label = vector->grh.flow_label,
		.grh.sgid_index = vector->grh.sgid_index,
		.grh.hop_limit = vector->grh.hop_limit,
		.grh.traffic_class = vector->grh.traffic_class,
		.dlid = vector->dlid,
		.sl = vector->sl,
		.is_global = vector->is_global,
		.port_num = vector->port_num,
	};

	memcpy(result.grh.dgid, &vector->grh.dgid, sizeof(result.grh.dgid));
	return result;
}

void marshal_event(const struct endpoint *endpoint, const struct endpoint_event *event,
		   struct rdma_ucm_event_resp *reply)
{
	const struct endpoint_terms *terms = &event->terms;
	bool is_datagram = endpoint->qp_type == IBV_QPT_UD;

	memset(reply, 0, sizeof(*reply));
	reply->event = event->type;
	reply->status = event->status;
	reply->ece = (struct rdma_ucm_ece){ terms->ece_vendor, terms->ece_options };
	if (is_datagram)
		reply->param.ud = (struct rdma_ucm_ud_param){
			.qp_num = terms->qpn,
			.qkey = terms->qkey,
			.ah_attr = marshal_vector(&event->vector),
			.private_data_len = terms->private_data_length,
		};
	else
		reply->param.conn = (struct rdma_ucm_conn_param){
			.qp_num = terms->qpn,
			.private_data_len = terms->private_data_length,
			.srq = terms->has_srq,
			.responder_resources = terms->responder_resources,
			.initiator_depth = terms->initiator_depth,
			.flow_control = terms->has_flow_control,
			.retry_count = terms->retry_count,
			.rnr_retry_count = terms->rnr_retry,
		};
	if (terms->private_data)
		memcpy(is_datagram ? reply->param.ud.private_data : reply->param.conn.private_data,
		       terms->private_data, terms->private_data_length);
}

void marshal_qp_attributes(const struct ibv_qp_attr *attributes, int mask,
			   struct ib_uverbs_qp_attr *reply)
{
	*reply = (struct ib_uverbs_qp_attr){
		.qp_attr_mask = mask,
		.qp_state = attributes->qp_state,
		.path_mtu = attributes->path_mtu,
		.qkey = attributes->qkey,
		.rq_psn = attributes->rq_psn,
		.sq_psn = attributes->sq_psn,
		.dest_qp_num = attributes->dest_qp_num,
		.qp_access_flags = attributes->qp_access_flags,
		.ah_attr = marshal_vector(&attributes->ah_attr),
		.max_rd_atomic = attributes->max_rd_atomic,
		.max_dest_rd_atomic = attributes->max_dest_rd_atomic,
		.port_num = attributes->port_num,
		.timeout = attributes->timeout,
		.retry_cnt = attributes->retry_cnt,
		.rnr_retry = attributes->rnr_retry,
	};
}

static void marshal_ends(const struct endpoint *endpoint, const struct cm_address *local,
			 const struct cm_address *remote, struct rdma_ucm_query_addr_resp *reply)
{
	reply->src_size = address_to_sockaddr(local, &reply->src_addr, sizeof(reply->src_addr));
	reply->dst_size = address_to_sockaddr(remote, &reply->dst_addr, sizeof(reply->dst_addr));
	reply->ibdev_index = NO_DEVICE_INDEX;
	if (endpoint->has_device) {
		reply->node_guid = device_guid(endpoint->attachment.device);
		reply->port_num = PORT_NUMBER;
		reply->pkey = DEFAULT_PKEY;
	}
}

void marshal_addresses(const struct endpoint *endpoint, struct rdma_ucm_query_addr_resp *reply)
{
	marshal_ends(endpoint, &endpoint->local, &endpoint->remote, reply);
}

void marshal_gids(const struct endpoint *endpoint, struct rdma_ucm_query_addr_resp *reply)
{
	struct cm_address local = endpoint->local, remote = endpoint->remote;

	local.family = remote.family = AF_IB;
	local.ip = endpoint->path.source;
	remote.ip = endpoint->path.destination;
	marshal_ends(endpoint, &local, &remote, reply);
}

static bool has_route(const struct endpoint *endpoint)
{
	return endpoint->state >= ENDPOINT_ROUTE_RESOLVED;
}

void marshal_path(const struct endpoint *endpoint, struct path_reply *reply)
{
	const struct path *path = &endpoint->path;

	reply->count = has_route(endpoint);
	reply->path.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	reply->path.path = (struct ibv_path_record){
		.service_id = htobe64(address_service_id(&endpoint->remote)),
		.dgid = path->destination,
		.sgid = path->source,
		.dlid = htobe16(path->destination_lid),
		.slid = htobe16(path->source_lid),
		.flowlabel_hoplimit = htobe32(path->flow_label << 8 | path->hop_limit),
		.tclass = path->traffic_class,
		.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
		.pkey = DEFAULT_PKEY,
		.qosclass_sl = htobe16(path->service_level),
		.mtu = SELECT_EXACTLY << 6 | endpoint->mtu,
		.rate = SELECT_EXACTLY << 6 | IBV_RATE_100_GBPS,
		.packetlifetime = SELECT_EXACTLY << 6 | CM_PACKET_LIFETIME,
	};
}

void marshal_route(const struct endpoint *endpoint, struct rdma_ucm_query_route_resp *reply)
{
	const struct path *path = &endpoint->path;
	struct ib_user_path_rec *record = &reply->ib_route[0];

	address_to_sockaddr(&endpoint->local, &reply->src_addr, sizeof(reply->src_addr));
	address_to_sockaddr(&endpoint->remote, &reply->dst_addr, sizeof(reply->dst_addr));
	reply->ibdev_index = NO_DEVICE_INDEX;
	if (!endpoint->has_device)
		return;
	reply->node_guid = device_guid(endpoint->attachment.device);
	reply->port_num = PORT_NUMBER;
	reply->num_paths = has_route(endpoint);
	*record = (struct ib_user_path_rec){
		.dlid = htobe16(path->destination_lid),
		.slid = htobe16(path->source_lid),
		.flow_label = htobe32(path->flow_label),
		.reversible = true,
		.mtu = endpoint->mtu,
		.pkey = DEFAULT_PKEY,
		.hop_limit = path->hop_limit,
		.traffic_class = path->traffic_class,
		.numb_path = 1,
		.sl = path->service_level,
		.mtu_selector = SELECT_EXACTLY,
		.rate_selector = SELECT_EXACTLY,
		.rate = IBV_RATE_100_GBPS,
		.packet_life_time_selector = SELECT_EXACTLY,
		.packet_life_time = CM_PACKET_LIFETIME,
	};
	memcpy(record->sgid, &path->source, sizeof(record->sgid));
	memcpy(record->dgid, &path->destination, sizeof(record->dgid));
}
