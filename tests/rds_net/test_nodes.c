/* Hosts' nodes, on the real engine: what the simulator cannot show of them. */
#include "rds_net/hosts.h"

#include "support/sandbox.h"
#include "support/tcp.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define PORT 4000
#define QPERF_PORT 19765
#define LONGEST 100000
#define FLOATING 50 /* as a host's number */
#define RUN VERBATIM_COMMAND " run --net eth0 -- "

/* From h1 to h2. The sender sends as many as it is told to. */
static struct {
	int family;
	size_t size;
	_Atomic uint64_t ordered, sent, received;
	_Atomic uint64_t last_arrival, longest_gap;
	_Atomic bool is_ready;
} * stream;

static uint8_t bytes[LONGEST], expected[LONGEST];

static void *numbered(uint8_t *message, uint64_t number)
{
	memset(message, (uint8_t)number, stream->size);
	return memcpy(message, &number, sizeof(number));
}

static void send_stream(unsigned host, void *argument)
{
	int fd = socket_at(name_of(stream->family, host, PORT));

	for (;; stream->sent++) {
		await(stream->sent < stream->ordered);
		send_to(fd, name_of(stream->family, 2, PORT), numbered(bytes, stream->sent),
			stream->size);
	}
}

static void receive_stream(unsigned host, void *argument)
{
	int fd = socket_at(name_of(stream->family, host, PORT));

	for (stream->is_ready = true;; stream->received++) {
		assert_int_equal(recv(fd, bytes, sizeof(bytes), 0), stream->size);
		assert_true(!memcmp(bytes, numbered(expected, stream->received), stream->size));
		if (stream->received)
			stream->longest_gap =
				MAX(stream->longest_gap, now() - stream->last_arrival);
		stream->last_arrival = now();
	}
}

static int set_up(void **state)
{
	stream = shared_memory(sizeof(*stream));
	stream->family = AF_INET;
	stream->size = 1000;
	return 0;
}

static int set_up_nodes(void **state)
{
	node_start(1, BOTH_NETS);
	node_start(2, BOTH_NETS);
	return set_up(state);
}

static void pass(unsigned count)
{
	uint64_t goal = stream->received + count;

	stream->ordered = MAX(stream->ordered, goal);
	await(stream->received >= goal);
}

/* Returns the sender. */
static pid_t start_stream(void)
{
	pid_t sender;

	child_start(2, receive_stream, NULL);
	await(stream->is_ready);
	sender = child_start(1, send_stream, NULL);
	pass(1);
	return sender;
}

static void ipv6_carries_long_messages(void **state)
{
	stream->family = AF_INET6;
	stream->size = LONGEST;
	start_stream();
	pass(50);
	assert_int_equal(node_info_count(1, ",remote:2001:db8::2,state:up"), 1);
}

static void smaller_mtu_at_the_peer_is_followed(void **state)
{
	shell("ip -netns h2 link set eth0 mtu 1500");
	node_start(1, "--net eth0");
	node_start(2, "--net eth0");
	stream->size = LONGEST;
	start_stream();
	shell("ip -netns h2 link set eth0 mtu 4200");
}

static void ping(unsigned host, void *argument)
{
	int fd = socket_at(name_of(AF_INET, host, PORT));
	union name from, target = name_of(AF_INET, 2, 0);

	send_to(fd, target, NULL, 0);
	assert_int_equal(recvfrom(fd, bytes, 1, 0, &from.any, &(socklen_t){ sizeof(from) }), 0);
	assert_memory_equal(&from, &target, sizeof(from.ipv4));
}

static void node_without_sockets_answers_pings(void **state)
{
	child_join(child_start(1, ping, NULL));
	assert_int_equal(node_counter(2, "net_pings"), 1);
}

/* It prints the time, and asserts none. */
static void fail_over(const char *failure, void (*set)(unsigned, unsigned, bool), unsigned host,
		      bool to_fail)
{
	stream->ordered = UINT64_MAX;
	start_stream();
	pass(1000);
	stream->longest_gap = 0;
	set(host, 0, to_fail);
	await(node_info_count(1, "state:up,path_local:198.51.100.1,path_remote:198.51.100.2"));
	pass(1000);
	print_message("%s: the longest gap was %.1f ms\n", failure, 1e-6 * stream->longest_gap);
	set(host, 0, !to_fail);
}

