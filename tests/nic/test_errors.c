/* Each class of error, with its status, its NAK and its event on both sides. */
#include "rig.h"

#define NO_EVENT IBV_EVENT_DEVICE_FATAL

static const enum ibv_wr_opcode one_sided[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						IBV_WR_ATOMIC_FETCH_AND_ADD };

/* Posts good work before and after @bad, which must have the wr_id 0, and expects it to fail. */
static void expect_failure(const struct ibv_send_wr *bad, enum ibv_wc_status status)
{
	struct ibv_send_wr empty = { .wr_id = 100,
				     .opcode = IBV_WR_RDMA_WRITE,
				     .send_flags = IBV_SEND_SIGNALED };
	struct ibv_send_wr unsignalled = *bad;
	struct ibv_wc wc;

	unsignalled.send_flags &= ~IBV_SEND_SIGNALED;
	receive(&a, 8);
	post(&a, &empty);
	post(&a, &unsignalled);
	post(&a, &empty);
	run();
	expect_send(&a, 100, IBV_WC_SUCCESS);
	wc = expect_send(&a, 0, status);
	assert_int_equal(wc.qp_num, a.qp->qpn);
	assert_int_equal(wc.vendor_err, cause_code(a.last_events[EVENT_SEND_FAILED].cause));
	expect_send(&a, 100, IBV_WC_WR_FLUSH_ERR);
	expect_receive(&a, 0, IBV_WC_WR_FLUSH_ERR);
	expect_no_completion(&a);
	expect_state(&a, IBV_QPS_ERR);
	assert_true(a.last_events[EVENT_SEND_FAILED].is_first_error);
}

static void expect_responder_failed(uint8_t syndrome, enum ibv_event_type event)
{
	static const enum ibv_event_type fatal[] = { IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR,
						     IBV_EVENT_QP_ACCESS_ERR };

	assert_int_equal(last_sent(&b)->syndrome, syndrome);
	expect_state(&b, IBV_QPS_ERR);
	for_each_row(type, fatal)
		expect_async(&b, *type, *type == event);
}

