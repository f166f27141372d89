/* What a test does with a side: its memory, its work requests, its completions and its events. */
#include "verbs/fixture.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static void copy_in(struct side *side, void *argument)
{
	const struct span *span = argument;

	memcpy(side->buffer + span->offset, side->mailbox, span->length);
}

static void copy_out(struct side *side, void *argument)
{
	const struct span *span = argument;

	memcpy(side->mailbox, side->buffer + span->offset, span->length);
}

static void copy(struct side *side, side_task *direction, size_t offset, size_t length)
{
	assert_true(offset + length <= side->setup.buffer_size);
	side_run(side, direction, &(struct span){ offset, length }, sizeof(struct span));
}

void side_put(struct side *side, size_t offset, const void *bytes, size_t length)
{
	memcpy(side->mailbox, bytes, length);
	copy(side, copy_in, offset, length);
}

const void *side_get(struct side *side, size_t offset, size_t length)
{
	copy(side, copy_out, offset, length);
	return side->mailbox;
}

void fill_pattern(void *bytes, size_t length, uint64_t seed)
{
	for (size_t done = 0; done < length; done += sizeof(uint64_t)) {
		uint64_t word = ((seed << 32) + done + 1) * UINT64_C(0x9e3779b97f4a7c15);

		word ^= word >> 29;
		if (length - done >= sizeof(word))
			memcpy((char *)bytes + done, &word, sizeof(word));
		else
			memcpy((char *)bytes + done, &word, length - done);
	}
}

void side_fill(struct side *side, size_t offset, size_t length, uint64_t seed)
{
	fill_pattern(side->mailbox, length, seed);
	copy(side, copy_in, offset, length);
}

void side_expect_pattern(struct side *side, size_t offset, size_t length, uint64_t seed)
{
	uint8_t *expected = malloc(length + 1);

	fill_pattern(expected, length, seed);
	assert_memory_equal(side_get(side, offset, length), expected, length);
	free(expected);
}

struct posting {
	struct work work;
	int error;
};

static void make_sges(const struct side *side, const struct work *work, struct ibv_sge *sges)
{
	for (unsigned i = 0; i < work->span_count; i++)
		sges[i] = (struct ibv_sge){ (uintptr_t)side->buffer + work->spans[i].offset,
					    work->spans[i].length, work->lkey ?: side->mr->lkey };
}

static void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	switch (wr->opcode) {
	case IBV_WR_SEND:
		return ibv_wr_send(qp);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, wr->imm_data);
	case IBV_WR_SEND_WITH_INV:
		return ibv_wr_send_inv(qp, wr->invalidate_rkey);
	case IBV_WR_LOCAL_INV:
		return ibv_wr_local_inv(qp, wr->invalidate_rkey);
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr,
					     wr->imm_data);
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					     wr->wr.atomic.compare_add, wr->wr.atomic.swap);
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					       wr->wr.atomic.compare_add);
	default:
		fail_msg("the fixture cannot build opcode %d", wr->opcode);
	}
}

static int post_extended(const struct side *side, const struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);
	struct ibv_data_buf buffers[FIXTURE_MAX_SPANS];

	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	build(qp, wr);
	if (side->ah)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (side->xrcd)
		ibv_wr_set_xrc_srqn(qp, wr->qp_type.xrc.remote_srqn);
	for (int i = 0; i < wr->num_sge; i++)
		buffers[i] = (struct ibv_data_buf){ (void *)(uintptr_t)wr->sg_list[i].addr,
						    wr->sg_list[i].length };
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, buffers);
	else if (wr->num_sge == 1)
		ibv_wr_set_sge(qp, wr->sg_list->lkey, wr->sg_list->addr, wr->sg_list->length);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	return ibv_wr_complete(qp);
}

static void post(struct side *side, void *argument)
{
	struct posting *posting = argument;
	const struct work *work = &posting->work;
	struct ibv_sge sges[FIXTURE_MAX_SPANS];
	uint64_t address = side->peer.address + work->remote_offset;
	uint32_t rkey = work->rkey ?: side->peer.rkey;
	struct ibv_send_wr *bad, wr = {
		.wr_id = work->wr_id,
		.sg_list = sges,
		.num_sge = (int)work->span_count,
		.opcode = work->opcode,
		.send_flags = work->flags | (work->is_unsignalled ? 0 : IBV_SEND_SIGNALED),
		.imm_data = work->immediate,
		.qp_type.xrc.remote_srqn = side->peer.srq_number,
	};

	make_sges(side, work, sges);
	if (side->ah)
		wr.wr.ud =
			(typeof(wr.wr.ud)){ side->ah, side->peer.qpn, work->rkey ?: FIXTURE_QKEY };
	else if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic =
			(typeof(wr.wr.atomic)){ address, work->compare_add, work->swap, rkey };
	else
		wr.wr.rdma = (typeof(wr.wr.rdma)){ address, rkey };
	posting->error = side->setup.is_extended ? post_extended(side, &wr) :
						   ibv_post_send(side->qp, &wr, &bad);
}

