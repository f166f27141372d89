/*
 * UDP datagrams from another host, for a device under --net with QPs and an rdma_cm listener:
 * packets with the right ICRC, CM messages, link-replay frames, echoes, and runs of them.
 */
#include "host/engine.h"
#include "nic/responder.h"
#include "preload/cm/device_file.h"
#include "verbs.h"
#include "wire/control.h"
#include "wire/ip_address.h"
#include "wire/mad.h"
#include "wire/replay.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <rdma/rdma_user_cm.h>

#define FAR_QPN 0x123456
#define PORT 7000
#define FIRST_SEQUENCE(session) (0x4000 + (session)*0x1357 % 0x8000)

struct datagram {
	size_t size;
	uint8_t bytes[2 * ICRC_LARGEST_PACKET];
};

static struct stranger {
	int fd;
	struct icrc_flow flow;
} strangers[2], *stranger;

static struct ibv_context *keeper;
static struct objects objects;
static struct host *host;
static uint32_t session;
static uint16_t frames;
static struct cm_message last_heard;

static void open_stranger(struct stranger *one, int family, const char *far, const char *near)
{
	union ibv_gid *gids[] = { &one->flow.source, &one->flow.destination };
	const char *texts[] = { far, near };
	int fragmenting = IP_PMTUDISC_DO;

	for (size_t i = 0; i < ARRAY_SIZE(gids); i++)
		if (inet_pton(AF_INET6, texts[i], gids[i]) != 1)
			*gids[i] = gid_of_ipv4(inet_addr(texts[i]));
	one->flow.source_port = ROCE_UDP_PORT;
	one->fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK, 0);

	union ip_sockaddr address = gid_to_sockaddr(&one->flow.source, ROCE_UDP_PORT);

	check(!bind(one->fd, &address.any, sizeof(address)));
	setsockopt(one->fd, SOL_IP, IP_MTU_DISCOVER, &fragmenting, sizeof(fragmenting));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct ibv_device **devices;

	setenv("VERBATIM_NET", NETNS_INTERFACE, true);
	hosted_start("link-replay=on,max-message=64k,max-qp-wr=64");
	check(netns_enter(&hosts[1]));
	open_stranger(&strangers[0], AF_INET, NETNS_IPV4 "2", NETNS_IPV4 "1");
	open_stranger(&strangers[1], AF_INET6, NETNS_IPV6 "2", NETNS_IPV6 "1");
	check(netns_enter(&hosts[0]));
	devices = ibv_get_device_list(NULL);
	check(devices && (keeper = ibv_open_device(*devices)));
	ibv_free_device_list(devices);
	must_succeed(host_find(&host, &why));
	return 0;
}

static void command(int channel, uint32_t number, const void *request, uint16_t size)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		uint8_t request[sizeof(struct rdma_ucm_accept)];
	} whole = { { number, size, sizeof(struct rdma_ucm_event_resp) } };

	memcpy(whole.request, request, size);
	cm_file_write(channel, &whole, sizeof(whole));
}

static int open_listener(void)
{
	static struct rdma_ucm_event_resp reply;
	struct rdma_ucm_create_id create = { 1, (uintptr_t)&reply, RDMA_PS_TCP };
	struct rdma_ucm_bind_ip bind = { .addr = { AF_INET6, htons(PORT) } };
	int channel = cm_file_open(O_NONBLOCK);

	check(channel >= 0);
	command(channel, RDMA_USER_CM_CMD_CREATE_ID, &create, sizeof(create));
	memcpy(&bind.id, &reply, sizeof(bind.id));
	command(channel, RDMA_USER_CM_CMD_BIND_IP, &bind, sizeof(bind));
	command(channel, RDMA_USER_CM_CMD_LISTEN, &(struct rdma_ucm_listen){ bind.id, 2 },
		sizeof(struct rdma_ucm_listen));
	return channel;
}

static void accept_request(int channel)
{
	struct rdma_ucm_event_resp event = { 0 };
	struct rdma_ucm_accept accept = { 1, { .valid = true } };

	command(channel, RDMA_USER_CM_CMD_GET_EVENT, &(uintptr_t){ (uintptr_t)&event },
		sizeof(uintptr_t));
	accept.id = event.id;
	command(channel, RDMA_USER_CM_CMD_ACCEPT, &accept, sizeof(accept));
}

