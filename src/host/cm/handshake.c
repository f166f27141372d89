/* Between an endpoint and its connection: calls become CM messages, and CM events its own. */
#include "host/cm/endpoint.h"

#include "host/cm/remote.h"
#include "host/explain/explain.h"
#include "host/ports.h"
#include "wire/packet.h"

#define RETRY_MAX 7
#define MISSES_FORGIVEN 7 /* with pauses that double from a millisecond: 127 ms in all */

/* Where the program's private data starts in a request. */
static size_t header_size(const struct endpoint *endpoint)
{
	return endpoint->local.family == AF_IB ? 0 : CM_IP_HEADER_SIZE;
}

static bool is_datagram(const struct endpoint *endpoint)
{
	return endpoint->qp_type == IBV_QPT_UD;
}

static int check_private_data(size_t length, size_t room, struct refusal *why)
{
	if (length > room)
		return refuse(why, EINVAL,
			      "private_data_len is %zu, and this message has room for %zu", length,
			      room);
	return 0;
}

static int write_terms(const struct endpoint *endpoint, const struct endpoint_terms *terms,
		       size_t offset, struct cm_message *message, struct refusal *why)
{
	int error = check_private_data(terms->private_data_length,
				       cm_private_data_size(message->kind) - offset, why);

	if (error)
		return error;
	memcpy(message->private_data + offset, terms->private_data, terms->private_data_length);
	message->guid =
		be64toh(device_guid(endpoint->attachment.device)) ^ endpoint->service->guid_salt;
	message->qpn = terms->qpn & QPN_MASK;
	message->responder_resources = terms->responder_resources;
	message->initiator_depth = terms->initiator_depth;
	message->retry_count = MIN(terms->retry_count, RETRY_MAX);
	message->rnr_retry = MIN(terms->rnr_retry, RETRY_MAX);
	message->has_flow_control = terms->has_flow_control;
	message->has_srq = terms->has_srq;
	message->ece_options = terms->ece_options;
	for (unsigned i = 0; i < sizeof(message->ece_vendor); i++)
		message->ece_vendor[i] = (uint8_t)(terms->ece_vendor >> (16 - 8 * i));
	return 0;
}

static struct endpoint_terms read_terms(const struct cm_connection *connection,
					const struct cm_message *message, size_t offset)
{
	const uint8_t *vendor = message->ece_vendor;

	return (struct endpoint_terms){
		.private_data = message->private_data + offset,
		.private_data_length = cm_private_data_size(message->kind) - offset,
		.qpn = connection->is_datagram ? message->qpn : connection->remote_qpn,
		.qkey = message->qkey,
		.responder_resources = message->initiator_depth,
		.initiator_depth = message->responder_resources,
		.retry_count = message->retry_count,
		.rnr_retry = message->rnr_retry,
		.has_flow_control = message->has_flow_control,
		.has_srq = message->has_srq,
		.ece_vendor = vendor[0] << 16 | vendor[1] << 8 | vendor[2],
		.ece_options = message->ece_options,
	};
}

static enum cm_transport transport_of(enum ibv_qp_type type)
{
	return type == IBV_QPT_UC				    ? CM_TRANSPORT_UC :
	       type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV ? CM_TRANSPORT_XRC :
								      CM_TRANSPORT_RC;
}

static int find_member(struct endpoint *endpoint, uint32_t *member, struct refusal *why)
{
	if (endpoint->path.is_local)
		return bindings_find_member(&endpoint->service->bindings, &endpoint->remote, member,
					    why);
	*member = remote_member(&endpoint->path.destination);
	return 0;
}

int endpoint_connect(struct endpoint *endpoint, const struct endpoint_terms *terms,
		     struct refusal *why)
{
	struct cm_service *service = endpoint->service;
	struct cm_ip_header header = { endpoint->local.ip, endpoint->remote.ip,
				       endpoint->local.port };
	struct cm_peer peer = { .path = endpoint->path };
	struct cm_message request = {
		.kind = is_datagram(endpoint) ? CM_SIDR_REQ : CM_REQ,
		.service_id = address_service_id(&endpoint->remote),
		.pkey = DEFAULT_PKEY,
		.mtu = endpoint->mtu,
		.ack_timeout = endpoint->round_trip,
	};
	int error = endpoint_expect(endpoint, ENDPOINT_ROUTE_RESOLVED, why);