static void receive(struct side *side, void *argument)
{
	struct posting *posting = argument;
	struct ibv_sge sges[FIXTURE_MAX_SPANS];
	struct ibv_recv_wr *bad, wr = {
		.wr_id = posting->work.wr_id,
		.sg_list = sges,
		.num_sge = (int)posting->work.span_count,
	};

	make_sges(side, &posting->work, sges);
	posting->error = side->srq ? ibv_post_srq_recv(side->srq, &wr, &bad) :
				     ibv_post_recv(side->qp, &wr, &bad);
}

static int run_posting(struct side *side, side_task *task, const struct work *work)
{
	struct posting posting = { *work };

	side_run(side, task, &posting, sizeof(posting));
	return posting.error;
}

int side_try_post(struct side *side, struct work work)
{
	return run_posting(side, post, &work);
}

int side_try_receive(struct side *side, struct work work)
{
	return run_posting(side, receive, &work);
}

static bool poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *wc)
{
	int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

	if (error) {
		assert_int_equal(error, ENOENT);
		return false;
	}
	*wc = (struct ibv_wc){
		.wr_id = cq->wr_id,
		.status = cq->status,
		.opcode = ibv_wc_read_opcode(cq),
		.vendor_err = ibv_wc_read_vendor_err(cq),
		.byte_len = ibv_wc_read_byte_len(cq),
		.imm_data = ibv_wc_read_imm_data(cq),
		.qp_num = ibv_wc_read_qp_num(cq),
		.src_qp = ibv_wc_read_src_qp(cq),
		.wc_flags = ibv_wc_read_wc_flags(cq),
		.slid = ibv_wc_read_slid(cq),
		.sl = ibv_wc_read_sl(cq),
		.dlid_path_bits = ibv_wc_read_dlid_path_bits(cq),
	};
	ibv_end_poll(cq);
	return true;
}

struct polling {
	int seconds;
	bool has_completion;
	struct ibv_wc completion;
};

static void poll_cq(struct side *side, void *argument)
{
	struct polling *polling = argument;
	time_t deadline = time(NULL) + polling->seconds;

	do {
		int count =
			side->setup.is_extended ?
				poll_extended((struct ibv_cq_ex *)side->cq, &polling->completion) :
				ibv_poll_cq(side->cq, 1, &polling->completion);

		assert_in_range(count, 0, 1);
		polling->has_completion = count;
	} while (!polling->has_completion && time(NULL) < deadline);
}

bool side_poll(struct side *side, struct ibv_wc *completion)
{
	struct polling polling = { 0 };

	side_run(side, poll_cq, &polling, sizeof(polling));
	*completion = polling.completion;
	return polling.has_completion;
}

struct ibv_wc side_wait(struct side *side)
{
	struct polling polling = { FIXTURE_PATIENCE_SECONDS };

	side_run(side, poll_cq, &polling, sizeof(polling));
	if (!polling.has_completion)
		fail_msg("QP %#x had no completion in %d s", side->self.qpn, polling.seconds);
	return polling.completion;
}

bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, milliseconds) == 1;
}

static void wait_event(struct side *side, void *event)
{
	assert_true(is_readable(side->context->async_fd, FIXTURE_PATIENCE_SECONDS * 1000));
	assert_int_equal(ibv_get_async_event(side->context, event), 0);
	ibv_ack_async_event(event);
}

struct ibv_async_event side_wait_event(struct side *side)
{
	struct ibv_async_event event;

	side_run(side, wait_event, &event, sizeof(event));
	return event;
}

static void query_state(struct side *side, void *attr)
{
	assert_int_equal(
		ibv_query_qp(side->qp, attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }), 0);
}

enum ibv_qp_state side_state(struct side *side)
{
	struct ibv_qp_attr attr = { 0 };

	side_run(side, query_state, &attr, sizeof(attr));
	return attr.qp_state;
}

static void modify_state(struct side *side, void *attr)
{
	assert_int_equal(ibv_modify_qp(side->qp, attr, IBV_QP_STATE), 0);
}

void side_set_state(struct side *side, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	side_run(side, modify_state, &attr, sizeof(attr));
}

static int capture_fd, real_stderr;
static char captured[1 << 16];

void capture_begin(void)
{
	capture_fd = memfd_create("capture", MFD_CLOEXEC);
	real_stderr = dup(STDERR_FILENO);
	assert_int_equal(dup2(capture_fd, STDERR_FILENO), STDERR_FILENO);
}

static const char *read_capture(void)
{
	ssize_t length = pread(capture_fd, captured, sizeof(captured) - 1, 0);

	captured[MAX(length, 0)] = '\0';
	return captured;
}

bool capture_wait_for(const char *text)
{
	time_t deadline = time(NULL) + FIXTURE_PATIENCE_SECONDS;

	while (!strstr(read_capture(), text) && time(NULL) < deadline)
		usleep(1000);
	return strstr(captured, text);
}

const char *capture_end(void)
{
	read_capture();
	dup2(real_stderr, STDERR_FILENO);
	close(real_stderr);
	close(capture_fd);
	return captured;
}