static void sender_link_goes_down(void **state)
{
	fail_over("the sender's link", set_link, 1, false);
}

static void receiver_link_goes_down(void **state)
{
	fail_over("the receiver's link", set_link, 2, false);
}

static void path_goes_silent(void **state)
{
	fail_over("silence", set_silent, 2, true);
}

static void port_down_rule_moves_traffic_to_the_other_port(void **state)
{
	node_start(1, BOTH_NETS " --fault 'port-down dev=0 op=send nth=50'");
	node_start(2, BOTH_NETS);
	start_stream();
	pass(2000);
	assert_int_equal(node_info_count(1, "path_local:198.51.100.1"), 1);
}

static void node_takes_rules_and_captures(void **state)
{
	node_start(1, "--net eth0 --fault 'drop rate=5%' --fault 'qp-error op=send nth=100' "
		      "--pcap /run/rds.pcap");
	node_start(2, "--net eth0");
	start_stream();
	pass(2000);
	assert_true(node_counter(1, "net_resets"));
	hosts_clear(state);
	shell("test $(stat -c %%s /run/rds.pcap) -gt 2000000");
}

static void key_idle_disconnect(void **state)
{
	start_stream();
	assert_int_equal(node_info_count(2, "state:up"), 1);
	node_configure(1, "idle-disconnect=20");
	await(node_info_count(2, "state:down"));
	pass(1);
	assert_true(node_counter(1, "net_idle_disconnects"));
	assert_true(node_counter(1, "net_connects") >= 2);
}

static void key_mtu(void **state)
{
	stream->size = LONGEST;
	start_stream();
	assert_true(node_counter(1, "net_sends_posted") < 20);
	node_configure(2, "mtu=1000");
	pass(1);
	assert_int_equal(node_info_count(1, "mtu:1000,"), 1);
	assert_true(node_counter(1, "net_sends_posted") > LONGEST / 1000);
}

static void key_credits(void **state)
{
	stream->size = LONGEST;
	start_stream();
	assert_int_equal(node_counter(1, "net_credit_waits"), 0);
	node_configure(2, "credits=1");
	pass(10);
	assert_true(node_counter(1, "net_credit_waits") >= 30);
}

static void assert_one_receive_buffer(unsigned host, void *argument)
{
	struct rds_info_rdma_connection info;
	int fd = socket_at(name_of(AF_INET, host, PORT + 1));

	assert_int_equal(getsockopt(fd, SOL_RDS, RDS_INFO_IB_CONNECTIONS, &info,
				    &(socklen_t){ sizeof(info) }),
			 sizeof(info));
	assert_int_equal(info.max_recv_wr, 1);
}

static void key_receive_ring(void **state)
{
	stream->size = LONGEST;
	node_configure(2, "receive-ring=1");
	start_stream();
	pass(10);
	child_join(child_start(2, assert_one_receive_buffer, NULL));
}

static void outlast_silence(const char *timeout)
{
	unsigned network;

	node_configure(1, timeout);
	network = node_info_count(1, "path_local:198");
	set_silent(2, network, true);
	pass(1);
	set_silent(2, network, false);
}

/* The QP's own retries run out after a second or so, and the node explains that. */
static void key_path_timeout(void **state)
{
	start_stream();
	outlast_silence("path-timeout=100");
	assert_false(node_has_said(1, "status 12"));
	outlast_silence("path-timeout=60000");
	assert_true(node_has_said(1, "status 12"));
}

static void send_one(unsigned host, void *argument)
{
	send_to(socket_at(name_of(AF_INET, host, PORT + 1)), name_of(AF_INET, 2, PORT),
		numbered(bytes, 0), stream->size);
}

static void key_orphan_timeout(void **state)
{
	node_kill(2);
	child_join(child_start(1, send_one, NULL));
	await(node_info_count(1, "obstacle:no-node"));
	assert_int_equal(node_counter(1, "send_lost"), 0);
	node_configure(1, "orphan-timeout=50");
	await(node_counter(1, "send_lost") == 1);
	assert_int_equal(node_info_count(1, "orphan-timeout"), 1);
}

