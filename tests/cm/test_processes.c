/* Ports and connections between processes. The others are this program, started with a role. */
#include "cm/ids.h"
#include "support/command.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define PORT 7174
#define NO_LISTENER 8
#define CONSUMER 28
#define BURST 10000
#define WITHDRAWN 1000 /* within the backlog; with their REJs, more than the link holds */

static const char *program;

static void say(const char *text, unsigned number)
{
	printf("%s %u\n", text, number);
	fflush(stdout);
}

/* Accepts everything, and gives its pid as private data. */
static void serve(const char *ip, unsigned port)
{
	struct rdma_cm_event *event;
	pid_t pid = getpid();

	say("ready", port_of(listen_on(RDMA_PS_TCP, ip, port)));
	while (!rdma_get_cm_event(server_channel, &event)) {
		struct rdma_conn_param *parameters = without_qp();

		parameters->private_data = &pid;
		parameters->private_data_len = sizeof(pid);
		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
			rdma_accept(event->id, parameters);
		rdma_ack_cm_event(event);
	}
}

static void hold_a_request(const char *ip, unsigned port)
{
	say("ready", port_of(listen_on(RDMA_PS_TCP, ip, port)));
	expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	say("asked", 0);
	pause();
}

static void count_requests(const char *ip, unsigned port)
{
	say("ready", port_of(listen_on(RDMA_PS_TCP, ip, port)));
	for (size_t i = 0; i < WITHDRAWN; i++)
		id_close(expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id);
	say("counted", WITHDRAWN);
	pause();
}

static void listen_once(const char *ip, unsigned port)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, ip, port);

	say("ready", port);
	id_close(expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id);
	id_close(listener);
	say("closed", 0);
	pause();
}

static void connect_and_stay(const char *ip, unsigned port)
{
	struct rdma_cm_id *id = route_to(RDMA_PS_TCP, ip, port);

	assert_ok(rdma_connect(id, without_qp()));
	say("ready", port_of(id));
	pause();
}

static void connect_and_stop(const char *ip, unsigned port)
{
	assert_ok(rdma_connect(route_to(RDMA_PS_TCP, ip, port), without_qp()));
	raise(SIGSTOP);
	pause();
}

static void try_to_bind(const char *ip, unsigned port)
{
	say("ready",
	    rdma_bind_addr(id_open(server_channel, RDMA_PS_TCP), address(ip, port)) ? errno : 0);
	pause();
}

static void talk_to_itself(const char *ip, unsigned port)
{
	listen_on(RDMA_PS_TCP, ip, port);
	assert_data_flows(establish(route_to(RDMA_PS_TCP, ip, port)));
	say("ready", port);
	pause();
}

static void fork_a_client(const char *ip, unsigned port)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, "0.0.0.0", port), *id;
	int status;

	/* librdmacm keeps the device open from here on, so the child inherits its context. */
	id_close(route_to(RDMA_PS_TCP, ip, port));
	if (!fork()) {
		assert_refused(rdma_listen(listener, 0), EACCES, "inherited through fork()");
		rdma_destroy_event_channel(server_channel);
		client_channel = rdma_create_event_channel();
		id = route_to(RDMA_PS_TCP, ip, port);
		give_qp(id);
		assert_ok(rdma_connect(id, NULL));
		expect(client_channel, RDMA_CM_EVENT_ESTABLISHED);
		send_text(id, "from the child", (struct ibv_send_wr){ 0 });
		_exit(0);
	}
	id = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id;
	give_qp(id);
	post_receive(id);
	assert_ok(rdma_accept(id, NULL));
	expect(server_channel, RDMA_CM_EVENT_ESTABLISHED);
	await_completion(id->recv_cq);
	assert_string_equal(region_of(id)->addr, "from the child");
	expect(server_channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_true(wait(&status) > 0);
	say("ready", status);
}

static void fork_and_exit(const char *ip, unsigned port)
{
	pid_t parent = getpid();

	listen_on(RDMA_PS_TCP, ip, port);
	if (fork())
		_exit(0);
	while (getppid() == parent)
		usleep(1000);
	say("orphaned", 0);
	pause();
}

