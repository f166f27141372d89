/* Binding and resolving within one process, which has four devices and a network of its own. */
#include "cm/ids.h"

#define PORT 7174
#define NO_LISTENER 8

static struct rdma_cm_id *new_id(void)
{
	return id_open(server_channel, RDMA_PS_TCP);
}

static struct rdma_cm_id *id_with(int option)
{
	struct rdma_cm_id *id = new_id();

	id_set(id, option, 1);
	return id;
}

static void assert_nobody_listens(const char *ip)
{
	assert_ok(rdma_connect(route_to(RDMA_PS_TCP, ip, PORT), without_qp()));
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, NO_LISTENER);
}

static void assert_reachable(const char *ip)
{
	struct ends ends = establish(route_to(RDMA_PS_TCP, ip, PORT));

	assert_address(rdma_get_peer_addr(ends.client), ip, PORT);
	assert_address(rdma_get_local_addr(ends.server), ip, PORT);
	assert_address(rdma_get_local_addr(ends.client), ip, port_of(ends.client));
	assert_address(rdma_get_peer_addr(ends.server), ip, port_of(ends.client));
	assert_data_flows(ends);
}

static void the_ipv4_wildcard_takes_ipv4_alone(void **state)
{
	assert_null(listen_on(RDMA_PS_TCP, "0.0.0.0", PORT)->verbs);
	assert_reachable("127.0.0.1");
	assert_reachable("127.9.9.9");
	assert_reachable("192.0.2.1");
	assert_nobody_listens("::1");
}

static void the_ipv6_wildcard_takes_both_families(void **state)
{
	listen_on(RDMA_PS_TCP, "::", PORT);
	assert_reachable("::1");
	assert_reachable("2001:db8::1");
	assert_reachable("fe80::1%lo");
	assert_reachable("127.0.0.1");
	assert_data_flows(establish(route_to(RDMA_PS_TCP, "::ffff:127.0.0.1", PORT)));
	assert_refused(rdma_bind_addr(new_id(), address("0.0.0.0", PORT)), EADDRINUSE, "[::]:7174");
}

static void afonly_leaves_the_port_to_the_other_family(void **state)
{
	struct rdma_cm_id *ipv6 = id_with(RDMA_OPTION_ID_AFONLY);

	assert_ok(rdma_bind_addr(ipv6, address("::", PORT)));
	assert_ok(rdma_listen(ipv6, 0));
	assert_nobody_listens("127.0.0.1");
	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	assert_reachable("127.0.0.1");
	assert_reachable("::1");
}

static void addresses_and_spaces_have_ports_of_their_own(void **state)
{
	assert_non_null(listen_on(RDMA_PS_TCP, "127.0.0.1", PORT)->verbs);
	assert_nobody_listens("192.0.2.1");
	listen_on(RDMA_PS_TCP, "192.0.2.1", PORT);
	listen_on(RDMA_PS_UDP, "0.0.0.0", PORT);
	listen_on(RDMA_PS_IB, "0.0.0.0", PORT);
	assert_reachable("192.0.2.1");
	assert_refused(rdma_bind_addr(new_id(), address("127.0.0.1", PORT)), EADDRINUSE,
		       "127.0.0.1:7174");
	assert_refused(rdma_bind_addr(new_id(), address("0.0.0.0", PORT)), EADDRINUSE,
		       "another ID");
}

static void reuseaddr_shares_a_port_until_one_listens(void **state)
{
	struct rdma_cm_id *first = id_with(RDMA_OPTION_ID_REUSEADDR);
	struct rdma_cm_id *second = id_with(RDMA_OPTION_ID_REUSEADDR);

	assert_ok(rdma_bind_addr(first, address("127.0.0.1", PORT)));
	assert_ok(rdma_bind_addr(second, address("127.0.0.1", PORT)));
	assert_refused(rdma_listen(first, 0), EADDRINUSE, "another ID");
	id_close(second);
	assert_ok(rdma_listen(first, 0));
	assert_int_equal(
		rdma_bind_addr(id_with(RDMA_OPTION_ID_REUSEADDR), address("127.0.0.1", PORT)), -1);
	assert_reachable("127.0.0.1");
}

static void a_port_is_free_again_while_its_connections_live(void **state)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	struct ends ends = establish(route_to(RDMA_PS_TCP, "127.0.0.1", PORT));

	id_close(listener);
	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	assert_data_flows(ends);
}

static void ephemeral_ports_are_distinct_and_taken(void **state)
{
	static bool is_taken[1 << 16];
	struct rdma_cm_id *id = listen_on(RDMA_PS_TCP, "0.0.0.0", 0);
	/* Most likely the port that would be given out next. */
	unsigned neighbour = port_of(id) ^ 1;

	listen_on(RDMA_PS_TCP, "0.0.0.0", neighbour);
	is_taken[port_of(id)] = is_taken[neighbour] = true;
	for (unsigned i = 0; i < 300; i++) {
		id = route_to(RDMA_PS_TCP, "127.0.0.1", PORT);
		assert_in_range(port_of(id), 32768, 60999);
		assert_false(is_taken[port_of(id)]);
		is_taken[port_of(id)] = true;
	}
	assert_int_equal(rdma_bind_addr(new_id(), address("127.0.0.1", port_of(id))), -1);
}

static void listening_binds_an_unbound_id(void **state)
{
	struct rdma_cm_id *listener = new_id();

	assert_ok(rdma_listen(listener, 0));
	assert_address(rdma_get_local_addr(listener), "0.0.0.0", port_of(listener));
	establish(route_to(RDMA_PS_TCP, "0.0.0.0", port_of(listener)));
}

static void each_device_has_a_loopback_address(void **state)
{
	struct rdma_cm_id *client = id_open(client_channel, RDMA_PS_TCP);
	struct ends ends;

	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	resolve(client, address("127.0.0.2", 0), address("127.0.0.4", PORT));
	ends = establish(client);
	assert_string_equal(ends.client->verbs->device->name, "verbatim1");
	assert_string_equal(ends.server->verbs->device->name, "verbatim3");
	assert_address(rdma_get_peer_addr(ends.server), "127.0.0.2", port_of(client));
	assert_data_flows(ends);
}

static void other_hosts_are_out_of_reach(void **state)
{
	struct rdma_cm_id *id = id_open(client_channel, RDMA_PS_TCP);

	assert_refused(rdma_bind_addr(id, address("192.0.2.9", 0)), EADDRNOTAVAIL,
		       "192.0.2.9:0 is not");
	assert_refused(rdma_resolve_addr(id, address("::1", 0), address("127.0.0.1", PORT), 1),
		       EINVAL, "different families");
	capture_begin();
	assert_ok(rdma_resolve_addr(id, NULL, address("192.0.2.9", PORT), 1000));
	expect_status(client_channel, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
	assert_contains(capture_end(), "(192.0.2.9:7174): ADDR_ERROR: not an address of this host");
	resolve(id, NULL, address("127.0.0.1", PORT));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scenario(the_ipv4_wildcard_takes_ipv4_alone),
		scenario(the_ipv6_wildcard_takes_both_families),
		scenario(afonly_leaves_the_port_to_the_other_family),
		scenario(addresses_and_spaces_have_ports_of_their_own),
		scenario(reuseaddr_shares_a_port_until_one_listens),
		scenario(a_port_is_free_again_while_its_connections_live),
		scenario(ephemeral_ports_are_distinct_and_taken),
		scenario(listening_binds_an_unbound_id),
		scenario(each_device_has_a_loopback_address),
		scenario(other_hosts_are_out_of_reach),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
