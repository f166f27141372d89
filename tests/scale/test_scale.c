/* The workloads of bench/scale, which check what they move. Tests their memory, never speed. */
#include "scale/workloads.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define assert_at_most(bytes, most) assert_in_range((uint64_t)(bytes), 1, most)

static void connected_qps_take_under_4_kib_each(void **state)
{
	assert_at_most(cost_of_qps(65536).bytes, 4 * KIB);
}

static void a_thousand_qps_are_busy_among_idle_ones(void **state)
{
	struct rates rates;

	compare_rates((struct traffic){ 1000, 1, 1000, 1000 }, &rates, 1);
	assert_true(rates.loaded > 0);
}

static void a_million_regions_take_under_a_kib_each(void **state)
{
	assert_at_most(cost_of_regions(1000000).bytes, KIB);
}

static void an_on_demand_region_takes_no_memory_for_its_size(void **state)
{
	assert_at_most(cost_of_on_demand_region(16 * GIB).bytes, 2 * KIB);
}

static void ten_thousand_connections_take_under_6_kib_each(void **state)
{
	assert_at_most(cost_of_connections(10000).bytes, 6 * KIB);
}

static void used_sockets_take_three_pages_each(void **state)
{
	assert_at_most(cost_of_sockets(possible_sockets(10000)).bytes, 12 * KIB);
}

static void a_server_meets_255_clients(void **state)
{
	assert_at_most(cost_of_job((struct job){ 256, false, 8, 1 }).shared_bytes, 64 * MIB);
}

static void all_to_all_takes_shared_memory_for_its_traffic(void **state)
{
	assert_at_most(cost_of_job((struct job){ 64, true, 8, 1 }).shared_bytes, 128 * MIB);
}

static void a_gib_is_one_message_on_one_host(void **state)
{
	double seconds[MOVES];

	time_large_messages(GIB, NULL, seconds);
}

static void a_gib_is_one_message_on_the_wire(void **state)
{
	struct netns hosts[2];
	double seconds[MOVES];

	if (!netns_open_pair(hosts, 4200)) {
		print_message("SKIPPED: this user may not create network namespaces.\n");
		skip();
	}
	time_large_messages(GIB, hosts, seconds);
	netns_close_pair(hosts);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(connected_qps_take_under_4_kib_each),
		cmocka_unit_test(a_thousand_qps_are_busy_among_idle_ones),
		cmocka_unit_test(a_million_regions_take_under_a_kib_each),
		cmocka_unit_test(an_on_demand_region_takes_no_memory_for_its_size),
		cmocka_unit_test(ten_thousand_connections_take_under_6_kib_each),
		cmocka_unit_test(used_sockets_take_three_pages_each),
		cmocka_unit_test(a_server_meets_255_clients),
		cmocka_unit_test(all_to_all_takes_shared_memory_for_its_traffic),
		cmocka_unit_test(a_gib_is_one_message_on_one_host),
		/* Last, since it may move the process to a user namespace. */
		cmocka_unit_test(a_gib_is_one_message_on_the_wire),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
