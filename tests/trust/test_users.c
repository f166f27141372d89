/* What the network, and a host's other users, can reach of a program that uses everything. */
#include "cm/ids.h"
#include "trust/names.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define OTHER_USER 65534
#define PORT 4420

struct child {
	pid_t pid;
	int socket;
};

static void use_rds(void)
{
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);
	const struct sockaddr *name = address("127.0.0.1", PORT);
	char byte;

	assert_ok(bind(fd, name, sizeof(struct sockaddr_in)));
	assert_int_equal(sendto(fd, "x", 1, 0, name, sizeof(struct sockaddr_in)), 1);
	assert_int_equal(recv(fd, &byte, 1, 0), 1);
	assert_int_equal(dprintf(open("/proc/driver/rds/config", O_WRONLY), "node-idle=1\n"), 12);
}

static void use_everything(const struct names *unused)
{
	channels_open(NULL);
	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	assert_data_flows(establish(route_to(RDMA_PS_TCP, "127.0.0.1", PORT)));
	use_rds();
}

static void be_rejected(const struct names *unused)
{
	channels_open(NULL);
	assert_ok(rdma_connect(route_to(RDMA_PS_TCP, "127.0.0.1", PORT), without_qp()));
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, 8);
}

/* The build may be in root's own folder, so the user and its RDS node keep a way to files. */
static void become(uid_t user)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	const uint32_t files = 1U << CAP_DAC_OVERRIDE;
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { files, files, files } };

	if (user == geteuid())
		return;
	assert_ok(prctl(PR_SET_KEEPCAPS, 1));
	assert_ok(setresuid(user, user, user));
	assert_ok(syscall(SYS_capset, &header, sets));
	assert_ok(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0));
}

/* Returns when the child has done its task. It stays until it is told to end. */
static struct child start(uid_t user, void (*task)(const struct names *), const struct names *names)
{
	struct child child;
	int ends[2];
	char byte;

	assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	child = (struct child){ fork(), ends[0] };
	if (!child.pid) {
		setenv("CMOCKA_TEST_ABORT", "1", true);
		become(user);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		task(names);
		_exit(write(ends[1], "", 1) != 1 || read(ends[1], &byte, 1) != 1);
	}
	close(ends[1]);
	assert_int_equal(read(child.socket, &byte, 1), 1);
	return child;
}

static void end(struct child child)
{
	int status;

	assert_int_equal(write(child.socket, "", 1), 1);
	assert_int_equal(waitpid(child.pid, &status, 0), child.pid);
	assert_int_equal(status, 0);
	close(child.socket);
}

static void need_other_user(void)
{
	pid_t pid = fork();
	int status;

	if (!pid)
		_exit(geteuid() || setresuid(OTHER_USER, OTHER_USER, OTHER_USER));
	if (waitpid(pid, &status, 0) == pid && !status)
		return;
	print_message("SKIPPED: this needs root, to run a process as another user.\n");
	skip();
}

/* The node takes a moment to leave. */
static int await_no_names(void **state)
{
	for (int waits = 0; names_list("verbatim/").count; waits++) {
		if (waits > 1000 * FIXTURE_PATIENCE_SECONDS)
			return -1;
		usleep(1000);
	}
	return 0;
}

static unsigned count_network_sockets(void)
{
	static const char *const kinds[] = {
		"tcp", "tcp6", "udp", "udp6", "raw", "raw6", "packet"
	};
	unsigned count = 0;
	char text[512];

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		snprintf(text, sizeof(text), "/proc/net/%s", kinds[i]);

		FILE *listing = fopen(text, "re");

		for (bool is_heading = true; listing && fgets(text, sizeof(text), listing);
		     is_heading = false)
			count += !is_heading;
		if (listing)
			fclose(listing);
	}
	return count;
}

static void nothing_listens_on_the_network(void **state)
{
	struct child program = start(geteuid(), use_everything, NULL);
	int sample = socket(AF_INET, SOCK_DGRAM, 0);

	assert_int_equal(count_network_sockets(), 0);
	assert_ok(bind(sample, address("127.0.0.1", 0), sizeof(struct sockaddr_in)));
	assert_int_equal(count_network_sockets(), 1);
	close(sample);
	end(program);
}

/* The request is one that `verbatim inject` makes, and that the node would at least refuse. */
static void expect_no_answers(const struct names *names)
{
	for (unsigned i = 0; i < names->count; i++) {
		int fd = name_connect(names->at[i]);
		char byte;

		send(fd, "list", strlen("list"), MSG_NOSIGNAL);
		assert_true(is_readable(fd, 1000 * FIXTURE_PATIENCE_SECONDS));
		assert_true(read(fd, &byte, 1) <= 0);
		close(fd);
	}
}

static struct names list_every_kind(void)
{
	static const char *const kinds[] = { "/qp/", "/*control-", "/cm.p", "/cm.range", "/rds" };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		assert_int_equal(names_list(kinds[i]).count, 1);
	return names_list("verbatim/");
}

static void another_user_gets_no_answer(void **state)
{
	need_other_user();

	struct child program = start(0, use_everything, NULL);
	struct names names = list_every_kind();

	end(start(OTHER_USER, expect_no_answers, &names));
	end(start(OTHER_USER, be_rejected, NULL));
	end(start(OTHER_USER, use_everything, NULL));
	end(program);
}

static void take_names(const struct names *names)
{
	for (unsigned i = 0; i < names->count; i++)
		name_listen(names->at[i], SOMAXCONN);
}

/* The kernel then does not say whose they are. */
static void take_names_and_fill_backlogs(const struct names *names)
{
	for (unsigned i = 0; i < names->count; i++) {
		name_listen(names->at[i], 0);
		while (name_connect(names->at[i]) >= 0)
			continue;
	}
}

static void names_that_another_user_has_taken_stop_nothing(void **state)
{
	void (*const takers[])(const struct names *) = { take_names, take_names_and_fill_backlogs };

	need_other_user();

	struct child program = start(0, use_everything, NULL);
	struct names names = list_every_kind();

	end(program);
	for (size_t i = 0; i < ARRAY_SIZE(takers); i++) {
		assert_ok(await_no_names(NULL));

		struct child taker = start(OTHER_USER, takers[i], &names);

		end(start(0, use_everything, NULL));
		end(taker);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(nothing_listens_on_the_network, await_no_names),
		cmocka_unit_test_teardown(another_user_gets_no_answer, await_no_names),
		cmocka_unit_test_teardown(names_that_another_user_has_taken_stop_nothing,
					  await_no_names),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
