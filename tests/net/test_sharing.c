/* Many processes on one address, ports that follow their interface, and multicast. */
#include "net/hosts.h"
#include "support/holdings.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define MEMBERS 5
#define MESSAGE 100000
#define IPV6_GID_INDEX 1

/* Its retries outlast the time that the others take to steer around a member. */
#define PATIENT(...) SETUP(setup.timeout = 18; __VA_ARGS__)

static void exchange_both_ways(struct pair pair)
{
	exchange(pair.a, pair.b, MESSAGE);
	exchange(pair.b, pair.a, MESSAGE);
}

static void open_members(struct pair pairs[MEMBERS])
{
	for (unsigned i = 0; i < MEMBERS; i++)
		pairs[i] = pair_with(2, PATIENT(setup.gid_index = i % 2 * IPV6_GID_INDEX));
}

static void close_members(struct pair pairs[MEMBERS])
{
	for (unsigned i = 0; i < MEMBERS; i++)
		pair_close(pairs[i]);
}

static uint64_t forwarded_by(struct pair pairs[MEMBERS])
{
	uint64_t count = 0;

	for (unsigned i = 0; i < MEMBERS; i++)
		count += port_counter(pairs[i].b, "forwarded_packets");
	return count;
}

static void await_steering(struct pair pairs[MEMBERS])
{
	uint64_t deadline = now() + FIXTURE_PATIENCE_SECONDS * SECOND, before;

	do {
		assert_true(now() < deadline);
		before = forwarded_by(pairs);
		for (unsigned i = 0; i < MEMBERS; i++)
			exchange_both_ways(pairs[i]);
	} while (forwarded_by(pairs) != before);
}

/* Each departure moves the last socket into the gap. */
static void packets_find_their_process_as_others_come_and_go(void **state)
{
	struct pair pairs[MEMBERS];

	open_members(pairs);
	await_steering(pairs);
	for (unsigned leaver = 0; leaver < MEMBERS; leaver++) {
		if (leaver % 2)
			side_kill(pairs[leaver].b);
		pair_close(pairs[leaver]);
		for (unsigned i = 0; i < MEMBERS; i++) {
			if (i != leaver)
				exchange_both_ways(pairs[i]);
		}
		pairs[leaver] = pair_with(2, PATIENT());
		await_steering(pairs);
	}
	close_members(pairs);
}

static void clients_that_have_gone_cost_a_server_no_descriptors(void **state)
{
	struct side *bystander = side_open(&default_setup);
	size_t after_first = 0;

	for (unsigned client = 0; client < MEMBERS; client++) {
		struct pair pair = pair_with(2, PATIENT());

		exchange_both_ways(pair);
		pair_close(pair);
		after_first = after_first ?: holdings_of(getpid()).descriptors;
	}
	assert_int_equal(holdings_of(getpid()).descriptors, after_first);
	side_close(bystander);
}

/* A roll call needs the loopback interface. */
static void without_steering_packets_are_passed_on(void **state)
{
	struct pair pairs[MEMBERS];

	shell("on h2 ip link set lo down");
	open_members(pairs);
	for (unsigned i = 0; i < MEMBERS; i++)
		exchange_both_ways(pairs[i]);
	assert_true(forwarded_by(pairs) >= (MEMBERS - 1) * (MESSAGE / 1024));
	close_members(pairs);
	shell("on h2 ip link set lo up");
}

static void stop(const struct side *side)
{
	assert_int_equal(kill(side->pid, SIGSTOP), 0);
	assert_int_equal(waitpid(side->pid, NULL, WUNTRACED), side->pid);
}

/* The last member loses its place when the first dies, and all who could tell it are stopped. */
static void stopped_members_swallow_nothing(void **state)
{
	struct pair pairs[MEMBERS], newcomer;

	open_members(pairs);
	await_steering(pairs);
	for (unsigned i = 1; i < MEMBERS - 1; i++)
		stop(pairs[i].b);
	side_kill(pairs[0].b);
	exchange_both_ways(pairs[MEMBERS - 1]);
	newcomer = pair_with(2, PATIENT());
	exchange_both_ways(newcomer);
	pair_close(newcomer);
	for (unsigned i = 1; i < MEMBERS - 1; i++) {
		assert_int_equal(kill(pairs[i].b->pid, SIGCONT), 0);
		exchange_both_ways(pairs[i]);
	}
	close_members(pairs);
}

