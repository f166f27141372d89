/* Sending: straight into a socket of this host, or into our own send queue for the node. */
#include "host/process.h"
#include "preload/rds/rdma.h"
#include "socket/bell.h"
#include "wire/ip_address.h"

#include <sched.h>

#define UNREAD_COMPLETIONS_MAX 65536
/* The node holds a transfer's bytes too, so they count against the send buffer, at a discount. */
#define TRANSFER_DISCOUNT 256
/* Lanes are held for the length of a copy, unless their writers have lost their cores. */
#define BUSY_YIELDS 64
/* Small messages take a long time to fill the send buffer. */
#define SENDS_TO_GIVE_WAY 512

/* What can keep a message from being accepted. Positive, beside minus an errno. */
enum hindrance {
	HINDRANCE_STALLED = 1,
	HINDRANCE_FULL,
	HINDRANCE_BUSY, /* the send queue has no free lane, or no room in it */
};

static const struct {
	int flags;
	int errors[HINDRANCE_BUSY + 1];
} rules[] = {
	[RULES_LINUX] = { MSG_DONTWAIT | MSG_ZEROCOPY, { 0, ENOBUFS, EAGAIN, EAGAIN } },
	[RULES_OFFLOAD] = { MSG_DONTWAIT | MSG_ZEROCOPY | MSG_NOSIGNAL | MSG_EOR | MSG_CONFIRM,
			    { 0, EWOULDBLOCK, ENOBUFS, ENOBUFS } },
};

struct sending {
	const struct rds_call *call;
	const struct msghdr *message;
	struct rds_name to;
	uint32_t length;
	struct controls controls;
	struct course way;
};

static bool is_stalled(const struct sending *sending)
{
	const struct course *way = &sending->way;

	if (way->destination)
		return way->destination->socket->stall;
	return way->peer && peer_port_is_stalled(sending->call->board, way->peer, sending->to.port);
}

/* Leaves a reservation to publish, unless it fails. */
static int write_message(const struct sending *sending, struct queue *queue, struct record *record,
			 struct reservation *room)
{
	const struct msghdr *message = sending->message;
	int error;

	record->length = sending->length;
	record->cookie = sending->controls.cookie;
	record->charge += charge_for(sending->length);
	error = -queue_reserve(queue, WRITER_PROGRAM, record, room);
	if (error)
		return error;
	error = (queue->reads_in_place ? user_gather : user_gather_afar)(
		room->payload, message->msg_iov, message->msg_iovlen, sending->length);
	if (!error && record->annex_length)
		error = controls_write_annex(&sending->controls,
					     (char *)room->payload + record->length);
	if (error)
		queue_abandon(queue, room);
	return error;
}

static int send_through_node(const struct sending *sending)
{
	const struct rds_call *call = sending->call;
	struct shared_socket *socket = call->socket;
	struct record record = { .address = sending->to.address,
				 .port = sending->to.port,
				 .annex_length = controls_annex_length(&sending->controls),
				 .charge = sending->controls.order.length / TRANSFER_DISCOUNT };
	struct reservation room;
	int error = write_message(sending, &socket->sent, &record, &room);

	if (error)
		return error == -EFAULT ? error : HINDRANCE_BUSY;

	uint64_t ticket = queue_publish(&socket->sent, &room);

	if (sending->way.route != ROUTE_PEER)
		socket->last_relayed = ticket;
	atomic_store_explicit(&call->mapping->talks_to_node, true, memory_order_relaxed);
	call_node(call->board, socket, call->fd);
	rds_plug_if_full(call);
	if (unlikely(ticket % SENDS_TO_GIVE_WAY == 0))
		rds_give_way(call);
	return 0;
}

/* The node takes a message out of the queue only when it has delivered it. */
static bool must_follow_relay(struct shared_socket *socket)
{
	uint64_t ticket = socket->last_relayed;

	return unlikely(ticket) &&
	       (!queue_is_empty(&socket->sent) ||
		!atomic_compare_exchange_strong(&socket->last_relayed, &ticket, 0));
}

static void announce(const struct rds_call *call, const struct mapping *to)
{
	if (!bell_is_needed(to->socket))
		return;

	int far_end = mapping_bell(to);

	if (far_end >= 0)
		bell_ring(to->socket, far_end);
	else
		rds_have_node_ring(call, to->socket);
}

