/* The arbiter at its three gates. */
#include "nic/inject.h"
#include "nic/notifier.h"
#include "rig.h"

#include <stdio.h>

#define LINK_ROOM (70 * MTU)

/* A link that takes so much, and then no more until the test says. */
static struct {
	uint32_t room;
	struct list waiters;
	uint64_t bytes[4]; /* by order of creation */
} narrow;

static struct transfer transmit_narrowly(struct nic *nic, struct qp *qp, const struct burst *burst)
{
	uint32_t length = burst->header.length;
	uint32_t bytes = length <= narrow.room ? length : narrow.room / MTU * MTU;

	narrow.room -= bytes;
	narrow.bytes[qp->serial - 1] += bytes;
	if (bytes == length)
		return (struct transfer){ .status = TRANSFER_DONE, .bytes = bytes };
	nic_wait(qp, &narrow.waiters);
	return (struct transfer){ .status = TRANSFER_BLOCKED, .bytes = bytes };
}

static void open_senders(enum policy policy, struct qp **qps, const unsigned *weights,
			 unsigned count)
{
	struct nic *nic = &a.device->nic;

	memset(&narrow, 0, sizeof(narrow));
	list_init(&narrow.waiters);
	nic->config.ops.transmit = transmit_narrowly;
	nic_set_policy(nic, GATE_TX, policy);
	for (unsigned i = 0; i < count; i++) {
		qps[i] = a.qp = make_qp(&a, IBV_QPT_UC);
		bring_up(&a, IBV_QPS_RTS);
		must(qp_set_weight(a.qp, weights[i], &why));
	}
}

static void keep_busy(struct qp *qp, uint32_t length)
{
	struct ibv_wc wc;

	while (cq_poll(a.send_cq, 1, &wc))
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	a.qp = qp;
	while (!try_post(&a, request(&a, IBV_WR_RDMA_WRITE, length)))
		continue;
}

static void open_link(uint32_t room)
{
	narrow.room = room;
	nic_wake(&a.device->nic, &narrow.waiters);
	sim_settle(&sim);
}

TEST(weights_are_shares_of_the_bytes_on_a_full_link)
{
	static const struct {
		enum policy policy;
		unsigned weights[3];
		uint32_t lengths[3];
		unsigned percents[3];
	} rows[] = {
		{ POLICY_ROUND_ROBIN, { 6, 3, 1 }, { 65536, 65536, 65536 }, { 33, 33, 33 } },
		{ POLICY_WEIGHTED, { 1, 1, 1 }, { 262144, 65536, 16384 }, { 33, 33, 33 } },
		{ POLICY_WEIGHTED, { 3, 1, 1 }, { 65536, 65536, 65536 }, { 60, 20, 20 } },
		{ POLICY_WEIGHTED, { 1, 3, 6 }, { 262144, 16384, 65536 }, { 10, 30, 60 } },
		{ POLICY_PRIORITY, { 1, 2, 1 }, { 65536, 65536, 65536 }, { 0, 100, 0 } },
		{ POLICY_PRIORITY, { 9, 2, 9 }, { 65536, 65536, 65536 }, { 50, 0, 50 } },
	};
	enum {
		OPENINGS = 3000
	};

	for_each_row(row, rows) {
		struct qp *qps[3];

		restart();
		open_senders(row->policy, qps, row->weights, 3);
		for (int opening = 0; opening < OPENINGS; opening++) {
			for (int i = 0; i < 3; i++)
				keep_busy(qps[i], row->lengths[i]);
			open_link(LINK_ROOM);
		}
		for (int i = 0; i < 3; i++)
			assert_in_range(1 + 100 * narrow.bytes[i] /
							((uint64_t)OPENINGS * LINK_ROOM),
					row->percents[i], row->percents[i] + 2);
	}
}

