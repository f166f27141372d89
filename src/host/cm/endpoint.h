/*
 * An rdma_cm ID: connections and datagram services between IP addresses and ports, on top of the
 * IB CM. Every call is made between cm_service_enter() and cm_service_leave().
 */
#pragma once

#include "host/cm/service.h"

#include <infiniband/sa.h>

enum endpoint_state {
	ENDPOINT_IDLE,
	ENDPOINT_BOUND,
	ENDPOINT_LISTENING,
	ENDPOINT_ADDRESS_RESOLVED,
	ENDPOINT_ROUTE_RESOLVED,
	ENDPOINT_CONNECTING, /* for good: the connection has the rest of the state */
};

/* Numbered as enum rdma_cm_event_type is. */
enum endpoint_event_type {
	ENDPOINT_EVENT_ADDRESS_RESOLVED = 0,
	ENDPOINT_EVENT_ADDRESS_ERROR = 1,
	ENDPOINT_EVENT_ROUTE_RESOLVED = 2,
	ENDPOINT_EVENT_CONNECT_REQUEST = 4,
	ENDPOINT_EVENT_CONNECT_RESPONSE = 5,
	ENDPOINT_EVENT_UNREACHABLE = 7,
	ENDPOINT_EVENT_REJECTED = 8,
	ENDPOINT_EVENT_ESTABLISHED = 9,
	ENDPOINT_EVENT_DISCONNECTED = 10,
	ENDPOINT_EVENT_DEVICE_REMOVAL = 11,
	ENDPOINT_EVENT_MULTICAST_JOIN = 12,
	ENDPOINT_EVENT_ADDRESS_CHANGE = 14,
	ENDPOINT_EVENT_TIMEWAIT_EXIT = 15,
};

/* What one side tells the other. In an event, the two depths are as they apply to our QP. */
struct endpoint_terms {
	const uint8_t *private_data;
	size_t private_data_length;
	uint32_t qpn, qkey;
	uint8_t responder_resources, initiator_depth, retry_count, rnr_retry;
	bool has_flow_control, has_srq;
	uint32_t ece_vendor, ece_options;
};

struct endpoint_event {
	enum endpoint_event_type type;
	int status; /* a negative errno, a reject reason or a SIDR status */
	struct endpoint_terms terms;
	struct ibv_ah_attr vector; /* to a datagram service or a group */
};

struct endpoint;

struct endpoint_ops {
	/* Makes one for a new request. Returns 0, EAGAIN to drop it, or ENOMEM to reject it. */
	int (*spawn)(struct endpoint *listener, struct endpoint **spawned);
	/* CONNECT_REQUEST is reported on the new endpoint. */
	void (*report)(struct endpoint *endpoint, const struct endpoint_event *event);
};

struct endpoint {
	struct cm_service *service;
	const struct endpoint_ops *ops;
	enum endpoint_state state;
	enum port_space space;
	enum ibv_qp_type qp_type;

	struct cm_address local, remote;
	struct binding binding;
	bool has_device;
	struct attachment attachment;
	struct path path;
	enum ibv_mtu mtu;

	uint32_t qkey;
	uint8_t type_of_service, ack_timeout;
	uint8_t round_trip; /* on RoCE, the ACK timeout when the route was resolved; or 0 */
	bool has_type_of_service, has_ack_timeout, has_family_option;

	struct cm_connection *connection;
	unsigned misses;      /* answers that nobody listens */
	bool had_false_alarm; /* its latest event was an UNREACHABLE that changed nothing */
};

enum endpoint_option {
	ENDPOINT_TYPE_OF_SERVICE,
	ENDPOINT_REUSE_ADDRESS,
	ENDPOINT_FAMILY_ONLY,
	ENDPOINT_ACK_TIMEOUT,
};

/* @qp_type counts only in PORT_SPACE_IB; the other spaces imply theirs. */
int endpoint_init(struct endpoint *endpoint, struct cm_service *service,
		  const struct endpoint_ops *ops, unsigned space, enum ibv_qp_type qp_type,
		  struct refusal *why);
/* Rejects or disconnects, as its state requires. Reports nothing. */
void endpoint_destroy(struct endpoint *endpoint);

int endpoint_set_option(struct endpoint *endpoint, enum endpoint_option option, int value,
			struct refusal *why);
int endpoint_bind(struct endpoint *endpoint, const struct cm_address *address, struct refusal *why);
int endpoint_listen(struct endpoint *endpoint, struct refusal *why);
/* @source may be of family AF_UNSPEC. */
int endpoint_resolve_address(struct endpoint *endpoint, const struct cm_address *source,
			     const struct cm_address *destination, struct refusal *why);
/* @record is a path that the program has chosen, or NULL. */
int endpoint_resolve_route(struct endpoint *endpoint, const struct ibv_path_record *record,
			   struct refusal *why);
/* Gives the event that says where @group is. Attaching a QP to it is all there is to membership. */
int endpoint_join(struct endpoint *endpoint, const struct cm_address *group,
		  struct endpoint_event *event, struct refusal *why);

/* Refuses a call that needs another state. */
int endpoint_expect(const struct endpoint *endpoint, enum endpoint_state state,
		    struct refusal *why);

/* The rest is in handshake.c. */

int endpoint_connect(struct endpoint *endpoint, const struct endpoint_terms *terms,
		     struct refusal *why);
int endpoint_accept(struct endpoint *endpoint, const struct endpoint_terms *terms,
		    struct refusal *why);
/* Answers CONNECT_RESPONSE. */
int endpoint_establish(struct endpoint *endpoint, struct refusal *why);
int endpoint_reject(struct endpoint *endpoint, enum cm_reject_reason reason, const void *data,
		    size_t length, struct refusal *why);
/* The QP has raised IBV_EVENT_COMM_EST. */
int endpoint_notify(struct endpoint *endpoint, struct refusal *why);
int endpoint_disconnect(struct endpoint *endpoint, struct refusal *why);
int endpoint_qp_attributes(const struct endpoint *endpoint, enum ibv_qp_state state,
			   struct ibv_qp_attr *attributes, int *mask, struct refusal *why);

/* These are cm_ops.request and event. */
int endpoint_handle_request(struct cm_connection *connection, const struct cm_message *request);
void endpoint_handle_event(struct cm_connection *connection, enum cm_event event,
			   const struct cm_message *message);
