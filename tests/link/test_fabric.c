/* QP numbers, and who can reach them. */
#include "link/harness.h"

#include "nic/aperture.h"

#include <linux/capability.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define SERVE "--serve"

static struct ibv_qp *create_bare_qp(const struct side *side)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = side->cq,
		.recv_cq = side->cq,
		.cap = { 1, 1, 1, 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(side->pd, &attr);

	assert_non_null(qp);
	return qp;
}

static void qps_of_every_block_can_be_reached(void **state)
{
	static struct ibv_qp *fillers[QPN_BLOCK_SIZE];
	struct pair first = pair_open(&default_setup, true);

	introduce(first);
	for (size_t i = 0; i < ARRAY_SIZE(fillers); i++)
		fillers[i] = create_bare_qp(first.a);

	struct side *later = side_open(&default_setup);

	assert_int_not_equal(later->self.qpn >> QPN_BLOCK_SHIFT,
			     first.a->self.qpn >> QPN_BLOCK_SHIFT);
	side_set_state(first.b, IBV_QPS_RESET);
	side_connect(later, first.b);
	introduce((struct pair){ later, first.b });
	side_fill(first.b, 0, 5000, 1);
	side_post(first.b, IBV_WR_RDMA_WRITE, SPAN(0, 5000));
	side_expect(first.b, 0, IBV_WC_SUCCESS);
	side_expect_pattern(later, 0, 5000, 1);

	for (size_t i = 0; i < ARRAY_SIZE(fillers); i++)
		assert_int_equal(ibv_destroy_qp(fillers[i]), 0);
	side_close(later);
	pair_close(first);
}

static void a_number_rests_before_it_is_used_again(void **state)
{
	struct side *side = side_open(&default_setup);
	size_t *freed_at = calloc(QPN_MASK + 1, sizeof(*freed_at));

	for (size_t turn = 1; turn < 3 * (size_t)QPN_BLOCK_SIZE; turn++) {
		struct ibv_qp *qp = create_bare_qp(side);

		assert_int_not_equal(qp->qp_num, side->self.qpn);
		assert_true(!freed_at[qp->qp_num] ||
			    turn - freed_at[qp->qp_num] >= QPN_BLOCK_SIZE / 2);
		freed_at[qp->qp_num] = turn;
		assert_int_equal(ibv_destroy_qp(qp), 0);
	}
	free(freed_at);
	side_close(side);
}

static void swap_endpoints_and_connect(struct side *side, int socket)
{
	struct endpoint peer;

	assert_int_equal(write(socket, &side->self, sizeof(peer)), sizeof(peer));
	assert_int_equal(read(socket, &peer, sizeof(peer)), sizeof(peer));
	side_connect_to(side, &peer);
	assert_int_equal(write(socket, "", 1), 1);
	assert_int_equal(read(socket, &peer, 1), 1);
}

static int serve(void)
{
	swap_endpoints_and_connect(side_open(&default_setup), STDIN_FILENO);
	return getchar() != EOF;
}

static enum ibv_wc_status write_to_program_on(const char *fabric)
{
	struct side *side = side_open(SETUP(setup = impatient(setup)));
	int sockets[2], status;

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);

	pid_t pid = fork();

	if (!pid) {
		dup2(sockets[1], STDIN_FILENO);
		setenv("VERBATIM_FABRIC", fabric, true);
		_exit(execl("/proc/self/exe", "server", SERVE, NULL));
	}
	close(sockets[1]);
	swap_endpoints_and_connect(side, sockets[0]);
	side_post(side, IBV_WR_RDMA_WRITE, SPAN(0, 8));

	struct ibv_wc wc = side_wait(side);

	close(sockets[0]);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
	side_close(side);
	return wc.status;
}

static void fabrics_do_not_see_each_other(void **state)
{
	assert_int_equal(write_to_program_on(getenv("VERBATIM_FABRIC")), IBV_WC_SUCCESS);
	capture_begin();

	enum ibv_wc_status status = write_to_program_on("private");

	assert_contains(capture_end(), "one on the fabric '");
	assert_int_not_equal(status, IBV_WC_SUCCESS);
}

#define DESCRIPTOR_LIMIT 128

/* Root's capabilities lift the limit, and are the thread's own. */
static void drop_capabilities(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	assert_int_equal(syscall(SYS_capset, &header, none), 0);
}

/* Returns the socket that they wait in. */
static int fill_with_descriptors(void)
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(int))];
	} rights = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ "", 1 }, 1, &rights, sizeof(rights) };
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	*(int *)CMSG_DATA(&rights.header) = STDERR_FILENO;
	for (int i = 0; i < DESCRIPTOR_LIMIT + 8; i++)
		assert_int_equal(sendmsg(ends[0], &message, 0), 1);
	close(ends[0]);
	return ends[1];
}

static void meet_under_a_low_limit(void)
{
	struct setup setup = impatient(default_setup);
	struct pair pair;
	int full;

	drop_capabilities();
	pair = (struct pair){ side_fork(&setup), side_open(&setup) };
	full = fill_with_descriptors();
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT });
	side_connect(pair.a, pair.b);
	side_receive(pair.a, .wr_id = 1, SPAN(0, 8));
	side_post(pair.b, IBV_WR_SEND, 2, SPAN(0, 8));
	pause_for(20 * MILLISECOND); /* for its retries to run out in, if they are going to */
	assert_no_completion(pair.b);
	close(full);
	side_expect(pair.b, 2, IBV_WC_SUCCESS);
	side_expect(pair.a, 1, IBV_WC_SUCCESS);
	pair_close(pair);
}

/* As when many processes of an ordinary user all meet at once. */
static void processes_meet_though_too_many_descriptors_are_in_flight(void **state)
{
	pid_t child = fork();
	int status;

	if (!child) {
		setenv("CMOCKA_TEST_ABORT", "1", true);
		meet_under_a_low_limit();
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(qps_of_every_block_can_be_reached),
		link_test(a_number_rests_before_it_is_used_again),
		link_test(processes_meet_though_too_many_descriptors_are_in_flight),
		link_test(fabrics_do_not_see_each_other),
	};

	if (argc > 1 && !strcmp(argv[1], SERVE))
		return serve();
	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
