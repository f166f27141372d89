/* A connection's last messages and its DREQ come by different flows, and so to different sockets.
 */
#include "cm/ids.h"

#define FAR_ADDRESS "192.0.2.2"
#define PORT 7471
/* Enough for their flow to get a socket of its own. */
#define EARLY_MESSAGES 2000
#define LAST_MESSAGES 200

static void listen_afar(struct side *side, void *unused)
{
	assert_ok(channels_open(NULL));
	listen_on(RDMA_PS_TCP, FAR_ADDRESS, PORT);
}

static void accept_afar(struct side *side, void *unused)
{
	struct rdma_cm_id *id = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id;

	assert_ok(rdma_accept(id, without_qp()));
	expect(server_channel, RDMA_CM_EVENT_ESTABLISHED);
	for (int i = 0; i < LAST_MESSAGES; i++)
		side_receive(side, SPAN(0, 8));
}

/* It stops its QP as soon as it hears, as rdma_disconnect() would. */
static void receive_until_disconnected(struct side *side, void *unused)
{
	unsigned received = 0;
	struct ibv_wc wc;

	while (!is_readable(server_channel->fd, 0))
		received += side_poll(side, &wc);
	assert_ok(ibv_modify_qp(side->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				IBV_QP_STATE));
	expect(server_channel, RDMA_CM_EVENT_DISCONNECTED);
	for (; received < LAST_MESSAGES; received++)
		assert_int_equal(side_wait(side).status, IBV_WC_SUCCESS);
	assert_ok(channels_close(NULL));
}

static void a_dreq_does_not_overtake_the_last_messages(void **state)
{
	struct setup setup = default_setup;

	/* UC, so that each leaves at once and in a datagram of its own. */
	setup.cap.max_recv_wr = LAST_MESSAGES;
	setup.type = IBV_QPT_UC;

	struct pair pair = pair_open(&setup, true);

	side_run(pair.b, listen_afar, NULL, 0);
	assert_ok(channels_open(NULL));

	struct rdma_cm_id *client = route_to(RDMA_PS_TCP, FAR_ADDRESS, PORT);

	side_start(pair.b, accept_afar, NULL, 0);
	assert_ok(rdma_connect(client, without_qp()));
	expect(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_ok(rdma_establish(client));
	side_finish(pair.b, NULL, 0);
	for (int i = 0; i < EARLY_MESSAGES; i++) {
		side_post(pair.a, IBV_WR_RDMA_WRITE, SPAN(0, 8));
		assert_int_equal(side_wait(pair.a).status, IBV_WC_SUCCESS);
		side_get(pair.b, 0, 8);
	}

	side_start(pair.b, receive_until_disconnected, NULL, 0);
	side_stop(pair.b);
	for (int i = 0; i < LAST_MESSAGES; i++) {
		side_post(pair.a, IBV_WR_SEND, SPAN(0, 8));
		assert_int_equal(side_wait(pair.a).status, IBV_WC_SUCCESS);
	}
	assert_ok(rdma_disconnect(client));
	side_continue(pair.b);
	side_finish(pair.b, NULL, 0);
	assert_ok(channels_close(NULL));
	pair_close(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		a_dreq_does_not_overtake_the_last_messages) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
