/* What is looked up among many, against a plain search. */
#include "rig.h"

#include <stdlib.h>

#define CROWD 40
#define SPACE 400 /* bytes, so that regions overlap, nest and abut */

static unsigned short seed[3] = { 1, 2, 3 };

static unsigned below(unsigned limit)
{
	return nrand48(seed) % limit;
}

static struct region_attr somewhere(void)
{
	uintptr_t memory = PAGE + below(SPACE);

	return (struct region_attr){ memory, below(20), memory, .is_null = !below(10) };
}

static bool holds_any(const struct region *region, uintptr_t begin, size_t length)
{
	const struct key_entry *key = region->key;

	return !region->is_null &&
	       intervals_overlap(key->memory, key->memory + key->length, begin, begin + length);
}

TEST(an_unmapping_finds_just_the_regions_that_it_touches)
{
	struct region *regions[CROWD];
	struct nic *nic = &a.device->nic;

	for (unsigned i = 0; i < CROWD; i++)
		regions[i] = disown(make_region(a.pd, somewhere()));
	for (unsigned step = 0; step < 2000; step++) {
		struct region_attr lost = somewhere(), fresh = somewhere();
		unsigned chosen = below(CROWD);
		bool is_registered = false;

		nic_memory_unmapped(nic, lost.memory, lost.length);
		for (unsigned i = 0; i < CROWD; i++) {
			bool is_hit = holds_any(regions[i], lost.memory, lost.length);
			struct region_attr moved = somewhere();

			assert_int_equal(regions[i]->lost_end != 0, is_hit);
			if (is_hit)
				must(region_change(regions[i], a.pd, &moved, &why));
		}
		must(region_destroy(regions[chosen], &why));
		must(region_create(a.pd, &fresh, &regions[chosen], &why));

		for (unsigned i = 0; i < CROWD; i++)
			is_registered |= holds_any(regions[i], lost.memory, lost.length);
		assert_int_equal(nic_memory_is_registered(nic, lost.memory, lost.length),
				 is_registered);
	}
	for (unsigned i = 0; i < CROWD; i++)
		must(region_destroy(regions[i], &why));
}

/* Flushed sends and receives of several QPs lie mixed in one CQ, and some QPs are then reset. */
static void purge_at_random(bool has_one_cq)
{
	struct qp *qps[4], *owners[QUEUE_DEPTH];
	bool is_send[ARRAY_SIZE(owners)];
	unsigned count = 1 + below(QUEUE_DEPTH);

	restart();
	if (has_one_cq)
		a.receive_cq = a.init.receive_cq = a.send_cq;
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		a.qp = qps[i] = make_qp(&a, IBV_QPT_RC);
		bring_up(&a, IBV_QPS_INIT);
		move_to(&a, IBV_QPS_ERR);
	}
	for (unsigned id = 0; id < count; id++) {
		a.qp = owners[id] = qps[below(ARRAY_SIZE(qps))];
		a.next_send_id = a.next_receive_id = id;
		is_send[id] = below(2);
		if (is_send[id])
			submit(&a, IBV_WR_SEND, 8);
		else
			receive(&a, 8);
	}
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		a.qp = qps[i];
		if (below(2))
			move_to(&a, IBV_QPS_RESET);
	}
	for (unsigned id = 0; id < count; id++) {
		if (owners[id]->state == IBV_QPS_ERR)
			expect_completion(is_send[id] ? a.send_cq : a.receive_cq, id,
					  IBV_WC_WR_FLUSH_ERR);
	}
	expect_no_completion(&a);
}

TEST(a_reset_leaves_the_completions_of_others_in_order)
{
	for (unsigned trial = 0; trial < 200; trial++)
		purge_at_random(trial % 2);
}

/* Their halves are each other's, so a digest of the two cannot tell these apart. */
TEST(groups_that_look_alike_are_kept_apart)
{
	const union ibv_gid gids[] = { { .raw = { 0xff, 0x0e, [8] = 0xff, 0x05 } },
				       { .raw = { 0xff, 0x05, [8] = 0xff, 0x0e } } };
	struct qp *qp = make_qp(&a, IBV_QPT_UD);

	for_each_row(gid, gids)
		must(qp_attach_multicast(qp, gid, 0, &why));
	assert_int_equal(qp->multicast_count, ARRAY_SIZE(gids));
	for_each_row(gid, gids) {
		must(qp_detach_multicast(qp, gid, &why));
		expect_refusal(EINVAL, qp_detach_multicast(qp, gid, &why));
	}
}
