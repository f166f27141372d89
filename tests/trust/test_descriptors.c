/* Programs that close descriptors which they do not know, as daemons do. */
#include "cm/ids.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Above all the descriptors of a test. */
#define END 256
#define PORT 4420

static int lowest_free(void)
{
	int fd = dup(STDERR_FILENO);

	close(fd);
	return fd;
}

static void close_by_range(int first)
{
	assert_ok(close_range(first, END, 0));
}

static void close_one_by_one(int first)
{
	while (first < END)
		close(first++);
}

static void close_by_system_calls(int first)
{
	for (int fd = first; fd < END; fd += 2)
		syscall(SYS_close, fd);
	assert_ok(syscall(SYS_close_range, first, ~0U, 0));
}

static void replace_one_by_one(int first)
{
	bool is_open[END];

	for (int fd = first; fd < END; fd++)
		is_open[fd] = fcntl(fd, F_GETFD) >= 0;
	capture_begin();
	for (int fd = first; fd < END; fd++) {
		if (is_open[fd] && dup2(STDOUT_FILENO, fd) < 0)
			assert_int_equal(errno, EBUSY);
	}
	assert_contains(capture_end(), "the RDMA device uses that descriptor");
	closefrom(first);
}

/* Sockets of the program's, on all the low numbers that are free. One byte waits in each. */
struct decoys {
	int fds[64];
};

static struct decoys open_decoys(void)
{
	struct decoys decoys;

	for (size_t i = 0; i < ARRAY_SIZE(decoys.fds); i += 2)
		assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, &decoys.fds[i]));
	for (size_t i = 0; i < ARRAY_SIZE(decoys.fds); i++)
		assert_int_equal(write(decoys.fds[i], "x", 1), 1);
	return decoys;
}

static void expect_untouched(const struct decoys *decoys)
{
	for (size_t i = 0; i < ARRAY_SIZE(decoys->fds); i++) {
		int waiting;

		assert_ok(ioctl(decoys->fds[i], FIONREAD, &waiting));
		assert_int_equal(waiting, 1);
	}
	for (size_t i = 0; i < ARRAY_SIZE(decoys->fds); i++)
		assert_ok(close(decoys->fds[i]));
}

static void send_once(struct side *from, struct side *to)
{
	side_receive(to, .wr_id = 1, SPAN(0, 8));
	assert_ok(ibv_req_notify_cq((from->pid ? to : from)->cq, false));
	side_post(from, IBV_WR_SEND, 2, SPAN(0, 8));
	side_expect(from, 2, IBV_WC_SUCCESS);
	side_expect(to, 1, IBV_WC_SUCCESS);
}

/* Events wait in the channel when it goes, and more come afterwards. */
static void the_device_outlives_a_sweep(void **state)
{
	void (*sweep)(int first) = *state;
	struct side *peer = side_fork(&default_setup);
	int first = lowest_free();
	struct side *side = side_open(&default_setup);
	int own = dup(STDERR_FILENO), own_above = fcntl(own, F_DUPFD, END - 1);

	side_connect(side, peer);
	send_once(side, peer);
	send_once(peer, side);
	sweep(first);
	assert_true(fcntl(own, F_GETFD) < 0 && fcntl(own_above, F_GETFD) < 0);
	assert_true(fcntl(side->channel->fd, F_GETFD) < 0);

	struct decoys decoys = open_decoys();

	send_once(peer, side);
	send_once(side, peer);
	pair_close((struct pair){ side, peer });
	expect_untouched(&decoys);
	for (int fd = first; fd < END; fd++)
		assert_true(fcntl(fd, F_GETFD) < 0);
}

