/* Slow receivers, and senders whose buffers are full. */
#include "rds_sockets/fixture.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

static const char kilobyte[1000];

static void a_stall_ends_below_half_the_buffer(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	struct end bystander = open_end(AF_RDS, HERE), other = open_end(AF_RDS, THERE);

	stall(a, b);
	assert_fails(send_to(a, b, "", 0, MSG_DONTWAIT), ENOBUFS);
	assert_fails(send_to(open_end(AF_RDS, HERE), b, "x", 1, MSG_DONTWAIT), ENOBUFS);
	send_text(a, other, "another port");
	expect_text(other.fd, "another port");
	for (int left = 4; left >= 2; left--) {
		assert_fails(send_to(a, b, "", 0, MSG_DONTWAIT), ENOBUFS);
		assert_int_equal(events_of(a.fd), POLLOUT);
		assert_int_equal(recv(b.fd, NULL, 0, 0), 0);
	}
	await_events(a.fd, POLLIN);
	assert_int_equal(events_of(bystander.fd), POLLOUT);
	assert_int_equal(send_to(a, b, "", 0, MSG_DONTWAIT), 0);
	assert_int_equal(events_of(a.fd), POLLOUT);
	assert_fails(recv(a.fd, NULL, 0, MSG_DONTWAIT), EAGAIN);
}

static void relief_outlasts_one_empty_receive(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);

	stall(a, b);
	assert_fails(send_to(a, b, "", 0, MSG_DONTWAIT), ENOBUFS);
	drain(b.fd);
	await_events(a.fd, POLLIN);
	assert_int_equal(drain(a.fd), 0);
	assert_int_equal(events_of(a.fd), POLLIN | POLLOUT);
	assert_int_equal(drain(a.fd), 0);
	assert_int_equal(events_of(a.fd), POLLOUT);
}

static void a_monitor_hears_which_port(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	long control[8];
	struct msghdr message = { &a.name, sizeof(a.name), NULL, 0, control, sizeof(control) };

	set_int(a.fd, SOL_RDS, RDS_CONG_MONITOR, 1);
	stall(a, b);
	assert_fails(send_to(a, b, "", 0, MSG_DONTWAIT), ENOBUFS);
	assert_int_equal(events_of(a.fd), POLLOUT);
	assert_int_equal(drain(b.fd), 5);
	assert_int_equal(recvmsg(a.fd, &message, 0), 0);
	assert_int_equal(message.msg_namelen, 0);

	uint64_t *ports = control_of(&message, SOL_RDS, RDS_CMSG_CONG_UPDATE);

	assert_non_null(ports);
	assert_int_equal(*ports, RDS_CONG_MONITOR_MASK(ntohs(b.name.sin_port)));
	assert_int_equal(events_of(a.fd), POLLOUT);
	assert_int_equal(send_to(a, b, "x", 1, MSG_DONTWAIT), 1);
}

static void ignore(int number)
{
}

static void a_blocked_send_ends_by_timeout_signal_read_or_close(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	pid_t child;

	stall(a, b);
	set_timeout(a.fd, SO_SNDTIMEO, 20);
	assert_fails(send_to(a, b, "x", 1, 0), ETIMEDOUT);
	set_timeout(a.fd, SO_SNDTIMEO, 0);

	if (!(child = start_child())) {
		sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL);
		ualarm(5000, 5000);
		assert_fails(send_to(a, b, "x", 1, 0), EINTR);
		_exit(0);
	}
	expect_exit(child);

	if (!(child = start_child())) {
		send_text(a, b, "after the read");
		_exit(0);
	}
	await_sleep(child);
	for (int i = 0; i < 5; i++)
		assert_int_equal(recv(b.fd, NULL, 0, MSG_TRUNC), 1000);
	expect_text(b.fd, "after the read");
	expect_exit(child);

	stall(a, b);
	if (!(child = start_child())) {
		close(b.fd);
		send_text(a, b, "after the close");
		_exit(0);
	}
	await_sleep(child);
	close(b.fd);
	expect_exit(child);
}

