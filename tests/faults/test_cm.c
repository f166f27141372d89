/* Faults of the connection manager. Client and server are both here. */
#include "cm/ids.h"

#include <stdlib.h>
#include <verbatim/verbatim.h>

#define PORT 4420

static const char *host;
static int rule;

static void add_rule(const char *text)
{
	rule = verbatim_add_rule("%s", text);
	assert_true(rule > 0);
}

static void await_rule(uint64_t firings)
{
	assert_int_equal(verbatim_await_rule(rule, firings, 1000 * FIXTURE_PATIENCE_SECONDS), 0);
}

static struct rdma_cm_id *ask(enum rdma_port_space space, unsigned port)
{
	struct rdma_cm_id *client = route_to(space, host, port);

	assert_ok(rdma_connect(client, without_qp()));
	return client;
}

static void reject_answers_in_place_of_the_server(void **state)
{
	listen_on(RDMA_PS_TCP, host, PORT);
	listen_on(RDMA_PS_UDP, host, PORT);

	add_rule("reject nth=1");
	ask(RDMA_PS_TCP, PORT);
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, 28);
	add_rule("reject dir=in reason=3 count=1");
	ask(RDMA_PS_TCP, PORT);
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, 3);
	add_rule("reject op=sidr-req count=1");
	ask(RDMA_PS_UDP, PORT);
	expect_status(client_channel, RDMA_CM_EVENT_UNREACHABLE, 2);
	assert_false(is_readable(server_channel->fd, 0));
	assert_data_flows(establish(route_to(RDMA_PS_TCP, host, PORT)));
}

static void port_aims_at_a_service(void **state)
{
	listen_on(RDMA_PS_TCP, host, PORT);
	listen_on(RDMA_PS_TCP, host, PORT + 1);
	add_rule("reject port=4421");

	struct ends ends = establish(route_to(RDMA_PS_TCP, host, PORT));

	ask(RDMA_PS_TCP, PORT + 1);
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, 28);
	assert_ok(verbatim_remove_rule(rule));

	struct ends others = establish(route_to(RDMA_PS_TCP, host, PORT + 1));

	add_rule("ecn port=4421");
	assert_data_flows(ends);
	assert_int_equal(verbatim_rule_firings(rule), 0);
	assert_data_flows(others);
	assert_true(verbatim_rule_firings(rule) > 0);
	assert_ok(verbatim_remove_rule(rule));
}

static void each_message_can_be_named(void **state)
{
	static const char *const names[] = { "req", "rep", "rtu", "dreq", "drep", "cm" };
	int rules[ARRAY_SIZE(names)];

	listen_on(RDMA_PS_TCP, host, PORT + 2);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		rules[i] = verbatim_add_rule("delay for=1ms port=4422 op=%s", names[i]);

	struct ends ends = establish(route_to(RDMA_PS_TCP, host, PORT + 2));

	assert_ok(rdma_disconnect(ends.client));
	expect(server_channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_ok(rdma_disconnect(ends.server));
	expect(client_channel, RDMA_CM_EVENT_DISCONNECTED);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_int_equal(verbatim_rule_firings(rules[i]), i < 5 ? 1 : 5);
		assert_ok(verbatim_remove_rule(rules[i]));
	}
}

/* As on Linux, that takes 4.3 seconds. */
static void a_lost_request_is_repeated(void **state)
{
	listen_on(RDMA_PS_TCP, host, PORT);
	add_rule("drop op=req nth=1");
	assert_data_flows(establish(route_to(RDMA_PS_TCP, host, PORT)));
	await_rule(1);
}

static void rules_without_op_spare_the_manager(void **state)
{
	listen_on(RDMA_PS_TCP, host, PORT);
	add_rule("drop dir=both");
	establish(route_to(RDMA_PS_TCP, host, PORT));
	assert_int_equal(verbatim_rule_firings(rule), 0);
	assert_ok(verbatim_remove_rule(rule));

	add_rule("partition");
	ask(RDMA_PS_TCP, PORT);
	await_rule(1);
	assert_false(is_readable(server_channel->fd, 0));
	assert_ok(verbatim_remove_rule(rule));
}

static void unreachable_comes_late(void **state)
{
	listen_on(RDMA_PS_TCP, host, PORT);
	add_rule("unreachable for=1ms");

	struct ends ends = establish(route_to(RDMA_PS_TCP, host, PORT));

	expect_status(client_channel, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	expect_status(server_channel, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	assert_ok(verbatim_remove_rule(rule));
	assert_data_flows(ends);

	add_rule("unreachable op=dreq dir=in");
	assert_ok(rdma_disconnect(ends.client));
	expect(server_channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_status(server_channel, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	assert_ok(verbatim_remove_rule(rule));
}

static void an_address_that_is_away_cannot_be_bound(void **state)
{
	struct rdma_cm_id *id = id_open(server_channel, RDMA_PS_TCP);

	add_rule("gid-change for=1h");
	assert_refused(rdma_bind_addr(id, address(host, PORT)), EADDRNOTAVAIL, "not an address");
	assert_ok(verbatim_remove_rule(rule));
	assert_ok(rdma_bind_addr(id, address(host, PORT)));
}

/* A listener on the wildcard address is on no device. */
static struct ends expect_on_both_ends(const char *blow, enum rdma_cm_event_type type)
{
	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);

	struct ends ends = establish(route_to(RDMA_PS_TCP, host, PORT));

	add_rule(blow);
	assert_ptr_equal(expect(client_channel, type).is.id, ends.client);
	assert_ptr_equal(expect(server_channel, type).is.id, ends.server);
	assert_false(is_readable(server_channel->fd, 0));
	assert_ok(verbatim_remove_rule(rule));
	return ends;
}

static void a_failover_is_only_news(void **state)
{
	struct ends ends = expect_on_both_ends("addr-change", RDMA_CM_EVENT_ADDR_CHANGE);

	assert_data_flows(ends);
}

/* The last test: there is no way back. */
static void ids_go_with_their_device(void **state)
{
	struct ends ends = expect_on_both_ends("device-fatal", RDMA_CM_EVENT_DEVICE_REMOVAL);

	assert_refused(rdma_notify(ends.client, IBV_EVENT_COMM_EST), EIO, "has been removed");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scenario(reject_answers_in_place_of_the_server),
		scenario(port_aims_at_a_service),
		scenario(each_message_can_be_named),
		scenario(a_lost_request_is_repeated),
		scenario(unreachable_comes_late),
		scenario(rules_without_op_spare_the_manager),
		scenario(an_address_that_is_away_cannot_be_bound),
		scenario(a_failover_is_only_news),
		scenario(ids_go_with_their_device),
	};

	host = getenv("VERBATIM_NET") ? "192.0.2.1" : "127.0.0.1";
	return cmocka_run_group_tests(tests, NULL, NULL);
}
