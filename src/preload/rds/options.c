/* Socket options and ioctls. Those of SOL_SOCKET that RDS ignores stay with the descriptor. */
#include "host/system.h"
#include "preload/rds/rdma.h"
#include "wire/ip_address.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* What the program passes to setsockopt(). */
struct given {
	const void *value;
	socklen_t length;
};

static int take_at_least(struct given given, void *to, size_t size)
{
	return given.length < size ? -EINVAL : user_copy(to, given.value, size);
}

static int take_exactly(struct given given, void *to, size_t size)
{
	return given.length != size ? -EINVAL : user_copy(to, given.value, size);
}

static int set_switch(struct given given, _Atomic bool *option)
{
	int value, error = take_at_least(given, &value, sizeof(value));

	if (!error)
		*option = value;
	return error;
}

static int set_buffer(const struct rds_call *call, struct given given, _Atomic uint32_t *option,
		      uint32_t least)
{
	unsigned value;
	int error = take_at_least(given, &value, sizeof(value));

	if (error)
		return error;
	*option = MAX(2 * MIN(value, BUFFER_MAX / 2), least);
	rds_plug_if_full(call);
	call_node(call->board, call->socket, call->fd);
	return 0;
}

static int set_timeout(struct given given, _Atomic uint64_t *option)
{
	struct timeval time;
	int error = take_at_least(given, &time, sizeof(time));

	if (error)
		return error;
	if ((uint64_t)time.tv_usec >= SECOND / MICROSECOND)
		return -EDOM;
	if (time.tv_sec < 0)
		*option = 1;
	else
		*option = MIN(time.tv_sec, INT32_MAX) * SECOND + time.tv_usec * MICROSECOND;
	return 0;
}

static int set_timestamp(struct given given, struct socket_options *options, int name)
{
	int value, error = take_at_least(given, &value, sizeof(value));

	if (!error)
		options->timestamp_option = value ? name : 0;
	return error;
}

static int set_socket_option(const struct rds_call *call, int name, struct given given)
{
	struct socket_options *options = &call->socket->options;

	switch (name) {
	case SO_SNDBUF:
	case SO_SNDBUFFORCE:
		return set_buffer(call, given, &options->send_buffer, SEND_BUFFER_MIN);
	case SO_RCVBUF:
	case SO_RCVBUFFORCE:
		return set_buffer(call, given, &options->receive_buffer, RECEIVE_BUFFER_MIN);
	case SO_SNDTIMEO:
		return set_timeout(given, &options->send_timeout);
	case SO_RCVTIMEO:
		return set_timeout(given, &options->receive_timeout);
	case SO_TIMESTAMP:
	case SO_TIMESTAMPNS:
		return set_timestamp(given, options, name);
	case SO_ZEROCOPY:
		return set_switch(given, &options->allows_zerocopy);
	/* These would act on the bell. */
	case SO_PEEK_OFF:
	case SO_ATTACH_FILTER:
	case SO_ATTACH_BPF:
		return -EOPNOTSUPP;
	default:
		return syscall(SYS_setsockopt, call->fd, SOL_SOCKET, name, given.value,
			       given.length) ?
			       -errno :
			       0;
	}
}

/* The length alone says which family it is. */
static int cancel(const struct rds_call *call, struct given given)
{
	union ip_sockaddr address = { .ipv6 = { 0 } };
	struct request request = { .kind = REQUEST_CANCEL };
	bool is_ipv6 = given.length >= sizeof(address.ipv6);
	int error;

	if (!call->socket->is_bound)
		return -ENOTCONN;
	error = take_at_least(given, &address,
			      is_ipv6 ? sizeof(address.ipv6) : sizeof(address.ipv4));
	if (error)
		return error;
	if (address.any.sa_family != AF_INET)
		address.any.sa_family = is_ipv6 ? AF_INET6 : AF_INET;
	gid_from_sockaddr(&address.any, &request.name.address);
	request.name.port = be16toh(address.ipv4.sin_port);
	return rds_tell(call, "RDS_CANCEL_SENT_TO", &request);
}

