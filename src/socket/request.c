/* The system calls are raw, since the library interposes libc's for the very same descriptors. */
#include "socket/request.h"

#include "host/host.h"
#include "host/insist.h"
#include "host/system.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(PARCEL_FDS * sizeof(int))];
};

/* The user's limit on descriptors in flight is one more shortage that passes. */
static long send_message(int fd, const struct msghdr *message, int flags)
{
	long sent = syscall(SYS_sendmsg, fd, message, flags);

	if (sent < 0 && errno == ETOOMANYREFS)
		errno = ENOBUFS;
	return sent;
}

ssize_t send_pieces_with_fds(int fd, const struct iovec *pieces, size_t count,
			     const struct fd_parcel *parcel, int flags)
{
	size_t size = parcel ? parcel->count * sizeof(int) : 0;
	union rights rights = { .room = { 0 } };
	struct msghdr message = {
		.msg_iov = (struct iovec *)pieces,
		.msg_iovlen = count,
		.msg_control = &rights,
		.msg_controllen = size ? CMSG_SPACE(size) : 0,
	};

	rights.header = (struct cmsghdr){ CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS };
	if (size)
		memcpy(CMSG_DATA(&rights.header), parcel->fds, size);
	return INSIST(send_message(fd, &message, MSG_NOSIGNAL | flags));
}

ssize_t send_with_fds(int fd, const void *data, size_t length, const struct fd_parcel *parcel)
{
	return send_pieces_with_fds(fd, &(struct iovec){ (void *)data, length }, 1, parcel,
				    MSG_DONTWAIT);
}

ssize_t receive_with_fds(int fd, void *data, size_t length, struct fd_parcel *parcel)
{
	union rights rights = { .room = { 0 } };
	struct msghdr message = {
		.msg_iov = &(struct iovec){ data, length },
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = CMSG_LEN(sizeof(parcel->fds)),
	};
	ssize_t result =
		INSIST(syscall(SYS_recvmsg, fd, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT));

	*parcel = (struct fd_parcel){ 0 };
	if (result < 0)
		return result;
	if (CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS) {
		parcel->count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(parcel->fds, CMSG_DATA(&rights.header), parcel->count * sizeof(int));
	}
	if (!(message.msg_flags & MSG_CTRUNC))
		return result;
	parcel_close(parcel);
	errno = EMFILE;
	return -1;
}

void parcel_close(struct fd_parcel *parcel)
{
	while (parcel->count)
		close(parcel->fds[--parcel->count]);
}

static int await_event(int fd, short event, uint64_t deadline, struct refusal *why)
{
	for (uint64_t now = host_now(); now < deadline; now = host_now()) {
		uint64_t left = MIN(deadline - now, NODE_PATIENCE);

		if (poll(&(struct pollfd){ fd, event }, 1, (int)howmany(left, MILLISECOND)) > 0)
			return 0;
	}
	return refuse(why, ETIMEDOUT, "the RDS node does not answer; is it stopped?");
}

static int refuse_lost_contact(struct refusal *why)
{
	if (errno == EPIPE || errno == ECONNRESET)
		return refuse(why, ENETDOWN, "the RDS node has been killed");
	return refuse_errno(why, "talk to the RDS node");
}

static int post(int fd, struct request *request, const struct fd_parcel *parcel,
		struct refusal *why)
{
	uint64_t deadline = host_now() + NODE_PATIENCE;
	int error = 0;

	request->protocol = SOCKET_PROTOCOL;
	while (!error && send_with_fds(fd, request, sizeof(*request), parcel) < 0)
		error = errno == EAGAIN ? await_event(fd, POLLOUT, deadline, why) :
					  refuse_lost_contact(why);
	return error;
}

static int await_answer(int fd, uint64_t patience, struct answer *answer)
{
	struct reply *reply = &answer->reply;
	uint64_t deadline = patience == NEVER ? NEVER : host_now() + patience;
	int error = await_event(fd, POLLIN, deadline, &reply->why);

	answer->parcel.count = 0;
	if (error)
		return error;
	errno = ECONNRESET;
	if (receive_with_fds(fd, reply, sizeof(*reply), &answer->parcel) <= 0)
		return refuse_lost_contact(&reply->why);
	if (reply->protocol != SOCKET_PROTOCOL)
		reply->error = refuse(&reply->why, EPROTO,
				      "this fabric's RDS node is another version of verbatim; give "
				      "each version its own --fabric");
	if (reply->error)
		parcel_close(&answer->parcel);
	return reply->error;
}

int ask_on_connection(int connection, struct request *request, const struct fd_parcel *parcel,
		      uint64_t patience, struct answer *answer)
{
	UNDISTURBED_SCOPE;

	answer->parcel.count = 0;
	return post(connection, request, parcel, &answer->reply.why) ?:
		       await_answer(connection, patience, answer);
}

int ask_through_socket(int fd, struct request *request, struct answer *answer)
{
	UNDISTURBED_SCOPE;
	int ends[2], error;

	answer->parcel.count = 0;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return refuse_errno(&answer->reply.why, "talk to the RDS node");
	error = post(fd, request, &(struct fd_parcel){ 1, { ends[1] } }, &answer->reply.why);
	close(ends[1]);
	if (!error)
		error = await_answer(ends[0], NODE_PATIENCE, answer);
	close(ends[0]);
	return error;
}