#define ROLE(function)              \
	{                           \
#function, function \
	}

static const struct role {
	const char *name;
	void (*play)(const char *ip, unsigned port);
} roles[] = {
	ROLE(serve),	      ROLE(count_requests),   ROLE(connect_and_stop), ROLE(listen_once),
	ROLE(hold_a_request), ROLE(connect_and_stay), ROLE(try_to_bind),      ROLE(talk_to_itself),
	ROLE(fork_a_client),  ROLE(fork_and_exit),
};

static void launch(struct command *other, const char *role, const char *ip, unsigned port)
{
	command_start(other, "exec '%s' %s %s %u", program, role, ip, port);
}

/* The number that follows "ready". */
static unsigned await_ready(struct command *other)
{
	char text[32] = "";

	if (!command_wait_for_text(other, "ready", FIXTURE_PATIENCE_SECONDS)) {
		command_finish(other, 0);
		command_report(other);
		fail();
	}
	assert_true(pread(other->out_fd, text, sizeof(text) - 1, 0) > 0);
	return strtoul(text + strlen("ready"), NULL, 10);
}

static unsigned start(struct command *other, const char *role, const char *ip, unsigned port)
{
	launch(other, role, ip, port);
	return await_ready(other);
}

static void end(struct command *other)
{
	command_finish(other, 0);
	command_free(other);
}

static void await_stop(const struct command *other)
{
	siginfo_t info;

	assert_ok(waitid(P_PID, other->pid, &info, WSTOPPED));
}

static void stop(const struct command *other)
{
	assert_ok(kill(other->pid, SIGSTOP));
	await_stop(other);
}

static struct rdma_cm_id *ask(const char *ip, unsigned port)
{
	struct rdma_cm_id *id = route_to(RDMA_PS_TCP, ip, port);

	assert_ok(rdma_connect(id, without_qp()));
	return id;
}

static struct rdma_cm_id *expect_answer_from(const struct command *server)
{
	struct event event = expect(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);

	assert_memory_equal(event.data, &server->pid, sizeof(server->pid));
	assert_ok(rdma_establish(event.is.id));
	return event.is.id;
}

static int bind_here(const char *ip, unsigned port)
{
	return rdma_bind_addr(id_open(server_channel, RDMA_PS_TCP), address(ip, port));
}

static void a_port_belongs_to_one_process_until_it_dies(void **state)
{
	struct command server;

	start(&server, "serve", "0.0.0.0", PORT);
	assert_refused(bind_here("127.0.0.1", PORT), EADDRINUSE, "another process has port 7174");
	end(&server);
	assert_ok(bind_here("127.0.0.1", PORT));
}

static void processes_share_a_port_by_address(void **state)
{
	struct command first, second;

	start(&first, "serve", "127.0.0.1", PORT);
	start(&second, "serve", "127.0.0.2", PORT);
	ask("127.0.0.2", PORT);
	expect_answer_from(&second);
	ask("127.0.0.1", PORT);
	expect_answer_from(&first);
	assert_int_equal(bind_here("0.0.0.0", PORT), -1);
	end(&first);
	end(&second);
}

static void of_many_that_race_for_a_port_one_gets_it(void **state)
{
	struct command racers[8];
	unsigned winners = 0;

	for (size_t i = 0; i < ARRAY_SIZE(racers); i++)
		launch(&racers[i], "try_to_bind", i % 2 ? "0.0.0.0" : "127.0.0.1", PORT);
	for (size_t i = 0; i < ARRAY_SIZE(racers); i++)
		winners += await_ready(&racers[i]) != EADDRINUSE;
	for (size_t i = 0; i < ARRAY_SIZE(racers); i++)
		end(&racers[i]);
	assert_int_equal(winners, 1);
}

