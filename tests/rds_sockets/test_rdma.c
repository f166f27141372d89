/* Linux's RDMA control messages, and MSG_ZEROCOPY. */
#include "rds_sockets/fixture.h"

#define SIZE (1 << 20)
#define TOKEN UINT64_C(0x1122334455667788)

static struct end initiator, target;
static uint8_t ours[SIZE], theirs[SIZE] __attribute__((aligned(8)));

static int open_ends(void **state)
{
	initiator = open_end(AF_RDS, HERE);
	target = open_end(AF_RDS, THERE);
	for (size_t i = 0; i < SIZE; i++) {
		ours[i] = i % 251;
		theirs[i] = i % 241;
	}
	return 0;
}

static ssize_t send_with(struct end from, struct end to, int flags, int type, const void *data,
			 size_t size)
{
	struct msghdr message = { &to.name, sizeof(to.name), &(struct iovec){ "note", 4 }, 1 };
	long control[16];

	attach_control(&message, control, SOL_RDS, type, data, size);
	return sendmsg(from.fd, &message, flags);
}

/* Receives, and expects a payload of @length and a control message. */
static void expect_control(int fd, int flags, ssize_t length, int type, void *data, size_t size)
{
	long control[8];
	struct msghdr message = { .msg_control = control, .msg_controllen = CMSG_SPACE(size) };

	assert_int_equal(recvmsg(fd, &message, flags | MSG_TRUNC), length);
	assert_non_null(control_of(&message, SOL_RDS, type));
	memcpy(data, control_of(&message, SOL_RDS, type), size);
}

static void expect_status(int status)
{
	struct rds_rdma_notify notice;

	await_events(initiator.fd, POLLIN);
	expect_control(initiator.fd, 0, 0, RDS_CMSG_RDMA_STATUS, &notice, sizeof(notice));
	assert_int_equal(notice.user_token, TOKEN);
	assert_int_equal(notice.status, status);
}

static uint64_t offer(void *memory, size_t length, uint64_t flags)
{
	uint64_t cookie = 0;
	struct rds_get_mr_args arguments = { { (uintptr_t)memory, length },
					     (uintptr_t)&cookie,
					     flags };

	assert_return_code(
		setsockopt(target.fd, SOL_RDS, RDS_GET_MR, &arguments, sizeof(arguments)), errno);
	return cookie;
}

static int withdraw(uint64_t cookie)
{
	return setsockopt(target.fd, SOL_RDS, RDS_FREE_MR, &(struct rds_free_mr_args){ cookie },
			  sizeof(struct rds_free_mr_args));
}

/* From or to the start of ours[], in two pieces. */
static void transfer(uint64_t cookie, uint64_t offset, size_t length, uint64_t flags)
{
	struct rds_iovec pieces[] = { { (uintptr_t)ours, length / 3 },
				      { (uintptr_t)ours + length / 3, length - length / 3 } };
	struct rds_rdma_args arguments = { cookie, { offset, length }, (uintptr_t)pieces, 2, flags,
					   TOKEN };

	assert_int_equal(
		send_with(initiator, target, 0, RDS_CMSG_RDMA_ARGS, &arguments, sizeof(arguments)),
		4);
}

static void a_write_lands_before_its_message(void **state)
{
	uint64_t cookie = offer(theirs, SIZE, 0);

	send_text(initiator, target, "before");
	transfer(cookie, 1, SIZE - 2, RDS_RDMA_READWRITE | RDS_RDMA_NOTIFY_ME);
	send_text(initiator, target, "after");
	expect_text(target.fd, "before");
	expect_text(target.fd, "note");
	assert_int_equal(memcmp(theirs + 1, ours, SIZE - 2), 0);
	assert_int_equal(theirs[0], 0);
	assert_int_equal(theirs[SIZE - 1], (SIZE - 1) % 241);
	expect_text(target.fd, "after");
	expect_status(RDS_RDMA_SUCCESS);
	assert_int_equal(events_of(initiator.fd), POLLOUT);
}

static void a_mapped_region_serves_one_read(void **state)
{
	struct rds_get_mr_args map = { { (uintptr_t)theirs + 5, 70000 }, 0, RDS_RDMA_USE_ONCE };
	uint64_t cookie;

	assert_int_equal(send_with(target, initiator, 0, RDS_CMSG_RDMA_MAP, &map, sizeof(map)), 4);
	expect_control(initiator.fd, 0, 4, RDS_CMSG_RDMA_DEST, &cookie, sizeof(cookie));
	transfer(cookie, 0, 70000, RDS_RDMA_FENCE | RDS_RDMA_NOTIFY_ME);
	expect_status(RDS_RDMA_SUCCESS);
	assert_int_equal(memcmp(ours, theirs + 5, 70000), 0);
	expect_text(target.fd, "note");
	transfer(cookie, 0, 8, RDS_RDMA_NOTIFY_ME);
	expect_status(RDS_RDMA_REMOTE_ERROR);
}

