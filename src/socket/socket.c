#include "socket/socket.h"

#include "host/insist.h"

#include <time.h>

/* Tiny messages fill a lane with their records long before they fill a large buffer. */
#define UNREAD_MESSAGES_MAX 32768

uint32_t socket_unacknowledged(const struct shared_socket *socket)
{
	/* In this order: the node adds a message to what it holds before it takes it. */
	uint32_t untaken = queue_load(&socket->sent).charge;

	return untaken + socket->held;
}

uint64_t wall_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

uint64_t socket_arrival_time(const struct shared_socket *socket)
{
	const struct socket_options *options = &socket->options;

	return options->timestamp_option || options->latency_points.rx_traces ? wall_clock() : 0;
}

bool socket_relieve(struct shared_socket *socket)
{
	if (!atomic_exchange(&socket->stall, STALL_NONE))
		return false;
	lobby_wake(&socket->stall_lobby);
	return socket->is_networked || socket->has_refused;
}

bool socket_stall(struct shared_socket *socket, enum stall cause)
{
	uint32_t none = STALL_NONE;

	if (!atomic_compare_exchange_strong(&socket->stall, &none, cause))
		return false;
	tally(socket, TALLY_STALLS, 1);
	/* The last read may have come just before, and then no other would end the stall. */
	if (queue_is_empty(&socket->received))
		return socket_relieve(socket);
	return socket->is_networked;
}

bool socket_after_arrival(struct shared_socket *socket)
{
	struct queue_load load = queue_load(&socket->received);
	bool is_over = load.charge > socket->options.receive_buffer / 2 ||
		       load.messages > UNREAD_MESSAGES_MAX;

	return (is_over && socket_stall(socket, STALL_BUFFER)) || load.charge > socket->allowance;
}

/*
 * By Linux's rules a stall ends below half the buffer. By the offload rules any read ends it, short
 * of a bound for the receiver that reads a byte for each megabyte that it is sent.
 */
bool socket_after_read(struct shared_socket *socket)
{
	if (likely(!socket->stall))
		return false;

	struct queue_load load = queue_load(&socket->received);
	uint32_t room = socket->options.receive_buffer / 2;
	bool is_relieved =
		socket->rules == RULES_LINUX ?
			load.charge < room / 2 && load.messages < UNREAD_MESSAGES_MAX / 2 :
			load.charge < room + 2 * RDS_MESSAGE_MAX &&
				load.messages < 2 * UNREAD_MESSAGES_MAX;

	return is_relieved && socket_relieve(socket);
}

/* The byte goes before the note that it has gone, so a caller may safely die between them. */
void call_node(struct board *board, const struct shared_socket *socket, int fd)
{
	slot_set_add(&board->calling, socket->slot);

	uint32_t naps = board->naps;

	if (naps & 1 && send_wake_up(fd))
		atomic_compare_exchange_strong(&board->naps, &naps, naps + 1);
}
