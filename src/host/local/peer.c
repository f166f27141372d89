/*
 * How processes meet and part. Whoever first has something to send connects, hands over a channel,
 * and may fill it at once: no step waits for the other side to run.
 */
#include "host/local/peer.h"

#include "host/custody.h"
#include "host/engine.h"
#include "host/insist.h"
#include "host/local/greeting.h"
#include "host/process.h"
#include "host/registry.h"
#include "host/system.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define BLOCK_PREFIX "qp/"
#define LEASE_ATTEMPTS 64
/* Looking for an owner takes long, so one that was not found is not looked for again at once. */
#define MISS_LIFETIME (10 * MILLISECOND)

static struct peer *find_peer(const struct local_link *link, uint32_t member)
{
	list_for_each(node, &link->peers) {
		struct peer *peer = container_of(node, struct peer, link);

		if (peer->member == member)
			return peer;
	}
	return NULL;
}

struct peer *peer_new(struct local_link *trunk, struct peer *first, unsigned number)
{
	/* The rails of different threads share no cache line. */
	size_t size = round_up(sizeof(struct peer) + (first ? 0 : RAILS * sizeof(struct peer *)),
			       2 * CACHE_LINE);
	struct peer *peer = aligned_alloc(2 * CACHE_LINE, size);

	if (!peer)
		return NULL;
	memset(peer, 0, size);
	peer->out.driver = trunk;
	peer->lane_bit = 1U << number / LANES;
	peer->their_lane_bit = 1U << number % LANES;
	peer->first = first ?: peer;
	peer->first->rails[number] = peer;
	if (first) {
		peer->next_rail = first->next_rail;
		first->next_rail = peer;
	}
	list_init(&peer->heeded_link);
	list_init(&peer->touched_link);
	list_init(&peer->congested_link);
	list_init(&peer->out.waiters);
	list_append(&trunk->rails, &peer->rail_link);
	return peer;
}

static struct peer *find_or_add_peer(struct local_link *link, uint32_t member)
{
	struct peer *peer = find_peer(link, member);

	if (peer)
		return peer;
	peer = peer_new(link, NULL, 0);
	if (!peer)
		return NULL;
	peer->member = member;
	peer->has_lanes = link->has_lanes;
	list_append(&link->peers, &peer->link);
	return peer;
}

void peer_begin_sending(struct peer *peer, struct channel *channel)
{
	peer->out.channel = channel;
	peer->out.span = peer->out.reach = SHORTEST_SPAN;
	peer->out.next = cursor_at(channel, 0);
}

bool peer_begin_receiving(struct local_link *trunk, struct peer *peer, int channel_fd)
{
	size_t size;

	peer->in.channel = segment_map(channel_fd, sizeof(struct channel), &size);
	if (!peer->in.channel)
		return false;
	peer->in.next = cursor_at(peer->in.channel, 0);
	peer->in.channel->is_mapped = true;
	heed(trunk, peer);
	return true;
}

static void close_connection(struct connection *connection)
{
	if (!connection)
		return;
	connection_forget_greeting(connection);
	host_unwatch(connection->link->host, &connection->watch);
	list_remove(&connection->stranger_link);
	free(connection);
}

static void remove_rail(struct local_link *link, struct peer *rail)
{
	if (link->patient_with == rail)
		local_end_patience(link);
	nic_wake(link->nic, &rail->out.waiters);
	list_remove(&rail->rail_link);
	list_remove(&rail->heeded_link);
	list_remove(&rail->touched_link);
	list_remove(&rail->congested_link);
	link->span_growth -= span_growth(&rail->out);
	segment_unmap(rail->in.channel, sizeof(struct channel));
	segment_unmap(rail->out.channel, sizeof(struct channel));
	free(rail);
}

static void remove_peer(struct local_link *link, struct peer *peer)
{
	for (uint32_t block = 0; block < QPN_BLOCKS; block++) {
		if (link->routes[block] != peer)
			continue;
		link->routes[block] = NULL;
		free(link->lanes_of_blocks[block]);
		link->lanes_of_blocks[block] = NULL;
	}
	list_remove(&peer->link);
	close_connection(peer->inbound_connection);
	close_connection(peer->outbound_connection);
	segment_unmap(peer->home, peer->home_size);
	for (struct peer *next; peer; peer = next) {
		next = peer->next_rail;
		remove_rail(link, peer);
	}
}

