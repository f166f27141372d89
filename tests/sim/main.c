/*
 * workload FIRST_SEED COUNT    runs so many seeds, and says what they met with
 * workload SEED                runs one, and prints all that happens
 */
#include "workload.h"

#include <errno.h>
#include <limits.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* So many seeds meet every kind of event, unless the workload has gone soft. */
#define SEEDS_FOR_ALL_EVENTS 100

static const char *const check_names[] = {
	[CHECK_ORDER] = "once and in order", [CHECK_INTACT] = "intact",
	[CHECK_ATOMIC] = "atomic runs once", [CHECK_COMPLETION] = "ends once",
	[CHECK_BOUNDS] = "within bounds",    [CHECK_PROMPT] = "no needless retry",
	[CHECK_CALL] = "calls succeed",
};

static const char *const event_names[] = {
	[EVENT_SEND_FAILED] = "failed requests",
	[EVENT_RECEIVE_FAILED] = "failed receives",
	[EVENT_QP_FAILED] = "failed QPs",
	[EVENT_FLUSHED] = "flushes",
	[EVENT_DROPPED] = "drops",
	[EVENT_DUPLICATE_REQUEST] = "duplicate requests",
	[EVENT_SEQUENCE_NAK_SENT] = "sequence NAKs sent",
	[EVENT_SEQUENCE_NAK_RECEIVED] = "sequence NAKs received",
	[EVENT_RNR_NAK_SENT] = "RNR NAKs sent",
	[EVENT_RNR_NAK_RECEIVED] = "RNR NAKs received",
	[EVENT_RESPONSE_LOST] = "lost responses",
	[EVENT_TIMEOUT] = "timeouts",
	[EVENT_PAGE_FAULT] = "page faults",
	[EVENT_DIRECT_COPY] = "direct copies",
	[EVENT_PROBE] = "probes",
};

static const char *const operation_names[OP_COUNT] = {
	"SEND",		"WRITE", "READ",	  "COMPARE_SWAP", "FETCH_ADD",
	"ATOMIC_WRITE", "FLUSH", "READ_RESPONSE", "ATOMIC_ACK",	  "ACK",
};

struct totals {
	uint64_t requests, packets, resets, replacements, firings, events[EVENT_KINDS];
};

void fail(const struct world *world, enum check check, const char *format, ...)
{
	va_list arguments;

	printf("seed %lu fails the check \"%s\": ", world->seed, check_names[check]);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	printf("\nreplay it with: %s %lu\n", program_invocation_name, world->seed);
	fflush(stdout);
	_Exit(EXIT_FAILURE);
}

void trace(const struct world *world, const char *format, ...)
{
	va_list arguments;

	if (!world->is_traced)
		return;
	printf("%12.3f us  ", (double)world->sim.network.now / MICROSECOND);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

static enum sim_fate on_sent(struct sim *sim, const struct qp *qp,
			     const struct packet_header *header, const void *payload)
{
	struct world *world = container_of(sim, struct world, sim);

	trace(world, "QP %#x: sends %s, flags %#x, PSN %#x, %u bytes, syndrome %#x", qp->qpn,
	      operation_names[header->operation], header->flags, header->psn,
	      header->operation == OP_READ ? header->total_length : header->length,
	      header->syndrome);
	for_each_stream(stream, world)
		if (stream->qp == qp && stream->posted > stream->mute_after)
			return SIM_DROP;
	return SIM_PASS;
}

static void on_observed(struct sim *sim, const struct event *event)
{
	struct world *world = container_of(sim, struct world, sim);

	trace(world, "QP %#x: counts one of its %s%s%s", event->qp ? event->qp->qpn : 0,
	      event_names[event->kind], event->cause ? ": " : "",
	      event->cause ? cause_text(event->cause) : "");
	if (event->kind == EVENT_TIMEOUT || event->kind == EVENT_RESPONSE_LOST ||
	    event->kind == EVENT_SEQUENCE_NAK_RECEIVED)
		model_retried(world, event->qp);
}

static void run_seed(uint64_t seed, bool is_traced, struct totals *totals)
{
	static const struct sim_hooks hooks = { on_sent, model_stored, on_observed };
	struct world *world = sim_allocate(sizeof(*world));

	world->seed = world->random.state = seed;
	world->is_traced = is_traced;
	world_build(world, &hooks);
	program_run(world);
	totals->resets += world->resets;
	totals->replacements += world->replacements;
	for_each_stream(stream, world)
		totals->requests += stream->count;
	for (unsigned i = 0; i < world->sim.config.device_count; i++) {
		const struct port_counters *counters = &world->sim.devices[i].port.counters;

		list_for_each(link, &world->sim.devices[i].injector.rules)
			totals->firings += container_of(link, struct active_rule, link)->firings;
		totals->packets += counters->sent_packets;
		for (unsigned kind = 0; kind < ARRAY_SIZE(event_names); kind++)
			totals->events[kind] += counters->events[kind];
	}
	world_destroy(world);
	free(world);
}

static bool parse_number(const char *text, uint64_t *number)
{
	char *end;

	*number = strtoull(text, &end, 10);
	return *text && !*end;
}

/* False if there are none, and there should be. */
static bool print_total(uint64_t total, const char *name, uint64_t seeds)
{
	bool is_missing = !total && seeds >= SEEDS_FOR_ALL_EVENTS;

	printf("%12lu %s%s\n", total, name, is_missing ? ", and there should be some" : "");
	return !is_missing;
}

int main(int argc, char **argv)
{
	struct totals totals = { 0 };
	uint64_t first, count = 1;
	bool has_met_all = true;

	if (argc < 2 || argc > 3 || !parse_number(argv[1], &first) ||
	    (argc == 3 && !parse_number(argv[2], &count))) {
		fprintf(stderr, "usage: %s SEED | FIRST_SEED COUNT\n", argv[0]);
		return 2;
	}
	setlinebuf(stdout);
	/* Otherwise half of the time goes to faulting in each seed's arena. */
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, INT_MAX);
	for (uint64_t i = 0; i < count; i++)
		run_seed(first + i, argc == 2, &totals);

	printf("%lu seeds pass: %lu requests, %lu packets\n", count, totals.requests,
	       totals.packets);
	for (unsigned kind = 0; kind < ARRAY_SIZE(event_names); kind++)
		if (event_names[kind])
			has_met_all &= print_total(totals.events[kind], event_names[kind], count);
	has_met_all &= print_total(totals.firings, "firings of rules", count);
	has_met_all &= print_total(totals.resets, "connections reset in flight", count);
	has_met_all &= print_total(totals.replacements, "connections destroyed in flight", count);
	return has_met_all ? EXIT_SUCCESS : EXIT_FAILURE;
}
