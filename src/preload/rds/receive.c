/* Receiving. Errors come first, then notices, each kind alone and without data, then messages. */
#include "host/host.h"
#include "host/system.h"
#include "preload/rds/rds.h"
#include "socket/bell.h"

/* About what ringing and silencing the bell cost together. */
#define LINGER (2 * MICROSECOND)

struct receiving {
	const struct rds_call *call;
	struct msghdr *message;
	int flags;
	size_t room;	     /* for the payload */
	size_t control_room; /* msg_controllen is what has been used of it */
	socklen_t name_room;
	bool has_taken_message;
};

static bool control_fits(const struct receiving *receiving, size_t length)
{
	return receiving->control_room - receiving->message->msg_controllen >= CMSG_LEN(length);
}

static void put_control(struct receiving *receiving, int level, int type, const void *data,
			size_t length)
{
	struct msghdr *message = receiving->message;
	struct cmsghdr header = { CMSG_LEN(length), level, type };
	char *to = (char *)message->msg_control + message->msg_controllen;

	if (!control_fits(receiving, length) || user_copy(to, &header, sizeof(header)) ||
	    user_copy(to + sizeof(header), data, length))
		message->msg_flags |= MSG_CTRUNC;
	else
		message->msg_controllen =
			MIN(message->msg_controllen + CMSG_SPACE(length), receiving->control_room);
}

/* As many as fit. A caller that has no room loses one, or it could never get past them. */
static bool take_rdma_notices(struct receiving *receiving)
{
	struct queue *notices = &receiving->call->socket->notices;
	struct rds_rdma_notify notice;
	struct front front;
	bool has_taken = false;

	while ((!has_taken || control_fits(receiving, sizeof(notice))) &&
	       queue_peek(notices, &front)) {
		memcpy(&notice, front.payload, sizeof(notice));
		if (queue_take(notices, &front)) {
			put_control(receiving, SOL_RDS, RDS_CMSG_RDMA_STATUS, &notice,
				    sizeof(notice));
			has_taken = true;
		}
	}
	return has_taken;
}

static bool take_relief_notice(struct receiving *receiving)
{
	struct shared_socket *socket = receiving->call->socket;
	uint64_t ports = socket->options.monitors_congestion && socket->relieved_ports ?
				 atomic_exchange(&socket->relieved_ports, 0) :
				 0;

	if (ports)
		put_control(receiving, SOL_RDS, RDS_CMSG_CONG_UPDATE, &ports, sizeof(ports));
	return ports;
}

static bool take_completions(struct receiving *receiving)
{
	struct queue *completions = &receiving->call->socket->completions;
	struct rds_zcopy_cookies cookies = { 0 };
	struct front front;

	if (likely(queue_is_empty(completions)) || !control_fits(receiving, sizeof(cookies)))
		return false;
	while (cookies.num < RDS_MAX_ZCOOKIES && queue_peek(completions, &front)) {
		if (queue_take(completions, &front))
			cookies.cookies[cookies.num++] = front.record.cookie;
	}
	if (cookies.num)
		put_control(receiving, SOL_RDS, RDS_CMSG_ZCOPY_COMPLETION, &cookies,
			    sizeof(cookies));
	return cookies.num;
}

/* Linux gives microseconds also for SO_TIMESTAMPNS. The offload rules are UDP's. */
static void put_timestamp(struct receiving *receiving, int option, uint64_t time)
{
	bool is_fine = option == SO_TIMESTAMPNS && receiving->call->socket->rules == RULES_OFFLOAD;
	int64_t stamp[] = { time / SECOND, time % SECOND / (is_fine ? 1 : MICROSECOND) };

	put_control(receiving, SOL_SOCKET, is_fine ? SO_TIMESTAMPNS : SO_TIMESTAMP, stamp,
		    sizeof(stamp));
}

/* A message is put in the queue whole, so only its wait there takes any time. */
static void put_latencies(struct receiving *receiving, struct rds_rx_trace_so points, uint64_t time)
{
	struct rds_cmsg_rx_trace trace;
	uint64_t now = wall_clock(); /* which may have been set back */

	memset(&trace, 0, sizeof(trace));
	trace.rx_traces = MIN(points.rx_traces, RDS_MSG_RX_DGRAM_TRACE_MAX);
	for (unsigned i = 0; i < trace.rx_traces; i++) {
		trace.rx_trace_pos[i] = points.rx_trace_pos[i];
		if (points.rx_trace_pos[i] == RDS_MSG_RX_DGRAM_DELIVERED)
			trace.rx_trace[i] = MAX(now, time) - time;
	}
	put_control(receiving, SOL_RDS, RDS_CMSG_RXPATH_LATENCY, &trace, sizeof(trace));
}

