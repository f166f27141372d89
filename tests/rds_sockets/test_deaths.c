/* Senders, readers and the node, stopped and killed at any moment. */
#include "rds_sockets/fixture.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#define SENDERS 4
#define ROUNDS 30

struct numbered {
	uint32_t sender, number;
	uint32_t words[2000];
};

static size_t length_of(uint32_t number)
{
	return offsetof(struct numbered, words) + number * 7919 % 2000 * sizeof(uint32_t);
}

/* Counts each send in *@accepted once it has returned. */
static pid_t start_sender(struct end to, uint32_t sender, _Atomic uint32_t *accepted)
{
	struct end from = open_end(AF_RDS, HERE);
	pid_t child = start_child();

	if (child) {
		close(from.fd);
		return child;
	}
	for (struct numbered message = { sender };; *accepted = ++message.number) {
		for (size_t i = 0; i < ARRAY_SIZE(message.words); i++)
			message.words[i] = message.number + sender;
		assert_true(send_to(from, to, &message, length_of(message.number), 0) > 0);
	}
}

static void receive_next(struct end at, uint32_t *expected)
{
	struct numbered message;
	ssize_t length = recv(at.fd, &message, sizeof(message), 0);

	assert_return_code(length, errno);
	assert_int_equal(message.number, expected[message.sender]++);
	assert_int_equal(length, length_of(message.number));
	for (size_t i = 0; i < (length - offsetof(struct numbered, words)) / sizeof(uint32_t);
	     i++) {
		if (message.words[i] != message.number + message.sender)
			fail_msg("message %u of sender %u is torn", message.number, message.sender);
	}
}

static void *map_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

/* In each round all senders but one are stopped, which must not hold it up, and then killed. */
static void what_was_accepted_arrives_whole_and_in_order(void **state)
{
	_Atomic uint32_t *accepted = map_shared(sizeof(uint32_t[ROUNDS * SENDERS]));
	uint32_t expected[ROUNDS * SENDERS] = { 0 };
	struct end to = open_end(AF_RDS, THERE);
	unsigned seed = 7;

	set_timeout(to.fd, SO_RCVTIMEO, 20000);
	for (uint32_t first = 0; first < ROUNDS * SENDERS; first += SENDERS) {
		pid_t children[SENDERS];

		for (uint32_t i = 0; i < SENDERS; i++)
			children[i] = start_sender(to, first + i, &accepted[first + i]);
		for (uint32_t i = 1; i < SENDERS; i++) {
			for (int count = rand_r(&seed) % 100; count >= 0; count--)
				receive_next(to, expected);
			kill(children[i], SIGSTOP);
		}
		for (uint32_t goal = accepted[first] + 50; expected[first] < goal;)
			receive_next(to, expected);
		for (uint32_t i = 0; i < SENDERS; i++)
			kill_child(children[i]);
	}
	for (uint32_t sender = 0; sender < ROUNDS * SENDERS; sender++) {
		while (expected[sender] < accepted[sender])
			receive_next(to, expected);
	}
}

/* A reader that is killed may take one message along, and none comes twice. */
static void readers_that_share_a_socket_are_killed(void **state)
{
	enum {
		COUNT = 20000,
		KILLS = 20
	};
	_Atomic uint8_t *seen = map_shared(COUNT);
	struct end from = open_end(AF_RDS, HERE), to = open_end(AF_RDS, HERE);
	pid_t readers[2] = { 0 };
	unsigned missing = 0;

	set_int(to.fd, SOL_SOCKET, SO_RCVBUF, 1000);
	for (uint32_t i = 0, number; i < COUNT; i++) {
		if (i % (COUNT / KILLS) == 0) {
			pid_t *reader = &readers[i / (COUNT / KILLS) % 2];

			if (*reader)
				kill_child(*reader);
			for (*reader = start_child(); !*reader; seen[number]++)
				assert_int_equal(recv(to.fd, &number, sizeof(number), 0),
						 sizeof(number));
		}
		assert_int_equal(send_to(from, to, &i, sizeof(i), 0), sizeof(i));
	}
	EVENTUALLY(!unread_at(to));
	kill_child(readers[0]);
	kill_child(readers[1]);
	for (uint32_t i = 0; i < COUNT; i++) {
		assert_in_range(seen[i], 0, 1);
		missing += !seen[i];
	}
	assert_in_range(missing, 0, KILLS);
	send_text(from, to, "alive");
	await_events(to.fd, POLLIN);
	expect_text(to.fd, "alive");
}

