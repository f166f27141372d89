#include "queues.h"

#include "cm.h"
#include "meter/meeting.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define PORT 1
#define CQ_DEPTH (RECEIVE_DEPTH + MAX_WINDOW)
#define READS_IN_FLIGHT 16
#define ACK_TIMEOUT_67_MILLISECONDS 14
#define RNR_TIMER_10_MICROSECONDS 1
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

static const uint64_t send_ops[ACTIONS] = {
	[DO_SEND] = IBV_QP_EX_WITH_SEND,
	[DO_SEND_IMM] = IBV_QP_EX_WITH_SEND_WITH_IMM,
	[DO_WRITE_IMM] = IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
	[DO_WRITE] = IBV_QP_EX_WITH_RDMA_WRITE,
	[DO_READ] = IBV_QP_EX_WITH_RDMA_READ,
	[DO_FETCH_ADD] = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	[DO_COMPARE_SWAP] = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
};

/* Opens the device that has the end's address as a GID. */
static struct ibv_context *open_device(const struct end *end, union ibv_gid *gid, int *gid_index)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	*gid = (union ibv_gid){ .raw = { [10] = 0xff, 0xff } };
	memcpy(&gid->raw[12], &end->address.sin_addr, sizeof(end->address.sin_addr));
	for (; devices && *devices; devices++) {
		struct ibv_context *context = ibv_open_device(*devices);
		struct ibv_port_attr port;
		union ibv_gid entry;

		require(context && !ibv_query_port(context, PORT, &port), "cannot open a device");
		for (*gid_index = 0; *gid_index < port.gid_tbl_len; ++*gid_index) {
			if (!ibv_query_gid(context, PORT, *gid_index, &entry) &&
			    memcmp(entry.raw, gid->raw, sizeof(entry.raw)) == 0)
				return context;
		}
		ibv_close_device(context);
	}
	errx(EXIT_FAILURE, "no device has this end's address");
}

static void create_cq(struct queues *queues, struct ibv_context *context)
{
	if (has_word("events")) {
		queues->channel = ibv_create_comp_channel(context);
		require(queues->channel, "ibv_create_comp_channel");
	}
	if (has_word("wr")) {
		struct ibv_cq_init_attr_ex attr = { .cqe = CQ_DEPTH, .channel = queues->channel };

		queues->cq_ex = ibv_create_cq_ex(context, &attr);
		queues->cq = ibv_cq_ex_to_cq(queues->cq_ex);
	} else {
		queues->cq = ibv_create_cq(context, CQ_DEPTH, NULL, queues->channel, 0);
	}
	require(queues->cq, "cannot create a CQ");
}

static void create_memory(struct queues *queues, const struct end *end, struct ibv_context *context)
{
	int access = IBV_ACCESS_LOCAL_WRITE | (has_word("odp") ? IBV_ACCESS_ON_DEMAND : 0);

	queues->pd = ibv_alloc_pd(context);
	require(queues->pd, "ibv_alloc_pd");
	queues->near = ibv_reg_mr(queues->pd, end->near.bytes, end->near.length, access);
	queues->far =
		ibv_reg_mr(queues->pd, end->far.bytes, end->far.length, access | REMOTE_ACCESS);
	require(queues->near && queues->far, "ibv_reg_mr");
}

static void create_srq(struct queues *queues, struct ibv_xrcd *domain)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { RECEIVE_DEPTH, queues->sge_count },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     (domain ? IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ : 0),
		.srq_type = domain ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
		.pd = queues->pd,
		.xrcd = domain,
		.cq = queues->cq,
	};

	queues->srq = ibv_create_srq_ex(queues->pd->context, &attr);
	require(queues->srq, "ibv_create_srq_ex");
}

/* XRC receives through a QP of its own. */
static struct ibv_qp *create_xrc_target(struct queues *queues, uint32_t *srqn)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					     O_CREAT };
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = ibv_open_xrcd(queues->pd->context, &domain),
	};
	struct ibv_qp *qp;

	require(attr.xrcd, "ibv_open_xrcd");
	create_srq(queues, attr.xrcd);
	qp = ibv_create_qp_ex(queues->pd->context, &attr);
	require(qp && !ibv_get_srq_num(queues->srq, srqn), "cannot create an XRC target");
	return qp;
}

static void create_qp(struct queues *queues, const struct end *end, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = queues->type,
		.send_cq = queues->cq,
		.recv_cq = queues->cq,
		.srq = queues->srq,
		.cap = { MAX_WINDOW, RECEIVE_DEPTH, queues->sge_count, queues->sge_count,
			 queues->is_inline ? end->largest : 0 },
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | (queues->cq_ex ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = queues->pd,
		.send_ops_flags = send_ops[end->action],
	};

	if (id)
		queues->qp = rdma_create_qp_ex(id, &attr) ? NULL : id->qp;
	else
		queues->qp = ibv_create_qp_ex(queues->pd->context, &attr);
	require(queues->qp, "cannot create a QP");
	if (queues->cq_ex)
		queues->qp_ex = ibv_qp_to_qp_ex(queues->qp);
}

