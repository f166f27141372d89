/* Which QPs can run apart, and how they fare in a branch. */
#include "nic/branch.h"
#include "nic/notifier.h"
#include "rig.h"

#define QPS 3
#define TRUNK (&a.device->nic)

static struct qp *qps[QPS];

static struct cq *fresh_cq(void)
{
	return make_cq(&a, (struct cq_attr){ .size = 4 * QUEUE_DEPTH });
}

static struct qp *qp_with_own_cqs(enum ibv_qp_type type)
{
	a.init.send_cq = fresh_cq();
	a.init.receive_cq = fresh_cq();
	return make_qp(&a, type);
}

static void make_qps(enum ibv_qp_type type)
{
	for (int i = 0; i < QPS; i++)
		qps[i] = qp_with_own_cqs(type);
}

/* Thread N polls for the Nth QP, from 1. */
static struct partition plan_as(uintptr_t caller)
{
	for (int i = 0; i < QPS; i++)
		qps[i]->receive_cq->poller = i + 1;
	return partition_plan(TRUNK, &(struct partition_terms){ caller });
}

static unsigned leavers(struct partition partition)
{
	unsigned mask = 0;

	for (int i = 0; i < QPS; i++)
		mask |= (partition.lanes >> qps[i]->lane & 1) << i;
	return mask;
}

TEST(each_poller_but_one_gets_a_lane_and_keeps_it)
{
	make_qps(IBV_QPT_RC);

	struct partition first = plan_as(1);
	uint8_t lane = qps[2]->lane;

	assert_true(first.has_changed);
	assert_int_equal(leavers(first), 0x6);
	assert_int_not_equal(qps[1]->lane, lane);
	assert_int_equal(first.qp_counts[lane], 1);
	assert_false(plan_as(1).has_changed);
	assert_false(plan_as(3).has_changed);

	/* Lane 0 has lost its poller, so another stays in its place. */
	for (int i = 1; i < QPS; i++)
		qps[i]->receive_cq->poller = i + 1;
	assert_int_equal(leavers(partition_plan(TRUNK, &(struct partition_terms){ 3 })), 0x2);
	assert_int_equal(qps[2]->lane, lane);
}

TEST(a_cq_that_nobody_has_polled_since_stays)
{
	make_qps(IBV_QPT_RC);
	plan_as(1);
	qps[1]->send_cq->poller = 2;
	assert_int_equal(leavers(partition_plan(TRUNK, &(struct partition_terms){ 1 })), 0x2);
}

TEST(qps_that_share_anything_go_together)
{
	struct notifier notifier;

	make_qps(IBV_QPT_RC);
	a.init.send_cq = qps[1]->send_cq;
	a.init.receive_cq = qps[2]->send_cq;

	struct qp *bridge = make_qp(&a, IBV_QPT_RC);

	assert_int_equal(plan_as(1).qp_counts[bridge->lane], 3);
	assert_int_equal(qps[1]->lane, qps[2]->lane);

	restart();
	qps[0] = qp_with_own_cqs(IBV_QPT_RC);
	a.srq = make_srq(&a, (struct srq_attr){ .sizes = { QUEUE_DEPTH, 1 } });
	qps[1] = qp_with_own_cqs(IBV_QPT_RC);
	qps[2] = qp_with_own_cqs(IBV_QPT_RC);
	assert_int_equal(leavers(plan_as(2)), 0x1);

	restart();
	make_qps(IBV_QPT_RC);
	notifier_init(&notifier, TRUNK);
	must(notifier_attach(&notifier, qps[0]->send_cq, 0, &why));
	must(notifier_attach(&notifier, qps[2]->receive_cq, 1, &why));
	assert_int_equal(leavers(plan_as(1)), 0x2);
	qps[0]->send_cq->vector = qps[2]->receive_cq->vector = NULL;
	notifier_finish(&notifier);
}

TEST(qps_that_change_what_is_shared_stay)
{
	make_qps(IBV_QPT_UD);
	for (int i = 0; i < QPS; i++)
		qps[i]->send_cq->poller = i + 1;
	assert_int_equal(partition_plan(TRUNK, &(struct partition_terms){ 1, true }).lanes, 0);
	must(qp_attach_multicast(qps[2], &(union ibv_gid){ .raw = { 0xff, 0x0e } }, 0, &why));
	/* Its poller serves the trunk, and so the caller is free to go. */
	assert_int_equal(leavers(plan_as(1)), 0x3);
	must(qp_detach_multicast(qps[2], &(union ibv_gid){ .raw = { 0xff, 0x0e } }, &why));
	make_window(a.pd, IBV_MW_TYPE_2);
	assert_int_equal(plan_as(1).lanes, 0);

	restart();
	make_qps(IBV_QPT_RC);
	reregister(&a, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
	assert_int_equal(plan_as(1).lanes, 0);

	/* Receives are checked against the SRQ's PD. */
	a.srq = make_srq(&a, (struct srq_attr){ .sizes = { QUEUE_DEPTH, 1 } });
	a.init.pd = make_pd(&a);
	make_qps(IBV_QPT_RC);
	a.srq = NULL;
	qps[0] = qp_with_own_cqs(IBV_QPT_RC);
	assert_int_equal(leavers(plan_as(1)), 0x1);
}

TEST(more_pollers_than_lanes_share_them)
{
	struct qp *many[LANES + 4];

	for (size_t i = 0; i < ARRAY_SIZE(many); i++) {
		a.init.send_cq = a.init.receive_cq = fresh_cq();
		many[i] = make_qp(&a, IBV_QPT_RC);
		many[i]->send_cq->poller = i + 1;
	}

	struct partition partition = partition_plan(TRUNK, &(struct partition_terms){ 1 });

	assert_int_equal(partition.lanes, (1U << LANES) - 2);
	assert_int_equal(many[0]->lane, 0);
}

static bool refuse_stray(struct nic *nic)
{
	return false;
}

TEST_ON(SIM_LINK_BURSTS, a_branch_takes_its_qps_timers_and_gives_back_its_counts)
{
	struct nic branch;

	connect_pair(IBV_QPT_RC);
	a.is_muted = true;
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();

	uint64_t deadline = nic_deadline(TRUNK), sent = a.qp->port->counters.sent_packets;
	struct packet_header ack = { .operation = OP_ACK,
				     .transport = TRANSPORT_RC,
				     .syndrome = SYNDROME_ACK,
				     .dest_qpn = a.qp->qpn,
				     .psn = PSN(0) };

	TRUNK->config.ops.claim_stray = refuse_stray;
	a.qp->lane = 1;
	assert_true(nic_branch(&branch, TRUNK, &(struct partition){ .qp_counts[1] = 1 }, 1));
	assert_ptr_equal(a.send_cq->nic, &branch);
	assert_int_equal(nic_deadline(&branch), deadline);
	assert_int_equal(nic_deadline(TRUNK), NEVER);

	assert_false(nic_receive(TRUNK, &ack, NULL, NULL));
	assert_true(cq_is_empty(a.send_cq));
	a.qp->port->counters.sent_packets += 5;

	nic_rejoin(&branch, TRUNK);
	assert_ptr_equal(a.send_cq->nic, TRUNK);
	assert_int_equal(nic_deadline(TRUNK), deadline);
	assert_int_equal(a.qp->port->counters.sent_packets, sent + 5);
	assert_true(nic_receive(TRUNK, &ack, NULL, NULL));
	assert_false(cq_is_empty(a.send_cq));
}