/* Takes doorbells, up to the next rail. Returns 0, EAGAIN, or another errno if it has ended. */
static int hear_doorbells(struct connection *connection)
{
	uint8_t bytes[256];
	size_t count = sizeof(bytes);
	int fd, error = peek_with_descriptors(connection->watch.fd, bytes, &count, &fd, 1);

	if (!error)
		error = recv(connection->watch.fd, bytes, count, 0) < 0 ? errno : 0;
	/* To go on without the rail would leave its QPs waiting for ever. */
	if (!error && fd >= 0 &&
	    !rail_accept(connection->link, connection->peer, bytes[count - 1], fd))
		shutdown(connection->watch.fd, SHUT_RDWR);
	if (fd >= 0)
		close(fd);
	return error;
}

void peer_catch_up(struct local_link *trunk, struct peer *peer)
{
	UNDISTURBED_SCOPE;
	struct connection *connection = peer->inbound_connection;

	if (!peer->has_lanes)
		return;
	branches_rejoin(trunk->host);
	/* The doorbells were for the progress thread. */
	while (connection && connection->has_greeted && !hear_doorbells(connection))
		progress_wake_by(trunk->host, 0);
	for_each_rail(rail, peer->next_rail)
		peer_drain(trunk, rail);
}

/* What it sent before it went still counts. What is sent to it from now on is lost. */
static void part_with(struct local_link *link, struct peer *peer)
{
	uint32_t member = peer->member;

	local_end_patience(link);
	peer_drain(link, peer);
	/* It may have opened a rail, and gone before it could announce its lanes. */
	peer->has_lanes = true;
	peer_catch_up(link, peer);
	owner_note_departure(link, peer);
	remove_peer(link, peer);
	if (link->service)
		link->service->member_gone(link->service, member);
}

static bool learn_pid(const struct connection *connection)
{
	struct ucred credentials;
	socklen_t size = sizeof(credentials);

	if (getsockopt(connection->watch.fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size))
		return false;
	connection->peer->pid = credentials.pid;
	return true;
}

static bool take_home(struct connection *connection, const struct greeting *greeting, int fd)
{
	struct peer *peer = connection->peer;
	uint64_t our_namespace = connection->link->greeting.pid_namespace;

	if (peer->home)
		return true;
	if (!learn_pid(connection))
		return false;
	peer->home =
		segment_map(fd, sizeof(struct home) + sizeof(struct aperture), &peer->home_size);
	peer->canary = greeting->canary;
	peer->shares_memory = our_namespace && greeting->pid_namespace == our_namespace;
	for_each_rail(rail, peer->next_rail)
		rail_borrow(rail, peer);
	return peer->home;
}

static bool welcome(struct connection *connection, const struct greeting *greeting, int channel_fd)
{
	struct local_link *link = connection->link;
	struct peer *peer = find_peer(link, greeting->member);

	/* It connects again only when it has given up all that it had with us. */
	if (peer && peer->inbound_connection)
		part_with(link, peer);
	peer = find_or_add_peer(link, greeting->member);
	if (!peer)
		return false;
	list_remove(&connection->stranger_link);
	connection->peer = peer;
	peer->inbound_connection = connection;
	if (!peer_begin_receiving(link, peer, channel_fd))
		return false;
	connection_greet(connection, -1);
	return true;
}

/* A channel is worth reading even after its sender has gone. A mere answer is not. */
static bool is_worth_waiting_for(const struct connection *connection)
{
	struct pollfd hang_up = { connection->watch.fd, POLLRDHUP };

	return !connection->is_outbound || poll(&hang_up, 1, 0) == 0;
}

/* Returns 0, EAGAIN, or another errno if the connection is of no use. */
static int hear_greeting(struct connection *connection)
{
	struct greeting greeting;
	int fds[GREETING_FDS];
	int error = greeting_receive(connection->watch.fd, &greeting, fds);

	/* So that it too can say why, rather than take us for dead. */
	if (error == EPROTO && !connection->is_outbound)
		send(connection->watch.fd, &connection->link->greeting, sizeof(greeting),
		     MSG_NOSIGNAL);
	if (!error &&
	    !((connection->is_outbound || welcome(connection, &greeting, fds[GREETING_CHANNEL])) &&
	      take_home(connection, &greeting, fds[GREETING_HOME])))
		error = errno ? errno : EIO;
	for (int i = 0; i < GREETING_FDS; i++) {
		if (fds[i] >= 0)
			close(fds[i]);
	}
	connection->has_greeted = connection->watch.spares_branches = !error;
	return error;
}

