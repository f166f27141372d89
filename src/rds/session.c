/*
 * How a session comes up.
 *
 *	active                              passive
 *	REQ: connect data, our mark  --->
 *	                             <---   REP: the same, and a hello
 *	RTU; a hello, then messages  --->
 *	                             <---   addresses and stalls, on the control QP
 *
 * Linux ignores the mark and sends none, and then the RTU is all there is to wait for.
 */
#include "rds/session.h"

#include "wire/psn.h"

#include <stdlib.h>

/* The caller decides when to give up, and a REJ says so. This is for one that has died. */
#define ACCEPT_PATIENCE (2 * SECOND)
#define PROTOCOL_MAJOR 3
#define PROTOCOL_MINOR 1

static void note_qp_event(struct nic_owner *owner, enum ibv_event_type type)
{
	struct rds_session *session = container_of(owner, struct rds_session, owner);

	if (session->state != SESSION_ENDED && type != IBV_EVENT_COMM_EST)
		session_doom(session, PARTING_FAULT);
}

static struct rds_session *create(struct rds_connection *connection, const struct rds_route *route,
				  enum session_state state, uint64_t patience)
{
	struct rds_session *session = calloc(1, sizeof(*session));
	struct rds *rds = connection->rds;

	if (!session)
		return NULL;
	session->rds = rds;
	session->connection = connection;
	session->route = *route;
	session->owner.async_event = note_qp_event;
	session->state = state;
	session->deadline = rds->now + patience;
	session->control_psn = draw_random(rds) & PSN_MASK;
	session->control.slots = session->control_slots;
	session->control.slot_size = CONTROL_SLOT_SIZE;
	session->ack_due = NEVER;
	list_init(&session->answers);
	list_init(&session->assembly.backlog);
	if (lane_open(&session->data, session, rds->config.credits) &&
	    lane_open(&session->control, session, CONTROL_SLOTS))
		return session;
	session_free(session);
	return NULL;
}

void session_end(struct rds_session *session)
{
	session->state = SESSION_ENDED;
	lane_stop(&session->data);
	lane_stop(&session->control);
	if (session->handshake)
		session->rds->ops->release(session->handshake);
	list_append(&session->rds->ended_sessions, &session->link);
}

void session_free(struct rds_session *session)
{
	lane_close(&session->data, session->rds);
	lane_close(&session->control, session->rds);
	list_for_each(link, &session->answers)
		free(container_of(link, struct answer, link));
	assembly_free(&session->assembly);
	free(session->parcel.answer);
	free(session->data.slots);
	free(session);
}

static struct rds_terms terms_of(const struct rds_session *session, uint8_t major, uint8_t minor)
{
	struct rds_connect_data data = { session->connection->local, session->connection->remote,
					 major, minor, !session->is_linux };
	struct rds_terms terms = { .qpn = session->data.qp->qpn };

	terms.length = rds_connect_data_encode(&data, terms.data);
	return terms;
}

struct rds_hello session_hello(const struct rds_session *session)
{
	const struct rds_connection *connection = session->connection;

	return (struct rds_hello){
		.generation = connection->generation,
		.peer_generation = connection->peer_generation,
		.ack = connection->next_expected - 1,
		.control_qpn = session->control.qp->qpn,
		.control_psn = session->control_psn,
		.mtu = session->rds->config.mtu,
		.credits = session->rds->config.credits,
	};
}

bool session_call(struct rds_connection *connection, const struct rds_route *route,
		  uint64_t patience)
{
	struct rds_session *session = create(connection, route, SESSION_CALLING, patience);
	struct rds_terms terms;

	if (!session)
		return false;
	terms = terms_of(session, PROTOCOL_MAJOR, PROTOCOL_MINOR);
	terms.mtu_halvings = connection->mtu_halvings;
	session->handshake = session->rds->ops->connect(session->rds, route, &terms, session);
	if (!session->handshake) {
		session_free(session);
		return false;
	}
	connection->session = session;
	return true;
}

static bool is_sound(const struct rds_hello *hello)
{
	return hello->generation && hello->mtu >= RDS_MTU_MIN && hello->credits &&
	       hello->credits <= RDS_CREDITS_MAX;
}

bool session_open(struct rds_session *session, const struct rds_hello *hello)
{
	struct rds *rds = session->rds;
	struct lane *data = &session->data;

	if (hello && (!is_sound(hello) || !lane_connect(&session->control, session, hello)))
		return false;
	data->slot_size =
		hello ? MIN(hello->mtu, rds->config.mtu) : RDS_HEADER_SIZE + RDS_LINUX_FRAGMENT;
	data->slots = malloc((size_t)data->slot_size * data->slot_count);
	if (!data->slots)
		return false;
	rds->ops->confirm(session->handshake);
	session->credits = hello ? hello->credits : 0;
	session->may_use_control = hello && session->state == SESSION_ACCEPTED;
	session->owes_hello = hello && session->state == SESSION_CALLING;
	session->owes_addresses = session->owes_stalls = true;
	session->last_traffic = session->last_progress = rds->now;
	session->state = SESSION_UP;
	connection_resume(session->connection, hello);
	return true;
}

