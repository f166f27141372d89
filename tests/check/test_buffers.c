/* Buffers that are used, changed or taken away too early. */
#include "findings.h"

#include <stdlib.h>

static void change_send_buffer(const struct setup *setup, enum ibv_wr_opcode opcode, bool is_wrong)
{
	struct pair pair = pair_open(setup, true);

	side_receive(pair.b, .wr_id = 1, SPAN(0, 2048));
	side_post(pair.a, opcode, 7, .span_count = 2, .spans = { { 0, 500 }, { 4096, 300 } });
	pair.a->buffer[4096 + 299] ^= is_wrong;
	side_expect(pair.a, 7, IBV_WC_SUCCESS);
	pair.a->buffer[0]++;
	twin_expect("QP %#x wr_id 7: the buffer of this", pair.a->self.qpn);
	twin_expect("(500 bytes at %p, and more) changed", pair.a->buffer);
	pair_close(pair);
}

static void send_changed(bool is_wrong)
{
	change_send_buffer(&default_setup, IBV_WR_SEND, is_wrong);
}

static void write_changed(bool is_wrong)
{
	change_send_buffer(SETUP(setup.is_extended = true), IBV_WR_RDMA_WRITE, is_wrong);
}

static void datagram_changed(bool is_wrong)
{
	change_send_buffer(SETUP(setup.type = IBV_QPT_UD), IBV_WR_SEND, is_wrong);
}

/* The peer has the bytes by then, but nothing has told the sender. */
static void unsignalled_changed(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, false);

	side_receive(pair.b, .wr_id = 1, SPAN(0, 64));
	side_post(pair.a, IBV_WR_SEND, 7, is_wrong ? 0 : IBV_SEND_INLINE, .is_unsignalled = true,
		  SPAN(0, 64));
	pair.a->buffer[0]++;
	side_post(pair.a, IBV_WR_RDMA_WRITE, 8, SPAN(64, 64), .remote_offset = 64);
	side_expect(pair.a, 8, IBV_WC_SUCCESS);
	pair_close(pair);
}

/* The corrected twin reuses its buffer when the answer has come, and has answers land on it. */
static void answered(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);

	for (int round = 0; round < 4; round++) {
		side_receive(pair.a, .wr_id = 1, SPAN(round % 2 * 64, 64));
		side_receive(pair.b, .wr_id = 2, SPAN(0, 64));
		side_fill(pair.a, 0, 64, round);
		side_post(pair.a, IBV_WR_SEND, 7, .is_unsignalled = true, SPAN(0, 64));
		pair.a->buffer[0] ^= is_wrong;
		side_expect(pair.b, 2, IBV_WC_SUCCESS);
		side_post(pair.b, IBV_WR_SEND, 3, SPAN(64, 64));
		side_expect(pair.b, 3, IBV_WC_SUCCESS);
		side_expect(pair.a, 1, IBV_WC_SUCCESS);
	}
	exchange(pair.a, pair.b, 64);
	pair_close(pair);
}

/* A message of the peer's is no answer to a SEND that it has not taken. */
static void crossed(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, false);

	side_post(pair.a, IBV_WR_SEND, 7, SPAN(4096, 64));
	exchange(pair.b, pair.a, 64);
	pair.a->buffer[4096] ^= is_wrong;
	side_receive(pair.b, .wr_id = 1, SPAN(0, 64));
	side_expect(pair.a, 7, IBV_WC_SUCCESS);
	pair_close(pair);
}

/* The corrected twin has a READ land there, which comes after the WRITE. */
static void read_back(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);

	side_fill(pair.b, 4096, 64, 1);
	side_post(pair.a, IBV_WR_RDMA_WRITE, 7, .is_unsignalled = true, SPAN(0, 64));
	side_post(pair.a, IBV_WR_RDMA_READ, 8, SPAN(is_wrong ? 64 : 0, 64), .remote_offset = 4096);
	if (is_wrong)
		pair.a->buffer[0]++;
	side_expect(pair.a, 8, IBV_WC_SUCCESS);
	pair_close(pair);
}

static void deregister(struct side *side)
{
	assert_int_equal(ibv_dereg_mr(side->mr), 0);
	side->mr = NULL;
}

static void deregistered_under_write(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);

	twin_expect("the region of lkey %#x is deregistered", pair.a->mr->lkey);
	side_post(pair.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 64));
	if (!is_wrong)
		side_expect(pair.a, 7, IBV_WC_SUCCESS);
	deregister(pair.a);
	pair_close(pair);
}

static void deregistered_under_receives(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, false);

	side_receive(pair.a, .wr_id = 7, SPAN(0, 64));
	side_receive(pair.a, .wr_id = 8, SPAN(64, 64));
	if (!is_wrong)
		side_set_state(pair.a, IBV_QPS_ERR);
	deregister(pair.a);
	pair_close(pair);
}

