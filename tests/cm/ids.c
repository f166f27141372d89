#include "cm/ids.h"

#include <netdb.h>
#include <rdma/rdma_verbs.h>
#include <stdlib.h>
#include <time.h>

struct rdma_event_channel *client_channel, *server_channel;

static struct rdma_cm_id *open_ids[512];

int channels_open(void **state)
{
	client_channel = rdma_create_event_channel();
	server_channel = rdma_create_event_channel();
	return client_channel && server_channel ? 0 : -1;
}

int channels_close(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(open_ids); i++)
		if (open_ids[i])
			id_close(open_ids[i]);
	rdma_destroy_event_channel(client_channel);
	rdma_destroy_event_channel(server_channel);
	return 0;
}

struct sockaddr *address(const char *ip, unsigned port)
{
	static struct sockaddr_in6 recent[4];
	static unsigned next;
	struct sockaddr_in6 *result = &recent[next++ % ARRAY_SIZE(recent)];
	struct addrinfo *found;

	assert_ok(getaddrinfo(ip, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found));
	memset(result, 0, sizeof(*result));
	memcpy(result, found->ai_addr, found->ai_addrlen);
	result->sin6_port = htons(port);
	freeaddrinfo(found);
	return (struct sockaddr *)result;
}

void assert_address(const struct sockaddr *actual, const char *ip, unsigned port)
{
	const struct sockaddr *expected = address(ip, port);

	assert_memory_equal(actual, expected,
			    expected->sa_family == AF_INET ? sizeof(struct sockaddr_in) :
							     sizeof(struct sockaddr_in6));
}

unsigned port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

void assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("\"%s\" lacks \"%s\"", text, part);
}

struct event expect_status(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
			   int status)
{
	struct rdma_cm_event *event;
	struct event copy = { 0 };

	/* TIMEWAIT_EXIT comes by the clock, between any two other events. */
	do {
		assert_true(is_readable(channel->fd, FIXTURE_PATIENCE_SECONDS * 1000));
		assert_ok(rdma_get_cm_event(channel, &event));
		copy.is = *event;
		if (event->param.conn.private_data_len)
			memcpy(copy.data, event->param.conn.private_data,
			       event->param.conn.private_data_len);
		assert_ok(rdma_ack_cm_event(event));
	} while (copy.is.event != type && copy.is.event == RDMA_CM_EVENT_TIMEWAIT_EXIT);
	if (copy.is.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		copy.is.id->context = NULL;
		id_adopt(copy.is.id);
	}
	assert_string_equal(rdma_event_str(copy.is.event), rdma_event_str(type));
	assert_int_equal(copy.is.status, status);
	return copy;
}

static void replace_id(struct rdma_cm_id *old, struct rdma_cm_id *new)
{
	for (size_t i = 0; i < ARRAY_SIZE(open_ids); i++) {
		if (open_ids[i] == old) {
			open_ids[i] = new;
			return;
		}
	}
	fail();
}

struct rdma_cm_id *id_adopt(struct rdma_cm_id *id)
{
	replace_id(NULL, id);
	return id;
}

struct rdma_cm_id *id_open(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	assert_ok(rdma_create_id(channel, &id, NULL, space));
	return id_adopt(id);
}

void id_close(struct rdma_cm_id *id)
{
	struct ibv_mr *region = region_of(id);

	replace_id(id, NULL);
	if (region) {
		void *buffer = region->addr;

		assert_ok(ibv_dereg_mr(region));
		free(buffer);
	}
	rdma_destroy_ep(id);
}

void id_set(struct rdma_cm_id *id, int option, int value)
{
	bool is_byte = option == RDMA_OPTION_ID_TOS || option == RDMA_OPTION_ID_ACK_TIMEOUT;

	assert_ok(rdma_set_option(id, RDMA_OPTION_ID, option, &value, is_byte ? 1 : sizeof(value)));
}

struct rdma_cm_id *listen_on(enum rdma_port_space space, const char *ip, unsigned port)
{
	struct rdma_cm_id *id = id_open(server_channel, space);