static void a_refused_transfer_touches_nothing(void **state)
{
	uint64_t cookie = offer(theirs, 100, 0), freed = offer(theirs, 100, 0);
	uint8_t *page = map_pages(1, PROT_READ | PROT_WRITE);
	uint64_t unmapped = offer(page, 100, 0), got;

	assert_int_equal(
		send_with(target, initiator, 0, RDS_CMSG_RDMA_DEST, &cookie, sizeof(cookie)), 4);
	expect_control(initiator.fd, 0, 4, RDS_CMSG_RDMA_DEST, &got, sizeof(got));
	assert_int_equal(got, cookie);
	assert_int_equal(withdraw(freed), 0);
	assert_refused(withdraw(freed) < 0, EINVAL, "no region with the key");
	mprotect(page, pages(1), PROT_NONE);

	set_int(initiator.fd, SOL_RDS, RDS_RECVERR, 1);
	transfer(cookie, 51, 50, RDS_RDMA_READWRITE);
	transfer(cookie, UINT64_MAX, 50, RDS_RDMA_READWRITE);
	transfer(freed, 0, 50, RDS_RDMA_READWRITE);
	transfer(unmapped, 0, 50, RDS_RDMA_READWRITE);
	for (int i = 0; i < 4; i++)
		expect_status(RDS_RDMA_REMOTE_ERROR);
	for (size_t i = 0; i < 200; i++)
		assert_int_equal(theirs[i], i);
	send_text(initiator, target, "the first to arrive");
	expect_text(target.fd, "the first to arrive");
}

static void bad_arguments_are_refused_at_once(void **state)
{
	struct rds_iovec piece = { (uintptr_t)ours, 100 };
	struct rds_rdma_args rdma = { 1, { 0, 99 }, (uintptr_t)&piece, 1 };
	struct rds_atomic_args atomic = { 1, (uintptr_t)theirs + 1 };
	struct rds_get_mr_args region = { { (uintptr_t)theirs, 0 } };

	assert_fails(send_with(initiator, target, 0, RDS_CMSG_RDMA_ARGS, &rdma, sizeof(rdma)),
		     EINVAL);
	assert_fails(send_with(initiator, target, 0, RDS_CMSG_RDMA_ARGS, &rdma, 8), EINVAL);
	piece.bytes = SIZE + 1;
	assert_fails(send_with(initiator, target, 0, RDS_CMSG_RDMA_ARGS, &rdma, sizeof(rdma)),
		     EMSGSIZE);
	piece = (struct rds_iovec){ 4096, 8 };
	assert_fails(send_with(initiator, target, 0, RDS_CMSG_RDMA_ARGS, &rdma, sizeof(rdma)),
		     EFAULT);
	assert_fails(send_with(initiator, target, 0, RDS_CMSG_ATOMIC_FADD, &atomic, sizeof(atomic)),
		     EFAULT);
	assert_fails(setsockopt(target.fd, SOL_RDS, RDS_GET_MR, &region, sizeof(region)), EINVAL);
	region.vec = piece;
	assert_fails(setsockopt(target.fd, SOL_RDS, RDS_GET_MR, &region, sizeof(region)), EFAULT);
	assert_fails(
		setsockopt(open_socket(AF_RDS, HERE), SOL_RDS, RDS_GET_MR, &region, sizeof(region)),
		ENOTCONN);
}

