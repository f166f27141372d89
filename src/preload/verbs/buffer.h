/* The host memory of ibv_alloc_buf(). */
#pragma once

#include "preload/verbs/call.h"

/* What the program knows as the opaque struct ibv_buf. */
struct buffer;

/* A buffer is registered only within its bounds, and on the PD that it came from. */
int buffer_check_range(const struct buffer *buffer, const struct ibv_pd *pd, const void *address,
		       size_t length, struct refusal *why);