	if (error)
		return error;
	if (endpoint->qp_type == IBV_QPT_XRC_RECV)
		return refuse(why, EINVAL, "an XRC receive QP accepts, and the send QP connects");
	if (peer.path.is_multicast)
		return refuse(why, EINVAL, "%s is a group: use rdma_join_multicast",
			      address_text(&endpoint->remote).text);
	error = write_terms(endpoint, terms, header_size(endpoint), &request, why);
	if (!error)
		error = find_member(endpoint, &peer.member, why);
	if (error)
		return error;
	if (header_size(endpoint))
		cm_ip_header_encode(&header, request.private_data);
	cm_set_transport(&request, transport_of(endpoint->qp_type));
	endpoint->connection = cm_connect(&service->cm, &peer, &request, endpoint);
	if (!endpoint->connection)
		return refuse_out_of_memory(why);
	endpoint->state = ENDPOINT_CONNECTING;
	return 0;
}

static int refuse_step(const struct endpoint *endpoint, struct refusal *why)
{
	static const char *const descriptions[] = {
		[CM_REQ_SENT] = "is waiting for the peer's answer",
		[CM_REQ_RECEIVED] = "is waiting for rdma_accept or rdma_reject",
		[CM_REP_SENT] = "has been accepted already",
		[CM_REP_RECEIVED] = "is waiting for rdma_establish or rdma_reject",
		[CM_ESTABLISHED] = "is established already",
	};
	const struct cm_connection *connection = endpoint->connection;
	const char *description = "is over: it was rejected, or the peer has given up or died";

	if (!connection)
		return endpoint_expect(endpoint, ENDPOINT_CONNECTING, why);
	if (connection->state < ARRAY_SIZE(descriptions))
		description = descriptions[connection->state];
	else if (connection->was_disconnected || connection->state == CM_DREQ_SENT)
		description = "has been disconnected";
	else if (connection->is_datagram)
		description = "has had its answer already";
	return refuse(why, EINVAL, "the connection with %s %s",
		      address_text(&endpoint->remote).text, description);
}

int endpoint_accept(struct endpoint *endpoint, const struct endpoint_terms *terms,
		    struct refusal *why)
{
	struct cm_message reply = { .kind = CM_REP };
	int error;

	if (is_datagram(endpoint)) {
		reply.kind = CM_SIDR_REP;
		reply.qkey = terms->qkey ? terms->qkey : endpoint->qkey;
	}
	error = write_terms(endpoint, terms, 0, &reply, why);
	if (!error && !(endpoint->connection && cm_accept(endpoint->connection, &reply)))
		error = refuse_step(endpoint, why);
	return error;
}

int endpoint_establish(struct endpoint *endpoint, struct refusal *why)
{
	if (!endpoint->connection || !cm_confirm(endpoint->connection))
		return refuse_step(endpoint, why);
	return 0;
}

int endpoint_reject(struct endpoint *endpoint, enum cm_reject_reason reason, const void *data,
		    size_t length, struct refusal *why)
{
	size_t room = cm_private_data_size(is_datagram(endpoint) ? CM_SIDR_REP : CM_REJ);
	int error = check_private_data(length, room, why);

	if (!error &&
	    !(endpoint->connection && cm_reject(endpoint->connection, reason, data, length)))
		error = refuse_step(endpoint, why);
	return error;
}

int endpoint_notify(struct endpoint *endpoint, struct refusal *why)
{
	if (endpoint->connection && endpoint->connection->state == CM_ESTABLISHED)
		return refuse(why, EISCONN, "the connection is established already");
	if (!endpoint->connection || !cm_notify_established(endpoint->connection))
		return refuse_step(endpoint, why);
	return 0;
}

int endpoint_disconnect(struct endpoint *endpoint, struct refusal *why)
{
	if (!endpoint->connection)
		return refuse_step(endpoint, why);
	cm_disconnect(endpoint->connection);
	return 0;
}