static void atomics_plain_and_masked(void **state)
{
	static const struct {
		int type;
		uint64_t operands[4], before, after;
	} cases[] = {
		{ RDS_CMSG_ATOMIC_FADD, { 2 }, 0xffffffff, 0x100000001 },
		{ RDS_CMSG_MASKED_ATOMIC_FADD,
		  { 0x100000002, 0x80000000 },
		  0xffffffff,
		  0x100000001 },
		{ RDS_CMSG_ATOMIC_CSWP, { 5, 9 }, 5, 9 },
		{ RDS_CMSG_ATOMIC_CSWP, { 6, 9 }, 5, 5 },
		{ RDS_CMSG_MASKED_ATOMIC_CSWP, { 0x0b, 0x77ff, 0x0f, 0xff00 }, 0x12ab, 0x77ab },
		{ RDS_CMSG_MASKED_ATOMIC_CSWP, { 0x0c, 0x77ff, 0x0f, 0xff00 }, 0x12ab, 0x12ab },
	};
	static uint64_t words[2], original;
	struct rds_atomic_args atomic = { offer(words, sizeof(words), 0), (uintptr_t)&original, 8,
					  .flags = RDS_RDMA_NOTIFY_ME, .user_token = TOKEN };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		words[1] = cases[i].before;
		memcpy(&atomic.m_cswp, cases[i].operands, sizeof(atomic.m_cswp));
		assert_int_equal(
			send_with(initiator, target, 0, cases[i].type, &atomic, sizeof(atomic)), 4);
		expect_status(RDS_RDMA_SUCCESS);
		assert_int_equal(original, cases[i].before);
		assert_int_equal(words[1], cases[i].after);
		expect_text(target.fd, "note");
	}
	atomic.remote_addr = 4;
	assert_int_equal(
		send_with(initiator, target, 0, RDS_CMSG_ATOMIC_FADD, &atomic, sizeof(atomic)), 4);
	expect_status(RDS_RDMA_REMOTE_ERROR);
}

/* The owner makes no call while its memory is read, and then dies. */
static void a_region_is_the_memory_of_one_process(void **state)
{
	struct rds_get_mr_args map = { { (uintptr_t)theirs, 100 } };
	uint64_t cookie;
	pid_t owner;

	if (!(owner = start_child())) {
		memset(theirs, 'c', 100);
		assert_int_equal(
			send_with(target, initiator, 0, RDS_CMSG_RDMA_MAP, &map, sizeof(map)), 4);
		for (;;)
			pause();
	}
	expect_control(initiator.fd, 0, 4, RDS_CMSG_RDMA_DEST, &cookie, sizeof(cookie));
	transfer(cookie, 0, 100, RDS_RDMA_NOTIFY_ME);
	expect_status(RDS_RDMA_SUCCESS);
	assert_int_equal(ours[99], 'c');
	kill_child(owner);
	transfer(cookie, 0, 100, RDS_RDMA_NOTIFY_ME);
	expect_status(RDS_RDMA_REMOTE_ERROR);
}

static void zerocopy_cookies_come_back(void **state)
{
	struct rds_zcopy_cookies cookies;
	pid_t child;

	assert_fails(send_with(initiator, target, MSG_ZEROCOPY, RDS_CMSG_ZCOPY_COOKIE,
			       &(uint32_t){ 1 }, 4),
		     EINVAL);
	set_int(initiator.fd, SOL_SOCKET, SO_ZEROCOPY, 1);
	assert_fails(send_to(initiator, target, "no cookie", 9, MSG_ZEROCOPY), EINVAL);
	for (uint32_t i = 0; i < 10; i++) {
		assert_int_equal(
			send_with(initiator, target, MSG_ZEROCOPY, RDS_CMSG_ZCOPY_COOKIE, &i, 4),
			4);
		expect_text(target.fd, "note");
	}
	await_events(initiator.fd, POLLIN);
	expect_control(initiator.fd, MSG_DONTWAIT, 0, RDS_CMSG_ZCOPY_COMPLETION, &cookies,
		       sizeof(cookies));
	assert_int_equal(cookies.num, RDS_MAX_ZCOOKIES);
	assert_int_equal(cookies.cookies[7], 7);

	/* The other two end no blocking receive, and ride on its message. */
	if (!(child = start_child())) {
		await_sleep(getppid());
		send_text(target, initiator, "answer");
		_exit(0);
	}
	expect_control(initiator.fd, 0, 6, RDS_CMSG_ZCOPY_COMPLETION, &cookies, sizeof(cookies));
	assert_int_equal(cookies.num, 2);
	assert_int_equal(cookies.cookies[1], 9);
	expect_exit(child);
	assert_int_equal(events_of(initiator.fd), POLLOUT);
}

#define RDMA_TEST(test) cmocka_unit_test_setup_teardown(test, open_ends, rds_close_all)

int main(void)
{
	const struct CMUnitTest tests[] = {
		RDMA_TEST(a_write_lands_before_its_message),
		RDMA_TEST(a_mapped_region_serves_one_read),
		RDMA_TEST(a_refused_transfer_touches_nothing),
		RDMA_TEST(bad_arguments_are_refused_at_once),
		RDMA_TEST(atomics_plain_and_masked),
		RDMA_TEST(a_region_is_the_memory_of_one_process),
		RDMA_TEST(zerocopy_cookies_come_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
