/* Faults that take many QPs to ERROR at once. */
#include "nic/inject.h"
#include "rig.h"

#define CROWD 2000

TEST_ON_EVERY_LINK(a_failed_qp_raises_fatal_once_and_flushes)
{
	connect_pair(IBV_QPT_RC);
	receive(&a, 8);
	submit(&a, IBV_WR_SEND, 8);
	nic_fail_qp(a.qp);
	nic_fail_qp(a.qp);
	run();
	nic_fail_qp(a.qp);
	run();
	expect_async(&a, IBV_EVENT_QP_FATAL, 1);
	expect_send(&a, 0, IBV_WC_WR_FLUSH_ERR);
	expect_receive(&a, 0, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(a.last_events[EVENT_QP_FAILED].cause, CAUSE_QP_FAULT);
}

TEST(a_reset_cancels_a_fault_that_has_not_struck_yet)
{
	connect_pair(IBV_QPT_RC);
	nic_fail_qp(a.qp);
	qp_reset(a.qp);
	bring_up(&a, IBV_QPS_RTS);
	run();
	expect_state(&a, IBV_QPS_RTS);
}

TEST(a_failed_cq_takes_its_qps_and_their_other_cq_gets_its_flushes)
{
	struct qp *spared;

	connect_pair(IBV_QPT_RC);
	a.init.send_cq = a.receive_cq;
	spared = make_qp(&a, IBV_QPT_RC);
	must(sim_bring_up(spared, &a.attr, IBV_QPS_RTS, &why));
	receive(&a, 8);
	submit(&a, IBV_WR_SEND, 8);
	nic_fail_cq(a.send_cq);
	run();
	expect_async(&a, IBV_EVENT_CQ_ERR, 1);
	expect_async(&a, IBV_EVENT_QP_FATAL, 1);
	expect_receive(&a, 0, IBV_WC_WR_FLUSH_ERR);
	expect_no_completion(&a);
	assert_int_equal(spared->state, IBV_QPS_RTS);

	move_to(&a, IBV_QPS_RESET);
	bring_up(&a, IBV_QPS_RTS);
	receive(&b, 8);
	submit(&a, IBV_WR_SEND, 8);
	run();
	expect_state(&a, IBV_QPS_ERR);
	expect_async(&a, IBV_EVENT_CQ_ERR, 1);
}

TEST(a_failed_srq_takes_no_more_and_fails_a_qp_that_comes_to_it_later)
{
	b.srq = make_srq(&b, (struct srq_attr){ 0 });
	create_pair(IBV_QPT_RC);
	receive(&b, 8);
	nic_fail_srq(b.srq);
	run();
	expect_state(&b, IBV_QPS_RESET);
	expect_refusal(EIO, try_receive(&b, NULL, 0));
	bring_up(&a, IBV_QPS_RTS);
	bring_up(&b, IBV_QPS_RTS);
	submit(&a, IBV_WR_SEND, 8);
	run();
	expect_state(&b, IBV_QPS_ERR);
	expect_untouched(&b);
	assert_int_equal(b.last_events[EVENT_QP_FAILED].cause, CAUSE_SRQ_FAULT);
}

TEST(a_failed_xrc_srq_spares_a_qp_until_it_is_used)
{
	connect_pair(IBV_QPT_XRC_SEND);
	nic_fail_srq(b.srq);
	run();
	expect_state(&b, IBV_QPS_RTS);
	submit(&a, IBV_WR_SEND, 8);
	run();
	expect_state(&b, IBV_QPS_ERR);
}

TEST(a_failed_device_takes_every_qp_of_its_port)
{
	connect_pair(IBV_QPT_RC);
	connect_pair(IBV_QPT_UD);
	nic_fail_device(&a.device->nic, &b.device->port);
	run();
	expect_async(&a, IBV_EVENT_QP_FATAL, 0);
	nic_fail_device(&a.device->nic, &a.device->port);
	run();
	expect_async(&a, IBV_EVENT_QP_FATAL, 2);
	expect_state(&b, IBV_QPS_RTS);
}

/* QP N has its sends on CQ N and its receives on CQ N + 1, which they overrun. */
TEST(an_overrun_cascades_to_the_end_of_a_long_chain)
{
	static struct cq *cqs[CROWD + 1];
	static struct qp *qps[CROWD];
	struct nic *nic = &a.device->nic;

	for (int i = 0; i <= CROWD; i++)
		must(cq_create(nic, &(struct cq_attr){ .size = i < CROWD ? 1 : 2 }, &a.owner,
			       &cqs[i], &why));
	a.init.type = IBV_QPT_RC;
	for (int i = 0; i < CROWD; i++) {
		a.init.send_cq = cqs[i];
		a.init.receive_cq = cqs[i + 1];
		must(qp_create(nic, &a.init, &a.owner, &qps[i], &why));
		a.qp = qps[i];
		bring_up(&a, IBV_QPS_INIT);
		receive(&a, 8);
		receive(&a, 8);
	}
	nic_fail_cq(cqs[0]);
	run();
	expect_async(&a, IBV_EVENT_CQ_ERR, CROWD);
	expect_async(&a, IBV_EVENT_QP_FATAL, CROWD);
	expect_completion(cqs[CROWD], 2 * CROWD - 2, IBV_WC_WR_FLUSH_ERR);
	expect_completion(cqs[CROWD], 2 * CROWD - 1, IBV_WC_WR_FLUSH_ERR);
	for (int i = 0; i < CROWD; i++)
		must(qp_destroy(qps[i], &why));
	for (int i = 0; i <= CROWD; i++)
		must(cq_destroy(cqs[i], &why));
}
