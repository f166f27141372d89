/* Parcels are copied into the data QP's buffers, and leave as credits allow. */
#include "rds/session.h"

#include <assert.h>
#include <stdlib.h>

static void open_parcel(struct parcel *parcel, struct rds_header header, const void *body)
{
	parcel->is_open = true;
	parcel->header = header;
	parcel->body = body;
}

static struct outgoing *take_next_message(struct rds_session *session)
{
	struct rds_connection *connection = session->connection;
	struct rds *rds = session->rds;

	if (unlikely(!list_is_empty(&connection->resend))) {
		count(rds, RDS_MESSAGES_RESENT);
		session->parcel.header.flags = RDS_FLAG_RETRANSMITTED | RDS_FLAG_ACK_REQUIRED;
		return message_at(list_pop(&connection->resend));
	}
	while (!list_is_empty(&connection->queued)) {
		struct outgoing *message = message_at(connection->queued.next);

		if (unlikely(message->transfer) && session->transfers_in_flight == TRANSFERS_MAX)
			break;
		list_remove(&message->link);
		if (unlikely(message->transfer) && session->is_linux &&
		    transfer_is_masked(message->transfer)) {
			message_finish(message, EOPNOTSUPP,
				       "a masked atomic operation needs verbatim at both ends");
		} else if (unlikely(connection->peer_stall_count) &&
			   stalls_hold_back(connection, message)) {
			count(rds, RDS_MESSAGES_PARKED);
			list_append(&connection->parked, &message->link);
		} else {
			count(rds, RDS_MESSAGES_SENT);
			message->sequence = connection->next_sequence++;
			session->parcel.header.flags = 0;
			return message;
		}
	}
	return NULL;
}

/* The parcel's flags have been begun. Linux acknowledges only when it is asked. */
static void open_message(struct rds_session *session, const struct outgoing *message)
{
	const struct envelope *envelope = &message->envelope;
	bool is_urgent = message->is_urgent || message->transfer || session->is_linux;

	open_parcel(
		&session->parcel,
		(struct rds_header){
			.sequence = message->sequence,
			.length = envelope->length,
			.source_port = envelope->source_port,
			.destination_port = envelope->destination_port,
			.flags = session->parcel.header.flags |
				 (is_urgent ? RDS_FLAG_ACK_REQUIRED : 0),
			.kind = transfer_is_alone(message) ? RDS_KIND_SILENCE : RDS_KIND_MESSAGE,
			.used_key = envelope->used_key,
			.cookie = envelope->cookie,
		},
		NULL);
}

static void open_map(struct rds_session *session)
{
	struct rds *rds = session->rds;

	count(rds, RDS_STALL_NOTICES_SENT);
	session->owes_stalls = false;
	memcpy(session->told_map, rds->ops->stalled_ports(rds, &session->connection->local),
	       sizeof(session->told_map));
	open_parcel(
		&session->parcel,
		(struct rds_header){ .length = sizeof(session->told_map), .flags = RDS_FLAG_MAP },
		session->told_map);
}

static void open_hello(struct rds_session *session)
{
	struct rds_hello hello = session_hello(session);

	session->owes_hello = false;
	rds_hello_encode(&hello, session->parcel.hello);
	open_parcel(&session->parcel,
		    (struct rds_header){ .length = RDS_HELLO_SIZE, .kind = RDS_KIND_HELLO },
		    session->parcel.hello);
}

/* False if there is nothing to send. A verb for Linux leaves the parcel closed. */
static bool start_next(struct rds_session *session)
{
	struct parcel *parcel = &session->parcel;

	if (unlikely(parcel->message)) {
		open_message(session, parcel->message);
	} else if (unlikely(session->owes_hello)) {
		open_hello(session);
	} else if (unlikely(session->is_linux) && session->owes_stalls) {
		open_map(session);
	} else if (unlikely(!list_is_empty(&session->answers))) {
		parcel->answer = container_of(list_pop(&session->answers), struct answer, link);
		session->answer_count--;
		open_parcel(parcel, parcel->answer->header, parcel->answer->data);
	} else if ((parcel->message = take_next_message(session))) {
		if (unlikely(parcel->message->transfer) && parcel->message->stage == STAGE_UNSENT)
			transfer_issue(session);
		else
			open_message(session, parcel->message);
	} else if (unlikely(session->is_linux) &&
		   (session->ack_due <= session->rds->now || session->owes_heartbeat)) {
		count(session->rds, RDS_ACKS_SENT);
		session->owes_heartbeat = false;
		open_parcel(parcel, (struct rds_header){ 0 }, "");
	} else {
		return false;
	}
	return true;
}

static void close_parcel(struct rds_session *session)
{
	struct parcel *parcel = &session->parcel;

	if (likely(!parcel->body)) {
		list_append(&session->connection->sent, &parcel->message->link);
		parcel->message = NULL;
	} else {
		free(parcel->answer);
		parcel->answer = NULL;
	}
	parcel->is_open = false;
	parcel->offset = 0;
}

static const uint8_t *body_of(const struct parcel *parcel)
{
	assert(parcel->body || parcel->message);
	return parcel->body ?: parcel->message->payload;
}

/* Returns its size. */
static uint32_t write_fragment(struct rds_session *session, uint8_t *to, uint32_t room)
{
	struct parcel *parcel = &session->parcel;
	uint32_t length = MIN(parcel->header.length - parcel->offset, room - RDS_HEADER_SIZE);

	control_stamp(session, &parcel->header, to);
	if (parcel->header.sequence)
		session->last_traffic = session->rds->now;
	if (length)
		memcpy(to + RDS_HEADER_SIZE, body_of(parcel) + parcel->offset, length);
	parcel->offset += length;
	if (parcel->offset == parcel->header.length)
		close_parcel(session);
	return RDS_HEADER_SIZE + length;
}

/* A SEND that fills its last packet can share the next's system call, so a full one is padded. */
static void send_packed(struct rds_session *session)
{
	struct lane *lane = &session->data;
	uint8_t *slot = lane_next_slot(lane);
	uint32_t size = 0;

	do {
		size += write_fragment(session, slot + size, lane->slot_size - size);
		if (lane->slot_size - size < RDS_HEADER_SIZE) {
			memset(slot + size, 0, lane->slot_size - size);
			size = lane->slot_size;
		}
	} while (lane->slot_size - size > RDS_HEADER_SIZE &&
		 (session->parcel.is_open || start_next(session)));
	if (!--session->credits)
		count(session->rds, RDS_CREDIT_WAITS);
	lane_send(lane, session, size, 0);
}

static void send_to_linux(struct rds_session *session)
{
	const struct outgoing *message = session->parcel.message;
	bool is_fenced = message && message->transfer && message->transfer->is_fenced;
	struct lane *lane = &session->data;

	lane_send(lane, session, write_fragment(session, lane_next_slot(lane), lane->slot_size),
		  is_fenced ? IBV_SEND_FENCE : 0);
}

void send_parcels(struct rds_session *session)
{
	while (lane_has_room(&session->data) && (session->credits || session->is_linux) &&
	       (session->parcel.is_open || start_next(session))) {
		if (likely(!session->is_linux))
			send_packed(session);
		else if (session->parcel.is_open)
			send_to_linux(session);
		count(session->rds, RDS_SENDS_POSTED);
	}
}