static void message_outlives_its_sender_and_a_dead_path(void **state)
{
	set_silent(2, 0, true);
	child_join(child_start(1, send_one, NULL));
	child_start(2, receive_stream, NULL);
	await(stream->is_ready);
	set_silent(2, 0, false);
	await(stream->received == 1);
}

static void send_until_it_fails(unsigned host, void *takes_error)
{
	int fd = socket_at(name_of(AF_INET, host, PORT)), error = 0;

	for (; stream->sent < 2; stream->sent++) {
		await(stream->sent < stream->ordered);
		send_to(fd, name_of(AF_INET, 2, PORT), NULL, 0);
	}
	await(poll(&(struct pollfd){ fd, POLLIN }, 1, 0));
	if (!*(bool *)takes_error)
		return;
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	assert_int_equal(error, ECONNRESET);
}

static void lose_message_to_restart(bool takes_error)
{
	pid_t sender = child_start(1, send_until_it_fails, &takes_error);

	stream->ordered = 1;
	await(node_info_count(1, "next_sent:2,next_expected:1,queued:0,unacknowledged:0"));
	set_silent(2, 0, true);
	node_kill(2);
	stream->ordered = 2;
	await(node_counter(1, "net_messages_sent") == 2);
	node_start(2, BOTH_NETS);
	set_silent(2, 0, false);
	child_join(sender);
}

static void peer_that_restarts_is_a_loud_error(void **state)
{
	lose_message_to_restart(true);
	assert_int_equal(node_counter(1, "net_peer_restarts"), 1);
}

static unsigned open_ports(unsigned host)
{
	return shell("on h%u grep -c ':12B7 0' /proc/thread-self/net/udp6 || true", host)[0] - '0';
}

/* The port closes when a node that had nothing to tell would leave. */
static void loss_that_its_sender_missed_is_kept_for_flush(void **state)
{
	node_start(2, BOTH_NETS);
	lose_message_to_restart(false);
	await(!open_ports(1));
	assert_non_null(strstr(shell("! " VERBATIM_COMMAND " rds flush 2>&1"), "lost 1 message"));
}

static void receive_at_floating_address(unsigned host, void *count)
{
	int fd = socket_at(name_of(AF_INET, FLOATING, PORT));

	stream->is_ready = true;
	for (unsigned i = 0; i < *(unsigned *)count; i++)
		assert_int_equal(recv(fd, bytes, 2, 0), 1);
}

static void send_to_floating_address(unsigned host, void *argument)
{
	send_to(socket_at(name_of(AF_INET, host, 0)), name_of(AF_INET, FLOATING, PORT), "x", 1);
}

/* Hosts 1 and 3 send, to an address that @host takes. */
static void float_to(unsigned host)
{
	pid_t receiver;

	shell("ip -netns h%u address add 192.0.2.%u/24 dev eth0; ip -netns h3 neighbour flush all",
	      host, FLOATING);
	stream->is_ready = false;
	receiver = child_start(host, receive_at_floating_address, &(unsigned){ 2 });
	await(stream->is_ready);
	child_join(child_start(1, send_to_floating_address, NULL));
	child_join(child_start(3, send_to_floating_address, NULL));
	child_join(receiver);
	shell("on h1 " VERBATIM_COMMAND " rds flush && on h3 " VERBATIM_COMMAND " rds flush");
	shell("ip -netns h%u address del 192.0.2.%u/24 dev eth0", host, FLOATING);
}

static void messages_follow_an_address_to_another_host(void **state)
{
	node_start(3, BOTH_NETS);
	float_to(1);
	await(!node_info_count(1, ",state:") && node_info_count(3, "state:down"));
	float_to(2);
}

static void interfaces_come_and_go_with_their_sockets(void **state)
{
	pid_t sender;

	node_start(1, "");
	node_start(2, "--net eth0");
	node_configure(1, "node-idle=10");
	assert_int_equal(open_ports(1), 0);
	sender = start_stream();
	assert_int_equal(open_ports(1), 2);
	assert_int_equal(open_ports(2), 2);
	child_kill(sender);
	await(open_ports(1) == 0);
	stream->sent = 1;
	child_start(1, send_stream, NULL);
	pass(1);
}

static void fail_to_bind(unsigned host, void *argument)
{
	union name name = name_of(AF_INET, host, PORT);

	assert_int_equal(bind(socket(AF_RDS, SOCK_SEQPACKET, 0), &name.any, sizeof(name.ipv4)), -1);
}

