/* Many connections at once over a bad network, by seed. An argument replays one seed. */
#include "cm/world.h"

#include <stdio.h>
#include <stdlib.h>

#define SEEDS 300
#define CONNECTIONS 60

static uint64_t first_seed = 1, last_seed = SEEDS, seed;
static uint32_t last_qpn;
static struct client *requesters[CONNECTIONS + 1]; /* by QP number */
static unsigned established;

static struct random *dice(struct client *client)
{
	return &client->node->world->network.random;
}

static void later(struct client *client, void (*act)(struct client *client))
{
	uint64_t most = random_chance(dice(client), 20) ? 20 * SECOND : MILLISECOND;

	world_schedule(client, random_below(dice(client), most), act);
}

static void answer(struct client *client)
{
	if (client->connection)
		client_accept(client, ++last_qpn);
}

static void confirm(struct client *client)
{
	if (client->connection)
		cm_confirm(client->connection);
}

static void disconnect(struct client *client)
{
	if (client->connection)
		cm_disconnect(client->connection);
}

static void answer_later(struct client *client)
{
	later(client, answer);
}

/* The two ends of an established connection agree, unless the requester has moved on since. */
static void check_ends(const struct cm_connection *passive)
{
	const struct cm_connection *active = requesters[passive->remote_qpn]->connection;

	established++;
	if (!active)
		return;
	assert_true(active->state >= CM_ESTABLISHED);
	assert_int_equal(active->remote_qpn, passive->qpn);
	assert_int_equal(active->remote_id, passive->local_id);
	assert_int_equal(active->send_psn, passive->receive_psn);
	assert_int_equal(active->receive_psn, passive->send_psn);
}

static void behave(struct client *client, enum cm_event event)
{
	if (event == CM_EVENT_REPLIED)
		later(client, confirm);
	else if (event == CM_EVENT_ESTABLISHED)
		check_ends(client->connection);
	else if (event == CM_EVENT_DISCONNECTED)
		later(client, disconnect);
	assert_in_range(client->events[CM_EVENT_REJECTED] + client->events[CM_EVENT_UNREACHABLE] +
				client->events[CM_EVENT_DISCONNECTED],
			0, 1);
}

static void misbehave(struct client *client, enum cm_event event)
{
	behave(client, event);
	if (random_chance(dice(client), 5))
		client_release(client);
	else if (random_chance(dice(client), 20))
		later(client, random_chance(dice(client), 50) ? client_release : disconnect);
}

static struct world *start(unsigned loss_percent)
{
	const struct network_conditions conditions = {
		.loss_percent = loss_percent,
		.duplicate_percent = 20,
		.reorder_percent = 20,
		.latency = 10 * MICROSECOND,
		.jitter = 100 * MICROSECOND,
		.reorder_delay = seed % 2 ? 200 * MILLISECOND : 10 * SECOND,
	};
	struct world *world = world_create(seed, &conditions);

	world->on_request = answer_later;
	established = 0;
	for (last_qpn = 1; last_qpn <= CONNECTIONS; last_qpn++) {
		struct cm_message request = request_from(last_qpn);

		requesters[last_qpn] = client_connect(&world->nodes[last_qpn % NODES],
						      last_qpn / NODES % NODES, &request);
	}
	return world;
}

static void finish(struct world *world)
{
	for (unsigned i = 0; i < NODES; i++)
		world->nodes[i].verdict = CM_REJECT_INVALID_SERVICE_ID;
	list_for_each(link, &world->clients)
		client_release(container_of(link, struct client, link));
	world_run(world, NEVER);
	for (unsigned i = 0; i < NODES; i++)
		assert_true(list_is_empty(&world->nodes[i].cm.connections));
	world_destroy(world);
}

