/*
 * What another host can say to an RDS node: connect data, hellos, fragments on the data QP and
 * notices on the control QP. Each starts as what the session expects next.
 */
#include "nic/requester.h"
#include "nic/responder.h"
#include "rds_victim.h"

#define CHECKSUM_AT 30

static struct rds_victim victim;

struct buffer {
	size_t size;
	uint8_t bytes[LARGEST_MTU];
};

static struct rds_connection *connection_to_peer(void)
{
	return connection_between(&victim.rds, &victim.route.local, &victim.route.remote);
}

static void write_hello(struct input *input, uint8_t *bytes)
{
	const struct rds_connection *connection = connection_to_peer();
	struct rds_hello hello = { .control_qpn = PEER_QPN };

	hello.generation = take_near(input, 2);
	hello.peer_generation = take_near(input, connection ? connection->generation : 0);
	hello.ack = take_near(input, 0);
	hello.mtu = take_near(input, LARGEST_MTU);
	hello.credits = take_near(input, 8);
	rds_hello_encode(&hello, bytes);
	take_damage(input, bytes, RDS_HELLO_SIZE);
}

static void shake_hands(struct rds_session *session, struct input *input)
{
	struct rds_connect_data data = { victim.route.remote, victim.route.local, 3, 1,
					 take_below(input, 3) < 2 };
	struct rds_route route = victim.route;
	uint8_t terms[RDS_TERMS_SIZE] = { 0 };
	size_t size = rds_connect_data_encode(&data, terms);

	take_damage(input, terms, size);
	if (!session || take_rarely(input)) {
		route.remote.raw[15] += 2 * take_rarely(input);
		rds_victim_call(&victim, &route, terms);
	} else if (session->state == SESSION_CALLING && !session->is_doomed) {
		write_hello(input, terms + size);
		rds_take_reply(session, terms);
	} else {
		rds_take_confirmation(session);
	}
}

/* Of @header's body, from @offset on, as much as there is room for. */
static void add_fragment(struct buffer *send, const struct rds_header *header, uint32_t offset,
			 struct input *input)
{
	uint8_t *at = send->bytes + send->size, *body = at + RDS_HEADER_SIZE;
	size_t room = sizeof(send->bytes) - send->size - RDS_HEADER_SIZE;
	size_t length = take_up_to(input, header->length - offset, room);

	rds_header_encode(header, at);
	/* A checksum of 0 is not checked, and so lets damage through. */
	if (take_rarely(input)) {
		memset(at + CHECKSUM_AT, 0, sizeof(uint16_t));
		take_damage(input, at, RDS_HEADER_SIZE);
	}
	memset(body, 0, length);
	if (header->kind == RDS_KIND_HELLO && length >= RDS_HELLO_SIZE)
		write_hello(input, body);
	else if (length == sizeof(struct rds_operands))
		memcpy(body, &(__be32){ htobe32(take_near(input, 8)) }, sizeof(__be32));
	else if (header->kind == RDS_KIND_ADDRESSES && length >= sizeof(union ibv_gid))
		memcpy(body, &victim.route.local, sizeof(union ibv_gid));
	take_damage(input, body, length);
	send->size += RDS_HEADER_SIZE + length;
}

static uint32_t take_length(enum rds_kind kind, struct input *input)
{
	switch (kind) {
	case RDS_KIND_HELLO:
		return RDS_HELLO_SIZE;
	case RDS_KIND_READ ... RDS_KIND_COMPARE_SWAP:
		return sizeof(struct rds_operands);
	case RDS_KIND_FIRST_STALLS ... RDS_KIND_ADDRESSES:
		return take_one_of(input, 0, 20, 32, 640);
	default:
		return take_one_of(input, 8, 0, 2000, RDS_MAP_WORDS * sizeof(uint64_t));
	}
}

static struct rds_header take_header(const struct rds_session *session, struct input *input)
{
	const struct rds_connection *connection = session->connection;
	struct rds_header header = { .kind = take_below(input, RDS_KIND_ADDRESSES + 2) };
	bool is_answer = header.kind == RDS_KIND_ANSWER || header.kind == RDS_KIND_REFUSAL;