static void interface_that_is_taken_costs_no_other(void **state)
{
	struct command rival;

	command_start(&rival, PLAIN "exec " VERBATIM_COMMAND
				    " run --fabric rival --net eth0 -- ibv_asyncwatch");
	await(open_ports(1));
	node_start(1, "");
	child_join(child_start(1, fail_to_bind, NULL));
	shell(VERBATIM_COMMAND " run --net eth1 -- /proc/%d/exe --bind-eth1", getpid());
	command_finish(&rival, 0);
	command_free(&rival);
}

static uint64_t words[1000];

static void offer_region(unsigned host, void *argument)
{
	int fd = socket_at(name_of(AF_INET, host, PORT));
	rds_rdma_cookie_t cookie;
	struct rds_get_mr_args region = { { (uintptr_t)words, sizeof(words) },
					  (uintptr_t)&cookie,
					  RDS_RDMA_READWRITE };

	assert_return_code(setsockopt(fd, SOL_RDS, RDS_GET_MR, &region, sizeof(region)), errno);
	send_to(fd, name_of(AF_INET, 1, PORT), &cookie, sizeof(cookie));
	for (int i = 0; i < 3; i++) {
		assert_int_equal(recv(fd, bytes, 2, 0), 1);
		assert_int_equal(words[999], 999);
	}
	assert_int_equal(words[0], 42);
	assert_int_equal(recv(fd, bytes, 2, 0), 0);
}

/* Returns the status of its notification. */
static int operate(int fd, int type, const void *arguments, size_t size)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct rds_atomic_args))] = { 0 };
	union name to = name_of(AF_INET, 2, PORT);
	struct msghdr message = { &to, sizeof(to.ipv4), &(struct iovec){ bytes, 1 },
				  1,   control,		CMSG_SPACE(size) };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);
	struct rds_rdma_notify notice;

	*header = (struct cmsghdr){ CMSG_LEN(size), SOL_RDS, type };
	memcpy(CMSG_DATA(header), arguments, size);
	assert_return_code(sendmsg(fd, &message, 0), errno);
	assert_int_equal(recvmsg(fd, &message, 0), 0);
	assert_int_equal(header->cmsg_type, RDS_CMSG_RDMA_STATUS);
	memcpy(&notice, CMSG_DATA(header), sizeof(notice));
	return notice.status;
}

static void use_region(unsigned host, void *argument)
{
	int fd = socket_at(name_of(AF_INET, host, PORT));
	struct rds_iovec local = { (uintptr_t)words, sizeof(words) };
	struct rds_rdma_args rdma = { 0,
				      { 0, sizeof(words) },
				      (uintptr_t)&local,
				      1,
				      RDS_RDMA_READWRITE | RDS_RDMA_NOTIFY_ME };
	uint64_t before = 1;
	struct rds_atomic_args add = { .local_addr = (uintptr_t)&before,
				       .fadd = { 42 },
				       .flags = RDS_RDMA_NOTIFY_ME };

	stream->is_ready = true;
	assert_int_equal(recv(fd, &rdma.cookie, sizeof(rdma.cookie), 0), sizeof(rdma.cookie));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = i;
	assert_int_equal(operate(fd, RDS_CMSG_RDMA_ARGS, &rdma, sizeof(rdma)), RDS_RDMA_SUCCESS);
	add.cookie = rdma.cookie;
	assert_int_equal(operate(fd, RDS_CMSG_ATOMIC_FADD, &add, sizeof(add)), RDS_RDMA_SUCCESS);
	assert_int_equal(before, 0);
	memset(words, 0, sizeof(words));
	rdma.flags = RDS_RDMA_NOTIFY_ME;
	assert_int_equal(operate(fd, RDS_CMSG_RDMA_ARGS, &rdma, sizeof(rdma)), RDS_RDMA_SUCCESS);
	assert_true(words[0] == 42 && words[999] == 999);
	rdma.remote_vec.addr = 8;
	assert_int_equal(operate(fd, RDS_CMSG_RDMA_ARGS, &rdma, sizeof(rdma)),
			 RDS_RDMA_REMOTE_ERROR);
	send_to(fd, name_of(AF_INET, 2, PORT), NULL, 0);
}

