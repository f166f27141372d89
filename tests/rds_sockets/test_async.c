/* <verbatim/rds.h>. */
#include "rds_sockets/fixture.h"

#include <verbatim/rds.h>

static struct verbatim_rds_queue *queue;

static int open_queue(void **state)
{
	queue = verbatim_rds_queue_create();
	return !queue;
}

static int close_queue(void **state)
{
	verbatim_rds_queue_destroy(queue);
	return rds_close_all(state);
}

static void expect_completion(uint64_t token, int64_t result)
{
	struct verbatim_rds_completion completion;

	await_events(verbatim_rds_queue_fd(queue), POLLIN);
	assert_int_equal(verbatim_rds_reap(queue, &completion, 1), 1);
	assert_int_equal(completion.token, token);
	assert_int_equal(completion.result, result);
}

static void expect_no_completion(void)
{
	assert_false(events_of(verbatim_rds_queue_fd(queue)) & POLLIN);
	assert_int_equal(verbatim_rds_reap(queue, &(struct verbatim_rds_completion){ 0 }, 1), 0);
}

struct letter {
	struct msghdr message;
	struct iovec piece;
	struct sockaddr_in name;
	uint32_t number;
};

static struct msghdr *letter_for(struct letter *letter, struct sockaddr_in name, uint32_t number)
{
	*letter = (struct letter){ { &letter->name, sizeof(name), &letter->piece, 1 },
				   { &letter->number, sizeof(number) },
				   name,
				   number };
	return &letter->message;
}

static void receives_are_filled_in_order(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	struct letter letters[3];

	for (uint32_t i = 0; i < 3; i++)
		assert_int_equal(verbatim_rds_submit_recv(queue, b.fd,
							  letter_for(&letters[i], b.name, 9), 0, i),
				 0);
	expect_no_completion();
	for (uint32_t i = 0; i < 2; i++)
		assert_int_equal(verbatim_rds_sendto(a.fd, &i, sizeof(i), 0, NAME_OF(b)),
				 sizeof(i));
	for (uint32_t i = 0; i < 2; i++) {
		expect_completion(i, sizeof(i));
		assert_int_equal(letters[i].number, i);
		assert_memory_equal(&letters[i].name, &a.name, sizeof(a.name));
	}
	expect_no_completion();
	assert_int_equal(verbatim_rds_cancel(queue, b.fd), 1);
	expect_completion(2, -ECANCELED);
	send_text(a, b, "not taken");
	expect_text(b.fd, "not taken");
}

static void sends_to_a_stalled_port_wait_alone(void **state)
{
	struct end a = open_end(AF_RDS, HERE), slow = open_end(AF_RDS, THERE),
		   quick = open_end(AF_RDS, THERE);
	struct letter letters[101];
	uint32_t got;

	/* This stays unread, so that relief brings the sender no new edge. */
	send_text(quick, a, "unread");
	stall(a, slow);
	for (uint32_t i = 0; i <= 100; i++) {
		struct msghdr *message =
			letter_for(&letters[i], i < 100 ? slow.name : quick.name, i);

		assert_int_equal(verbatim_rds_submit_send(queue, a.fd, message, 0, i), 0);
	}
	expect_completion(100, sizeof(got));
	expect_no_completion();
	assert_int_equal(verbatim_rds_close(a.fd), 0);
	for (int i = 0; i < 5; i++)
		assert_int_equal(recv(slow.fd, NULL, 0, 0), 0);
	for (uint32_t i = 0; i < 100; i++) {
		assert_int_equal(verbatim_rds_recvfrom(slow.fd, &got, sizeof(got), 0, NULL, NULL),
				 sizeof(got));
		assert_int_equal(got, i);
		expect_completion(i, sizeof(got));
	}
}

/* Like the relief of a port, a cookie that no receive has room for keeps the socket readable. */
static void other_news_hides_no_message(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	struct letter in, out;
	long control[4];

	set_int(a.fd, SOL_SOCKET, SO_ZEROCOPY, 1);
	attach_control(letter_for(&out, b.name, 0), control, SOL_RDS, RDS_CMSG_ZCOPY_COOKIE,
		       &(uint32_t){ 7 }, sizeof(uint32_t));
	assert_int_equal(sendmsg(a.fd, &out.message, MSG_ZEROCOPY), sizeof(out.number));
	letter_for(&in, a.name, 0);
	for (unsigned i = 0; i < 3; i++)
		assert_int_equal(verbatim_rds_submit_recv(queue, a.fd, &in.message, 0, i), 0);
	for (unsigned i = 0; i < 3; i++) {
		send_text(b, a, "hi");
		expect_completion(i, 2);
	}
}

static void errors_complete_and_other_descriptors_are_refused(void **state)
{
	int unbound = verbatim_rds_socket(PF_INET_OFFLOAD, SOCK_DGRAM, 0);
	struct letter letter;
	struct msghdr *message = letter_for(&letter, name_at(HERE, 9), 0);

	assert_int_equal(verbatim_rds_submit_send(queue, unbound, message, 0, 7), 0);
	expect_completion(7, -ENOTCONN);
	assert_fails(verbatim_rds_socket(AF_INET, SOCK_DGRAM, 0), EAFNOSUPPORT);
	assert_fails(verbatim_rds_submit_send(queue, STDERR_FILENO, message, 0, 0), ENOTSOCK);
	assert_fails(verbatim_rds_sendmsg(-1, message, 0), EBADF);
	for (int i = 0; i < VERBATIM_RDS_QUEUE_DEPTH; i++)
		assert_int_equal(verbatim_rds_submit_recv(queue, unbound, message, 0, 0), 0);
	assert_fails(verbatim_rds_submit_recv(queue, unbound, message, 0, 0), EAGAIN);
}

#define QUEUE_TEST(test) cmocka_unit_test_setup_teardown(test, open_queue, close_queue)

int main(void)
{
	const struct CMUnitTest tests[] = {
		QUEUE_TEST(receives_are_filled_in_order),
		QUEUE_TEST(sends_to_a_stalled_port_wait_alone),
		QUEUE_TEST(other_news_hides_no_message),
		QUEUE_TEST(errors_complete_and_other_descriptors_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