int endpoint_qp_attributes(const struct endpoint *endpoint, enum ibv_qp_state state,
			   struct ibv_qp_attr *attributes, int *mask, struct refusal *why)
{
	if (!endpoint->has_device)
		return refuse(why, EINVAL,
			      "the ID has no device: resolve an address, or bind to one");
	if (is_datagram(endpoint) || !endpoint->connection) {
		*attributes = (struct ibv_qp_attr){ .qp_state = state, .qkey = endpoint->qkey };
		*mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(is_datagram(endpoint) ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	} else if (state < IBV_QPS_INIT || state > IBV_QPS_RTS) {
		return refuse(why, EINVAL, "qp_state %u is not INIT, RTR or RTS", state);
	} else {
		*mask = cm_qp_attributes(endpoint->connection, state, attributes);
		if (!*mask)
			return refuse_step(endpoint, why);
		attributes->ah_attr = path_address_vector(&endpoint->path, endpoint->attachment);
		if (endpoint->has_ack_timeout)
			attributes->timeout = endpoint->ack_timeout;
	}
	attributes->port_num = PORT_NUMBER;
	return 0;
}

static struct endpoint *find_listener(const struct cm_connection *connection,
				      const struct cm_message *request, struct ends *ends)
{
	struct bindings *bindings = &container_of(connection->cm, struct cm_service, cm)->bindings;
	struct ends readings[REQUEST_READINGS];
	unsigned count = request_ends(request, &connection->peer.path, readings);

	for (unsigned i = 0; i < count; i++) {
		struct binding *binding = bindings_find_listener(bindings, &readings[i].local);

		if (binding) {
			*ends = readings[binding->address.family == AF_IB ? count - 1 : i];
			return container_of(binding, struct endpoint, binding);
		}
	}
	return NULL;
}

static void adopt(struct endpoint *endpoint, const struct endpoint *listener,
		  struct cm_connection *connection, struct ends ends, struct attachment attachment)
{
	const struct port *port = &process_ports()[attachment.device];