static int describe(struct receiving *receiving, const struct record *record)
{
	const struct shared_socket *socket = receiving->call->socket;
	const struct socket_options *options = &socket->options;
	struct msghdr *message = receiving->message;

	if (record->length > receiving->room)
		message->msg_flags |= MSG_TRUNC;
	if (unlikely(record->cookie))
		put_control(receiving, SOL_RDS, RDS_CMSG_RDMA_DEST, &record->cookie,
			    sizeof(record->cookie));
	if (unlikely(options->timestamp_option))
		put_timestamp(receiving, options->timestamp_option,
			      record->arrival ?: wall_clock());
	if (unlikely(options->latency_points.rx_traces))
		put_latencies(receiving, options->latency_points, record->arrival ?: wall_clock());
	take_completions(receiving);
	if (!message->msg_name)
		return 0;
	message->msg_namelen = receiving->name_room;
	return name_to_user(&(struct rds_name){ record->address, socket->name.scope, record->port },
			    message->msg_name, &message->msg_namelen);
}

static void note_read(const struct rds_call *call, const struct front *front)
{
	struct shared_socket *socket = call->socket;

	atomic_store_explicit(&call->mapping->talks_to_node, front->lane == NODE_LANE,
			      memory_order_relaxed);
	atomic_store_explicit(&socket->last_read, host_now(), memory_order_relaxed);
	tally(socket, TALLY_RECEIVED, 1);
	tally(socket, TALLY_RECEIVED_BYTES, front->record.length);
	if (unlikely(socket_after_read(socket)))
		call_node(call->board, socket, call->fd);
}

static ssize_t take_message(struct receiving *receiving)
{
	const struct msghdr *message = receiving->message;
	struct queue *received = &receiving->call->socket->received;
	bool is_peek = receiving->flags & MSG_PEEK;
	struct front front;
	size_t length;

	do {
		if (!queue_peek(received, &front))
			return -EAGAIN;
		length = MIN(front.record.length, receiving->room);
		if (user_scatter(message->msg_iov, message->msg_iovlen, front.payload, length))
			return -EFAULT;
	} while (unlikely(!(is_peek ? queue_still_has : queue_take)(received, &front)));
	receiving->has_taken_message = !is_peek;
	if (!is_peek)
		note_read(receiving->call, &front);
	return describe(receiving, &front.record) ?:
		       (ssize_t)(receiving->flags & MSG_TRUNC ? front.record.length : length);
}

/*
 * Without a monitor, relief only makes the descriptor readable. That outlasts one empty receive, so
 * that a program which reads until EAGAIN and then polls does not miss it.
 */
static void age_relief(struct shared_socket *socket)
{
	if (socket->relieved_ports && !socket->options.monitors_congestion &&
	    atomic_exchange(&socket->relief_is_stale, true))
		socket->relieved_ports = 0;
}

static ssize_t try_to_receive(struct receiving *receiving)
{
	const struct rds_call *call = receiving->call;
	struct shared_socket *socket = call->socket;
	int error = unlikely(socket->error) ? rds_take_error(call, "receive") : 0;

	if (error)
		return -error;
	if (unlikely(!queue_is_empty(&socket->notices) && take_rdma_notices(receiving)) ||
	    unlikely(take_relief_notice(receiving)))
		return 0;

	ssize_t result = take_message(receiving);

	if (result != -EAGAIN)
		return result;
	age_relief(socket);
	return node_is_alive(call->board) ? -EAGAIN :
					    -(rds_take_error(call, "receive") ?: ENETDOWN);
}

static bool has_news(const void *socket)
{
	return socket_has_news(socket);
}

static bool has_message(const void *context)
{
	const struct shared_socket *socket = context;

	return !queue_is_empty(&socket->received) || !queue_is_empty(&socket->notices) ||
	       socket->error;
}

