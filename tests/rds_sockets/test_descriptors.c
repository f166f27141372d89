/* An RDS socket is a descriptor like any other, and blocks as any other does. */
#include "rds_sockets/fixture.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/syscall.h>

static void every_copy_is_the_socket(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	int plain = open("/dev/null", O_RDONLY);

	/* Each of these numbers is then known not to be a socket. */
	for (int fd = 20; fd < 25; fd++) {
		assert_int_equal(read(dup2(plain, fd), NULL, 0), 0);
		close(fd);
	}

	int copies[] = { dup(b.fd),
			 dup2(b.fd, 20),
			 dup3(b.fd, 21, O_CLOEXEC),
			 fcntl(b.fd, F_DUPFD, 22),
			 fcntl(b.fd, F_DUPFD_CLOEXEC, 23),
			 syscall(SYS_dup3, b.fd, 24, 0) };

	close(b.fd);
	for (size_t i = 0; i < ARRAY_SIZE(copies); i++) {
		send_text(a, b, "copy");
		expect_text(copies[i], "copy");
		close(copies[i]);
	}
}

static void close_by_stdio(int fd)
{
	fclose(fdopen(fd, "r"));
}

static void close_by_syscall(int fd)
{
	syscall(SYS_close, fd);
}

static void close_by_range(int fd)
{
	close_range(fd, fd, 0);
}

/* A copy keeps the socket open, so only the table can tell. */
static void a_reused_number_is_not_the_socket(void **state)
{
	static void (*const closers[])(int fd) = { close_by_stdio, close_by_syscall, close_by_range,
						   closefrom };
	struct end a = open_end(AF_RDS, HERE);
	char text[4];

	for (size_t i = 0; i < ARRAY_SIZE(closers); i++) {
		int copy = dup(a.fd);

		assert_int_equal(drain(copy), 0);
		closers[i](copy);
		assert_int_equal(open("/dev/zero", O_RDONLY), copy);
		send_text(a, a, "x");
		assert_int_equal(read(copy, text, sizeof(text)), sizeof(text));
		expect_text(a.fd, "x");
		closefrom(copy);
	}

	int zero = open("/dev/zero", O_RDONLY);

	send_text(a, a, "x");
	assert_int_equal(read(dup2(zero, a.fd), text, sizeof(text)), sizeof(text));
}

static void a_child_of_vfork_leaves_our_table_alone(void **state)
{
	struct end a = open_end(AF_RDS, HERE);
	int null = open("/dev/null", O_WRONLY);
	pid_t child = vfork(); // NOLINT(*vfork): programs do this

	if (!child)
		_exit(write(dup2(null, a.fd), "x", 1) != 1 || close_range(3, ~0U, 0)); // NOLINT
	expect_exit(child);
	send_text(a, a, "still ours");
	expect_text(a.fd, "still ours");
}

static void children_share_the_queue(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	pid_t child;

	send_text(a, b, "first");
	send_text(a, b, "second");
	if (!(child = start_child())) {
		expect_text(b.fd, "first");
		send_text(a, b, "third");
		_exit(0);
	}
	expect_exit(child);
	expect_text(b.fd, "second");
	expect_text(b.fd, "third");
}

/* Answers one message on its standard input. */
static int echo(void)
{
	struct sockaddr_in from;
	socklen_t length = sizeof(from);
	char text[64];
	ssize_t size =
		recvfrom(STDIN_FILENO, text, sizeof(text), 0, (struct sockaddr *)&from, &length);

	return size < 0 ||
	       sendto(STDIN_FILENO, text, size, 0, (struct sockaddr *)&from, length) != size;
}

static void a_socket_survives_exec(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	pid_t child;

	send_text(a, b, "from before");
	if (!(child = start_child())) {
		dup2(b.fd, STDIN_FILENO);
		execl("/proc/self/exe", "echo", "echo", NULL);
		_exit(1);
	}
	close(b.fd);
	expect_text(a.fd, "from before");
	expect_exit(child);
}