static bool has_futex_waitv(void)
{
#ifdef SYS_futex_waitv
	return syscall(SYS_futex_waitv, NULL, 0, 0, NULL, 0) && errno == EINVAL;
#else
	return false;
#endif
}

/* Another signal's handler, which has no SA_RESTART, has no say in it. */
static void a_blocked_send_restarts_after_a_signal(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	pid_t child;

	if (!has_futex_waitv())
		skip();
	stall(a, b);
	if (!(child = start_child())) {
		sigaction(SIGINT, &(struct sigaction){ .sa_handler = ignore }, NULL);
		signal(SIGURG, ignore);
		send_text(a, b, "restarted");
		_exit(0);
	}
	for (int i = 0; i < 5; i++) {
		await_sleep(child);
		kill(child, SIGURG);
	}
	drain(b.fd);
	expect_exit(child);
}

static void every_sleeping_reader_restarts_after_a_signal(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	pid_t readers[4];

	if (!has_futex_waitv())
		skip();
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
		if (!(readers[i] = start_child())) {
			sigaction(SIGINT, &(struct sigaction){ .sa_handler = ignore }, NULL);
			signal(SIGURG, ignore);
			if (i == 3)
				assert_fails(recv(b.fd, NULL, 0, 0), EINTR);
			else
				expect_text(b.fd, "restarted");
			_exit(0);
		}
		for (int signals = 0; signals < 3; signals++) {
			await_sleep(readers[i]);
			kill(readers[i], SIGURG);
		}
	}
	await_sleep(readers[3]);
	kill(readers[3], SIGINT);
	expect_exit(readers[3]);
	for (size_t i = 0; i < 3; i++)
		send_text(a, b, "restarted");
	for (size_t i = 0; i < 3; i++)
		expect_exit(readers[i]);
}

static void by_the_offload_rules_one_read_ends_a_stall(void **state)
{
	struct end a = open_end(OFFLOAD, HERE), b = open_end(OFFLOAD, THERE);

	stall(a, b);
	assert_fails(send_to(a, b, "x", 1, 0), EWOULDBLOCK);
	assert_int_equal(recv(b.fd, NULL, 0, 0), 0);
	await_events(a.fd, POLLIN);
	assert_int_equal(send_to(a, b, kilobyte, sizeof(kilobyte), 0), 1000);
	EVENTUALLY(is_stalled(b));
	assert_fails(send_to(a, b, "x", 1, 0), EWOULDBLOCK);
}

/* It reads a byte for each 100 KB that it is sent. */
static void an_offload_receiver_cannot_be_buried(void **state)
{
	static const char large[100000];
	struct end a = open_end(OFFLOAD, HERE), b = open_end(OFFLOAD, HERE);
	int accepted = 0;

	for (int i = 0; i < 100; i++)
		send_text(a, b, "x");
	for (int i = 0; i < 100; i++) {
		accepted += send_to(a, b, large, sizeof(large), 0) > 0;
		expect_text(b.fd, "x");
	}
	assert_in_range(accepted, 3, 25);
}

static void empty_messages_stall_too(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, HERE);
	unsigned accepted = 0;

	set_int(b.fd, SOL_SOCKET, SO_RCVBUF, 4 << 20);
	while (send_to(a, b, "", 0, MSG_DONTWAIT) == 0)
		assert_true(++accepted < 100000);
	assert_int_equal(errno, ENOBUFS);
	assert_int_equal(drain(b.fd), accepted);
}

