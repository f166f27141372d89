/* Between endpoints and the structures of the kernel's interface. */
#pragma once

#include "host/cm/endpoint.h"

#include <rdma/rdma_user_cm.h>

struct path_reply {
	uint32_t count, reserved;
	struct ibv_path_data path;
};

/* The result points into @parameters. */
struct endpoint_terms unmarshal_terms(const struct rdma_ucm_conn_param *parameters,
				      struct rdma_ucm_ece ece);

void marshal_event(const struct endpoint *endpoint, const struct endpoint_event *event,
		   struct rdma_ucm_event_resp *reply);
void marshal_qp_attributes(const struct ibv_qp_attr *attributes, int mask,
			   struct ib_uverbs_qp_attr *reply);

/* These fill in replies that start as zeros. */
void marshal_addresses(const struct endpoint *endpoint, struct rdma_ucm_query_addr_resp *reply);
void marshal_gids(const struct endpoint *endpoint, struct rdma_ucm_query_addr_resp *reply);
void marshal_path(const struct endpoint *endpoint, struct path_reply *reply);
void marshal_route(const struct endpoint *endpoint, struct rdma_ucm_query_route_resp *reply);