static void deregistered_under_srq(bool is_wrong)
{
	struct side *side = side_open(SETUP(setup.has_srq = true));

	side_receive(side, .wr_id = 7, SPAN(0, 64));
	if (!is_wrong) {
		assert_int_equal(ibv_destroy_qp(side->qp), 0);
		side->qp = NULL;
	}
	deregister(side);
	side_close(side);
}

/* The corrected twin leaves it all to ibv_close_device(). */
static void deregistered_newest(bool is_wrong)
{
	struct side *side = side_open(&default_setup);
	struct ibv_mr *mr = ibv_reg_mr(side->pd, side->buffer, 64, IBV_ACCESS_LOCAL_WRITE);

	side_receive(side, .wr_id = 7, SPAN(0, 64), .lkey = mr->lkey);
	assert_int_equal(ibv_dereg_mr(is_wrong ? mr : side->mr), 0);
	assert_int_equal(ibv_close_device(side->context), 0);
}

static void unmapped(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, false);

	side_receive(pair.a, .wr_id = 7, SPAN(pages(1), 64));
	assert_int_equal(munmap(pair.a->buffer + pages(is_wrong ? 1 : 2), pages(1)), 0);
	pair_close(pair);
}

/* No verb follows, so the report has to come at exit. */
static void freed(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);
	void *block = calloc(1, 64 << 20);
	struct ibv_mr *mr = ibv_reg_mr(pair.a->pd, block, 4096, 0);

	side_post(pair.a, IBV_WR_RDMA_WRITE, 7, .lkey = mr->lkey,
		  SPAN((uintptr_t)block - (uintptr_t)pair.a->buffer, 64));
	if (!is_wrong)
		side_expect(pair.a, 7, IBV_WC_SUCCESS);
	free(block);
	if (!is_wrong) {
		assert_int_equal(ibv_dereg_mr(mr), 0);
		pair_close(pair);
	}
}

/* The corrected twin is on its way out, as UCX is when it does this. */
static void unmapped_under_datagrams(bool is_wrong)
{
	struct pair pair = pair_open(SETUP(setup.type = IBV_QPT_UD), false);

	side_receive(pair.a, .wr_id = 7, SPAN(pages(1), 64));
	assert_int_equal(munmap(pair.a->buffer + pages(1), pages(1)), 0);
	if (is_wrong)
		side_receive(pair.a, .wr_id = 8, SPAN(0, 64));
	pair_close(pair);
}

static void overlap(const struct setup *setup, bool is_wrong)
{
	struct pair pair = pair_open(setup, false);

	/* A buffer is free again when its message has come. */
	exchange(pair.b, pair.a, 64);
	side_receive(pair.a, .wr_id = 7, SPAN(0, 64));
	side_receive(pair.a, .wr_id = 8, SPAN(64 - is_wrong, 64));
	twin_expect("wr_id 7 (64 bytes at %p)", pair.a->buffer);
	pair_close(pair);
}

static void overlap_in_qp(bool is_wrong)
{
	overlap(&default_setup, is_wrong);
}

static void overlap_in_srq(bool is_wrong)
{
	overlap(SETUP(setup.has_srq = true), is_wrong);
}

static void overlap_across_regions(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, false);
	struct ibv_mr *mr = ibv_reg_mr_iova2(pair.b->pd, pair.a->buffer, 4096,
					     (uintptr_t)pair.b->buffer, IBV_ACCESS_LOCAL_WRITE);

	side_receive(pair.a, .wr_id = 7, SPAN(0, 64));
	side_receive(pair.b, .wr_id = 8, SPAN(is_wrong ? 0 : 64, 64), .lkey = mr->lkey);
	side_set_state(pair.b, IBV_QPS_ERR);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	pair_close(pair);
}

static void receive_past_region(bool is_wrong)
{
	struct pair pair = pair_open(SETUP(setup.buffer_size = 4096), false);

	side_receive(pair.a, .wr_id = 7, SPAN(0, 4096 + is_wrong));
	side_post(pair.b, IBV_WR_SEND, 1, SPAN(0, 64));
	side_expect(pair.a, 7, IBV_WC_SUCCESS);
	side_expect(pair.b, 1, IBV_WC_SUCCESS);
	pair_close(pair);
}

static void send_what_was_read(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);

	side_fill(pair.b, 0, 64, 1);
	side_receive(pair.b, .wr_id = 1, SPAN(4096, 64));
	side_post(pair.a, IBV_WR_RDMA_READ, 7, .is_unsignalled = true, SPAN(0, 64));
	side_post(pair.a, IBV_WR_SEND, 8, is_wrong ? 0 : IBV_SEND_FENCE, SPAN(0, 64));
	side_expect(pair.a, 8, IBV_WC_SUCCESS);
	pair_close(pair);
}

