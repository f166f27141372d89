/* Handshakes within one process. Runs on each link layer and GID layout. */
#include "cm/ids.h"

#include <infiniband/ib.h>
#include <rdma/rdma_verbs.h>
#include <stdlib.h>

#define PORT 7174
#define NO_LISTENER 8
#define STALE 10
#define CONSUMER 28

static struct rdma_cm_id *client_of_new_listener(void)
{
	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	return route_to(RDMA_PS_TCP, "127.0.0.1", PORT);
}

static void assert_padded(const struct event *event, const void *data, size_t length, size_t size)
{
	uint8_t expected[256] = { 0 };

	memcpy(expected, data, length);
	assert_int_equal(event->is.param.conn.private_data_len, size);
	assert_memory_equal(event->data, expected, size);
}

static void a_connection_carries_data_and_ends(void **state)
{
	struct ends ends = establish(client_of_new_listener());

	assert_data_flows(ends);
	post_receive(ends.client);
	assert_ok(rdma_disconnect(ends.client));
	assert_int_equal(await_completion(ends.client->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
	expect(server_channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_false(is_readable(client_channel->fd, 0));
	assert_ok(rdma_disconnect(ends.server));
	expect(client_channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_ok(rdma_disconnect(ends.client));
	expect(client_channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	expect(server_channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

static void destroying_an_id_disconnects_it(void **state)
{
	id_close(establish(client_of_new_listener()).server);
	expect(client_channel, RDMA_CM_EVENT_DISCONNECTED);
}

static void parameters_reach_the_events_and_the_qps(void **state)
{
	struct rdma_conn_param asked = { .responder_resources = 2,
					 .initiator_depth = 3,
					 .retry_count = 4,
					 .rnr_retry_count = 5 };
	struct rdma_conn_param granted = { .responder_resources = 3,
					   .initiator_depth = 1,
					   .rnr_retry_count = 200 };
	struct rdma_cm_id *client = id_open(client_channel, RDMA_PS_TCP), *server;
	struct ibv_qp_attr near, far;
	struct event event;

	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	id_set(client, RDMA_OPTION_ID_ACK_TIMEOUT, 12);
	id_set(client, RDMA_OPTION_ID_TOS, 0x68);
	resolve(client, NULL, address("127.0.0.1", PORT));
	give_qp(client);
	assert_ok(rdma_connect(client, &asked));
	event = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_int_equal(event.is.param.conn.responder_resources, 3);
	assert_int_equal(event.is.param.conn.initiator_depth, 2);
	assert_int_equal(event.is.param.conn.qp_num, client->qp->qp_num);
	server = event.is.id;
	give_qp(server);
	assert_ok(rdma_accept(server, &granted));
	expect(client_channel, RDMA_CM_EVENT_ESTABLISHED);

	near = qp_attributes(client);
	far = qp_attributes(server);
	assert_true(near.qp_state == IBV_QPS_RTS && far.qp_state == IBV_QPS_RTS);
	assert_true(near.sq_psn == far.rq_psn && far.sq_psn == near.rq_psn);
	assert_true(near.max_rd_atomic == 3 && near.max_dest_rd_atomic == 1);
	assert_true(far.max_rd_atomic == 1 && far.max_dest_rd_atomic == 3);
	assert_true(near.retry_cnt == 4 && far.retry_cnt == 4);
	assert_true(near.rnr_retry == 7 && far.rnr_retry == 5);
	assert_true(near.timeout == 12 && far.timeout == (far.ah_attr.is_global ? 15 : 17));
	assert_true(far.qp_access_flags & IBV_ACCESS_REMOTE_READ);
	assert_int_equal(near.ah_attr.grh.traffic_class, near.ah_attr.is_global ? 0x68 : 0);
	assert_int_equal(far.ah_attr.grh.traffic_class, near.ah_attr.grh.traffic_class);
	assert_int_equal(server->route.num_paths, 1);
	assert_int_equal(server->route.path_rec->mtu, far.path_mtu);
}

static void private_data_is_limited_and_padded(void **state)
{
	struct rdma_cm_id *client = client_of_new_listener(), *server;
	struct rdma_conn_param parameters = *without_qp();
	struct event event;
	uint8_t data[255];

	fill_pattern(data, sizeof(data), 1);
	parameters.private_data = data;
	parameters.private_data_len = 57;
	assert_refused(rdma_connect(client, &parameters), EINVAL, "room for 56");
	parameters.private_data_len = 56;
	assert_ok(rdma_connect(client, &parameters));
	event = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_padded(&event, data, 56, 56);

	server = event.is.id;
	parameters.qp_num = without_qp()->qp_num;
	parameters.private_data_len = 197;
	assert_refused(rdma_accept(server, &parameters), EINVAL, "room for 196");
	assert_refused(rdma_reject(server, data, 149), EINVAL, "room for 148");
	parameters.private_data_len = 5;
	assert_ok(rdma_accept(server, &parameters));
	event = expect(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_padded(&event, data, 5, 196);
}

static void reject_codes_tell_the_stack_from_the_program(void **state)
{
	struct rdma_cm_id *client = route_to(RDMA_PS_TCP, "127.0.0.1", PORT);
	struct event event;

	capture_begin();
	assert_ok(rdma_connect(client, without_qp()));
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, NO_LISTENER);
	assert_contains(capture_end(), "rdma_connect(127.0.0.1:7174): REJECTED, status 8: nothing");
	assert_refused(rdma_connect(client, without_qp()), EINVAL, "serves only that one");

	client = client_of_new_listener();
	assert_ok(rdma_reject(request(client).server, "no thanks", 9));
	event = expect_status(client_channel, RDMA_CM_EVENT_REJECTED, CONSUMER);
	assert_padded(&event, "no thanks", 9, 148);
	assert_int_equal(qp_attributes(client).qp_state, IBV_QPS_ERR);
}

static void a_bound_id_is_no_listener(void **state)
{
	assert_ok(rdma_bind_addr(id_open(server_channel, RDMA_PS_TCP), address("0.0.0.0", PORT)));
	assert_ok(rdma_connect(route_to(RDMA_PS_TCP, "127.0.0.1", PORT), without_qp()));
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, NO_LISTENER);
}

static void a_client_may_reject_the_reply(void **state)
{
	struct rdma_cm_id *client = client_of_new_listener();

	assert_ok(rdma_connect(client, without_qp()));
	assert_ok(rdma_accept(expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id,
			      without_qp()));
	expect(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_ok(rdma_reject(client, NULL, 0));
	expect_status(server_channel, RDMA_CM_EVENT_REJECTED, CONSUMER);
}

static void a_request_that_was_given_up_cannot_be_accepted(void **state)
{
	struct ends ends = request(client_of_new_listener());

	id_close(ends.client);
	/* Messages keep their order, so this one proves that the REJ has arrived. */
	request(route_to(RDMA_PS_TCP, "127.0.0.1", PORT));
	assert_refused(rdma_accept(ends.server, NULL), EINVAL, "the peer has given up");
}

static void a_qp_number_serves_one_connection(void **state)
{
	struct ends ends = establish(client_of_new_listener());
	struct rdma_conn_param same = { .qp_num = ends.client->qp->qp_num };

	assert_ok(rdma_connect(route_to(RDMA_PS_TCP, "127.0.0.1", PORT), &same));
	expect(client_channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, STALE);
}

static void drive_qp(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		struct ibv_qp_attr attributes = { .qp_state = next };
		int mask;

		assert_ok(rdma_init_qp_attr(id, &attributes, &mask));
		assert_ok(ibv_modify_qp(qp, &attributes, mask));
	}
}

static void an_external_qp_and_data_before_the_rtu(void **state)
{
	struct rdma_cm_id *client = client_of_new_listener();
	struct ibv_ece ece = { .vendor_id = 0x123456, .options = 0x789abcde }, heard;
	struct ends ends = { client };
	struct ibv_qp *qp;

	/* librdmacm takes a QP for the program's own while the ID does not point at it. */
	give_qp(client);
	qp = client->qp;
	client->qp = NULL;
	assert_ok(rdma_set_local_ece(client, &ece));
	assert_ok(rdma_connect(client, &(struct rdma_conn_param){ .qp_num = qp->qp_num }));
	ends.server = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id;
	assert_ok(rdma_get_remote_ece(ends.server, &heard));
	assert_true(heard.vendor_id == ece.vendor_id && heard.options == ece.options);
	give_qp(ends.server);
	assert_ok(rdma_accept(ends.server, NULL));
	expect(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	drive_qp(client, qp);
	client->qp = qp;
	assert_data_flows(ends);

	assert_false(is_readable(server_channel->fd, 0));
	assert_ok(rdma_notify(ends.server, IBV_EVENT_COMM_EST));
	expect(server_channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_refused(rdma_notify(ends.server, IBV_EVENT_COMM_EST), EISCONN,
		       "established already");
	client->qp = NULL;
	assert_ok(rdma_establish(client));
	client->qp = qp;
}

static struct rdma_cm_id *endpoint_of_type(enum ibv_qp_type type, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags,
				       .ai_qp_type = type,
				       .ai_port_space = RDMA_PS_IB };
	struct rdma_addrinfo *found;
	struct rdma_cm_id *id;

	assert_ok(rdma_getaddrinfo("127.0.0.1", "7174", &hints, &found));
	assert_ok(rdma_create_ep(&id, found, NULL, NULL));
	rdma_freeaddrinfo(found);
	assert_ok(rdma_migrate_id(id, flags & RAI_PASSIVE ? server_channel : client_channel));
	if (flags & RAI_PASSIVE)
		assert_ok(rdma_listen(id, 0));
	return id_adopt(id);
}

static void uc_connects_to_uc_alone(void **state)
{
	endpoint_of_type(IBV_QPT_UC, RAI_PASSIVE);
	assert_data_flows(establish(endpoint_of_type(IBV_QPT_UC, 0)));
	assert_ok(rdma_connect(endpoint_of_type(IBV_QPT_RC, 0), without_qp()));
	expect_status(client_channel, RDMA_CM_EVENT_REJECTED, CONSUMER);
}

static void xrc_sends_to_a_shared_queue(void **state)
{
	struct ibv_qp_init_attr sender = { .qp_type = IBV_QPT_XRC_SEND, .cap = { 1, 0, 1 } };
	struct ibv_qp_init_attr receiver = { .qp_type = IBV_QPT_XRC_RECV };
	struct ibv_srq_init_attr queue = { .attr = { 1, 1 } };
	struct ibv_send_wr send = { 0 };
	struct rdma_cm_id *client, *server;

	endpoint_of_type(IBV_QPT_XRC_RECV, RAI_PASSIVE);
	client = endpoint_of_type(IBV_QPT_XRC_SEND, 0);
	assert_ok(rdma_create_qp(client, NULL, &sender));
	assert_ok(rdma_connect(client, NULL));
	server = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id;
	assert_ok(rdma_create_srq(server, NULL, &queue));
	assert_ok(rdma_create_qp(server, NULL, &receiver));
	assert_ok(rdma_accept(server, NULL));
	expect(client_channel, RDMA_CM_EVENT_ESTABLISHED);

	give_buffer(client);
	give_buffer(server);
	post_receive(server);
	assert_ok(ibv_get_srq_num(server->srq, &send.qp_type.xrc.remote_srqn));
	send_text(client, "ping", send);
	assert_int_equal(await_completion(server->recv_cq).status, IBV_WC_SUCCESS);
	assert_string_equal(region_of(server)->addr, "ping");
}

static void gids_serve_as_addresses(void **state)
{
	struct rdma_cm_id *listener = id_open(server_channel, RDMA_PS_TCP);
	struct rdma_cm_id *client = id_open(client_channel, RDMA_PS_TCP);
	struct rdma_cm_id *by_ip = route_to(RDMA_PS_TCP, "127.0.0.1", 1);
	struct sockaddr_ib gid = {
		.sib_family = AF_IB,
		.sib_pkey = 0xffff,
		.sib_sid = htobe64(RDMA_IB_IP_PS_TCP | PORT),
		.sib_sid_mask = UINT64_MAX,
	};
	struct ends ends;

	memcpy(&gid.sib_addr, &by_ip->route.addr.addr.ibaddr.sgid, sizeof(gid.sib_addr));
	assert_ok(rdma_bind_addr(listener, (struct sockaddr *)&gid));
	assert_ok(rdma_listen(listener, 0));
	resolve(client, NULL, (struct sockaddr *)&gid);
	ends = establish(client);
	assert_memory_equal(rdma_get_local_addr(ends.server), &gid, sizeof(gid));
	assert_data_flows(ends);
}

static void a_program_may_choose_the_path(void **state)
{
	struct ibv_path_data data = { .flags = IBV_PATH_FLAG_PRIMARY, .path.mtu = IBV_MTU_512 };
	struct rdma_cm_id *client = id_open(client_channel, RDMA_PS_TCP);

	listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	assert_ok(rdma_resolve_addr(client, NULL, address("127.0.0.1", PORT), 1000));
	expect(client_channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_refused(
		rdma_set_option(client, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)),
		EINVAL, "does not lead");
	data.path.dgid = client->route.addr.addr.ibaddr.dgid;
	assert_ok(
		rdma_set_option(client, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)));
	expect(client_channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	assert_int_equal(qp_attributes(establish(client).server).path_mtu, IBV_MTU_512);
}

static void calls_out_of_order_say_what_is_missing(void **state)
{
	struct rdma_cm_id *id = id_open(client_channel, RDMA_PS_TCP);
	int value = 1;

	assert_ok(rdma_bind_addr(id, address("127.0.0.1", 0)));
	assert_refused(rdma_bind_addr(id, address("127.0.0.1", 0)), EINVAL, "is bound");
	assert_refused(rdma_resolve_route(id, 1000), EINVAL, "resolved no address");
	assert_ok(rdma_resolve_addr(id, NULL, address("127.0.0.1", PORT), 1000));
	assert_refused(rdma_connect(id, without_qp()), EINVAL, "but no route");
	assert_refused(rdma_listen(id, 1), EINVAL, "rdma_listen: EINVAL");
	assert_refused(rdma_disconnect(id), EINVAL, "rdma_disconnect: EINVAL");
	assert_refused(rdma_accept(id, without_qp()), EINVAL, "rdma_accept: EINVAL");
	assert_refused(
		rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, sizeof(value)),
		EINVAL, "must be 1");
	assert_refused(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, NULL, 1), EFAULT,
		       "not readable");
	assert_refused(rdma_set_option(id, RDMA_OPTION_ID, 99, &value, 1), ENOSYS, "no option 99");
	assert_refused(rdma_create_id(client_channel, &id, NULL, 7), EINVAL, "port space 0x7");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scenario(a_connection_carries_data_and_ends),
		scenario(destroying_an_id_disconnects_it),
		scenario(parameters_reach_the_events_and_the_qps),
		scenario(private_data_is_limited_and_padded),
		scenario(reject_codes_tell_the_stack_from_the_program),
		scenario(a_bound_id_is_no_listener),
		scenario(a_client_may_reject_the_reply),
		scenario(a_request_that_was_given_up_cannot_be_accepted),
		scenario(a_qp_number_serves_one_connection),
		scenario(an_external_qp_and_data_before_the_rtu),
		scenario(uc_connects_to_uc_alone),
		scenario(xrc_sends_to_a_shared_queue),
		scenario(gids_serve_as_addresses),
		scenario(a_program_may_choose_the_path),
		scenario(calls_out_of_order_say_what_is_missing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
