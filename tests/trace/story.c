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

static int bind_rds(const struct sockaddr_in *address)
{
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);

	assert_int_equal(bind(fd, (const struct sockaddr *)address, sizeof(*address)), 0);
	return fd;
}

static void send_rds(int fd, const void *message, size_t size, const struct sockaddr_in *to)
{
	assert_int_equal(sendto(fd, message, size, 0, (const struct sockaddr *)to, sizeof(*to)),
			 size);
}

static void rds(unsigned long port)
{
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };

	send_rds(bind_rds(&address), "hello", 5, &address);
	say_ready();
	pause();
}

/* Host 1 or 2 of tests/net/in-network. The first asks, and the second answers. */
static void rds_between(unsigned long host)
{
	const uint32_t network = 0xc0000200;
	struct sockaddr_in own = { AF_INET, htons(4000), { htonl(network + host) } };
	struct sockaddr_in peer = { AF_INET, htons(4000), { htonl(network + 3 - host) } };
	int fd = bind_rds(&own);

	say_ready();
	for (int round = 0; round < 10; round++) {
		int sent[1500] = { round, [1499] = round }, received[1500];

		if (host == 1)
			send_rds(fd, sent, sizeof(sent), &peer);
		assert_int_equal(recv(fd, received, sizeof(received), 0), sizeof(sent));
		assert_memory_equal(received, sent, sizeof(sent));
		if (host == 2)
			send_rds(fd, sent, sizeof(sent), &peer);
	}
}

/* Long enough for runs. */
static void ping_pong(unsigned long messages)
{
	struct pair pair = open_client_and_server(&default_setup);

	while (messages--)
		exchange(pair.a, pair.b, 8);
	pair_close(pair);
}

int main(int argc, char **argv)
{
	static const struct story {
		const char *name;
		void (*tell)(unsigned long number);
	} stories[] = {
		{ "mishaps", mishaps },
		{ "stream", stream },
		{ "killed", killed },
		{ "endless", endless },
		{ "stuck", stuck },
		{ "crowd", crowd },
		{ "rds", rds },
		{ "rds-between", rds_between },
		{ "ping-pong", ping_pong },
	};

	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(stories); i++) {
		if (!strcmp(argv[1], stories[i].name)) {
			stories[i].tell(strtoul(argv[2] ?: "0", NULL, 10));
			return EXIT_SUCCESS;
		}
	}
	return EXIT_FAILURE;
}
