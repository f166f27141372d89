/* Multicast. Each attachment is an object that uses its QP, so that closing the device ends it. */
#include "preload/verbs/objects.h"

#include <arpa/inet.h>

struct attachment {
	struct object object;
	struct list link;
	struct verbs_qp *qp;
	union ibv_gid gid;
	uint16_t lid;
};

static struct attachment *find_attachment(struct verbs_qp *qp, const union ibv_gid *gid)
{
	list_for_each(node, &qp->groups) {
		struct attachment *attachment = container_of(node, struct attachment, link);

		if (gid_equal(&attachment->gid, gid))
			return attachment;
	}
	return NULL;
}

static int leave_group(struct object *object, struct refusal *why)
{
	struct attachment *attachment = (struct attachment *)object;
	int error = qp_detach_multicast(attachment->qp->engine, &attachment->gid, why);

	if (!error)
		list_remove(&attachment->link);
	return error;
}

static const struct object_type attachment_type = {
	.noun = "multicast attachment",
	.create_verb = "ibv_attach_mcast",
	.destroy = leave_group,
};

static int join_group(struct attachment *attachment, struct verbs_qp *qp, const union ibv_gid *gid,
		      uint16_t lid, struct refusal *why)
{
	int error = qp_attach_multicast(qp->engine, gid, lid, why);

	if (error)
		return error;
	if (find_attachment(qp, gid))
		return EALREADY;
	attachment->qp = qp;
	attachment->gid = *gid;
	attachment->lid = lid;
	list_append(&qp->groups, &attachment->link);
	return 0;
}

static COLD int fail_group(const char *verb, const struct ibv_qp *qp, const union ibv_gid *gid,
			   int error, const struct refusal *why)
{
	char text[INET6_ADDRSTRLEN];

	return verb_failed(error, why, "%s(QP %#x, %s)", verb, qp->qp_num,
			   inet_ntop(AF_INET6, gid, text, sizeof(text)));
}

/* To attach twice is to attach once. */
EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct attachment *attachment =
		object_new(qp->context, &attachment_type, sizeof(*attachment));
	struct refusal why;
	int error = object_create(attachment, &why,
				  join_group(attachment, to_qp(qp), gid, lid, &why), qp_object(qp));

	return error && error != EALREADY ? fail_group("ibv_attach_mcast", qp, gid, error, &why) :
					    0;
}

static int detach(struct verbs_qp *qp, const union ibv_gid *gid, uint16_t lid, struct refusal *why)
{
	struct attachment *attachment = find_attachment(qp, gid);

	if (!attachment)
		return refuse(why, EINVAL, "the QP is not attached to this group");
	if (attachment->lid != lid)
		return refuse(why, EINVAL, "lid is %#x, but the QP was attached with %#x", lid,
			      attachment->lid);
	return object_retire(&attachment->object, why);
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct host *host = to_qp(qp)->object.host;
	struct refusal why;
	int error;

	/* Like a destroy, it succeeds in a child that inherited the QP. */
	if (!host_enter(host))
		return 0;
	error = object_check_verb(qp_object(qp), "ibv_detach_mcast", &why) ?:
			detach(to_qp(qp), gid, lid, &why);
	host_leave(host);
	return error ? fail_group("ibv_detach_mcast", qp, gid, error, &why) : 0;
}
