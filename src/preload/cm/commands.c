/*
 * librdmacm has two forms of the commands that carry addresses. It takes the newer once it has
 * bound an AF_IB address as a probe; a second thread that starts before then uses the older.
 */
#include "preload/cm/commands.h"

#include "host/explain/explain.h"
#include "host/guard.h"
#include "host/tap/rules.h"
#include "preload/cm/marshal.h"

#define MAX_BACKLOG 1024

/* Newer than the headers of the oldest systems that we build on. */
enum {
	COMMAND_RESOLVE_IB_SERVICE = 23,
	COMMAND_WRITE_EVENT = 24,
	EVENT_USER = 18,
	EVENT_INTERNAL = 19,
};

struct write_event {
	uint32_t id, reserved, event, status;
	uint64_t argument;
};

union request {
	struct rdma_ucm_create_id create_id;
	struct rdma_ucm_destroy_id destroy_id;
	struct rdma_ucm_bind_ip bind_ip;
	struct rdma_ucm_bind bind;
	struct rdma_ucm_resolve_ip resolve_ip;
	struct rdma_ucm_resolve_addr resolve_addr;
	struct rdma_ucm_resolve_route resolve_route;
	struct rdma_ucm_query query;
	struct rdma_ucm_connect connect;
	struct rdma_ucm_listen listen;
	struct rdma_ucm_accept accept;
	struct rdma_ucm_reject reject;
	struct rdma_ucm_disconnect disconnect;
	struct rdma_ucm_init_qp_attr init_qp_attr;
	struct rdma_ucm_set_option set_option;
	struct rdma_ucm_notify notify;
	struct rdma_ucm_join_ip_mcast join_ip;
	struct rdma_ucm_join_mcast join;
	struct rdma_ucm_migrate_id migrate;
	struct rdma_ucm_get_event get_event;
	struct write_event write_event;
};

union reply {
	uint32_t handle, events_reported;
	struct rdma_ucm_query_route_resp route;
	struct rdma_ucm_query_addr_resp addresses;
	struct path_reply path;
	struct ib_uverbs_qp_attr qp_attributes;
	struct rdma_ucm_event_resp event;
};

struct call {
	struct channel *channel;
	struct cm_id *id; /* that the command names */
	struct endpoint *endpoint;
	union request in;
	union reply out;
	struct refusal why;
};

static int create_id(struct call *call)
{
	const struct rdma_ucm_create_id *in = &call->in.create_id;
	int error = id_create(call->channel, in->ps, in->qp_type, &call->id, &call->why);

	if (error)
		return error;
	call->id->cookie = in->uid;
	call->out.handle = handle_of(&call->id->by_handle);
	return 0;
}

static int destroy_id(struct call *call)
{
	call->out.events_reported = call->id->events_reported;
	if (call->id->events_reported)
		ack_watch_begin(&call->channel->file->ack_watch, call->id->cookie,
				&call->endpoint->local);
	id_destroy(call->id);
	return 0;
}

/* It is written to the new channel, and names the old one. */
static int migrate_id(struct call *call)
{
	struct channel *from = channel_of((int)call->in.migrate.fd);
	int error;

	if (!from || from->file != call->channel->file)
		return refuse(&call->why, EINVAL, "the ID's event channel is not open");
	error = id_find(from, call->in.migrate.id, &call->id, &call->why);
	if (error)
		return error;
	call->out.events_reported = call->id->events_reported;
	id_migrate(call->id, call->channel);
	return 0;
}

static int read_address(struct call *call, const void *sockaddr, size_t length,
			struct cm_address *address)
{
	return address_from_sockaddr(sockaddr, length, call->endpoint->space, address, &call->why);
}

static int bind_to(struct call *call, const void *sockaddr, size_t length)
{
	struct cm_address address;
	int error = read_address(call, sockaddr, length, &address);

	return error ? error : endpoint_bind(call->endpoint, &address, &call->why);
}

static int bind_ip(struct call *call)
{
	return bind_to(call, &call->in.bind_ip.addr, sizeof(call->in.bind_ip.addr));
}

static int bind_address(struct call *call)
{
	return bind_to(call, &call->in.bind.addr, call->in.bind.addr_size);
}

static int resolve(struct call *call, const void *from, size_t from_length, const void *to,
		   size_t to_length)
{
	struct cm_address source, destination;
	int error = read_address(call, from, from_length, &source);

	if (!error)
		error = read_address(call, to, to_length, &destination);
	if (!error)
		error = endpoint_resolve_address(call->endpoint, &source, &destination, &call->why);
	return error;
}

