/* Making, changing and destroying objects, with arguments that are valid or nearly so. */
#include "sim/sim.h"
#include "verbs.h"

#include <fcntl.h>

#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND)

/* A verb that fails says how. */
#define created(call)                          \
	({                                     \
		errno = 0;                     \
		typeof(call) object_ = (call); \
		check(object_ || errno);       \
		object_;                       \
	})
#define destroy(slot, verb)                  \
	({                                   \
		typeof(slot) slot_ = (slot); \
		if (*slot_ && !verb(*slot_)) \
			*slot_ = NULL;       \
	})

static const union ibv_gid group = { { 0xff, 0x0e, [15] = 1 } };

void objects_open(struct objects *objects, struct ibv_device *device)
{
	struct ibv_xrcd_init_attr xrcd = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };

	*objects = (struct objects){ ibv_open_device(device) };
	check(objects->context);
	fcntl(objects->context->async_fd, F_SETFL, O_NONBLOCK);
	objects->xrcd = ibv_open_xrcd(objects->context, &xrcd);
	objects->pds[0] = ibv_alloc_pd(objects->context);
	objects->cqs[0] = ibv_create_cq(objects->context, 64, NULL, NULL, 0);
	objects->mrs[0] = ibv_reg_mr(objects->pds[0], memory, MEMORY_SIZE, ALL_ACCESS);
	check(objects->mrs[0] && objects->cqs[0] && objects->xrcd);
}

static struct ibv_ah_attr take_vector(struct ibv_context *context, const union ibv_gid *gid,
				      struct input *input)
{
	struct ibv_ah_attr vector = { { .hop_limit = 64 }, .is_global = true, .port_num = 1 };
	struct ibv_port_attr port;
	union ibv_gid own;

	check(!ibv_query_port(context, 1, &port));
	vector.dlid = port.lid;
	check(!ibv_query_gid(context, 1, 0, &vector.grh.dgid));
	if (gid) {
		vector.grh.dgid = *gid;
		while (!ibv_query_gid(context, 1, vector.grh.sgid_index, &own) &&
		       gid_is_ipv4(&own) != gid_is_ipv4(gid))
			vector.grh.sgid_index++;
	}
	take_damage(input, &vector, sizeof(vector));
	return vector;
}

static unsigned take_access(struct input *input)
{
	return take_near(input, take_one_of(input, ALL_ACCESS, ALL_ACCESS | IBV_ACCESS_ON_DEMAND,
					    IBV_ACCESS_REMOTE_READ));
}

/* It reaches at most a page into the hole, so that no key opens the rest of the process. */
static size_t take_extent(struct input *input, void **address)
{
	size_t length = take_one_of(input, MEMORY_SIZE, 4096, 8, 0, MEMORY_SIZE + 4096);

	*address = take_place(input, length);
	return length;
}

static struct ibv_mr *create_mr(struct ibv_pd *pd, struct input *input)
{
	void *address;
	size_t length = take_extent(input, &address);
	uint64_t iova = take_near(input, (uintptr_t)address);

	if (take_rarely(input))
		return ibv_alloc_null_mr(pd);
	return ibv_reg_mr_iova2(pd, address, length, iova, take_access(input));
}

static struct ibv_cq *create_cq(struct objects *objects, struct input *input)
{
	struct ibv_cq_init_attr_ex attr = { take_near(input, take_one_of(input, 16, 1)) };

	if (!objects->channel && (objects->channel = ibv_create_comp_channel(objects->context)))
		fcntl(objects->channel->fd, F_SETFL, O_NONBLOCK);
	attr.channel = take_rarely(input) ? NULL : objects->channel;
	attr.comp_vector = take_near(input, 0);
	attr.wc_flags = take_near(input, 0);
	attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
	attr.flags = take_below(input, 5);
	return ibv_cq_ex_to_cq(ibv_create_cq_ex(objects->context, &attr));
}