/* fork() and vfork() alike, as before exec(). */
static void a_child_may_take_any_number(void **state)
{
	struct pair pair = pair_open(&default_setup, false);

	send_once(pair.a, pair.b);
	for (int shares_memory = 0; shares_memory < 2; shares_memory++) {
		pid_t child = shares_memory ? vfork() : fork(); // NOLINT
		int status;

		if (!child) {
			for (int fd = STDERR_FILENO + 1; fd < END; fd++) { // NOLINT
				if (dup2(STDERR_FILENO, fd) < 0)
					_exit(1);
			}
			_exit(close_range(STDERR_FILENO + 1, ~0U, 0) || lowest_free() != 3);
		}
		assert_int_equal(waitpid(child, &status, 0), child);
		assert_int_equal(status, 0);
	}
	send_once(pair.a, pair.b);
	pair_close(pair);
}

static void a_child_that_closes_what_it_inherited_keeps_its_own(void **state)
{
	struct ibv_context *context = open_device(0);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	pid_t child = fork();
	int status;

	if (!child) {
		setenv("CMOCKA_TEST_ABORT", "1", true);
		closefrom(STDERR_FILENO + 1);

		struct decoys decoys = open_decoys();

		assert_ok(ibv_destroy_comp_channel(channel));
		assert_ok(ibv_close_device(context));
		expect_untouched(&decoys);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_ok(ibv_close_device(context));
}

static void the_places_of_closed_streams_stay_free(void **state)
{
	pid_t child = fork();
	int status;

	if (!child) {
		setenv("CMOCKA_TEST_ABORT", "1", true);
		closefrom(0);

		struct pair pair = pair_open(&default_setup, false);

		send_once(pair.a, pair.b);
		for (int fd = 0; fd <= STDERR_FILENO; fd++)
			assert_int_equal(open("/dev/null", O_RDWR), fd);
		send_once(pair.a, pair.b);
		pair_close(pair);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static int closed_channel;
static _Atomic bool is_about_to_write;

static void *fail_at_closed_channel(void *unused)
{
	is_about_to_write = true;
	_exit(write(closed_channel, "", 1) < 0);
}

static void a_thread_that_finds_its_channel_closed_lets_main_exit_first(void **state)
{
	pid_t child = fork();
	pthread_t thread;
	int status;

	if (!child) {
		closed_channel = open("/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC);
		if (close(closed_channel) ||
		    pthread_create(&thread, NULL, fail_at_closed_channel, NULL))
			_exit(2);
		while (!is_about_to_write)
			sched_yield();
		usleep(5000);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void an_event_channel_ends_however_it_is_closed(void **state)
{
	for (int way = 0; way < 3; way++) {
		struct rdma_event_channel *channel = rdma_create_event_channel();
		struct rdma_cm_id *id;

		assert_ok(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		assert_ok(rdma_bind_addr(id, address("0.0.0.0", PORT)));
		if (way == 0)
			assert_ok(close_range(channel->fd, channel->fd, 0));
		else if (way == 1)
			assert_ok(syscall(SYS_close, channel->fd));
		else
			assert_int_equal(dup2(STDERR_FILENO, channel->fd), channel->fd);
		id = id_open(server_channel, RDMA_PS_TCP);
		assert_ok(rdma_bind_addr(id, address("0.0.0.0", PORT)));
		id_close(id);
	}
}

#define sweep_test(sweep)                                                                 \
	{                                                                                 \
		"a sweep: " #sweep, the_device_outlives_a_sweep, .initial_state = (sweep) \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sweep_test(closefrom),
		sweep_test(close_by_range),
		sweep_test(close_one_by_one),
		sweep_test(close_by_system_calls),
		sweep_test(replace_one_by_one),
		cmocka_unit_test(a_child_may_take_any_number),
		cmocka_unit_test(a_child_that_closes_what_it_inherited_keeps_its_own),
		cmocka_unit_test(the_places_of_closed_streams_stay_free),
		cmocka_unit_test(a_thread_that_finds_its_channel_closed_lets_main_exit_first),
		/* The last: the connection manager keeps the device open. */
		scenario(an_event_channel_ends_however_it_is_closed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