static int resolve_ip(struct call *call)
{
	const struct rdma_ucm_resolve_ip *in = &call->in.resolve_ip;

	return resolve(call, &in->src_addr, sizeof(in->src_addr), &in->dst_addr,
		       sizeof(in->dst_addr));
}

static int resolve_address(struct call *call)
{
	const struct rdma_ucm_resolve_addr *in = &call->in.resolve_addr;

	return resolve(call, &in->src_addr, in->src_size, &in->dst_addr, in->dst_size);
}

static int resolve_route(struct call *call)
{
	return endpoint_resolve_route(call->endpoint, NULL, &call->why);
}

static int resolve_service(struct call *call)
{
	return refuse(&call->why, EOPNOTSUPP,
		      "there is no subnet administrator to ask for a service");
}

static int query_route(struct call *call)
{
	marshal_route(call->endpoint, &call->out.route);
	return 0;
}

static int query(struct call *call)
{
	uint32_t option = call->in.query.option;

	if (option == RDMA_USER_CM_QUERY_ADDR)
		marshal_addresses(call->endpoint, &call->out.addresses);
	else if (option == RDMA_USER_CM_QUERY_GID)
		marshal_gids(call->endpoint, &call->out.addresses);
	else if (option == RDMA_USER_CM_QUERY_PATH)
		marshal_path(call->endpoint, &call->out.path);
	else
		return refuse(&call->why, ENOSYS, "there is no query %u", option);
	return 0;
}

static int listen_for_requests(struct call *call)
{
	uint32_t backlog = call->in.listen.backlog;
	int error = endpoint_listen(call->endpoint, &call->why);

	if (!error)
		call->id->backlog = backlog ? MIN(backlog, MAX_BACKLOG) : MAX_BACKLOG;
	return error;
}

static int connect_to_peer(struct call *call)
{
	const struct rdma_ucm_connect *in = &call->in.connect;
	struct endpoint_terms terms = unmarshal_terms(&in->conn_param, in->ece);

	return endpoint_connect(call->endpoint, &terms, &call->why);
}

/* Without parameters, it is the active side's answer to CONNECT_RESPONSE. */
static int accept_peer(struct call *call)
{
	const struct rdma_ucm_accept *in = &call->in.accept;
	struct endpoint_terms terms = unmarshal_terms(&in->conn_param, in->ece);
	int error;

	if (!in->conn_param.valid)
		return endpoint_establish(call->endpoint, &call->why);
	error = endpoint_accept(call->endpoint, &terms, &call->why);
	if (!error)
		call->id->cookie = in->uid;
	return error;
}

static int reject_peer(struct call *call)
{
	const struct rdma_ucm_reject *in = &call->in.reject;
	unsigned reason = in->reason ? in->reason : CM_REJECT_CONSUMER;

	if (reason != CM_REJECT_CONSUMER && reason != CM_REJECT_VENDOR_OPTION)
		return refuse(&call->why, EINVAL, "a program cannot give reason %u", reason);
	return endpoint_reject(call->endpoint, reason, in->private_data, in->private_data_len,
			       &call->why);
}

static int disconnect(struct call *call)
{
	return endpoint_disconnect(call->endpoint, &call->why);
}

static int notify(struct call *call)
{
	if (call->in.notify.event != IBV_EVENT_COMM_EST)
		return refuse(&call->why, EINVAL, "event %u is not IBV_EVENT_COMM_EST",
			      call->in.notify.event);
	return endpoint_notify(call->endpoint, &call->why);
}

static int init_qp_attributes(struct call *call)
{
	struct ibv_qp_attr attributes;
	int mask, error = endpoint_qp_attributes(call->endpoint, call->in.init_qp_attr.qp_state,
						 &attributes, &mask, &call->why);

	if (!error)
		marshal_qp_attributes(&attributes, mask, &call->out.qp_attributes);
	return error;
}

static int get_event(struct call *call)
{
	return channel_take_event(call->channel, &call->out.event) ? 0 : EAGAIN;
}

static int write_event(struct call *call)
{
	const struct write_event *in = &call->in.write_event;
	struct rdma_ucm_event_resp event = { .event = in->event, .status = in->status };

	if (in->event != EVENT_USER && in->event != EVENT_INTERNAL)
		return refuse(&call->why, EINVAL, "event %u is not RDMA_CM_EVENT_USER", in->event);
	if (!call->id->cookie)
		return refuse(&call->why, EINVAL,
			      "a new connection has no events until it is accepted");
	memcpy(&event.param, &in->argument, sizeof(in->argument));
	return id_post_event(call->id, &event, &call->why);
}

static int read_option(struct call *call, size_t offset, void *value, size_t size)
{
	uintptr_t address = call->in.set_option.optval;

	if (guard_copy(value, (const void *)(address + offset), size))
		return refuse(&call->why, EFAULT, "optval %p is not readable", (void *)address);
	return 0;
}