	assert_ok(rdma_bind_addr(id, address(ip, port)));
	assert_ok(rdma_listen(id, 0));
	return id;
}

void resolve(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *destination)
{
	assert_ok(rdma_resolve_addr(id, source, destination, 1000));
	expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_ok(rdma_resolve_route(id, 1000));
	expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

struct rdma_cm_id *route_to(enum rdma_port_space space, const char *ip, unsigned port)
{
	struct rdma_cm_id *id = id_open(client_channel, space);

	resolve(id, NULL, address(ip, port));
	return id;
}

void give_buffer(struct rdma_cm_id *id)
{
	id->context = ibv_reg_mr(id->pd, calloc(1, BUFFER_SIZE), BUFFER_SIZE, ACCESS_ALL);
	assert_non_null(id->context);
}

void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attributes = { .qp_type = id->qp_type, .cap = { 4, 4, 1, 1 } };

	assert_ok(rdma_create_qp(id, NULL, &attributes));
	give_buffer(id);
}

struct ibv_mr *region_of(struct rdma_cm_id *id)
{
	return id->context;
}

void post_receive(struct rdma_cm_id *id)
{
	assert_ok(rdma_post_recv(id, NULL, region_of(id)->addr, BUFFER_SIZE, region_of(id)));
}

struct ibv_wc await_completion(struct ibv_cq *cq)
{
	time_t end = time(NULL) + FIXTURE_PATIENCE_SECONDS;
	struct ibv_wc completion;

	while (ibv_poll_cq(cq, 1, &completion) != 1)
		assert_true(time(NULL) < end);
	return completion;
}

void send_text(struct rdma_cm_id *id, const char *text, struct ibv_send_wr request)
{
	char *second_half = (char *)region_of(id)->addr + BUFFER_SIZE / 2;
	struct ibv_sge span = { (uintptr_t)second_half, strlen(text) + 1, region_of(id)->lkey };
	struct ibv_send_wr *bad;

	memcpy(second_half, text, span.length);
	request.opcode = IBV_WR_SEND;
	request.sg_list = &span;
	request.num_sge = 1;
	request.send_flags = IBV_SEND_SIGNALED;
	assert_ok(ibv_post_send(id->qp, &request, &bad));
	assert_int_equal(await_completion(id->send_cq).status, IBV_WC_SUCCESS);
}

struct ibv_qp_attr qp_attributes(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr creation;
	struct ibv_qp_attr attributes;

	assert_ok(ibv_query_qp(id->qp, &attributes, (IBV_QP_DEST_QPN << 1) - 1, &creation));
	return attributes;
}

struct rdma_conn_param *without_qp(void)
{
	static struct rdma_conn_param parameters;
	static uint32_t qpn = 0xf00000;

	parameters = (struct rdma_conn_param){ .qp_num = ++qpn };
	return &parameters;
}

struct ends request(struct rdma_cm_id *client)
{
	struct ends ends = { client };

	give_qp(client);
	assert_ok(rdma_connect(client, NULL));
	ends.server = expect(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).is.id;
	give_qp(ends.server);
	return ends;
}

struct ends establish(struct rdma_cm_id *client)
{
	struct ends ends = request(client);

	assert_ok(rdma_accept(ends.server, NULL));
	assert_ptr_equal(expect(client_channel, RDMA_CM_EVENT_ESTABLISHED).is.id, client);
	assert_ptr_equal(expect(server_channel, RDMA_CM_EVENT_ESTABLISHED).is.id, ends.server);
	return ends;
}

static void assert_arrives(struct rdma_cm_id *from, struct rdma_cm_id *to, const char *text)
{
	post_receive(to);
	send_text(from, text, (struct ibv_send_wr){ 0 });
	assert_int_equal(await_completion(to->recv_cq).status, IBV_WC_SUCCESS);
	assert_string_equal(region_of(to)->addr, text);
}

void assert_data_flows(struct ends ends)
{
	assert_arrives(ends.client, ends.server, "ping");
	assert_arrives(ends.server, ends.client, "pong");
}
