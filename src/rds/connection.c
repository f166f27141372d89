/* The life of a connection: when it makes a session, and when it ends one. */
#include "rds/session.h"

#include <stdlib.h>

/* Beyond this, one that holds nothing is forgotten, which its peer takes for a restart. */
#define CONNECTIONS_MAX 16384
/* Linux has none. */
#define LINUX_GENERATION 1

#define FIRST_PATIENCE (200 * MILLISECOND)
#define PATIENCE_DOUBLINGS 4
#define FIRST_PAUSE MILLISECOND
#define PAUSE_DOUBLINGS 10
#define HEARTBEATS_PER_TIMEOUT 4
#define DELIVERY_RETRY MILLISECOND

static struct hash_key key_of(const union ibv_gid *local, const union ibv_gid *remote)
{
	return (struct hash_key){ remote->global.subnet_prefix ^ local->global.interface_id,
				  remote->global.interface_id };
}

static bool joins(const struct rds_connection *connection, const union ibv_gid *local,
		  const union ibv_gid *remote)
{
	return gid_equal(&connection->remote, remote) && gid_equal(&connection->local, local);
}

struct rds_connection *connection_between(struct rds *rds, const union ibv_gid *local,
					  const union ibv_gid *remote)
{
	if (likely(rds->recent_connection && joins(rds->recent_connection, local, remote)))
		return rds->recent_connection;
	for (struct hash_node *node =
		     hash_table_find(&rds->connection_table, key_of(local, remote));
	     node; node = hash_table_find_next(node)) {
		struct rds_connection *connection = container_of(node, struct rds_connection, node);

		if (joins(connection, local, remote))
			return rds->recent_connection = connection;
	}
	return NULL;
}

static bool forget_one(struct rds *rds)
{
	list_for_each(link, &rds->connections) {
		struct rds_connection *connection = container_of(link, struct rds_connection, link);

		if (!connection->session && !connection->message_count) {
			connection_remove(connection);
			return true;
		}
	}
	return false;
}

struct rds_connection *connection_add(struct rds *rds, const union ibv_gid *local,
				      const union ibv_gid *remote)
{
	struct rds_connection *connection;

	if ((rds->connection_table.count == CONNECTIONS_MAX && !forget_one(rds)) ||
	    !timer_heap_reserve(&rds->timers, rds->connection_table.count + 1))
		return NULL;
	connection = calloc(1, sizeof(*connection));
	if (!connection)
		return NULL;
	connection->rds = rds;
	connection->local = *local;
	connection->remote = *remote;
	connection->generation = (uint64_t)draw_random(rds) << 32 | draw_random(rds) | 2;
	connection->next_sequence = connection->next_expected = 1;
	list_init(&connection->busy_link);
	list_init(&connection->queued);
	list_init(&connection->parked);
	list_init(&connection->sent);
	list_init(&connection->resend);
	list_append(&rds->connections, &connection->link);
	hash_table_insert(&rds->connection_table, &connection->node, key_of(local, remote));
	return connection;
}

void connection_remove(struct rds_connection *connection)
{
	struct rds *rds = connection->rds;

	connection_part(connection, PARTING_QUIET);
	stalls_forget(connection);
	list_splice(&connection->sent, &connection->queued);
	messages_fail(&connection->sent, ESHUTDOWN, "the node has stopped");
	timer_disarm(&rds->timers, &connection->timer);
	hash_table_remove(&rds->connection_table, &connection->node);
	list_remove(&connection->link);
	list_remove(&connection->busy_link);
	rds->recent_connection = NULL;
	free(connection);
}

static void meet_generation(struct rds_connection *connection, uint64_t generation)
{
	if (generation == connection->peer_generation)
		return;
	if (connection->peer_generation) {
		count(connection->rds, RDS_PEER_RESTARTS);
		messages_fail(&connection->sent, ECONNRESET,
			      "the peer's node restarted before it had acknowledged the message");
	}
	connection->peer_generation = generation;
	connection->next_expected = 1;
	connection->alternate_count = 0;
	/* Linux remembers the numbers of our earlier lives, and would drop a repeat below them. */
	if (generation == LINUX_GENERATION)
		connection->next_sequence = MAX(connection->next_sequence, connection->rds->now);
}