TEST(weights_hold_on_a_link_that_never_fills)
{
	struct qp *qps[2];

	open_senders(POLICY_WEIGHTED, qps, (unsigned[]){ 3, 1 }, 2);
	narrow.room = UINT32_MAX;
	for (int round = 0; round < 1000; round++) {
		keep_busy(qps[0], MEMORY_SIZE);
		keep_busy(qps[1], MEMORY_SIZE);
		nic_run(&a.device->nic);
	}
	assert_in_range(100 * narrow.bytes[0] / narrow.bytes[1], 294, 306);
}

TEST(a_bulk_qp_does_not_starve_a_small_one)
{
	for (enum policy policy = POLICY_ROUND_ROBIN; policy <= POLICY_WEIGHTED; policy++) {
		struct qp *qps[2];

		restart();
		open_senders(policy, qps, (unsigned[]){ 200, 1 }, 2);
		for (uint64_t sent = 8; sent <= 800; sent += 8) {
			for (int opening = 0; opening < 8; opening++) {
				keep_busy(qps[0], MEMORY_SIZE);
				open_link(LINK_ROOM);
			}
			a.qp = qps[1];
			submit(&a, IBV_WR_RDMA_WRITE, 8);
			open_link(LINK_ROOM);
			open_link(LINK_ROOM);
			assert_int_equal(narrow.bytes[1], sent);
		}
	}
}

TEST(a_qp_may_leave_and_the_policy_change_while_others_wait)
{
	struct nic *nic = &a.device->nic;
	struct qp *qps[3];

	open_senders(POLICY_PRIORITY, qps, (unsigned[]){ 3, 2, 1 }, 3);
	narrow.room = UINT32_MAX;
	for (int i = 0; i < 3; i++)
		keep_busy(qps[i], MEMORY_SIZE);
	nic_run(nic);
	must(qp_destroy(disown(qps[1]), &why));
	must(qp_set_weight(qps[2], 4, &why));
	narrow.bytes[0] = 0;
	nic_run(nic);
	assert_true(!narrow.bytes[0] && narrow.bytes[2]);
	nic_set_policy(nic, GATE_TX, POLICY_ROUND_ROBIN);
	nic_run(nic);
	assert_true(narrow.bytes[0]);
	sim_settle(&sim);
	assert_int_equal(narrow.bytes[1], 0);
	assert_int_equal(narrow.bytes[2], QUEUE_DEPTH * MEMORY_SIZE);
}

TEST(shares_outlast_the_arbiters_clock)
{
	struct contender contenders[2];
	struct arbiter arbiter;
	unsigned wins[2] = { 0 };

	arbiter_init(&arbiter, POLICY_WEIGHTED, 0);
	assert_true(arbiter_reserve(&arbiter, 2));
	contender_init(&contenders[0], 3);
	contender_init(&contenders[1], 1);
	for (int turn = 0; turn < 400000; turn++) {
		arbiter_join(&arbiter, &contenders[0]);
		arbiter_join(&arbiter, &contenders[1]);

		struct contender *winner = arbiter_next(&arbiter);

		arbiter_charge(&arbiter, winner, INT32_MAX);
		wins[winner - contenders]++;
	}
	assert_in_range(wins[1], 99900, 100100);
	arbiter_finish(&arbiter);
}

TEST(weights_follow_the_order_of_creation)
{
	struct arbitration *arbitration = &a.device->nic.config.arbitration;

	arbitration->qp_weights = (struct weights){ 2, { 3, 7 } };
	arbitration->cq_weights = (struct weights){ 3, { 1, 1, 9 } };
	assert_int_equal(make_qp(&a, IBV_QPT_RC)->turn.weight, 3);
	assert_int_equal(make_qp(&a, IBV_QPT_RC)->flush_turn.weight, 7);
	a.qp = make_qp(&a, IBV_QPT_RC);
	assert_int_equal(a.qp->turn.weight, 1);
	assert_int_equal(make_cq(&a, (struct cq_attr){ .size = 1 })->turn.weight, 9);
	expect_refusal(EINVAL, qp_set_weight(a.qp, 0, &why));
	expect_refusal(EINVAL, cq_set_weight(a.send_cq, WEIGHT_MAX + 1, &why));
}

