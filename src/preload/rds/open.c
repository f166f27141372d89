/* A new socket, and a socket's dealings with its node. */
#include "host/guard.h"
#include "host/process.h"
#include "host/system.h"
#include "preload/rds/rds.h"
#include "socket/bell.h"
#include "socket/launch.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The next node counts it, since the last one cannot. */
static _Atomic bool has_outlived_node;

THREAD_LOCAL int rds_taken_error;

static void explain(const char *verb, int error, const struct refusal *why)
{
	has_outlived_node |= error == ENETDOWN;
	if (*why->text)
		log_line("rds: %s: %s: %s", verb, strerrorname_np(error), why->text);
}

static void warn_of_unshared_options(void)
{
	static _Atomic bool has_warned;
	const struct settings *settings = process_settings();

	if (!node_shares_options() &&
	    (*process_rules() || *settings->pcap || secure_getenv("VERBATIM_SET") ||
	     secure_getenv("VERBATIM_TRACE")) &&
	    !atomic_exchange(&has_warned, true))
		log_line("rds: this run's rules, captures, traces and settings do not reach RDS "
			 "traffic, which the node of fabric %s carries; use --fabric private, or "
			 "give them to `verbatim rds node`",
			 settings->fabric);
}

/* The connection to the node had the number that the program would expect. */
int take_lowest_number(struct fd_parcel *parcel, bool closes_on_exec)
{
	int fd = parcel->fds[0];

	while (parcel->count > 1)
		close(parcel->fds[--parcel->count]);

	int lowest = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0);

	if (lowest >= 0) {
		close(MAX(fd, lowest));
		fd = MIN(fd, lowest);
	}
	parcel->count = 0;
	if (!closes_on_exec)
		fcntl(fd, F_SETFD, 0);
	return fd;
}

static int open_socket(int family, int type, int *fd, struct refusal *why)
{
	UNDISTURBED_SCOPE;
	struct request request = { .kind = REQUEST_OPEN };
	struct mapping *mapping;
	struct answer answer;
	/* First, for that finds the interfaces anew if a shortage has kept it from them. */
	int error = process_check_settings(why);

	if (error)
		return error;
	request.open.rules = family == AF_RDS ? RULES_LINUX : RULES_OFFLOAD;
	request.open.pid = getpid();
	request.open.has_outlived_node = atomic_exchange(&has_outlived_node, false);
	request.open.interfaces = process_settings()->net;
	error = ask_node(&request, NULL, &answer);
	if (error) {
		*why = answer.reply.why;
		return error;
	}
	mapping = mapping_open(answer.parcel.fds[1], answer.reply.segment_offset,
			       answer.parcel.fds[2]);
	if (!mapping) {
		error = refuse_errno(why, "map the socket");
		parcel_close(&answer.parcel);
		return error;
	}
	*fd = take_lowest_number(&answer.parcel, type & SOCK_CLOEXEC);
	if (*fd >= RDS_DESCRIPTORS) {
		close(*fd);
		mapping_put(mapping);
		return refuse(why, EMFILE, "descriptor %d is too high for an RDS socket", *fd);
	}
	if (type & SOCK_NONBLOCK)
		fcntl(*fd, F_SETFL, O_NONBLOCK);
	mapping->socket->seems_nonblocking = type & SOCK_NONBLOCK;
	guard_install();
	rds_remember(*fd, mapping);
	warn_of_unshared_options();
	return 0;
}

int rds_open(int family, int type, int protocol)
{
	int base_type = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC), fd = -1, error = ESOCKTNOSUPPORT;
	struct refusal why = { "" };

	if (!protocol && (family != AF_RDS || base_type == SOCK_SEQPACKET))
		error = open_socket(family, type, &fd, &why);
	if (!error)
		return fd;
	explain("socket", error, &why);
	errno = error;
	return -1;
}

int rds_ask(const struct rds_call *call, const char *verb, struct request *request,
	    struct answer *answer)
{
	int error = ask_through_socket(call->fd, request, answer);

	if (error)
		explain(verb, error, &answer->reply.why);
	/* The node has had to read past the plug. */
	if (call->socket)
		rds_plug_if_full(call);
	return -error;
}

int rds_tell(const struct rds_call *call, const char *verb, struct request *request)
{
	struct answer answer;

	return rds_ask(call, verb, request, &answer);
}

int rds_take_error(const struct rds_call *call, const char *verb)
{
	struct shared_socket *socket = call->socket;
	struct refusal why = socket->error_cause;
	int error = atomic_exchange(&socket->error, 0);

	if (error) {
		why.text[sizeof(why.text) - 1] = '\0';
		rds_taken_error = error;
		rds_settle(call);
	} else if (!node_is_alive(call->board)) {
		error = refuse(&why, ENETDOWN,
			       "the RDS node has been killed, with %u bytes from this socket "
			       "unacknowledged; a new socket starts a new node",
			       socket_unacknowledged(socket));
		routes_hang_up(socket->node_id);
	}
	if (error)
		explain(verb, error, &why);
	return error;
}

void rds_plug_if_full(const struct rds_call *call)
{
	static const char plug[PLUG_SIZE];
	int unread;

	if (socket_is_full(call->socket) && !syscall(SYS_ioctl, call->fd, SIOCOUTQ, &unread) &&
	    unread < PLUG_SIZE)
		syscall(SYS_sendto, call->fd, plug, sizeof(plug), MSG_DONTWAIT | MSG_NOSIGNAL, NULL,
			0);
}

void rds_have_node_ring(const struct rds_call *call, struct shared_socket *socket)
{
	socket->wants_bell = true;
	call_node(call->board, socket, call->fd);
}

void rds_settle(const struct rds_call *call)
{
	if (bell_settle(call->socket, call->fd))
		rds_have_node_ring(call, call->socket);
}