static void rdma_and_atomics_reach_a_program_on_another_host(void **state)
{
	pid_t user = child_start(1, use_region, NULL);

	await(stream->is_ready);
	child_join(child_start(2, offer_region, NULL));
	child_join(user);
}

/* False if qperf has lost a race of its own: its server names a TCP port, and only then listens. */
static bool try_qperf(const char *test, const char *figure)
{
	struct command server, client;
	bool has_raced, has_figure;

	command_start(&server, PLAIN "exec on h2 " RUN "qperf");
	assert_true(tcp_wait_for_listener(&server, QPERF_PORT, PATIENCE_SECONDS));
	command_run(&client, PATIENCE_SECONDS, PLAIN "on h1 " RUN "qperf -t 1 192.0.2.2 %s 2>&1",
		    test);
	has_raced = text_matches(client.out, "^connect failed: Connection refused");
	has_figure = !client.status && text_matches(client.out, figure);
	if (!has_raced && !has_figure)
		command_report(&client);
	command_finish(&server, 0);
	command_free(&server);
	command_free(&client);
	assert_true(has_raced || has_figure);
	return has_figure;
}

static void qperf_runs_on_nodes_that_start_and_leave_by_themselves(void **state)
{
	await(try_qperf("rds_lat", "latency *= *[1-9]"));
	await(try_qperf("rds_bw", "bw *= *[1-9]"));
	await(!open_ports(1) && !open_ports(2));
}

static uint64_t count_sleeps(pid_t pid)
{
	return strtoull(shell("sed -n 's/^voluntary_ctxt_switches://p' /proc/%d/status", pid), NULL,
			10);
}

static void node_without_descriptors_does_not_spin(void **state)
{
	pid_t node = node_pid(1);
	struct rlimit limit;
	uint64_t sleeps;

	assert_string_equal(shell("cat /proc/%d/comm", node), "verbatim-node\n");
	assert_return_code(prlimit(node, RLIMIT_NOFILE, NULL, &limit), errno);
	assert_return_code(
		prlimit(node, RLIMIT_NOFILE, &(struct rlimit){ 3, limit.rlim_max }, NULL), errno);
	shell("ip address add 192.0.2.99/24 dev eth0 && ip address del 192.0.2.99/24 dev eth0");
	await(node_has_said(1, "Too many open files"));
	sleeps = count_sleeps(node);
	await(count_sleeps(node) > sleeps + 100);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up_nodes, hosts_clear)
#define TEST_WITHOUT_NODES(name) cmocka_unit_test_setup_teardown(name, set_up, hosts_clear)

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		TEST(ipv6_carries_long_messages),
		TEST_WITHOUT_NODES(smaller_mtu_at_the_peer_is_followed),
		TEST(node_without_sockets_answers_pings),
		TEST(rdma_and_atomics_reach_a_program_on_another_host),
		TEST(sender_link_goes_down),
		TEST(receiver_link_goes_down),
		TEST(path_goes_silent),
		TEST_WITHOUT_NODES(port_down_rule_moves_traffic_to_the_other_port),
		TEST_WITHOUT_NODES(node_takes_rules_and_captures),
		TEST(node_without_descriptors_does_not_spin),
		TEST(key_idle_disconnect),
		TEST(key_mtu),
		TEST(key_credits),
		TEST(key_receive_ring),
		TEST(key_path_timeout),
		TEST(key_orphan_timeout),
		TEST(message_outlives_its_sender_and_a_dead_path),
		TEST(peer_that_restarts_is_a_loud_error),
		TEST_WITHOUT_NODES(loss_that_its_sender_missed_is_kept_for_flush),
		TEST(messages_follow_an_address_to_another_host),
		TEST_WITHOUT_NODES(interfaces_come_and_go_with_their_sockets),
		TEST_WITHOUT_NODES(interface_that_is_taken_costs_no_other),
		TEST_WITHOUT_NODES(qperf_runs_on_nodes_that_start_and_leave_by_themselves),
	};

	if (argc > 1 && !strcmp(argv[1], "--bind-eth1"))
		return socket_at((union name){
			       .ipv4 = { AF_INET, 0, { inet_addr("198.51.100.1") } } }) < 0;
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
