/* Creating, changing and destroying queue pairs. */
#include "preload/verbs/events.h"
#include "preload/verbs/objects.h"

#define QP_INIT_MASK                                                                   \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | \
	 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
#define QP_OPEN_MASK (IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE)

#define qp_of_owner(pointer) container_of(pointer, struct verbs_qp, object.owner)
#define sibling_at(node) container_of(node, struct verbs_qp, siblings)

/* The engine knows one owner, which speaks for its siblings. */
static void queue_for_siblings(struct nic_owner *owner, enum ibv_event_type type)
{
	struct verbs_qp *qp = qp_of_owner(owner);

	events_queue(&qp->object, type);
	list_for_each(node, &qp->siblings)
		events_queue(&sibling_at(node)->object, type);
}

static int destroy_qp(struct object *object, struct refusal *why)
{
	struct verbs_qp *qp = (struct verbs_qp *)object;

	if (!list_is_linked(&qp->siblings))
		return qp_destroy(qp->engine, why);
	qp->engine->owner = &sibling_at(qp->siblings.next)->object.owner;
	list_remove(&qp->siblings);
	return 0;
}

static const struct object_type qp_type = {
	.noun = "QP",
	.create_verb = "ibv_create_qp",
	.destroy_verb = "ibv_destroy_qp",
	.holds_work = true,
	.handle_offset = offsetof(struct verbs_qp, ibv.handle),
	.destroy = destroy_qp,
};

static void publish(struct verbs_qp *qp, struct qp *engine, void *qp_context)
{
	qp->engine = engine;
	list_init(&qp->siblings);
	list_init(&qp->groups);
	qp->ibv.context = &qp->object.context->verbs.context;
	qp->ibv.qp_context = qp_context;
	qp->ibv.qp_num = engine->qpn;
	qp->ibv.state = engine->state;
	qp->ibv.qp_type = engine->type;
	qp->object.number = engine->qpn;
	qp->object.element = &qp->ibv;
	qp->object.owner.async_event = queue_for_siblings;
}

/* Gives the attributes with all that comp_mask and the type leave out set to zero. */
static struct ibv_qp_init_attr_ex read_attr(const struct ibv_qp_init_attr_ex *given)
{
	uint32_t mask = given->comp_mask;
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = given->qp_context,
		.cap = given->cap,
		.qp_type = given->qp_type,
		.sq_sig_all = given->sq_sig_all,
		.comp_mask = mask,
		.create_flags = mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? given->create_flags : 0,
		.send_ops_flags =
			mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? given->send_ops_flags : 0,
	};

	/* An XRC_RECV QP has no use for a PD, but librdmacm expects to find it in the ibv_qp. */
	attr.pd = mask & IBV_QP_INIT_ATTR_PD ? given->pd : NULL;
	if (attr.qp_type == IBV_QPT_XRC_RECV) {
		attr.xrcd = mask & IBV_QP_INIT_ATTR_XRCD ? given->xrcd : NULL;
		return attr;
	}
	attr.send_cq = given->send_cq;
	if (attr.qp_type != IBV_QPT_XRC_SEND) {
		attr.recv_cq = given->recv_cq;
		attr.srq = given->srq;
	}
	return attr;
}

static int check_attr(const struct ibv_qp_init_attr_ex *attr, struct refusal *why)
{
	int error = check_bits("comp_mask", attr->comp_mask, QP_INIT_MASK, EOPNOTSUPP, why);

	if (!error)
		error = check_bits("create_flags", attr->create_flags, 0, EOPNOTSUPP, why);
	if (error)
		return error;
	if (attr->qp_type == IBV_QPT_XRC_RECV && !attr->xrcd)
		return refuse(why, EINVAL, "it needs xrcd, and its bit in comp_mask");
	if (attr->qp_type != IBV_QPT_XRC_RECV && !attr->pd)
		return refuse(why, EINVAL, "it needs pd, and its bit in comp_mask");
	return batch_check_operations(attr->qp_type, attr->send_ops_flags, why);
}

static bool is_extended(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
}

static int create_qp(struct verbs_qp *qp, const struct ibv_qp_init_attr_ex *attr,
		     struct ibv_qp_cap *granted, struct refusal *why)
{
	struct context *context = qp->object.context;
	struct qp_init init = {
		.type = attr->qp_type,
		.port = context->port,
		.pd = attr->pd && !attr->xrcd ? to_pd(attr->pd)->engine : NULL,
		.send_cq = attr->send_cq ? to_cq(attr->send_cq)->engine : NULL,
		.receive_cq = attr->recv_cq ? to_cq(attr->recv_cq)->engine : NULL,
		.srq = attr->srq ? to_srq(attr->srq)->engine : NULL,
		.domain = attr->xrcd ? to_xrcd(attr->xrcd)->engine : NULL,
		.cap = attr->cap,
		.signals_all = attr->sq_sig_all,
	};
	struct qp *engine;
	int error = check_attr(attr, why);

	if (!error)
		error = qp_create(context->nic, &init, &qp->object.owner, &engine, why);
	if (error)
		return error;
	*granted = init.cap;
	publish(qp, engine, attr->qp_context);
	qp->ibv.pd = attr->pd;
	qp->ibv.send_cq = attr->send_cq;
	qp->ibv.recv_cq = attr->recv_cq;
	qp->ibv.srq = attr->srq;
	if (is_extended(attr))
		batch_init(qp, (struct batch *)(qp + 1),
			   attr->pd && to_pd(attr->pd)->is_single_threaded);
	return 0;
}