static struct ibv_srq *create_srq(struct objects *objects, struct ibv_pd *pd, struct input *input)
{
	struct ibv_srq_init_attr_ex attr = { .pd = pd, .xrcd = objects->xrcd };

	attr.attr.max_wr = take_near(input, 4);
	attr.attr.max_sge = take_near(input, 3);
	attr.comp_mask = take_near(input, 2 * IBV_SRQ_INIT_ATTR_CQ - 1);
	attr.srq_type = take_below(input, 3);
	attr.cq = take_object(input, objects->cqs);
	return ibv_create_srq_ex(objects->context, &attr);
}

struct ibv_qp *objects_create_qp(struct objects *objects, enum ibv_qp_type type,
				 struct input *input)
{
	struct ibv_qp_init_attr_ex attr = { .cap = { 8, 8, 3, 3, 64 }, .qp_type = type };

	attr.comp_mask =
		IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
	attr.xrcd = objects->xrcd;
	attr.pd = take_object(input, objects->pds);
	attr.send_cq = take_object(input, objects->cqs);
	attr.recv_cq = take_object(input, objects->cqs);
	if (take_rarely(input)) {
		attr.srq = *take_slot(input, objects->srqs);
		attr.comp_mask = take_near(input, attr.comp_mask);
		attr.sq_sig_all = take_below(input, 2);
		take_damage(input, &attr.cap, sizeof(attr.cap));
	}
	return created(ibv_create_qp_ex(objects->context, &attr));
}

static struct ibv_qp *open_qp(struct objects *objects, const struct ibv_qp *like)
{
	struct ibv_qp_open_attr attr = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						 IBV_QP_OPEN_ATTR_TYPE,
					 like ? like->qp_num : 0, objects->xrcd, NULL,
					 IBV_QPT_XRC_RECV };

	return created(ibv_open_qp(objects->context, &attr));
}

/* An object whose slot is taken over is left for ibv_close_device(). */
void objects_create(struct objects *objects, struct input *input)
{
	struct ibv_pd *pd = take_object(input, objects->pds);
	unsigned slot = take_below(input, SLOTS);
	struct ibv_ah_attr vector;

	switch (pd ? take_below(input, 8) : 0) {
	case 0:
		objects->pds[slot] = created(ibv_alloc_pd(objects->context));
		break;
	case 1:
		objects->cqs[slot] = created(create_cq(objects, input));
		break;
	case 2:
		objects->mrs[slot] = created(create_mr(pd, input));
		break;
	case 3:
		objects->mws[slot] = created(ibv_alloc_mw(pd, 1 + take_below(input, 3)));
		break;
	case 4:
		objects->srqs[slot] = created(create_srq(objects, pd, input));
		break;
	case 5:
		vector = take_vector(objects->context, take_rarely(input) ? &group : NULL, input);
		objects->ahs[slot] = created(ibv_create_ah(pd, &vector));
		break;
	case 6:
		objects->qps[slot] = objects_create_qp(objects, take_below(input, 12), input);
		break;
	default:
		objects->qps[slot] = open_qp(objects, *take_slot(input, objects->qps));
	}
}

static struct ibv_qp_attr take_attr(const struct ibv_qp *qp, const union ibv_gid *gid,
				    uint32_t peer, struct input *input)
{
	struct ibv_qp_attr attr = {
		.path_mtu = IBV_MTU_1024,
		.qkey = 1,
		.dest_qp_num = peer,
		.qp_access_flags = ACCESS_REMOTE,
		.ah_attr = take_vector(qp->context, gid, input),
		.max_rd_atomic = 2,
		.max_dest_rd_atomic = 2,
		.min_rnr_timer = 1,
		.port_num = 1,
		.timeout = 10,
		.retry_cnt = 1,
		.rnr_retry = 7,
	};

	take_damage(input, &attr, sizeof(attr));
	return attr;
}

void qp_connect(struct ibv_qp *qp, const union ibv_gid *gid, uint32_t peer, struct input *input)
{
	struct ibv_qp_attr attr = take_attr(qp, gid, peer, input);

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		ibv_modify_qp(qp, &attr, sim_required_attributes(qp->qp_type, attr.qp_state));
}