/* Four ports hold 10,000 bytes each, far below their own buffers. */
static void the_budget_stalls_the_least_recently_read(void **state)
{
	static const int read_order[] = { 2, 0, 3, 1 };
	struct end a = open_end(AF_RDS, HERE), ports[4];

	for (int i = 0; i < 4; i++) {
		ports[i] = open_end(AF_RDS, HERE);
		for (int k = 0; k < 11; k++)
			assert_int_equal(send_to(a, ports[i], kilobyte, 1000, 0), 1000);
	}
	for (int i = 0; i < 4; i++)
		assert_int_equal(recv(ports[read_order[i]].fd, NULL, 0, 0), 0);

	for (int stalled = 1; stalled <= 3; stalled++) {
		char text[64];

		snprintf(text, sizeof(text), "memory-budget=%d node-idle=200",
			 80000 - 10000 * stalled);
		configure(text);
		EVENTUALLY(is_stalled(ports[read_order[stalled - 1]]));
		for (int i = 0; i < 4; i++)
			assert_int_equal(is_stalled(ports[read_order[i]]), i < stalled);
	}
	assert_contains(proc_text("info"), "cause=budget");
	assert_fails(send_to(a, ports[2], "x", 1, MSG_DONTWAIT), ENOBUFS);
	assert_int_equal(drain(ports[2].fd), 10);
	assert_false(is_stalled(ports[2]));
	configure("memory-budget=256M");
	EVENTUALLY(!is_stalled(ports[0]) && !is_stalled(ports[3]));
}

static void arrivals_alone_reach_the_budget(void **state)
{
	struct end a = open_end(AF_RDS, HERE), slow = open_end(AF_RDS, HERE),
		   quick = open_end(AF_RDS, HERE);

	configure("memory-budget=40000 node-idle=200");
	for (int i = 0; i < 21; i++)
		assert_int_equal(send_to(a, slow, kilobyte, 1000, 0), 1000);
	EVENTUALLY(is_stalled(slow));
	for (int i = 0; i < 1000; i++) {
		assert_int_equal(send_to(a, quick, kilobyte, 1000, MSG_DONTWAIT), 1000);
		assert_int_equal(recv(quick.fd, NULL, 0, 0), 0);
	}
	configure("memory-budget=256M");
}

static int cancel(int fd, struct sockaddr_in name)
{
	return setsockopt(fd, SOL_RDS, RDS_CANCEL_SENT_TO, &name, sizeof(name));
}

static void fill(struct end from, struct end silent)
{
	set_int(from.fd, SOL_SOCKET, SO_SNDBUF, 4096);
	for (int i = 0; i < 5; i++)
		assert_int_equal(send_to(from, silent, kilobyte, 1000, MSG_DONTWAIT), 1000);
}

static void unacknowledged_messages_fill_the_send_buffer(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE),
		   offload = open_end(OFFLOAD, HERE);
	struct end silent = { .name = name_at(SILENT, 4002) };
	int watcher = epoll_create1(0);
	struct epoll_event event = { EPOLLOUT | EPOLLET };

	fill(a, silent);
	assert_int_equal(events_of(a.fd), 0);
	assert_fails(send_to(a, silent, "", 0, MSG_DONTWAIT), EAGAIN);
	assert_fails(send_to(a, b, "x", 1, MSG_DONTWAIT), EAGAIN);
	set_timeout(a.fd, SO_SNDTIMEO, 20);
	assert_fails(send_to(a, b, "x", 1, 0), ETIMEDOUT);
	assert_int_equal(proc_number("info", "undelivered_messages"), 5);

	assert_fails(setsockopt(a.fd, SOL_RDS, RDS_CANCEL_SENT_TO, "", 0), EINVAL);
	assert_fails(cancel(open_socket(AF_RDS, HERE), silent.name), ENOTCONN);
	assert_int_equal(cancel(a.fd, name_at(SILENT, 0)), 0);
	assert_int_equal(cancel(a.fd, name_at(SILENT, 4003)), 0);
	assert_int_equal(events_of(a.fd), 0);
	assert_int_equal(epoll_ctl(watcher, EPOLL_CTL_ADD, a.fd, &event), 0);
	assert_int_equal(cancel(a.fd, silent.name), 0);
	assert_int_equal(epoll_wait(watcher, &event, 1, 0), 1);
	assert_int_equal(events_of(a.fd), POLLOUT);
	assert_int_equal(get_int(a.fd, SOL_SOCKET, SO_ERROR), 0);

	fill(offload, silent);
	assert_fails(send_to(offload, b, "x", 1, 0), ENOBUFS);
	assert_int_equal(cancel(offload.fd, silent.name), 0);
}