static struct ibv_qp *new_qp(const char *verb, struct ibv_context *context,
			     const struct ibv_qp_init_attr_ex *given, struct ibv_qp_cap *granted)
{
	struct ibv_qp_init_attr_ex attr = read_attr(given);
	struct object *domain = attr.xrcd ? xrcd_object(attr.xrcd) : pd_object(attr.pd);
	struct verbs_qp *qp = object_new(context, &qp_type,
					 sizeof(*qp) + (is_extended(&attr) ? batch_size() : 0));
	struct refusal why;
	int error = object_create(qp, &why, create_qp(qp, &attr, granted, &why), domain,
				  cq_object(attr.send_cq), cq_object(attr.recv_cq),
				  srq_object(attr.srq));

	if (error)
		return verb_failed_null(error, &why, "%s(%s)", verb, qp_type_name(attr.qp_type));
	return &qp->ibv;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *classic)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = classic->qp_context,
		.send_cq = classic->send_cq,
		.recv_cq = classic->recv_cq,
		.srq = classic->srq,
		.cap = classic->cap,
		.qp_type = classic->qp_type,
		.sq_sig_all = classic->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct refusal why;

	/* ibv_create_qp_ex() comes here too, if comp_mask has only the PD's bit. */
	if (!pd)
		return verb_failed_null(refuse(&why, EINVAL, "pd is NULL"), &why, "ibv_create_qp");
	return new_qp("ibv_create_qp", pd->context, &attr, &classic->cap);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	return new_qp("ibv_create_qp_ex", context, attr, &attr->cap);
}

static int open_sibling(struct verbs_qp *qp, const struct ibv_qp_open_attr *attr,
			struct refusal *why)
{
	int error = check_bits("comp_mask", attr->comp_mask,
			       QP_OPEN_MASK | IBV_QP_OPEN_ATTR_CONTEXT, EOPNOTSUPP, why);
	struct qp *engine;

	if (error)
		return error;
	if ((attr->comp_mask & QP_OPEN_MASK) != QP_OPEN_MASK || !attr->xrcd)
		return refuse(why, EINVAL,
			      "it needs qp_num, xrcd and qp_type, and their bits in comp_mask");
	if (attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse(why, EINVAL, "only an XRC_RECV QP can be opened");
	engine = qp_find(qp->object.context->nic, attr->qp_num);
	if (!engine || engine->domain != to_xrcd(attr->xrcd)->engine)
		return refuse(why, EINVAL, "the XRC domain has no such QP in this process");
	publish(qp, engine, attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);
	list_append(&qp_of_owner(engine->owner)->siblings, &qp->siblings);
	return 0;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct ibv_xrcd *xrcd = attr->comp_mask & IBV_QP_OPEN_ATTR_XRCD ? attr->xrcd : NULL;
	struct verbs_qp *qp = object_new(context, &qp_type, sizeof(*qp));
	struct refusal why;
	int error = object_create(qp, &why, open_sibling(qp, attr, &why), xrcd_object(xrcd));

	if (error)
		return verb_failed_null(error, &why, "ibv_open_qp(QP %#x)", attr->qp_num);
	return &qp->ibv;
}

static int modify_qp(struct verbs_qp *qp, const struct ibv_qp_attr *attr, int mask,
		     enum ibv_qp_state *from, struct refusal *why)
{
	int error;

	*from = qp->engine->state;
	error = object_check_handle(&qp->object, EINVAL, why);
	if (!error)
		error = qp_modify(qp->engine, attr, mask, why);
	if (!error && (mask & IBV_QP_STATE))
		qp->ibv.state = attr->qp_state;
	return error;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state from = qp->state;
	struct refusal why;
	int error = object_verb(&to_qp(qp)->object, "ibv_modify_qp", &why,
				modify_qp(to_qp(qp), attr, mask, &from, &why));

	return verb_result(error, &why, "ibv_modify_qp(QP %#x, %s -> %s)", qp->qp_num,
			   qp_state_name(from),
			   qp_state_name(mask & IBV_QP_STATE ? attr->qp_state : from));
}

static int query_qp(struct verbs_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init,
		    struct refusal *why)
{
	int error = object_check_handle(&qp->object, EINVAL, why);

	if (error)
		return error;
	qp_query(qp->engine, attr);
	qp->ibv.state = attr->qp_state;
	*init = (struct ibv_qp_init_attr){
		.qp_context = qp->ibv.qp_context,
		.send_cq = qp->ibv.send_cq,
		.recv_cq = qp->ibv.recv_cq,
		.srq = qp->ibv.srq,
		.cap = attr->cap,
		.qp_type = qp->ibv.qp_type,
		.sq_sig_all = qp->engine->signals_all,
	};
	return 0;
}

/* The mask is a hint, and everything is as cheap as anything. */
EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
			struct ibv_qp_init_attr *init)
{
	struct refusal why;
	int error = object_verb(&to_qp(qp)->object, "ibv_query_qp", &why,
				query_qp(to_qp(qp), attr, init, &why));

	return verb_result(error, &why, "ibv_query_qp(QP %#x)", qp->qp_num);
}

/* Only a message's last word is sure to land last, and this verb has no way to say that. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
	return 0;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return object_destroy(&to_qp(qp)->object);
}

void install_qp_ops(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
}