/* Turns a lack of descriptors into EAGAIN, if that can help. */
static int weigh_error(const struct connection *connection, int error)
{
	if (error == EMFILE || error == ENOMEM)
		log_line("cannot take a connection from another process: %s",
			 strerrordesc_np(error));
	if (error != EMFILE || !is_worth_waiting_for(connection))
		return error;
	connection->link->is_out_of_descriptors = true;
	return EAGAIN;
}

static bool accept_stranger(struct listener *listener);

/* Its last words, which come before its end, may be on a connection that we have yet to accept. */
static void hear_last_words(struct local_link *link, const struct peer *peer)
{
	for (uint32_t i = 0; i < link->listener_count; i++) {
		while (accept_stranger(&link->listeners[i]))
			;
	}
	list_for_each(node, &link->strangers) {
		struct connection *stranger = container_of(node, struct connection, stranger_link);
		struct greeting greeting;

		if (recv(stranger->watch.fd, &greeting, sizeof(greeting), MSG_PEEK) ==
			    sizeof(greeting) &&
		    greeting.member == peer->member) {
			weigh_error(stranger, hear_greeting(stranger));
			return;
		}
	}
}

static void connection_ready(struct host_watch *watch)
{
	struct connection *connection = container_of(watch, struct connection, watch);
	struct local_link *link = connection->link;

	/* Until it has our home, it cannot knock. */
	if (connection->has_greeted) {
		heed(link, connection->peer);
		for_each_rail(rail, connection->peer->next_rail)
			link->home->knocks |= rail->lane_bit;
	}

	int error = weigh_error(connection, connection->has_greeted ? hear_doorbells(connection) :
								      hear_greeting(connection));

	if (!error || error == EAGAIN)
		return;
	branches_rejoin(link->host);
	if (connection->peer && !connection->peer->inbound_connection)
		hear_last_words(connection->link, connection->peer);
	if (connection->peer)
		part_with(connection->link, connection->peer);
	else
		close_connection(connection);
}

/* Takes the descriptor in any case. */
static struct connection *add_connection(struct local_link *link, int fd, struct refusal *why)
{
	struct connection *connection = malloc(sizeof(*connection));

	if (!connection) {
		refusal_write(why, "out of memory");
		close(fd);
		return NULL;
	}
	*connection = (struct connection){ .watch = { fd, connection_ready }, .link = link };
	list_init(&connection->stranger_link);
	list_init(&connection->owing_link);
	if (host_watch(link->host, &connection->watch, why)) {
		close(fd);
		free(connection);
		return NULL;
	}
	return connection;
}

static bool accept_stranger(struct listener *listener)
{
	struct local_link *link = listener->link;
	int fd = registry_accept(listener->watch.fd);
	struct refusal why;

	if (fd < 0) {
		if (errno == EMFILE || errno == ENFILE) {
			link->is_out_of_descriptors = true;
			log_line("cannot take a connection from another process: %s",
				 strerrordesc_np(errno));
		}
		return false;
	}

	struct connection *connection = add_connection(link, fd, &why);

	if (!connection) {
		log_line("cannot take a connection from another process: %s", why.text);
		return false;
	}
	list_append(&link->strangers, &connection->stranger_link);
	return true;
}

static void listener_ready(struct host_watch *watch)
{
	accept_stranger(container_of(watch, struct listener, watch));
}

/* Takes the socket in any case. */
static int open_channel(struct local_link *link, struct peer *peer, int socket, struct refusal *why)
{
	struct connection *connection = add_connection(link, socket, why);
	void *channel;
	int fd;

	if (!connection)
		return ENOMEM;

	int error = segment_create("verbatim channel", sizeof(struct channel), &fd, &channel, why);

	if (error) {
		close_connection(connection);
		return error;
	}
	connection->peer = peer;
	connection->is_outbound = true;
	connection_greet(connection, fd);
	peer->outbound_connection = connection;
	peer_begin_sending(peer, channel);
	learn_pid(connection);
	return 0;
}

struct block_name {
	char text[sizeof(BLOCK_PREFIX) + 8];
};

static struct block_name name_block(uint32_t block)
{
	struct block_name name = { 0 };