static void connect_qp(struct ibv_qp *qp, const struct ibv_ah_attr *path, uint32_t peer_qpn)
{
	enum {
		INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
		PATH = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
		RESPONDER = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		REQUESTER = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			    IBV_QP_MAX_QP_RD_ATOMIC,
	};
	static const int masks[][3] = {
		[IBV_QPT_RC] = { INIT | IBV_QP_ACCESS_FLAGS, PATH | RESPONDER, REQUESTER },
		[IBV_QPT_UC] = { INIT | IBV_QP_ACCESS_FLAGS, PATH, IBV_QP_SQ_PSN },
		[IBV_QPT_UD] = { INIT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN },
		[IBV_QPT_XRC_SEND] = { INIT | IBV_QP_ACCESS_FLAGS, PATH, REQUESTER },
		[IBV_QPT_XRC_RECV] = { INIT | IBV_QP_ACCESS_FLAGS, PATH | RESPONDER,
				       IBV_QP_SQ_PSN | IBV_QP_TIMEOUT },
	};
	struct ibv_port_attr port;

	require(!ibv_query_port(qp->context, PORT, &port), "ibv_query_port");

	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = REMOTE_ACCESS,
		.ah_attr = *path,
		.path_mtu = port.active_mtu,
		.dest_qp_num = peer_qpn,
		.max_dest_rd_atomic = READS_IN_FLIGHT,
		.max_rd_atomic = READS_IN_FLIGHT,
		.min_rnr_timer = RNR_TIMER_10_MICROSECONDS,
		.timeout = ACK_TIMEOUT_67_MILLISECONDS,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[qp->qp_type][step]),
			"ibv_modify_qp");
	}
}

static void create_all(struct queues *queues, const struct end *end, struct ibv_context *context,
		       struct rdma_cm_id *id)
{
	create_memory(queues, end, context);
	create_cq(queues, context);
	if (has_word("srq"))
		create_srq(queues, NULL);
	create_qp(queues, end, id);
	queues->peer.qpn = queues->qp->qp_num;
	queues->peer.rkey = queues->far->rkey;
	queues->peer.address = (uintptr_t)end->far.bytes;
}

static void open_by_hand(struct queues *queues, struct end *end)
{
	struct ibv_ah_attr path = { .is_global = true, .port_num = PORT, .grh.hop_limit = 64 };
	struct card *card = &queues->peer; /* ours, until it is swapped */
	struct ibv_qp *target = NULL;
	int gid_index;

	create_all(queues, end, open_device(end, &card->gid, &gid_index), NULL);
	if (queues->type == IBV_QPT_XRC_SEND)
		target = create_xrc_target(queues, &card->srqn);
	card->target_qpn = (target ?: queues->qp)->qp_num;
	if (!end->is_looped)
		meeting_swap(end, card, sizeof(*card));
	path.grh.dgid = card->gid;
	path.grh.sgid_index = gid_index;
	connect_qp(queues->qp, &path, card->target_qpn);
	if (target)
		connect_qp(target, &path, card->qpn);
	if (queues->type == IBV_QPT_UD) {
		queues->ah = ibv_create_ah(queues->pd, &path);
		require(queues->ah, "ibv_create_ah");
	}
}

static void open_by_cm(struct queues *queues, struct end *end)
{
	/* rdma_cm leaves the longest timer, 655 ms. */
	struct ibv_qp_attr attr = { .min_rnr_timer = RNR_TIMER_10_MICROSECONDS };
	struct rdma_event_channel *channel = cm_open(end);
	struct rdma_cm_id *id = end->is_client ? cm_resolve(channel, end) :
						 cm_expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST);

	create_all(queues, end, id->verbs, id);
	cm_join(id, end);
	cm_expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	require(!ibv_modify_qp(id->qp, &attr, IBV_QP_MIN_RNR_TIMER), "ibv_modify_qp");
	meeting_swap(end, &queues->peer, sizeof(queues->peer));
}

void queues_open(struct queues *queues, struct end *end)
{
	queues->type = has_word("uc")  ? IBV_QPT_UC :
		       has_word("ud")  ? IBV_QPT_UD :
		       has_word("xrc") ? IBV_QPT_XRC_SEND :
					 IBV_QPT_RC;
	queues->is_inline = has_word("inline");
	queues->sge_count = word_number("sges", 1);
	if (queues->sge_count < 1 || queues->sge_count > MAX_SGES)
		errx(EXIT_FAILURE, "sges must be 1 to %d", MAX_SGES);
	if (has_word("cm"))
		open_by_cm(queues, end);
	else
		open_by_hand(queues, end);
}
