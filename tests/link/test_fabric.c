/* QP numbers, and who can reach them. */
#include "link/harness.h"

#include "nic/aperture.h"

#include <stdio.h>
#include <sys/socket.h>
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

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(qps_of_every_block_can_be_reached),
		link_test(a_number_rests_before_it_is_used_again),
		link_test(fabrics_do_not_see_each_other),
	};

	if (argc > 1 && !strcmp(argv[1], SERVE))
		return serve();
	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
