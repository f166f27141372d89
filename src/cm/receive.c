/* What each arriving message does to a connection. Reporting an event is always the last step. */
#include "cm/connection.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

#define RESPONSE_TIME_MAX 21 /* as in Linux: a peer cannot have us wait for hours */

/* A remote ID or QP number is unique within one manager of one channel adapter. */
static struct hash_key remote_key(const struct cm_peer *peer, uint64_t guid, uint32_t number)
{
	return (struct hash_key){ guid, (uint64_t)peer->member << 32 | number };
}

static struct cm_connection *find_remote(struct cm *cm, struct hash_key key)
{
	struct hash_node *node = hash_table_find(&cm->by_remote_id, key);

	return node ? container_of(node, struct cm_connection, by_remote_id) : NULL;
}

/* The connection that a message names, if it comes from that connection's peer. */
static struct cm_connection *find_addressee(struct cm *cm, const struct cm_peer *from,
					    const struct cm_message *message)
{
	struct cm_connection *connection;
	uint64_t guid;

	if (message->kind == CM_REJ && message->reason == CM_REJECT_TIMEOUT &&
	    !message->remote_id) {
		memcpy(&guid, message->detail, sizeof(guid));
		connection = find_remote(cm, remote_key(from, be64toh(guid), message->local_id));
	} else {
		connection = connection_find(cm, message->remote_id);
	}
	if (!connection || connection->peer.member != from->member ||
	    connection->is_datagram != (message->kind == CM_SIDR_REP))
		return NULL;
	if (connection->remote_id && connection->remote_id != message->local_id)
		return NULL;
	return connection;
}

/* Answers without changing any connection. @answer holds what is particular to its kind. */
static void send_answer(struct cm *cm, const struct cm_peer *to, const struct cm_message *question,
			struct cm_message answer)
{
	uint8_t mad[MAD_SIZE];

	answer.transaction = question->transaction;
	answer.remote_id = question->local_id;
	if (!answer.local_id)
		answer.local_id = question->remote_id;
	answer.subject = question->kind == CM_REQ ? CM_ABOUT_REQ :
			 question->kind == CM_MRA ? CM_ABOUT_OTHER :
						    CM_ABOUT_REP;
	cm_encode(&answer, mad);
	cm->ops->send(cm, to, mad);
}

static void answer_stale(struct cm *cm, const struct cm_peer *to, const struct cm_message *question)
{
	send_answer(cm, to, question,
		    (struct cm_message){ .kind = CM_REJ, .reason = CM_REJECT_STALE_CONNECTION });
}

static void ask_for_patience(struct cm_connection *connection, const struct cm_message *repeated)
{
	send_answer(connection->cm, &connection->peer, repeated,
		    (struct cm_message){ .kind = CM_MRA,
					 .local_id = connection->local_id,
					 .service_time = CM_SERVICE_TIME });
}

/*
 * Takes what both a REQ and a REP say of their sender. False if its QP is connected already: then
 * the peer has forgotten that connection, which we end.
 */
static bool take_terms(struct cm_connection *connection, const struct cm_message *message,
		       uint32_t qpn)
{
	struct hash_key key = remote_key(&connection->peer, message->guid, qpn);
	struct hash_node *stale = hash_table_find(&connection->cm->by_remote_qpn, key);

	if (stale) {
		cm_disconnect(container_of(stale, struct cm_connection, by_remote_qpn));
		return false;
	}
	hash_table_insert(&connection->cm->by_remote_qpn, &connection->by_remote_qpn, key);
	connection->remote_qpn = qpn;
	connection->send_psn = message->psn;
	connection->rnr_retry = message->rnr_retry;
	connection->responder_resources = message->initiator_depth;
	connection->initiator_depth = message->responder_resources;
	return true;
}

/* Returns 0 or the reason to reject it. */
static int take_req(struct cm_connection *connection, const struct cm_message *request)
{
	enum cm_transport transport = cm_transport(request);

	if (transport != CM_TRANSPORT_RC && transport != CM_TRANSPORT_UC &&
	    transport != CM_TRANSPORT_XRC)
		return CM_REJECT_INVALID_TRANSPORT;
	if (request->mtu < IBV_MTU_256 || request->mtu > IBV_MTU_4096)
		return CM_REJECT_INVALID_MTU;
	if (!take_terms(connection, request, request->qpn))
		return CM_REJECT_STALE_CONNECTION;
	connection->transport = transport;
	connection->mtu = request->mtu;
	connection->retry_count = request->retry_count;
	connection->ack_timeout = request->ack_timeout;
	connection->max_retries = request->max_cm_retries;
	connection->response_time =
		cm_duration(MIN(request->local_response_time, RESPONSE_TIME_MAX));
	return 0;
}

