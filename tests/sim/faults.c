/* Fault rules, on top of what the network does. */
#include "workload.h"

#include <stdio.h>

/*
 * Those that a healthy connection must survive. With temper_network(), a connection has at least
 * four retries for them, and its shortest timeout is a millisecond.
 */
static const struct nuisance {
	const char *rule;
	bool keeps_order;
} nuisances[] = {
	{ "drop dir=both count=2", true },
	{ "corrupt count=2", true },
	{ "duplicate dir=both count=20", false },
	{ "delay dir=both count=2 for=100us", false },
	{ "reorder dir=both count=2 for=100us", false },
	{ "ecn", true },
	{ "hold for=300us", false },
	{ "rnr count=10", true },
	{ "completion-delay for=50us", true },
	{ "page-stall for=20us count=10", true },
	{ "page-stall offset=300 for=20us count=10", true },
	{ "port-down count=1 for=200us", true },
	{ "gid-change count=1", true },
};

static void add_rule(struct world *world, const struct node *node, const char *rule,
		     const char *aim)
{
	struct active_rule *active;
	char text[RULE_TEXT_SIZE];

	snprintf(text, sizeof(text), "%s %s nth=%lu.. every=%lu", rule, aim,
		 random_between(&world->random, 1, 20), random_between(&world->random, 1, 7));
	trace(world, "device %u: has the rule '%s'", node->device->index, text);
	must(world, sim_add_rule(node->device, text, &active, &why));
}

void faults_add_nuisance(struct world *world)
{
	const struct nuisance *nuisance =
		&nuisances[random_below(&world->random, ARRAY_SIZE(nuisances))];

	world->is_lossless = false;
	world->is_orderly &= nuisance->keeps_order;
	add_rule(world, world->streams->node, nuisance->rule, "");
}

void faults_strike_qp(struct world *world, const struct stream *stream)
{
	char aim[32];

	snprintf(aim, sizeof(aim), "dir=both qp=%u", stream->qp->qpn);
	add_rule(world, stream->node, "qp-error count=1", aim);
}

void faults_strike_device(struct world *world)
{
	const struct node *node = world->streams->node;

	world->is_lossless = false;
	for_each_stream(stream, world)
		stream->is_doomed = stream->node == node || stream->peer->node == node;
	add_rule(world, node, "device-fatal count=1", "dir=both");
}