static void a_stopped_node_holds_up_no_known_route(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, HERE);
	pid_t node = (pid_t)proc_number("info", "pid");

	send_text(a, b, "known");
	expect_text(b.fd, "known");
	kill(node, SIGSTOP);
	for (int i = 0; i < 1000; i++) {
		send_text(a, b, "direct");
		await_events(b.fd, POLLIN);
		expect_text(b.fd, "direct");
	}
	kill(node, SIGCONT);
}

static void a_killed_node_is_a_loud_error(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, HERE),
		   c = open_end(AF_RDS, HERE);
	pid_t node = (pid_t)proc_number("info", "pid"), reader, sender;

	stall(a, b);
	if (!(reader = start_child()))
		_exit(recv(c.fd, NULL, 0, 0) != -1 || errno != ENETDOWN);
	if (!(sender = start_child()))
		_exit(send_to(a, b, "x", 1, 0) != -1 || errno != ENETDOWN);
	await_sleep(reader);
	await_sleep(sender);
	kill(node, SIGKILL);
	expect_exit(reader);
	expect_exit(sender);

	assert_refused(send_to(a, c, "x", 1, 0) < 0, ENETDOWN, "the RDS node has been killed");
	assert_int_equal(get_int(a.fd, SOL_SOCKET, SO_ERROR), ENETDOWN);
	for (int i = 0; i < 5; i++)
		assert_int_equal(recv(b.fd, NULL, 0, MSG_TRUNC), 1000);
	assert_fails(recv(b.fd, NULL, 0, 0), ENETDOWN);

	a = open_end(AF_RDS, HERE);
	send_text(a, a, "afresh");
	expect_text(a.fd, "afresh");
	assert_int_not_equal(proc_number("info", "pid"), node);
	assert_int_equal(proc_number("stats", "previous_node_killed"), 1);
}

static bool wait_in_recv(int fd)
{
	return recv(fd, NULL, 0, 0) < 0 && errno == ENETDOWN;
}

static bool wait_in_poll(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, -1) == 1 && wait_in_recv(fd);
}

static bool wait_in_epoll(int fd)
{
	struct epoll_event event = { EPOLLIN | EPOLLET };
	int set = epoll_create1(0);

	return !epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) && epoll_wait(set, &event, 1, -1) == 1 &&
	       wait_in_recv(fd);
}

/* The node's only child, or 0. */
static pid_t warden_of(pid_t node)
{
	char command[64], line[32] = "";

	snprintf(command, sizeof(command), "grep -ls '^PPid:.%d$' /proc/*/status", node);

	FILE *output = popen(command, "r"); // NOLINT(cert-env33-c)
	bool is_found = fgets(line, sizeof(line), output);

	pclose(output);
	return is_found ? (pid_t)strtol(line + strlen("/proc/"), NULL, 10) : 0;
}

/* Whoever has sent to a socket has its far end, and this process then makes no further call. */
static void end_node_under_sleepers(int signal_number, bool kills_warden_first)
{
	static bool (*const waits[])(int fd) = { wait_in_recv, wait_in_recv, wait_in_recv,
						 wait_in_poll, wait_in_epoll };
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, HERE);
	pid_t node = (pid_t)proc_number("info", "pid"), sleepers[ARRAY_SIZE(waits)];

	send_text(a, b, "known");
	expect_text(b.fd, "known");
	for (size_t i = 0; i < ARRAY_SIZE(waits); i++) {
		if (!(sleepers[i] = start_child())) {
			alarm(20);
			_exit(!waits[i](b.fd));
		}
		await_sleep(sleepers[i]);
	}
	if (kills_warden_first) {
		pid_t first = warden_of(node), next;

		assert_true(first > 0);
		kill(first, SIGKILL);
		EVENTUALLY((next = warden_of(node)) && next != first);
		assert_int_equal(proc_number("info", "pid"), node);
	}
	kill(node, signal_number);
	for (size_t i = 0; i < ARRAY_SIZE(waits); i++)
		expect_exit(sleepers[i]);
}

static void no_sleeper_outlasts_the_node(void **state)
{
	end_node_under_sleepers(SIGKILL, false);
	end_node_under_sleepers(SIGTERM, false);
	end_node_under_sleepers(SIGKILL, true);
}

static bool is_running(pid_t pid)
{
	char path[64], target[PATH_MAX];

	snprintf(path, sizeof(path), "/proc/%d/exe", pid);
	return readlink(path, target, sizeof(target)) > 0;
}

