/*
 * The ibv_wr_*() interface.
 *
 * A builder and its setters fill in one classic ibv_send_wr, which is staged when the next builder
 * or ibv_wr_complete() shows it to be whole. The engine's lock is never held between calls, for the
 * program may use other verbs there, and a batch of one request takes it once. The first refusal
 * is kept for ibv_wr_complete(), which then takes the whole batch back.
 */
#include "host/process.h"
#include "preload/verbs/post.h"

/* Operations that older headers do not name. */
#define WITH_FLUSH (1U << 11)
#define WITH_ATOMIC_WRITE (1U << 12)

#define UD_OPERATIONS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define UC_OPERATIONS                                                                     \
	(UD_OPERATIONS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | \
	 IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW)
#define RC_OPERATIONS                                                                      \
	(UC_OPERATIONS | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |    \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV | WITH_FLUSH | \
	 WITH_ATOMIC_WRITE)

#define to_qp_ex(public) container_of(public, struct verbs_qp, ex)

int batch_check_operations(enum ibv_qp_type type, uint64_t send_ops_flags, struct refusal *why)
{
	uint64_t supported = type == IBV_QPT_UD ? UD_OPERATIONS :
			     type == IBV_QPT_UC ? UC_OPERATIONS :
						  RC_OPERATIONS;

	return check_bits("send_ops_flags", send_ops_flags, supported, EOPNOTSUPP, why);
}

static void start(struct ibv_qp_ex *ex)
{
	struct verbs_qp *qp = to_qp_ex(ex);
	struct batch *batch = qp->batch;

	post_lock_batch(qp);
	batch->is_building = false;
	batch->has_staged = false;
	batch->send_flags = 0;
	batch->error = 0;
}

static OUT_OF_LINE int stage(struct verbs_qp *qp)
{
	struct batch *batch = qp->batch;
	struct host *host = host_enter_home(&qp->engine->nic);

	if (unlikely(!host))
		return refuse_inherited(&batch->why);

	int error = qp_stage_send(qp->engine, &batch->wr, post_path(qp, &batch->wr), &batch->why);

	host_leave(host);
	batch->has_staged = true;
	batch->send_flags |= batch->wr.send_flags;
	return error;
}

static OUT_OF_LINE int post_batch(struct verbs_qp *qp)
{
	struct batch *batch = qp->batch;
	struct host *host = host_enter_home(&qp->engine->nic);
	int error = likely(host) ? 0 : refuse_inherited(&batch->why);

	if (likely(!error)) {
		error = batch->error ?:
				       object_check_verb(&qp->object, "ibv_post_send", &batch->why);
		if (likely(!error && batch->is_building))
			error = post_one(host, qp, &batch->wr, batch->send_flags, &batch->why);
		if (unlikely(error))
			qp_discard_staged(qp->engine);
		host_leave(host);
	}
	return verb_result(error, &batch->why, "ibv_wr_complete(QP %#x)", qp->ibv.qp_num);
}

static FLAT int complete(struct ibv_qp_ex *ex)
{
	struct verbs_qp *qp = to_qp_ex(ex);
	const struct batch *batch = qp->batch;
	bool is_single = batch->is_building && !batch->has_staged && !batch->error;
	int error = likely(is_single && post_at_once(qp, &batch->wr)) ? 0 : post_batch(qp);

	post_unlock_batch(qp);
	return error;
}

static void abort_batch(struct ibv_qp_ex *ex)
{
	struct verbs_qp *qp = to_qp_ex(ex);
	struct host *host = qp->batch->has_staged ? host_enter_home(&qp->engine->nic) : NULL;

	if (host) {
		qp_discard_staged(qp->engine);
		host_leave(host);
	}
	post_unlock_batch(qp);
}

/* Begins a request, which has no data until a setter gives it some. */
static inline struct ibv_send_wr *build(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct verbs_qp *qp = to_qp_ex(ex);
	struct batch *batch = qp->batch;
	struct ibv_send_wr *wr = &batch->wr;

	if (unlikely(batch->is_building) && !batch->error)
		batch->error = stage(qp);
	batch->is_building = true;
	wr->wr_id = ex->wr_id;
	wr->opcode = opcode;
	wr->send_flags = ex->wr_flags & ~(unsigned)IBV_SEND_INLINE;
	wr->num_sge = 0;
	wr->wr.ud.ah = NULL;
	return wr;
}

static struct ibv_send_wr *build_rdma(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
				      uint32_t rkey, uint64_t address)
{
	struct ibv_send_wr *wr = build(ex, opcode);

	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = rkey;
	return wr;
}

static void build_atomic(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
			 uint64_t address, uint64_t compare_add, uint64_t swap)
{
	struct ibv_send_wr *wr = build(ex, opcode);

	wr->wr.atomic.remote_addr = address;
	wr->wr.atomic.rkey = rkey;
	wr->wr.atomic.compare_add = compare_add;
	wr->wr.atomic.swap = swap;
}

