/* Creating, resizing and destroying completion queues. */
#include "preload/verbs/objects.h"

#define WC_TIMESTAMPS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

static int destroy_cq(struct object *object, struct refusal *why)
{
	struct verbs_cq *cq = (struct verbs_cq *)object;
	int error = cq_destroy(cq->engine, why);

	if (!error && cq->ibv.channel)
		cq->ibv.channel->refcnt--;
	return error;
}

static const struct object_type cq_type = {
	.noun = "CQ",
	.create_verb = "ibv_create_cq",
	.destroy_verb = "ibv_destroy_cq",
	.handle_offset = offsetof(struct verbs_cq, ibv.handle),
	.drop_events = channel_drop_events,
	.destroy = destroy_cq,
};

static int check_attr(const struct ibv_cq_init_attr_ex *attr, struct refusal *why)
{
	if (attr->comp_vector >= COMPLETION_VECTORS)
		return refuse(why, EINVAL, "comp_vector is %d, but num_comp_vectors is %d",
			      (int)attr->comp_vector, COMPLETION_VECTORS);
	if ((attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) &&
	    !(attr->parent_domain && to_pd(attr->parent_domain)->is_parent))
		return refuse(why, EINVAL, "parent_domain is not from ibv_alloc_parent_domain()");
	return check_bits("comp_mask", attr->comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD, EINVAL, why) ?:
		       check_bits("wc_flags", attr->wc_flags, IBV_WC_STANDARD_FLAGS | WC_TIMESTAMPS,
				  EOPNOTSUPP, why);
}

static int join_channel(struct verbs_cq *cq, struct verbs_channel *channel, unsigned vector,
			struct refusal *why)
{
	int error = notifier_attach(&channel->notifier, cq->engine, vector, why);

	if (error)
		cq_destroy(cq->engine, why);
	return error;
}

static int create_cq(struct verbs_cq *cq, const struct ibv_cq_init_attr_ex *attr,
		     struct refusal *why)
{
	struct context *context = cq->object.context;
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	struct cq_attr engine_attr = {
		.size = attr->cqe,
		.has_timestamps = attr->wc_flags & WC_TIMESTAMPS,
		.ignores_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
	};
	int error =
		check_bits("flags", flags,
			   IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
			   EOPNOTSUPP, why);

	if (!error)
		error = check_attr(attr, why);
	if (!error)
		error = cq_create(context->nic, &engine_attr, &cq->object.owner, &cq->engine, why);
	if (!error && attr->channel)
		error = join_channel(cq, to_channel(attr->channel), attr->comp_vector, why);
	if (error)
		return error;
	cq->object.owner.completion_event = channel_notify;
	cq->object.element = &cq->ibv;
	cq->ibv.context = &context->verbs.context;
	cq->ibv.channel = attr->channel;
	cq->ibv.cq_context = attr->cq_context;
	cq->ibv.cqe = (int)cq->engine->mask;
	if (attr->channel)
		attr->channel->refcnt++;
	cq->needs_lock = !(flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	poll_init_extended(cq);
	return 0;
}

static struct verbs_cq *new_cq(const char *verb, struct ibv_context *context,
			       const struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_pd *parent =
		attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD ? attr->parent_domain : NULL;
	struct verbs_cq *cq = object_new(context, &cq_type, sizeof(*cq));
	struct refusal why;
	int error = object_create(cq, &why, create_cq(cq, attr, &why),
				  channel_object(attr->channel), pd_object(parent));

	if (error)
		return verb_failed_null(error, &why, "%s(%d entries)", verb, (int)attr->cqe);
	return cq;
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
				    struct ibv_comp_channel *channel, int vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = (uint32_t)size,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = (uint32_t)vector,
	};
	struct verbs_cq *cq = new_cq("ibv_create_cq", context, &attr);

	return cq ? &cq->ibv : NULL;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct verbs_cq *cq = new_cq("ibv_create_cq_ex", context, attr);

	return cq ? &cq->ex : NULL;
}

static int resize_cq(struct verbs_cq *cq, int size, struct refusal *why)
{
	int error = cq_resize(cq->engine, (uint32_t)size, why);

	cq->ibv.cqe = (int)cq->engine->mask;
	return error;
}

EXPORT int ibv_resize_cq(struct ibv_cq *cq, int size)
{
	struct refusal why;
	int error = object_verb(&to_cq(cq)->object, "ibv_resize_cq", &why,
				resize_cq(to_cq(cq), size, &why));

	return verb_result(error, &why, "ibv_resize_cq(CQ %#x, %d entries)", cq->handle, size);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return object_destroy(&to_cq(cq)->object);
}

void install_cq_ops(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
}
