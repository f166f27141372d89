/* Keys, rights and lengths: the requester is told what the responder found. */
#include "explain/scenes.h"

#include <byteswap.h>

#define SMALL SETUP(setup.buffer_size = 4096)

static void write_past_the_end(bool is_wrong)
{
	struct pair p = connected(SMALL, SMALL);

	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 128), .remote_offset = is_wrong ? 4032 : 3968);
	expect_outcome(p.a, is_wrong, IBV_WC_REM_ACCESS_ERR);
	twin_expect("verbatim: QP %#x wr_id 7: RDMA WRITE failed, status 10 (remote access error):",
		    p.a->self.qpn);
	twin_expect("  it ends 64 bytes past region rkey %#x (%#" PRIx64 ", 4096 bytes)" IN_SERVER,
		    p.b->self.rkey, p.b->self.address, p.b->pid);
	twin_expect(
		"QP %#x went to ERR over an RDMA WRITE from QP %#x in pid %d (test_explain_memory)",
		p.b->self.qpn, p.a->self.qpn, getpid());
	pair_close(p);
}

static void read_before_the_start(bool is_wrong)
{
	struct pair p = pair_open(SMALL, false);

	side_post(p.a, IBV_WR_RDMA_READ, 7, SPAN(0, 128), .remote_offset = is_wrong ? -1 : 0);
	expect_outcome(p.a, is_wrong, IBV_WC_REM_ACCESS_ERR);
	pair_close(p);
}

static void use_an_offset_as_an_address(bool is_wrong)
{
	struct pair p = connected(SMALL, SMALL);

	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8),
		  .remote_offset = 0x40 - (is_wrong ? p.b->self.address : 0));
	expect_outcome(p.a, is_wrong, IBV_WC_REM_ACCESS_ERR);
	pair_close(p);
}

static void await_error(struct side *side, void *is_wrong)
{
	if (*(bool *)is_wrong)
		side_wait_event(side);
}

/* The requester is stopped from before the server can answer until after it has gone. */
static void write_past_the_end_of_a_dying_server(bool is_wrong)
{
	struct pair p = { side_fork(SMALL), side_fork_as("ser\nver", SMALL) };

	side_connect(p.a, p.b);
	exchange(p.a, p.b, 8);
	side_stop(p.b);
	side_post(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 7, SPAN(0, 8),
		  .remote_offset = is_wrong ? 4096 : 0);
	if (is_wrong)
		side_stop(p.a);
	side_continue(p.b);
	side_run(p.b, await_error, &is_wrong, sizeof(is_wrong));
	twin_expect("4096 bytes) in pid %d (ser?ver)", p.b->pid);
	if (is_wrong)
		side_kill(p.b);
	side_continue(p.a);
	expect_outcome(p.a, is_wrong, IBV_WC_REM_ACCESS_ERR);
	pair_close(p);
}

static void add_to_a_region(bool is_wrong)
{
	struct pair p = connected(
		SMALL, SETUP(setup.mr_access &= is_wrong ? ~IBV_ACCESS_REMOTE_ATOMIC : ~0));

	side_post(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 7, SPAN(0, 8));
	assert_int_equal(expect_outcome(p.a, is_wrong, IBV_WC_REM_ACCESS_ERR).vendor_err,
			 is_wrong ? 0x88 : 0);
	pair_close(p);
}

static void add_through_a_qp(bool is_wrong)
{
	struct pair p = connected(
		SMALL, SETUP(setup.qp_access &= is_wrong ? ~IBV_ACCESS_REMOTE_ATOMIC : ~0));

	side_post(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 7, SPAN(0, 8));
	assert_int_equal(expect_outcome(p.a, is_wrong, IBV_WC_REM_INV_REQ_ERR).vendor_err,
			 is_wrong ? 0x8a : 0);
	twin_expect("qp_access_flags of QP %#x" IN_SERVER, p.b->self.qpn, p.b->pid);
	pair_close(p);
}

