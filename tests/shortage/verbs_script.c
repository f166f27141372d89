/* Every kind of object, and traffic on a connection that is made by hand or by rdma_cm. */
#include "shortage/script.h"

#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#define LENGTH 20000
/* In the first run a peer that is out of reach should soon be an error. */
#define ACK_TIMEOUT (run_number == 1 ? 11 : 18)

static struct {
	uint8_t source[LENGTH], inbox[LENGTH], target[LENGTH], read_back[LENGTH];
} memory;

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qp;

static struct ibv_qp_init_attr qp_of_type(enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){ .send_cq = cq,
					  .recv_cq = cq,
					  .cap = { 4, 4, 1, 1 },
					  .qp_type = type,
					  .sq_sig_all = 1 };
}

static void make_queues(int access)
{
	attempt(pd = ibv_alloc_pd(context));
	defer(ibv_dealloc_pd, pd);
	attempt(mr = ibv_reg_mr(pd, &memory, sizeof(memory), access));
	defer(ibv_dereg_mr, mr);
	attempt(channel = ibv_create_comp_channel(context));
	defer(ibv_destroy_comp_channel, channel);
	attempt(cq = ibv_create_cq(context, 8, NULL, channel, 0));
	defer(ibv_destroy_cq, cq);
	attempt_verb(ibv_req_notify_cq(cq, 0));
	us->endpoint.rkey = mr->rkey;
	us->endpoint.address = (uintptr_t)&memory;
}

/* It polls only after an event, so one that is lost is a hang. */
static void await_completions(unsigned count)
{
	while (count) {
		struct ibv_wc wc;
		struct ibv_cq *notified;
		void *unused;

		await_input(channel->fd);
		attempt(!ibv_get_cq_event(channel, &notified, &unused));
		ibv_ack_cq_events(cq, 1);
		attempt_verb(ibv_req_notify_cq(cq, 0));
		for (; ibv_poll_cq(cq, 1, &wc); count--) {
			if (wc.status)
				quit(ibv_wc_status_str(wc.status), 0);
		}
	}
}

static struct ibv_sge *span_of(void *bytes)
{
	static struct ibv_sge span;

	span = (struct ibv_sge){ (uintptr_t)bytes, LENGTH, mr->lkey };
	return &span;
}

static void post(enum ibv_wr_opcode opcode, void *bytes)
{
	struct ibv_send_wr *bad, wr = {
		.sg_list = span_of(bytes),
		.num_sge = 1,
		.opcode = opcode,
		.wr.rdma = { them->endpoint.address + offsetof(typeof(memory), target),
			     them->endpoint.rkey },
	};

	attempt_verb(ibv_post_send(qp, &wr, &bad));
}

static void exchange_data(void)
{
	struct ibv_recv_wr *bad, wr = { .sg_list = span_of(memory.inbox), .num_sge = 1 };

	fill_pattern(memory.source, LENGTH, run_number);
	attempt_verb(ibv_post_recv(qp, &wr, &bad));
	meet();
	post(IBV_WR_SEND, memory.source);
	await_completions(2);
	/* By now the other is asleep, which is when it is reached directly. */
	if (is_client()) {
		post(IBV_WR_RDMA_WRITE, memory.source);
		await_completions(1);
		post(IBV_WR_RDMA_READ, memory.read_back);
		await_completions(1);
		assert_memory_equal(memory.read_back, memory.source, LENGTH);
	}
	assert_memory_equal(memory.inbox, memory.source, LENGTH);
	meet();
}

