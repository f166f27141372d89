/* The CM codec, and the protocol against what Linux sent in the captures. */
#include "captures/capture.h"
#include "cm/world.h"
#include "wire/codec.h"

#define CLIENT_GUID 0xfffe000003
#define SERVER_GUID 0xfffe000002

struct conversation {
	uint8_t mads[16][MAD_SIZE];
	struct cm_message messages[16];
	size_t count;
};

static const struct network_conditions silence = { .loss_percent = 100 };

static struct conversation read_conversation(const char *name)
{
	struct capture capture = capture_read(name);
	struct conversation said = { 0 };
	struct packet packet;

	for (size_t i = 0; i < capture.count; i++) {
		assert_int_equal(
			packet_decode(capture.packets[i].packet, capture.packets[i].size, &packet),
			PACKET_VALID);
		if (packet.header.dest_qpn != QPN_MANAGEMENT)
			continue;
		assert_int_equal(packet.header.qkey, MAD_QKEY);
		assert_true(said.count < ARRAY_SIZE(said.mads));
		assert_true(cm_decode(packet.payload, packet.header.length,
				      &said.messages[said.count]));
		memcpy(said.mads[said.count++], packet.payload, MAD_SIZE);
	}
	capture_free(&capture);
	return said;
}

static void captured_messages_round_trip(void **state)
{
	static const char *const names[] = { "cm-rping", "cm-reject", "cm-sidr", "rds-roce" };
	uint8_t mad[MAD_SIZE];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct conversation said = read_conversation(names[i]);

		assert_true(said.count >= 2);
		for (size_t j = 0; j < said.count; j++) {
			cm_encode(&said.messages[j], mad);
			assert_memory_equal(mad, said.mads[j], MAD_SIZE);
		}
	}
}

static void a_captured_request_reads_right(void **state)
{
	static const uint8_t client[16] = { [10] = 0xff, 0xff, 192, 0, 2, 3 };
	static const uint8_t server[16] = { [10] = 0xff, 0xff, 192, 0, 2, 2 };
	struct conversation said = read_conversation("cm-rping");
	const struct cm_message *request = &said.messages[0];
	uint8_t bytes[CM_IP_HEADER_SIZE];
	struct cm_ip_header header;

	assert_int_equal(request->kind, CM_REQ);
	assert_int_equal(request->service_id, 0x01060000 + 7174);
	assert_int_equal(request->guid, CLIENT_GUID);
	assert_int_equal(request->qpn, 0x17);
	assert_int_equal(request->psn, 0x744855);
	assert_int_equal(request->mtu, IBV_MTU_4096);
	assert_int_equal(request->retry_count, 7);
	assert_int_equal(request->hop_limit, 64);
	assert_int_equal(request->flow_label, 0xa9775);
	assert_int_equal(request->ack_timeout, 19);
	assert_int_equal(cm_transport(request), CM_TRANSPORT_RC);
	assert_memory_equal(&request->local_gid, client, sizeof(client));

	assert_true(cm_ip_header_decode(request->private_data, &header));
	assert_memory_equal(&header.source, client, sizeof(client));
	assert_memory_equal(&header.destination, server, sizeof(server));
	assert_int_equal(header.source_port, 0xdab1);
	cm_ip_header_encode(&header, bytes);
	assert_memory_equal(bytes, request->private_data, sizeof(bytes));
}

/* Overlapping fields would set bits that the original lacks, or not survive a second trip. */
static void random_messages_round_trip(void **state)
{
	static const size_t sizes[] = { 92, 222, 148, 196, 224, 220, 224, 216, 136 };
	struct random random = { 1 };

	for (unsigned round = 0; round < 9000; round++) {
		enum cm_kind kind = CM_REQ + round % ARRAY_SIZE(sizes);
		uint8_t noise[MAD_SIZE], mad[MAD_SIZE];
		struct cm_message first, second;
		size_t size = sizes[kind - CM_REQ];

		random_fill(&random, noise, sizeof(noise));
		memcpy(noise, (uint8_t[]){ 1, 7, 2, 3 }, 4);
		memcpy(noise + 16, (uint8_t[]){ 0, kind }, 2);
		assert_true(cm_decode(noise, sizeof(noise), &first));
		assert_int_equal(cm_private_data_size(kind), size);
		assert_memory_equal(first.private_data, noise + MAD_SIZE - size, size);
		cm_encode(&first, mad);
		for (size_t i = 0; i < MAD_SIZE; i++)
			assert_int_equal(mad[i] & ~noise[i], 0);
		assert_true(cm_decode(mad, sizeof(mad), &second));
		assert_memory_equal((char *)&first, (char *)&second, sizeof(first));
	}
}

static void other_datagrams_are_not_messages(void **state)
{
	struct conversation said = read_conversation("cm-rping");
	uint8_t *mad = said.mads[0];
	struct cm_message message;

	assert_false(cm_decode(mad, MAD_SIZE - 1, &message));
	for (size_t i = 0; i < 4; i++) {
		mad[i]++;
		assert_false(cm_decode(mad, MAD_SIZE, &message));
		mad[i]--;
	}
	mad[17] = CM_SIDR_REP + 1;
	assert_false(cm_decode(mad, MAD_SIZE, &message));
	mad[17] = CM_REQ - 1;
	assert_false(cm_decode(mad, MAD_SIZE, &message));
}

static void hear(struct node *node, const uint8_t *mad)
{
	struct cm_peer from = peer_at(1);

	cm_receive(&node->cm, &from, mad, MAD_SIZE);
}

