/*
 * Asynchronous events, and the acknowledgements that destroying an object waits for.
 *
 * object.acks_due is twice the events, of either kind, that the program has been given and has not
 * acknowledged, plus one once a destroy sleeps on it. An acknowledgement is then a single atomic
 * operation, after which it reads nothing of an object that may be gone.
 */
#pragma once

#include "preload/verbs/object.h"

/* The next six are called with the engine's lock held. */

/* Between these a context gets the events of its port. */
void events_open(struct context *context, struct host *host);
void events_close(struct context *context);

void events_queue(struct object *object, enum ibv_event_type type);
/* The same as a nic_owner.async_event. */
void events_queue_for_owner(struct nic_owner *owner, enum ibv_event_type type);
/* Drops the object's queued events, and any that come later. */
void events_mute(struct object *object);

static inline void events_count_delivery(struct object *object)
{
	atomic_fetch_add_explicit(&object->acks_due, 2, memory_order_relaxed);
}

static inline bool events_are_unacknowledged(const struct object *object)
{
	return object->acks_due > 1;
}

void events_acknowledge(struct object *object, unsigned count);
/* Says what it is waiting for, if that takes long. */
void events_await_acks(struct object *object);
