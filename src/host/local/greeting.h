/* Passing a struct greeting and its segments over a Unix socket. */
#pragma once

#include "host/local/shared.h"

enum {
	GREETING_HOME,
	GREETING_CHANNEL,
	GREETING_FDS
};

/* With up to GREETING_FDS descriptors. */
bool send_with_descriptors(int socket, const void *bytes, size_t size, const int *fds,
			   size_t count);
/*
 * Reads up to the next bytes that have descriptors, and leaves all in the socket: those that find
 * no room, which gives EMFILE, would otherwise be lost. Returns as greeting_receive() does.
 */
int peek_with_descriptors(int socket, void *bytes, size_t *size, int *fds, size_t count);

/* The channel's descriptor is -1 in an answer. */
bool greeting_send(int socket, const struct greeting *greeting, const int fds[GREETING_FDS]);
/*
 * Returns 0, EAGAIN if it has yet to come, or another errno if it never will. Descriptors that did
 * not come are -1; the caller closes the others in any case.
 */
int greeting_receive(int socket, struct greeting *greeting, int fds[GREETING_FDS]);