/*
 * Both sides are calling. The lower address prevails, but takes the other's route, which is known
 * to work. Linux rejects whatever meets a call of its own, so it always prevails.
 */
static bool prevails(struct rds_connection *connection, const struct rds_connect_data *request,
		     const struct rds_route *route)
{
	count(connection->rds, RDS_CONNECTS_RACED);
	if (!request->is_verbatim || connection->session->is_doomed ||
	    memcmp(connection->local.raw, connection->remote.raw, sizeof(union ibv_gid)) > 0)
		return false;
	if (!route_equal(route, &connection->session->route)) {
		connection_part(connection, PARTING_QUIET);
		session_call(connection, route, ACCEPT_PATIENCE);
	}
	return true;
}

static bool accept_request(struct rds_session *session, struct rds_handshake *handshake,
			   const struct rds_connect_data *request)
{
	struct rds_hello hello = session_hello(session);
	struct rds_terms terms;

	session->handshake = handshake;
	session->is_linux = !request->is_verbatim;
	terms = terms_of(session, request->major, request->minor);
	if (request->is_verbatim) {
		rds_hello_encode(&hello, terms.data + terms.length);
		terms.length += RDS_HELLO_SIZE;
	}
	return lane_connect(&session->data, session, NULL) &&
	       session->rds->ops->accept(handshake, &terms);
}

struct rds_session *rds_take_request(struct rds *rds, struct rds_handshake *handshake,
				     const struct rds_route *route, const uint8_t *data)
{
	struct rds_connection *connection;
	struct rds_connect_data request;
	struct rds_session *session;

	read_clock(rds);
	if (!rds_connect_data_decode(data, gid_is_ipv4(&route->local), &request) ||
	    !route_is_up(route))
		return NULL;
	connection = connection_between(rds, &request.destination, &request.source);
	if (!connection && port_find_by_gid(rds->nic, &request.destination))
		connection = connection_add(rds, &request.destination, &request.source);
	if (!connection || (connection->session && connection->session->state == SESSION_CALLING &&
			    prevails(connection, &request, route)))
		return NULL;
	/* The peer has given up on any session that we still have. */
	connection_part(connection, PARTING_QUIET);
	connection_wake(connection);
	session = create(connection, route, SESSION_ACCEPTED, ACCEPT_PATIENCE);
	if (session && !accept_request(session, handshake, &request)) {
		session_free(session);
		return NULL;
	}
	return connection->session = session;
}

void rds_take_reply(struct rds_session *session, const uint8_t *data)
{
	bool is_ipv4 = gid_is_ipv4(&session->route.local);
	struct rds_connect_data reply;
	struct rds_hello hello;
	bool is_known = rds_connect_data_decode(data, is_ipv4, &reply);

	read_clock(session->rds);
	rds_hello_decode(data + rds_connect_data_size(is_ipv4), &hello);
	session->is_linux = !reply.is_verbatim;
	if (!is_known || !lane_connect(&session->data, session, NULL) ||
	    !session_open(session, reply.is_verbatim ? &hello : NULL))
		connection_part(session->connection, PARTING_FAULT);
}

void rds_take_confirmation(struct rds_session *session)
{
	read_clock(session->rds);
	if (session->is_linux && session->state == SESSION_ACCEPTED && !session_open(session, NULL))
		connection_part(session->connection, PARTING_FAULT);
}

void rds_take_ending(struct rds_session *session, enum rds_ending ending)
{
	static const char *const obstacles[] = {
		[RDS_REFUSED] = "no-node",	    [RDS_REJECTED] = "rejected",
		[RDS_MTU_REJECTED] = "smaller-mtu", [RDS_UNREACHABLE] = "unreachable",
		[RDS_DISCONNECTED] = "rejected",
	};
	struct rds_connection *connection = session->connection;
	bool is_goodbye = ending == RDS_DISCONNECTED && session->state == SESSION_UP;

	if (session->state == SESSION_CALLING)
		connection->obstacle = obstacles[ending];
	connection->mtu_halvings += ending == RDS_MTU_REJECTED;
	/* Its sockets have gone with it. */
	if (ending == RDS_REFUSED && gid_equal(&session->route.remote, &connection->remote))
		stalls_forget(connection);
	session_doom(session, is_goodbye ? PARTING_QUIET : PARTING_FAULT);
}