	snprintf(name.text, sizeof(name.text), BLOCK_PREFIX "%03x", block);
	return name;
}

/*
 * Until we have parted with the peer, we would take a new owner of its block for it. So our socket
 * mentions the block, and that is not leased again meanwhile.
 */
static int connect_to_owner(const struct local_link *link, const struct holder *holder, int *socket)
{
	struct holder mention = { .member = link->greeting.member, .nonce = holder->nonce };

	memcpy(mention.name, name_block(holder->member >> QPN_BLOCK_SHIFT).text,
	       sizeof(struct block_name));
	return registry_connect_mentioning(holder, &mention, socket);
}

static void add_route(struct local_link *link, const struct holder *holder)
{
	uint32_t block = strtoul(holder->name + strlen(BLOCK_PREFIX), NULL, 16);
	struct refusal why;
	int socket;

	if (block >= QPN_BLOCKS || link->routes[block])
		return;
	errno = connect_to_owner(link, holder, &socket);
	if (errno == ECONNREFUSED)
		return;

	int error = errno ? refuse_errno(&why, "connect") : 0;
	struct peer *peer = error ? NULL : find_or_add_peer(link, holder->member);

	if (peer && !peer->out.channel)
		error = open_channel(link, peer, socket, &why);
	else if (!error)
		close(socket);
	if (error)
		log_line("the process that owns QP %#x is out of reach: %s",
			 block << QPN_BLOCK_SHIFT, why.text);
	else
		link->routes[block] = peer;
}

static void list_owners(struct local_link *link)
{
	struct refusal why;

	free(link->owners);
	if (registry_list(BLOCK_PREFIX, &link->owners, &link->owner_count, &why))
		log_line("%s", why.text);
}

/* By the last listing. */
static void add_routes(struct local_link *link, const char *prefix)
{
	for (size_t i = 0; i < link->owner_count; i++) {
		if (!strncmp(link->owners[i].name, prefix, strlen(prefix)))
			add_route(link, &link->owners[i]);
	}
}

static void meet_everyone(struct local_link *link)
{
	list_owners(link);
	add_routes(link, BLOCK_PREFIX);
}

/*
 * A listing costs time for each socket of the host, and each meeting adds two. So one is kept for
 * as long as it serves. An owner that has gone since refuses the connection, thanks to its nonce.
 */
COLD struct peer *peer_discover(struct local_link *link, uint32_t block)
{
	UNDISTURBED_SCOPE;
	__auto_type miss = &link->misses[block % REMEMBERED_MISSES];

	if ((miss->block == block && host_now() < miss->until) || !branches_rejoin(link->host))
		return NULL;
	add_routes(link, name_block(block).text);
	if (!link->routes[block]) {
		list_owners(link);
		add_routes(link, name_block(block).text);
	}
	if (!link->routes[block]) {
		miss->block = block;
		miss->until = host_now() + MISS_LIFETIME;
	}
	return link->routes[block];
}

/*
 * A process connects to everyone when it joins its first group, and a sender does so before its
 * first multicast. So whichever comes second finds the other.
 */
void local_want_multicast(struct local_link *link, bool wanted)
{
	UNDISTURBED_SCOPE;

	link->home->wants_multicast = wanted;
	if (wanted)
		meet_everyone(link);
}

void peer_meet_multicast_members(struct local_link *link)
{
	UNDISTURBED_SCOPE;

	if (!link->has_met_everyone)
		meet_everyone(link);
	link->has_met_everyone = true;

	/* A join returns as soon as it has connected, which our thread may not have seen. */
	while (accept_stranger(&link->listeners[0]))
		;
	list_for_each(node, &link->strangers) {
		struct connection *stranger = container_of(node, struct connection, stranger_link);
		struct greeting greeting;

		/* Only look: to welcome it could mean parting with a peer, in mid-transmit. */
		if (recv(stranger->watch.fd, &greeting, sizeof(greeting), MSG_PEEK) ==
		    sizeof(greeting))
			peer_route(link, greeting.member);
	}
	list_for_each(node, &link->peers) {
		const struct peer *peer = container_of(node, struct peer, link);

		if (peer->home && peer->home->wants_multicast)
			peer_route(link, peer->member);
	}
}