static void set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct batch *batch = to_qp_ex(ex)->batch;

	/* The engine refuses a list that is too long before it reads any of it. */
	batch->wr.num_sge = (int)MIN(count, INT32_MAX);
	for (size_t i = 0; i < MIN(count, NIC_MAX_SGE); i++)
		batch->sges[i] = sges[i];
}

static void set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	set_sge_list(ex, 1, &(struct ibv_sge){ address, length, lkey });
}

/* The program may reuse its buffers as soon as this returns. */
static void set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				 const struct ibv_data_buf *buffers)
{
	struct batch *batch = to_qp_ex(ex)->batch;
	size_t total = 0;

	/* What does not fit is only counted, for the engine to refuse. */
	for (size_t i = 0; i < count; i++) {
		size_t length = MIN(buffers[i].length, UINT32_MAX);

		if (likely(length && total + length <= batch->inline_room))
			memcpy(batch->inline_data + total, buffers[i].addr, length);
		total += length;
	}
	batch->wr.send_flags |= IBV_SEND_INLINE;
	set_sge(ex, 0, (uintptr_t)batch->inline_data, (uint32_t)MIN(total, UINT32_MAX));
}

static void set_inline_data(struct ibv_qp_ex *ex, void *address, size_t length)
{
	set_inline_data_list(ex, 1, &(struct ibv_data_buf){ address, length });
}

static void set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct ibv_send_wr *wr = &to_qp_ex(ex)->batch->wr;

	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = qpn;
	wr->wr.ud.remote_qkey = qkey;
}

static void set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srq_number)
{
	to_qp_ex(ex)->batch->wr.qp_type.xrc.remote_srqn = srq_number;
}

static void build_send(struct ibv_qp_ex *ex)
{
	build(ex, IBV_WR_SEND);
}

static void build_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	build(ex, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void build_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	build(ex, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void build_send_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_size, uint16_t mss)
{
	build(ex, IBV_WR_TSO);
}

static void build_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	build_rdma(ex, IBV_WR_RDMA_WRITE, rkey, address);
}

static void build_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, __be32 immediate)
{
	build_rdma(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->imm_data = immediate;
}

static void build_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	build_rdma(ex, IBV_WR_RDMA_READ, rkey, address);
}

static void build_compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			       uint64_t compare, uint64_t swap)
{
	build_atomic(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare, swap);
}

static void build_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	build_atomic(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add, 0);
}

static void build_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			       const void *value)
{
	build_rdma(ex, WR_ATOMIC_WRITE, rkey, address);
	set_inline_data(ex, (void *)value, sizeof(uint64_t));
}

static void build_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, size_t length,
			uint8_t placement, uint8_t selectivity)
{
	build_rdma(ex, WR_FLUSH, rkey, address)->imm_data = (uint32_t)selectivity << 4 | placement;
	set_sge(ex, 0, 0, (uint32_t)MIN(length, UINT32_MAX));
}

static void build_bind(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct ibv_send_wr *wr = build(ex, IBV_WR_BIND_MW);

	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = rkey;
	wr->bind_mw.bind_info = *info;
}

static void build_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	build(ex, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static size_t inline_room(void)
{
	return MAX(process_settings()->limits.max_inline, sizeof(uint64_t));
}

size_t batch_size(void)
{
	return sizeof(struct batch) + inline_room();
}

void batch_init(struct verbs_qp *qp, struct batch *batch, bool is_single_threaded)
{
	struct ibv_qp_ex *ex = &qp->ex;

	qp->batch = batch;
	qp->needs_batch_lock = !is_single_threaded;
	batch->wr.sg_list = batch->sges;
	batch->inline_room = inline_room();

	ex->wr_start = start;
	ex->wr_complete = complete;
	ex->wr_abort = abort_batch;

	ex->wr_send = build_send;
	ex->wr_send_imm = build_send_imm;
	ex->wr_send_inv = build_send_inv;
	ex->wr_send_tso = build_send_tso;
	ex->wr_rdma_write = build_write;
	ex->wr_rdma_write_imm = build_write_imm;
	ex->wr_rdma_read = build_read;
	ex->wr_atomic_cmp_swp = build_compare_swap;
	ex->wr_atomic_fetch_add = build_fetch_add;
	ex->wr_bind_mw = build_bind;
	ex->wr_local_inv = build_local_inv;
	qp->newest.wr_atomic_write = build_atomic_write;
	qp->newest.wr_flush = build_flush;

	ex->wr_set_sge = set_sge;
	ex->wr_set_sge_list = set_sge_list;
	ex->wr_set_inline_data = set_inline_data;
	ex->wr_set_inline_data_list = set_inline_data_list;
	ex->wr_set_ud_addr = set_ud_addr;
	ex->wr_set_xrc_srqn = set_xrc_srqn;
}

/* NULL is an answer rather than a failure: programs ask it of any QP. */
EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return to_qp(qp)->batch ? &to_qp(qp)->ex : NULL;
}