static void every_connection_is_made_once_and_ended(void **state)
{
	for (seed = first_seed; seed <= last_seed; seed++) {
		struct world *world = start(15);

		world->on_event = behave;
		world_run(world, NEVER);
		assert_int_equal(established, CONNECTIONS);
		for (unsigned qpn = 1; qpn <= CONNECTIONS; qpn++)
			cm_disconnect(requesters[qpn]->connection);
		world_run(world, NEVER);
		assert_int_equal(world->nodes[0].requests + world->nodes[1].requests +
					 world->nodes[2].requests,
				 CONNECTIONS);
		list_for_each(link, &world->clients) {
			const struct client *client = container_of(link, struct client, link);

			assert_true(client->events[CM_EVENT_TIMEWAIT_EXIT] && !client->timed_out);
		}
		finish(world);
	}
}

static void nobody_is_left_waiting_whatever_clients_do(void **state)
{
	for (seed = first_seed; seed <= last_seed; seed++) {
		struct world *world = start(seed % 80);

		world->on_event = misbehave;
		for (unsigned qpn = 1; qpn <= CONNECTIONS; qpn += 7)
			later(requesters[qpn], client_release);
		world_run(world, NEVER);
		list_for_each(link, &world->clients) {
			const struct client *client = container_of(link, struct client, link);
			const unsigned *events = client->events;

			if (client->connection && client->connection->state != CM_ESTABLISHED)
				assert_true(events[CM_EVENT_REJECTED] ||
					    events[CM_EVENT_UNREACHABLE] ||
					    events[CM_EVENT_TIMEWAIT_EXIT]);
		}
		finish(world);
	}
}

/* Messages with the right IDs and everything else at random, in every state. */
static void nonsense_harms_nothing(void **state)
{
	for (seed = first_seed; seed <= last_seed; seed++) {
		struct world *world = start(0);
		struct random *random = &world->network.random;

		for (unsigned round = 0; round < 600; round++) {
			struct client *client = requesters[random_between(random, 1, CONNECTIONS)];
			struct cm_message message;
			uint8_t mad[MAD_SIZE];

			random_fill(random, &message, sizeof(message));
			message.kind = random_between(random, CM_REQ, CM_SIDR_REP);
			message.remote_id = client->connection->local_id;
			if (client->connection->remote_id)
				message.local_id = client->connection->remote_id;
			message.qpn = client->connection->qpn;
			cm_encode(&message, mad);
			cm_receive(&client->node->cm, &client->connection->peer, mad, sizeof(mad));
			world_run(world, random_below(random, 10 * MICROSECOND));
			confirm(client);
		}
		finish(world);
	}
}

static void the_tables_stay_shallow_with_many_connections(void **state)
{
	struct world *world = world_create(1, &(struct network_conditions){ 0 });
	const struct hash_table *table = &world->nodes[1].cm.by_remote_qpn;

	for (uint32_t qpn = 1; qpn <= 20000; qpn++) {
		struct cm_message request = request_from(qpn);

		client_connect(&world->nodes[0], 1, &request);
	}
	world_run(world, MILLISECOND);
	assert_int_equal(table->count, 20000);
	for (uint32_t i = 0; i < table->size; i++) {
		unsigned depth = 0;

		for (const struct hash_node *node = table->buckets[i]; node; node = node->next)
			depth++;
		assert_in_range(depth, 0, 12);
	}
	finish(world);
}

static int name_the_seed(void **state)
{
	if (seed <= last_seed)
		fprintf(stderr, "replay with: test_cm_churn %llu\n", (unsigned long long)seed);
	return 0;
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(every_connection_is_made_once_and_ended, name_the_seed),
		cmocka_unit_test_teardown(nobody_is_left_waiting_whatever_clients_do,
					  name_the_seed),
		cmocka_unit_test_teardown(nonsense_harms_nothing, name_the_seed),
		cmocka_unit_test(the_tables_stay_shallow_with_many_connections),
	};

	if (argc > 1)
		first_seed = last_seed = strtoull(argv[1], NULL, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