static void modify_qp(struct ibv_qp *qp, struct input *input)
{
	struct ibv_qp_attr before = { 0 }, after = { 0 },
			   attr = take_attr(qp, NULL, qp->qp_num, input);
	struct ibv_qp_init_attr init;
	int mask = IBV_QP_STATE;

	attr.qp_state = take_below(input, IBV_QPS_UNKNOWN + 2);
	if (attr.qp_state >= IBV_QPS_INIT && attr.qp_state <= IBV_QPS_RTS && !take_rarely(input))
		mask = sim_required_attributes(qp->qp_type, attr.qp_state);
	check(!ibv_query_qp(qp, &before, 0, &init));
	if (!ibv_modify_qp(qp, &attr, take_near(input, mask)))
		return;
	/* A refusal changes nothing, though traffic may. */
	check(!ibv_query_qp(qp, &after, 0, &init));
	check(before.qkey == after.qkey && before.dest_qp_num == after.dest_qp_num);
	check(before.qp_state == after.qp_state || after.qp_state >= IBV_QPS_SQE);
}

static void change_mr(struct objects *objects, struct ibv_mr *mr, struct input *input)
{
	struct ibv_sge range = { take_near(input, (uintptr_t)mr->addr), 8, mr->lkey };
	int flags = take_below(input, 9);
	void *address;
	size_t length = take_extent(input, &address);
	struct ibv_pd *pd = take_object(input, objects->pds);

	if (flags)
		ibv_rereg_mr(mr, flags, pd, address, length,
			     flags & IBV_REREG_MR_CHANGE_ACCESS ? take_access(input) : 0);
	else if (pd)
		ibv_advise_mr(pd, take_below(input, 4), take_below(input, 3), &range, 1);
}

void objects_change(struct objects *objects, struct input *input)
{
	unsigned slot = take_below(input, SLOTS), choice = take_below(input, 8);
	struct ibv_srq_attr sizes = { take_near(input, 8), 0, take_near(input, 2) };

	if (choice < 2 && objects->qps[slot])
		modify_qp(objects->qps[slot], input);
	else if (choice == 2 && objects->qps[slot])
		(take_rarely(input) ? ibv_detach_mcast : ibv_attach_mcast)(
			objects->qps[slot], &group, take_near(input, FIRST_MULTICAST_LID));
	else if (choice == 3 && objects->mrs[slot])
		change_mr(objects, objects->mrs[slot], input);
	else if (choice == 4 && objects->srqs[slot])
		ibv_modify_srq(objects->srqs[slot], &sizes, take_below(input, 5));
	else if (choice == 5 && objects->cqs[slot])
		ibv_resize_cq(objects->cqs[slot], (int)sizes.max_wr);
	else if (objects->cqs[slot])
		ibv_req_notify_cq(objects->cqs[slot], choice == 6);
}

void objects_destroy(struct objects *objects, struct input *input)
{
	unsigned slot = take_below(input, SLOTS);

	switch (take_below(input, 9)) {
	case 0:
		destroy(&objects->qps[slot], ibv_destroy_qp);
		break;
	case 1:
		destroy(&objects->cqs[slot], ibv_destroy_cq);
		break;
	case 2:
		destroy(&objects->mrs[slot], ibv_dereg_mr);
		break;
	case 3:
		destroy(&objects->mws[slot], ibv_dealloc_mw);
		break;
	case 4:
		destroy(&objects->srqs[slot], ibv_destroy_srq);
		break;
	case 5:
		destroy(&objects->ahs[slot], ibv_destroy_ah);
		break;
	case 6:
		destroy(&objects->pds[slot], ibv_dealloc_pd);
		break;
	case 7:
		destroy(&objects->xrcd, ibv_close_xrcd);
		break;
	default:
		destroy(&objects->channel, ibv_destroy_comp_channel);
	}
}
