#include "host/local/greeting.h"

#include "host/process.h"

#include <string.h>
#include <sys/socket.h>

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(GREETING_FDS * sizeof(int))];
};

bool greeting_send(int socket, const struct greeting *greeting, const int fds[GREETING_FDS])
{
	size_t size = (fds[GREETING_CHANNEL] < 0 ? 1 : GREETING_FDS) * sizeof(int);
	union rights rights = { .room = { 0 } };
	struct msghdr message = {
		.msg_iov = &(struct iovec){ (void *)greeting, sizeof(*greeting) },
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = CMSG_SPACE(size),
	};

	rights.header = (struct cmsghdr){ CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(&rights.header), fds, size);
	return sendmsg(socket, &message, MSG_NOSIGNAL) == sizeof(*greeting);
}

int greeting_receive(int socket, struct greeting *greeting, int fds[GREETING_FDS])
{
	union rights rights;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ greeting, sizeof(*greeting) },
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = sizeof(rights),
	};
	ssize_t length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_PEEK);

	fds[GREETING_HOME] = -1;
	fds[GREETING_CHANNEL] = -1;
	if (length <= 0)
		return length ? errno : ECONNRESET;
	if (CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));

	if (length != sizeof(*greeting) || greeting->protocol != LOCAL_PROTOCOL) {
		log_line(
			"a process of this fabric runs another version of verbatim, which this one "
			"cannot talk to; give each version its own --fabric");
		return EPROTO;
	}
	/* Descriptors that find no room would be lost with the message, so it stays for now. */
	if (message.msg_flags & MSG_CTRUNC)
		return EMFILE;
	return recv(socket, greeting, sizeof(*greeting), 0) < 0 ? errno : 0;
}
