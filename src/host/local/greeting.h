/* Passing a struct greeting and its segments over a Unix socket. */
#pragma once

#include "host/local/shared.h"

enum {
	GREETING_HOME,
	GREETING_CHANNEL,
	GREETING_FDS
};

/* The channel's descriptor is -1 in an answer. */
bool greeting_send(int socket, const struct greeting *greeting, const int fds[GREETING_FDS]);
/*
 * Returns 0, EAGAIN if it has yet to come, or another errno if it never will. Descriptors that did
 * not come are -1; the caller closes the others in any case.
 */
int greeting_receive(int socket, struct greeting *greeting, int fds[GREETING_FDS]);
