/* The tests that need root: to be another user, and to hold up the kernel's own page faults. */
#include "link/harness.h"

#include "nic/aperture.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#define NOBODY 65534

static void need_root(const char *purpose)
{
	if (geteuid() == 0)
		return;
	print_message("SKIPPED: this needs root, %s.\n", purpose);
	skip();
}

static socklen_t abstract_address(struct sockaddr_un *address, const char *name)
{
	*address = (struct sockaddr_un){ AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "%s", name);
}

static int claim_block(unsigned block)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
	struct sockaddr_un address;
	char name[sizeof(address.sun_path) - 1];

	snprintf(name, sizeof(name), "verbatim/0/%s/qp/%03x/%x.1", getenv("VERBATIM_FABRIC"), block,
		 block << QPN_BLOCK_SHIFT);
	assert_int_equal(bind(fd, (struct sockaddr *)&address, abstract_address(&address, name)),
			 0);
	assert_int_equal(listen(fd, 16), 0);
	return fd;
}

/* How many of the test's sockets it connected to. Each must hang up without a word. */
static unsigned knock_on_every_door(void)
{
	FILE *sockets = fopen("/proc/net/unix", "re");
	unsigned doors = 0;
	char line[256];

	while (fgets(line, sizeof(line), sockets)) {
		char *name = strstr(line, "@verbatim/0/");
		struct sockaddr_un address;

		if (!name || !strstr(line, " 00010000 ") || strstr(name, ".1\n"))
			continue;

		int fd = socket(AF_UNIX, SOCK_STREAM, 0);

		*strchr(name, '\n') = '\0';
		assert_int_equal(connect(fd, (struct sockaddr *)&address,
					 abstract_address(&address, name + 1)),
				 0);
		assert_true(is_readable(fd, FIXTURE_PATIENCE_SECONDS * 1000));
		assert_int_equal(read(fd, line, 1), 0);
		close(fd);
		doors++;
	}
	fclose(sockets);
	return doors;
}

static _Noreturn void be_another_user(void)
{
	static int claims[QPN_BLOCKS];
	const rlim_t enough = QPN_BLOCKS + 64;
	unsigned visits = 0;
	char byte;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ enough, enough }), 0);
	assert_int_equal(setresuid(NOBODY, NOBODY, NOBODY), 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (unsigned block = 0; block < QPN_BLOCKS; block++)
		claims[block] = claim_block(block);
	board->is_ready = true;
	wait_until(board->should_stop);

	for (unsigned block = 0; block < QPN_BLOCKS; block++) {
		for (int fd; (fd = accept(claims[block], NULL, NULL)) >= 0; close(fd), visits++)
			assert_int_equal(read(fd, &byte, 1), 0);
	}
	/* The names were the right ones, or nobody would have come to see whose they are. */
	assert_true(visits >= 2);
	/* Each of the two processes has one for its peers, and one for `verbatim inject`. */
	assert_int_equal(knock_on_every_door(), 4);
	_exit(0);
}

static void another_user_neither_joins_nor_keeps_us_out(void **state)
{
	int status;

	need_root("to run a process as another user");
	/* All the sockets that this test sees are its own. */
	if (unshare(CLONE_NEWNET) != 0) {
		print_message("SKIPPED: this user may not create network namespaces.\n");
		skip();
	}

	pid_t other = fork();

	if (!other)
		be_another_user();
	wait_until(board->is_ready);

	struct pair pair = pair_open(&default_setup, true);

	introduce(pair);
	board->should_stop = true;
	assert_int_equal(waitpid(other, &status, 0), other);
	assert_int_equal(status, 0);
	introduce(pair);
	pair_close(pair);
}

/* Whoever touches the memory waits until the descriptor is closed. */
static int hold_pages(void *memory, size_t length)
{
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
	struct uffdio_register range = { { (uintptr_t)memory, length },
					 UFFDIO_REGISTER_MODE_MISSING };

	assert_true(fd >= 0);
	assert_int_equal(ioctl(fd, UFFDIO_API, &(struct uffdio_api){ UFFD_API }), 0);
	assert_int_equal(ioctl(fd, UFFDIO_REGISTER, &range), 0);
	return fd;
}

/* Two QPs in a child, so on one channel, and their peers here, whose memory is paged on demand. */
static struct side *second_sender;

static void open_second_sender(struct side *side, void *endpoint)
{
	second_sender = side_open(&side->setup);
	side_connect_to(second_sender, endpoint);
	*(struct endpoint *)endpoint = second_sender->self;
}

static void write_by_second_sender(struct side *side, void *unused)
{
	side_fill(second_sender, 0, side->setup.buffer_size, 2);
	side_post(second_sender, IBV_WR_RDMA_WRITE, SPAN(0, side->setup.buffer_size));
	side_expect(second_sender, 0, IBV_WC_SUCCESS);
}

static void expect_others_to_pass_a_stalled_qp(unsigned other_access)
{
	const uint32_t length = default_setup.buffer_size;
	struct side *sender = side_fork(&default_setup);
	struct side *stalled = side_open(SETUP(setup.mr_access |= IBV_ACCESS_ON_DEMAND));
	struct side *other = side_open(SETUP(setup.mr_access |= other_access));
	struct endpoint endpoint = other->self;
	int holder = hold_pages(stalled->buffer, length);

	side_connect(sender, stalled);
	side_run(sender, open_second_sender, &endpoint, sizeof(endpoint));
	side_connect_to(other, &endpoint);

	side_fill(sender, 0, length, 1);
	side_post(sender, IBV_WR_RDMA_WRITE, SPAN(0, length));
	assert_true(is_readable(holder, FIXTURE_PATIENCE_SECONDS * 1000));
	side_run(sender, write_by_second_sender, NULL, 0);
	side_expect_pattern(other, 0, length, 2);
	assert_no_completion(sender);

	close(holder);
	side_expect(sender, 0, IBV_WC_SUCCESS);
	side_expect_pattern(stalled, 0, length, 1);
	side_close(other);
	pair_close((struct pair){ stalled, sender });
}

static void a_qp_stalled_on_a_page_blocks_no_other(void **state)
{
	need_root("for a userfaultfd that holds up the kernel");
	expect_others_to_pass_a_stalled_qp(0);
}

static void a_qp_stalled_on_a_page_blocks_no_other_page(void **state)
{
	need_root("for a userfaultfd that holds up the kernel");
	expect_others_to_pass_a_stalled_qp(IBV_ACCESS_ON_DEMAND);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(another_user_neither_joins_nor_keeps_us_out),
		link_test(a_qp_stalled_on_a_page_blocks_no_other),
		link_test(a_qp_stalled_on_a_page_blocks_no_other_page),
	};

	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