static int set_path(struct call *call)
{
	size_t length = call->in.set_option.optlen;
	struct ibv_path_data data;

	for (size_t offset = 0; offset < length && length % sizeof(data) == 0;
	     offset += sizeof(data)) {
		int error = read_option(call, offset, &data, sizeof(data));

		if (error)
			return error;
		if (data.flags & IBV_PATH_FLAG_PRIMARY)
			return endpoint_resolve_route(call->endpoint, &data.path, &call->why);
	}
	return refuse(&call->why, EINVAL,
		      "optval is no array of ibv_path_data with a primary path");
}

static int set_option(struct call *call)
{
	static const struct {
		enum endpoint_option option;
		size_t size;
	} options[] = {
		[RDMA_OPTION_ID_TOS] = { ENDPOINT_TYPE_OF_SERVICE, sizeof(uint8_t) },
		[RDMA_OPTION_ID_REUSEADDR] = { ENDPOINT_REUSE_ADDRESS, sizeof(int) },
		[RDMA_OPTION_ID_AFONLY] = { ENDPOINT_FAMILY_ONLY, sizeof(int) },
		[RDMA_OPTION_ID_ACK_TIMEOUT] = { ENDPOINT_ACK_TIMEOUT, sizeof(uint8_t) },
	};
	const struct rdma_ucm_set_option *in = &call->in.set_option;
	int error, value = 0;

	if (in->level == RDMA_OPTION_IB && in->optname == RDMA_OPTION_IB_PATH)
		return set_path(call);
	if (in->level != RDMA_OPTION_ID || in->optname >= ARRAY_SIZE(options))
		return refuse(&call->why, ENOSYS, "level %u has no option %u", in->level,
			      in->optname);
	if (in->optlen != options[in->optname].size)
		return refuse(&call->why, EINVAL, "optlen is %u, and must be %zu for option %u",
			      in->optlen, options[in->optname].size, in->optname);
	error = read_option(call, 0, &value, in->optlen);
	if (error)
		return error;
	return endpoint_set_option(call->endpoint, options[in->optname].option, value, &call->why);
}

static int join(struct call *call, const void *sockaddr, size_t length, uint64_t cookie)
{
	struct cm_address address;
	struct group *group;
	int error = read_address(call, sockaddr, length, &address);

	if (!error)
		error = group_join(call->id, &address, cookie, &group, &call->why);
	if (!error)
		call->out.handle = handle_of(&group->by_handle);
	return error;
}

static int join_ip(struct call *call)
{
	const struct rdma_ucm_join_ip_mcast *in = &call->in.join_ip;

	return join(call, &in->addr, sizeof(in->addr), in->uid);
}

/* A send-only member differs only in that librdmacm does not attach its QP. */
static int join_group(struct call *call)
{
	const struct rdma_ucm_join_mcast *in = &call->in.join;

	return join(call, &in->addr, in->addr_size, in->uid);
}

static int leave_group(struct call *call)
{
	struct group *group;
	int error = group_find(call->channel, call->in.destroy_id.id, &group, &call->why);

	if (error)
		return error;
	call->out.events_reported = group->events_reported;
	group_leave(group);
	return 0;
}

/* Where a request names its ID, and the place for its reply. */
#define ID(member) .has_id = true, .id_offset = offsetof(union request, member)
#define REPLY(member) .has_reply = true, .reply_offset = offsetof(union request, member)