static int get_region(const struct rds_call *call, int name, struct given given)
{
	struct rds_get_mr_for_dest_args for_destination;
	struct rds_get_mr_args arguments;
	uint64_t cookie;

	if (name == RDS_GET_MR)
		return take_exactly(given, &arguments, sizeof(arguments)) ?:
			       region_get(call, &arguments, &cookie);

	int error = take_exactly(given, &for_destination, sizeof(for_destination));

	if (error)
		return error;
	arguments = (struct rds_get_mr_args){ for_destination.vec, for_destination.cookie_addr,
					      for_destination.flags };
	return region_get(call, &arguments, &cookie);
}

/* A cookie of 0 asks that freed keys stop working, which here they do at once. */
static int free_region(const struct rds_call *call, struct given given)
{
	struct rds_free_mr_args arguments;
	int error = take_exactly(given, &arguments, sizeof(arguments));

	if (error)
		return error;
	if (!arguments.cookie)
		return call->socket->is_bound ? 0 : -EINVAL;
	return region_free(call, arguments.cookie);
}

static int transport_of(const struct shared_socket *socket)
{
	int chosen = socket->options.transport;

	return chosen == RDS_TRANS_NONE && socket->is_bound ? RDS_TRANS_IB : chosen;
}

/* Either is accepted and remembered. The messages go the same way. */
static int set_transport(struct shared_socket *socket, struct given given)
{
	int transport, error;

	if (transport_of(socket) != RDS_TRANS_NONE)
		return -EOPNOTSUPP;
	error = take_exactly(given, &transport, sizeof(transport));
	if (error)
		return error;
	if (transport != RDS_TRANS_IB && transport != RDS_TRANS_TCP)
		return transport == RDS_TRANS_GAP ? -ENOPROTOOPT : -EINVAL;
	socket->options.transport = transport;
	return 0;
}

static int set_latency_points(struct socket_options *options, struct given given)
{
	struct rds_rx_trace_so points;

	if (take_exactly(given, &points, sizeof(points)) ||
	    points.rx_traces > RDS_MSG_RX_DGRAM_TRACE_MAX)
		return -EFAULT;
	for (unsigned i = 0; i < points.rx_traces; i++) {
		if (points.rx_trace_pos[i] >= RDS_MSG_RX_DGRAM_TRACE_MAX)
			return -EFAULT;
	}
	options->latency_points = points;
	return 0;
}

int rds_set_option(const struct rds_call *call, int level, int name, const void *value,
		   socklen_t length)
{
	struct socket_options *options = &call->socket->options;
	struct given given = { value, length };

	if ((int)length < 0)
		return -EINVAL;
	if (level == SOL_SOCKET)
		return set_socket_option(call, name, given);
	switch (level == SOL_RDS ? name : 0) {
	case RDS_CANCEL_SENT_TO:
		return cancel(call, given);
	case RDS_GET_MR:
	case RDS_GET_MR_FOR_DEST:
		return get_region(call, name, given);
	case RDS_FREE_MR:
		return free_region(call, given);
	case RDS_RECVERR:
		return set_switch(given, &options->reports_errors);
	case RDS_CONG_MONITOR:
		return set_switch(given, &options->monitors_congestion);
	case SO_RDS_TRANSPORT:
		return set_transport(call->socket, given);
	case SO_TIMESTAMP:
		return set_timestamp(given, options, name);
	case SO_RDS_MSG_RXPATH_LATENCY:
		return set_latency_points(options, given);
	default:
		return -ENOPROTOOPT;
	}
}

/* Where getsockopt() puts its answer. */
struct wanted {
	void *value;
	socklen_t *length, room;
};

static int give(struct wanted wanted, const void *value, size_t size)
{
	socklen_t length = MIN(size, wanted.room);

	return user_copy(wanted.value, value, length) ?:
		       user_copy(wanted.length, &length, sizeof(length));
}

static int give_int(struct wanted wanted, int value)
{
	return give(wanted, &value, sizeof(value));
}

static int give_timeout(struct wanted wanted, uint64_t timeout)
{
	return give(wanted, &(struct timeval){ timeout / SECOND, timeout % SECOND / MICROSECOND },
		    sizeof(struct timeval));
}

