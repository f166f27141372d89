/* Regions of every kind, and the operations on their bytes that other tests leave out. */
#include "rig.h"

static struct region_attr part_of(const struct end *end, uint32_t offset, uint32_t length)
{
	uintptr_t memory = (uintptr_t)end->memory + offset;

	return (struct region_attr){ memory, length, memory, ALL_ACCESS };
}

TEST(regions_that_make_no_sense_are_refused)
{
	const struct region_attr attrs[] = {
		{ PAGE, PAGE, PAGE, IBV_ACCESS_REMOTE_WRITE },
		{ PAGE, PAGE, PAGE, IBV_ACCESS_REMOTE_ATOMIC },
		{ PAGE, PAGE, PAGE, 1 << 15 },
		{ -(uintptr_t)PAGE, 2 * PAGE, PAGE },
		{ PAGE, 2 * PAGE, -(uint64_t)PAGE },
	};
	struct region *region;

	for_each_row(attr, attrs) {
		expect_refusal(EINVAL, region_create(a.pd, attr, &region, &why));
		expect_refusal(EINVAL, region_change(a.region, a.pd, attr, &why));
	}
	assert_int_equal(a.region->key->length, MEMORY_SIZE);
}

TEST(keys_are_not_soon_used_again)
{
	struct region_attr attr = part_of(&a, 0, 8);
	uint32_t keys[2000];

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		struct region *region;

		must(region_create(a.pd, &attr, &region, &why));
		keys[i] = region->key->rkey;
		must(region_destroy(region, &why));
		for (size_t j = i > 200 ? i - 200 : 0; j < i; j++)
			assert_int_not_equal(keys[i], keys[j]);
	}
}

TEST_ON_EVERY_LINK(work_requests_use_the_iova_at_both_ends)
{
	struct region_attr local = part_of(&a, 0, 8 * PAGE), remote = part_of(&b, 0, 8 * PAGE);
	struct ibv_send_wr *wr;

	local.iova = 0x7000000000;
	remote.iova = 0;
	remote.access |= IBV_ACCESS_ZERO_BASED;
	a.region = make_region(a.pd, local);
	b.region = make_region(b.pd, remote);
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 8 * PAGE);
	wr = request(&a, IBV_WR_RDMA_READ, 8);
	wr->wr.rdma.remote_addr = (uintptr_t)b.memory;
	post(&a, wr);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_REM_ACCESS_ERR);
	expect_copied(&b, 8 * PAGE);
}

TEST_ON_EVERY_LINK(a_null_region_reads_as_zeros_and_discards_writes)
{
	static const uint8_t zeros[5 * PAGE];

	a.region = make_region(a.pd, (struct region_attr){ .length = UINT64_MAX,
							   .access = IBV_ACCESS_LOCAL_WRITE,
							   .is_null = true });
	connect_pair(IBV_QPT_RC);
	receive(&a, 5 * PAGE);
	submit(&b, IBV_WR_SEND, 5 * PAGE);
	submit(&a, IBV_WR_RDMA_READ, 5 * PAGE);
	submit(&a, IBV_WR_RDMA_WRITE, 5 * PAGE);
	run();
	assert_int_equal(expect_receive(&a, 0, IBV_WC_SUCCESS).byte_len, 5 * PAGE);
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	assert_memory_equal(b.memory, zeros, sizeof(zeros));
}

TEST_ON_EVERY_LINK(a_null_region_serves_peers_too)
{
	static const uint8_t zeros[5 * PAGE];

	b.region = make_region(b.pd, (struct region_attr){ .length = UINT64_MAX,
							   .access = ALL_ACCESS,
							   .is_null = true });
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 5 * PAGE);
	submit(&a, (enum ibv_wr_opcode)WR_ATOMIC_WRITE, 8);
	submit(&a, IBV_WR_RDMA_READ, 5 * PAGE);
	run();
	for (uint64_t id = 0; id < 3; id++)
		expect_send(&a, id, IBV_WC_SUCCESS);
	expect_untouched(&b);
	assert_memory_equal(a.memory, zeros, sizeof(zeros));
}