static int send_directly(const struct sending *sending)
{
	const struct rds_call *call = sending->call;
	const struct rds_name *from = &call->socket->name;
	struct shared_socket *to = sending->way.destination->socket;
	struct record record = { .address = from->address,
				 .port = from->port,
				 .arrival = socket_arrival_time(to) };
	struct reservation room;
	int error = write_message(sending, &to->received, &record, &room);

	if (unlikely(error))
		return error == -EFAULT ? error : send_through_node(sending);
	queue_publish(&to->received, &room);
	announce(call, sending->way.destination);
	if (unlikely(socket_after_arrival(to)))
		call_node(call->board, to, call->fd);
	atomic_store_explicit(&call->mapping->talks_to_node, false, memory_order_relaxed);
	return 0;
}

static COLD int refuse_remote(const struct sending *sending)
{
	log_line("rds: send: ENETUNREACH: %s is not an address of this host, and %s",
		 gid_text(&sending->to.address).text,
		 process_settings()->net.count ? "the socket's own is not on a --net interface" :
						 "the program runs without --net");
	return -ENETUNREACH;
}

static int try_to_send(struct sending *sending)
{
	const struct rds_call *call = sending->call;
	struct shared_socket *socket = call->socket;
	struct course *way = &sending->way;

	if (way->destination)
		mapping_put(way->destination);
	way->destination = NULL;
	if (unlikely(socket->error || !node_is_alive(call->board))) {
		int error = rds_take_error(call, "send");

		if (error)
			return -error;
	}
	route_find(call, &sending->to, way);
	if (unlikely(way->route == ROUTE_PEER && !socket->is_networked))
		return refuse_remote(sending);
	if (unlikely(is_stalled(sending)))
		return HINDRANCE_STALLED;
	if (unlikely(socket_is_full(socket)))
		return HINDRANCE_FULL;
	if (way->route == ROUTE_NOBODY && !sending->controls.order.kind)
		return 0;
	if (way->destination && !sending->controls.order.kind && !must_follow_relay(socket))
		return send_directly(sending);
	return send_through_node(sending);
}

/* Has the node make the descriptor readable when the port is relieved. False if it is already. */
static bool ask_for_relief(const struct sending *sending)
{
	const struct rds_call *call = sending->call;
	uint64_t bit = RDS_CONG_MONITOR_MASK(sending->to.port);
	uint64_t awaited = atomic_fetch_or(&call->socket->awaited_ports, bit);

	slot_set_add(&call->board->refused, call->socket->slot);
	if (sending->way.destination)
		sending->way.destination->socket->has_refused = true;
	if (is_stalled(sending))
		return true;
	if (!(awaited & bit))
		call->socket->awaited_ports &= ~bit;
	return false;
}

static bool is_relieved(const void *context)
{
	return !is_stalled(context);
}

/* When a port of another host is relieved, the node empties this set and wakes their lobbies. */
static bool enlist_for_relief(const void *context)
{
	const struct rds_call *call = ((const struct sending *)context)->call;

	slot_set_add(&call->board->refused, call->socket->slot);
	return is_relieved(context);
}

static bool has_room(const void *context)
{
	return !socket_is_full(((const struct sending *)context)->call->socket);
}

static bool never(const void *context)
{
	return false;
}

/* Returns 0 to have the send tried again. */
static int outwait(struct sending *sending, enum hindrance hindrance, struct wait *wait)
{
	const struct rds_call *call = sending->call;
	struct mapping *destination = sending->way.destination;
	struct lobby *lobby = &call->socket->send_lobby;
	int error;

	wait->other = destination;
	wait->is_over = hindrance == HINDRANCE_STALLED ? is_relieved :
			hindrance == HINDRANCE_FULL    ? has_room :
							 never;
	error = wait_spinning(call, wait);
	if (error || wait->is_over(sending))
		return rds_still_has_descriptor(call) ? error : -EBADF;
	if (hindrance == HINDRANCE_BUSY)
		return wait_briefly(call, wait);
	if (hindrance == HINDRANCE_STALLED && destination) {
		lobby = &destination->socket->stall_lobby;
	} else if (hindrance == HINDRANCE_STALLED) {
		wait->is_over = enlist_for_relief;
	}
	return wait_in_lobby(call, wait, lobby);
}

