/* An open device. The engine's lock guards all that changes in it, and in its objects. */
#pragma once

#include "host/event_fd.h"
#include "host/host.h"
#include "preload/verbs/call.h"

#define COMPLETION_VECTORS 64
#define DEVICE_MEMORY_SIZE ((size_t)128 * 1024)

struct context {
	struct host *host;
	struct nic *nic;
	struct port *port;
	unsigned device;
	int command_fd; /* takes no commands, but programs dup() and close() it */

	struct list objects; /* oldest first */
	uint32_t last_handle;
	size_t device_memory_used;

	struct list async_events;
	struct event_fd async_fd;

	struct verbs_context verbs;
	/* mlx4dv_query_device() takes any context for its own, and reads about 9 KiB past it. */
	char vendor_tail[16 * 1024];
};

static inline struct context *to_context(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

int refuse_inherited(struct refusal *why) COLD;

/* Takes the engine's lock, unless it refuses. */
static inline int context_enter(struct context *context, struct refusal *why)
{
	return likely(host_enter(context->host)) ? 0 : refuse_inherited(why);
}

/* Evaluates @call, which gives an errno, with the engine's lock held. */
#define context_locked(context, why, call)                \
	({                                                \
		int error_ = context_enter(context, why); \
		if (!error_) {                            \
			error_ = (call);                  \
			host_leave((context)->host);      \
		}                                         \
		error_;                                   \
	})

/* Each file fills in the operations that <infiniband/verbs.h> calls through the context. */
void install_cq_ops(struct verbs_context *verbs);
void install_device_memory_ops(struct verbs_context *verbs);
void install_domain_ops(struct verbs_context *verbs);
void install_poll_ops(struct verbs_context *verbs);
void install_post_ops(struct verbs_context *verbs);
void install_qp_ops(struct verbs_context *verbs);
void install_query_ops(struct verbs_context *verbs);
void install_region_ops(struct verbs_context *verbs);
void install_srq_ops(struct verbs_context *verbs);
void install_unsupported_ops(struct verbs_context *verbs);
void install_window_ops(struct verbs_context *verbs);
void install_xrcd_ops(struct verbs_context *verbs);
