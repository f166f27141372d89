/* Commands for the rdma_cm device file, on two channels whose IDs can connect to each other. */
#include "hosted.h"
#include "preload/cm/device_file.h"
#include "wire/ip_address.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/sa.h>
#include <rdma/rdma_user_cm.h>

#define IDS 6
#define PORT 7000
#define REPLY_ROOM 1024
#define COMMANDS 26
#define WRITE_EVENT 24
#define USER_EVENT 18
#define EVENT_CONNECT_REQUEST 4
#define COMMAND(name) RDMA_USER_CM_CMD_##name

struct order {
	struct rdma_ucm_cmd_hdr header;
	union {
		struct rdma_ucm_create_id create;
		struct rdma_ucm_query query;   /* and all else with a reply, an ID and a number */
		struct rdma_ucm_listen listen; /* and all else with an ID and a number */
		struct rdma_ucm_bind_ip bind_ip;
		struct rdma_ucm_bind bind;
		struct rdma_ucm_resolve_ip resolve_ip;
		struct rdma_ucm_resolve_addr resolve;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_set_option option;
		struct rdma_ucm_join_ip_mcast join_ip;
		struct rdma_ucm_join_mcast join;
		uint32_t words[4];
	};
};

static int channels[2];
static uint32_t last_group;
static struct id {
	uint32_t handle;
	unsigned channel;
} ids[IDS];

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	hosted_start("devices=2");
	return 0;
}

/* Returns its size. */
static uint16_t take_address(struct input *input, void *to, size_t room)
{
	static const char *const texts[] = { "127.0.0.1", "0.0.0.0",	     "::1",	  "::",
					     "192.0.2.1", "192.0.2.2",	     "224.0.0.9", "ff0e::9",
					     "fe80::1",	  "::ffff:127.0.0.1" };
	const char *text = texts[take_below(input, ARRAY_SIZE(texts))];
	uint16_t port = htons(take_one_of(input, PORT, PORT, 0, PORT + 1));
	union {
		union ip_sockaddr ip;
		uint64_t ib[6]; /* the family, the GID, the service ID and its mask */
	} address = { .ip.ipv4 = { AF_INET, port } };

	if (inet_pton(AF_INET, text, &address.ip.ipv4.sin_addr) != 1) {
		address.ip.any.sa_family = AF_INET6;
		inet_pton(AF_INET6, text, &address.ip.ipv6.sin6_addr);
	}
	if (take_rarely(input)) {
		address.ib[0] = AF_IB;
		address.ib[3] = htobe64(RDMA_PS_TCP << 16 | ntohs(port));
		address.ib[4] = UINT64_MAX;
	}
	memcpy(to, &address, MIN(room, sizeof(address)));
	return take_near(input, sizeof(address));
}

#define TAKE_ADDRESS(input, member) take_address(input, &(member), sizeof(member))

static void take_parameters(struct input *input, struct rdma_ucm_conn_param *parameters)
{
	parameters->qp_num = take_near(input, 1 + take_below(input, IDS));
	parameters->private_data_len = take_near(input, take_one_of(input, 0, 56, 136, 196));
	parameters->valid = take_below(input, 3) < 2;
}

static void take_option(struct input *input, struct rdma_ucm_set_option *option)
{
	struct ibv_path_data *data = (void *)(memory + REPLY_ROOM);

	option->level = take_near(input, take_rarely(input));
	option->optname = take_below(input, 5);
	option->optlen = take_near(input, take_one_of(input, 1, 4, sizeof(*data)));
	*data = (struct ibv_path_data){ take_near(input, IBV_PATH_FLAG_PRIMARY) };
	data->path.mtu = take_near(input, IBV_MTU_256);
	data->path.dgid = gid_of_ipv4(htonl(INADDR_LOOPBACK));
}

static void describe_addresses(struct order *command, uint32_t handle, struct input *input)
{
	switch (command->header.cmd) {
	case COMMAND(BIND_IP):
		command->bind_ip.id = handle;
		TAKE_ADDRESS(input, command->bind_ip.addr);
		break;
	case COMMAND(BIND):
		command->bind.id = handle;
		command->bind.addr_size = TAKE_ADDRESS(input, command->bind.addr);
		break;
	case COMMAND(RESOLVE_IP):
		command->resolve_ip.id = handle;
		TAKE_ADDRESS(input, command->resolve_ip.dst_addr);
		break;
	case COMMAND(RESOLVE_ADDR):
		command->resolve.id = handle;
		command->resolve.dst_size = TAKE_ADDRESS(input, command->resolve.dst_addr);
		if (take_rarely(input))
			command->resolve.src_size = TAKE_ADDRESS(input, command->resolve.src_addr);
		break;
	case COMMAND(JOIN_IP_MCAST):
		command->join_ip.id = handle;
		TAKE_ADDRESS(input, command->join_ip.addr);
		break;
	case COMMAND(JOIN_MCAST):
		command->join.id = handle;
		command->join.addr_size = TAKE_ADDRESS(input, command->join.addr);
		break;
	default:
		command->listen = (struct rdma_ucm_listen){ handle, take_below(input, 6) };
	}
}