TEST(flushes_share_the_write_path_by_policy)
{
	static const struct {
		enum policy policy;
		unsigned weights[3];
		const char *order;
	} rows[] = {
		{ POLICY_ROUND_ROBIN, { 2, 1, 1 }, "1a 2a 3a 1b 2b 3b 1c " },
		{ POLICY_WEIGHTED, { 1, 1, 1 }, "1a 2a 3a 1b 2b 3b 1c " },
		{ POLICY_WEIGHTED, { 2, 1, 1 }, "1a 1b 2a 3a 1c 2b 3b " },
		{ POLICY_PRIORITY, { 2, 1, 1 }, "1a 1b 1c 2a 3a 2b 3b " },
		{ POLICY_PRIORITY, { 1, 2, 3 }, "3a 3b 2a 2b 1a 1b 1c " },
	};

	for_each_row(row, rows) {
		char order[32] = "", *end = order;
		struct ibv_wc wc;

		restart();
		nic_set_policy(&a.device->nic, GATE_FLUSH, row->policy);
		a.is_muted = true;
		a.srq = make_srq(&a, (struct srq_attr){ 0 });
		for (int i = 0; i < 3; i++) {
			a.qp = make_qp(&a, IBV_QPT_RC);
			bring_up(&a, IBV_QPS_RTS);
			must(qp_set_weight(a.qp, row->weights[i], &why));
			for (a.next_send_id = 'a'; a.next_send_id <= (i ? 'b' : 'c');) {
				struct ibv_send_wr *wr = request(&a, IBV_WR_SEND, 8);

				wr->send_flags = 0;
				post(&a, wr);
			}
		}
		nic_fail_srq(a.srq);
		run();
		while (cq_poll(a.send_cq, 1, &wc))
			end += sprintf(end, "%u%c ", qp_find(&a.device->nic, wc.qp_num)->serial,
				       (char)wc.wr_id);
		assert_string_equal(order, row->order);
		expect_async(&a, IBV_EVENT_SRQ_ERR, 1);
		expect_async(&a, IBV_EVENT_QP_FATAL, 3);
		expect_async(&a, IBV_EVENT_QP_LAST_WQE_REACHED, 3);
	}
}

/* Both always have another event. */
TEST(cqs_share_a_vector_by_policy)
{
	static const struct {
		enum policy policy;
		unsigned vector_of_b;
		const char *order;
	} rows[] = {
		{ POLICY_ROUND_ROBIN, 0, "ABABABAB" },
		{ POLICY_WEIGHTED, 0, "AAABAAAB" },
		{ POLICY_PRIORITY, 0, "AAAAAAAA" },
		{ POLICY_PRIORITY, 1, "ABABABAB" },
	};

	for_each_row(row, rows) {
		struct notifier notifier;
		char order[9] = "";

		restart();
		nic_set_policy(&a.device->nic, GATE_VECTOR, row->policy);
		notifier_init(&notifier, &a.device->nic);

		struct cq *first = disown(make_cq(&a, (struct cq_attr){ .size = 1 }));
		struct cq *second = disown(make_cq(&a, (struct cq_attr){ .size = 1 }));

		must(notifier_attach(&notifier, first, 0, &why));
		must(notifier_attach(&notifier, second, row->vector_of_b, &why));
		must(cq_set_weight(first, 3, &why));
		notifier_raise(&notifier, first);
		notifier_raise(&notifier, second);
		for (int i = 0; i < 8; i++) {
			struct cq *next = notifier_take(&notifier);

			order[i] = next == first ? 'A' : 'B';
			notifier_raise(&notifier, next);
		}
		assert_string_equal(order, row->order);
		notifier_raise(&notifier, first);
		assert_int_equal(notifier_drop(&notifier, first), 2);
		assert_ptr_equal(notifier_take(&notifier), second);
		assert_null(notifier_take(&notifier));
		must(cq_destroy(first, &why));
		must(cq_destroy(second, &why));
		notifier_finish(&notifier);
	}
}
