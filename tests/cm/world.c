#include "cm/world.h"

#include <stdlib.h>

/* The node to which scheduled acts are addressed. */
#define CALENDAR NODES

struct envelope {
	unsigned from;
	uint8_t mad[MAD_SIZE];
};

struct appointment {
	struct client *client;
	void (*act)(struct client *client);
};

static struct node *node_of(struct cm *cm)
{
	return container_of(cm, struct node, cm);
}

static uint64_t read_clock(struct cm *cm)
{
	return node_of(cm)->world->network.now;
}

static uint32_t draw_random(struct cm *cm)
{
	struct node *node = node_of(cm);

	if (node->script && *node->script)
		return *node->script++;
	return (uint32_t)random_next(&node->world->network.random);
}

static void send_mad(struct cm *cm, const struct cm_peer *peer, const uint8_t mad[MAD_SIZE])
{
	struct node *node = node_of(cm);
	struct envelope envelope = { .from = node - node->world->nodes };
	struct cm_message message;

	assert_true(cm_decode(mad, MAD_SIZE, &message));
	memcpy(node->last_sent, mad, MAD_SIZE);
	memcpy(envelope.mad, mad, MAD_SIZE);
	node->sent[message.kind]++;
	if (node->to_lose[message.kind])
		node->to_lose[message.kind]--;
	else
		network_send(&node->world->network, peer->member & ~CM_REMOTE_MEMBER, &envelope,
			     sizeof(envelope));
}

static struct client *add_client(struct node *node)
{
	struct client *client = sim_allocate(sizeof(*client));

	client->node = node;
	list_append(&node->world->clients, &client->link);
	return client;
}

static int take_request(struct cm_connection *connection, const struct cm_message *request)
{
	struct node *node = node_of(connection->cm);

	if (node->verdict != CM_REQUEST_TAKEN)
		return node->verdict;
	node->requests++;
	connection->owner = node->newest = add_client(node);
	node->newest->connection = connection;
	node->newest->heard = *request;
	if (node->world->on_request)
		node->world->on_request(node->newest);
	return CM_REQUEST_TAKEN;
}

static void record_event(struct cm_connection *connection, enum cm_event event,
			 const struct cm_message *message)
{
	struct client *client = connection->owner;
	struct world *world = client->node->world;

	assert_ptr_equal(client->connection, connection);
	assert_int_equal(client->events[event]++, 0);
	client->heard_at = world->network.now;
	if (message)
		client->heard = *message;
	else if (event == CM_EVENT_DISCONNECTED)
		client->timed_out = true;
	if (world->on_event)
		world->on_event(client, event);
}

struct world *world_create(uint64_t seed, const struct network_conditions *conditions)
{
	static const struct cm_ops ops = { read_clock, draw_random, send_mad, take_request,
					   record_event };
	struct world *world = sim_allocate(sizeof(*world));

	network_init(&world->network, seed, conditions);
	list_init(&world->clients);
	for (unsigned i = 0; i < NODES; i++) {
		world->nodes[i].world = world;
		assert_true(cm_init(&world->nodes[i].cm, &ops));
	}
	return world;
}

void world_destroy(struct world *world)
{
	for (unsigned i = 0; i < NODES; i++)
		cm_free(&world->nodes[i].cm);
	list_for_each(link, &world->clients)
		free(container_of(link, struct client, link));
	network_finish(&world->network);
	free(world);
}

static void deliver(struct world *world, const struct frame *frame)
{
	const struct appointment *appointment = (const void *)frame->bytes;
	const struct envelope *envelope = (const void *)frame->bytes;

	if (frame->to == CALENDAR) {
		appointment->act(appointment->client);
	} else {
		struct cm_peer from = peer_at(envelope->from);

		from.member |= world->member_flags;
		cm_receive(&world->nodes[frame->to].cm, &from, envelope->mad, MAD_SIZE);
	}
}

void world_run(struct world *world, uint64_t duration)
{
	struct network *network = &world->network;
	uint64_t end = duration == NEVER ? NEVER : network->now + duration;

	while (network->now < end) {
		uint64_t deadline = end;
		struct frame *frame;

		for (unsigned i = 0; i < NODES; i++)
			deadline = MIN(deadline, cm_deadline(&world->nodes[i].cm));
		if (deadline == NEVER && network_next_arrival(network) == NEVER)
			return;
		frame = network_advance(network, deadline);
		if (frame)
			deliver(world, frame);
		for (unsigned i = 0; i < NODES && !frame; i++)
			cm_expire(&world->nodes[i].cm);
		free(frame);
	}
}

void world_schedule(struct client *client, uint64_t delay, void (*act)(struct client *client))
{
	struct appointment appointment = { client, act };

	network_schedule(&client->node->world->network, delay, CALENDAR, &appointment,
			 sizeof(appointment));
}

struct cm_peer peer_at(unsigned node)
{
	return (struct cm_peer){ .path = { .is_roce = true, .has_grh = true }, .member = node };
}

struct cm_message request_from(uint32_t qpn)
{
	return (struct cm_message){
		.kind = CM_REQ,
		.guid = 0xa,
		.qpn = qpn,
		.mtu = IBV_MTU_1024,
		.responder_resources = 2,
		.initiator_depth = 3,
		.retry_count = 4,
		.rnr_retry = 5,
	};
}

struct client *client_connect(struct node *node, unsigned to, const struct cm_message *request)
{
	struct client *client = add_client(node);
	struct cm_peer peer = peer_at(to);

	peer.member |= node->world->member_flags;
	client->connection = cm_connect(&node->cm, &peer, request, client);
	assert_non_null(client->connection);
	return client;
}

bool client_accept(struct client *client, uint32_t qpn)
{
	struct cm_message reply = {
		.guid = 0xb,
		.qpn = qpn,
		.qkey = 0x1234,
		.responder_resources = 3,
		.initiator_depth = 1,
		.rnr_retry = 6,
	};

	return cm_accept(client->connection, &reply);
}

void client_release(struct client *client)
{
	if (client->connection)
		cm_release(client->connection);
	client->connection = NULL;
}
