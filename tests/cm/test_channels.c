/* Event channels as descriptors and queues. */
#include "cm/ids.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PORT 7174
#define CONSUMER 28
#define BACKLOG_GRACE_MICROSECONDS 101000

/* A thread that makes one call. */
struct caller {
	pthread_t thread;
	int (*call)(void *argument);
	void *argument;
	_Atomic pid_t tid;
	_Atomic bool has_returned;
	int error;
};

static void *run_caller(void *argument)
{
	struct caller *caller = argument;

	caller->tid = gettid();
	caller->error = caller->call(caller->argument) ? errno : 0;
	caller->has_returned = true;
	return NULL;
}

/* The system call in which the thread sleeps, or -1. */
static long sleeping_in(const struct caller *caller)
{
	char path[64], text[32] = "";
	int fd;

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", caller->tid);
	fd = open(path, O_RDONLY);
	if (fd < 0)
		return -1;
	assert_true(read(fd, text, sizeof(text) - 1) > 0);
	close(fd);
	return text[0] == 'r' ? -1 : strtol(text, NULL, 10);
}

static void start_and_await_sleep(struct caller *caller, long system_call)
{
	assert_ok(pthread_create(&caller->thread, NULL, run_caller, caller));
	while (sleeping_in(caller) != system_call) {
		assert_false(caller->has_returned);
		usleep(1000);
	}
}

static int finish(struct caller *caller)
{
	assert_ok(pthread_join(caller->thread, NULL));
	return caller->error;
}

static int take_event(void *channel)
{
	struct rdma_cm_event *event;

	return rdma_get_cm_event(channel, &event) ? -1 : rdma_ack_cm_event(event);
}

static struct rdma_cm_id *id_with_unread_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = id_open(channel, RDMA_PS_TCP);

	assert_ok(rdma_resolve_addr(id, NULL, address("127.0.0.1", PORT), 1000));
	return id;
}

static void a_channel_is_readable_while_it_has_events(void **state)
{
	struct rdma_cm_id *first = id_with_unread_event(client_channel);
	struct rdma_cm_id *second = id_with_unread_event(client_channel);
	struct stat status;

	assert_ok(fstat(client_channel->fd, &status));
	assert_true(S_ISCHR(status.st_mode));
	assert_ok(fcntl(client_channel->fd, F_SETFL, O_NONBLOCK));
	id_close(first);
	assert_ptr_equal(expect(client_channel, RDMA_CM_EVENT_ADDR_RESOLVED).is.id, second);
	assert_false(is_readable(client_channel->fd, 0));
	assert_int_equal(take_event(client_channel), -1);
	assert_int_equal(errno, EAGAIN);
}

static void ignore(int number)
{
}

static void a_wait_ends_by_event_signal_or_cancellation(void **state)
{
	struct caller callers[3];

	for (size_t i = 0; i < ARRAY_SIZE(callers); i++) {
		callers[i] = (struct caller){ .call = take_event, .argument = client_channel };
		start_and_await_sleep(&callers[i], SYS_recvfrom);
	}
	assert_ok(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	assert_ok(pthread_kill(callers[0].thread, SIGUSR1));
	assert_int_equal(finish(&callers[0]), EINTR);
	assert_ok(pthread_cancel(callers[1].thread));
	finish(&callers[1]);
	id_with_unread_event(client_channel);
	assert_int_equal(finish(&callers[2]), 0);
}

static void closing_a_channel_leaves_its_waiter_asleep(void **state)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct caller caller = { .call = take_event, .argument = channel };

	start_and_await_sleep(&caller, SYS_recvfrom);
	rdma_destroy_event_channel(channel);
	channel = rdma_create_event_channel();
	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	establish(route_to(RDMA_PS_TCP, "127.0.0.1", PORT));
	assert_false(caller.has_returned);
	assert_ok(pthread_cancel(caller.thread));
	finish(&caller);
	rdma_destroy_event_channel(channel);
}

static int close_id(void *id)
{
	id_close(id);
	return 0;
}

static void destroy_waits_for_the_last_acknowledgement(void **state)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	struct caller caller = { .call = close_id, .argument = listener };
	struct rdma_cm_event *event;

	assert_ok(rdma_connect(route_to(RDMA_PS_TCP, "127.0.0.1", PORT), without_qp()));
	assert_ok(rdma_get_cm_event(server_channel, &event));
	id_close(id_adopt(event->id));
	capture_begin();
	start_and_await_sleep(&caller, SYS_futex);
	assert_true(capture_wait_for("rdma_destroy_id(0.0.0.0:7174): waiting until"));
	capture_end();
	assert_ok(rdma_ack_cm_event(event));
	finish(&caller);
}

