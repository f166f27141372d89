/*
 * The life of whatever a program creates on a device.
 *
 * Each kind is a struct that begins with a struct object and embeds the public one. An object names
 * those that it uses, which keeps them from being destroyed first, lets EBUSY say who is to blame,
 * and gives ibv_close_device() the order in which to free what the program left.
 */
#pragma once

#include "preload/verbs/context.h"

#define OBJECT_MAX_USED 4

struct object;

/* Each hook is optional. All but disown() run with the engine's lock held. */
struct object_type {
	const char *noun;	  /* "CQ" */
	const char *destroy_verb; /* "ibv_destroy_cq" */
	const char *create_verb;  /* "ibv_create_cq", for rules; it stands for its variants too */
	size_t handle_offset;	  /* of the public struct's handle, if it has one */
	bool holds_work;
	/* Forgets queued events other than asynchronous ones. */
	void (*drop_events)(struct object *object);
	/* Frees all but the object's own memory. */
	int (*destroy)(struct object *object, struct refusal *why);
	/* Stands in for destroy() in a child that inherited the object. May be called twice. */
	void (*disown)(struct object *object);
};

struct object {
	struct host *host;
	struct context *context;
	const struct object_type *type;
	struct list link;
	uint32_t handle;
	uint32_t number; /* what messages call it: its handle, unless it has a better number */
	uint32_t users;
	struct object *used[OBJECT_MAX_USED]; /* any may be NULL */

	/* Events: see events.h. */
	struct nic_owner owner;
	void *element;		   /* the public struct, for ibv_async_event */
	struct list queued_events; /* so that it can go at once from among a storm of them */
	bool is_muted;
	_Atomic int32_t acks_due;
};

#define INHERITED_REASON "was created before fork(); a child must create its own"
#define refuse_inherited(why) refuse(why, EIO, "it " INHERITED_REASON)

/* Takes the engine's lock, unless it refuses. */
static inline int object_enter(const struct object *object, struct refusal *why)
{
	return likely(host_enter(object->host)) ? 0 : refuse_inherited(why);
}

/* Evaluates @call, which gives an errno, with the engine's lock held. */
#define object_locked(object, why, call)                \
	({                                              \
		int error_ = object_enter(object, why); \
		if (!error_) {                          \
			error_ = (call);                \
			host_leave((object)->host);     \
		}                                       \
		error_;                                 \
	})

#define object_check_verb(object, verb, why) context_check_verb((object)->context, verb, why)
/* The same as object_locked(), for the whole of a verb. */
#define object_verb(object, verb, why, call) \
	(object_check_verb(object, verb, why) ?: object_locked(object, why, call))

/* @size zeroed bytes that begin with an object, or NULL, which object_create() will refuse. */
void *object_new(struct ibv_context *context, const struct object_type *type, size_t size);

/*
 * Takes the engine's lock and evaluates @call, which gives an errno. If that is 0 the object from
 * object_new() becomes a user of the objects that follow, and otherwise it is freed.
 */
#define object_create(fresh, why, call, ...)                                                       \
	({                                                                                         \
		struct object *object_ = (struct object *)(fresh);                                 \
		int error_ = object_begin(object_,                                                 \
					  (struct object *[OBJECT_MAX_USED]){ __VA_ARGS__ }, why); \
		error_ ? error_ : object_end(object_, (call));                                     \
	})

/* The halves of object_create(). */
int object_begin(struct object *object, struct object *const used[OBJECT_MAX_USED],
		 struct refusal *why);
int object_end(struct object *object, int error);

/* With the lock held: replaces the object that used[@index] names. */
void object_use(struct object *object, unsigned index, struct object *used);
/* As the kernel does, refuses with @error if the program has overwritten the public handle. */
int object_check_handle(const struct object *object, int error, struct refusal *why);
/* Whether @used, which may be NULL, can be used by an object of @context. */
int object_check_usable(const struct object *used, const struct context *context,
			struct refusal *why);

/* The whole of a destroying verb: waits for acknowledgements, and reports a refusal. */
int object_destroy(struct object *object);
/* With the lock held, for an object that has no users and no events. */
int object_retire(struct object *object, struct refusal *why);

/* For ibv_close_device(): with the lock held, and for objects that a child inherited. */
void objects_destroy_all(struct list *objects);
void objects_disown_all(struct list *objects);

/* The object around a public struct, or NULL for NULL. */
#define object_around(public, type) ((public) ? &container_of(public, type, ibv)->object : NULL)