	if (IN6_IS_ADDR_LINKLOCAL((const struct in6_addr *)ends.local.ip.raw))
		ends.local.scope = ends.remote.scope = port->gids[attachment.gid_index].ifindex;
	endpoint->state = ENDPOINT_CONNECTING;
	endpoint->local = ends.local;
	endpoint->remote = ends.remote;
	endpoint->has_device = true;
	endpoint->attachment = attachment;
	endpoint->path = connection->peer.path;
	endpoint->mtu = connection->is_datagram ? port->mtu : connection->mtu;
	if (listener->has_type_of_service)
		endpoint->path.traffic_class = listener->type_of_service;
	endpoint->connection = connection;
	connection->owner = endpoint;
}

int endpoint_handle_request(struct cm_connection *connection, const struct cm_message *request)
{
	struct endpoint_event event = { .type = ENDPOINT_EVENT_CONNECT_REQUEST };
	struct endpoint *listener, *endpoint;
	struct attachment attachment;
	struct ends ends;
	int error;

	listener = find_listener(connection, request, &ends);
	if (!listener)
		return CM_REJECT_INVALID_SERVICE_ID;
	if (!address_locate(&ends.local, &attachment))
		return CM_REJECT_INVALID_GID;
	if (connection->is_datagram != is_datagram(listener) ||
	    connection->transport != transport_of(listener->qp_type)) {
		log_line("rdma_listen(%s): rejected a request from %s for another type of QP",
			 address_text(&listener->local).text, address_text(&ends.remote).text);
		return CM_REJECT_CONSUMER;
	}
	if (connection->mtu > process_ports()[attachment.device].mtu)
		return CM_REJECT_INVALID_MTU;
	error = listener->ops->spawn(listener, &endpoint);
	if (error)
		return error == EAGAIN ? CM_REQUEST_DROPPED : CM_REJECT_NO_RESOURCES;
	adopt(endpoint, listener, connection, ends, attachment);
	event.terms = read_terms(connection, request, header_size(endpoint));
	endpoint->ops->report(endpoint, &event);
	return CM_REQUEST_TAKEN;
}

static bool says_nobody_listens(const struct endpoint_event *event)
{
	return (event->type == ENDPOINT_EVENT_REJECTED &&
		event->status == CM_REJECT_INVALID_SERVICE_ID) ||
	       (event->type == ENDPOINT_EVENT_UNREACHABLE && event->status == CM_SIDR_UNSUPPORTED);
}

/*
 * Servers, perftest's and qperf's among them, tell a client to connect and only then listen. On
 * hardware the client needs milliseconds to make its QP and so never comes first; here it would.
 */
static bool ask_again(struct endpoint *endpoint)
{
	struct cm_connection *connection = endpoint->connection;
	struct refusal why;
	uint32_t member;

	if (!connection->is_active || connection->remote_id || endpoint->misses > MISSES_FORGIVEN ||
	    connection->bounce || find_member(endpoint, &member, &why))
		return false;
	if (member != connection->peer.member)
		cm_redirect(connection, member, 0);
	else if (endpoint->misses < MISSES_FORGIVEN)
		cm_redirect(connection, member, MILLISECOND << endpoint->misses);
	else
		return false;
	endpoint->misses++;
	return true;
}

/* Why a handshake failed, unless the peer's program chose so. */
static void explain(const struct endpoint *endpoint, const struct endpoint_event *event)
{
	bool is_rejected = event->type == ENDPOINT_EVENT_REJECTED;
	const char *cause;

	if (endpoint->connection->bounce == ECONNREFUSED)
		cause = "UDP port 4791 is closed: no program on that host runs with --net";
	else if (endpoint->connection->bounce)
		cause = "the network says that it cannot reach that host";
	else if (says_nobody_listens(event) && !endpoint->path.is_local)
		cause = "nothing on that host listens on that address and port, in that port space";
	else if (event->status == CM_REJECT_INVALID_MTU)
		cause = "the listener's interface has a smaller MTU than ours";
	else if (event->status == -ETIMEDOUT && !endpoint->path.is_local)
		cause = "no answer: `verbatim ping` tells whether RoCEv2 gets through to that host";
	else if (says_nobody_listens(event))
		cause = "nothing on this fabric listens on that address and port, in that port "
			"space";
	else if (event->status == CM_REJECT_STALE_CONNECTION && !endpoint->connection->is_active)
		cause = "the caller has gone, or an earlier connection still uses one of the two "
			"QPs";
	else if (event->status == CM_REJECT_STALE_CONNECTION)
		cause = "one of the two QP numbers is still in use by an earlier connection";
	else if (is_rejected && event->status == CM_REJECT_NO_RESOURCES)
		cause = "the listener's process is out of memory, or has all the connections that "
			"it may";
	else if (event->status == CM_REJECT_INVALID_GID)
		cause = "the listener has no device with that address";
	else if (event->status == -ETIMEDOUT)
		cause = "no answer: the peer is stopped, its backlog is full, or it takes no "
			"events";
	else
		return;
	explain_call("%s(%s): %s, status %d: %s",
		     endpoint->connection->is_active ? "rdma_connect" : "rdma_accept",
		     address_text(&endpoint->remote).text, is_rejected ? "REJECTED" : "UNREACHABLE",
		     event->status, cause);
}

void endpoint_handle_event(struct cm_connection *connection, enum cm_event event,
			   const struct cm_message *message)
{
	static const enum endpoint_event_type types[] = {
		[CM_EVENT_REPLIED] = ENDPOINT_EVENT_CONNECT_RESPONSE,
		[CM_EVENT_ESTABLISHED] = ENDPOINT_EVENT_ESTABLISHED,
		[CM_EVENT_REJECTED] = ENDPOINT_EVENT_REJECTED,
		[CM_EVENT_UNREACHABLE] = ENDPOINT_EVENT_UNREACHABLE,
		[CM_EVENT_DISCONNECTED] = ENDPOINT_EVENT_DISCONNECTED,
		[CM_EVENT_TIMEWAIT_EXIT] = ENDPOINT_EVENT_TIMEWAIT_EXIT,
	};
	struct endpoint *endpoint = connection->owner;
	struct endpoint_event translated = { .type = types[event] };

	if (event == CM_EVENT_REPLIED || event == CM_EVENT_REJECTED) {
		translated.terms = read_terms(connection, message, 0);
		translated.status = message->reason;
	} else if (event == CM_EVENT_UNREACHABLE || (event == CM_EVENT_DISCONNECTED && !message)) {
		translated.status = -ETIMEDOUT;
	}
	if (event == CM_EVENT_REPLIED && connection->is_datagram) {
		translated.type =
			translated.status ? ENDPOINT_EVENT_UNREACHABLE : ENDPOINT_EVENT_ESTABLISHED;
		translated.vector = path_address_vector(&endpoint->path, endpoint->attachment);
	}
	if (says_nobody_listens(&translated) && ask_again(endpoint))
		return;
	endpoint->had_false_alarm = event == CM_EVENT_UNREACHABLE && message;
	if (!endpoint->had_false_alarm && (translated.type == ENDPOINT_EVENT_REJECTED ||
					   translated.type == ENDPOINT_EVENT_UNREACHABLE))
		explain(endpoint, &translated);
	endpoint->ops->report(endpoint, &translated);
}