static void silence(const struct rds_call *call)
{
	if (bell_silence(call->socket, call->fd))
		rds_have_node_ring(call, call->socket);
}

/* Returns as try_to_receive() does. A peek takes nothing, so it lets the bell ring. */
static ssize_t spin(struct receiving *receiving)
{
	const struct rds_call *call = receiving->call;
	struct shared_socket *socket = call->socket;
	struct wait wait = { has_news, socket };

	rds_settle(call);

	bool is_hushed = !(receiving->flags & MSG_PEEK) && bell_hush(socket);
	ssize_t result = wait_spinning(call, &wait);
	bool came_unrung = is_hushed && bell_unhush(socket);

	if (!rds_still_has_descriptor(call))
		return -EBADF;
	if (!result)
		result = try_to_receive(receiving);
	if (came_unrung && !receiving->has_taken_message && socket_has_news(socket))
		rds_have_node_ring(call, socket);
	return result;
}

/*
 * Completions of MSG_ZEROCOPY keep the descriptor readable, but end no blocking receive. So while
 * there are some, the bell is of no use, and the queue is looked at every so often.
 */
static int doze(const struct rds_call *call, struct wait *wait)
{
	if (rds_is_nonblocking(call))
		return -EAGAIN;
	return wait_briefly(call, wait);
}

static ssize_t wait_and_receive(struct receiving *receiving)
{
	const struct rds_call *call = receiving->call;
	struct shared_socket *socket = call->socket;
	struct wait wait = { has_message, socket, socket->options.receive_timeout };
	ssize_t result = socket->seems_nonblocking ? -EAGAIN : spin(receiving);

	while (result == -EAGAIN) {
		int error;

		if (unlikely(!queue_is_empty(&socket->completions) || socket->relieved_ports))
			error = doze(call, &wait);
		else
			error = wait_for_bell(call, &wait);
		if (error == -ETIMEDOUT && socket->rules == RULES_OFFLOAD)
			return -EAGAIN;
		if (error == -EAGAIN)
			return take_completions(receiving) ? 0 : -EAGAIN;
		if (error && error != -ENETDOWN)
			return error;
		result = try_to_receive(receiving);
		if (result == -EAGAIN && error)
			return error;
		if (result == -EAGAIN)
			silence(call);
	}
	return result;
}

/*
 * A reader that just keeps up with a stream would have the bell silenced and rung again for every
 * other message. So once it has been behind, it gives the next message a moment to come.
 */
static void linger(const struct rds_call *call)
{
	const struct shared_socket *socket = call->socket;
	struct mapping *mapping = call->mapping;
	bool has_backlog = !queue_is_empty(&socket->received);

	if (!has_backlog && mapping->had_backlog && !mapping->talks_to_node &&
	    call->board->spin_us && bell_is_set(socket)) {
		for (uint64_t until = host_now() + LINGER; !has_backlog && host_now() < until;
		     cpu_relax())
			has_backlog = !queue_is_empty(&socket->received);
	}
	atomic_store_explicit(&mapping->had_backlog, has_backlog, memory_order_relaxed);
}

ssize_t rds_receive(const struct rds_call *call, struct msghdr *message, int flags)
{
	ssize_t room = user_length(message->msg_iov, message->msg_iovlen), result;
	struct receiving receiving = { call,
				       message,
				       flags,
				       room,
				       message->msg_control ? message->msg_controllen : 0,
				       message->msg_namelen };

	if (unlikely(room < 0))
		return room;
	message->msg_controllen = 0;
	message->msg_namelen = 0;
	message->msg_flags = 0;
	if (unlikely(flags & MSG_OOB))
		return call->socket->rules == RULES_LINUX ? 0 : -EOPNOTSUPP;
	if (unlikely(flags & MSG_ERRQUEUE))
		return -EAGAIN;

	result = try_to_receive(&receiving);
	if (result == -EAGAIN && !(flags & MSG_DONTWAIT))
		result = wait_and_receive(&receiving);
	else if (result == -EAGAIN && take_completions(&receiving))
		result = 0;
	else if (result == -EAGAIN)
		silence(call);
	rds_note_poll(call, result == -EAGAIN);
	if (receiving.has_taken_message)
		linger(call);
	if (result != -EBADF)
		rds_settle(call);
	return result;
}
