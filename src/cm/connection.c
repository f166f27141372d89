/* The life of a connection, its timer, and what its client can do to it. */
#include "cm/connection.h"

#include "wire/psn.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#define PERMISSIVE_LID 0xffff
#define FIRST_EARLY_REPEAT (32 * MILLISECOND)
/* With many connections each is checked less often, so that the checks stay few. */
#define CHECK_INTERVAL SECOND
#define CHECK_SPACING MILLISECOND

bool cm_init(struct cm *cm, const struct cm_ops *ops)
{
	*cm = (struct cm){ .ops = ops, .id_mask = UINT32_MAX };
	list_init(&cm->connections);
	if (hash_table_init(&cm->by_local_id, ops->random(cm)) &&
	    hash_table_init(&cm->by_remote_id, ops->random(cm)) &&
	    hash_table_init(&cm->by_remote_qpn, ops->random(cm)))
		return true;
	cm_free(cm);
	return false;
}

void cm_free(struct cm *cm)
{
	list_for_each(node, &cm->connections)
		connection_free(container_of(node, struct cm_connection, node));
	hash_table_free(&cm->by_local_id);
	hash_table_free(&cm->by_remote_id);
	hash_table_free(&cm->by_remote_qpn);
	timer_heap_free(&cm->timers);
}

struct cm_connection *connection_find(struct cm *cm, uint32_t local_id)
{
	struct hash_node *node =
		hash_table_find(&cm->by_local_id, (struct hash_key){ 0, local_id });

	return node ? container_of(node, struct cm_connection, by_local_id) : NULL;
}

struct cm_connection *connection_create(struct cm *cm, const struct cm_peer *peer)
{
	struct cm_connection *connection;

	if (cm->by_local_id.count > cm->id_mask / 2 ||
	    !timer_heap_reserve(&cm->timers, cm->by_local_id.count + 1))
		return NULL;
	connection = calloc(1, sizeof(*connection));
	if (!connection)
		return NULL;
	connection->cm = cm;
	connection->peer = *peer;
	connection->receive_psn = cm->ops->random(cm) & PSN_MASK;
	do
		connection->local_id = cm->id_base | (cm->ops->random(cm) & cm->id_mask);
	while (!connection->local_id || connection_find(cm, connection->local_id));
	hash_table_insert(&cm->by_local_id, &connection->by_local_id,
			  (struct hash_key){ 0, connection->local_id });
	list_append(&cm->connections, &connection->node);
	return connection;
}

void connection_free(struct cm_connection *connection)
{
	struct cm *cm = connection->cm;

	connection_enter(connection, CM_CLOSED);
	hash_table_remove(&cm->by_local_id, &connection->by_local_id);
	list_remove(&connection->node);
	free(connection);
}

static void arm_timer(struct cm_connection *connection, uint64_t now)
{
	uint64_t pause = connection->pause;

	timer_arm(&connection->cm->timers, &connection->timer,
		  pause ? MIN(now + pause, connection->expiry) : connection->expiry);
}

void connection_wait(struct cm_connection *connection, uint64_t duration)
{
	uint64_t now = connection->cm->ops->now(connection->cm);

	connection->expiry = now + duration;
	arm_timer(connection, now);
}

static void await_check(struct cm_connection *connection)
{
	connection_wait(connection,
			MAX(CHECK_INTERVAL, connection->cm->by_local_id.count * CHECK_SPACING));
}

void connection_enter(struct cm_connection *connection, enum cm_state state)
{
	struct cm *cm = connection->cm;
	bool is_remote = cm_peer_is_remote(&connection->peer);
	bool is_asking = state == CM_REQ_SENT || state == CM_REP_SENT || state == CM_DREQ_SENT;

	connection->state = state;
	connection->pause = is_remote && is_asking ? FIRST_EARLY_REPEAT : 0;
	timer_disarm(&cm->timers, &connection->timer);
	if (is_remote && state == CM_ESTABLISHED)
		await_check(connection);
	/* Like Linux, we let the peer connect its QP again without waiting. */
	if (state >= CM_TIMEWAIT)
		hash_table_remove(&cm->by_remote_qpn, &connection->by_remote_qpn);
	if (state == CM_TIMEWAIT)
		connection_wait(connection, cm_duration(connection->ack_timeout));
	if (state == CM_CLOSED)
		hash_table_remove(&cm->by_remote_id, &connection->by_remote_id);
}

void connection_report(struct cm_connection *connection, enum cm_event event,
		       const struct cm_message *message)
{
	if (event == CM_EVENT_DISCONNECTED)
		connection->was_disconnected = true;
	if (connection->owner)
		connection->cm->ops->event(connection, event, message);
}

/* A message with the connection's IDs. */
static struct cm_message connection_message(const struct cm_connection *connection,
					    enum cm_kind kind)
{
	return (struct cm_message){
		.kind = kind,
		.transaction = connection->transaction,
		.local_id = connection->local_id,
		.remote_id = connection->remote_id,
	};
}