TEST_ON_EVERY_LINK(reregistration_changes_the_range_the_rights_and_the_pd)
{
	for (int change = 0; change < 3; change++) {
		struct region_attr attr;
		struct ibv_send_wr wr;

		restart();
		connect_pair(IBV_QPT_RC);
		wr = *request(&a, IBV_WR_RDMA_WRITE, PAGE);
		attr = part_of(&b, PAGE, PAGE);
		attr.iova = (uintptr_t)b.memory;
		must(region_change(b.region, b.pd, &attr, &why));
		post(&a, &wr);
		run();
		expect_send(&a, 0, IBV_WC_SUCCESS);
		assert_memory_equal(b.memory + PAGE, a.memory, PAGE);

		attr = part_of(&b, 0, PAGE - (change == 0));
		attr.access = change == 1 ? IBV_ACCESS_REMOTE_READ : ALL_ACCESS;
		must(region_change(b.region, change == 2 ? make_pd(&b) : b.pd, &attr, &why));
		post(&a, &wr);
		run();
		expect_send(&a, 0, IBV_WC_REM_ACCESS_ERR);
		assert_true(is_untouched(&b, 0, PAGE));
	}
}

TEST(a_region_that_goes_in_the_middle_of_a_message_takes_no_more)
{
	for (int is_send = 0; is_send < 2; is_send++) {
		restart();
		connect_pair(IBV_QPT_RC);
		receive(&b, 2 * MTU);
		a.holds = 1 << 1;
		submit(&a, is_send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, 2 * MTU);
		run();
		must(region_destroy(disown(b.region), &why));
		sim_release(&sim);
		run();
		expect_send(&a, 0, is_send ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR);
		expect_copied(&b, MTU);
	}
}

TEST(a_retry_finds_its_source_deregistered)
{
	connect_pair(IBV_QPT_RC);
	a.drops = 1;
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
	must(region_destroy(disown(a.region), &why));
	run_for(SECOND);
	expect_send(&a, 0, IBV_WC_LOC_PROT_ERR);
	expect_untouched(&b);
}

TEST_ON_EVERY_LINK(memory_mapped_over_a_region_is_never_written)
{
	connect_pair(IBV_QPT_RC);
	nic_memory_unmapped(&b.device->nic, (uintptr_t)b.memory + 2 * PAGE, PAGE);
	submit(&a, IBV_WR_RDMA_WRITE, 2 * PAGE);
	submit(&a, IBV_WR_RDMA_WRITE, 3 * PAGE);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(b.last_events[EVENT_QP_FAILED].cause, CAUSE_MEMORY_REPLACED);
	expect_copied(&b, 2 * PAGE);
}

TEST(memory_counts_as_registered_to_the_byte)
{
	uintptr_t memory = (uintptr_t)a.memory;

	assert_true(nic_memory_is_registered(&a.device->nic, memory - 1, 2));
	assert_true(nic_memory_is_registered(&a.device->nic, memory + MEMORY_SIZE - 1, SIZE_MAX));
	assert_false(nic_memory_is_registered(&a.device->nic, memory - 1, 1));
	assert_false(nic_memory_is_registered(&a.device->nic, memory + MEMORY_SIZE, 1));
}

TEST(an_atomic_must_be_aligned_in_memory_too)
{
	struct region_attr attr = part_of(&b, 4, PAGE);

	attr.iova = 0;
	b.region = make_region(b.pd, attr);
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	run();
	expect_send(&a, 0, IBV_WC_REM_INV_REQ_ERR);
}

TEST_ON_EVERY_LINK(compare_and_swap_swaps_only_on_a_match)
{
	connect_pair(IBV_QPT_RC);
	*word(&b, 0) = 1;
	for (uint64_t swap = 7; swap < 9; swap++) {
		struct ibv_send_wr *wr = request(&a, IBV_WR_ATOMIC_CMP_AND_SWP, 8);

		wr->wr.atomic.swap = swap;
		post(&a, wr);
		run();
		assert_int_equal(expect_send(&a, wr->wr_id, IBV_WC_SUCCESS).opcode,
				 IBV_WC_COMP_SWAP);
		assert_int_equal(*word(&a, 0), swap == 7 ? 1 : 7);
		assert_int_equal(*word(&b, 0), 7);
	}
}

static void write_atomically(uint32_t offset)
{
	struct ibv_send_wr *wr = request(&a, WR_ATOMIC_WRITE, 8);

	wr->send_flags |= IBV_SEND_INLINE;
	wr->wr.rdma.remote_addr += offset;
	post(&a, wr);
	run_for(SECOND);
}

TEST_ON_EVERY_LINK(an_atomic_write_lands_once_and_must_be_aligned)
{
	connect_pair(IBV_QPT_RC);
	b.drops = 1;
	write_atomically(0);
	assert_int_equal(expect_send(&a, 0, IBV_WC_SUCCESS).opcode, 9);
	assert_int_equal(count_packets(&a, OP_ATOMIC_WRITE), 2);
	assert_int_equal(last_sent(&b)->operation, OP_READ_RESPONSE);
	assert_int_equal(b.stored_bytes, 8);
	write_atomically(12);
	expect_send(&a, 1, IBV_WC_REM_INV_REQ_ERR);
	expect_copied(&b, 8);
}

