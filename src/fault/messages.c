/* The connection manager's messages, as the rules see and answer them. */
#include "cm/connection.h"
#include "fault/match.h"

static struct cm_connection *connection_of(struct injector *injector,
					   const struct tapped_packet *packet,
					   const struct cm_message *message)
{
	bool is_in = packet->direction == DIRECTION_IN;

	return connection_find(injector->cm, is_in ? message->remote_id : message->local_id);
}

void describe_message(struct injector *injector, const struct tapped_packet *packet,
		      struct occasion *occasion)
{
	const struct cm_connection *connection;
	struct cm_message message;

	occasion->traffic = 0;
	if (!cm_decode(packet->payload, packet->header.length, &message))
		return;
	connection = connection_of(injector, packet, &message);
	occasion->traffic = TRAFFIC_REQ << (message.kind - CM_REQ);
	/* rdma_cm's service IDs end in the port. */
	occasion->service_port = connection ? connection->service_id : message.service_id;
}

uint16_t service_port_of(const struct injector *injector, const struct qp *qp)
{
	if (!injector->cm)
		return 0;
	list_for_each(node, &injector->cm->connections) {
		const struct cm_connection *connection =
			container_of(node, struct cm_connection, node);

		if (connection->qpn == qp->qpn && connection->state < CM_TIMEWAIT)
			return connection->service_id;
	}
	return 0;
}

struct tapped_packet message_refusal(const struct tapped_packet *request, uint16_t reason,
				     uint8_t mad[MAD_SIZE])
{
	struct tapped_packet refusal = *request;
	struct cm_message question;

	cm_decode(request->payload, request->header.length, &question);

	bool is_datagram = question.kind == CM_SIDR_REQ;
	struct cm_message answer = {
		.kind = is_datagram ? CM_SIDR_REP : CM_REJ,
		.transaction = question.transaction,
		.remote_id = question.local_id,
		.service_id = question.service_id,
		.subject = CM_ABOUT_REQ,
		.reason = is_datagram ? CM_SIDR_REJECTED : reason,
	};

	cm_encode(&answer, mad);
	refusal.payload = mad;
	refusal.path = path_reversed(&request->path);
	refusal.direction ^= DIRECTION_BOTH;
	return refusal;
}

/* Linux does so, whatever the state, when the neighbour's hardware address changes. */
void message_report_unreachable(struct injector *injector, const struct tapped_packet *packet)
{
	struct cm_connection *connection;
	struct cm_message message;

	cm_decode(packet->payload, packet->header.length, &message);
	connection = connection_of(injector, packet, &message);
	if (connection && connection->owner)
		connection_report(connection, CM_EVENT_UNREACHABLE, &message);
}