void connection_repeat(struct cm_connection *connection)
{
	connection->cm->ops->send(connection->cm, &connection->peer, connection->last_sent);
}

/* Sends a message and keeps it. REQ, REP, DREQ and SIDR_REQ repeat until a change of state. */
static void connection_send(struct cm_connection *connection, const struct cm_message *message)
{
	enum cm_kind kind = message->kind;

	connection->last_kind = kind;
	cm_encode(message, connection->last_sent);
	connection_repeat(connection);
	if (kind == CM_REQ || kind == CM_REP || kind == CM_DREQ || kind == CM_SIDR_REQ) {
		connection->retries_left = connection->max_retries;
		connection->interval = connection->response_time;
		connection_wait(connection, connection->interval);
	}
}

/* The sum of two times, to the nearest exponent. */
uint8_t ack_timeout_for(uint8_t round_trip, uint8_t ack_delay)
{
	return MIN(MAX(round_trip, ack_delay) + (abs(round_trip - ack_delay) <= 1), 31);
}

static void start_transaction(struct cm_connection *connection)
{
	struct cm *cm = connection->cm;

	connection->transaction = (uint64_t)cm->ops->random(cm) << 32 | connection->local_id;
}

static void describe_path(const struct path *path, struct cm_message *request)
{
	request->local_gid = path->source;
	request->remote_gid = path->destination;
	request->local_lid = path->is_roce ? PERMISSIVE_LID : path->source_lid;
	request->remote_lid = path->is_roce ? PERMISSIVE_LID : path->destination_lid;
	request->flow_label = path->flow_label;
	request->traffic_class = path->traffic_class;
	request->hop_limit = path->hop_limit;
	request->service_level = path->service_level;
	request->is_subnet_local = !path->has_grh;
}

/* Both sides state their own terms in the same fields. */
static void offer_terms(struct cm_connection *connection, struct cm_message *message)
{
	message->transaction = connection->transaction;
	message->local_id = connection->local_id;
	message->remote_id = connection->remote_id;
	message->psn = connection->receive_psn;
	connection->guid = message->guid;
	connection->qpn = message->qpn;
	connection->responder_resources = message->responder_resources;
	connection->initiator_depth = message->initiator_depth;
}

struct cm_connection *cm_connect(struct cm *cm, const struct cm_peer *peer,
				 const struct cm_message *request, void *owner)
{
	struct cm_connection *connection = connection_create(cm, peer);
	struct cm_message message = *request;

	if (!connection)
		return NULL;
	connection->owner = owner;
	connection->is_active = true;
	connection->is_datagram = message.kind == CM_SIDR_REQ;
	connection->transport = cm_transport(&message);
	connection->service_id = message.service_id;
	connection->mtu = message.mtu;
	connection->retry_count = message.retry_count;
	connection->ack_timeout = ROUND_TRIP;
	connection->max_retries = CM_MAX_RETRIES;
	connection->response_time = cm_duration(CM_RESPONSE_TIME) + cm_duration(ROUND_TRIP);
	start_transaction(connection);

	/* An XRC initiator only sends. */
	if (connection->transport == CM_TRANSPORT_XRC)
		message.responder_resources = message.retry_count = message.rnr_retry =
			message.has_srq = 0;
	offer_terms(connection, &message);
	describe_path(&peer->path, &message);
	message.ack_timeout = ack_timeout_for(message.ack_timeout ?: ROUND_TRIP, CM_ACK_DELAY);
	message.local_response_time = message.remote_response_time = CM_RESPONSE_TIME;
	message.max_cm_retries = CM_MAX_RETRIES;
	connection_enter(connection, CM_REQ_SENT);
	connection_send(connection, &message);
	return connection;
}

void cm_redirect(struct cm_connection *connection, uint32_t member, uint64_t delay)
{
	connection->peer.member = member;
	connection->retries_left = connection->max_retries + 1;
	connection_enter(connection, CM_REQ_SENT);
	connection_wait(connection, delay);
}

bool cm_accept(struct cm_connection *connection, const struct cm_message *reply)
{
	struct cm_message message = *reply;

	if (connection->state != CM_REQ_RECEIVED)
		return false;
	message.kind = connection->is_datagram ? CM_SIDR_REP : CM_REP;
	message.service_id = connection->service_id;
	message.ack_delay = CM_ACK_DELAY;
	offer_terms(connection, &message);
	/* An XRC target only receives. */
	if (connection->transport == CM_TRANSPORT_XRC) {
		message.eecn = message.qpn;
		message.qpn = message.initiator_depth = message.has_flow_control = message.has_srq =
			0;
	}
	connection_enter(connection, connection->is_datagram ? CM_TIMEWAIT : CM_REP_SENT);
	connection_send(connection, &message);
	return true;
}

