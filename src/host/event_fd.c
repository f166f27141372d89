/*
 * A socket pair with a byte in it for each event, as far as it has room, and one at least while
 * there are any. A real descriptor gives poll(), both modes of epoll, O_NONBLOCK, signals and
 * cancellation their true meaning.
 */
#include "host/event_fd.h"

#include "host/custody.h"
#include "host/insist.h"
#include "host/system.h"

#include <sys/socket.h>
#include <unistd.h>

int event_fd_open(struct event_fd *events, struct refusal *why)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return refuse_errno(why, "make an event descriptor");
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		ends[i] = above_stdio(ends[i]);
	*events =
		(struct event_fd){ ends[0], ends[1], custody_show(ends[0]), custody_hide(ends[1]) };
	return 0;
}

void event_fd_close(struct event_fd *events)
{
	UNDISTURBED_SCOPE;

	if (custody_holds(events->fd, events->fd_ticket))
		custody_close(events->fd);
	if (custody_holds(events->feed, events->feed_ticket))
		custody_close(events->feed);
}

void event_fd_add(struct event_fd *events)
{
	UNDISTURBED_SCOPE;

	events->events++;
	if (send_wake_up(events->feed))
		events->bytes++;
}

void event_fd_take(struct event_fd *events)
{
	UNDISTURBED_SCOPE;
	char byte;

	if (--events->events < events->bytes) {
		if (custody_holds(events->fd, events->fd_ticket))
			recv(events->fd, &byte, 1, MSG_DONTWAIT);
		events->bytes--;
	}
}

int event_fd_wait(int fd)
{
	int saved = errno;
	char byte;
	ssize_t length = recv(fd, &byte, 1, MSG_PEEK);
	int error = length < 0 ? errno : 0;

	/* Another thread closed it. On a real device the waiter would hear nothing of that. */
	if (length == 0 || error == ECONNRESET) {
		pause();
		error = EINTR;
	}
	errno = saved;
	return error;
}