static void describe(struct order *command, const struct id *id, struct input *input)
{
	switch (command->header.cmd) {
	case COMMAND(CREATE_ID):
		command->create.uid = 1;
		command->create.ps = take_near(input, take_one_of(input, RDMA_PS_TCP, RDMA_PS_UDP,
								  RDMA_PS_IB, RDMA_PS_IPOIB));
		command->create.qp_type = take_below(input, IBV_QPT_XRC_RECV + 1);
		break;
	case COMMAND(DESTROY_ID):
	case COMMAND(QUERY_ROUTE):
	case COMMAND(QUERY):
	case COMMAND(INIT_QP_ATTR):
		command->query = (struct rdma_ucm_query){ 0, id->handle, take_below(input, 5) };
		break;
	case COMMAND(MIGRATE_ID):
		command->query = (struct rdma_ucm_query){ 0, id->handle, channels[id->channel] };
		break;
	case COMMAND(LEAVE_MCAST):
		command->query.id = last_group;
		break;
	case COMMAND(CONNECT):
		command->connect.id = id->handle;
		take_parameters(input, &command->connect.conn_param);
		break;
	case COMMAND(ACCEPT):
		command->accept = (struct rdma_ucm_accept){ 1, .id = id->handle };
		take_parameters(input, &command->accept.conn_param);
		break;
	case COMMAND(SET_OPTION):
		command->option.id = id->handle;
		take_option(input, &command->option);
		break;
	case WRITE_EVENT:
		command->words[0] = id->handle;
		command->words[2] = take_near(input, USER_EVENT);
		break;
	default:
		describe_addresses(command, id->handle, input);
	}
}

/* Last, for the input may choose among pointers, but never make one. */
static void set_pointer(struct order *command, uint8_t *reply)
{
	switch (command->header.cmd) {
	case COMMAND(CREATE_ID):
		command->create.response = (uintptr_t)reply;
		break;
	case COMMAND(SET_OPTION):
		command->option.optval = (uintptr_t)reply + REPLY_ROOM;
		break;
	case COMMAND(DESTROY_ID):
	case COMMAND(QUERY_ROUTE):
	case COMMAND(INIT_QP_ATTR):
	case COMMAND(GET_EVENT):
	case COMMAND(JOIN_IP_MCAST)... COMMAND(QUERY):
	case COMMAND(JOIN_MCAST):
		command->query.response = (uintptr_t)reply;
	}
}

static void learn(const struct order *command, struct id *id, unsigned channel)
{
	const struct rdma_ucm_event_resp *event = (void *)memory;
	uint32_t number = command->header.cmd, handle = *(uint32_t *)memory;

	if (number == COMMAND(CREATE_ID))
		*id = (struct id){ handle, channel };
	else if (number == COMMAND(MIGRATE_ID))
		id->channel = channel;
	else if (number == COMMAND(JOIN_MCAST) || number == COMMAND(JOIN_IP_MCAST))
		last_group = handle;
	else if (number == COMMAND(GET_EVENT) && event->event == EVENT_CONNECT_REQUEST)
		ids[IDS - 1] = (struct id){ event->id, channel };
}

static bool issue(uint32_t number, struct id *id, struct input *input)
{
	struct order command = { { number, sizeof(command) - sizeof(command.header), REPLY_ROOM } };
	unsigned channel = id->channel ^ (number == COMMAND(MIGRATE_ID) || take_rarely(input));
	size_t size = sizeof(command);
	uint8_t *reply = memory;

	describe(&command, id, input);
	if (take_rarely(input)) {
		take_damage(input, command.words, command.header.in);
		command.header.in = take_near(input, command.header.in);
		/* What is cut off reads as zeros, which must not be half of a pointer. */
		command.header.in &= -sizeof(uint64_t);
		command.header.out = take_below(input, REPLY_ROOM);
		size = take_up_to(input, size, size);
		reply += take_rarely(input) ? MEMORY_SIZE : 0;
	}
	set_pointer(&command, reply);
	memset(memory, UINT8_MAX, REPLY_ROOM);

	ssize_t result = cm_file_write(channels[channel], &command, size);

	check(result == (ssize_t)size || (result == -1 && errno));
	for (size_t i = command.header.out; i < REPLY_ROOM; i++)
		check(memory[i] == UINT8_MAX);
	if (result > 0)
		learn(&command, id, channel);
	hosted_drive();
	return result > 0;
}

/* What would take an input long to find: a listener, a request to it, and the event of that. */
static void call(struct id *id, struct input *input)
{
	static const uint32_t listening[] = { COMMAND(CREATE_ID), COMMAND(BIND), COMMAND(LISTEN) };
	static const uint32_t calling[] = { COMMAND(CREATE_ID), COMMAND(RESOLVE_ADDR),
					    COMMAND(RESOLVE_ROUTE), COMMAND(CONNECT) };
	struct input same = *input;

	for (size_t i = 0; id == ids && i < ARRAY_SIZE(listening); i++)
		issue(listening[i], id, input);
	for (size_t i = 0; i < ARRAY_SIZE(calling); i++)
		issue(calling[i], id + (id == ids), id == ids ? &same : input);
	while (issue(COMMAND(GET_EVENT), id, &(struct input){ input->bytes }))
		continue;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	memset(ids, 0, sizeof(ids));
	for (size_t i = 0; i < ARRAY_SIZE(channels); i++) {
		channels[i] = cm_file_open(O_NONBLOCK);
		check(channels[i] >= 0);
	}
	while (input.left) {
		struct id *id = &ids[take_below(&input, IDS)];
		uint32_t number = take_below(&input, COMMANDS + 3);

		if (number < COMMANDS)
			issue(number, id, &input);
		else
			call(id, &input);
	}
	for (size_t i = 0; i < ARRAY_SIZE(channels); i++)
		hosted_close_channel(channels[i]);
	hosted_drive();
	hosted_check();
	return 0;
}
