/*
 * Random traffic among four nodes while everything goes wrong, judged by the ledger.
 * Usage: test_rds_faults [FIRST-SEED [COUNT]]
 */
#include "rds_sim/ledger.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define STEPS 150
#define PORTS 3
#define FIRST_PORT 5000

static uint64_t first_seed = 1, seed_count = 150, current_seed;

/* Every action that applies to packets, to the device, or to its queues. */
static const char *const rules[] = {
	"drop rate=20% for=20ms",
	"drop op=ack for=5ms",
	"duplicate rate=30% for=20ms",
	"delay nth=3..7 for=3ms",
	"reorder nth=1..100 every=5",
	"corrupt rate=10% for=10ms",
	"ecn for=10ms",
	"hold for=30ms",
	"partition for=700ms",
	"rnr nth=1..10",
	"completion-delay nth=1..3 for=5ms",
	"page-stall nth=1..3 for=5ms",
	"memory-error nth=3",
	"qp-error op=send nth=4",
	"cq-error op=send nth=4",
	"srq-error op=send nth=4",
};

struct run {
	struct cluster *cluster;
	struct random random;
	bool has_restarted[SIM_MAX_DEVICES];
};

static uint64_t totals[RDS_COUNTERS];

static struct node *any_node(struct run *run)
{
	return &run->cluster->nodes[random_below(&run->random, SIM_MAX_DEVICES)];
}

static uint16_t any_port(struct run *run)
{
	return FIRST_PORT + random_below(&run->random, PORTS);
}

static uint32_t any_length(struct run *run)
{
	static const uint32_t limits[] = { 1, 64, 64, 64, 300, 300, 5000, 20000 };

	return random_below(&run->random, limits[random_below(&run->random, ARRAY_SIZE(limits))]);
}

static struct rds_config any_config(struct run *run)
{
	struct rds_config config = usual_config;

	config.mtu = random_between(&run->random, RDS_MTU_MIN,
				    1U << random_between(&run->random, 9, 14));
	config.credits = 1U << random_below(&run->random, 6);
	config.receive_ring = 2U << random_below(&run->random, 5);
	config.idle_disconnect_ms = random_chance(&run->random, 30) ? 5 : 60000;
	return config;
}

static void send_some(struct run *run)
{
	struct node *from = any_node(run), *to = any_node(run);

	for (unsigned left = random_between(&run->random, 1, 8); from != to && left; left--) {
		struct letter *letter = letter_write(from, to, any_port(run), any_length(run));

		/* It may go to a session whose other end has died unnoticed. */
		letter->has_lost_node = run->has_restarted[to->index];
		letter->message.is_urgent = random_chance(&run->random, 20);
		if (random_chance(&run->random, 10))
			letter->message.envelope.cookie = random_next(&run->random);
		if (!run->cluster->hides_marks && random_chance(&run->random, 10)) {
			letter_add_transfer(
				letter,
				random_between(&run->random, TRANSFER_WRITE, TRANSFER_COMPARE_SWAP),
				any_length(run));
			letter->is_refusable = random_chance(&run->random, 15);
			letter->transfer.is_silent = random_chance(&run->random, 30);
		}
		letter_post(letter);
	}
}

static void meddle_with_letters(struct run *run)
{
	for (unsigned i = 0; i < run->cluster->letter_count; i++) {
		struct letter *letter = run->cluster->letters[i];

		if (!letter->is_over && random_chance(&run->random, 10))
			letter_cancel(letter);
		else if (!letter->is_over)
			letter_move(letter);
	}
}

static void toggle_stall(struct run *run)
{
	node_stall(any_node(run), any_port(run), random_chance(&run->random, 50));
}

static void toggle_room(struct run *run)
{
	any_node(run)->is_full = random_chance(&run->random, 30);
}

static void toggle_cut(struct run *run)
{
	struct node *node = any_node(run);

	node->is_cut[random_below(&run->random, NETWORKS)] = random_chance(&run->random, 40);
}

static void toggle_link(struct run *run)
{
	struct node *node = any_node(run);
	unsigned network = random_below(&run->random, NETWORKS);

	node_set_link(node, network, random_chance(&run->random, 60));
}

static void add_rule(struct run *run)
{
	struct node *node = any_node(run);

	node_add_rule(node, rules[random_below(&run->random, ARRAY_SIZE(rules))]);
}

static void reconfigure(struct run *run)
{
	struct rds_config config = any_config(run);
	struct refusal why;

	assert_int_equal(rds_configure(&any_node(run)->rds, &config, &why), 0);
}

static void add_to_totals(const struct node *node)
{
	for (unsigned counter = 0; counter < RDS_COUNTERS; counter++)
		totals[counter] += node->rds.counters[counter];
}