void connection_resume(struct rds_connection *connection, const struct rds_hello *hello)
{
	struct rds *rds = connection->rds;
	struct rds_session *session = connection->session;

	count(rds, RDS_CONNECTS);
	if (connection->last_route.port && !route_equal(&connection->last_route, &session->route))
		count(rds, RDS_FAILOVERS);
	connection->last_route = session->route;
	connection->suspects_last_route = connection->owes_call = false;
	connection->attempts = connection->mtu_halvings = 0;
	connection->obstacle = NULL;
	list_remove(&connection->link);
	list_append(&rds->connections, &connection->link);

	meet_generation(connection, hello ? hello->generation : LINUX_GENERATION);
	if (hello && hello->peer_generation == connection->generation)
		messages_retire(connection, hello->ack);
	list_splice(&connection->resend, &connection->sent);
	/* Linux may have restarted unseen, so it hears only of what it sends in this session. */
	session->ack = hello ? connection->next_expected - 1 : 0;
	connection_wake(connection);
}

/* The next route is tried at once. When all have failed, a pause grows, and so does its spread. */
static void count_failed_attempt(struct rds_connection *connection)
{
	struct rds *rds = connection->rds;
	struct rds_route unused;
	unsigned routes = MAX(routes_choose(connection, 0, &unused), 1);
	uint64_t pause = FIRST_PAUSE << MIN(connection->attempts / routes, PAUSE_DOUBLINGS);

	count(rds, RDS_CONNECTS_FAILED);
	if (++connection->attempts % routes)
		return;
	connection->owes_call = false;
	connection->next_attempt = rds->now + pause / 2 + draw_random(rds) % (pause / 2);
}

void connection_part(struct rds_connection *connection, enum parting parting)
{
	struct rds_session *session = connection->session;
	struct rds *rds = connection->rds;

	if (!session)
		return;
	read_clock(rds);
	if (session->state == SESSION_UP) {
		rds->counters[RDS_RESETS] += parting != PARTING_QUIET;
		connection->suspects_last_route = parting == PARTING_ROUTE;
		connection->owes_call = parting == PARTING_ROUTE;
		connection->down_since = rds->now;
		/* A fault that comes back with each session is not to have us spin. */
		connection->next_attempt = rds->now + (parting == PARTING_FAULT ? FIRST_PAUSE : 0);
	} else if (parting != PARTING_QUIET) {
		count_failed_attempt(connection);
	}
	session_end(session);
	connection->session = NULL;
	messages_take_back(connection, session->parcel.message);
	connection_wake(connection);
}

/* A sender that waits for a stalled port has nothing queued, and has to hear of its end. */
static bool wants_session(const struct rds_connection *connection)
{
	return connection->message_count || connection->peer_stall_count || connection->owes_call;
}

static void call(struct rds_connection *connection)
{
	struct rds_route route;
	unsigned routes = routes_choose(connection, connection->attempts, &route);

	if (!routes || !session_call(connection, &route,
				     FIRST_PATIENCE << MIN(connection->attempts / routes,
							   PATIENCE_DOUBLINGS))) {
		connection->obstacle = "no-route";
		count_failed_attempt(connection);
		connection_wake(connection);
	}
}

/* This and the next two return when they have to be called again. */
static uint64_t attend_down(struct rds_connection *connection)
{
	uint64_t now = connection->rds->now, next_check = messages_expire_orphans(connection);

	if (!connection->session && wants_session(connection) && now >= connection->next_attempt)
		call(connection);
	if (connection->session && now >= connection->session->deadline) {
		connection->obstacle = connection->obstacle ?: "no-answer";
		connection_part(connection, PARTING_ROUTE);
	}
	if (connection->session)
		return MIN(next_check, connection->session->deadline);
	return wants_session(connection) ? MIN(next_check, connection->next_attempt) : NEVER;
}

