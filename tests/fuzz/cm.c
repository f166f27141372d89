/*
 * Messages for a connection manager, between the calls of its clients. Each starts as one that the
 * peer of some connection might send, with the right IDs.
 */
#include "cm/cm.h"
#include "fuzz.h"
#include "sim/random.h"

#define CLIENTS 6
#define LONGEST_WAIT (100 * SECOND)

static struct cm cm;
static struct input input;
static struct random randomness;
static uint64_t now;
static uint8_t last_sent[MAD_SIZE];

static struct client {
	struct cm_connection *connection; /* NULL once released */
	unsigned events;		  /* a bit for each that it has had */
	/* As they last were, so that messages can follow a connection into timewait. */
	struct cm_peer peer;
	uint32_t local_id, remote_id, qpn;
} clients[CLIENTS];

static uint64_t read_clock(struct cm *unused)
{
	return now;
}

static uint32_t draw_random(struct cm *unused)
{
	return random_next(&randomness);
}

static void send_mad(struct cm *unused, const struct cm_peer *peer, const uint8_t mad[MAD_SIZE])
{
	struct cm_message message;

	check_initialised(mad, MAD_SIZE);
	check(cm_decode(mad, MAD_SIZE, &message));
	memcpy(last_sent, mad, MAD_SIZE);
}

static struct cm_peer take_peer(void)
{
	return (struct cm_peer){ .member = take_one_of(&input, CM_REMOTE_MEMBER, 1, 2) };
}

static void remember(struct client *client)
{
	const struct cm_connection *connection = client->connection;

	if (connection)
		*client = (struct client){ client->connection,	  client->events,
					   connection->peer,	  connection->local_id,
					   connection->remote_id, connection->qpn };
}

static void release(struct client *client)
{
	remember(client);
	if (client->connection)
		cm_release(client->connection);
	client->connection = NULL;
}

/* Whatever the peer has asked for, these are values that fit their fields in a QP. */
static void check_attributes(const struct cm_connection *connection)
{
	struct ibv_qp_attr attr;

	if (connection->is_datagram || !cm_qp_attributes(connection, take_below(&input, 5), &attr))
		return;
	check(attr.path_mtu >= IBV_MTU_256 && attr.path_mtu <= IBV_MTU_4096);
	check(attr.timeout < 32 && attr.retry_cnt < 8 && attr.rnr_retry < 8);
	check(!((attr.sq_psn | attr.rq_psn | attr.dest_qp_num) >> 24));
}

static void act(struct client *client)
{
	static const uint8_t data[8];
	struct cm_connection *connection = client->connection;

	switch (connection ? take_below(&input, 8) : 0) {
	case 1:
		cm_accept(connection, &(struct cm_message){ .qpn = 100 + (client - clients) });
		break;
	case 2:
		cm_confirm(connection);
		break;
	case 3:
		cm_reject(connection, take_near(&input, CM_REJECT_CONSUMER), data, sizeof(data));
		break;
	case 4:
		cm_notify_established(connection);
		break;
	case 5:
		cm_disconnect(connection);
		break;
	case 6:
		release(client);
		break;
	case 7:
		check_attributes(connection);
		break;
	}
	remember(client);
}

static int take_request(struct cm_connection *connection, const struct cm_message *request)
{
	struct client *client = &clients[take_below(&input, CLIENTS)];
	struct cm_ip_header header;

	cm_ip_header_decode(request->private_data, &header);
	if (client->connection)
		return take_rarely(&input) ? CM_REQUEST_DROPPED : CM_REJECT_INVALID_SERVICE_ID;
	*client = (struct client){ connection };
	connection->owner = client;
	act(client);
	return CM_REQUEST_TAKEN;
}

static void take_event(struct cm_connection *connection, enum cm_event event,
		       const struct cm_message *message)
{
	const unsigned endings = 1 << CM_EVENT_REJECTED | 1 << CM_EVENT_UNREACHABLE;
	struct client *client = connection->owner;

	check(client->connection == connection);
	check(!(client->events & (1 << event | endings)));
	check(!(client->events & 1 << CM_EVENT_DISCONNECTED) == (event != CM_EVENT_TIMEWAIT_EXIT));
	check(message || (event != CM_EVENT_REPLIED && event != CM_EVENT_REJECTED));
	if (event == CM_EVENT_REJECTED && connection->is_active && !connection->remote_id &&
	    take_rarely(&input)) {
		cm_redirect(connection, take_peer().member, MILLISECOND);
		return;
	}
	client->events |= 1 << event;
	act(client);
}