static void a_socket_can_be_passed(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	long rights[4];
	struct msghdr message = { .msg_iov = &(struct iovec){ &(char){ 0 }, 1 }, .msg_iovlen = 1 };
	int pair[2];

	attach_control(&message, rights, SOL_SOCKET, SCM_RIGHTS, &b.fd, sizeof(b.fd));
	assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair), 0);
	assert_int_equal(sendmsg(pair[0], &message, 0), 1);
	close(b.fd);
	/* It will get this number, which is known not to be a socket. */
	assert_int_equal(read(dup2(pair[0], b.fd), NULL, 0), 0);
	close(b.fd);
	send_text(a, b, "while in flight");
	assert_int_equal(recvmsg(pair[1], &message, 0), 1);
	assert_memory_equal(control_of(&message, SOL_SOCKET, SCM_RIGHTS), &b.fd, sizeof(b.fd));
	expect_text(b.fd, "while in flight");
}

static void check_epoll(uint32_t mode)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	struct epoll_event event = { EPOLLIN | mode };
	int watcher = epoll_create1(0);
	fd_set set;

	assert_int_equal(epoll_ctl(watcher, EPOLL_CTL_ADD, b.fd, &event), 0);
	assert_int_equal(epoll_wait(watcher, &event, 1, 0), 0);
	for (unsigned count = 1; count <= 2; count++) {
		send_text(a, b, "e");
		EVENTUALLY(unread_at(b) == count);
		assert_int_equal(epoll_wait(watcher, &event, 1, 20000), 1);
		assert_int_equal(epoll_wait(watcher, &event, 1, 0), !mode);
	}
	FD_ZERO(&set);
	FD_SET(b.fd, &set);
	assert_int_equal(select(b.fd + 1, &set, NULL, NULL, &(struct timeval){ 0 }), 1);
	assert_int_equal(drain(b.fd), 2);
	assert_int_equal(epoll_wait(watcher, &event, 1, 0), 0);
	assert_int_equal(select(b.fd + 1, &set, NULL, NULL, &(struct timeval){ 0 }), 0);
}

static void epoll_by_level_and_by_edge(void **state)
{
	check_epoll(0);
	check_epoll(EPOLLET);
}

/* The reader goes between spinning and polling, while bursts of every length race with it. */
static void poll_misses_no_message(void **state)
{
	enum {
		COUNT = 30000
	};
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	unsigned seed = 1, spurious = 0;
	pid_t child;

	if (!(child = start_child())) {
		for (unsigned i = 0; i < COUNT; i++) {
			assert_int_equal(send_to(a, b, &i, sizeof(i), 0), sizeof(i));
			if (i % 16 == 15)
				expect_text(a.fd, "");
			for (volatile int spin = rand_r(&seed) % 1000; spin > 0; spin--)
				continue;
		}
		_exit(0);
	}
	for (unsigned i = 0, got; i < COUNT;) {
		bool polls = rand_r(&seed) % 2;

		/* Well below the node's sweep, which would cover for a byte never written. */
		if (polls && !poll(&(struct pollfd){ b.fd, POLLIN }, 1, 300) && unread_at(b))
			assert_true(events_of(b.fd) & POLLIN);
		if (recv(b.fd, &got, sizeof(got), polls ? MSG_DONTWAIT : 0) < 0) {
			spurious++;
			continue;
		}
		assert_int_equal(got, i);
		if (i++ % 16 == 15)
			send_text(b, a, "");
	}
	expect_exit(child);
	assert_in_range(spurious, 0, COUNT / 1000);
}

static void each_sleeping_reader_is_woken(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	pid_t children[3];

	for (int i = 0; i < 3; i++) {
		if (!(children[i] = start_child())) {
			expect_text(b.fd, "one each");
			_exit(0);
		}
		await_sleep(children[i]);
	}
	for (int i = 0; i < 3; i++)
		send_text(a, b, "one each");
	for (int i = 0; i < 3; i++)
		expect_exit(children[i]);
}

static struct end signalled_from, signalled_to;
static volatile sig_atomic_t signals_seen;

static void send_at_third_signal(int number)
{
	if (++signals_seen == 3)
		send_to(signalled_from, signalled_to, "restarted", 9, 0);
}