/* With only one route, giving up gains nothing, and is left to the QP's own retries. */
static uint64_t watch_route(struct rds_connection *connection)
{
	struct rds_session *session = connection->session;
	uint64_t now = connection->rds->now;
	uint64_t timeout = connection->rds->config.path_timeout_ms * MILLISECOND;
	struct rds_route unused;

	if (now - session->last_progress < timeout)
		return session->last_progress + timeout;
	if (!session->is_linux && routes_choose(connection, 0, &unused) > 1)
		connection_part(connection, PARTING_ROUTE);
	return NEVER;
}

static uint64_t attend_up(struct rds_connection *connection)
{
	struct rds_session *session = connection->session;
	struct rds *rds = connection->rds;
	uint64_t heartbeat = rds->config.path_timeout_ms * MILLISECOND / HEARTBEATS_PER_TIMEOUT;
	uint64_t idle_at = session->last_traffic + rds->config.idle_disconnect_ms * MILLISECOND;
	uint64_t next;

	if (unlikely(session->assembly.is_deferred) && !receive_backlog(session)) {
		connection_part(connection, PARTING_FAULT);
		return NEVER;
	}
	if (wants_session(connection) && !session_has_sends_in_flight(session) &&
	    rds->now - session->last_progress >= heartbeat)
		session->owes_heartbeat = true;
	send_parcels(session);
	control_send(session);

	/* An acknowledgement that is overdue waits for a completion. */
	next = session->ack_due > rds->now ? session->ack_due : NEVER;
	if (unlikely(session->assembly.is_deferred))
		next = MIN(next, rds->now + DELIVERY_RETRY);
	if (session_has_sends_in_flight(session))
		return MIN(watch_route(connection), next);
	if (wants_session(connection))
		return MIN(next, MAX(session->last_progress + heartbeat, rds->now + MILLISECOND));
	if (rds->now < idle_at || next != NEVER)
		return next != NEVER ? next : idle_at;
	count(rds, RDS_IDLE_DISCONNECTS);
	connection_part(connection, PARTING_QUIET);
	return NEVER;
}

void connection_attend(struct rds_connection *connection)
{
	if (unlikely(connection->session && connection->session->is_doomed))
		connection_part(connection, connection->session->doom);
	if (likely(connection->session && connection->session->state == SESSION_UP))
		connection_wake_by(connection, attend_up(connection));
	else
		connection_wake_by(connection, attend_down(connection));
}

static uint32_t length_of(const struct list *list)
{
	uint32_t length = 0;

	list_for_each(link, list)
		length++;
	return length;
}

static struct connection_report describe(const struct rds_connection *connection)
{
	const struct rds_session *session = connection->session;
	const struct rds_route *route = session ? &session->route : &connection->last_route;
	bool is_up = session && session->state == SESSION_UP;
	bool is_connecting = !is_up && (session || wants_session(connection));
	uint32_t unacknowledged = length_of(&connection->sent) + length_of(&connection->resend);

	return (struct connection_report){
		.local = connection->local,
		.remote = connection->remote,
		.path_local = route->port ? route->local : connection->local,
		.path_remote = route->port ? route->remote : connection->remote,
		.state = is_up ? "up" : (is_connecting ? "connecting" : "down"),
		.obstacle = is_connecting && connection->obstacle ? connection->obstacle : "none",
		.is_up = is_up,
		.is_connecting = is_connecting,
		.next_sent = connection->next_sequence,
		.next_expected = connection->next_expected,
		.queued = connection->message_count - unacknowledged,
		.unacknowledged = unacknowledged,
		.mtu = is_up ? session->data.slot_size : 0,
		.send_depth = is_up ? session->data.slot_count : 0,
		.receive_depth = connection->rds->config.receive_ring,
	};
}

void rds_list_connections(const struct rds *rds,
			  void (*visit)(void *context, const struct connection_report *report),
			  void *context)
{
	list_for_each(link, &rds->connections) {
		struct connection_report report =
			describe(container_of(link, struct rds_connection, link));

		visit(context, &report);
	}
}
