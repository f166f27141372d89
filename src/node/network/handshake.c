#include "node/network/handshake.h"

#include "host/process.h"

#include <stdlib.h>

#define RETRIES 7 /* which for RNR means for ever */
#define READ_DEPTH 16

enum tiding {
	TIDING_REQUEST = 1 << 0,
	TIDING_REPLY = 1 << 1,
	TIDING_CONFIRMATION = 1 << 2,
	TIDING_ENDING = 1 << 3,
};

struct rds_handshake {
	struct endpoint endpoint;
	struct handshakes *handshakes;
	struct rds_session *session; /* NULL until a request has been taken */
	struct list link;
	unsigned tidings;
	enum rds_ending ending;
	uint8_t data[RDS_TERMS_SIZE];
};

static struct rds_handshake *handshake_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct rds_handshake, endpoint);
}

static void note(struct rds_handshake *handshake, enum tiding tiding)
{
	handshake->tidings |= tiding;
	if (!list_is_linked(&handshake->link))
		list_append(&handshake->handshakes->tidings, &handshake->link);
}

static void note_ending(struct rds_handshake *handshake, enum rds_ending ending)
{
	handshake->ending = ending;
	note(handshake, TIDING_ENDING);
}

static enum rds_ending ending_for(enum cm_reject_reason reason)
{
	if (reason == CM_REJECT_INVALID_SERVICE_ID)
		return RDS_REFUSED;
	return reason == CM_REJECT_INVALID_MTU ? RDS_MTU_REJECTED : RDS_REJECTED;
}

static void report(struct endpoint *endpoint, const struct endpoint_event *event)
{
	struct rds_handshake *handshake = handshake_of(endpoint);

	switch (event->type) {
	case ENDPOINT_EVENT_CONNECT_REQUEST:
	case ENDPOINT_EVENT_CONNECT_RESPONSE:
		memcpy(handshake->data, event->terms.private_data,
		       MIN(event->terms.private_data_length, sizeof(handshake->data)));
		note(handshake, endpoint->connection->is_active ? TIDING_REPLY : TIDING_REQUEST);
		break;
	case ENDPOINT_EVENT_ESTABLISHED:
		note(handshake, TIDING_CONFIRMATION);
		break;
	case ENDPOINT_EVENT_REJECTED:
		note_ending(handshake, ending_for(event->status));
		break;
	case ENDPOINT_EVENT_UNREACHABLE:
		note_ending(handshake, RDS_UNREACHABLE);
		break;
	case ENDPOINT_EVENT_DISCONNECTED:
		note_ending(handshake, RDS_DISCONNECTED);
		break;
	default:
		break;
	}
}

static struct rds_handshake *create(struct handshakes *handshakes)
{
	static const struct endpoint_ops ops = { .report = report };
	struct rds_handshake *handshake = calloc(1, sizeof(*handshake));
	struct refusal why;

	if (!handshake)
		return NULL;
	endpoint_init(&handshake->endpoint, handshakes->service, &ops, PORT_SPACE_TCP, IBV_QPT_RC,
		      &why);
	handshake->handshakes = handshakes;
	list_init(&handshake->link);
	return handshake;
}

void handshake_release(struct rds_handshake *handshake)
{
	endpoint_destroy(&handshake->endpoint);
	list_remove(&handshake->link);
	free(handshake);
}

/* Another host soon repeats a request that is dropped. */
static int spawn(struct endpoint *listener, struct endpoint **spawned)
{
	struct endpoint *first = listener - (listener->local.family == AF_INET6);
	struct rds_handshake *handshake = create(container_of(first, struct handshakes, listeners));

	if (!handshake)
		return EAGAIN;
	*spawned = &handshake->endpoint;
	return 0;
}

static struct cm_address service_at(const union ibv_gid *ip, uint32_t scope)
{
	bool is_ipv4 = gid_is_ipv4(ip);

	return (struct cm_address){ is_ipv4 ? AF_INET : AF_INET6, PORT_SPACE_TCP,
				    is_ipv4 ? RDS_SERVICE_IPV4 : RDS_SERVICE_IPV6,
				    gid_is_link_local(ip) ? scope : 0, *ip };
}

int handshakes_listen(struct handshakes *handshakes, struct refusal *why)
{
	static const union ibv_gid wildcards[] = { { .raw = { [10] = 0xff, 0xff } }, { { 0 } } };
	static const struct endpoint_ops ops = { .spawn = spawn };
	int error = 0;

	list_init(&handshakes->tidings);
	for (size_t i = 0; i < ARRAY_SIZE(wildcards); i++) {
		struct endpoint *listener = &handshakes->listeners[i];
		struct cm_address address = service_at(&wildcards[i], 0);

		endpoint_init(listener, handshakes->service, &ops, PORT_SPACE_TCP, IBV_QPT_RC, why);
		error = error ?: endpoint_bind(listener, &address, why);
		error = error ?: endpoint_listen(listener, why);
	}
	if (error)
		handshakes_stop_listening(handshakes);
	return error;
}