TEST_ON_EVERY_LINK(a_flush_needs_the_right_for_its_placement)
{
	enum {
		GLOBAL = 1,
		PERSISTENT = 2,
		WHOLE_REGION = 1 << 4
	};
	static const struct {
		uint32_t type, length;
		enum ibv_wc_status status;
	} rows[] = {
		{ GLOBAL, MEMORY_SIZE, IBV_WC_SUCCESS },
		{ GLOBAL, MEMORY_SIZE + 1, IBV_WC_REM_ACCESS_ERR },
		{ GLOBAL | WHOLE_REGION, MEMORY_SIZE + 1, IBV_WC_SUCCESS },
		{ PERSISTENT, 8, IBV_WC_REM_ACCESS_ERR },
		{ PERSISTENT | WHOLE_REGION, 0, IBV_WC_REM_ACCESS_ERR },
	};

	for_each_row(row, rows) {
		struct ibv_send_wr *wr;
		struct ibv_wc wc;

		restart();
		b.attr.qp_access_flags |= ACCESS_FLUSH_GLOBAL | ACCESS_FLUSH_PERSISTENT;
		reregister(&b, ALL_ACCESS | ACCESS_FLUSH_GLOBAL);
		connect_pair(IBV_QPT_RC);
		wr = request(&a, WR_FLUSH, row->length);
		wr->num_sge = 1;
		wr->imm_data = row->type;
		post(&a, wr);
		run();
		wc = expect_send(&a, 0, row->status);
		assert_true(wc.status || wc.opcode == 8);
		assert_int_equal(query(&a).sq_psn, PSN(1));
		expect_untouched(&a);
	}
}

TEST_ON(SIM_LINK_DIRECT, the_direct_path_sends_no_data_and_overtakes_no_send)
{
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, MTU);
	run();
	submit(&a, IBV_WR_RDMA_READ, MTU);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	assert_int_equal(count_events(&a, EVENT_DIRECT_COPY), 2);
	assert_int_equal(a.sent_count, 0);

	submit(&a, IBV_WR_SEND, 0);
	submit(&a, IBV_WR_RDMA_WRITE, 2 * MTU);
	run();
	expect_copied(&b, MTU);
	receive(&b, 0);
	run();
	expect_copied(&b, 2 * MTU);
}

static struct admission admission;
static unsigned revocations;

/* The owner must close the way first, and look for copies afterwards. */
static void on_revoke(struct nic *nic, uint32_t qpn, uint32_t rkey)
{
	assert_false(aperture_still_admits(&admission));
	assert_true(qpn ? qpn == b.qp->qpn : rkey == admission.key->rkey);
	revocations++;
}

TEST_ON(SIM_LINK_DIRECT, taking_a_right_away_stops_an_admitted_copy)
{
	for (int how = 0; how < 5; how++) {
		struct packet_header write = { OP_WRITE,      PACKET_ONLY, .mtu_shift = 10,
					       .psn = PSN(0), .length = 8, .total_length = 8 };
		struct aperture *aperture;

		restart();
		connect_pair(IBV_QPT_RC);
		aperture = b.device->nic.config.aperture;
		write = aimed_at(&b, write);
		write.dest_qpn = b.qp->qpn;
		assert_false(aperture_admit(aperture, a.qp->qpn + 1, &write, &admission));
		assert_true(aperture_admit(aperture, a.qp->qpn, &write, &admission));
		b.device->nic.config.ops.revoke = on_revoke;
		revocations = 0;
		if (how == 0) {
			must(region_destroy(disown(b.region), &why));
			reregister(&b, ALL_ACCESS);
		} else if (how == 1) {
			nic_memory_unmapped(&b.device->nic, (uintptr_t)b.memory, PAGE);
		} else if (how == 2) {
			move_to(&b, IBV_QPS_ERR);
		} else if (how == 3) {
			must(qp_modify(b.qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_ACCESS_FLAGS,
				       &why));
		} else {
			move_to(&b, IBV_QPS_RESET);
			bring_up(&b, IBV_QPS_RTS);
		}
		b.device->nic.config.ops.revoke = NULL;
		assert_int_equal(revocations, 1);
		assert_false(aperture_still_admits(&admission));
		/* A copy that was over by then counts, but not for a later connection. */
		aperture_commit(&admission, 1, 8);
		assert_int_equal(sequence_psn(admission.view->sequence), PSN(how < 4));
	}
}