static void expect_access_error(const struct ibv_send_wr *wr, enum cause cause)
{
	receive(&b, 8);
	expect_failure(wr, IBV_WC_REM_ACCESS_ERR);
	expect_responder_failed(SYNDROME_NAK_ACCESS, IBV_EVENT_QP_ACCESS_ERR);
	assert_int_equal(last_sent(&b)->psn, PSN(1));
	expect_receive(&b, 0, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(b.last_events[EVENT_QP_FAILED].cause, cause);
	expect_untouched(&a);
	expect_untouched(&b);
}

static uint32_t length_for(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 3 * MTU;
}

static unsigned right_for(enum ibv_wr_opcode opcode)
{
	if (opcode == IBV_WR_RDMA_WRITE)
		return IBV_ACCESS_REMOTE_WRITE;
	return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

/* For each of the one-sided operations, on a new connection. */
static void for_each_one_sided(void (*check)(struct ibv_send_wr *wr))
{
	for_each_row(opcode, one_sided) {
		restart();
		connect_pair(IBV_QPT_RC);
		check(request(&a, *opcode, length_for(*opcode)));
	}
}

static void set_rkey(struct ibv_send_wr *wr, uint32_t rkey)
{
	*(wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? &wr->wr.atomic.rkey : &wr->wr.rdma.rkey) =
		rkey;
}

static void use_lkey_as_rkey(struct ibv_send_wr *wr)
{
	set_rkey(wr, b.region->key->lkey);
	expect_access_error(wr, CAUSE_KEY_UNKNOWN);
}

static void use_stale_key(struct ibv_send_wr *wr)
{
	must(region_destroy(disown(b.region), &why));
	reregister(&b, ALL_ACCESS);
	expect_access_error(wr, CAUSE_KEY_UNKNOWN);
}

static void use_other_pd(struct ibv_send_wr *wr)
{
	struct region *own = b.region;

	b.pd = make_pd(&b);
	reregister(&b, ALL_ACCESS);
	set_rkey(wr, b.region->key->rkey);
	b.region = own;
	expect_access_error(wr, CAUSE_KEY_DOMAIN);
}

static void lack_the_right(struct ibv_send_wr *wr)
{
	reregister(&b, ALL_ACCESS & ~right_for(wr->opcode));
	set_rkey(wr, b.region->key->rkey);
	expect_access_error(wr, CAUSE_KEY_RIGHTS);
}

static void pass_the_end(struct ibv_send_wr *wr)
{
	uint32_t length = wr->sg_list->length;

	wr->wr.rdma.remote_addr += MEMORY_SIZE - length + (length == 8 ? 8 : 1);
	expect_access_error(wr, CAUSE_KEY_BOUNDS);
	assert_true(b.last_access.is_remote);
	assert_int_equal(b.last_access.address, wr->wr.rdma.remote_addr);
	assert_int_equal(b.last_access.length, length);
	assert_int_equal(b.last_access.region_length, MEMORY_SIZE);
}

static void start_too_early(struct ibv_send_wr *wr)
{
	wr->wr.rdma.remote_addr -= 8;
	expect_access_error(wr, CAUSE_KEY_BOUNDS);
}

static void wrap_around(struct ibv_send_wr *wr)
{
	wr->wr.rdma.remote_addr = -UINT64_C(8);
	expect_access_error(wr, CAUSE_KEY_BOUNDS);
}

TEST_ON_EVERY_LINK(a_bad_rkey_is_an_access_error)
{
	for_each_one_sided(use_lkey_as_rkey);
	for_each_one_sided(use_stale_key);
	for_each_one_sided(use_other_pd);
	for_each_one_sided(lack_the_right);
}

TEST_ON_EVERY_LINK(bounds_are_checked_before_any_byte_moves)
{
	for_each_one_sided(pass_the_end);
	for_each_one_sided(start_too_early);
	for_each_one_sided(wrap_around);
}

static void disable_on_the_qp(struct ibv_send_wr *wr)
{
	b.attr.qp_access_flags &= ~right_for(wr->opcode);
	must(qp_modify(b.qp, &b.attr, IBV_QP_ACCESS_FLAGS, &why));
	post(&a, wr);
	run();
	expect_send(&a, 0, IBV_WC_REM_INV_REQ_ERR);
	expect_responder_failed(SYNDROME_NAK_INVALID, IBV_EVENT_QP_REQ_ERR);
	expect_untouched(&b);
}

TEST_ON_EVERY_LINK(an_operation_that_the_qp_disables_is_an_invalid_request)
{
	for_each_one_sided(disable_on_the_qp);
}

static void spoil_both_keys(struct ibv_send_wr *wr)
{
	wr->sg_list->lkey++;
	set_rkey(wr, 0);
	expect_failure(wr, wr->opcode == IBV_WR_RDMA_WRITE ? IBV_WC_LOC_PROT_ERR :
							     IBV_WC_REM_ACCESS_ERR);
}

static void spoil_lkey(struct ibv_send_wr *wr)
{
	wr->sg_list->lkey = a.region->key->rkey;
	expect_failure(wr, IBV_WC_LOC_PROT_ERR);
	expect_state(&b, IBV_QPS_RTS);
	expect_untouched(&a);
	assert_int_equal(is_untouched(&b, 0, 8), wr->opcode != IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static void pass_the_local_end(struct ibv_send_wr *wr)
{
	wr->sg_list->addr += MEMORY_SIZE - wr->sg_list->length + 1;
	expect_failure(wr, IBV_WC_LOC_PROT_ERR);
	assert_int_equal(a.last_events[EVENT_SEND_FAILED].cause, CAUSE_KEY_BOUNDS);
	assert_false(a.last_access.is_remote);
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		expect_untouched(&b);
}

static void lack_local_write(struct ibv_send_wr *wr)
{
	reregister(&a, 0);
	wr->sg_list->lkey = a.region->key->lkey;
	post(&a, wr);
	run();
	expect_send(&a, 0, wr->opcode == IBV_WR_RDMA_WRITE ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
	expect_untouched(&a);
}

TEST_ON_EVERY_LINK(a_bad_lkey_is_a_local_protection_error)
{
	for_each_one_sided(spoil_lkey);
	for_each_one_sided(pass_the_local_end);
	for_each_one_sided(lack_local_write);
	for_each_one_sided(spoil_both_keys);
}

TEST_ON_EVERY_LINK(a_refused_write_with_immediate_fails_its_receive)
{
	struct ibv_send_wr *wr;

	connect_pair(IBV_QPT_RC);
	receive(&b, 0);
	receive(&b, 0);
	wr = request(&a, IBV_WR_RDMA_WRITE_WITH_IMM, 8);
	wr->wr.rdma.rkey++;
	expect_failure(wr, IBV_WC_REM_ACCESS_ERR);
	expect_receive(&b, 0, IBV_WC_LOC_ACCESS_ERR);
	expect_receive(&b, 1, IBV_WC_WR_FLUSH_ERR);
	expect_responder_failed(SYNDROME_NAK_ACCESS, NO_EVENT);
}

TEST_ON_EVERY_LINK(misalignment_outranks_a_bad_rkey)
{
	struct ibv_send_wr *wr;

	connect_pair(IBV_QPT_RC);
	wr = request(&a, IBV_WR_ATOMIC_CMP_AND_SWP, 8);
	wr->wr.atomic.remote_addr += 4;
	wr->wr.atomic.rkey++;
	expect_failure(wr, IBV_WC_REM_INV_REQ_ERR);
	expect_responder_failed(SYNDROME_NAK_INVALID, IBV_EVENT_QP_REQ_ERR);
}

TEST_ON_EVERY_LINK(a_responder_without_resources_refuses_reads)
{
	b.attr.max_dest_rd_atomic = 0;
	connect_pair(IBV_QPT_RC);
	expect_failure(request(&a, IBV_WR_RDMA_READ, 8 * MTU), IBV_WC_REM_INV_REQ_ERR);
	assert_int_equal(last_sent(&b)->syndrome, SYNDROME_NAK_INVALID);
}

TEST(more_reads_than_the_responder_can_hold_are_an_invalid_request)
{
	b.attr.max_dest_rd_atomic = 2;
	reregister(&b, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ON_DEMAND); /* so that they pile up */
	connect_pair(IBV_QPT_RC);
	for (int i = 0; i < 3; i++)
		submit(&a, IBV_WR_RDMA_READ, 8);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	expect_send(&a, 2, IBV_WC_REM_INV_REQ_ERR);
	assert_int_equal(last_sent(&b)->syndrome, SYNDROME_NAK_INVALID);
}

TEST_ON_EVERY_LINK(a_send_longer_than_its_receive_is_a_length_error)
{
	connect_pair(IBV_QPT_RC);
	receive(&b, 2 * MTU + 7);
	receive(&b, 4 * MTU);
	expect_failure(request(&a, IBV_WR_SEND, 2 * MTU + 8), IBV_WC_REM_INV_REQ_ERR);
	expect_receive(&b, 0, IBV_WC_LOC_LEN_ERR);
	expect_receive(&b, 1, IBV_WC_WR_FLUSH_ERR);
	expect_responder_failed(SYNDROME_NAK_INVALID, NO_EVENT);
	assert_true(is_untouched(&b, 2 * MTU + 7, MTU));
}

TEST_ON_EVERY_LINK(a_bad_receive_is_an_operational_error)
{
	for (int flaw = 0; flaw < 3; flaw++) {
		struct ibv_sge sge;

		restart();
		connect_pair(IBV_QPT_RC);
		if (flaw == 0)
			reregister(&b, IBV_ACCESS_REMOTE_READ);
		sge = piece(&b, flaw == 1 ? MEMORY_SIZE - 4 : 0, 8);
		sge.lkey += flaw == 2;
		must(try_receive(&b, &sge, 1));
		expect_failure(request(&a, IBV_WR_SEND, 8), IBV_WC_REM_OP_ERR);
		expect_receive(&b, 0, IBV_WC_LOC_PROT_ERR);
		expect_responder_failed(SYNDROME_NAK_OPERATION, NO_EVENT);
		expect_untouched(&b);
	}
}

TEST(packets_that_break_the_rules_are_invalid_requests)
{
	enum {
		FIRST = PACKET_FIRST,
		MIDDLE = 0,
		LAST = PACKET_LAST,
		ONLY = PACKET_ONLY
	};
	static const struct {
		unsigned count;
		struct packet_header packets[2];
	} rows[] = {
		{ 1, { { OP_SEND, MIDDLE, .length = MTU } } },
		{ 1, { { OP_WRITE, LAST, .length = 8 } } },
		{ 1, { { OP_WRITE, FIRST, .length = MTU - 4, .total_length = 2 * MTU } } },
		{ 1, { { OP_WRITE, ONLY, .length = MTU + 4, .total_length = MTU + 4 } } },
		{ 1, { { OP_WRITE, ONLY, .length = 16, .total_length = 8 } } },
		{ 1, { { OP_WRITE, ONLY, .length = 8, .total_length = 16 } } },
		{ 1, { { OP_WRITE, FIRST, .length = MTU, .total_length = 8 } } },
		{ 1, { { OP_READ, ONLY, .total_length = 1U << 31 } } },
		{ 1, { { OP_FLUSH, ONLY, .total_length = 8 } } },
		{ 1, { { OP_ATOMIC_WRITE, ONLY, .length = 4, .total_length = 4 } } },
		{ 2,
		  { { OP_WRITE, FIRST, .length = MTU, .total_length = MTU + 8 },
		    { OP_WRITE, LAST, .length = 16 } } },
		{ 2,
		  { { OP_WRITE, FIRST, .length = MTU, .total_length = 2 * MTU },
		    { OP_SEND, LAST, .length = MTU } } },
		{ 2,
		  { { OP_WRITE, FIRST, .length = MTU, .total_length = 2 * MTU },
		    { OP_READ, ONLY, .total_length = 8 } } },
	};

	for_each_row(row, rows) {
		restart();
		connect_pair(IBV_QPT_RC);
		for (unsigned i = 0; i < row->count; i++) {
			struct packet_header packet = aimed_at(&b, row->packets[i]);

			packet.psn = PSN(i);
			inject(&b, packet);
		}
		expect_last_acknowledgement(&b, SYNDROME_NAK_INVALID, PSN(row->count - 1));
		expect_responder_failed(SYNDROME_NAK_INVALID, IBV_EVENT_QP_REQ_ERR);
		assert_int_equal(b.stored_bytes, (row->count - 1) * MTU);
	}
}

TEST(a_broken_send_fails_the_receive_that_it_was_filling)
{
	struct packet_header first = { OP_SEND, PACKET_FIRST, .psn = PSN(0), .length = MTU };

	connect_pair(IBV_QPT_RC);
	receive(&b, 4 * MTU);
	inject(&b, first);
	first.psn = PSN(1);
	inject(&b, first);
	expect_receive(&b, 0, IBV_WC_REM_INV_REQ_ERR);
	expect_responder_failed(SYNDROME_NAK_INVALID, NO_EVENT);
}

TEST(a_response_that_does_not_fit_its_request_is_a_bad_response)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		struct packet_header response;
	} rows[] = {
		{ IBV_WR_SEND, { OP_READ_RESPONSE, PACKET_ONLY, .length = 8 } },
		{ IBV_WR_SEND, { OP_ACK, PACKET_ONLY, .syndrome = SYNDROME_KIND_NAK | 0x1f } },
		{ IBV_WR_RDMA_WRITE, { OP_ATOMIC_ACK, PACKET_ONLY } },
		{ IBV_WR_RDMA_READ, { OP_ATOMIC_ACK, PACKET_ONLY } },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, { OP_READ_RESPONSE, PACKET_ONLY, .length = 8 } },
		{ IBV_WR_RDMA_READ, { OP_READ_RESPONSE, PACKET_ONLY, .length = 12 } },
		{ IBV_WR_RDMA_READ, { OP_READ_RESPONSE, PACKET_ONLY, .length = 4 } },
	};

	for_each_row(row, rows) {
		struct packet_header response = row->response;

		restart();
		connect_pair(IBV_QPT_RC);
		a.is_muted = true;
		submit(&a, row->opcode, 8);
		run();
		response.psn = PSN(0);
		inject(&a, response);
		expect_send(&a, 0, IBV_WC_BAD_RESP_ERR);
		expect_untouched(&a);
	}
}

TEST(an_opcode_that_the_transport_lacks_fails_by_completion)
{
	static const struct {
		enum ibv_qp_type type;
		enum ibv_wr_opcode opcode;
	} rows[] = { { IBV_QPT_UC, IBV_WR_RDMA_READ },
		     { IBV_QPT_UC, IBV_WR_ATOMIC_FETCH_AND_ADD },
		     { IBV_QPT_UD, IBV_WR_RDMA_WRITE },
		     { IBV_QPT_UD, IBV_WR_SEND_WITH_INV } };

	for_each_row(row, rows) {
		restart();
		connect_pair(row->type);
		submit(&a, row->opcode, 8);
		run();
		expect_send(&a, 0, IBV_WC_LOC_QP_OP_ERR);
		assert_int_equal(a.sent_count, 0);
	}
}

TEST(a_message_beyond_the_limit_is_a_local_length_error)
{
	struct ibv_sge halves[2];
	struct ibv_send_wr *wr;

	a.region = make_region(a.pd, (struct region_attr){ .length = UINT64_MAX, .is_null = true });
	connect_pair(IBV_QPT_RC);
	halves[0] = halves[1] = piece(&a, 0, (1U << 31) + 4); /* 8, if summed in 32 bits */
	wr = request(&a, IBV_WR_RDMA_WRITE, 0);
	wr->sg_list = halves;
	wr->num_sge = 2;
	expect_failure(wr, IBV_WC_LOC_LEN_ERR);
}

TEST(an_atomic_needs_eight_local_bytes)
{
	connect_pair(IBV_QPT_RC);
	expect_failure(request(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 4), IBV_WC_LOC_LEN_ERR);
	expect_untouched(&a);
}

TEST_ON_EVERY_LINK(local_memory_that_fails_is_a_protection_error)
{
	for_each_row(opcode, one_sided) {
		uint32_t length = length_for(*opcode);

		restart();
		connect_pair(IBV_QPT_RC);
		sim_break_memory(&sim, a.memory + length - 1, 1, CAUSE_MEMORY_UNMAPPED);
		expect_failure(request(&a, *opcode, length), IBV_WC_LOC_PROT_ERR);
		assert_int_equal(a.last_events[EVENT_SEND_FAILED].cause, CAUSE_MEMORY_UNMAPPED);
		expect_state(&b, IBV_QPS_RTS);
	}
}

TEST_ON_EVERY_LINK(remote_memory_that_fails_is_told_from_memory_that_is_gone)
{
	for (int is_gone = 0; is_gone < 2; is_gone++) {
		for_each_row(opcode, one_sided) {
			uint32_t length = length_for(*opcode);

			restart();
			connect_pair(IBV_QPT_RC);
			sim_break_memory(&sim, b.memory + length - 1, 1,
					 is_gone ? CAUSE_MEMORY_UNMAPPED : CAUSE_MEMORY_FAILED);
			expect_failure(request(&a, *opcode, length),
				       is_gone ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_OP_ERR);
			if (is_gone)
				expect_responder_failed(SYNDROME_NAK_ACCESS,
							IBV_EVENT_QP_ACCESS_ERR);
			else
				expect_responder_failed(SYNDROME_NAK_OPERATION, IBV_EVENT_QP_FATAL);
		}
	}
}

TEST(a_read_that_fails_midway_is_refused_in_place_of_that_response)
{
	connect_pair(IBV_QPT_RC);
	sim_break_memory(&sim, b.memory + 2 * MTU, 1, CAUSE_MEMORY_UNMAPPED);
	submit(&a, IBV_WR_RDMA_READ, 4 * MTU);
	run();
	expect_last_acknowledgement(&b, SYNDROME_NAK_ACCESS, PSN(2));
	expect_send(&a, 0, IBV_WC_REM_ACCESS_ERR);
	expect_copied(&a, 2 * MTU);
}

TEST_ON_EVERY_LINK(a_scatter_that_fails_leaves_what_it_placed)
{
	for (int is_gone = 0; is_gone < 2; is_gone++) {
		restart();
		connect_pair(IBV_QPT_RC);
		sim_break_memory(&sim, b.memory + 3 * PAGE, PAGE,
				 is_gone ? CAUSE_MEMORY_UNMAPPED : CAUSE_MEMORY_FAILED);
		receive(&b, 6 * PAGE);
		receive(&b, 6 * PAGE);
		expect_failure(request(&a, IBV_WR_SEND, 6 * PAGE), IBV_WC_REM_OP_ERR);
		expect_receive(&b, 0, is_gone ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_QP_OP_ERR);
		expect_receive(&b, 1, IBV_WC_WR_FLUSH_ERR);
		expect_responder_failed(SYNDROME_NAK_OPERATION, NO_EVENT);
		expect_copied(&b, 3 * PAGE);
	}
}

TEST_ON_EVERY_LINK(reads_before_a_refused_request_are_answered)
{
	struct ibv_send_wr *wr;

	sim.config.full_percent = 50;
	sim.config.batch_percent = 100;
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_READ, 40 * MTU);
	wr = request(&a, IBV_WR_RDMA_WRITE, 8);
	wr->wr.rdma.rkey++;
	post(&a, wr);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_REM_ACCESS_ERR);
	expect_copied(&a, 40 * MTU);
}

TEST_ON(SIM_LINK_BURSTS, on_one_host_the_requester_learns_the_responders_reason)
{
	connect_pair(IBV_QPT_RC);
	pass_the_end(request(&a, IBV_WR_RDMA_WRITE, 16));
	assert_int_equal(a.last_events[EVENT_SEND_FAILED].peer_cause, CAUSE_KEY_BOUNDS);
}

TEST(every_cause_has_its_own_words)
{
	for (enum cause cause = CAUSE_NONE + 1; cause < CAUSE_COUNT; cause++) {
		assert_non_null(cause_text(cause));
		for (enum cause other = CAUSE_NONE + 1; other < cause; other++)
			assert_string_not_equal(cause_text(cause), cause_text(other));
	}
}