static void a_peer_on_this_host_is_reached_by_the_local_link(void **state)
{
	struct pair pair = pair_with(1, &default_setup);

	shell("nft 'add table inet t; add chain inet t c { type filter hook input priority 0; };"
	      "add rule inet t c udp dport 4791 drop'");
	exchange_both_ways(pair);
	shell("nft flush ruleset");
	pair_close(pair);
}

static int channel;

static void *write_to_closed_channel(void *unused)
{
	/* Longer than exit() takes to reach the library, and shorter than it lingers after loss. */
	usleep(100000);
	_exit(write(channel, "", 1) < 0);
}

static void exit_beside_a_thread(struct side *side, void *unused)
{
	pthread_t thread;

	channel = open("/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC);
	assert_int_equal(close(channel), 0);
	assert_int_equal(pthread_create(&thread, NULL, write_to_closed_channel, NULL), 0);
	exit(0);
}

static void lingering_gives_no_thread_the_time_to_fail(void **state)
{
	struct pair pair = pair_with(2, &default_setup);
	int status;

	shell("impair loss 10");
	exchange(pair.a, pair.b, 10 * MESSAGE);
	side_start(pair.b, exit_beside_a_thread, NULL, 0);
	assert_int_equal(waitpid(pair.b->pid, &status, 0), pair.b->pid);
	shell("impair none");
	side_close(pair.a);
	assert_int_equal(status, 0);
}

static void expect_port_event(struct side *side, enum ibv_event_type type)
{
	struct ibv_async_event event = side_wait_event(side);

	assert_int_equal(event.event_type, type);
	assert_int_equal(event.element.port_num, 1);
}

static void the_port_follows_the_link(void **state)
{
	struct pair pair = pair_with(2, PATIENT());
	struct ibv_port_attr port;

	shell("on switch ip link set to1 down");
	expect_port_event(pair.a, IBV_EVENT_PORT_ERR);
	assert_string_equal(port_file(pair.a, "state"), "1: DOWN");
	shell("ip link set eth0 mtu 1500; on switch ip link set to1 up");
	expect_port_event(pair.a, IBV_EVENT_PORT_ACTIVE);
	assert_int_equal(ibv_query_port(pair.a->context, 1, &port), 0);
	assert_int_equal(port.state, IBV_PORT_ACTIVE);
	assert_int_equal(port.active_mtu, IBV_MTU_1024);
	exchange_both_ways(pair);
	shell("ip link set eth0 mtu 4200");
	pair_close(pair);
}

static void change_address(struct side *side, const char *change)
{
	shell("on h3 ip address %s dev eth0", change);
	expect_port_event(side, IBV_EVENT_GID_CHANGE);
}

static void a_change_is_noticed_once_there_are_descriptors_again(void **state)
{
	struct side *side = side_on(3, &default_setup);
	struct rlimit usual;

	assert_int_equal(prlimit(side->pid, RLIMIT_NOFILE, NULL, &usual), 0);
	assert_int_equal(
		prlimit(side->pid, RLIMIT_NOFILE, &(struct rlimit){ 3, usual.rlim_max }, NULL), 0);
	shell("on h3 ip address add 192.0.2.99/24 dev eth0; sleep 0.05");
	assert_int_equal(prlimit(side->pid, RLIMIT_NOFILE, &usual, NULL), 0);
	expect_port_event(side, IBV_EVENT_GID_CHANGE);
	change_address(side, "del 192.0.2.99/24");
	side_close(side);
}

static void count_gids(struct side *side, void *count)
{
	struct ibv_gid_entry entries[8];

	*(ssize_t *)count = ibv_query_gid_table(side->context, entries, ARRAY_SIZE(entries), 0);
}

static void an_address_keeps_its_index_while_others_come_and_go(void **state)
{
	struct side *side = side_on(3, &default_setup);
	ssize_t count;

	assert_string_equal(port_file(side, "gids/0"), "0000:0000:0000:0000:0000:ffff:c000:0203");
	assert_string_equal(port_file(side, "gids/1"), "2001:0db8:0000:0000:0000:0000:0000:0003");
	change_address(side, "add 198.51.100.9/32");
	change_address(side, "add 198.51.100.8/32");
	change_address(side, "del 198.51.100.9/32");
	assert_string_equal(port_file(side, "gids/2"), "0000:0000:0000:0000:0000:0000:0000:0000");
	assert_string_equal(port_file(side, "gid_attrs/types/2"), "");
	assert_string_equal(port_file(side, "gids/3"), "0000:0000:0000:0000:0000:ffff:c633:6408");
	assert_string_equal(port_file(side, "gid_attrs/ndevs/3"), "eth0");
	side_run(side, count_gids, &count, sizeof(count));
	assert_int_equal(count, 3);
	change_address(side, "add 198.51.100.7/32");
	assert_string_equal(port_file(side, "gids/2"), "0000:0000:0000:0000:0000:ffff:c633:6407");
	side_close(side);
}

static void attach(struct side *side, void *group)
{
	assert_int_equal(ibv_attach_mcast(side->qp, group, 0), 0);
}

static void detach(struct side *side, void *group)
{
	assert_int_equal(ibv_detach_mcast(side->qp, group, 0), 0);
}

/* Two datagrams, so that a second copy of the first would be taken for the second. */
static void check_multicast(const char *address, int gid_index)
{
	static const unsigned hosts[] = { 1, 2, 2, 3 };
	const struct setup *datagram = SETUP(setup.type = IBV_QPT_UD; setup.gid_index = gid_index);
	struct endpoint group = { .qpn = 0xffffff, .receiving_qpn = 0xffffff };
	struct side *members[ARRAY_SIZE(hosts)], *sender;

	assert_int_equal(inet_pton(AF_INET6, address, &group.gid), 1);
	for (unsigned i = 0; i < ARRAY_SIZE(hosts); i++) {
		members[i] = side_on(hosts[i], datagram);
		side_connect_to(members[i], &group);
		side_run(members[i], attach, &group.gid, sizeof(group.gid));
	}
	sender = side_open(datagram);
	side_connect_to(sender, &group);
	for (unsigned round = 0; round < 2; round++) {
		for (unsigned i = 0; i < ARRAY_SIZE(hosts); i++) {
			side_receive(members[i], .wr_id = 2 * round, SPAN(0, GRH_BYTES + 1000));
			side_receive(members[i], .wr_id = 2 * round + 1, SPAN(0, GRH_BYTES + 1000));
		}
		side_fill(sender, 0, 1000, round);
		side_post(sender, IBV_WR_SEND, round, SPAN(0, 1000));
		side_expect(sender, round, IBV_WC_SUCCESS);
		for (unsigned i = 0; i < ARRAY_SIZE(hosts); i++) {
			side_expect(members[i], round, IBV_WC_SUCCESS);
			side_expect_pattern(members[i], GRH_BYTES, 1000, round);
		}
	}
	for (unsigned i = 0; i < ARRAY_SIZE(hosts); i++) {
		side_run(members[i], detach, &group.gid, sizeof(group.gid));
		side_close(members[i]);
	}
	side_close(sender);
}

static void multicast_reaches_each_member_once(void **state)
{
	check_multicast("::ffff:239.1.2.3", 0);
	check_multicast("ff0e::1:2:3", IPV6_GID_INDEX);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(packets_find_their_process_as_others_come_and_go),
		cmocka_unit_test(clients_that_have_gone_cost_a_server_no_descriptors),
		cmocka_unit_test(without_steering_packets_are_passed_on),
		cmocka_unit_test(stopped_members_swallow_nothing),
		cmocka_unit_test(a_peer_on_this_host_is_reached_by_the_local_link),
		cmocka_unit_test(lingering_gives_no_thread_the_time_to_fail),
		cmocka_unit_test(multicast_reaches_each_member_once),
		cmocka_unit_test(the_port_follows_the_link),
		cmocka_unit_test(a_change_is_noticed_once_there_are_descriptors_again),
		cmocka_unit_test(an_address_keeps_its_index_while_others_come_and_go),
	};

	cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