	if (session->state == SESSION_ACCEPTED && !session->is_linux && !take_rarely(input))
		header.kind = RDS_KIND_HELLO;
	header.sequence = take_near(input, is_answer ? connection->next_sequence - 1 :
						       connection->next_expected);
	header.ack = take_rarely(input) ? 0 : take_near(input, connection->next_sequence - 1);
	header.length = take_near(input, take_length(header.kind, input));
	header.destination_port = take_one_of(input, 1, 1, 0);
	header.source_port = take_one_of(input, 1, 1, 0);
	header.flags = take_below(input, 8);
	header.credits = take_below(input, 4);
	header.cookie = take_near(input, 0);
	return header;
}

static void receive(struct qp *qp, struct packet_header header, const void *payload)
{
	header.flags = PACKET_ONLY;
	header.dest_qpn = qp->qpn;
	nic_receive(qp->nic, &header, payload, NULL);
}

static void send_fragments(const struct rds_session *session, struct qp *qp, struct input *input)
{
	const struct assembly *assembly = &session->assembly;
	struct buffer send = { 0 };

	if (assembly->length && qp == session->data.qp && !take_rarely(input)) {
		add_fragment(&send, &assembly->header, assembly->length, input);
	} else {
		do {
			struct rds_header header = take_header(session, input);

			add_fragment(&send, &header, 0, input);
		} while (send.size + RDS_HEADER_SIZE <= sizeof(send.bytes) && take_rarely(input));
	}
	receive(qp,
		(struct packet_header){ OP_SEND, .psn = sequence_psn(responder_sequence(qp)),
					.length = take_up_to(input, send.size, LARGEST_MTU) },
		send.bytes);
}

/* Answers the QP's oldest requests, as the transport of a Linux peer would. */
static void acknowledge(struct qp *qp, struct input *input)
{
	static const uint8_t zeros[LARGEST_MTU];
	uint8_t syndrome = take_rarely(input) ? SYNDROME_NAK_ACCESS : SYNDROME_ACK;

	for (unsigned i = take_one_of(input, 32, 1); i && qp->sq.done != qp->sq.started; i--) {
		const struct send_wqe *wqe = send_queue_at(&qp->sq, qp->sq.done);
		struct packet_header header = { OP_ACK, .syndrome = syndrome,
						.psn = (wqe->end_psn - 1) & PSN_MASK };

		if (syndrome == SYNDROME_ACK && wqe->header.operation == OP_READ) {
			header.operation = OP_READ_RESPONSE;
			header.length = wqe->length;
		} else if (syndrome == SYNDROME_ACK && wqe_draws_response(wqe)) {
			header.operation = OP_ATOMIC_ACK;
		}
		receive(qp, header, zeros);
	}
}

static void take_step(struct input *input)
{
	struct rds_connection *connection = connection_to_peer();
	struct rds_session *session = connection ? connection->session : NULL;
	unsigned choice = take_number(input, 1), step = choice % 16;
	uint64_t duration = 0;

	if (step >= 12)
		rds_victim_act(&victim, input);
	else if (step == 11)
		duration = take_one_of(input, MILLISECOND, 150 * MILLISECOND, 3 * SECOND);
	else if (step == 10 || !session || session->state == SESSION_CALLING)
		shake_hands(session, input);
	else if (step == 9 && take_rarely(input))
		rds_take_ending(session, take_below(input, RDS_DISCONNECTED + 1));
	else if (step >= 7)
		acknowledge(step == 7 ? session->control.qp : session->data.qp, input);
	else
		send_fragments(session, step >= 5 ? session->control.qp : session->data.qp, input);
	if (choice < 0xe0)
		rds_victim_run(&victim, duration);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	rds_victim_start(&victim, &input);
	while (input.left)
		take_step(&input);
	rds_victim_run(&victim, MILLISECOND);
	rds_victim_finish(&victim);
	return 0;
}