static OUT_OF_LINE int persevere(struct sending *sending, int hindrance, int flags)
{
	const struct rds_call *call = sending->call;
	struct shared_socket *socket = call->socket;
	bool may_wait = socket->rules == RULES_LINUX && !(flags & MSG_DONTWAIT) &&
			!rds_is_nonblocking(call);
	struct wait wait = { .context = sending, .timeout = socket->options.send_timeout };

	for (unsigned yields = 0; hindrance > 0; hindrance = try_to_send(sending)) {
		int error = 0;

		if (hindrance == HINDRANCE_BUSY && yields++ < BUSY_YIELDS) {
			sched_yield();
		} else if (may_wait) {
			error = outwait(sending, hindrance, &wait);
		} else if (hindrance != HINDRANCE_STALLED || ask_for_relief(sending)) {
			tally(socket,
			      hindrance == HINDRANCE_STALLED ? TALLY_REFUSED_STALLED :
							       TALLY_REFUSED_FULL,
			      1);
			rds_plug_if_full(call);
			rds_note_poll(call, true);
			error = -rules[socket->rules].errors[hindrance];
		}
		if (error)
			return error;
	}
	return hindrance;
}

/* The payload has been copied, so the buffer is the program's again at once. */
static void complete_zerocopy(const struct rds_call *call, uint32_t cookie)
{
	struct queue *completions = &call->socket->completions;
	struct reservation room;
	int error;

	while ((error = queue_reserve(completions, WRITER_PROGRAM,
				      &(struct record){ .cookie = cookie }, &room)) == EBUSY)
		sched_yield();
	if (error)
		return;
	queue_publish(completions, &room);
	announce(call, call->mapping);
}

static int check_message(struct sending *sending, int flags)
{
	const struct msghdr *message = sending->message;
	const struct shared_socket *socket = sending->call->socket;
	ssize_t length = user_length(message->msg_iov, message->msg_iovlen);
	int error = 0;

	if (unlikely(length < 0))
		return (int)length;
	if (unlikely(flags & ~rules[socket->rules].flags))
		return -EOPNOTSUPP;
	if (message->msg_name && message->msg_namelen)
		error = name_from_user(message->msg_name, message->msg_namelen, NAME_TO_SEND,
				       &sending->to);
	else
		sending->to = socket->peer;
	if (unlikely(error))
		return error;
	if (unlikely(!socket->is_bound || gid_is_empty(&sending->to.address)))
		return -ENOTCONN;
	if (unlikely(gid_is_ipv4(&sending->to.address) != gid_is_ipv4(&socket->name.address)))
		return -EOPNOTSUPP;
	if (unlikely(length > RDS_MESSAGE_MAX || length > socket->options.send_buffer / 2))
		return -EMSGSIZE;
	sending->length = length;
	if (likely(!message->msg_controllen && !(flags & MSG_ZEROCOPY)))
		return 0;
	error = controls_parse(sending->call, message, flags, &sending->controls);
	if (!error && sending->controls.is_zerocopy &&
	    queue_load(&socket->completions).messages >= UNREAD_COMPLETIONS_MAX)
		return -ENOBUFS;
	return error;
}

/* Without a monitor, relief is only a reason to try again, and the program now does. */
static COLD void forget_relief(const struct rds_call *call, uint16_t port)
{
	if (call->socket->options.monitors_congestion)
		return;
	call->socket->relieved_ports &= ~RDS_CONG_MONITOR_MASK(port);
	rds_settle(call);
}

ssize_t rds_send(const struct rds_call *call, const struct msghdr *message, int flags)
{
	struct sending sending = { call, message };
	int error = check_message(&sending, flags);

	if (likely(!error)) {
		if (unlikely(call->socket->relieved_ports))
			forget_relief(call, sending.to.port);
		error = try_to_send(&sending);
	}
	if (unlikely(error > 0))
		error = persevere(&sending, error, flags);
	if (sending.way.destination)
		mapping_put(sending.way.destination);
	if (unlikely(error)) {
		if (sending.controls.has_mapped && error != -EBADF)
			region_free(call, sending.controls.cookie);
		return error;
	}
	if (unlikely(sending.controls.is_zerocopy))
		complete_zerocopy(call, sending.controls.zerocopy_cookie);
	tally(call->socket, TALLY_SENT, 1);
	tally(call->socket, TALLY_SENT_BYTES, sending.length);
	return sending.length;
}
