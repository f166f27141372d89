/* The commands that librdmacm writes to a channel. */
#pragma once

#include "preload/cm/channel.h"

/*
 * Runs one, with the service's lock held. Returns 0 or an errno, which it has explained; but EAGAIN
 * only means that GET_EVENT has found no event.
 */
int command_execute(struct channel *channel, const void *bytes, size_t length);
