/* A message from rds_send() to its end, which is an acknowledgement, a cancel or a loud failure. */
#include "rds/session.h"

#include <stdlib.h>

#define PONGS_MAX 4096
#define ORPHAN_CHECKS_PER_TIMEOUT 16

static void message_queue(struct rds_connection *connection, struct outgoing *message)
{
	message->connection = connection;
	list_append(&connection->queued, &message->link);
	connection->message_count++;
	connection_wake(connection);
}

void rds_send(struct rds *rds, struct outgoing *message)
{
	const struct envelope *envelope = &message->envelope;
	struct rds_connection *connection =
		connection_between(rds, &envelope->source, &envelope->destination) ?:
			connection_add(rds, &envelope->source, &envelope->destination);

	if (unlikely(!connection)) {
		rds->ops->finish(rds, message, ENOBUFS, "there is no room for another connection",
				 RDS_RDMA_DROPPED);
		return;
	}
	rds->messages_held++;
	message_queue(connection, message);
}

void message_answer_ping(struct rds_connection *connection, uint16_t port)
{
	struct outgoing *pong = connection->pong_count < PONGS_MAX ? malloc(sizeof(*pong)) : NULL;

	count(connection->rds, pong ? RDS_PINGS : RDS_PINGS_DROPPED);
	if (!pong)
		return;
	*pong = (struct outgoing){ .envelope.destination_port = port,
				   .is_orphan = true,
				   .is_pong = true };
	connection->pong_count++;
	message_queue(connection, pong);
}

static int transfer_status(const struct outgoing *message, int error)
{
	if (message->stage == STAGE_REFUSED)
		return RDS_RDMA_REMOTE_ERROR;
	if (!error || message->stage == STAGE_DONE)
		return RDS_RDMA_SUCCESS;
	if (error == EOPNOTSUPP)
		return RDS_RDMA_OTHER_ERROR;
	return error == ECANCELED ? RDS_RDMA_CANCELED : RDS_RDMA_DROPPED;
}

void message_finish(struct outgoing *message, int error, const char *reason)
{
	struct rds_connection *connection = message->connection;
	struct rds *rds = connection->rds;

	list_remove(&message->link);
	connection->message_count--;
	if (unlikely(message->is_pong)) {
		connection->pong_count--;
		free(message);
		return;
	}
	rds->messages_held--;
	rds->ops->finish(rds, message, error, reason, transfer_status(message, error));
}

void messages_fail(struct list *messages, int error, const char *reason)
{
	while (!list_is_empty(messages))
		message_finish(message_at(list_pop(messages)), error, reason);
}

/* An acknowledgement can overtake the answer to a transfer, which it then waits for. */
void messages_retire(struct rds_connection *connection, uint64_t ack)
{
	list_for_each(link, &connection->sent) {
		struct outgoing *message = message_at(link);

		if (message->sequence > ack || unlikely(message->stage == STAGE_ISSUED))
			break;
		message_finish(message, 0, NULL);
	}
}

void messages_take_back(struct rds_connection *connection, struct outgoing *in_progress)
{
	if (in_progress)
		list_append(&connection->sent, &in_progress->link);
	list_splice(&connection->sent, &connection->resend);
	list_for_each(link, &connection->sent) {
		struct outgoing *message = message_at(link);

		if (message->stage == STAGE_REFUSED) {
			message_finish(message, 0, NULL);
		} else if (message->stage == STAGE_ISSUED) {
			count(connection->rds, RDS_TRANSFERS_CUT);
			message_finish(message, ECONNRESET,
				       "the connection failed during the message's RDMA operation, "
				       "which is never repeated");
		}
	}
}

/* Nothing but the session's end stops half a parcel, or a verb that is using the memory. */
void rds_cancel(struct outgoing *message)
{
	struct rds_connection *connection = message->connection;
	struct rds_session *session = connection->session;
	bool is_in_progress = session && session->parcel.message == message;
	bool is_in_use = session && session->is_linux && message->stage == STAGE_ISSUED;

	if (is_in_progress)
		session->parcel.message = NULL;
	list_remove(&message->link);
	if (is_in_progress || is_in_use)
		connection_part(connection, PARTING_QUIET);
	message_finish(message, ECANCELED, NULL);
	/* What it held up may have been acknowledged. */
	if (connection->session)
		messages_retire(connection, session->peer_ack);
	connection_wake(connection);
}

static void expire_orphans(struct rds_connection *connection, struct list *messages,
			   uint64_t timeout)
{
	uint64_t now = connection->rds->now;

	list_for_each(link, messages) {
		struct outgoing *message = message_at(link);

		if (!message->is_orphan)
			continue;
		message->orphaned_at = MAX(message->orphaned_at ?: now, connection->down_since);
		if (now - message->orphaned_at >= timeout)
			message_finish(message, ETIMEDOUT,
				       "its socket is closed, and the peer has not answered within "
				       "orphan-timeout");
	}
}

uint64_t messages_expire_orphans(struct rds_connection *connection)
{
	struct rds *rds = connection->rds;
	uint64_t timeout = rds->config.orphan_timeout_ms * MILLISECOND;

	if (!connection->message_count)
		return NEVER;
	if (rds->now >= connection->next_orphan_check) {
		expire_orphans(connection, &connection->sent, timeout);
		expire_orphans(connection, &connection->parked, timeout);
		expire_orphans(connection, &connection->queued, timeout);
		connection->next_orphan_check = rds->now + timeout / ORPHAN_CHECKS_PER_TIMEOUT;
	}
	return connection->next_orphan_check;
}