static const struct command {
	const char *function; /* of librdmacm */
	int (*run)(struct call *call);
	bool has_id, has_reply;
	uint16_t id_offset, reply_offset;
} commands[] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = { "rdma_create_id", create_id, REPLY(create_id.response) },
	[RDMA_USER_CM_CMD_DESTROY_ID] = { "rdma_destroy_id", destroy_id, ID(destroy_id.id),
					  REPLY(destroy_id.response) },
	[RDMA_USER_CM_CMD_MIGRATE_ID] = { "rdma_migrate_id", migrate_id, REPLY(migrate.response) },
	[RDMA_USER_CM_CMD_BIND_IP] = { "rdma_bind_addr", bind_ip, ID(bind_ip.id) },
	[RDMA_USER_CM_CMD_BIND] = { "rdma_bind_addr", bind_address, ID(bind.id) },
	[RDMA_USER_CM_CMD_RESOLVE_IP] = { "rdma_resolve_addr", resolve_ip, ID(resolve_ip.id) },
	[RDMA_USER_CM_CMD_RESOLVE_ADDR] = { "rdma_resolve_addr", resolve_address,
					    ID(resolve_addr.id) },
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = { "rdma_resolve_route", resolve_route,
					     ID(resolve_route.id) },
	[COMMAND_RESOLVE_IB_SERVICE] = { "rdma_resolve_addrinfo", resolve_service },
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = { "rdma_cm query", query_route, ID(query.id),
					   REPLY(query.response) },
	[RDMA_USER_CM_CMD_QUERY] = { "rdma_cm query", query, ID(query.id), REPLY(query.response) },
	[RDMA_USER_CM_CMD_LISTEN] = { "rdma_listen", listen_for_requests, ID(listen.id) },
	[RDMA_USER_CM_CMD_CONNECT] = { "rdma_connect", connect_to_peer, ID(connect.id) },
	[RDMA_USER_CM_CMD_ACCEPT] = { "rdma_accept", accept_peer, ID(accept.id) },
	[RDMA_USER_CM_CMD_REJECT] = { "rdma_reject", reject_peer, ID(reject.id) },
	[RDMA_USER_CM_CMD_DISCONNECT] = { "rdma_disconnect", disconnect, ID(disconnect.id) },
	[RDMA_USER_CM_CMD_NOTIFY] = { "rdma_notify", notify, ID(notify.id) },
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = { "rdma_init_qp_attr", init_qp_attributes,
					    ID(init_qp_attr.id), REPLY(init_qp_attr.response) },
	[RDMA_USER_CM_CMD_GET_EVENT] = { "rdma_get_cm_event", get_event,
					 REPLY(get_event.response) },
	[COMMAND_WRITE_EVENT] = { "rdma_write_cm_event", write_event, ID(write_event.id) },
	[RDMA_USER_CM_CMD_SET_OPTION] = { "rdma_set_option", set_option, ID(set_option.id) },
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = { "rdma_join_multicast", join_ip, ID(join_ip.id),
					     REPLY(join_ip.response) },
	[RDMA_USER_CM_CMD_JOIN_MCAST] = { "rdma_join_multicast", join_group, ID(join.id),
					  REPLY(join.response) },
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = { "rdma_leave_multicast", leave_group,
					   REPLY(destroy_id.response) },
};

/* A request may be shorter or longer than ours, as the library is older or newer. */
static int read_request(const uint8_t *bytes, size_t length, struct rdma_ucm_cmd_hdr *header,
			struct call *call)
{
	if (length >= sizeof(*header) && guard_copy(header, bytes, sizeof(*header)))
		return refuse(&call->why, EFAULT, "the command is not readable");
	if (length < sizeof(*header) + header->in)
		return refuse(&call->why, EINVAL, "%zu bytes are not a whole command", length);
	if (header->cmd >= ARRAY_SIZE(commands) || !commands[header->cmd].run)
		return refuse(&call->why, ENOSYS, "there is no command %u", header->cmd);
	if (guard_copy(&call->in, bytes + sizeof(*header), MIN(header->in, sizeof(call->in))))
		return refuse(&call->why, EFAULT, "the command is not readable");
	return 0;
}

static int run(const struct command *command, size_t reply_size, struct call *call)
{
	const char *request = (const char *)&call->in;
	uint32_t handle;
	void *reply;
	int error;

	if (command->has_id) {
		memcpy(&handle, request + command->id_offset, sizeof(handle));
		error = id_find(call->channel, handle, &call->id, &call->why);
		if (error)
			return error;
		if (call->id->has_lost_device && command->run != destroy_id)
			return refuse(
				&call->why, EIO,
				"the ID's device has been removed, so it can only be destroyed");
		call->endpoint = &call->id->endpoint;
	}
	error = command->run(call);
	if (error || !command->has_reply)
		return error;
	memcpy(&reply, request + command->reply_offset, sizeof(reply));
	if (guard_copy(reply, &call->out, MIN(reply_size, sizeof(call->out))))
		return refuse(&call->why, EFAULT, "the place for the reply is not writable");
	return 0;
}

int command_execute(struct channel *channel, const void *bytes, size_t length)
{
	struct call call;
	struct rdma_ucm_cmd_hdr header = { 0 };
	const char *function = "write(rdma_cm)";
	int error;

	memset(&call, 0, sizeof(call));
	call.channel = channel;
	ack_watch_end(&channel->file->ack_watch);
	error = read_request(bytes, length, &header, &call);
	if (!error) {
		function = commands[header.cmd].function;
		error = tap_check_verb(function, ANY_DEVICE, &call.why) ?:
				run(&commands[header.cmd], header.out, &call);
	}
	if (error && error != EAGAIN)
		explain_call("%s: %s: %s", function, strerrorname_np(error), call.why.text);
	return error;
}
