/* Two builds of verbatim that cannot work together both say so. The test plays the other one. */
#include "support/command.h"
#include "trust/names.h"
#include "verbs/suite.h"

#include "host/local/shared.h"
#include "host/status/report.h"
#include "host/tap/protocol.h"
#include "socket/launch.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define ANOTHER_VERSION "another version of verbatim"
#define PATIENCE_MS (1000 * FIXTURE_PATIENCE_SECONDS)

/* Whatever changes, a greeting, a page, a request and a reply begin with their version. */
struct foreign {
	uint32_t version;
	char rest[4096];
};

static void say(int fd, uint32_t version, size_t size)
{
	assert_int_equal(send(fd, &(struct foreign){ version }, size, MSG_NOSIGNAL), size);
}

static void hear(int fd, void *message, size_t size)
{
	assert_true(is_readable(fd, PATIENCE_MS));
	assert_int_equal(recv(fd, message, size, MSG_WAITALL), size);
}

static int await_caller(int listener)
{
	assert_true(is_readable(listener, PATIENCE_MS));
	return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

static void a_peer_that_calls_is_told(void **state)
{
	struct pair pair = pair_open(&default_setup, false);
	int fd = name_connect(names_list("/qp/").at[0]);
	struct greeting greeting;

	capture_begin();
	say(fd, LOCAL_PROTOCOL + 1, sizeof(greeting) + 8);
	hear(fd, &greeting, sizeof(greeting));
	assert_contains(capture_end(), ANOTHER_VERSION);
	assert_int_equal(greeting.protocol, LOCAL_PROTOCOL);
	close(fd);
	exchange(pair.a, pair.b, 8);
	pair_close(pair);
}

/* In a child, since this process has said it once and would fold the line. */
static void a_peer_that_is_called_is_explained(void **state)
{
	capture_begin();

	struct side *side = side_fork(&default_setup);
	struct endpoint peer = side->self;
	char name[16];

	peer.qpn = peer.receiving_qpn ^= 1 << QPN_BLOCK_SHIFT;
	snprintf(name, sizeof(name), "qp/%03x", peer.qpn >> QPN_BLOCK_SHIFT);

	int listener = name_listen(name_make(name, peer.qpn & -QPN_BLOCK_SIZE), 1), fd;

	side_connect_to(side, &peer);
	fd = await_caller(listener);
	say(fd, LOCAL_PROTOCOL + 1, sizeof(struct greeting));
	close(fd);
	capture_wait_for(ANOTHER_VERSION);
	assert_contains(capture_end(), ANOTHER_VERSION);
	close(listener);
	side_close(side);
}

static void an_unknown_command_is_refused(void **state)
{
	struct side *side = side_open(&default_setup);
	int fd = name_connect(names_list(CONTROL_NAME).at[0]);
	char reply[128] = "";

	assert_true(dprintf(fd, "polish all") > 0);
	assert_true(recv(fd, reply, sizeof(reply) - 1, MSG_WAITALL) > 0);
	assert_int_equal(*reply, CONTROL_REFUSED);
	assert_contains(reply, ANOTHER_VERSION);
	close(fd);
	side_close(side);
}

/* Runs the command, and answers each of its requests with the same bytes. */
static struct command answer_command(const char *arguments, const char *name, const void *reply,
				     size_t size)
{
	int listener = name_listen(name_make(name, 0), 8);
	struct command command;
	struct foreign request;

	command_start(&command, "exec " VERBATIM_COMMAND " %s", arguments);
	while (command_is_running(&command)) {
		if (!is_readable(listener, 10))
			continue;

		int fd = await_caller(listener);

		if (read(fd, &request, sizeof(request)) > 0)
			send(fd, reply, size, MSG_NOSIGNAL);
		close(fd);
	}
	close(listener);
	command_finish(&command, FIXTURE_PATIENCE_SECONDS);
	return command;
}

static const char *control_name(void)
{
	static char name[64];

	snprintf(name, sizeof(name), CONTROL_NAME "%s", getenv("VERBATIM_FABRIC"));
	return name;
}

static void stat_names_a_program_that_it_cannot_read(void **state)
{
	char reply[1 + sizeof(struct status_page)] = { CONTROL_DONE };

	memcpy(reply + 1, &(uint32_t){ STATUS_VERSION + 1 }, sizeof(uint32_t));

	struct command stat =
		answer_command("stat --interval 0", control_name(), reply, sizeof(reply));

	assert_contains(stat.out, "other version");
	command_free(&stat);
}

static void inject_passes_a_refusal_on(void **state)
{
	static const char reply[] = "-it has " ANOTHER_VERSION "\n";
	struct command inject =
		answer_command("inject --all drop", control_name(), reply, strlen(reply));

	assert_int_equal(inject.status, 1);
	assert_contains(inject.err, ANOTHER_VERSION);
	command_free(&inject);
}

static void a_foreign_node_is_explained(void **state)
{
	static const char *const lines[] = {
		"rds info",
		"run -- cat /proc/driver/rds/stats",
		"run -- python3 -c 'from socket import *; socket(AF_RDS, SOCK_SEQPACKET)'",
	};

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
		struct command command =
			answer_command(lines[i], NODE_REGISTRY_NAME,
				       &(struct foreign){ SOCKET_PROTOCOL + 1 }, 16 << 2 * i);

		assert_int_not_equal(command.status, 0);
		assert_contains(command.err, ANOTHER_VERSION);
		command_free(&command);
	}
}