static void write_what_was_added(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);

	side_post(pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 7, SPAN(8, 8), .compare_add = 1);
	if (!is_wrong)
		side_expect(pair.a, 7, IBV_WC_SUCCESS);
	side_post(pair.a, IBV_WR_RDMA_WRITE, 8, SPAN(0, 64), .remote_offset = 4096);
	if (is_wrong)
		side_expect(pair.a, 7, IBV_WC_SUCCESS);
	side_expect(pair.a, 8, IBV_WC_SUCCESS);
	pair_close(pair);
}

static void write_over_what_is_read(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);

	side_post(pair.a, IBV_WR_RDMA_READ, 6, .is_unsignalled = true, SPAN(0, 64));
	side_post(pair.a, IBV_WR_RDMA_WRITE, 7, .is_unsignalled = true, SPAN(64, 64),
		  .remote_offset = 64);
	side_post(pair.a, IBV_WR_RDMA_WRITE, 8, is_wrong ? 0 : IBV_SEND_FENCE, SPAN(64, 64),
		  .remote_offset = 32);
	side_expect(pair.a, 8, IBV_WC_SUCCESS);
	pair_close(pair);
}

static void inline_what_was_read(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);

	side_post(pair.a, IBV_WR_RDMA_READ, 7, .is_unsignalled = true, SPAN(0, 64));
	side_post(pair.a, IBV_WR_RDMA_WRITE, 8, IBV_SEND_FENCE | (is_wrong ? IBV_SEND_INLINE : 0),
		  SPAN(0, 64), .remote_offset = 4096);
	side_expect(pair.a, 8, IBV_WC_SUCCESS);
	pair_close(pair);
}

#define CHANGED(function) FOUND("buffer-changed", "other bytes" THROUGH("posted", function))

static const struct twins table[] = {
	{ "a SEND's buffer changes", send_changed, CHANGED(change_send_buffer) },
	{ "a WRITE's buffer changes", write_changed, CHANGED(change_send_buffer) },
	{ "a datagram's buffer changes", datagram_changed, CHANGED(change_send_buffer) },
	{ "an unsignalled buffer changes", unsignalled_changed, CHANGED(unsignalled_changed) },
	{ "a buffer changes before the answer", answered, CHANGED(answered) },
	{ "a buffer changes before a retry", crossed, CHANGED(crossed) },
	{ "a buffer changes, and not by a READ", read_back, CHANGED(read_back) },

	{ "deregistered under a WRITE", deregistered_under_write,
	  FOUND("deregistered",
		"RDMA WRITE of QP 0x[0-9a-f]+ wr_id 7.*" THROUGH("deregistered", deregister)) },
	{ "deregistered under receives", deregistered_under_receives,
	  FOUND("deregistered",
		"2 buffers in use.* receive of QP 0x[0-9a-f]+ wr_id 7(.*\n)*.*" THROUGH(
			"the request was posted", deregistered_under_receives)) },
	{ "deregistered under an SRQ", deregistered_under_srq,
	  FOUND("deregistered", "receive of SRQ 0x1 wr_id 7") },
	{ "the wrong one of two regions", deregistered_newest, FOUND("deregistered", "wr_id 7") },
	{ "unmapped under a receive", unmapped,
	  FOUND("unmapped", "receive of QP 0x[0-9a-f]+ wr_id 7.*" THROUGH("unmapped", unmapped)) },
	{ "unmapped under datagram receives", unmapped_under_datagrams,
	  FOUND("unmapped", "wr_id 7.*" THROUGH("unmapped", unmapped_under_datagrams)) },
	{ "freed under a WRITE", freed, FOUND("unmapped", "wr_id 7.*" THROUGH("unmapped", freed)) },

	{ "receives overlap", overlap_in_qp,
	  FOUND("receive-overlap", "wr_id 8: .* overlaps .*" THROUGH("posted", overlap)) },
	{ "receives overlap in an SRQ", overlap_in_srq,
	  FOUND("receive-overlap", "SRQ 0x[12] wr_id 8") },
	{ "receives overlap across regions", overlap_across_regions,
	  FOUND("receive-overlap", "wr_id 8: .* overlaps .* wr_id 7") },
	{ "a receive is longer than its region", receive_past_region,
	  FOUND("receive-key", "wr_id 7: .*4097 bytes.*not inside") },

	{ "a SEND of what a READ brings", send_what_was_read,
	  FOUND("fence", "wr_id 8: this SEND .* buffer of the RDMA READ of wr_id 7.*" THROUGH(
				 "posted", send_what_was_read)) },
	{ "a WRITE of what an atomic brings", write_what_was_added,
	  FOUND("fence", "wr_id 8: this RDMA WRITE .* fetch-and-add of wr_id 7") },
	{ "a WRITE over what a READ fetches", write_over_what_is_read,
	  FOUND("fence", "wr_id 8: .* changes the source of the RDMA READ of wr_id 6") },
	{ "inline data that a READ brings", inline_what_was_read,
	  FOUND("fence", "wr_id 8: the inline data .* wr_id 7") },
};

int main(int argc, char **argv)
{
	return twins_main(argc, argv, "--check", table, ARRAY_SIZE(table));
}
