/* Habits that only some devices, or only some users, get away with. */
#include "findings.h"

#include <linux/capability.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static void get_lkey(struct side *side, void *lkey)
{
	*(uint32_t *)lkey = side->mr->lkey;
}

static void lkey_as_rkey(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, true);
	uint32_t lkey = 0;

	side_run(pair.b, get_lkey, &lkey, sizeof(lkey));
	side_post(pair.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8), .rkey = is_wrong ? lkey : 0);
	side_expect(pair.a, 7, is_wrong ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
	twin_expect("%#x, is the lkey of the peer's region; its rkey is %#x", lkey,
		    pair.b->self.rkey);
	twin_expect("its peer was given a region's lkey, %#x, in place of its rkey", lkey);
	pair_close(pair);
}

static void rkey_as_lkey(bool is_wrong)
{
	struct pair pair = pair_open(&default_setup, false);

	side_post(pair.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8),
		  .lkey = is_wrong ? pair.a->self.rkey : 0);
	side_expect(pair.a, 7, is_wrong ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
	pair_close(pair);
}

static void empty_sge(bool in_send, bool in_receive)
{
	struct pair pair = pair_open(&default_setup, false);

	side_receive(pair.b, .wr_id = 8, .span_count = 1 + in_receive, .spans = { { 0, 8 } });
	side_post(pair.a, IBV_WR_SEND, 7, .span_count = in_send);
	side_expect(pair.a, 7, IBV_WC_SUCCESS);
	assert_int_equal(side_expect(pair.b, 8, IBV_WC_SUCCESS).byte_len, 0);
	pair_close(pair);
}

static void empty_send_sge(bool is_wrong)
{
	empty_sge(is_wrong, false);
}

static void empty_receive_sge(bool is_wrong)
{
	empty_sge(false, is_wrong);
}

static void on_demand_without_rnr(bool is_wrong)
{
	struct pair pair =
		pair_open(SETUP(setup.mr_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
						  IBV_ACCESS_ON_DEMAND,
				setup.rnr_retry = is_wrong ? 0 : 7),
			  true);

	exchange(pair.a, pair.b, 8);
	side_post(pair.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8), .remote_offset = 8192);
	side_expect(pair.a, 7, IBV_WC_SUCCESS);
	pair_close(pair);
}

/* Two regions of the same pages count twice, and on-demand ones not at all. */
static void past_memlock(bool is_wrong)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct side *side;

	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 65536, 65536 }), 0);
	assert_int_equal(syscall(SYS_capset, &header, none), 0);
	side = side_open(SETUP(setup.buffer_size = 65536));
	for (int i = 0; i < 3; i++) {
		struct ibv_mr *other = ibv_reg_mr(side->pd, side->buffer, 65536,
						  is_wrong ? 0 : IBV_ACCESS_ON_DEMAND);

		assert_int_equal(ibv_dereg_mr(other), 0);
		assert_int_equal(ibv_dereg_mr(side->mr), 0);
		side->mr = ibv_reg_mr(side->pd, side->buffer, 65536, 0);
	}
	side_close(side);
}

static void read_error_completion(const struct setup *setup, bool is_wrong)
{
	struct side *side = side_open(setup);
	struct ibv_wc wc;

	side_receive(side, .wr_id = 7, SPAN(0, 8));
	side_set_state(side, IBV_QPS_ERR);
	wc = side_expect(side, 7, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(wc.qp_num, side->self.qpn);
	assert_int_equal(wc.vendor_err, 0xf9);
	if (is_wrong)
		fprintf(stderr, "opcode %#x, len %#x, flags %#x\n", wc.opcode, wc.byte_len,
			wc.wc_flags);
	side_close(side);
}

static void error_fields(bool is_wrong)
{
	read_error_completion(&default_setup, is_wrong);
}

static void extended_error_fields(bool is_wrong)
{
	read_error_completion(SETUP(setup.is_extended = true), is_wrong);
}

#define POISONED "^opcode 0xbdbdbdbd, len 0xbdbdbdbd, flags 0xbdbdbdbd$"

static const struct twins table[] = {
	{ "an lkey as an rkey", lkey_as_rkey,
	  FOUND("key-mixup",
		"wr_id 7: the rkey of this RDMA WRITE.*" THROUGH("posted", lkey_as_rkey)) },
	{ "an rkey as an lkey", rkey_as_lkey,
	  FOUND("key-mixup", "wr_id 7: .* is the region's rkey") },
	{ "an empty SGE in a SEND", empty_send_sge,
	  FOUND("empty-sge", "wr_id 7: sg_list\\[0\\] of this SEND has length 0.*" THROUGH(
				     "posted", empty_sge)) },
	{ "an empty SGE in a receive", empty_receive_sge,
	  FOUND("empty-sge", "wr_id 8: sg_list\\[1\\] of this receive") },
	{ "on-demand memory without RNR retries", on_demand_without_rnr,
	  FOUND("odp-rnr", "wr_id 7: .* rnr_retry is 0") },
	{ "registrations pass ulimit -l", past_memlock,
	  FOUND("memlock",
		"to 128 KiB, and `ulimit -l` is 64.* ENOMEM" THROUGH("registered", past_memlock)) },
	{ "the fields of an error completion", error_fields, POISONED },
	{ "the same in an extended CQ", extended_error_fields, POISONED },
	{ "the same, with poison skipped", error_fields, "^opcode 0x80, len 0, flags 0$",
	  "--skip poison" },
};

int main(int argc, char **argv)
{
	return twins_main(argc, argv, "--check", table, ARRAY_SIZE(table));
}