/* Linux has no way to say that it has restarted, and may be given a message twice. */
static void restart(struct run *run)
{
	struct node *node = any_node(run);

	if (run->cluster->hides_marks)
		return;
	add_to_totals(node);
	node_kill(node);
	node_start(node);
	run->has_restarted[node->index] = true;
}

static void wait_long(struct run *run)
{
	cluster_run(run->cluster, random_below(&run->random, 600 * MILLISECOND));
}

static const struct {
	void (*act)(struct run *run);
	unsigned percent;
} acts[] = {
	{ send_some, 62 }, { meddle_with_letters, 3 }, { toggle_stall, 8 }, { toggle_room, 5 },
	{ toggle_cut, 5 }, { toggle_link, 5 },	       { add_rule, 6 },	    { reconfigure, 1 },
	{ restart, 1 },	   { wait_long, 4 },
};

static void take_step(struct run *run)
{
	unsigned draw = random_below(&run->random, 100), i = 0;

	for (; draw >= acts[i].percent; i++)
		draw -= acts[i].percent;
	acts[i].act(run);
	cluster_run(run->cluster,
		    random_below(&run->random, 1U << random_between(&run->random, 10, 21)));
}

/* Once all is well, everything ends, nobody is left waiting for a port, and nobody is busy. */
static void heal(struct cluster *cluster)
{
	static const uint64_t no_stalls[SIM_MAX_DEVICES][RDS_MAP_WORDS];

	cluster->sim.network.conditions.loss_percent = 0;
	cluster->management.conditions.loss_percent = 0;
	for (struct node *node = cluster->nodes; node < cluster->nodes + SIM_MAX_DEVICES; node++) {
		node->is_full = false;
		for (unsigned network = 0; network < NETWORKS; network++) {
			node->is_cut[network] = false;
			if (node->ports[network].state != IBV_PORT_ACTIVE)
				node_set_link(node, network, true);
		}
		for (uint16_t port = FIRST_PORT; port < FIRST_PORT + PORTS; port++)
			node_stall(node, port, false);
	}
	ledger_settle(cluster, 60 * SECOND);
	cluster_run(cluster, 30 * SECOND);
	for (struct node *node = cluster->nodes; node < cluster->nodes + SIM_MAX_DEVICES; node++) {
		assert_memory_equal(node->peer_stalled, no_stalls, sizeof(no_stalls));
		assert_true(rds_is_idle(&node->rds));
		assert_int_equal(node->rds.counters[RDS_PROTOCOL_ERRORS], 0);
		add_to_totals(node);
	}
}

static void run_seed(uint64_t seed)
{
	struct run run = { .random = { seed } };
	struct rds_config config = any_config(&run);
	struct sim_config sim = {
		.seed = seed,
		.device_count = SIM_MAX_DEVICES,
		.conditions = { .latency = 20 * MICROSECOND, .jitter = 10 * MICROSECOND },
		.batch_percent = 50,
		.window = 256,
		.socket_buffer = seed % 2 ? 212992 : 0,
	};

	if (seed % 3)
		sim.conditions = (struct network_conditions){
			2, 2, 2, 20 * MICROSECOND, 50 * MICROSECOND, MILLISECOND
		};
	run.cluster = cluster_create(&sim, &config);
	run.cluster->hides_marks = seed % 5 == 0;
	for (unsigned step = 0; step < STEPS; step++)
		take_step(&run);
	heal(run.cluster);
	cluster_destroy(run.cluster);
}

static void every_message_arrives_once_and_in_order_or_fails_with_cause(void **state)
{
	static const enum rds_counter hardships[] = {
		RDS_CONNECTS_RACED,   RDS_RESETS,
		RDS_IDLE_DISCONNECTS, RDS_FAILOVERS,
		RDS_PEER_RESTARTS,    RDS_MESSAGES_RESENT,
		RDS_DUPLICATES,	      RDS_DELIVERIES_DEFERRED,
		RDS_CREDIT_WAITS,     RDS_TRANSFERS_CUT,
	};

	for (current_seed = first_seed; current_seed < first_seed + seed_count; current_seed++)
		run_seed(current_seed);
	current_seed = 0;
	for (size_t i = 0; seed_count >= 100 && i < ARRAY_SIZE(hardships); i++) {
		if (!totals[hardships[i]])
			fail_msg("no run has had any %s", rds_counter_names[hardships[i]]);
	}
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_message_arrives_once_and_in_order_or_fails_with_cause),
	};
	int failures;

	if (argc > 1) {
		first_seed = strtoull(argv[1], NULL, 0);
		seed_count = argc > 2 ? strtoull(argv[2], NULL, 0) : 1;
	}
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	if (current_seed)
		fprintf(stderr, "replay it with: %s %" PRIu64 "\n", argv[0], current_seed);
	return failures;
}
