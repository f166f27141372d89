/*
 * Messages from a socket's send queue until they are over. The network half reads them where they
 * lie. One that has been overtaken, such as by those to a quicker host, or whose socket has been
 * closed, moves to the heap, so that it holds no ring in place.
 */
#include "host/process.h"
#include "node/node.h"
#include "wire/ip_address.h"

#include <stdlib.h>
#include <syslog.h>

/* A transfer with all that is needed to report on it. The data follows the pieces. */
struct held_transfer {
	struct rds_transfer transfer;
	struct transfer_order order;
	struct rds_iovec pieces[];
};

struct held_message {
	struct outgoing outgoing;
	struct node_socket *socket; /* NULL once that is gone */
	struct list of_node, of_socket, in_place;
	uint64_t number, ticket;
	uint64_t cursor; /* before it, in its lane */
	uint32_t charge;
	void *copy;
};

static uint64_t last_number;

static struct held_transfer *hold_transfer(const struct front *front)
{
	const char *annex = (const char *)front->payload + front->record.length;
	struct transfer_order order;

	memcpy(&order, annex, sizeof(order));

	size_t pieces_size = order.piece_count * sizeof(struct rds_iovec);
	struct held_transfer *held = malloc(sizeof(*held) + pieces_size + order.length);

	if (!held)
		return NULL;
	held->order = order;
	held->transfer = (struct rds_transfer){
		.kind = order.kind,
		.key = order.key,
		.offset = order.offset,
		.length = order.length,
		.is_fenced = order.flags & RDS_RDMA_FENCE,
		.is_silent = order.flags & RDS_RDMA_SILENT,
		.operands = order.operands,
		.data = &held->pieces[order.piece_count],
	};
	memcpy(held->pieces, annex + sizeof(order),
	       order.kind == TRANSFER_WRITE ? order.length : pieces_size);
	return held;
}

static void end_transfer(struct node_socket *socket, struct held_transfer *held, int status)
{
	const struct transfer_order *order = &held->order;
	struct record record = { .length = sizeof(struct rds_rdma_notify) };
	struct rds_rdma_notify notice;

	if (status == RDS_RDMA_SUCCESS && socket && order->kind != TRANSFER_WRITE &&
	    !agent_scatter(order->agent, held->pieces, order->piece_count, held->transfer.data))
		status = RDS_RDMA_OTHER_ERROR;
	node.counters[COUNTER_TRANSFERS_FAILED] += status != RDS_RDMA_SUCCESS;
	memset(&notice, 0, sizeof(notice));
	notice.user_token = order->token;
	notice.status = status;
	if (socket &&
	    (order->flags & RDS_RDMA_NOTIFY_ME ||
	     (status && socket->shared->options.reports_errors)) &&
	    queue_push(&socket->shared->notices, &record, &notice))
		socket_announce(socket);
	free(held);
}

/* For one that its sender will never hear of. */
static void log_loss(const struct refusal *loss)
{
	static struct refusal last;

	node.has_untold_loss = true;
	if (!strcmp(loss->text, last.text))
		return;
	last = *loss;
	log_line("rds: %s", loss->text);
	syslog(LOG_ERR, "%s", loss->text);
}

/* A living sender says so itself, at its next call: the node has no terminal. */
static void report_loss(struct node_socket *socket, const struct envelope *envelope, int error,
			const char *reason)
{
	struct refusal loss;

	refusal_write(&loss, "a message from port %u to %s port %u was not delivered: %s",
		      envelope->source_port, gid_text(&envelope->destination).text,
		      envelope->destination_port, reason ?: strerror(error));
	node.counters[COUNTER_LOST]++;
	if (socket && !socket->shared->is_closed) {
		if (!socket->shared->error) {
			socket->shared->error_cause = loss;
			socket->shared->error = error;
			socket_announce(socket);
		}
	} else {
		log_loss(&loss);
	}
	node.last_loss = loss;
}