bool cm_confirm(struct cm_connection *connection)
{
	struct cm_message message = connection_message(connection, CM_RTU);

	if (connection->state != CM_REP_RECEIVED)
		return false;
	connection_enter(connection, CM_ESTABLISHED);
	connection_send(connection, &message);
	return true;
}

bool cm_reject(struct cm_connection *connection, enum cm_reject_reason reason, const void *data,
	       size_t length)
{
	struct cm_message message = connection_message(connection, CM_REJ);
	uint64_t guid = htobe64(connection->guid);
	enum cm_state state = connection->state;

	if (state >= CM_ESTABLISHED || (connection->is_datagram && connection->is_active))
		return false;
	message.reason = reason;
	message.subject = state == CM_REQ_RECEIVED ? CM_ABOUT_REQ :
			  state == CM_REP_RECEIVED ? CM_ABOUT_REP :
						     CM_ABOUT_OTHER;
	if (connection->is_datagram) {
		message.kind = CM_SIDR_REP;
		message.service_id = connection->service_id;
		message.reason = reason == CM_REJECT_INVALID_SERVICE_ID ? CM_SIDR_UNSUPPORTED :
									  CM_SIDR_REJECTED;
	} else if (reason == CM_REJECT_TIMEOUT) {
		/* We may not know the peer's ID, so it goes by our ID and GUID. */
		message.detail_length = sizeof(guid);
		memcpy(message.detail, &guid, sizeof(guid));
	}
	if (length)
		memcpy(message.private_data, data, length);
	connection_enter(connection, CM_TIMEWAIT);
	connection_send(connection, &message);
	return true;
}

bool cm_notify_established(struct cm_connection *connection)
{
	if (connection->state != CM_REP_SENT)
		return false;
	connection_enter(connection, CM_ESTABLISHED);
	connection_report(connection, CM_EVENT_ESTABLISHED, NULL);
	return true;
}

void cm_disconnect(struct cm_connection *connection)
{
	struct cm_message message;

	if (connection->state == CM_ESTABLISHED) {
		start_transaction(connection);
		message = connection_message(connection, CM_DREQ);
		message.qpn = connection->remote_qpn;
		connection_enter(connection, CM_DREQ_SENT);
		connection_send(connection, &message);
	} else if (connection->state == CM_DREQ_RECEIVED) {
		message = connection_message(connection, CM_DREP);
		connection_enter(connection, CM_TIMEWAIT);
		connection_send(connection, &message);
	}
}

void cm_release(struct cm_connection *connection)
{
	bool is_asking = connection->state == CM_REQ_SENT;

	connection->owner = NULL;
	if (connection->state == CM_CLOSED || (is_asking && connection->is_datagram))
		connection_free(connection);
	else if (!cm_reject(connection, is_asking ? CM_REJECT_TIMEOUT : CM_REJECT_CONSUMER, NULL,
			    0))
		cm_disconnect(connection);
}

static void leave_timewait(struct cm_connection *connection)
{
	connection_enter(connection, CM_CLOSED);
	if (!connection->owner)
		connection_free(connection);
	else if (connection->was_disconnected)
		connection_report(connection, CM_EVENT_TIMEWAIT_EXIT, NULL);
}

void connection_give_up(struct cm_connection *connection)
{
	bool is_disconnecting = connection->state == CM_DREQ_SENT;

	/* The REJ is for a peer that is only slow, and will find our messages in the end. */
	if (!cm_reject(connection, CM_REJECT_TIMEOUT, NULL, 0))
		connection_enter(connection, CM_TIMEWAIT);
	connection_report(connection,
			  is_disconnecting ? CM_EVENT_DISCONNECTED : CM_EVENT_UNREACHABLE, NULL);
}

static void check_peer(struct cm_connection *connection)
{
	struct cm_message message = connection_message(connection, CM_MRA);
	uint8_t mad[MAD_SIZE];

	message.subject = CM_ABOUT_OTHER;
	cm_encode(&message, mad);
	connection->cm->ops->send(connection->cm, &connection->peer, mad);
	await_check(connection);
}

static void repeat_early(struct cm_connection *connection, uint64_t now)
{
	connection->pause *= 2;
	if (connection->pause > connection->response_time)
		connection->pause = 0;
	connection_repeat(connection);
	arm_timer(connection, now);
}

void cm_expire(struct cm *cm)
{
	uint64_t now = cm->ops->now(cm);
	struct timer *timer;

	while ((timer = timer_heap_pop(&cm->timers, now))) {
		struct cm_connection *connection = container_of(timer, struct cm_connection, timer);

		if (connection->state == CM_TIMEWAIT) {
			leave_timewait(connection);
		} else if (connection->state == CM_ESTABLISHED) {
			check_peer(connection);
		} else if (now < connection->expiry) {
			repeat_early(connection, now);
		} else if (connection->retries_left || cm->never_gives_up) {
			connection->retries_left -= !cm->never_gives_up;
			connection_repeat(connection);
			connection_wait(connection, connection->interval);
		} else {
			connection_give_up(connection);
		}
	}
}