static void encode(struct datagram *datagram, const struct packet_header *header,
		   struct input *input)
{
	struct packet_marks marks = { take_near(input, DEFAULT_PKEY), .becn = take_rarely(input) };

	datagram->size = MAX(packet_encode(header, &marks, datagram->bytes), BTH_SIZE);
	datagram->size += round_up(header->length, 4);
}

static void compose_packet(struct datagram *datagram, uint32_t qpn, struct input *input)
{
	const struct ibv_mr *mr = objects.mrs[0];
	const struct qp *qp = qp_find(host_enter(host), qpn);
	struct packet_header header = { take_below(input, OP_COUNT), .syndrome = SYNDROME_ACK };

	if (qp) {
		header.transport = qp->transport;
		header.psn = operation_is_response(header.operation) ?
				     qp->requester.unacked_psn :
				     sequence_psn(responder_sequence(qp));
	}
	host_leave(host);
	header.flags = take_near(input, PACKET_ONLY);
	header.dest_qpn = take_near(input, qpn) & QPN_MASK;
	header.psn = take_near(input, header.psn) & PSN_MASK;
	header.syndrome = take_near(input, SYNDROME_ACK);
	header.total_length = take_near(input, take_one_of(input, 8, 0, 1024, 5000));
	if (header.operation <= OP_WRITE || header.operation == OP_READ_RESPONSE)
		header.length = MIN(header.total_length, LARGEST_MTU);
	header.address = take_near(input, (uintptr_t)memory);
	header.rkey = take_near(input, header.transport == TRANSPORT_UD || !mr ? 1 : mr->rkey);
	header.source_qpn = take_near(input, FAR_QPN);
	encode(datagram, &header, input);
}

static void compose_message(struct datagram *datagram, struct input *input)
{
	const struct icrc_flow *flow = &stranger->flow;
	struct cm_message message = {
		.kind = CM_REQ + take_below(input, CM_SIDR_REP - CM_REQ + 1),
		.local_id = session,
		.remote_id = last_heard.local_id,
		.service_id = RDMA_PS_TCP << 16 | PORT,
		.qpn = last_heard.qpn,
		.pkey = DEFAULT_PKEY,
		.mtu = IBV_MTU_1024,
		.local_gid = flow->source,
		.remote_gid = flow->destination,
	};
	uint8_t mad[MAD_SIZE];

	message.local_id += take_rarely(input) << 24;
	cm_ip_header_encode(&(struct cm_ip_header){ flow->source, flow->destination, PORT },
			    message.private_data);
	cm_encode(&message, mad);
	take_damage(input, mad, sizeof(mad));
	datagram->size = MAD_OFFSET + MAD_SIZE;
	memcpy(datagram->bytes, mad_seal(flow, mad).bytes, datagram->size);
}

static void add_frame_tag(struct datagram *datagram, struct input *input)
{
	uint32_t tag[] = { htobe32(session << 12 | FAR_QPN >> QPN_BLOCK_SHIFT),
			   htobe32(take_near(input, FIRST_SEQUENCE(session) + frames++) << 16) };

	take_damage(input, tag, sizeof(tag));
	datagram->bytes[REPLAY_FLAGS_BYTE] |= REPLAY_FRAME;
	memcpy(datagram->bytes + datagram->size, tag, sizeof(tag));
	datagram->size += sizeof(tag);
}