/* Given Linux's random numbers, we must send Linux's bytes. */
static void we_serve_as_linux_did(void **state)
{
	struct conversation said = read_conversation("cm-rping");
	const struct cm_message *rep = &said.messages[1];
	struct cm_message reply = { .guid = SERVER_GUID,
				    .qpn = 0x17,
				    .rnr_retry = 7,
				    .responder_resources = 1,
				    .initiator_depth = 1 };
	struct world *world = world_create(1, &silence);
	struct node *node = &world->nodes[0];
	struct ibv_qp_attr qp;

	node->script = (uint32_t[]){ rep->psn, rep->local_id, 0 };
	hear(node, said.mads[0]);
	assert_true(cm_accept(node->newest->connection, &reply));
	assert_memory_equal(node->last_sent, said.mads[1], MAD_SIZE);

	/* Each side names the PSN that it expects to receive. */
	assert_true(cm_qp_attributes(node->newest->connection, IBV_QPS_RTR, &qp));
	assert_int_equal(qp.rq_psn, rep->psn);
	assert_int_equal(qp.sq_psn, said.messages[0].psn);

	hear(node, said.mads[2]);
	assert_true(node->newest->events[CM_EVENT_ESTABLISHED]);
	hear(node, said.mads[3]);
	assert_true(node->newest->events[CM_EVENT_DISCONNECTED]);
	cm_disconnect(node->newest->connection);
	assert_memory_equal(node->last_sent, said.mads[4], MAD_SIZE);
	world_destroy(world);
}

static void we_connect_as_linux_did(void **state)
{
	struct conversation said = read_conversation("cm-rping");
	struct cm_message *req = &said.messages[0];
	struct cm_message request = { .kind = CM_REQ,
				      .service_id = req->service_id,
				      .guid = CLIENT_GUID,
				      .qpn = 0x17,
				      .pkey = 0xffff,
				      .mtu = IBV_MTU_4096,
				      .retry_count = 7,
				      .rnr_retry = 7,
				      .responder_resources = 1,
				      .initiator_depth = 1 };
	uint32_t high = req->transaction >> 32;
	struct world *world = world_create(1, &silence);
	struct node *node = &world->nodes[0];
	struct client client = { .node = node };
	struct cm_peer peer = peer_at(1);
	uint8_t expected[MAD_SIZE];

	peer.path.source = req->local_gid;
	peer.path.destination = req->remote_gid;
	peer.path.flow_label = req->flow_label;
	peer.path.hop_limit = 64;
	memcpy(request.private_data, req->private_data, CM_IP_HEADER_SIZE);
	node->script = (uint32_t[]){ req->psn, req->local_id, high, high, 0 };
	client.connection = cm_connect(&node->cm, &peer, &request, &client);

	/* That kernel took packets to live for 2^18 units; later ones say 2^16, as we do. */
	req->ack_timeout -= 2;
	/* It also puts the ID in the transaction in the host's byte order. */
	for (size_t i = 0; i < 4; i++)
		said.messages[i].transaction = (uint64_t)high << 32 | req->local_id;
	cm_encode(req, expected);
	assert_memory_equal(node->last_sent, expected, MAD_SIZE);

	hear(node, said.mads[1]);
	assert_true(cm_confirm(client.connection));
	cm_encode(&said.messages[2], expected);
	assert_memory_equal(node->last_sent, expected, MAD_SIZE);
	cm_disconnect(client.connection);
	cm_encode(&said.messages[3], expected);
	assert_memory_equal(node->last_sent, expected, MAD_SIZE);
	hear(node, said.mads[4]);
	assert_true(client.events[CM_EVENT_DISCONNECTED]);
	world_destroy(world);
}

static void we_reject_as_linux_did(void **state)
{
	struct conversation said = read_conversation("cm-reject");
	struct world *world = world_create(1, &silence);
	struct node *node = &world->nodes[0];

	node->verdict = CM_REJECT_INVALID_SERVICE_ID;
	hear(node, said.mads[0]);
	assert_memory_equal(node->last_sent, said.mads[1], MAD_SIZE);

	node->verdict = CM_REQUEST_TAKEN;
	node->script = (uint32_t[]){ 1, said.messages[3].local_id, 0 };
	hear(node, said.mads[2]);
	assert_true(cm_reject(node->newest->connection, CM_REJECT_CONSUMER, "no thanks", 9));
	assert_memory_equal(node->last_sent, said.mads[3], MAD_SIZE);
	world_destroy(world);
}

static void we_answer_a_lookup_as_linux_did(void **state)
{
	struct conversation said = read_conversation("cm-sidr");
	struct cm_message reply = { .qpn = 0x18, .qkey = 0x01234567 };
	struct world *world = world_create(1, &silence);
	struct node *node = &world->nodes[0];

	hear(node, said.mads[0]);
	assert_true(cm_accept(node->newest->connection, &reply));
	assert_memory_equal(node->last_sent, said.mads[1], MAD_SIZE);
	world_destroy(world);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(captured_messages_round_trip),
		cmocka_unit_test(a_captured_request_reads_right),
		cmocka_unit_test(random_messages_round_trip),
		cmocka_unit_test(other_datagrams_are_not_messages),
		cmocka_unit_test(we_serve_as_linux_did),
		cmocka_unit_test(we_connect_as_linux_did),
		cmocka_unit_test(we_reject_as_linux_did),
		cmocka_unit_test(we_answer_a_lookup_as_linux_did),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
