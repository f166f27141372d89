/*
 * bench-scale [--quick] [PART]...: what many QPs, regions, connections, sockets and processes cost,
 * beside the targets. Each part runs under a `verbatim run` of its own. See docs/scale.md.
 */
#include "scale/bystander.h"
#include "scale/group.h"
#include "scale/table.h"
#include "scale/workloads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB 1024.0
#define MIB (1024 * KIB)
#define GIB (UINT64_C(1) << 30)
#define QUICK "--quick"
#define INSIDE "--inside"
#define MOST_ROUNDS 5
#define SLICES_A_ROUND 15
#define FEWEST_SLICES 3
/* Caches alone make the 10,000th object dearer than the 100th. Quadratic would be 100 times. */
#define FLAT_ENOUGH 2

static unsigned rounds = MOST_ROUNDS;

static struct cost median_cost(struct cost (*measure)(unsigned count), unsigned count)
{
	double seconds[PHASES][MOST_ROUNDS], bytes[MOST_ROUNDS];
	struct cost cost;

	for (unsigned round = 0; round < rounds; round++) {
		cost = measure(count);
		bytes[round] = cost.bytes;
		for (int phase = 0; phase < PHASES; phase++)
			seconds[phase][round] = cost.seconds[phase];
	}
	cost.bytes = median(bytes, rounds);
	for (int phase = 0; phase < PHASES; phase++)
		cost.seconds[phase] = median(seconds[phase], rounds);
	return cost;
}

static double total_seconds(const struct cost *cost)
{
	double total = 0;

	for (int phase = 0; phase < PHASES; phase++)
		total += cost->seconds[phase];
	return total;
}

/* @counts begins with the three over which the cost is to stay flat. Returns that of the last. */
static struct cost report_growth(const char *objects, const char *const phases[PHASES],
				 struct cost (*measure)(unsigned count), const unsigned counts[4])
{
	struct cost costs[4];
	unsigned rows = 0;

	printf("\n%-12s", objects);
	for (int phase = 0; phase < PHASES; phase++)
		printf(" %10s us", phases[phase]);
	printf(" %10s\n", "bytes");
	for (; rows < ARRAY_SIZE(costs) && counts[rows]; rows++) {
		costs[rows] = median_cost(measure, counts[rows]);
		printf("%12u", counts[rows]);
		for (int phase = 0; phase < PHASES; phase++)
			printf(" %13.2f", costs[rows].seconds[phase] * 1e6);
		printf(" %10.0f\n", costs[rows].bytes);
	}

	double time = total_seconds(&costs[2]) / total_seconds(&costs[0]);
	double memory = costs[2].bytes / costs[0].bytes;

	print_judged("time for each, third row against first", time, "times", time <= FLAT_ENOUGH,
		     "at most 2");
	print_judged("memory for each, likewise", memory, "times", memory <= FLAT_ENOUGH,
		     "at most 2");
	return costs[rows - 1];
}

static void report_qps(void)
{
	struct cost most =
		report_growth("QPs", (const char *[]){ "create", "connect", "send", "destroy" },
			      cost_of_qps, (unsigned[]){ 100, 1000, 10000, 65536 });

	print_judged("each of 65,536, with its queues", most.bytes / KIB, "KiB",
		     most.bytes <= 4 * KIB, "at most 4");
}

static void report_regions(void)
{
	double small[MOST_ROUNDS], large[MOST_ROUNDS];

	report_growth("Regions", (const char *[]){ "register", "unmap", "write", "deregister" },
		      cost_of_regions, (unsigned[]){ 100, 1000, 10000, 1000000 });
	for (unsigned round = 0; round < MOST_ROUNDS; round++) {
		small[round] = cost_of_on_demand_region(4096).seconds[PHASE_CREATE] * 1e6;
		large[round] = cost_of_on_demand_region(16 * GIB).seconds[PHASE_CREATE] * 1e6;
	}

	double usual = median(small, MOST_ROUNDS), huge = median(large, MOST_ROUNDS);

	print_figure("registering 4 KiB on demand", usual, "us");
	print_judged("registering 16 GiB on demand", huge, "us", huge <= 1.2 * usual,
		     "the same, within 20%");
}

static void report_connections(void)
{
	report_growth("Connections", (const char *[]){ "resolve", "connect", "send", "destroy" },
		      cost_of_connections, (unsigned[]){ 100, 1000, 10000, 0 });
}

static void report_sockets(void)
{
	unsigned most = possible_sockets(10000);

	report_growth("RDS sockets", (const char *[]){ "open", "bind", "first send", "close" },
		      cost_of_sockets, (unsigned[]){ 100, MIN(1000, most), most, 0 });
	if (most < 10000)
		puts("  The hard limit on descriptors (ulimit -Hn) allows no more.");
}

static const struct rate_row {
	const char *name;
	struct traffic traffic;
	double least_percent;
	const char *target;
} rate_rows[] = {
	{ "among 65,535 idle QPs and 100,000 regions",
	  { 1, 1, 65535, 100000 },
	  95,
	  "100, within 5" },
	{ "1,000 busy QPs, 16 sends a turn", { 1000, 16 }, 70, "at least 70" },
	{ "1,000 busy QPs, 1 send a turn", { 1000, 1 }, 70, "at least 70" },
};

