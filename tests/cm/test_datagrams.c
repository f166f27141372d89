/* Datagram services and multicast within one process. Runs on each link layer and GID layout. */
#include "cm/ids.h"

#define PORT 7174
#define UNSUPPORTED 1
#define REJECTED 2

static void send_datagram(struct rdma_cm_id *from, struct rdma_ud_param *to, const char *text)
{
	struct ibv_ah *ah = ibv_create_ah(from->pd, &to->ah_attr);

	assert_non_null(ah);
	send_text(from, text, (struct ibv_send_wr){ .wr.ud = { ah, to->qp_num, to->qkey } });
	assert_ok(ibv_destroy_ah(ah));
}

static void assert_received(struct rdma_cm_id *id, const char *text)
{
	assert_int_equal(await_completion(id->recv_cq).status, IBV_WC_SUCCESS);
	assert_string_equal((char *)region_of(id)->addr + GRH_BYTES, text);
}

static void look_up_and_send(enum rdma_port_space space)
{
	struct rdma_conn_param parameters = { .private_data = (char[255]){ "hello" } };
	struct rdma_cm_id *client = route_to(space, "127.0.0.1", PORT), *server;
	struct event event;

	listen_on(space, "0.0.0.0", PORT);
	give_qp(client);
	parameters.private_data_len = 181;
	assert_int_equal(rdma_connect(client, &parameters), -1);
	parameters.private_data_len = 180;
	assert_ok(rdma_connect(client, &parameters));
	event = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_int_equal(event.is.param.ud.private_data_len, 180);
	assert_string_equal(event.data, "hello");

	server = event.is.id;
	parameters.private_data_len = 137;
	assert_int_equal(rdma_accept(server, &parameters), -1);
	give_qp(server);
	post_receive(server);
	parameters.private_data_len = 6;
	assert_ok(rdma_accept(server, &parameters));
	event = expect(client_channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_int_equal(event.is.param.ud.private_data_len, 136);
	assert_string_equal(event.data, "hello");
	assert_int_equal(event.is.param.ud.qkey == RDMA_UDP_QKEY, space == RDMA_PS_UDP);
	send_datagram(client, &event.is.param.ud, "ping");
	assert_received(server, "ping");
}

static void a_service_is_found_in_both_datagram_spaces(void **state)
{
	look_up_and_send(RDMA_PS_UDP);
	look_up_and_send(RDMA_PS_IPOIB);
}

static void a_failed_lookup_is_unreachable(void **state)
{
	struct event event;

	assert_ok(rdma_connect(route_to(RDMA_PS_UDP, "127.0.0.1", PORT), NULL));
	expect_status(client_channel, RDMA_CM_EVENT_UNREACHABLE, UNSUPPORTED);
	listen_on(RDMA_PS_UDP, "0.0.0.0", PORT);
	assert_ok(rdma_reject(request(route_to(RDMA_PS_UDP, "127.0.0.1", PORT)).server, "no", 3));
	event = expect_status(client_channel, RDMA_CM_EVENT_UNREACHABLE, REJECTED);
	assert_string_equal(event.data, "no");
}

static struct rdma_cm_id *join(const char *group, uint32_t flags, struct rdma_ud_param *where)
{
	struct rdma_cm_id *id = id_open(client_channel, RDMA_PS_UDP);
	struct rdma_cm_join_mc_attr_ex attributes = {
		.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		.join_flags = flags,
		.addr = address(group, 0),
	};

	assert_ok(rdma_resolve_addr(id, NULL, attributes.addr, 1000));
	expect(client_channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	give_qp(id);
	post_receive(id);
	assert_ok(rdma_join_multicast_ex(id, &attributes, where));
	*where = expect(client_channel, RDMA_CM_EVENT_MULTICAST_JOIN).is.param.ud;
	assert_ptr_equal(where->private_data, where);
	assert_int_equal(where->qp_num, 0xffffff);
	return id;
}

static void a_group_reaches_its_full_members_alone(void **state)
{
	struct rdma_ud_param group, other_group;
	struct rdma_cm_id *first = join("239.1.2.3", RDMA_MC_JOIN_FLAG_FULLMEMBER, &group);
	struct rdma_cm_id *second = join("239.1.2.3", RDMA_MC_JOIN_FLAG_FULLMEMBER, &group);
	struct rdma_cm_id *sender =
		join("239.1.2.3", RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, &group);
	struct rdma_cm_id *other = join("239.1.2.4", RDMA_MC_JOIN_FLAG_FULLMEMBER, &other_group);
	struct ibv_wc completion;

	send_datagram(sender, &group, "to all");
	assert_received(first, "to all");
	assert_received(second, "to all");

	assert_ok(rdma_leave_multicast(second, address("239.1.2.3", 0)));
	post_receive(first);
	post_receive(second);
	send_datagram(sender, &group, "to one");
	assert_received(first, "to one");
	assert_int_equal(ibv_poll_cq(second->recv_cq, 1, &completion), 0);
	assert_int_equal(ibv_poll_cq(sender->recv_cq, 1, &completion), 0);
	assert_int_equal(ibv_poll_cq(other->recv_cq, 1, &completion), 0);
	assert_ok(rdma_leave_multicast(first, address("239.1.2.3", 0)));
	assert_ok(rdma_leave_multicast(other, address("239.1.2.4", 0)));
}

static void a_group_may_be_ipv6(void **state)
{
	struct rdma_ud_param group;
	struct rdma_cm_id *member = join("ff05::1234", RDMA_MC_JOIN_FLAG_FULLMEMBER, &group);
	struct rdma_cm_id *sender =
		join("ff05::1234", RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, &group);

	send_datagram(sender, &group, "to all");
	assert_received(member, "to all");
	assert_ok(rdma_leave_multicast(member, address("ff05::1234", 0)));
}

static void only_infiniband_makes_new_groups(void **state)
{
	struct rdma_cm_id *id = id_open(client_channel, RDMA_PS_UDP);
	struct ibv_port_attr port;
	struct ibv_ah_attr group;

	assert_ok(rdma_bind_addr(id, address("127.0.0.1", 0)));
	assert_ok(ibv_query_port(id->verbs, id->port_num, &port));
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		assert_refused(rdma_join_multicast(id, address("0.0.0.0", 0), NULL), EINVAL,
			       "not a multicast");
		return;
	}
	assert_ok(rdma_join_multicast(id, address("0.0.0.0", 0), NULL));
	group = expect(client_channel, RDMA_CM_EVENT_MULTICAST_JOIN).is.param.ud.ah_attr;
	assert_true(group.grh.dgid.raw[0] == 0xff && group.dlid >= 0xc000);
}

static void leaving_takes_back_an_unread_join(void **state)
{
	struct rdma_cm_id *id = id_open(client_channel, RDMA_PS_UDP);

	assert_ok(rdma_bind_addr(id, address("127.0.0.1", 0)));
	assert_ok(rdma_join_multicast(id, address("239.1.2.3", 0), NULL));
	assert_true(is_readable(client_channel->fd, 0));
	assert_ok(rdma_leave_multicast(id, address("239.1.2.3", 0)));
	assert_false(is_readable(client_channel->fd, 0));
}

static void bad_joins_are_explained(void **state)
{
	struct rdma_cm_id *wild = id_open(client_channel, RDMA_PS_UDP);
	struct rdma_cm_id *bound = id_open(client_channel, RDMA_PS_UDP);
	struct rdma_cm_id *connected = id_open(client_channel, RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(wild, address("0.0.0.0", 0)));
	assert_ok(rdma_bind_addr(bound, address("127.0.0.1", 0)));
	assert_refused(rdma_join_multicast(wild, address("239.1.2.3", 0), NULL), EINVAL,
		       "no device");
	assert_refused(rdma_join_multicast(bound, address("127.0.0.1", 0), NULL), EINVAL,
		       "not a multicast");
	assert_refused(rdma_join_multicast(connected, address("239.1.2.3", 0), NULL), EINVAL,
		       "only a UD");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scenario(a_service_is_found_in_both_datagram_spaces),
		scenario(a_failed_lookup_is_unreachable),
		scenario(a_group_reaches_its_full_members_alone),
		scenario(a_group_may_be_ipv6),
		scenario(only_infiniband_makes_new_groups),
		scenario(leaving_takes_back_an_unread_join),
		scenario(bad_joins_are_explained),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