COLD void peer_ring_doorbell(struct peer *peer)
{
	UNDISTURBED_SCOPE;
	const struct connection *connection = peer->first->outbound_connection;

	if (!connection || connection_owes_greeting(connection))
		connection = peer->first->inbound_connection;
	/* A full socket is already ringing, and a greeting that is owed will. */
	if (connection && !connection_owes_greeting(connection))
		send_wake_up(connection->watch.fd);
}

static int add_listener(struct local_link *link, uint32_t *block, struct refusal *why)
{
	struct listener *listener = &link->listeners[link->listener_count];
	int error = EADDRINUSE;

	*listener = (struct listener){ .watch.ready = listener_ready, .link = link };
	/* At random, so that a dead process's numbers are seldom used again soon. */
	for (int attempt = 0; attempt < LEASE_ATTEMPTS && error == EADDRINUSE; attempt++) {
		*block = 1 + host_random(link->host) % (QPN_BLOCKS - 2);
		if (!link->listener_count)
			link->greeting.member = *block << QPN_BLOCK_SHIFT;
		/* Another user could mention them all. */
		error = (attempt < LEASE_ATTEMPTS / 2 ? registry_claim_fresh : registry_claim)(
			name_block(*block).text, link->greeting.member, &listener->watch.fd, why);
	}
	if (error == EADDRINUSE)
		return refuse(why, ENOMEM, "the fabric has run out of QP numbers");
	if (error)
		return error;
	error = host_watch(link->host, &listener->watch, why);
	if (error)
		close(listener->watch.fd);
	else
		link->listener_count++;
	return error;
}

/* The first block was leased when the link opened, since it is also our address. */
int local_lease_qpn_block(struct local_link *link, uint32_t *block, struct refusal *why)
{
	UNDISTURBED_SCOPE;

	if (link->nic->qpn_block_count)
		return add_listener(link, block, why);
	*block = link->greeting.member >> QPN_BLOCK_SHIFT;
	return 0;
}

void local_init(struct local_link *link, struct host *host, struct nic *nic,
		struct local_link *trunk)
{
	link->host = host;
	link->nic = nic;
	link->trunk = trunk;
	list_init(&link->heeded);
	list_init(&link->touched);
	list_init(&link->congested);
	list_init(&link->stranded);
	list_init(&link->owing);
}

int local_open(struct local_link *link, struct host *host, struct nic *nic, struct refusal *why)
{
	uint32_t block;

	memset(link, 0, sizeof(*link));
	local_init(link, host, nic, link);
	link->lanes = (1U << LANES) - 1;
	link->home_size = sizeof(struct home) + aperture_size(&process_settings()->limits);
	link->greeting.protocol = LOCAL_PROTOCOL;
	list_init(&link->peers);
	list_init(&link->rails);
	list_init(&link->strangers);

	int error = segment_create("verbatim home", link->home_size, &link->home_fd,
				   (void **)&link->home, why);

	if (error)
		return error;
	custody_hide(link->home_fd);
	owner_introduce(link->home);
	direct_open(&link->greeting);
	error = add_listener(link, &block, why);
	if (error)
		local_close(link);
	return error;
}

void local_close(struct local_link *link)
{
	link->home->is_closed = true;
	for (unsigned i = 0; i < link->listener_count; i++)
		host_unwatch(link->host, &link->listeners[i].watch);
	list_for_each(node, &link->strangers)
		close_connection(container_of(node, struct connection, stranger_link));
	list_for_each(node, &link->peers)
		remove_peer(link, container_of(node, struct peer, link));
	free(link->owners);
	direct_close(&link->greeting);
	munmap(link->home, link->home_size);
	custody_close(link->home_fd);
}

void local_connect(struct local_link *link, const struct qp *qp)
{
	if (qp->path.is_local)
		peer_route(link, qp->attr.dest_qp_num);
}

uint32_t local_member_of(struct local_link *link, uint32_t qpn)
{
	const struct peer *peer = peer_route(link, qpn);

	return peer ? peer->member : 0;
}

bool local_find_other_fabric(uint32_t qpn, char fabric[FABRIC_NAME_MAX + 1])
{
	UNDISTURBED_SCOPE;

	return registry_find_other_fabric(name_block(qpn >> QPN_BLOCK_SHIFT).text, fabric);
}

bool local_has_route(const struct local_link *link, uint32_t qpn)
{
	return link->routes[qpn >> QPN_BLOCK_SHIFT];
}