static void send_unread_request(void)
{
	assert_ok(rdma_connect(route_to(RDMA_PS_TCP, "127.0.0.1", PORT), without_qp()));
	assert_true(is_readable(server_channel->fd, FIXTURE_PATIENCE_SECONDS * 1000));
}

static void a_listener_takes_its_unread_requests_along(void **state)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, "0.0.0.0", PORT), *server;
	struct rdma_event_channel *other = rdma_create_event_channel();

	send_unread_request();
	assert_ok(rdma_migrate_id(listener, other));
	assert_false(is_readable(server_channel->fd, 0));
	server = expect(other, RDMA_CM_EVENT_CONNECT_REQUEST).is.id;
	assert_ok(rdma_migrate_id(listener, server_channel));
	assert_ok(rdma_migrate_id(server, server_channel));
	rdma_destroy_event_channel(other);
	assert_ok(rdma_accept(server, without_qp()));
	expect(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);

	send_unread_request();
	id_close(listener);
	assert_false(is_readable(server_channel->fd, 0));
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, CONSUMER);
}

static void a_request_beyond_the_backlog_comes_later(void **state)
{
	struct rdma_cm_id *listener = id_open(server_channel, RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(listener, address("0.0.0.0", PORT)));
	assert_ok(rdma_listen(listener, 1));
	capture_begin();
	send_unread_request();
	usleep(BACKLOG_GRACE_MICROSECONDS);
	send_unread_request();
	assert_true(capture_wait_for("the backlog of 1 is full"));
	capture_end();
	expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
}

static int serve_one(void *listener)
{
	struct rdma_cm_id *id;

	if (rdma_get_request(listener, &id) ||
	    rdma_accept(id, &(struct rdma_conn_param){ .qp_num = 1 }))
		return -1;
	return rdma_destroy_id(id);
}

static void ids_without_a_channel_wait_in_each_call(void **state)
{
	struct rdma_cm_id *listener = id_open(NULL, RDMA_PS_TCP),
			  *client = id_open(NULL, RDMA_PS_TCP);
	struct caller server = { .call = serve_one, .argument = listener };

	assert_ok(rdma_bind_addr(listener, address("0.0.0.0", PORT)));
	assert_ok(rdma_listen(listener, 0));
	start_and_await_sleep(&server, SYS_recvfrom);
	assert_ok(rdma_resolve_addr(client, NULL, address("127.0.0.1", PORT), 1000));
	assert_ok(rdma_resolve_route(client, 1000));
	give_qp(client);
	assert_ok(rdma_connect(client, NULL));
	assert_int_equal(client->event->event, RDMA_CM_EVENT_ESTABLISHED);
	assert_int_equal(finish(&server), 0);
	assert_ok(rdma_disconnect(client));
	assert_int_equal(client->event->event, RDMA_CM_EVENT_DISCONNECTED);
}

static void a_descriptor_that_was_replaced_is_no_channel(void **state)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *forgotten;
	int ends[2], fd = channel->fd;
	char text[4] = "";

	assert_ok(rdma_create_id(channel, &forgotten, NULL, RDMA_PS_TCP));
	assert_ok(rdma_bind_addr(forgotten, address("0.0.0.0", PORT)));
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	assert_int_equal(dup2(ends[0], fd), fd);
	assert_int_equal(write(fd, "abc", 3), 3);
	assert_int_equal(read(ends[1], text, 3), 3);
	assert_string_equal(text, "abc");
	rdma_destroy_event_channel(channel);

	/* Its IDs go when the number is a channel's again. */
	channel = rdma_create_event_channel();
	assert_int_equal(channel->fd, fd);
	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	rdma_destroy_event_channel(channel);
	close(ends[0]);
	close(ends[1]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scenario(a_channel_is_readable_while_it_has_events),
		scenario(a_wait_ends_by_event_signal_or_cancellation),
		scenario(closing_a_channel_leaves_its_waiter_asleep),
		scenario(destroy_waits_for_the_last_acknowledgement),
		scenario(a_listener_takes_its_unread_requests_along),
		scenario(a_request_beyond_the_backlog_comes_later),
		scenario(ids_without_a_channel_wait_in_each_call),
		scenario(a_descriptor_that_was_replaced_is_no_channel),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