static void a_node_inherits_nothing_and_leaves_when_idle(void **state)
{
	pid_t old = (pid_t)proc_number("info", "pid");
	char path[64], text[4096];
	sigset_t child_signal;
	int ends[2];

	configure("node-idle=20");
	EVENTUALLY(!is_running(old));

	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_signal, NULL);
	setenv("A_SECRET", "1", true);
	assert_int_equal(pipe(ends), 0);

	int fd = open_socket(AF_RDS, HERE);
	pid_t node = (pid_t)proc_number("info", "pid");

	close(ends[1]);
	assert_int_equal(read(ends[0], text, 1), 0);
	assert_fails(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
	assert_fails(sigtimedwait(&child_signal, NULL, &(struct timespec){ 0 }), EAGAIN);
	assert_int_not_equal(getsid(node), getsid(0));
	snprintf(path, sizeof(path), "/proc/%d/environ", node);

	ssize_t length = read(open(path, O_RDONLY), text, sizeof(text));

	assert_true(length > 0);
	for (const char *entry = text; entry < text + length; entry += strlen(entry) + 1)
		assert_memory_equal(entry, "VERBATIM_", strlen("VERBATIM_"));
	configure("node-idle=20");
	close(fd);
	EVENTUALLY(!is_running(node));
}

static void a_node_hangs_up_on_another_user(void **state)
{
	struct sockaddr_un name = { AF_UNIX };
	char wanted[128], line[256], *found = NULL;
	pid_t child;

	if (geteuid()) {
		print_message("SKIPPED: this needs root, to run a process as another user.\n");
		skip();
	}
	open_socket(AF_RDS, HERE);
	snprintf(wanted, sizeof(wanted), "@verbatim/0/%s/rds-node/", getenv("VERBATIM_FABRIC"));

	FILE *listing = fopen("/proc/net/unix", "r");

	while (!found && fgets(line, sizeof(line), listing))
		found = strstr(line, wanted);
	fclose(listing);
	assert_non_null(found);

	size_t length = strcspn(found, "\n");

	memcpy(name.sun_path + 1, found + 1, length - 1);
	if (!(child = start_child())) {
		int fd = socket(AF_UNIX, SOCK_STREAM, 0);

		assert_return_code(seteuid(65534), errno);
		assert_return_code(connect(fd, (struct sockaddr *)&name,
					   offsetof(struct sockaddr_un, sun_path) + length),
				   errno);
		await_events(fd, POLLRDHUP);
		_exit((int)read(fd, line, 1));
	}
	expect_exit(child);
}

/* What the node's sockets take of the host's memory, in bytes. */
static uint64_t segment_memory(pid_t node)
{
	char path[64], target[PATH_MAX];
	uint64_t total = 0;
	struct stat status;

	snprintf(path, sizeof(path), "/proc/%d/fd", node);

	DIR *folder = opendir(path);

	for (struct dirent *entry; (entry = readdir(folder));) {
		ssize_t length = readlinkat(dirfd(folder), entry->d_name, target, sizeof(target));

		if (length > 0 && memmem(target, length, "rds-socket", strlen("rds-socket")) &&
		    !fstatat(dirfd(folder), entry->d_name, &status, 0))
			total += status.st_blocks * 512;
	}
	closedir(folder);
	return total;
}

static void memory_follows_traffic(void **state)
{
	static char large[100000];
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, HERE);
	pid_t node = (pid_t)proc_number("info", "pid");
	uint64_t at_rest = segment_memory(node) + pages(2);

	for (int i = 0; i < 10000; i++) {
		send_text(a, b, "small");
		expect_text(b.fd, "small");
	}
	assert_in_range(segment_memory(node), 1, at_rest);
	set_int(b.fd, SOL_SOCKET, SO_RCVBUF, 4 << 20);
	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < 40; i++)
			assert_int_equal(send_to(a, b, large, sizeof(large), 0), sizeof(large));
		assert_in_range(segment_memory(node), 4000000, 8000000);
		assert_int_equal(drain(b.fd), 40);
		if (!round)
			EVENTUALLY(segment_memory(node) <= at_rest);
	}
}

int main(void)
{
	const struct CMUnitTest anywhere[] = {
		RDS_TEST(what_was_accepted_arrives_whole_and_in_order),
	};
	const struct CMUnitTest on_one_host[] = {
		RDS_TEST(readers_that_share_a_socket_are_killed),
		RDS_TEST(a_stopped_node_holds_up_no_known_route),
		RDS_TEST(a_node_hangs_up_on_another_user),
		RDS_TEST(memory_follows_traffic),
		RDS_TEST(a_killed_node_is_a_loud_error),
		RDS_TEST(no_sleeper_outlasts_the_node),
		RDS_TEST(a_node_inherits_nothing_and_leaves_when_idle),
	};
	int failed = cmocka_run_group_tests(anywhere, NULL, NULL);

	return failed + (between_hosts() ? 0 : cmocka_run_group_tests(on_one_host, NULL, NULL));
}
