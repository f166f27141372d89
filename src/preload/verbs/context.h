/*
 * An open device. The engine's lock guards all that changes in it, and in its objects.
 *
 * A forked child cannot use its parent's objects, which keep the parent's host. It can use the
 * context, as on hardware: the first thing that it creates there gives it a host of its own.
 */
#pragma once

#include "host/event_fd.h"
#include "host/host.h"
#include "host/tap/rules.h"
#include "preload/verbs/call.h"

#define DEVICE_MEMORY_SIZE ((size_t)128 * 1024)

struct context {
	struct host *_Atomic host;
	struct nic *nic;
	struct port *port;
	unsigned device;
	int command_fd; /* takes no commands, but programs dup() and close() it */
	uint32_t command_ticket;

	struct list objects; /* oldest first */
	struct list inherited_objects;
	uint32_t last_handle;
	size_t device_memory_used;

	struct list async_events;
	struct event_fd async_fd;
	struct port_listener port_listener;

	struct verbs_context verbs;
	/* mlx4dv_query_device() takes any context for its own, and reads about 9 KiB past it. */
	char vendor_tail[16 * 1024];
};

static inline struct context *to_context(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

/* Whether a rule has the verb fail. */
#define context_check_verb(context, verb, why) tap_check_verb(verb, (context)->device, why)

/* Takes the lock of context->host, which is first replaced if it is inherited. */
int context_enter(struct context *context, struct refusal *why);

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