static void add_askew(bool is_wrong)
{
	struct pair p = connected(SMALL, SMALL);

	side_post(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 7, SPAN(0, 8),
		  .remote_offset = is_wrong ? 4 : 8);
	expect_outcome(p.a, is_wrong, IBV_WC_REM_INV_REQ_ERR);
	twin_expect("at %#" PRIx64 IN_SERVER, p.b->self.address + 4, p.b->pid);
	pair_close(p);
}

static void write_under(struct pair p, bool is_wrong, uint32_t wrong_rkey)
{
	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8), .rkey = is_wrong ? wrong_rkey : 0);
	expect_outcome(p.a, is_wrong, IBV_WC_REM_ACCESS_ERR);
	pair_close(p);
}

static void get_lkey(struct side *side, void *lkey)
{
	*(uint32_t *)lkey = side->mr->lkey;
}

static void hand_out_the_lkey(bool is_wrong)
{
	struct pair p = connected(SMALL, SMALL);
	uint32_t lkey = 0;

	side_run(p.b, get_lkey, &lkey, sizeof(lkey));
	twin_expect("rkey %#x is the lkey of the region whose rkey is %#x" IN_SERVER, lkey,
		    p.b->self.rkey, p.b->pid);
	write_under(p, is_wrong, lkey);
}

static void use_our_own_rkey(bool is_wrong)
{
	struct pair p = connected(SMALL, SMALL);

	write_under(p, is_wrong, p.a->self.rkey);
}

static void register_again(struct side *side, void *unused)
{
	assert_int_equal(ibv_dereg_mr(side->mr), 0);
	side->mr = ibv_reg_mr(side->pd, side->buffer, side->setup.buffer_size, ACCESS_ALL);
	assert_non_null(side->mr);
	side->self.rkey = side->mr->rkey;
}

static void forget_ntohl(bool is_wrong)
{
	struct pair p = unconnected(SMALL, SMALL);

	while (p.b->self.rkey >> 24 == (p.b->self.rkey & 0xff))
		side_run(p.b, register_again, NULL, 0);
	side_connect(p.a, p.b);
	write_under(p, is_wrong, bswap_32(p.b->self.rkey));
}

static void keep_a_stale_rkey(bool is_wrong)
{
	struct pair p = connected(SMALL, SMALL);
	uint32_t old_rkey = p.b->self.rkey;

	side_run(p.b, register_again, NULL, 0);
	p.a->peer = p.b->self;
	write_under(p, is_wrong, old_rkey);
}

static void send_under_a_bad_lkey(bool is_wrong)
{
	struct pair p = connected(SMALL, SMALL);

	side_receive(p.b, SPAN(0, 8));
	side_post(p.a, IBV_WR_SEND, 7, SPAN(0, 8), .lkey = is_wrong ? 0x42 : 0);
	expect_outcome(p.a, is_wrong, IBV_WC_LOC_PROT_ERR);
	pair_close(p);
}

static void send_from_another_domain(bool is_wrong)
{
	struct pair p = pair_open(SMALL, false);
	struct ibv_mr *mr = ibv_reg_mr(is_wrong ? p.b->pd : p.a->pd, p.a->buffer, 64, 0);

	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8), .lkey = mr->lkey);
	expect_outcome(p.a, is_wrong, IBV_WC_LOC_PROT_ERR);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	pair_close(p);
}

static void receive_past_the_end(bool is_wrong)
{
	struct pair p = connected(SMALL, SMALL);

	side_receive(p.b, .wr_id = 5, SPAN(is_wrong ? 4000 : 0, 100));
	side_post(p.a, IBV_WR_SEND, 7, SPAN(0, 100));
	expect_outcome(p.a, is_wrong, IBV_WC_REM_OP_ERR);
	pair_close(p);
}

static void receive_too_little(bool is_wrong)
{
	struct pair p = connected(&default_setup, &default_setup);

	side_receive(p.b, .wr_id = 5, SPAN(0, is_wrong ? 100 : 200000));
	side_post(p.a, IBV_WR_SEND, 7, SPAN(0, 200000));
	expect_outcome(p.a, is_wrong, IBV_WC_REM_INV_REQ_ERR);
	twin_expect("room for only 100 bytes in receive wr_id 5 of QP %#x" IN_SERVER
		    ", and the message has 200000",
		    p.b->self.qpn, p.b->pid);
	pair_close(p);
}