void handshakes_stop_listening(struct handshakes *handshakes)
{
	for (size_t i = 0; i < ARRAY_SIZE(handshakes->listeners); i++)
		endpoint_destroy(&handshakes->listeners[i]);
}

static struct endpoint_terms endpoint_terms_of(const struct rds_terms *terms, uint8_t depth)
{
	return (struct endpoint_terms){
		.private_data = terms->data,
		.private_data_length = terms->length,
		.qpn = terms->qpn,
		.responder_resources = depth,
		.initiator_depth = depth,
		.retry_count = RETRIES,
		.rnr_retry = RETRIES,
		.has_srq = true,
	};
}

struct rds_handshake *handshake_connect(struct handshakes *handshakes,
					const struct rds_route *route,
					const struct rds_terms *terms, struct rds_session *session)
{
	struct rds_handshake *handshake = create(handshakes);
	struct endpoint_terms request = endpoint_terms_of(terms, READ_DEPTH);
	struct cm_address from = service_at(&route->local, route->port->ifindex);
	struct cm_address to = service_at(&route->remote, route->port->ifindex);
	struct endpoint *endpoint;
	struct refusal why;

	if (!handshake)
		return NULL;
	endpoint = &handshake->endpoint;
	from.port = 0;
	handshake->session = session;
	if (!endpoint_resolve_address(endpoint, &from, &to, &why) &&
	    !endpoint_resolve_route(endpoint, NULL, &why)) {
		endpoint->mtu -= MIN(terms->mtu_halvings, endpoint->mtu - IBV_MTU_256);
		if (!endpoint_connect(endpoint, &request, &why))
			return handshake;
	}
	handshake_release(handshake);
	return NULL;
}

bool handshake_accept(struct rds_handshake *handshake, const struct rds_terms *terms)
{
	const struct cm_connection *connection = handshake->endpoint.connection;
	struct endpoint_terms reply = endpoint_terms_of(terms, READ_DEPTH);
	struct refusal why;

	reply.responder_resources = MIN(connection->responder_resources, READ_DEPTH);
	reply.initiator_depth = MIN(connection->initiator_depth, READ_DEPTH);
	return !endpoint_accept(&handshake->endpoint, &reply, &why);
}

void handshake_confirm(struct rds_handshake *handshake)
{
	struct refusal why;

	if (handshake->endpoint.connection->is_active)
		endpoint_establish(&handshake->endpoint, &why);
	else
		endpoint_notify(&handshake->endpoint, &why);
}

int handshake_qp_attributes(struct rds_handshake *handshake, enum ibv_qp_state state,
			    struct ibv_qp_attr *attributes)
{
	struct refusal why;
	int mask;

	if (endpoint_qp_attributes(&handshake->endpoint, state, attributes, &mask, &why))
		return 0;
	attributes->max_rd_atomic = MIN(attributes->max_rd_atomic, READ_DEPTH);
	attributes->max_dest_rd_atomic = MIN(attributes->max_dest_rd_atomic, READ_DEPTH);
	return mask;
}

static void take_request(struct rds_handshake *handshake)
{
	const struct endpoint *endpoint = &handshake->endpoint;
	struct rds_route route = { &process_ports()[endpoint->attachment.device],
				   endpoint->path.source, endpoint->path.destination };

	if (!handshake->tidings)
		handshake->session = rds_take_request(handshake->handshakes->rds, handshake, &route,
						      handshake->data);
	if (!handshake->session)
		handshake_release(handshake);
}

/* One tiding a turn, since the protocol may release the handshake. */
bool handshakes_report(struct handshakes *handshakes)
{
	bool has_any = !list_is_empty(&handshakes->tidings);

	while (!list_is_empty(&handshakes->tidings)) {
		struct rds_handshake *handshake =
			container_of(list_pop(&handshakes->tidings), struct rds_handshake, link);
		unsigned tiding = handshake->tidings & -handshake->tidings;

		handshake->tidings -= tiding;
		if (handshake->tidings)
			list_append(&handshakes->tidings, &handshake->link);
		if (tiding == TIDING_REQUEST)
			take_request(handshake);
		else if (tiding == TIDING_REPLY)
			rds_take_reply(handshake->session, handshake->data);
		else if (tiding == TIDING_CONFIRMATION)
			rds_take_confirmation(handshake->session);
		else
			rds_take_ending(handshake->session, handshake->ending);
	}
	return has_any;
}