static void connect_client(struct client *client)
{
	struct cm_peer peer = take_peer();
	struct cm_message request = { .kind = take_one_of(&input, CM_REQ, CM_REQ, CM_SIDR_REQ),
				      .qpn = 100 + (client - clients),
				      .mtu = IBV_MTU_1024 };

	cm_set_transport(&request,
			 take_one_of(&input, CM_TRANSPORT_RC, CM_TRANSPORT_UC, CM_TRANSPORT_XRC));
	release(client);
	*client = (struct client){ cm_connect(&cm, &peer, &request, client) };
	remember(client);
}

static void receive(const struct client *client)
{
	struct cm_peer from = take_rarely(&input) ? take_peer() : client->peer;
	struct cm_message again, message = { .kind = CM_REQ + take_below(&input, 9) };
	uint8_t mad[MAD_SIZE], copy[MAD_SIZE];

	message.local_id = take_near(&input, client->remote_id ?: 1 + (client - clients));
	message.remote_id = take_rarely(&input) ? 0 : client->local_id;
	message.qpn = message.eecn = take_near(&input, client->qpn);
	message.mtu = take_near(&input, IBV_MTU_1024);
	message.subject = take_below(&input, 4);
	message.reason = take_one_of(&input, 0, CM_REJECT_TIMEOUT, CM_REJECT_INVALID_ID);
	message.max_cm_retries = 2;
	message.ack_timeout = message.local_response_time = message.service_time =
		take_near(&input, CM_RESPONSE_TIME);
	cm_set_transport(&message, take_near(&input, CM_TRANSPORT_RC));
	cm_encode(&message, mad);
	take_damage(&input, mad, sizeof(mad));
	if (cm_decode(mad, sizeof(mad), &message)) {
		cm_encode(&message, copy);
		check(cm_decode(copy, sizeof(copy), &again));
		check(!memcmp((char *)&message, (char *)&again, sizeof(again)));
	}
	cm_receive(&cm, &from, mad, sizeof(mad) - (take_number(&input, 1) == UINT8_MAX));
}

static void pass_time(uint64_t duration)
{
	uint64_t end = now + duration;

	for (unsigned i = 0; i < 20 && cm_deadline(&cm) <= end; i++) {
		now = MAX(now, cm_deadline(&cm));
		cm_expire(&cm);
	}
	now = end;
}

static void take_step(void)
{
	struct client *client = &clients[take_below(&input, CLIENTS)];
	uint8_t returned[MAD_SIZE];

	switch (take_below(&input, 12)) {
	case 0 ... 4:
		receive(client);
		break;
	case 5 ... 7:
		act(client);
		break;
	case 8:
		connect_client(client);
		break;
	case 9:
		pass_time(take_one_of(&input, 40 * MILLISECOND, 5 * SECOND, LONGEST_WAIT));
		break;
	case 10:
		cm_member_gone(&cm, take_peer().member);
		break;
	default:
		memcpy(returned, last_sent, sizeof(returned));
		take_damage(&input, returned, sizeof(returned));
		cm_bounce(&cm, returned, take_one_of(&input, ECONNREFUSED, EHOSTUNREACH));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct cm_ops ops = { read_clock, draw_random, send_mad, take_request,
					   take_event };

	input = (struct input){ data, size };
	now = randomness.state = 0;
	memset(clients, 0, sizeof(clients));
	memset(last_sent, 0, sizeof(last_sent));
	check(cm_init(&cm, &ops));
	while (input.left)
		take_step();

	/* No message can make a connection stay once its client has gone. */
	for (struct client *client = clients; client < clients + CLIENTS; client++)
		release(client);
	for (unsigned i = 0; !list_is_empty(&cm.connections); i++) {
		check(i < 1000 && cm_deadline(&cm) != NEVER);
		pass_time(MAX(cm_deadline(&cm), now) - now);
	}
	cm_free(&cm);
	return 0;
}
