#include "scale/verbs.h"

#include <err.h>
#include <errno.h>
#include <stdlib.h>

#define PORT 1
#define TIMEOUT_4_SECONDS 20
#define RNR_TIMER_10_MICROSECONDS 1
#define RETRY_MOST 7

static struct ibv_context *open_first_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;

	require(context, "ibv_open_device");
	ibv_free_device_list(devices);
	return context;
}

struct device device_open(struct ibv_context *context, unsigned cq_size, size_t buffer_size)
{
	struct device device;

	context = context ?: open_first_device();
	device.pd = ibv_alloc_pd(context);
	device.cq = ibv_create_cq(context, (int)cq_size, NULL, NULL, 0);
	require(device.pd && device.cq && !ibv_query_gid(context, PORT, 0, &device.gid),
		"cannot set the device up");
	device.mr = register_memory(&device, map_private(buffer_size), buffer_size, 0);
	return device;
}

struct ibv_mr *register_memory(const struct device *device, void *memory, size_t size,
			       unsigned extra_rights)
{
	struct ibv_mr *mr = ibv_reg_mr(device->pd, memory, size, ALL_RIGHTS | extra_rights);

	require(mr, "ibv_reg_mr");
	return mr;
}

struct ibv_sge bytes_at(const struct device *device, size_t offset, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)device->mr->addr + offset, length, device->mr->lkey };
}

struct ibv_qp_init_attr qp_with_depth(const struct device *device, unsigned depth)
{
	return (struct ibv_qp_init_attr){
		.send_cq = device->cq,
		.recv_cq = device->cq,
		.cap = { depth, depth, 1, 1 },
		.qp_type = IBV_QPT_RC,
	};
}

static void modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	errno = ibv_modify_qp(qp, attr, IBV_QP_STATE | mask);
	require(!errno, "ibv_modify_qp");
}

struct ibv_qp *create_qp(const struct device *device, unsigned depth, struct address *address)
{
	struct ibv_qp_init_attr init = qp_with_depth(device, depth);
	struct ibv_qp *qp = ibv_create_qp(device->pd, &init);

	require(qp, "ibv_create_qp");
	modify(qp, &(struct ibv_qp_attr){ .port_num = PORT, .qp_access_flags = ALL_RIGHTS },
	       IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	*address = (struct address){ device->gid, qp->qp_num };
	return qp;
}

void connect_qp(struct ibv_qp *qp, const struct address *peer)
{
	struct ibv_qp_attr attr = {
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer->qpn,
		.ah_attr = { .grh = { .dgid = peer->gid, .hop_limit = 1 },
			     .is_global = true,
			     .port_num = PORT },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = RNR_TIMER_10_MICROSECONDS,
		.timeout = TIMEOUT_4_SECONDS,
		.retry_cnt = RETRY_MOST,
		.rnr_retry = RETRY_MOST,
	};

	modify(qp, &attr, IBV_QPS_RTR,
	       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	modify(qp, &attr, IBV_QPS_RTS,
	       IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		       IBV_QP_MAX_QP_RD_ATOMIC);
}

struct ibv_qp *create_loopback_qp(const struct device *device)
{
	struct address self;
	struct ibv_qp *qp = create_qp(device, 1, &self);

	connect_qp(qp, &self);
	return qp;
}

void post_request(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge bytes,
		  const void *remote, uint32_t rkey)
{
	struct ibv_send_wr request, *bad;

	/* Clearing all of it would take longer than the post. */
	request.wr_id = 0;
	request.next = NULL;
	request.sg_list = &bytes;
	request.num_sge = 1;
	request.opcode = opcode;
	request.send_flags = IBV_SEND_SIGNALED;
	request.wr.rdma.remote_addr = (uintptr_t)remote;
	request.wr.rdma.rkey = rkey;
	require(!ibv_post_send(qp, &request, &bad), "ibv_post_send");
}

void post_send(struct ibv_qp *qp, struct ibv_sge bytes)
{
	post_request(qp, IBV_WR_SEND, bytes, NULL, 0);
}

void post_receive(struct ibv_qp *qp, uint64_t id, struct ibv_sge bytes)
{
	struct ibv_recv_wr request = { .wr_id = id, .sg_list = &bytes, .num_sge = 1 }, *bad;

	require(!ibv_post_recv(qp, &request, &bad), "ibv_post_recv");
}

static unsigned poll_up_to(const struct device *device, unsigned most, struct ibv_wc *completions)
{
	int count = ibv_poll_cq(device->cq, (int)most, completions);

	require(count >= 0, "ibv_poll_cq");
	for (int i = 0; i < count; i++) {
		if (completions[i].status != IBV_WC_SUCCESS)
			errx(EXIT_FAILURE, "QP %#x: %s", completions[i].qp_num,
			     ibv_wc_status_str(completions[i].status));
	}
	return count;
}

unsigned poll_batch(const struct device *device, struct ibv_wc completions[POLL_BATCH])
{
	return poll_up_to(device, POLL_BATCH, completions);
}

void await_completions(const struct device *device, unsigned count)
{
	struct ibv_wc completions[POLL_BATCH];

	while (count)
		count -= poll_up_to(device, MIN(count, POLL_BATCH), completions);
}

void greet_on_each(const struct device *device, struct ibv_qp **qps, unsigned count)
{
	uint64_t(*words)[2] = device->mr->addr;

	for (unsigned i = 0; i < count; i++)
		post_receive(qps[i], i, bytes_at(device, i * sizeof(*words), 8));
	group_meet();
	for (unsigned i = 0; i < count; i++) {
		words[i][1] = i + 1;
		post_send(qps[i], bytes_at(device, i * sizeof(*words) + 8, 8));
	}
	await_completions(device, 2 * count);
	for (unsigned i = 0; i < count; i++)
		require(words[i][0] == i + 1, "a message has reached the wrong QP");
}