static void report_rate(const struct rate_row *row, const struct rates *rates, unsigned slices,
			enum distance distance)
{
	double alone[MOST_ROUNDS * SLICES_A_ROUND], percents[ARRAY_SIZE(alone)];
	unsigned count = 0;
	char name[64];

	for (const struct rates *slice = rates; slice < rates + slices; slice++) {
		if (slice->distance != distance)
			continue;
		alone[count] = slice->alone;
		percents[count++] = 100 * slice->loaded / slice->alone;
	}
	if (count < FEWEST_SLICES)
		return;

	double percent = median(percents, count);

	snprintf(name, sizeof(name), "%s cores, where one QP sends %.0f M/s",
		 distance == DISTANCE_NEAR ? "near" : "far", median(alone, count) / 1e6);
	print_judged(name, percent, "%", percent >= row->least_percent, row->target);
}

static void report_rates(void)
{
	struct rates rates[MOST_ROUNDS * SLICES_A_ROUND];
	unsigned slices = rounds * SLICES_A_ROUND;

	for (const struct rate_row *row = rate_rows; row < rate_rows + ARRAY_SIZE(rate_rows);
	     row++) {
		for (unsigned done = 0; done < slices; done += SLICES_A_ROUND)
			compare_rates(row->traffic, rates + done, SLICES_A_ROUND);
		printf("\nThe rate of 8-byte sends: %s\n", row->name);
		for (enum distance distance = 0; distance < DISTANCES; distance++)
			report_rate(row, rates, slices, distance);
	}
}

static void report_messages(const char *heading, const struct netns hosts[2])
{
	static const char *const names[MOVES] = { "SEND", "WRITE", "READ" };
	double seconds[MOVES];

	time_large_messages(GIB, hosts, seconds);
	print_heading(heading);
	for (int move = 0; move < MOVES; move++)
		print_figure(names[move], GIB / seconds[move] / 1e9, "GB/s");
}

static void report_local_messages(void)
{
	report_messages("One message of 1 GiB on one host", NULL);
}

static void report_wire_messages(void)
{
	struct netns hosts[2];

	require(netns_open_pair(hosts, 4200), "cannot make two hosts");
	report_messages("One message of 1 GiB on the wire", hosts);
}

static void report_processes(void)
{
	static const struct job jobs[] = {
		{ 16, false, 8, 1 },	 { 64, false, 8, 1 }, { 256, false, 8, 1 },
		{ 16, true, 8, 1 },	 { 64, true, 8, 1 },  { 64, true, 4096, 16 },
		{ 64, true, 65536, 32 },
	};
	struct job_cost cost;

	printf("\n%-36s %9s %10s %11s %11s %11s\n", "Processes, and what each pair sends",
	       "start ms", "connect ms", "exchange ms", "private MiB", "shared MiB");
	for (const struct job *job = jobs; job < jobs + ARRAY_SIZE(jobs); job++) {
		cost = cost_of_job(*job);
		printf("%5u %-12s %4u x %6zu B   %9.0f %10.0f %11.0f %11.1f %11.1f\n",
		       job->processes, job->is_all_to_all ? "all-to-all" : "around one",
		       job->messages, job->message_size, cost.start_seconds * 1e3,
		       cost.connect_seconds * 1e3, cost.exchange_seconds * 1e3,
		       cost.private_bytes / MIB, cost.shared_bytes / MIB);
	}
	print_judged("shared memory of the last", cost.shared_bytes / MIB, "MiB",
		     cost.shared_bytes < GIB, "under 1024");
}

static const struct part {
	const char *name;
	void (*report)(void);
	bool is_bare; /* it does without `verbatim run` */
} parts[] = {
	{ "start-up", report_start_up, true },
	{ "bystander", report_calls },
	{ "qps", report_qps },
	{ "regions", report_regions },
	{ "connections", report_connections },
	{ "sockets", report_sockets },
	{ "rates", report_rates },
	{ "message", report_local_messages },
	{ "wire-message", report_wire_messages },
	{ "processes", report_processes },
};

static const struct part *find_part(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		if (!strcmp(parts[i].name, name))
			return &parts[i];
	}
	fprintf(stderr, "'%s' is not a part. Usage: bench-scale [--quick] [PART]...\nParts:", name);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		fprintf(stderr, " %s", parts[i].name);
	fputc('\n', stderr);
	exit(EXIT_FAILURE);
}

/* Returns whether it worked. Being short of a target is for the table to say. */
static bool run_part(char *program, const struct part *part)
{
	char *name = (char *)part->name, *quick = rounds == 1 ? QUICK : NULL;

	if (part->is_bare) {
		part->report();
		return true;
	}
	return run_program((char *[]){ VERBATIM_COMMAND, "run", "--fabric", "private", "--",
				       program, INSIDE, name, quick, NULL });
}

int main(int argc, char **argv)
{
	const struct part *chosen[argc + ARRAY_SIZE(parts)];
	bool is_inside = false, has_worked = true;
	size_t count = 0;

	setlinebuf(stdout);
	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], QUICK))
			rounds = 1;
		else if (!strcmp(argv[i], INSIDE))
			is_inside = true;
		else
			chosen[count++] = find_part(argv[i]);
	}
	for (size_t i = 0; i < (count ?: ARRAY_SIZE(parts)); i++) {
		const struct part *part = count ? chosen[i] : &parts[i];

		if (is_inside)
			part->report();
		else
			has_worked &= run_part(argv[0], part);
	}
	return has_worked ? EXIT_SUCCESS : EXIT_FAILURE;
}