/* With no descriptor, so the other build never sees memory whose layout it does not know. */
static void expect_refusal(int fd)
{
	struct reply reply;
	struct msghdr message = { NULL, 0, &(struct iovec){ &reply, sizeof(reply) }, 1 };

	assert_true(is_readable(fd, PATIENCE_MS));
	assert_int_equal(recvmsg(fd, &message, 0), sizeof(reply));
	assert_false(message.msg_flags & MSG_CTRUNC);
	assert_int_equal(reply.protocol, SOCKET_PROTOCOL);
	assert_int_equal(reply.error, EPROTO);
	close(fd);
}

/* As a process does that has inherited the socket. Returns where the reply comes. */
static int ask_to_attach(int socket, size_t size)
{
	union {
		struct request request;
		struct foreign room;
	} request = { .room = { SOCKET_PROTOCOL + 1 } };
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(int))];
	} rights = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { NULL, 0,	 &(struct iovec){ &request, size },
				  1,	&rights, sizeof(rights) };
	int ends[2];

	request.request.kind = REQUEST_ATTACH;
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	memcpy(CMSG_DATA(&rights.header), &ends[1], sizeof(int));
	assert_int_equal(syscall(SYS_sendmsg, socket, &message, 0), size);
	close(ends[1]);
	return ends[0];
}

static void the_node_refuses_a_foreign_request(void **state)
{
	int rds = socket(AF_RDS, SOCK_SEQPACKET, 0);
	int config = open("/proc/driver/rds/config", O_WRONLY);

	assert_true(dprintf(config, "node-idle=1\n") > 0);
	for (size_t size = sizeof(struct request) - 8; size <= sizeof(struct request) + 8;
	     size += 8) {
		int fd = name_connect(names_list("/" NODE_REGISTRY_NAME "/").at[0]);

		say(fd, SOCKET_PROTOCOL + 1, size);
		expect_refusal(fd);
		expect_refusal(ask_to_attach(rds, size));
	}
	close(config);
	close(rds);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_peer_that_calls_is_told),
		cmocka_unit_test(a_peer_that_is_called_is_explained),
		cmocka_unit_test(an_unknown_command_is_refused),
		cmocka_unit_test(stat_names_a_program_that_it_cannot_read),
		cmocka_unit_test(inject_passes_a_refusal_on),
		cmocka_unit_test(a_foreign_node_is_explained),
		cmocka_unit_test(the_node_refuses_a_foreign_request),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
