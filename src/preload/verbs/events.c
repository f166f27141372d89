#include "preload/verbs/events.h"

#include "host/explain/explain.h"
#include "preload/verbs/objects.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

struct queued_event {
	struct list link, object_link;
	struct object *object; /* NULL for an event of the port */
	enum ibv_event_type type;
};

#define queued_event_at(node) container_of(node, struct queued_event, link)

static void enqueue(struct context *context, struct object *object, enum ibv_event_type type)
{
	struct queued_event *event = malloc(sizeof(*event));

	if (!event) {
		log_line("%s %#x: out of memory: the event \"%s\" is lost",
			 object ? object->type->noun : "port",
			 object ? object->number : PORT_NUMBER, ibv_event_type_str(type));
		return;
	}
	*event = (struct queued_event){ .object = object, .type = type };
	list_append(&context->async_events, &event->link);
	list_init(&event->object_link);
	if (object)
		list_append(&object->queued_events, &event->object_link);
	event_fd_add(&context->async_fd);
}

void events_queue(struct object *object, enum ibv_event_type type)
{
	/* Branches raise events at the same time. They have rejoined before anybody takes one. */
	static struct lock raising;

	lock_take(&raising);
	if (!object->is_muted)
		enqueue(object->context, object, type);
	lock_drop(&raising);
}

void events_queue_for_owner(struct nic_owner *owner, enum ibv_event_type type)
{
	events_queue(container_of(owner, struct object, owner), type);
}

static void dequeue(struct context *context, struct queued_event *event)
{
	list_remove(&event->link);
	list_remove(&event->object_link);
	free(event);
	event_fd_take(&context->async_fd);
}

static void hear_port(struct port_listener *listener, enum ibv_event_type type)
{
	if (type != PORT_EVENT_FAILOVER)
		enqueue(container_of(listener, struct context, port_listener), NULL, type);
}

void events_open(struct context *context, struct host *host)
{
	list_init(&context->async_events);
	context->port_listener =
		(struct port_listener){ .device = context->device, .hear = hear_port };
	host_add_port_listener(host, &context->port_listener);
}

void events_close(struct context *context)
{
	list_remove(&context->port_listener.link);
	list_for_each(node, &context->async_events)
		dequeue(context, queued_event_at(node));
}

void events_mute(struct object *object)
{
	if (!object->element)
		return;
	object->is_muted = true;
	list_for_each(node, &object->queued_events)
		dequeue(object->context, container_of(node, struct queued_event, object_link));
	if (object->type->drop_events)
		object->type->drop_events(object);
}

static bool take_event(struct context *context, struct ibv_async_event *event)
{
	struct queued_event *first;

	if (list_is_empty(&context->async_events))
		return false;
	first = queued_event_at(context->async_events.next);
	*event = (struct ibv_async_event){ .event_type = first->type };
	if (first->object) {
		event->element.qp = first->object->element;
		events_count_delivery(first->object);
	} else {
		event->element.port_num = PORT_NUMBER;
	}
	dequeue(context, first);
	return true;
}

EXPORT int ibv_get_async_event(struct ibv_context *ibv, struct ibv_async_event *event)
{
	struct context *context = to_context(ibv);
	struct refusal why;
	int error = context_check_verb(context, "ibv_get_async_event", &why);

	while (!error && !(error = context_enter(context, &why))) {
		bool is_taken = take_event(context, event);

		host_leave(context->host);
		if (is_taken)
			return 0;
		error = event_fd_wait(ibv->async_fd);
		if (error) {
			errno = error;
			return -1;
		}
	}
	verb_failed(error, &why, "ibv_get_async_event(%s)", ibv->device->name);
	return -1;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		__atomic_fetch_add(&event->element.cq->async_events_completed, 1, __ATOMIC_RELAXED);
		events_acknowledge(&to_cq(event->element.cq)->object, 1);
		break;
	case IBV_EVENT_QP_FATAL ... IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		__atomic_fetch_add(&event->element.qp->events_completed, 1, __ATOMIC_RELAXED);
		events_acknowledge(&to_qp(event->element.qp)->object, 1);
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		__atomic_fetch_add(&event->element.srq->events_completed, 1, __ATOMIC_RELAXED);
		events_acknowledge(&to_srq(event->element.srq)->object, 1);
		break;
	default: /* of the port or the device, for which nothing waits */
		break;
	}
}

static int futex(_Atomic int32_t *word, int operation, int32_t value,
		 const struct timespec *timeout)
{
	int saved_errno = errno;
	int error = syscall(SYS_futex, word, operation, value, timeout) < 0 ? errno : 0;

	errno = saved_errno;
	return error;
}

void events_acknowledge(struct object *object, unsigned count)
{
	_Atomic int32_t *due = &object->acks_due;

	/* Before the subtraction, after which the object may be gone. */
	if (unlikely(count > (unsigned)MAX(*due / 2, 0)))
		explain_call(
			"%s %#x: the program acknowledges more events than it has had from it; "
			"if they are another's, destroying that one will hang",
			object->type->noun, object->number);
	if (unlikely(atomic_fetch_sub(due, (int32_t)(2 * count)) & 1))
		futex(due, FUTEX_WAKE_PRIVATE, 1, NULL);
}

void events_await_acks(struct object *object)
{
	static const struct timespec one_second = { .tv_sec = 1 };
	const struct timespec *patience = &one_second;
	const struct object_type *type = object->type;
	int32_t due;

	while ((due = atomic_fetch_or(&object->acks_due, 1) | 1) > 1) {
		if (futex(&object->acks_due, FUTEX_WAIT_PRIVATE, due, patience) != ETIMEDOUT)
			continue;
		explain_call(
			"%s(%s %#x): waiting until the program acknowledges %d more of its events",
			type->destroy_verb, type->noun, object->number, due / 2);
		patience = NULL;
	}
}
