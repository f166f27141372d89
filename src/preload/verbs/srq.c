/* Shared receive queues, plain and XRC. */
#include "preload/verbs/objects.h"

#define SRQ_MASK_XRC (IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ)

static int destroy_srq(struct object *object, struct refusal *why)
{
	return srq_destroy(((struct verbs_srq *)object)->engine, why);
}

static const struct object_type srq_type = {
	.noun = "SRQ",
	.create_verb = "ibv_create_srq",
	.destroy_verb = "ibv_destroy_srq",
	.holds_work = true,
	.handle_offset = offsetof(struct verbs_srq, ibv.handle),
	.destroy = destroy_srq,
};

/* Gives the attributes with all that comp_mask and the type leave out set to zero. */
static int read_attr(const struct ibv_srq_init_attr_ex *given, struct ibv_srq_init_attr_ex *attr,
		     struct refusal *why)
{
	uint32_t mask = given->comp_mask;

	*attr = (struct ibv_srq_init_attr_ex){
		.srq_context = given->srq_context,
		.attr = given->attr,
		.srq_type = mask & IBV_SRQ_INIT_ATTR_TYPE ? given->srq_type : IBV_SRQT_BASIC,
		.pd = mask & IBV_SRQ_INIT_ATTR_PD ? given->pd : NULL,
	};
	if (attr->srq_type != IBV_SRQT_BASIC && attr->srq_type != IBV_SRQT_XRC)
		return refuse(why, EOPNOTSUPP, "srq_type is %d; BASIC and XRC are supported",
			      attr->srq_type);
	if (!attr->pd)
		return refuse(why, EINVAL, "an SRQ needs pd, and its bit in comp_mask");
	if (attr->srq_type == IBV_SRQT_XRC) {
		if ((mask & SRQ_MASK_XRC) != SRQ_MASK_XRC || !given->xrcd || !given->cq)
			return refuse(why, EINVAL,
				      "an XRC SRQ needs xrcd and cq, and their bits in comp_mask");
		attr->xrcd = given->xrcd;
		attr->cq = given->cq;
	}
	return check_bits("comp_mask", mask,
			  IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | SRQ_MASK_XRC, EOPNOTSUPP,
			  why);
}

static int create_srq(struct verbs_srq *srq, const struct ibv_srq_init_attr_ex *attr,
		      struct ibv_srq_attr *granted, struct refusal *why)
{
	struct srq_attr engine_attr = {
		.sizes = attr->attr,
		.domain = attr->xrcd ? to_xrcd(attr->xrcd)->engine : NULL,
		.cq = attr->cq ? to_cq(attr->cq)->engine : NULL,
	};
	int error = srq_create(to_pd(attr->pd)->engine, &engine_attr, &srq->object.owner,
			       &srq->engine, why);

	if (error)
		return error;
	granted->max_wr = engine_attr.sizes.max_wr;
	granted->max_sge = engine_attr.sizes.max_sge;
	srq->object.element = &srq->ibv;
	srq->ibv.context = attr->pd->context;
	srq->ibv.srq_context = attr->srq_context;
	srq->ibv.pd = attr->pd;
	return 0;
}

static struct ibv_srq *new_srq(const char *verb, struct ibv_context *context,
			       const struct ibv_srq_init_attr_ex *given,
			       struct ibv_srq_attr *granted)
{
	struct ibv_srq_init_attr_ex attr;
	struct verbs_srq *srq;
	struct refusal why;
	int error = read_attr(given, &attr, &why);

	if (!error) {
		srq = object_new(context, &srq_type, sizeof(*srq));
		error = object_create(srq, &why, create_srq(srq, &attr, granted, &why),
				      pd_object(attr.pd), xrcd_object(attr.xrcd),
				      cq_object(attr.cq));
	}
	if (error)
		return verb_failed_null(error, &why, "%s(%u requests)", verb, attr.attr.max_wr);
	return &srq->ibv;
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *classic)
{
	struct ibv_srq_init_attr_ex attr = {
		.srq_context = classic->srq_context,
		.attr = classic->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_PD,
		.pd = pd,
	};

	return new_srq("ibv_create_srq", pd->context, &attr, &classic->attr);
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	return new_srq("ibv_create_srq_ex", context, attr, &attr->attr);
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	struct refusal why;
	int error = object_verb(&to_srq(srq)->object, "ibv_modify_srq", &why,
				srq_modify(to_srq(srq)->engine, attr, mask, &why));

	return verb_result(error, &why, "ibv_modify_srq(SRQ %#x)", srq->handle);
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	struct refusal why;
	int error = object_verb(&to_srq(srq)->object, "ibv_query_srq", &why,
				(srq_query(to_srq(srq)->engine, attr), 0));

	return verb_result(error, &why, "ibv_query_srq(SRQ %#x)", srq->handle);
}

static int get_srq_num(struct ibv_srq *ibv, uint32_t *number)
{
	const struct srq *srq = to_srq(ibv)->engine;
	struct refusal why;

	if (!srq->domain)
		return verb_failed(refuse(&why, EOPNOTSUPP, "only an XRC SRQ has a number"), &why,
				   "ibv_get_srq_num(SRQ %#x)", ibv->handle);
	*number = srq->number;
	return 0;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return object_destroy(&to_srq(srq)->object);
}

void install_srq_ops(struct verbs_context *verbs)
{
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
}