static void count_orphan(const struct outgoing *orphan, int sign)
{
	int64_t size = sizeof(struct held_message) + orphan->envelope.length +
		       (orphan->transfer ? orphan->transfer->length : 0);

	delivery_count_orphans(&orphan->envelope.destination, sign * size);
}

void sockets_finish(struct outgoing *outgoing, int error, const char *reason, int transfer_status)
{
	struct held_message *message = container_of(outgoing, struct held_message, outgoing);
	struct node_socket *socket = message->socket;

	if (!socket)
		count_orphan(outgoing, -1);
	if (outgoing->transfer)
		end_transfer(socket,
			     container_of(outgoing->transfer, struct held_transfer, transfer),
			     transfer_status);
	if (error == ECANCELED)
		node.counters[COUNTER_CANCELLED]++;
	else if (error)
		report_loss(socket, &outgoing->envelope, error, reason);
	if (socket) {
		socket->shared->held -= message->charge;
		socket->last_finished = MAX(socket->last_finished, message->ticket);
		socket_touch(socket);
	}
	list_remove(&message->of_node);
	list_remove(&message->of_socket);
	list_remove(&message->in_place);
	free(message->copy);
	free(message);
}

static bool hand_to_network(struct node_socket *socket, const struct front *front,
			    const struct envelope *envelope, struct held_transfer *transfer)
{
	struct shared_socket *shared = socket->shared;
	struct held_message *message = malloc(sizeof(*message));

	if (!message)
		return false;

	uint32_t held =
		atomic_fetch_add(&shared->held, front->record.charge) + front->record.charge;

	*message = (struct held_message){
		.outgoing = { .envelope = *envelope,
			      .payload = front->payload,
			      .transfer = transfer ? &transfer->transfer : NULL,
			      .is_orphan = shared->is_closed,
			      .is_urgent = held >= shared->options.send_buffer / 4 },
		.socket = socket,
		.number = ++last_number,
		.ticket = front->record.ticket,
		.cursor = front->head,
		.charge = front->record.charge,
	};
	list_append(&node.messages, &message->of_node);
	list_append(&socket->messages, &message->of_socket);
	list_append(&socket->in_place[front->lane], &message->in_place);
	network_send(&message->outgoing);
	return true;
}

/* As on a queue pair, a message whose transfer has failed does not arrive. */
static bool relay(struct node_socket *socket, const struct front *front,
		  const struct envelope *envelope, struct held_transfer *transfer)
{
	int status = RDS_RDMA_SUCCESS;

	if (!delivery_has_room(envelope))
		return false;
	if (transfer)
		status = regions_serve(&transfer->transfer, false);
	if (status == RDS_RDMA_SUCCESS)
		delivery_relay(envelope, front->payload);
	if (transfer)
		end_transfer(socket, transfer, status);
	socket->last_finished = MAX(socket->last_finished, front->record.ticket);
	return true;
}

/* False if it has to be tried again. */
static bool pass_on(struct node_socket *socket, const struct front *front)
{
	const struct record *record = &front->record;
	const struct rds_name *source = &socket->shared->name;
	struct held_transfer *transfer = NULL;
	struct refusal why;
	enum route route;
	bool is_taken = true;

	if (record->annex_length && !(transfer = hold_transfer(front)))
		return false;

	struct envelope envelope = { source->address,
				     record->address,
				     source->port,
				     record->port,
				     record->length,
				     record->cookie,
				     transfer ? transfer->order.key : 0 };
	int error = names_route(&record->address, &route, &why);

	if (!error && route == ROUTE_PEER && !socket->shared->is_networked)
		error = refuse(&why, ENETUNREACH,
			       "the socket's address is not on a --net interface");
	if (error) {
		report_loss(socket, &envelope, error, why.text);
		if (transfer)
			end_transfer(socket, transfer, RDS_RDMA_DROPPED);
	} else {
		is_taken = (route == ROUTE_PEER ? hand_to_network : relay)(socket, front, &envelope,
									   transfer);
	}
	if (!is_taken)
		free(transfer);
	return is_taken;
}