static void an_ephemeral_port_is_taken_and_its_neighbours_are_not(void **state)
{
	unsigned port = port_of(route_to(RDMA_PS_TCP, "127.0.0.1", PORT));
	struct command other;

	assert_int_equal(start(&other, "try_to_bind", "0.0.0.0", port), EADDRINUSE);
	end(&other);
	assert_int_equal(start(&other, "try_to_bind", "0.0.0.0", port ^ 1), 0);
	for (unsigned i = 0; i < 300; i++)
		assert_int_not_equal(port_of(route_to(RDMA_PS_TCP, "127.0.0.1", PORT)), port ^ 1);
	end(&other);
}

static void a_stopped_process_keeps_nobody_from_a_free_port(void **state)
{
	struct command other;
	unsigned port = start(&other, "connect_and_stay", "127.0.0.1", PORT);

	stop(&other);
	assert_ok(bind_here("0.0.0.0", port ^ 1));
	end(&other);
}

static void a_listener_is_found_wherever_it_is_now(void **state)
{
	struct command server;
	unsigned port = start(&server, "serve", "0.0.0.0", 0);

	ask("127.0.0.1", port);
	id_close(expect_answer_from(&server));
	end(&server);
	ask("127.0.0.1", port);
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, NO_LISTENER);
	start(&server, "serve", "0.0.0.0", port);
	ask("127.0.0.1", port);
	expect_answer_from(&server);
	end(&server);
}

static void a_former_listener_is_not_asked_again(void **state)
{
	struct command former, server;

	start(&former, "listen_once", "0.0.0.0", PORT);
	ask("127.0.0.1", PORT);
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, CONSUMER);
	assert_true(command_wait_for_text(&former, "closed", FIXTURE_PATIENCE_SECONDS));
	stop(&former);
	start(&server, "serve", "0.0.0.0", PORT);
	ask("127.0.0.1", PORT);
	expect_answer_from(&server);
	end(&server);
	end(&former);
}

/* The client is stopped so that it cannot give up, however long this process takes to listen. */
static void a_client_may_come_just_before_the_listener(void **state)
{
	struct rdma_cm_id *bound = id_open(server_channel, RDMA_PS_TCP);
	struct command client;

	assert_ok(rdma_bind_addr(bound, address("0.0.0.0", PORT)));
	for (unsigned port = PORT; port <= PORT + 1; port++) {
		launch(&client, "connect_and_stop", "127.0.0.1", port);
		await_stop(&client);
		if (port == PORT)
			assert_ok(rdma_listen(bound, 0));
		else
			listen_on(RDMA_PS_TCP, "0.0.0.0", port);
		assert_ok(kill(client.pid, SIGCONT));
		expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
		end(&client);
	}
}

static void a_killed_server_disconnects_or_rejects(void **state)
{
	struct command server;

	start(&server, "serve", "0.0.0.0", PORT);
	ask("127.0.0.1", PORT);
	expect_answer_from(&server);
	end(&server);
	expect(client_channel, RDMA_CM_EVENT_DISCONNECTED);

	start(&server, "hold_a_request", "0.0.0.0", PORT);
	ask("127.0.0.1", PORT);
	assert_true(command_wait_for_text(&server, "asked", FIXTURE_PATIENCE_SECONDS));
	end(&server);
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, CONSUMER);
}

static void a_killed_client_rejects_the_reply(void **state)
{
	struct command client;

	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	start(&client, "connect_and_stay", "127.0.0.1", PORT);
	assert_ok(rdma_accept(expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id,
			      without_qp()));
	end(&client);
	expect_status(server_channel, RDMA_CM_EVENT_REJECTED, CONSUMER);
}

static void a_stopped_server_is_waited_for(void **state)
{
	struct command server;

	start(&server, "serve", "0.0.0.0", PORT);
	stop(&server);
	ask("127.0.0.1", PORT);
	/* Long enough for the request to be repeated. */
	assert_false(is_readable(client_channel->fd, 5500));
	assert_ok(kill(server.pid, SIGCONT));
	expect_answer_from(&server);
	end(&server);
}

