/* A socket from its opening until its last message has been taken. */
#include "host/system.h"
#include "node/node.h"
#include "socket/bell.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* So that one sender does not keep the others waiting. */
#define MESSAGES_PER_TURN 1024
/* Calls, of one byte each, that may lie unread behind a plug. */
#define CALLS_BEHIND_PLUG 8

int open_named_pair(const char *prefix, int ends[2], struct refusal *why)
{
	struct sockaddr_un name = { AF_UNIX };
	uint64_t nonce;
	int length, error;

	if (getrandom(&nonce, sizeof(nonce), 0) < 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return refuse_errno(why, "open a socket in the RDS node");
	length =
		snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "%s%" PRIx64, prefix, nonce);
	if (!bind(ends[1], (struct sockaddr *)&name,
		  offsetof(struct sockaddr_un, sun_path) + 1 + length))
		return 0;
	error = refuse_errno(why, "name a socket in the RDS node");
	close(ends[0]);
	close(ends[1]);
	return error;
}

void socket_touch(struct node_socket *socket)
{
	if (!list_is_linked(&socket->touched))
		list_append(&node.touched, &socket->touched);
}

void socket_announce(struct node_socket *socket)
{
	socket->news++;
	socket_touch(socket);
}

static void close_socket(struct node_socket *socket)
{
	socket->shared->is_closed = true;
	lobby_wake(&socket->shared->reader_lobby);
	watch_stop(&socket->far_end);
	delivery_forget(socket);
	names_unbind(socket);
	regions_close_all(socket);
	list_remove(&socket->link);
	list_append(&node.closed, &socket->link);
	/* Before a successor on the same port can send, which would overtake these. */
	sending_take(socket, UINT_MAX);
}

bool socket_has_hung_up(const struct node_socket *socket)
{
	struct pollfd far_end = { socket->far_end.fd };

	return poll(&far_end, 1, 0) > 0 && far_end.revents & POLLHUP;
}

bool socket_check_closed(struct node_socket *socket)
{
	if (!socket->shared->is_closed && socket_has_hung_up(socket))
		close_socket(socket);
	return socket->shared->is_closed;
}

/* A request behind the plug has to be read. Its sender then plugs the socket again. */
static bool should_keep_plug(const struct node_socket *socket)
{
	int unread;

	return socket_is_full(socket->shared) && !ioctl(socket->far_end.fd, FIONREAD, &unread) &&
	       unread >= PLUG_SIZE && unread <= PLUG_SIZE + CALLS_BEHIND_PLUG;
}

/* Calls and plugs have done their work by arriving. */
static void read_far_end(struct node_socket *socket)
{
	while (!socket->shared->is_closed) {
		struct request request;
		struct fd_parcel parcel;
		ssize_t length;

		socket->has_unread_plug = should_keep_plug(socket);
		if (socket->has_unread_plug)
			return;
		length = receive_with_fds(socket->far_end.fd, &request, sizeof(request), &parcel);
		if (length < 0 && errno == ENOMEM)
			watch_again(&socket->far_end);
		if (length <= 0 && (!length || errno != EMFILE))
			return;
		/* Another version's may have another size, and is owed a refusal. */
		if (length != sizeof(request))
			request.protocol = 0;
		if (parcel.count == 1)
			requests_serve(socket, &request, parcel.fds[0]);
		parcel_close(&parcel);
	}
}

static void hear_far_end(struct watch *watch, uint32_t events)
{
	struct node_socket *socket = container_of(watch, struct node_socket, far_end);

	if (events & EPOLLHUP)
		close_socket(socket);
	else
		read_far_end(socket);
}

static void init_shared(struct shared_socket *shared, unsigned slot, enum socket_rules rules,
			int fd)
{
	struct stat status = { 0 };

	fstat(fd, &status);
	shared->node_id = node.id;
	shared->inode = status.st_ino;
	shared->slot = slot;
	shared->rules = rules;
	shared->options.send_buffer = node.config.send_buffer;
	shared->options.receive_buffer = node.config.receive_buffer;
	shared->options.transport = RDS_TRANS_NONE;
	queue_init(&shared->received, shared, 0, false);
	queue_init(&shared->sent, shared, 1, true);
	queue_init(&shared->notices, shared, 2, false);
	queue_init(&shared->completions, shared, 3, false);
}

