/* <verbatim/device.h> */
#include "host/system.h"
#include "preload/api/api.h"
#include "preload/verbs/objects.h"

#include <stdlib.h>

#define SAME(public, ours) _Static_assert((int)(public) == (int)(ours), #public)

SAME(VERBATIM_GATE_TX, GATE_TX);
SAME(VERBATIM_GATE_FLUSH, GATE_FLUSH);
SAME(VERBATIM_GATE_VECTOR, GATE_VECTOR);
SAME(VERBATIM_WEIGHTED, POLICY_WEIGHTED);
SAME(VERBATIM_PRIORITY, POLICY_PRIORITY);
SAME(VERBATIM_RETRY_NONE, RETRY_REFUSED);
SAME(VERBATIM_RETRY_NAIVE, RETRY_NAIVE);

static int result(int error, const struct refusal *why)
{
	return error ? api_fail(error, why) : 0;
}

static int set_policy(struct context *context, unsigned gate, unsigned policy, struct refusal *why)
{
	if (gate >= GATES)
		return refuse(why, EINVAL, "gate %u is no enum verbatim_gate", gate);
	if (policy >= POLICIES)
		return refuse(why, EINVAL, "policy %u is no enum verbatim_policy", policy);

	int error = context_enter(context, why);

	if (error)
		return error;
	nic_set_policy(context->nic, gate, policy);
	host_leave(context->host);
	return 0;
}

int verbatim_set_policy(struct ibv_context *context, enum verbatim_gate gate,
			enum verbatim_policy policy)
{
	struct refusal why;

	return result(set_policy(to_context(context), gate, policy, &why), &why);
}

int verbatim_set_qp_weight(struct ibv_qp *ibv, unsigned weight)
{
	struct verbs_qp *qp = to_qp(ibv);
	struct refusal why;

	return result(object_locked(&qp->object, &why, qp_set_weight(qp->engine, weight, &why)),
		      &why);
}

int verbatim_set_cq_weight(struct ibv_cq *ibv, unsigned weight)
{
	struct verbs_cq *cq = to_cq(ibv);
	struct refusal why;

	return result(object_locked(&cq->object, &why, cq_set_weight(cq->engine, weight, &why)),
		      &why);
}

/* The MR frees it, by its first member. */
struct adapter {
	struct device_handlers handlers;
	struct verbatim_device_region region;
};

static bool call_read(struct device_handlers *handlers, uint64_t offset, void *data, size_t length)
{
	UNDISTURBED_SCOPE;
	const struct verbatim_device_region *region = &((struct adapter *)handlers)->region;

	return !region->read(region->context, offset, data, length);
}

static bool call_write(struct device_handlers *handlers, uint64_t offset, const void *data,
		       size_t length)
{
	UNDISTURBED_SCOPE;
	const struct verbatim_device_region *region = &((struct adapter *)handlers)->region;

	return !region->write(region->context, offset, data, length);
}

static unsigned rights_of(const struct verbatim_device_region *region)
{
	return (region->read ? IBV_ACCESS_REMOTE_READ : 0) |
	       (region->write ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0) |
	       (region->read && region->write ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static int register_device(struct ibv_pd *pd, const struct verbatim_device_region *region,
			   struct ibv_mr **mr, struct refusal *why)
{
	if (!region->length)
		return refuse(why, EINVAL, "the device region's length is 0");
	if (!region->read && !region->write)
		return refuse(why, EINVAL, "the device region has no handler");
	if ((unsigned)region->retry > VERBATIM_RETRY_NAIVE)
		return refuse(why, EINVAL, "retry %u is no enum verbatim_retry", region->retry);

	struct adapter *adapter = malloc(sizeof(*adapter));

	if (!adapter)
		return refuse_out_of_memory(why);
	*adapter = (struct adapter){ { call_read, call_write, (unsigned)region->retry }, *region };

	struct region_attr attr = {
		.length = region->length,
		.access = rights_of(region),
		.device = &adapter->handlers,
	};
	int error = region_register(pd, &attr, NULL, mr, why);

	if (error)
		free(adapter);
	return error;
}

int verbatim_reg_device_region(struct ibv_pd *pd, const struct verbatim_device_region *region,
			       struct ibv_mr **mr)
{
	struct refusal why;

	*mr = NULL;
	return result(register_device(pd, region, mr, &why), &why);
}
