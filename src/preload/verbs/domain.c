/* Protection, thread and parent domains. */
#include "preload/verbs/objects.h"

/* Older headers do not name it. It matters only to devices that DMA through bounce buffers. */
#define PARENT_DOMAIN_ALLOWS_UNPROTECTED (1U << 2)

struct verbs_td {
	struct object object;
	struct ibv_td ibv;
};

static int destroy_pd(struct object *object, struct refusal *why)
{
	return pd_destroy(((struct verbs_pd *)object)->engine, why);
}

static const struct object_type pd_type = {
	.noun = "PD",
	.create_verb = "ibv_alloc_pd",
	.destroy_verb = "ibv_dealloc_pd",
	.handle_offset = offsetof(struct verbs_pd, ibv.handle),
	.destroy = destroy_pd,
};

static const struct object_type parent_type = {
	.noun = "parent domain",
	.create_verb = "ibv_alloc_parent_domain",
	.destroy_verb = "ibv_dealloc_pd",
};

static const struct object_type td_type = {
	.noun = "thread domain",
	.create_verb = "ibv_alloc_td",
	.destroy_verb = "ibv_dealloc_td",
};

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct verbs_pd *pd = object_new(context, &pd_type, sizeof(*pd));
	struct refusal why;
	int error = object_create(pd, &why, pd_create(to_context(context)->nic, &pd->engine, &why),
				  NULL);

	if (error)
		return verb_failed_null(error, &why, "ibv_alloc_pd(%s)", context->device->name);
	pd->ibv.context = context;
	return &pd->ibv;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return object_destroy(&to_pd(pd)->object);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct verbs_td *td = object_new(context, &td_type, sizeof(*td));
	struct refusal why;
	int error = object_create(td, &why,
				  check_bits("comp_mask", attr->comp_mask, 0, EINVAL, &why), NULL);

	if (error)
		return verb_failed_null(error, &why, "ibv_alloc_td(%s)", context->device->name);
	td->ibv.context = context;
	return &td->ibv;
}

static int dealloc_td(struct ibv_td *td)
{
	return object_destroy(object_around(td, struct verbs_td));
}

/* A device need not call the allocators, and this one has no buffers to ask them for. */
static int check_parent_domain(const struct ibv_parent_domain_init_attr *attr, struct refusal *why)
{
	if (!attr->pd)
		return refuse(why, EINVAL, "pd is NULL");
	if (to_pd(attr->pd)->is_parent)
		return refuse(why, EINVAL, "pd is itself a parent domain");
	return check_bits("comp_mask", attr->comp_mask,
			  IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
				  IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
				  PARENT_DOMAIN_ALLOWS_UNPROTECTED,
			  EINVAL, why);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	struct verbs_pd *parent = object_new(context, &parent_type, sizeof(*parent));
	struct refusal why;
	int error = object_create(parent, &why, check_parent_domain(attr, &why),
				  pd_object(attr->pd), object_around(attr->td, struct verbs_td));

	if (error)
		return verb_failed_null(error, &why, "ibv_alloc_parent_domain(%s)",
					context->device->name);
	parent->ibv = *attr->pd;
	parent->engine = to_pd(attr->pd)->engine;
	parent->is_parent = true;
	parent->is_single_threaded = attr->td;
	return &parent->ibv;
}

void install_domain_ops(struct verbs_context *verbs)
{
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->alloc_parent_domain = alloc_parent_domain;
}