static int get_socket_option(const struct rds_call *call, int name, struct wanted wanted)
{
	const struct socket_options *options = &call->socket->options;
	bool is_linux = call->socket->rules == RULES_LINUX;

	switch (name) {
	case SO_DOMAIN:
		return give_int(wanted, is_linux ? AF_RDS : PF_INET_OFFLOAD);
	case SO_TYPE:
		return give_int(wanted, is_linux ? SOCK_SEQPACKET : SOCK_DGRAM);
	case SO_ERROR:
		return give_int(wanted, rds_take_error(call, "SO_ERROR"));
	case SO_SNDBUF:
		return give_int(wanted, (int)options->send_buffer);
	case SO_RCVBUF:
		return give_int(wanted, (int)options->receive_buffer);
	case SO_SNDTIMEO:
		return give_timeout(wanted, options->send_timeout);
	case SO_RCVTIMEO:
		return give_timeout(wanted, options->receive_timeout);
	case SO_TIMESTAMP:
	case SO_TIMESTAMPNS:
		return give_int(wanted, options->timestamp_option == name);
	case SO_ZEROCOPY:
		return give_int(wanted, options->allows_zerocopy);
	default:
		return syscall(SYS_getsockopt, call->fd, SOL_SOCKET, name, wanted.value,
			       wanted.length) ?
			       -errno :
			       0;
	}
}

/* Returns the size of a record. The length is set also where it does not fit, to say what would. */
static int get_info(const struct rds_call *call, int name, struct wanted wanted)
{
	UNDISTURBED_SCOPE;
	struct answer answer;
	int error = rds_ask(call, "RDS_INFO",
			    &(struct request){ .kind = REQUEST_INFO, .info = name }, &answer);

	if (error)
		return error;

	socklen_t length = lseek(answer.parcel.fds[0], 0, SEEK_END);

	if (length > wanted.room)
		error = -ENOSPC;
	else if (length && pread(answer.parcel.fds[0], wanted.value, length, 0) != length)
		error = -EFAULT;
	parcel_close(&answer.parcel);
	return user_copy(wanted.length, &length, sizeof(length)) ?:
		       error					 ?:
								   (int)answer.reply.value;
}

int rds_get_option(const struct rds_call *call, int level, int name, void *value, socklen_t *length)
{
	struct wanted wanted = { value, length };

	if (user_copy(&wanted.room, length, sizeof(wanted.room)))
		return -EFAULT;
	if ((int)wanted.room < 0)
		return -EINVAL;
	if (level == SOL_SOCKET)
		return get_socket_option(call, name, wanted);
	if (level == SOL_RDS && name >= RDS_INFO_FIRST && name <= RDS_INFO_LAST)
		return get_info(call, name, wanted);
	if (level != SOL_RDS || (name != RDS_RECVERR && name != SO_RDS_TRANSPORT))
		return -ENOPROTOOPT;
	if (wanted.room < sizeof(int))
		return -EINVAL;
	return give_int(wanted, name == RDS_RECVERR ? call->socket->options.reports_errors :
						      transport_of(call->socket));
}

bool rds_knows_ioctl(unsigned long request)
{
	return request == SIOCINQ || request == SIOCOUTQ || request == SIOCRDSSETTOS ||
	       request == SIOCRDSGETTOS;
}

/* There is one class of service, which every type maps to, as over Linux's TCP transport. */
int rds_ioctl(const struct rds_call *call, unsigned long request, void *argument)
{
	struct shared_socket *socket = call->socket;
	rds_tos_t type = 0;
	struct front front;
	int bytes;

	if (request == SIOCRDSGETTOS)
		return user_copy(argument, &type, sizeof(type));
	if (request == SIOCRDSSETTOS)
		return user_copy(&type, argument, sizeof(type)) ?:
			       (transport_of(socket) == RDS_TRANS_NONE ? -ENOTTY : 0);
	if (socket->rules == RULES_LINUX)
		return -ENOTTY;
	if (request == SIOCOUTQ)
		bytes = (int)socket_unacknowledged(socket);
	else
		bytes = queue_peek(&socket->received, &front) ? (int)front.record.length : 0;
	return user_copy(argument, &bytes, sizeof(bytes));
}
