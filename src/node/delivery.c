/* Messages into sockets, and the stalls that keep those from filling memory. */
#include "node/node.h"

#include <stdlib.h>

/* Sorting all sockets is not to take over the loop. */
#define BALANCE_PERIOD (2 * MILLISECOND)

/* Ports that have been relieved in this turn, as RDS_CONG_MONITOR_MASK() has them. */
static uint64_t relieved_ports;

/*
 * Senders on this host fill sockets unseen. So each socket has an allowance, above which they call.
 * The true total is below the sum of those, and is taken only when that sum is too high.
 */
static uint64_t allowances, next_balance;
static bool needs_balance, has_budget_stalls;

static struct record record_for(const struct shared_socket *shared, const struct envelope *envelope)
{
	return (struct record){
		.address = envelope->source,
		.port = envelope->source_port,
		.length = envelope->length,
		.charge = charge_for(envelope->length),
		.cookie = envelope->cookie,
		.arrival = socket_arrival_time(shared),
	};
}

static bool deliver(struct node_socket *socket, const struct envelope *envelope,
		    const struct iovec *pieces, unsigned count)
{
	if (!socket) {
		node.counters[COUNTER_DROPPED_NO_SOCKET]++;
		return true;
	}

	struct shared_socket *shared = socket->shared;
	struct record record = record_for(shared, envelope);
	struct reservation room;

	if (queue_reserve(&shared->received, WRITER_NODE, &record, &room))
		return false;
	for (char *to = room.payload; count--; pieces++) {
		if (pieces->iov_len)
			to = mempcpy(to, pieces->iov_base, pieces->iov_len);
	}
	if (envelope->used_key)
		region_was_used(socket, envelope->used_key);
	queue_publish(&shared->received, &room);
	socket_after_arrival(shared);
	socket_announce(socket);
	return true;
}

bool sockets_deliver(const struct envelope *envelope, const struct iovec *pieces, unsigned count)
{
	struct node_socket *socket = names_find(&envelope->destination, envelope->destination_port);

	return deliver(socket && socket->shared->is_networked ? socket : NULL, envelope, pieces,
		       count);
}

/* What a message on this host comes to: a ping comes back. */
static struct envelope arriving(const struct envelope *envelope)
{
	if (envelope->destination_port)
		return *envelope;
	return (struct envelope){ envelope->destination, envelope->source, 0,
				  envelope->source_port };
}

bool delivery_has_room(const struct envelope *sent)
{
	struct envelope envelope = arriving(sent);
	struct node_socket *socket = names_find(&envelope.destination, envelope.destination_port);
	struct reservation room;

	if (!socket)
		return true;
	if (queue_reserve(&socket->shared->received, WRITER_NODE,
			  &(struct record){ .length = envelope.length }, &room))
		return false;
	queue_abandon(&socket->shared->received, &room);
	return true;
}

void delivery_relay(const struct envelope *sent, const void *payload)
{
	struct envelope envelope = arriving(sent);

	node.counters[COUNTER_LOCAL_PINGS] += !sent->destination_port;
	deliver(names_find(&envelope.destination, envelope.destination_port), &envelope,
		&(struct iovec){ (void *)payload, envelope.length }, 1);
}

static void pass_on_stall(struct node_socket *socket)
{
	struct shared_socket *shared = socket->shared;
	uint16_t port = shared->name.port;
	bool is_stalled = shared->stall && !shared->is_closed;

	if (!is_stalled && shared->has_refused) {
		shared->has_refused = false;
		relieved_ports |= RDS_CONG_MONITOR_MASK(port);
	}
	if (!shared->is_networked)
		return;

	uint64_t *word = &socket->local->stalled_ports[port / 64];

	if ((*word >> port % 64 & 1) != is_stalled) {
		*word ^= RDS_CONG_MONITOR_MASK(port);
		network_stalls_changed(&shared->name.address);
		node.has_news_for_network = true;
	}
}

static void set_allowance(struct shared_socket *shared, uint32_t allowance)
{
	allowances += (uint64_t)allowance - shared->allowance;
	shared->allowance = allowance;
}

void delivery_review(struct node_socket *socket)
{
	uint32_t unread = queue_load(&socket->shared->received).charge;

	if (unread > socket->shared->allowance) {
		set_allowance(socket->shared, unread + unread / 2);
		needs_balance |= allowances > node.config.memory_budget / 2;
	}
	pass_on_stall(socket);
}

void delivery_forget(struct node_socket *socket)
{
	set_allowance(socket->shared, 0);
	socket_relieve(socket->shared);
	pass_on_stall(socket);
}