static void say(struct datagram *datagram, struct input *input)
{
	union ip_sockaddr to = gid_to_sockaddr(&stranger->flow.destination, ROCE_UDP_PORT);
	int segment = 0, traffic_class = take_rarely(input) ? ECN_MARKED : 0;

	datagram->bytes[REPLAY_FLAGS_BYTE] |= take_rarely(input) ? REPLAY_OFFER : 0;
	if (take_rarely(input)) {
		datagram->bytes[SORTING_FLAGS_BYTE] |=
			SORTING_OFFER |
			(take_below(input, 0x100) & (SORTING_SERIAL | SORTING_EARLY));
		datagram->bytes[SORTING_PLACE_BYTE] |= take_below(input, SORTED_PACKETS);
	}
	if (take_rarely(input))
		add_frame_tag(datagram, input);
	take_damage(input, datagram->bytes, PACKET_MAX_HEADERS);
	datagram->size = take_up_to(input, datagram->size, ICRC_LARGEST_PACKET - ICRC_SIZE);
	if (icrc_fits(datagram->size + ICRC_SIZE))
		icrc_seal(&stranger->flow, 0, datagram->bytes, datagram->size);
	datagram->size += ICRC_SIZE;
	/* Twice in one run, of which the second may be cut short. */
	if (take_rarely(input)) {
		segment = (int)datagram->size;
		memcpy(datagram->bytes + segment, datagram->bytes, segment);
		datagram->size += take_up_to(input, segment, datagram->size);
	}
	setsockopt(stranger->fd, SOL_UDP, UDP_SEGMENT, &segment, sizeof(segment));
	setsockopt(stranger->fd, SOL_IP, IP_TOS, &traffic_class, sizeof(traffic_class));
	sendto(stranger->fd, datagram->bytes, datagram->size, 0, &to.any, sizeof(to));
}

/* Whatever the device says is a packet, a frame or an echo. */
static void listen_to_device(void)
{
	static uint8_t bytes[UINT16_MAX];
	struct packet packet;
	ssize_t size;

	host_enter(host);
	udp_settle(&host->udp, host_now());
	host_leave(host);
	hosted_drive();
	while ((size = recv(stranger->fd, bytes, sizeof(bytes), 0)) >= 0) {
		check(size >= BTH_SIZE);
		if (!packet_dest_qpn(bytes) || bytes[REPLAY_FLAGS_BYTE] & REPLAY_FRAME)
			continue;
		check(packet_decode(bytes, size - ICRC_SIZE, &packet) <= PACKET_IS_CNP);
		if (packet.header.dest_qpn == QPN_MANAGEMENT)
			cm_decode(packet.payload, packet.header.length, &last_heard);
	}
}

static void speak(uint32_t qpn, unsigned choice, struct input *input)
{
	struct datagram datagram = { 0 };
	uint32_t kind;

	if (choice < 5) {
		compose_packet(&datagram, qpn, input);
	} else if (choice < 7) {
		compose_message(&datagram, input);
	} else if (choice < 8) {
		datagram.size = CNP_SIZE;
		packet_encode_cnp(qpn, DEFAULT_PKEY, datagram.bytes);
	} else {
		kind = htobe32(
			take_one_of(input, CONTROL_ECHO_REQUEST, CONTROL_ROLL_CALL, 0xc000ffff));
		memcpy(datagram.bytes, &kind, sizeof(kind));
		memcpy(datagram.bytes + 4, &(__be32){ take_rarely(input) ? htobe32(qpn) : 0 }, 4);
		datagram.size = REPLAY_STATUS_SIZE - REPLAY_TAG_SIZE;
	}
	say(&datagram, input);
}

static void take_step(int channel, struct input *input)
{
	struct ibv_qp **qp = take_slot(input, objects.qps);
	struct input plain = { input->bytes };
	unsigned choice = take_below(input, 16);

	if (!*qp) {
		*qp = objects_create_qp(
			&objects, take_one_of(input, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD), &plain);
		check(*qp);
		qp_connect(*qp, &stranger->flow.source, FAR_QPN, &plain);
	}
	if (choice < 9)
		speak((*qp)->qp_num, choice, input);
	else if (choice < 11)
		work_post_sends(&objects, *qp, input);
	else if (choice == 11)
		work_post_receives(&objects, *qp, input);
	else if (choice == 12)
		work_poll(&objects, input);
	else if (choice == 13)
		accept_request(channel);
	else
		ibv_modify_qp(*qp, &(struct ibv_qp_attr){ take_below(input, IBV_QPS_ERR + 1) },
			      IBV_QP_STATE);
	listen_to_device();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	int channel = open_listener();

	stranger = &strangers[take_rarely(&input)];
	session = session % 0xfffff + 1;
	frames = 0;
	objects_open(&objects, keeper->device);
	while (input.left)
		take_step(channel, &input);
	check(!ibv_close_device(objects.context));
	hosted_close_channel(channel);
	listen_to_device();
	hosted_check();
	return 0;
}
