/*
 * A descriptor that is readable while a queue holds events, for the program to wait on. The queue
 * itself, and the lock around all calls but event_fd_wait(), are the caller's.
 */
#pragma once

#include "base/refusal.h"

struct event_fd {
	int fd; /* the program's end */
	int feed;
	uint32_t fd_ticket, feed_ticket; /* see custody.h */
	unsigned events, bytes;
};

int event_fd_open(struct event_fd *events, struct refusal *why);
void event_fd_close(struct event_fd *events);

/* One event was queued, or taken. Both keep errno. */
void event_fd_add(struct event_fd *events);
void event_fd_take(struct event_fd *events);

/*
 * Waits as read() would until the descriptor is readable, and takes nothing: returns 0, EAGAIN
 * under O_NONBLOCK, or EINTR. A cancellation point.
 */
int event_fd_wait(int fd);