static void receive_repeated_request(struct cm_connection *connection,
				     const struct cm_message *request)
{
	if (connection->state == CM_REQ_RECEIVED) {
		if (!connection->is_datagram)
			ask_for_patience(connection, request);
	} else if (connection->last_kind == CM_REP || connection->last_kind == CM_REJ ||
		   connection->last_kind == CM_SIDR_REP) {
		if (connection->state == CM_REP_SENT || connection->state == CM_TIMEWAIT)
			connection_repeat(connection);
	}
}

static void receive_request(struct cm *cm, const struct cm_peer *from,
			    const struct cm_message *request)
{
	bool is_datagram = request->kind == CM_SIDR_REQ;
	/* A SIDR_REQ has no GUID. */
	uint64_t sender = is_datagram ? from->path.destination.global.interface_id : request->guid;
	struct hash_key key = remote_key(from, sender, request->local_id);
	struct cm_connection *connection = find_remote(cm, key);
	int verdict;

	if (connection) {
		receive_repeated_request(connection, request);
		return;
	}
	connection = connection_create(cm, from);
	if (!connection && !is_datagram)
		send_answer(
			cm, from, request,
			(struct cm_message){ .kind = CM_REJ, .reason = CM_REJECT_NO_RESOURCES });
	if (!connection)
		return;
	connection->is_datagram = is_datagram;
	connection->remote_id = request->local_id;
	connection->transaction = request->transaction;
	connection->service_id = request->service_id;
	connection->ack_timeout = ROUND_TRIP;
	hash_table_insert(&cm->by_remote_id, &connection->by_remote_id, key);
	connection_enter(connection, CM_REQ_RECEIVED);

	verdict = is_datagram ? 0 : take_req(connection, request);
	if (!verdict)
		verdict = cm->ops->request(connection, request);
	if (verdict == CM_REQUEST_TAKEN)
		return;
	/* What no client has seen needs no ID and no timewait: a repeat is simply judged again. */
	connection->local_id = 0;
	if (verdict != CM_REQUEST_DROPPED)
		cm_reject(connection, verdict, NULL, 0);
	connection_free(connection);
}

static void receive_first_rep(struct cm_connection *connection, const struct cm_message *reply)
{
	uint32_t qpn = connection->transport == CM_TRANSPORT_XRC ? reply->eecn : reply->qpn;

	connection->remote_id = reply->local_id;
	connection_enter(connection, CM_REP_RECEIVED);
	if (!take_terms(connection, reply, qpn)) {
		struct cm_message stale = { .kind = CM_REJ, .reason = CM_REJECT_STALE_CONNECTION };

		cm_reject(connection, stale.reason, NULL, 0);
		connection_report(connection, CM_EVENT_REJECTED, &stale);
		return;
	}
	connection->ack_timeout = ack_timeout_for(connection->ack_timeout, reply->ack_delay);
	connection_report(connection, CM_EVENT_REPLIED, reply);
}

static void receive_rep(struct cm_connection *connection, const struct cm_message *reply)
{
	/* An ID of 0 stands for none, so the connection would seem to have had no reply. */
	if (!connection->is_active || !reply->local_id)
		return;
	if (connection->state == CM_REQ_SENT)
		receive_first_rep(connection, reply);
	else if (connection->state == CM_REP_RECEIVED)
		ask_for_patience(connection, reply);
	else if (connection->state == CM_ESTABLISHED || connection->last_kind == CM_REJ)
		connection_repeat(connection);
	else if (connection->state >= CM_TIMEWAIT)
		answer_stale(connection->cm, &connection->peer, reply);
}

static void receive_sidr_rep(struct cm_connection *connection, const struct cm_message *reply)
{
	if (connection->state != CM_REQ_SENT)
		return;
	connection_enter(connection, CM_CLOSED);
	connection_report(connection, CM_EVENT_REPLIED, reply);
}

static void receive_mra(struct cm_connection *connection, const struct cm_message *mra)
{
	bool is_awaited = (connection->state == CM_REQ_SENT && mra->subject == CM_ABOUT_REQ) ||
			  (connection->state == CM_REP_SENT && mra->subject == CM_ABOUT_REP);

	if (!is_awaited)
		return;
	connection->interval =
		cm_duration(mra->service_time) + cm_duration(connection->ack_timeout);
	connection_wait(connection, connection->interval);
}

static void receive_rej(struct cm_connection *connection, const struct cm_message *rejection)
{
	bool is_disconnecting = connection->state == CM_DREQ_SENT;

	if (connection->state >= CM_DREQ_RECEIVED)
		return;
	connection_enter(connection, CM_TIMEWAIT);
	connection_report(connection, is_disconnecting ? CM_EVENT_DISCONNECTED : CM_EVENT_REJECTED,
			  rejection);
}

static void receive_rtu(struct cm_connection *connection, const struct cm_message *rtu)
{
	cm_notify_established(connection);
}

