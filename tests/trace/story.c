/* trace-story STORY [NUMBER]: an unmodified program with something to trace or to look at. */
#include "verbs/suite.h"

#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

static struct pair open_client_and_server(const struct setup *setup)
{
	struct pair pair;

	program_invocation_short_name = "server";
	pair.b = side_fork(setup);
	program_invocation_short_name = "client";
	pair.a = side_open(setup);
	side_connect(pair.a, pair.b);
	return pair;
}

static void say_ready(void)
{
	puts("ready");
	fflush(stdout);
}

/* The second SEND has three packets, of which a rule may drop one. */
static void mishaps(unsigned long unused)
{
	struct pair pair = open_client_and_server(SETUP(setup.psn = 100, setup.timeout = 10));
	size_t size = pair.b->setup.buffer_size;

	exchange(pair.a, pair.b, 64);
	exchange(pair.a, pair.b, 3072);
	side_post(pair.a, IBV_WR_RDMA_READ, 6, SPAN(0, 1024));
	side_expect(pair.a, 6, IBV_WC_SUCCESS);
	side_post(pair.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 128), .remote_offset = size - 64);
	side_expect(pair.a, 7, IBV_WC_REM_ACCESS_ERR);
	side_set_state(pair.a, IBV_QPS_RESET);
	assert_int_equal(side_try_post(pair.a, (struct work){ IBV_WR_SEND }), EINVAL);
	pair_close(pair);
}

/* The nth message has the wr_ids n and 2^64 - 1 - 7n, and a length that changes now and then. */
static struct pair send_numbered(unsigned long messages)
{
	struct pair pair = pair_open(&default_setup, false);

	for (uint64_t n = 0; n < messages; n++) {
		side_receive(pair.b, .wr_id = UINT64_MAX - 7 * n, SPAN(0, 64));
		side_post(pair.a, IBV_WR_SEND, n, SPAN(0, 8 + n / 1000 % 2));
		side_expect(pair.b, UINT64_MAX - 7 * n, IBV_WC_SUCCESS);
		side_expect(pair.a, n, IBV_WC_SUCCESS);
	}
	return pair;
}

static void stream(unsigned long messages)
{
	pair_close(send_numbered(messages));
}

static void killed(unsigned long messages)
{
	send_numbered(messages);
	raise(SIGKILL);
}

static void endless(unsigned long unused)
{
	struct pair pair = open_client_and_server(&default_setup);

	for (say_ready();; usleep(200))
		exchange(pair.a, pair.b, 1000);
}

/* The client has three SENDs for which the server has no receive, and five receives of its own. */
static void stuck(unsigned long unused)
{
	struct pair pair = open_client_and_server(SETUP(setup.min_rnr_timer = 26));

	for (int i = 0; i < 5; i++)
		side_receive(pair.a, SPAN(0, 8));
	for (int i = 0; i < 3; i++)
		side_post(pair.a, IBV_WR_SEND, i, SPAN(0, 8));
	say_ready();
	pause();
}

static void crowd(unsigned long qps)
{
	struct side *side = side_open(&default_setup);
	struct ibv_qp_init_attr attr = { NULL, side->cq, side->cq, .qp_type = IBV_QPT_RC };

	for (unsigned long i = 1; i < qps; i++)
		assert_non_null(ibv_create_qp(side->pd, &attr));
	say_ready();
	pause();
}

static void rds(unsigned long port)
{
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);

	assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(sendto(fd, "hello", 5, 0, (struct sockaddr *)&address, sizeof(address)),
			 5);
	say_ready();
	pause();
}

int main(int argc, char **argv)
{
	static const struct story {
		const char *name;
		void (*tell)(unsigned long number);
	} stories[] = {
		{ "mishaps", mishaps }, { "stream", stream }, { "killed", killed },
		{ "endless", endless }, { "stuck", stuck },   { "crowd", crowd },
		{ "rds", rds },
	};

	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(stories); i++) {
		if (!strcmp(argv[1], stories[i].name)) {
			stories[i].tell(strtoul(argv[2] ?: "0", NULL, 10));
			return EXIT_SUCCESS;
		}
	}
	return EXIT_FAILURE;
}