static void move_with_two_mtus(bool is_wrong, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	struct pair p = connected(SETUP(setup.mtu = is_wrong ? IBV_MTU_4096 : IBV_MTU_1024),
				  SETUP(setup.mtu = IBV_MTU_1024));

	side_post(p.a, opcode, 7, SPAN(0, 10000));
	expect_outcome(p.a, is_wrong, status);
	twin_expect("path_mtu is 1024 at QP %#x" IN_SERVER ", and 4096 at this QP", p.b->self.qpn,
		    p.b->pid);
	pair_close(p);
}

static void write_with_two_mtus(bool is_wrong)
{
	move_with_two_mtus(is_wrong, IBV_WR_RDMA_WRITE, IBV_WC_REM_INV_REQ_ERR);
}

static void read_with_two_mtus(bool is_wrong)
{
	move_with_two_mtus(is_wrong, IBV_WR_RDMA_READ, IBV_WC_BAD_RESP_ERR);
}

static void map_afresh(struct side *side, void *unused)
{
	assert_ptr_equal(mmap(side->buffer, 4096, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 side->buffer);
}

static void replace_registered_memory(bool is_wrong)
{
	struct pair p = connected(SMALL, SMALL);

	side_run(p.b, map_afresh, NULL, 0);
	if (!is_wrong)
		side_run(p.b, register_again, NULL, 0);
	p.a->peer = p.b->self;
	write_under(p, is_wrong, p.b->self.rkey);
}

static const struct twins table[] = {
	{ "a WRITE past the end", write_past_the_end, "status 10.*:\n  it ends 64 bytes past" },
	{ "a READ before the start", read_before_the_start,
	  "it starts 1 byte before region rkey .* in this process$" },
	{ "an offset for an address", use_an_offset_as_an_address,
	  "it \\(0x40, 8 bytes\\) lies wholly outside region .* \\(server\\)$" },
	{ "a server that is gone when its NAK is read", write_past_the_end_of_a_dying_server,
	  "fetch-and-add failed.*\n  it ends 8 bytes past" },
	{ "a region without atomic access", add_to_a_region,
	  "IBV_ACCESS_REMOTE_ATOMIC is missing from region rkey .* \\(server\\)$" },
	{ "a QP without atomic access", add_through_a_qp,
	  "IBV_ACCESS_REMOTE_ATOMIC is missing from the qp_access_flags" },
	{ "a misaligned atomic", add_askew, "an atomic needs 8 aligned bytes" },
	{ "an lkey handed out as an rkey", hand_out_the_lkey, "status 10",
	  "--set distinct-keys=on" },
	{ "our own rkey", use_our_own_rkey, "\\(server\\); it is a key of this process's own$" },
	{ "an rkey in network order", forget_ntohl, "in the wrong byte order .* \\(server\\)$" },
	{ "a stale rkey", keep_a_stale_rkey, "a region that was deregistered in pid" },
	{ "a bad lkey", send_under_a_bad_lkey, "status 4 .*\n  lkey 0x42 names no region$" },
	{ "an lkey of another PD", send_from_another_domain,
	  "is not in the protection domain of region lkey .*, 64 bytes\\)$" },
	{ "a receive past the end", receive_past_the_end,
	  "in receive wr_id 5, the buffer ends 4 bytes past region lkey .* \\(server\\)$" },
	{ "a short receive", receive_too_little,
	  "wr_id 5: receive failed, status 1 .*\n.* 100 bytes .*has more than [0-9]+$" },
	{ "a WRITE between two MTUs", write_with_two_mtus, "a packet of 4096 bytes arrived$" },
	{ "a READ between two MTUs", read_with_two_mtus, "status 7" },
	{ "memory replaced under its region", replace_registered_memory,
	  "unmapped while it was registered as region rkey .* \\(server\\)$" },
};

int main(int argc, char **argv)
{
	return twins_main(argc, argv, "", table, ARRAY_SIZE(table));
}