uint64_t delivery_unread_bytes(void)
{
	uint64_t total = 0;

	list_for_each(link, &node.sockets)
		total += queue_load(&container_of(link, struct node_socket, link)->shared->received)
				 .charge;
	return total;
}

struct holding {
	struct node_socket *socket;
	uint64_t last_read;
	uint32_t unread;
};

static int least_recent_first(const void *left, const void *right)
{
	const struct holding *a = left, *b = right;

	if (a->last_read != b->last_read)
		return a->last_read < b->last_read ? -1 : 1;
	return (a->unread < b->unread) - (a->unread > b->unread);
}

/*
 * Ports are stalled, least recently read first, until the others could double what they hold within
 * the budget. So none is while under half of it is in use, and all that hold anything are when all
 * is.
 */
static void balance(void)
{
	static struct holding holdings[MAX_SOCKETS];
	uint64_t total = 0, budget = node.config.memory_budget;
	size_t count = 0;

	list_for_each(link, &node.sockets) {
		struct node_socket *socket = container_of(link, struct node_socket, link);
		uint32_t unread = queue_load(&socket->shared->received).charge;

		set_allowance(socket->shared, unread);
		total += unread;
		if (unread)
			holdings[count++] =
				(struct holding){ socket, socket->shared->last_read, unread };
	}
	qsort(holdings, count, sizeof(*holdings), least_recent_first);

	uint64_t growing = total;

	has_budget_stalls = total + growing > budget;
	for (const struct holding *holding = holdings; count--; holding++) {
		struct shared_socket *shared = holding->socket->shared;

		if (total + growing > budget) {
			node.counters[COUNTER_BUDGET_STALLS] += !shared->stall;
			socket_stall(shared, STALL_BUDGET);
			growing -= holding->unread;
		} else if (shared->stall == STALL_BUDGET && !has_budget_stalls) {
			socket_relieve(shared);
			socket_after_arrival(shared);
		}
		pass_on_stall(holding->socket);
	}
}

void delivery_review_budget(void)
{
	needs_balance |= has_budget_stalls || allowances > node.config.memory_budget / 2;
}

static void tell_of_relief(void *context, unsigned slot)
{
	struct node_socket *socket = node.slots[slot];

	if (!socket)
		return;

	struct shared_socket *shared = socket->shared;
	uint64_t awaited = atomic_fetch_and(&shared->awaited_ports, ~relieved_ports);

	lobby_wake(&shared->send_lobby);
	if (awaited & relieved_ports) {
		shared->relief_is_stale = false;
		shared->relieved_ports |= awaited & relieved_ports;
		socket_announce(socket);
	}
	if (awaited & ~relieved_ports)
		slot_set_add(&node.board->refused, slot);
}

void delivery_end_turn(uint64_t now)
{
	if (needs_balance && now >= next_balance) {
		needs_balance = false;
		next_balance = now + BALANCE_PERIOD;
		balance();
	}
	node.should_retry |= needs_balance;
	if (relieved_ports)
		slot_set_drain(&node.board->refused, tell_of_relief, NULL);
	relieved_ports = 0;
}

/* No send buffer limits these. Over budget, a host that gets more is stalled until it has all. */
void delivery_count_orphans(const union ibv_gid *address, int64_t bytes)
{
	static uint64_t total, by_peer[MAX_PEERS + 1];
	struct board_peer *peer = board_find_peer(node.board, address);

	total += bytes;
	by_peer[peer->map] += bytes;
	if (bytes > 0 && total > node.config.memory_budget) {
		peer->is_backed_up = true;
	} else if (peer->is_backed_up &&
		   (!by_peer[peer->map] || total <= node.config.memory_budget)) {
		peer->is_backed_up = false;
		relieved_ports = UINT64_MAX;
	}
}

static _Atomic uint64_t *peer_map(const union ibv_gid *address)
{
	struct board_peer *peer;
	struct refusal why;

	return names_add_peer(address, &peer, &why) ? NULL : node.board->maps[peer->map];
}

/* Senders keep reading these, so a word that stays the same is not written. */
static void set_word(_Atomic uint64_t *word, uint64_t value)
{
	relieved_ports |= *word & ~value;
	if (*word != value)
		*word = value;
}

void sockets_set_peer_port(const union ibv_gid *address, uint16_t port, bool is_stalled)
{
	_Atomic uint64_t *map = peer_map(address);
	uint64_t bit = RDS_CONG_MONITOR_MASK(port);

	if (map)
		set_word(&map[port / 64],
			 is_stalled ? map[port / 64] | bit : map[port / 64] & ~bit);
}