void sending_take(struct node_socket *socket, unsigned most)
{
	struct shared_socket *shared = socket->shared;
	struct front front;

	for (; queue_peek(&shared->sent, &front); most--) {
		socket_touch(socket);
		if (!most || !pass_on(socket, &front)) {
			node.should_retry |= most > 0;
			slot_set_add(&node.board->calling, shared->slot);
			return;
		}
		queue_take(&shared->sent, &front);
	}
}

static bool move_to_heap(struct held_message *message)
{
	uint32_t length = message->outgoing.envelope.length;

	message->copy = malloc(length + 1);
	if (!message->copy)
		return false;
	message->outgoing.payload = memcpy(message->copy, message->outgoing.payload, length);
	list_remove(&message->in_place);
	return true;
}

/* Of those in place, moves all before @ticket, and returns the oldest that is left, or NULL. */
static struct held_message *clear_lane(struct node_socket *socket, unsigned lane, uint64_t ticket)
{
	list_for_each(link, &socket->in_place[lane]) {
		struct held_message *message = container_of(link, struct held_message, in_place);

		if (message->ticket >= ticket || !move_to_heap(message))
			return message;
	}
	return NULL;
}

void sending_release(struct node_socket *socket)
{
	struct queue *sent = &socket->shared->sent;

	for (unsigned lane = 0; lane < QUEUE_LANES; lane++) {
		const struct held_message *oldest = clear_lane(socket, lane, socket->last_finished);
		uint64_t floor = oldest ? oldest->cursor : sent->heads[lane];

		if (floor != sent->floors[lane])
			sent->floors[lane] = floor;
	}
	if (!socket_is_full(socket->shared))
		lobby_wake(&socket->shared->send_lobby);
}

bool sending_orphan(struct node_socket *socket)
{
	sending_take(socket, UINT_MAX);
	if (!queue_is_empty(&socket->shared->sent))
		return false;
	for (unsigned lane = 0; lane < QUEUE_LANES; lane++) {
		if (clear_lane(socket, lane, UINT64_MAX))
			return false;
	}
	if (socket->shared->error)
		log_loss(&socket->shared->error_cause);
	while (!list_is_empty(&socket->messages)) {
		struct held_message *message =
			container_of(list_pop(&socket->messages), struct held_message, of_socket);

		message->socket = NULL;
		message->outgoing.is_orphan = true;
		count_orphan(&message->outgoing, 1);
	}
	return true;
}

void sending_cancel(struct node_socket *socket, const struct rds_name *destination)
{
	struct list chosen;

	list_init(&chosen);
	sending_take(socket, UINT_MAX);
	list_for_each(link, &socket->messages) {
		const struct envelope *envelope =
			&container_of(link, struct held_message, of_socket)->outgoing.envelope;

		if (gid_equal(&envelope->destination, &destination->address) &&
		    envelope->destination_port == destination->port) {
			list_remove(link);
			list_append(&chosen, link);
		}
	}
	while (!list_is_empty(&chosen))
		network_cancel(
			&container_of(chosen.next, struct held_message, of_socket)->outgoing);
}

uint64_t sending_take_all(void)
{
	list_for_each(link, &node.sockets)
		sending_take(container_of(link, struct node_socket, link), UINT_MAX);
	return last_number;
}

bool sending_is_done_through(uint64_t number)
{
	return list_is_empty(&node.messages) ||
	       container_of(node.messages.next, struct held_message, of_node)->number > number;
}

void sending_list(void (*visit)(void *context, const struct outgoing *message), void *context)
{
	list_for_each(link, &node.messages)
		visit(context, &container_of(link, struct held_message, of_node)->outgoing);
}
