/* Memory windows. Binding one is a work request: see post.c. */
#include "preload/verbs/objects.h"

struct verbs_mw {
	struct object object;
	struct ibv_mw ibv;
	struct window *engine;
};

static int create_mw(struct verbs_mw *mw, struct ibv_pd *pd, enum ibv_mw_type type,
		     struct refusal *why)
{
	int error = window_create(to_pd(pd)->engine, type, &mw->engine, why);

	if (error)
		return error;
	mw->ibv.context = pd->context;
	mw->ibv.pd = pd;
	mw->ibv.rkey = mw->engine->key->rkey;
	mw->ibv.type = type;
	return 0;
}

static int destroy_mw(struct object *object, struct refusal *why)
{
	window_destroy(((struct verbs_mw *)object)->engine);
	return 0;
}

static const struct object_type mw_type = {
	.noun = "MW",
	.create_verb = "ibv_alloc_mw",
	.destroy_verb = "ibv_dealloc_mw",
	.handle_offset = offsetof(struct verbs_mw, ibv.handle),
	.destroy = destroy_mw,
};

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct verbs_mw *mw = object_new(pd->context, &mw_type, sizeof(*mw));
	struct refusal why;
	int error = object_create(mw, &why, create_mw(mw, pd, type, &why), pd_object(pd));

	if (error)
		return verb_failed_null(error, &why, "ibv_alloc_mw(PD %#x, type %d)", pd->handle,
					type);
	return &mw->ibv;
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return object_destroy(object_around(mw, struct verbs_mw));
}

void install_window_ops(struct verbs_context *verbs)
{
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