/* Far more passes through the send queue than its largest ring holds. */
static void a_silent_host_holds_up_no_other(void **state)
{
	static char large[50000];
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	struct end silent = { .name = name_at(SILENT, 4002) };

	send_text(a, silent, "stuck");
	for (int i = 0; i < 800; i++) {
		assert_int_equal(send_to(a, b, large, sizeof(large), 0), sizeof(large));
		assert_int_equal(recv(b.fd, NULL, 0, MSG_TRUNC), sizeof(large));
	}
	assert_int_equal(cancel(a.fd, silent.name), 0);
}

static void messages_outlive_a_close_and_losses_are_counted(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);

	configure("orphan-timeout=1000 node-idle=200");
	send_text(a, (struct end){ .name = name_at(SILENT, 4002) }, "doomed");
	send_text(a, b, "last");
	close(a.fd);
	expect_text(b.fd, "last");
	EVENTUALLY(proc_number("stats", "send_lost") == 1);
	assert_contains(proc_text("info"), "to 192.0.2.99 port 4002 was not delivered");
}

/* No send buffer limits these, since each has had a socket of its own. */
static void closed_sockets_cannot_fill_the_node(void **state)
{
	static const char large[100000];
	struct end silent = { .name = name_at(SILENT, 4002) }, b = open_end(AF_RDS, THERE), a;
	unsigned accepted = 0;

	configure("memory-budget=450000 orphan-timeout=60000 node-idle=200");
	for (;; accepted++) {
		assert_int_equal(proc_number("info", "undelivered_messages"), accepted);
		a = open_end(AF_RDS, HERE);
		if (send_to(a, silent, large, sizeof(large), MSG_DONTWAIT) < 0)
			break;
		assert_in_range(accepted, 0, 4);
		close(a.fd);
	}
	assert_int_equal(errno, ENOBUFS);
	assert_int_equal(accepted, 5);
	send_text(a, b, "another host");
	expect_text(b.fd, "another host");
	configure("memory-budget=256M orphan-timeout=1");
	await_events(a.fd, POLLIN);
	assert_int_equal(send_to(a, silent, "x", 1, MSG_DONTWAIT), 1);
	assert_int_equal(cancel(a.fd, silent.name), 0);
}

int main(void)
{
	const struct CMUnitTest anywhere[] = {
		RDS_TEST(a_stall_ends_below_half_the_buffer),
		RDS_TEST(relief_outlasts_one_empty_receive),
		RDS_TEST(a_monitor_hears_which_port),
		RDS_TEST(a_blocked_send_ends_by_timeout_signal_read_or_close),
		RDS_TEST(a_blocked_send_restarts_after_a_signal),
		RDS_TEST(every_sleeping_reader_restarts_after_a_signal),
		RDS_TEST(by_the_offload_rules_one_read_ends_a_stall),
		RDS_TEST(an_offload_receiver_cannot_be_buried),
		RDS_TEST(empty_messages_stall_too),
		RDS_TEST(the_budget_stalls_the_least_recently_read),
		RDS_TEST(arrivals_alone_reach_the_budget),
	};
	const struct CMUnitTest on_a_network[] = {
		RDS_TEST(unacknowledged_messages_fill_the_send_buffer),
		RDS_TEST(a_silent_host_holds_up_no_other),
		RDS_TEST(messages_outlive_a_close_and_losses_are_counted),
		RDS_TEST(closed_sockets_cannot_fill_the_node),
	};
	int failed = cmocka_run_group_tests(anywhere, NULL, NULL);

	return failed + (between_hosts() ? cmocka_run_group_tests(on_a_network, NULL, NULL) : 0);
}
