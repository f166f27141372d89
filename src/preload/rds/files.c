/* The files of /proc/driver/rds. A read gets a snapshot, and a write goes to the node. */
#include "host/process.h"
#include "preload/rds/rds.h"
#include "socket/launch.h"
#include "socket/report.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fail(int error, const struct refusal *why)
{
	log_line("/proc/driver/rds: %s: %s", strerrorname_np(error), why->text);
	errno = error;
	return -1;
}

int rds_file_show(int fd, enum report_kind kind)
{
	struct report report;
	struct refusal why;
	int error = report_fetch(kind, &report, &why);

	if (error)
		return fail(error, &why);

	char *text = report_text(&report);
	int result = text ? dprintf(fd, "%s", text) : -1;

	free(text);
	free(report.lines);
	return result;
}

int rds_config_open(int flags)
{
	struct fd_parcel complaints = {
		fcntl(STDERR_FILENO, F_GETFD) >= 0 && !process_settings()->quiet, { STDERR_FILENO }
	};
	struct answer answer;
	int error =
		ask_node(&(struct request){ .kind = REQUEST_OPEN_CONFIG }, &complaints, &answer);

	if (error)
		return fail(error, &answer.reply.why);

	int fd = take_lowest_number(&answer.parcel, flags & O_CLOEXEC);

	syscall(SYS_setsockopt, fd, SOL_SOCKET, SO_PEEK_OFF, &(int){ 0 }, sizeof(int));
	rds_suspect(fd);
	return fd;
}

/* The text is one message. Peeking from an offset lets it be read in parts. */
ssize_t rds_config_read(int fd, const struct iovec *pieces, int count)
{
	return syscall(SYS_recvmsg, fd, &(struct msghdr){ NULL, 0, (void *)pieces, count },
		       MSG_PEEK);
}

static int await_verdict(int fd)
{
	int error = 0;

	while (poll(&(struct pollfd){ fd, POLLIN }, 1, NODE_PATIENCE / MILLISECOND) < 0 &&
	       (errno == EINTR || errno == ENOMEM))
		continue;
	if (syscall(SYS_recvfrom, fd, &error, sizeof(error), MSG_DONTWAIT, NULL, NULL) !=
	    sizeof(error))
		return EIO;
	return error;
}

ssize_t rds_config_write(int fd, const struct iovec *pieces, int count)
{
	int ends[2], error;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -1;

	ssize_t length =
		send_pieces_with_fds(fd, pieces, count, &(struct fd_parcel){ 1, { ends[1] } }, 0);

	error = length < 0 ? errno : 0;
	close(ends[1]);
	if (!error)
		error = await_verdict(ends[0]);
	close(ends[0]);
	if (!error)
		return length;
	errno = error;
	return -1;
}