/* It comes first, since a thread that has lost its core in a spin skips the next few. */
static void a_receive_spins_as_long_as_it_is_told(void **state)
{
	struct end a = open_end(AF_RDS, HERE);
	pid_t child;

	configure("spin=100000 node-idle=200");

	uint64_t start = clock_ms();

	if (!(child = start_child()))
		_exit((int)recv(a.fd, NULL, 0, 0));
	await_sleep(child);
	assert_true(clock_ms() - start >= 100);
	kill_child(child);
	configure("spin=50");
}

static void signals_interrupt_or_restart(void **state)
{
	struct sigaction action = { .sa_handler = send_at_third_signal, .sa_flags = SA_RESTART };

	signalled_from = open_end(AF_RDS, HERE);
	signalled_to = open_end(AF_RDS, THERE);
	sigaction(SIGALRM, &action, NULL);
	ualarm(2000, 2000);
	expect_text(signalled_to.fd, "restarted");
	action.sa_flags = 0;
	sigaction(SIGALRM, &action, NULL);
	assert_fails(recv(signalled_to.fd, NULL, 0, 0), EINTR);
	ualarm(0, 0);

	/* One signal, which comes while the call spins. */
	configure("spin=100000 node-idle=200");
	set_timeout(signalled_to.fd, SO_RCVTIMEO, 20000);
	ualarm(50000, 0);
	assert_fails(recv(signalled_to.fd, NULL, 0, 0), EINTR);
	configure("spin=50");
}

static _Atomic pid_t reader_id;

static void *read_one(void *fd)
{
	reader_id = gettid();
	return (void *)recv(*(int *)fd, NULL, 0, 0);
}

static void a_blocked_thread_can_be_cancelled(void **state)
{
	struct end a = open_end(AF_RDS, HERE);
	pthread_t threads[2]; /* the second sleeps in another way */
	void *result;

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		reader_id = 0;
		assert_int_equal(pthread_create(&threads[i], NULL, read_one, &a.fd), 0);
		EVENTUALLY(reader_id);
		await_sleep(reader_id);
	}
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		pthread_cancel(threads[i]);
		pthread_join(threads[i], &result);
		assert_ptr_equal(result, PTHREAD_CANCELED);
	}
	send_text(a, a, "later");
	expect_text(a.fd, "later");
}

static void a_send_needs_no_free_descriptor(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	pid_t child;

	if (!(child = start_child())) {
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, 3 });
		send_text(a, b, "first");
		send_text(a, b, "second");
		_exit(0);
	}
	expect_text(b.fd, "first");
	expect_text(b.fd, "second");
	expect_exit(child);
}

/* More destinations than the process keeps far ends for. */
static void many_destinations_leave_no_descriptor_behind(void **state)
{
	struct end a = open_end(AF_RDS, HERE), ends[200];

	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		ends[i] = open_end(AF_RDS, HERE);
		send_text(a, ends[i], "all");
	}
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		await_events(ends[i].fd, POLLIN);
		expect_text(ends[i].fd, "all");
		close(ends[i].fd);
	}
	close(a.fd);
	for (int fd = STDERR_FILENO + 1; fd < 1024; fd++)
		assert_fails(fcntl(fd, F_GETFD), EBADF);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RDS_TEST(a_receive_spins_as_long_as_it_is_told),
		RDS_TEST(every_copy_is_the_socket),
		RDS_TEST(a_reused_number_is_not_the_socket),
		RDS_TEST(a_child_of_vfork_leaves_our_table_alone),
		RDS_TEST(children_share_the_queue),
		RDS_TEST(a_socket_survives_exec),
		RDS_TEST(a_socket_can_be_passed),
		RDS_TEST(epoll_by_level_and_by_edge),
		RDS_TEST(poll_misses_no_message),
		RDS_TEST(each_sleeping_reader_is_woken),
		RDS_TEST(signals_interrupt_or_restart),
		RDS_TEST(a_blocked_thread_can_be_cancelled),
		RDS_TEST(a_send_needs_no_free_descriptor),
		RDS_TEST(many_destinations_leave_no_descriptor_behind),
	};

	return argc > 1 ? echo() : cmocka_run_group_tests(tests, rds_close_all, NULL);
}