static void enlist(struct node_socket *socket, const struct request *request)
{
	socket->interfaces = request->open.interfaces;
	socket->interfaces.count = MIN(socket->interfaces.count, MAX_INTERFACES);
	socket->pid = request->open.pid;
	list_init(&socket->touched);
	list_init(&socket->messages);
	list_init(&socket->regions);
	for (unsigned lane = 0; lane < QUEUE_LANES; lane++)
		list_init(&socket->in_place[lane]);
	list_append(&node.sockets, &socket->link);
	node.slots[socket->shared->slot] = socket;
	node.spare_descriptors--;
	node.counters[COUNTER_SOCKETS_OPENED]++;
	node.counters[COUNTER_NODES_KILLED] |= request->open.has_outlived_node;
}

static int find_slot(unsigned *slot, struct refusal *why)
{
	static unsigned next;

	if (node.spare_descriptors <= 0)
		return refuse(why, ENFILE,
			      "the RDS node has as many sockets as its descriptors allow; start it "
			      "under a higher `ulimit -Hn`");
	for (unsigned tries = 0; tries < MAX_SOCKETS; tries++) {
		*slot = next++ % MAX_SOCKETS;
		if (!node.slots[*slot])
			return 0;
	}
	return refuse(why, ENFILE, "this fabric has %d RDS sockets, which is the limit",
		      MAX_SOCKETS);
}

int socket_open(const struct request *request, struct node_socket **opened, int *fd,
		struct refusal *why)
{
	struct node_socket *socket = calloc(1, sizeof(*socket));
	int ends[2] = { -1, -1 }, error;
	unsigned slot;

	if (!socket)
		return refuse_out_of_memory(why);
	error = find_slot(&slot, why) ?: open_named_pair(SOCKET_NAME_PREFIX, ends, why);
	if (error)
		goto free_socket;
	setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){ DESCRIPTOR_BUFFER / 2 }, sizeof(int));
	socket->far_end = (struct watch){ ends[1], hear_far_end };
	error = watch_start(&socket->far_end, why) ?: slabs_take(socket, why);
	if (error)
		goto close_ends;
	init_shared(socket->shared, slot, request->open.rules, ends[0]);
	enlist(socket, request);
	*opened = socket;
	*fd = ends[0];
	return 0;

close_ends:
	close(ends[0]);
	close(ends[1]);
free_socket:
	free(socket);
	return error;
}

static void free_socket(struct node_socket *socket)
{
	for (unsigned i = 0; i < TALLY_COUNT; i++)
		node.closed_tallies[i] += socket->shared->tallies[i];
	names_leave_network(socket);
	node.slots[socket->shared->slot] = NULL;
	list_remove(&socket->link);
	list_remove(&socket->touched);
	slabs_return(socket);
	node.spare_descriptors++;
	free(socket);
}

static void hear_call(void *context, unsigned slot)
{
	struct node_socket *socket = node.slots[slot];

	if (!socket)
		return;
	sending_take(socket, MESSAGES_PER_TURN);
	socket_touch(socket);
	if (socket->shared->wants_bell && atomic_exchange(&socket->shared->wants_bell, false))
		socket->news += 2;
}

void sockets_hear_calls(void)
{
	slot_set_drain(&node.board->calling, hear_call, NULL);
}

static void see_to(struct node_socket *socket)
{
	struct shared_socket *shared = socket->shared;
	unsigned news = socket->news;

	socket->news = 0;
	sending_release(socket);
	if (shared->is_closed)
		return;
	/* A spinning reader takes one piece without the bell, and one ring covers all the rest. */
	if (news && (bell_is_needed(shared) || (news > 1 && bell_is_needed(shared))))
		bell_ring(shared, socket->far_end.fd);
	delivery_review(socket);
	if (socket->has_unread_plug && !socket_is_full(shared))
		read_far_end(socket);
}

void sockets_end_turn(void)
{
	while (!list_is_empty(&node.touched))
		see_to(container_of(list_pop(&node.touched), struct node_socket, touched));
	list_for_each(link, &node.closed) {
		struct node_socket *socket = container_of(link, struct node_socket, link);

		if (sending_orphan(socket))
			free_socket(socket);
		else
			node.should_retry = true;
	}
}

void sockets_sweep(void)
{
	list_for_each(link, &node.sockets) {
		struct node_socket *socket = container_of(link, struct node_socket, link);
		struct shared_socket *shared = socket->shared;
		uint64_t traffic = shared->received.last_ticket + shared->sent.last_ticket;

		if (traffic == socket->traffic_at_sweep) {
			queue_trim(&shared->received);
			queue_trim(&shared->sent);
			queue_trim(&shared->notices);
			queue_trim(&shared->completions);
		}
		socket->traffic_at_sweep = traffic;
		if (queue_is_empty(&shared->received))
			socket_relieve(shared);
		bell_repair(shared, socket->far_end.fd);
		hear_call(NULL, shared->slot);
	}
}
