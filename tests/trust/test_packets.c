/*
 * Makes each kind of packet leave by the UDP link. It runs under valgrind, which fails it if one
 * byte that goes to the kernel was never set.
 */
#include "cm/ids.h"

#define HOST "192.0.2.1"
#define PORT 4420

/* With padding of each size, and in one packet and in several. */
static const uint32_t lengths[] = { 0, 1, 2, 3, 4001, 9001 };

static struct pair open_pair(enum ibv_qp_type type)
{
	struct setup setup = default_setup;

	setup.type = type;
	setup.buffer_size = 16384;
	setup.rnr_retry = 0;
	return pair_open(&setup, false);
}

static void carry(struct pair pair, enum ibv_wr_opcode opcode, uint32_t length, bool is_received)
{
	if (is_received)
		side_receive(pair.b, .wr_id = 1, SPAN(0, length + GRH_BYTES));
	side_post(pair.a, opcode, 2, SPAN(0, length));
	side_expect(pair.a, 2, IBV_WC_SUCCESS);
	if (is_received)
		side_expect(pair.b, 1, IBV_WC_SUCCESS);
}

static void requests_and_responses(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_XRC_SEND, IBV_QPT_UC,
						  IBV_QPT_UD };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		bool is_datagram = types[i] == IBV_QPT_UD;
		bool is_reliable = !is_datagram && types[i] != IBV_QPT_UC;
		struct pair pair = open_pair(types[i]);

		for (size_t j = 0; j < ARRAY_SIZE(lengths) - is_datagram; j++) {
			carry(pair, IBV_WR_SEND, lengths[j], true);
			carry(pair, IBV_WR_SEND_WITH_IMM, lengths[j], true);
			if (!is_datagram)
				carry(pair, IBV_WR_RDMA_WRITE_WITH_IMM, lengths[j], true);
			if (is_reliable)
				carry(pair, IBV_WR_RDMA_READ, lengths[j], false);
		}
		if (is_reliable) {
			carry(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, false);
			carry(pair, IBV_WR_ATOMIC_CMP_AND_SWP, 8, false);
		}
		pair_close(pair);
	}
}

static void refusals(void **state)
{
	struct pair pair = open_pair(IBV_QPT_RC);

	side_post(pair.a, IBV_WR_SEND, 1, SPAN(0, 1));
	side_expect(pair.a, 1, IBV_WC_RNR_RETRY_EXC_ERR);
	pair_close(pair);
	pair = open_pair(IBV_QPT_RC);
	side_post(pair.a, IBV_WR_RDMA_READ, 1, SPAN(0, 1), .rkey = 1);
	side_expect(pair.a, 1, IBV_WC_REM_ACCESS_ERR);
	pair_close(pair);
}

static void management(void **state)
{
	listen_on(RDMA_PS_TCP, HOST, PORT);
	listen_on(RDMA_PS_UDP, HOST, PORT);

	struct ends ends = establish(route_to(RDMA_PS_TCP, HOST, PORT));

	assert_ok(rdma_disconnect(ends.client));
	expect(server_channel, RDMA_CM_EVENT_DISCONNECTED);
	id_close(ends.server);
	expect(client_channel, RDMA_CM_EVENT_DISCONNECTED);
	id_close(ends.client);

	assert_ok(rdma_reject(request(route_to(RDMA_PS_TCP, HOST, PORT)).server, "x", 1));
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, 28);

	assert_ok(rdma_connect(route_to(RDMA_PS_UDP, HOST, PORT), without_qp()));
	assert_ok(rdma_accept(expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id,
			      without_qp()));
	expect(client_channel, RDMA_CM_EVENT_ESTABLISHED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_and_responses),
		cmocka_unit_test(refusals),
		scenario(management),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