/* The requests are withdrawn at once, so none is ever repeated. */
static void a_burst_that_fills_the_link_is_not_lost(void **state)
{
	struct command server;

	start(&server, "count_requests", "0.0.0.0", PORT);
	stop(&server);
	for (size_t i = 0; i < WITHDRAWN; i++)
		id_close(ask("127.0.0.1", PORT));
	assert_ok(kill(server.pid, SIGCONT));
	assert_true(command_wait_for_text(&server, "counted", FIXTURE_PATIENCE_SECONDS));
	end(&server);
}

static void thousands_of_connections_live_at_once(void **state)
{
	static struct rdma_cm_id *ids[BURST];
	struct command server;

	start(&server, "serve", "0.0.0.0", PORT);
	for (size_t i = 0; i < BURST; i++) {
		assert_ok(rdma_create_id(client_channel, &ids[i], NULL, RDMA_PS_TCP));
		resolve(ids[i], NULL, address("127.0.0.1", PORT));
	}
	for (size_t i = 0; i < BURST; i++)
		assert_ok(rdma_connect(ids[i], without_qp()));
	for (size_t i = 0; i < BURST; i++)
		expect_answer_from(&server);
	end(&server);
	for (size_t i = 0; i < BURST; i++)
		assert_ok(
			rdma_destroy_id(expect(client_channel, RDMA_CM_EVENT_DISCONNECTED).is.id));
}

static void a_forked_child_starts_afresh(void **state)
{
	struct command parent;

	assert_int_equal(start(&parent, "fork_a_client", "127.0.0.1", PORT), 0);
	end(&parent);
}

static void a_forked_child_does_not_keep_its_parents_port(void **state)
{
	struct command shell;

	command_start(&shell, "'%s' fork_and_exit 0.0.0.0 %u; echo reaped; sleep 60", program,
		      PORT);
	assert_true(command_wait_for_text(&shell, "orphaned", FIXTURE_PATIENCE_SECONDS));
	assert_true(command_wait_for_text(&shell, "reaped", FIXTURE_PATIENCE_SECONDS));
	assert_ok(bind_here("0.0.0.0", PORT));
	end(&shell);
}

static void sixteen_private_fabrics_use_one_port(void **state)
{
	struct command runs[16];

	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	for (size_t i = 0; i < ARRAY_SIZE(runs); i++)
		command_start(&runs[i],
			      "exec '%s' run --fabric private -- '%s' talk_to_itself 127.0.0.1 %u",
			      VERBATIM_COMMAND, program, PORT);
	for (size_t i = 0; i < ARRAY_SIZE(runs); i++)
		assert_int_equal(await_ready(&runs[i]), PORT);
	for (size_t i = 0; i < ARRAY_SIZE(runs); i++)
		end(&runs[i]);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		scenario(a_port_belongs_to_one_process_until_it_dies),
		scenario(processes_share_a_port_by_address),
		scenario(of_many_that_race_for_a_port_one_gets_it),
		scenario(an_ephemeral_port_is_taken_and_its_neighbours_are_not),
		scenario(a_stopped_process_keeps_nobody_from_a_free_port),
		scenario(a_listener_is_found_wherever_it_is_now),
		scenario(a_former_listener_is_not_asked_again),
		scenario(a_client_may_come_just_before_the_listener),
		scenario(a_killed_server_disconnects_or_rejects),
		scenario(a_killed_client_rejects_the_reply),
		scenario(a_stopped_server_is_waited_for),
		scenario(a_burst_that_fills_the_link_is_not_lost),
		scenario(thousands_of_connections_live_at_once),
		scenario(a_forked_child_starts_afresh),
		scenario(a_forked_child_does_not_keep_its_parents_port),
		scenario(sixteen_private_fabrics_use_one_port),
	};

	program = argv[0];
	if (argc != 4)
		return cmocka_run_group_tests(tests, NULL, NULL);
	/* Outside a test, cmocka shows a failed assertion only if it may abort. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	assert_ok(channels_open(NULL));
	for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
		if (!strcmp(roles[i].name, argv[1]))
			roles[i].play(argv[2], strtoul(argv[3], NULL, 10));
	return 0;
}