static void receive_dreq(struct cm_connection *connection, const struct cm_message *request)
{
	enum cm_state state = connection->state;

	if (request->qpn != connection->qpn)
		return;
	if (state >= CM_TIMEWAIT) {
		send_answer(connection->cm, &connection->peer, request,
			    (struct cm_message){ .kind = CM_DREP });
	} else if (state == CM_REP_SENT || state == CM_ESTABLISHED || state == CM_DREQ_SENT) {
		connection->transaction = request->transaction;
		connection_enter(connection, CM_DREQ_RECEIVED);
		/* Crossing DREQs: our client has agreed already. */
		if (state == CM_DREQ_SENT)
			cm_disconnect(connection);
		connection_report(connection, CM_EVENT_DISCONNECTED, request);
	}
}

static void receive_drep(struct cm_connection *connection, const struct cm_message *reply)
{
	if (connection->state != CM_DREQ_SENT)
		return;
	connection_enter(connection, CM_TIMEWAIT);
	connection_report(connection, CM_EVENT_DISCONNECTED, reply);
}

static void (*const handlers[])(struct cm_connection *, const struct cm_message *) = {
	[CM_MRA] = receive_mra,		  [CM_REJ] = receive_rej,   [CM_REP] = receive_rep,
	[CM_RTU] = receive_rtu,		  [CM_DREQ] = receive_dreq, [CM_DREP] = receive_drep,
	[CM_SIDR_REP] = receive_sidr_rep,
};

static void lose_peer(struct cm_connection *connection)
{
	bool was_unheard = connection->bounce && connection->state == CM_REQ_SENT;
	struct cm_message message = {
		.kind = CM_REJ,
		.reason = was_unheard ? CM_REJECT_INVALID_SERVICE_ID : CM_REJECT_CONSUMER,
	};

	if (connection->is_datagram) {
		message = (struct cm_message){ .kind = CM_SIDR_REP,
					       .reason = was_unheard ? CM_SIDR_UNSUPPORTED :
								       CM_SIDR_REJECTED };
		receive_sidr_rep(connection, &message);
	} else if (connection->state < CM_ESTABLISHED) {
		receive_rej(connection, &message);
	} else if (connection->state == CM_DREQ_SENT) {
		message = (struct cm_message){ .kind = CM_DREP };
		receive_drep(connection, &message);
	} else if (connection->state == CM_ESTABLISHED) {
		message = (struct cm_message){ .kind = CM_DREQ, .qpn = connection->qpn };
		receive_dreq(connection, &message);
	}
}

void cm_receive(struct cm *cm, const struct cm_peer *from, const void *mad, size_t length)
{
	struct cm_connection *connection;
	struct cm_message message;

	if (!cm_decode(mad, length, &message))
		return;
	if (message.kind == CM_REQ || message.kind == CM_SIDR_REQ) {
		receive_request(cm, from, &message);
		return;
	}
	connection = find_addressee(cm, from, &message);
	if (message.kind == CM_MRA && message.subject == CM_ABOUT_OTHER) {
		if (!connection || connection->state >= CM_TIMEWAIT)
			send_answer(cm, from, &message,
				    (struct cm_message){ .kind = CM_REJ,
							 .reason = CM_REJECT_INVALID_ID });
		return;
	}
	if (connection && message.kind == CM_REJ && message.reason == CM_REJECT_INVALID_ID &&
	    connection->state == CM_ESTABLISHED)
		lose_peer(connection);
	else if (connection)
		handlers[message.kind](connection, &message);
	else if (message.kind == CM_DREQ)
		send_answer(cm, from, &message, (struct cm_message){ .kind = CM_DREP });
	else if (message.kind == CM_REP)
		answer_stale(cm, from, &message);
}

static void lose_member(struct cm *cm, uint32_t member, int bounce)
{
	struct list pending;

	/* An event's handler may create and release connections, so each is put back before it. */
	list_init(&pending);
	list_splice(&pending, &cm->connections);
	while (!list_is_empty(&pending)) {
		struct cm_connection *connection =
			container_of(list_pop(&pending), struct cm_connection, node);

		list_append(&cm->connections, &connection->node);
		if (connection->peer.member == member) {
			connection->bounce = bounce;
			lose_peer(connection);
		}
	}
}

void cm_member_gone(struct cm *cm, uint32_t member)
{
	lose_member(cm, member, 0);
}

/* Anybody can claim to return a message, but only those on the path know its ID. */
void cm_bounce(struct cm *cm, const uint8_t mad[MAD_SIZE], int error)
{
	struct cm_connection *connection;
	struct cm_message message;

	if (!cm_decode(mad, MAD_SIZE, &message))
		return;
	connection = connection_find(cm, message.local_id);
	if (!connection || !cm_peer_is_remote(&connection->peer))
		return;
	if (error == ECONNREFUSED && connection->state < CM_TIMEWAIT) {
		/* A host sends few such errors, so one has to do for all. */
		lose_member(cm, connection->peer.member, error);
	} else if (connection->state == CM_REQ_SENT) {
		connection->bounce = error;
		connection_give_up(connection);
	}
}