static void connect_by_hand(const struct endpoint *peer)
{
	struct ibv_qp_init_attr creation = qp_of_type(IBV_QPT_RC);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.path_mtu = IBV_MTU_4096,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.ah_attr = { .grh.hop_limit = 1, .is_global = true, .port_num = 1 },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.port_num = 1,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = 7,
	};

	attempt(qp = ibv_create_qp(pd, &creation));
	defer(ibv_destroy_qp, qp);
	attempt(!ibv_query_gid(context, 1, 0, &us->endpoint.gid));
	us->endpoint.qpn = qp->qp_num;
	attempt_verb(ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	meet();
	attr.qp_state = IBV_QPS_RTR;
	attr.dest_qp_num = peer->qpn;
	attr.ah_attr.grh.dgid = peer->gid;
	attempt_verb(ibv_modify_qp(qp, &attr,
				   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					   IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	attempt_verb(ibv_modify_qp(qp, &attr,
				   IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					   IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					   IBV_QP_MAX_QP_RD_ATOMIC));
}

static const union ibv_gid group = { { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

static int leave_group(struct ibv_qp *member)
{
	return ibv_detach_mcast(member, &group, 0);
}

static void make_datagram_objects(void)
{
	struct ibv_qp_init_attr creation = qp_of_type(IBV_QPT_UD);
	struct ibv_ah_attr route = { .grh.dgid = group, .is_global = true, .port_num = 1 };
	struct ibv_qp *member;
	struct ibv_ah *ah;

	attempt(creation.srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } }));
	defer(ibv_destroy_srq, creation.srq);
	attempt(member = ibv_create_qp(pd, &creation));
	defer(ibv_destroy_qp, member);
	attempt(ah = ibv_create_ah(pd, &route));
	defer(ibv_destroy_ah, ah);
	attempt_verb(ibv_attach_mcast(member, &group, 0));
	defer(leave_group, member);
}

static void make_rare_objects(void)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					     O_CREAT };
	struct ibv_xrcd *xrcd;
	struct ibv_mw *window;
	struct ibv_dm *device_memory;

	attempt(xrcd = ibv_open_xrcd(context, &domain));
	defer(ibv_close_xrcd, xrcd);
	attempt(window = ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	defer(ibv_dealloc_mw, window);
	attempt(device_memory = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ 4096 }));
	defer(ibv_free_dm, device_memory);
	attempt_verb(ibv_resize_cq(cq, 64));
}

static int free_device_list(struct ibv_device **devices)
{
	ibv_free_device_list(devices);
	return 0;
}

void verbs_script(void)
{
	struct ibv_device **devices;

	attempt(devices = ibv_get_device_list(NULL));
	defer(free_device_list, devices);
	assert_non_null(devices[0]);
	attempt(context = ibv_open_device(devices[0]));
	defer(ibv_close_device, context);
	make_queues(ACCESS_ALL | (is_client() ? 0 : IBV_ACCESS_ON_DEMAND));
	connect_by_hand(&them->endpoint);
	exchange_data();
	if (is_client()) {
		make_datagram_objects();
		make_rare_objects();
	}
}

static struct rdma_event_channel *events;

static int destroy_events(void *unused)
{
	rdma_destroy_event_channel(events);
	return 0;
}

static int destroy_qp_of(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	return 0;
}

static struct rdma_cm_id *await_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event, copy;

	await_input(events->fd);
	attempt(!rdma_get_cm_event(events, &event));
	copy = *event;
	rdma_ack_cm_event(event);
	if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		defer(rdma_destroy_id, copy.id);
	if (copy.event != type)
		quit(rdma_event_str(copy.event), 0);
	return copy.id;
}

static void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr creation;

	context = id->verbs;
	make_queues(ACCESS_ALL);
	creation = qp_of_type(IBV_QPT_RC);
	attempt(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
				 &(uint8_t){ ACK_TIMEOUT }, 1));
	attempt(!rdma_create_qp(id, pd, &creation));
	defer(destroy_qp_of, id);
	qp = id->qp;
}

void cm_script(void)
{
	union name server = name_of_player(&stage->players[SERVER]);
	struct rdma_cm_id *id;

	attempt(events = rdma_create_event_channel());
	defer(destroy_events, NULL);
	attempt(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	defer(rdma_destroy_id, id);
	if (is_client()) {
		attempt(!rdma_resolve_addr(id, NULL, &server.any, 1000));
		await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
		attempt(!rdma_resolve_route(id, 1000));
		await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
		give_qp(id);
		meet();
		attempt(!rdma_connect(id, NULL));
	} else {
		attempt(!rdma_bind_addr(id, &server.any));
		attempt(!rdma_listen(id, 0));
		meet();
		id = await_event(RDMA_CM_EVENT_CONNECT_REQUEST);
		give_qp(id);
		attempt(!rdma_accept(id, NULL));
	}
	await_event(RDMA_CM_EVENT_ESTABLISHED);
	exchange_data();
	attempt(!rdma_disconnect(id));
	await_event(RDMA_CM_EVENT_DISCONNECTED);
	/* A request that finds nobody opens the link to its own process, and that stays. */
	if (run_number > 1 && !stage->has_two_hosts)
		connect_by_hand(&us->endpoint);
}
