#include "preload/verbs/object.h"

#include "preload/verbs/events.h"

#include <stdlib.h>

#define object_at(node) container_of(node, struct object, link)

void *object_new(struct ibv_context *context, const struct object_type *type, size_t size)
{
	struct object *object = calloc(1, size);

	if (!object)
		return NULL;
	object->context = to_context(context);
	object->type = type;
	list_init(&object->queued_events);
	object->owner.async_event = events_queue_for_owner;
	return object;
}

static uint32_t *public_handle(const struct object *object)
{
	return (uint32_t *)((char *)object + object->type->handle_offset);
}

int object_check_handle(const struct object *object, int error, struct refusal *why)
{
	if (object->type->handle_offset && *public_handle(object) != object->handle)
		return refuse(why, error, "the handle of %s %#x has been overwritten with %#x",
			      object->type->noun, object->number, *public_handle(object));
	return 0;
}

int object_check_usable(const struct object *used, const struct context *context,
			struct refusal *why)
{
	if (!used)
		return 0;
	if (used->context != context)
		return refuse(why, EINVAL, "%s %#x belongs to another ibv_context",
			      used->type->noun, used->number);
	if (used->host != context->host)
		return refuse(why, EIO, "%s %#x " INHERITED_REASON, used->type->noun, used->number);
	return object_check_handle(used, EINVAL, why);
}

int object_begin(struct object *object, struct object *const used[OBJECT_MAX_USED],
		 struct refusal *why)
{
	int error = object ? object_check_verb(object, object->type->create_verb, why) :
			     refuse_out_of_memory(why);

	error = error ?: context_enter(object->context, why);
	if (error) {
		free(object);
		return error;
	}
	object->host = object->context->host;
	object->number = object->handle = ++object->context->last_handle;
	if (object->type->handle_offset)
		*public_handle(object) = object->handle;
	for (unsigned i = 0; i < OBJECT_MAX_USED; i++) {
		object->used[i] = used[i];
		error = object_check_usable(used[i], object->context, why);
		if (error)
			return object_end(object, error);
	}
	return 0;
}

int object_end(struct object *object, int error)
{
	struct host *host = object->host;

	if (error) {
		free(object);
	} else {
		for (unsigned i = 0; i < OBJECT_MAX_USED; i++)
			if (object->used[i])
				object->used[i]->users++;
		list_append(&object->context->objects, &object->link);
	}
	host_leave(host);
	return error;
}

void object_use(struct object *object, unsigned index, struct object *used)
{
	if (used)
		used->users++;
	if (object->used[index])
		object->used[index]->users--;
	object->used[index] = used;
}

static bool uses(const struct object *user, const struct object *object)
{
	for (unsigned i = 0; i < OBJECT_MAX_USED; i++)
		if (user->used[i] == object)
			return true;
	return false;
}

static COLD int refuse_busy(const struct object *object, struct refusal *why)
{
	const struct object *first = NULL;
	unsigned others = 0;

	list_for_each(node, &object->context->objects) {
		if (!uses(object_at(node), object))
			continue;
		if (first)
			others++;
		else
			first = object_at(node);
	}
	if (!first)
		__builtin_unreachable();
	if (others)
		return refuse(why, EBUSY, "%s %#x and %u more still use it", first->type->noun,
			      first->number, others);
	return refuse(why, EBUSY, "%s %#x still uses it", first->type->noun, first->number);
}

int object_retire(struct object *object, struct refusal *why)
{
	int error = object->type->destroy ? object->type->destroy(object, why) : 0;

	if (error)
		return error;
	for (unsigned i = 0; i < OBJECT_MAX_USED; i++)
		object_use(object, i, NULL);
	list_remove(&object->link);
	free(object);
	return 0;
}

static void disown(struct object *object)
{
	if (object->type->disown)
		object->type->disown(object);
}

static void await_acks(struct object *object)
{
	if (!events_are_unacknowledged(object))
		return;
	host_leave(object->host);
	events_await_acks(object);
	host_enter(object->host);
}

/* The object outlives the wait: whoever holds its event may poll or query it before the ack. */
static int destroy_unused(struct object *object, struct refusal *why)
{
	events_mute(object);
	await_acks(object);

	int error = object->users ? refuse_busy(object, why) : object_retire(object, why);

	if (error)
		object->is_muted = false;
	return error;
}

int object_destroy(struct object *object)
{
	const struct object_type *type = object->type;
	uint32_t number = object->number;
	struct host *host = object->host;
	struct refusal why;
	int error;

	if (!host_enter(host)) {
		disown(object);
		return 0;
	}
	error = object_check_verb(object, type->destroy_verb, &why) ?:
			object_check_handle(object, ENOENT, &why);
	if (!error)
		error = object->users ? refuse_busy(object, &why) : destroy_unused(object, &why);
	host_leave(host);
	return verb_result(error, &why, "%s(%s %#x)", type->destroy_verb, type->noun, number);
}

/*
 * Newest first does nearly all in one pass. A second is for a region that moved to a newer PD, or
 * that an older window is bound to. Queues go before all, so that no region goes from under work.
 */
void objects_destroy_all(struct list *objects)
{
	struct refusal why;
	bool made_progress = true;

	/* Not for the program's events, but for a thread that spins on a channel. */
	list_for_each(node, objects) {
		if (!object_at(node)->element)
			await_acks(object_at(node));
	}
	for (bool only_queues = true; made_progress; only_queues = false) {
		made_progress = only_queues;
		for (struct list *node = objects->prev, *older; node != objects; node = older) {
			older = node->prev;
			if (only_queues && !object_at(node)->type->holds_work)
				continue;
			events_mute(object_at(node));
			if (!object_at(node)->users && !object_retire(object_at(node), &why))
				made_progress = true;
		}
	}
}

void objects_disown_all(struct list *objects)
{
	list_for_each(node, objects)
		disown(object_at(node));
}
