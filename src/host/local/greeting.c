#include "host/local/greeting.h"

#include "host/insist.h"
#include "host/process.h"

#include <string.h>
#include <sys/socket.h>

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(GREETING_FDS * sizeof(int))];
};

bool send_with_descriptors(int socket, const void *bytes, size_t size, const int *fds, size_t count)
{
	union rights rights = { .room = { 0 } };
	struct msghdr message = {
		.msg_iov = &(struct iovec){ (void *)bytes, size },
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = CMSG_SPACE(count * sizeof(int)),
	};

	rights.header = (struct cmsghdr){ CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(&rights.header), fds, count * sizeof(int));
	return INSIST(sendmsg(socket, &message, MSG_NOSIGNAL)) == (ssize_t)size;
}

int peek_with_descriptors(int socket, void *bytes, size_t *size, int *fds, size_t count)
{
	union rights rights;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ bytes, *size },
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = CMSG_LEN(count * sizeof(int)),
	};
	ssize_t length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_PEEK);

	for (size_t i = 0; i < count; i++)
		fds[i] = -1;
	if (length <= 0)
		return length ? errno : ECONNRESET;
	*size = length;
	if (CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
	return message.msg_flags & MSG_CTRUNC ? EMFILE : 0;
}

bool greeting_send(int socket, const struct greeting *greeting, const int fds[GREETING_FDS])
{
	return send_with_descriptors(socket, greeting, sizeof(*greeting), fds,
				     fds[GREETING_CHANNEL] < 0 ? 1 : GREETING_FDS);
}

int greeting_receive(int socket, struct greeting *greeting, int fds[GREETING_FDS])
{
	size_t size = sizeof(*greeting);
	int error = peek_with_descriptors(socket, greeting, &size, fds, GREETING_FDS);

	if (error)
		return error;
	if (size != sizeof(*greeting) || greeting->protocol != LOCAL_PROTOCOL) {
		log_line(
			"a process of this fabric runs another version of verbatim, which this one "
			"cannot talk to; give each version its own --fabric");
		return EPROTO;
	}
	return recv(socket, greeting, size, 0) < 0 ? errno : 0;
}
