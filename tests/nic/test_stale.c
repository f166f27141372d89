/* The stale guard. */
#include "rig.h"

#define LIFETIME (200 * MILLISECOND)

static void guard(bool is_on)
{
	for (struct end *end = &a; end; end = end == &a ? &b : NULL) {
		end->device->nic.config.is_unguarded = !is_on;
		end->device->nic.config.packet_lifetime = LIFETIME;
	}
}

/* On the simulator's bursts, as on the local link, packets carry incarnations. */
static void connect_again(uint32_t psn)
{
	a.qp->path.is_local = sim.config.link != SIM_LINK_PACKETS;
	move_to(&a, IBV_QPS_RESET);
	move_to(&b, IBV_QPS_RESET);
	a.attr.sq_psn = b.attr.rq_psn = psn;
	bring_up(&a, IBV_QPS_RTS);
	bring_up(&b, IBV_QPS_RTS);
}

static void send_and_run(void)
{
	receive(&b, 8);
	submit(&a, IBV_WR_SEND, 8);
	run();
}

/* The new request finds no receive, so only the old ACK can complete it. */
static void meet_stale_ack(void)
{
	submit(&a, IBV_WR_SEND, 8);
	sim_release(&sim);
	run();
}

static void expect_guarded(void)
{
	expect_no_completion(&a);
	assert_int_equal(count_events(&a, EVENT_STALE_REFUSED), 1);
	receive(&b, 8);
	run_for(2 * LIFETIME);
	expect_send(&a, a.next_send_id - 1, IBV_WC_SUCCESS);
	expect_receive(&b, b.next_receive_id - 1, IBV_WC_SUCCESS);
}

TEST_ON_EVERY_LINK(only_the_guard_keeps_a_stale_ack_from_completing_new_work)
{
	for (int is_on = 0; is_on < 2; is_on++) {
		restart();
		guard(is_on);
		connect_pair(IBV_QPT_RC);
		b.holds = 1;
		send_and_run();
		connect_again(FIRST_PSN);
		meet_stale_ack();
		if (is_on) {
			expect_guarded();
			assert_int_equal(count_events(&a, EVENT_HELD_BACK),
					 sim.config.link == SIM_LINK_PACKETS);
		} else {
			expect_send(&a, 1, IBV_WC_SUCCESS);
			expect_no_completion(&b);
		}
	}
}

TEST_ON_EVERY_LINK(an_ack_that_was_overtaken_is_stale_though_nothing_was_outstanding)
{
	guard(true);
	connect_pair(IBV_QPT_RC);
	b.holds = 1;
	send_and_run();
	send_and_run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	connect_again(FIRST_PSN);
	meet_stale_ack();
	expect_guarded();
}

TEST_ON_EVERY_LINK(the_guard_outlasts_several_resets)
{
	guard(true);
	connect_pair(IBV_QPT_RC);
	b.holds = 1;
	send_and_run();
	connect_again(1000);
	send_and_run();
	connect_again(2000);
	connect_again(FIRST_PSN);
	meet_stale_ack();
	expect_guarded();
}

TEST_ON_EVERY_LINK(the_guard_covers_a_qp_number_that_is_used_again)
{
	struct nic *nic = &a.device->nic;

	guard(true);
	connect_pair(IBV_QPT_RC);
	b.holds = 1;
	send_and_run();
	a.qp->path.is_local = sim.config.link != SIM_LINK_PACKETS;
	do {
		must(qp_destroy(disown(a.qp), &why));
		must(qp_create(nic, &a.init, &a.owner, &a.qp, &why));
	} while (a.qp->qpn != b.attr.dest_qp_num);
	connect_again(FIRST_PSN);
	meet_stale_ack();
	expect_guarded();
	must(qp_destroy(a.qp, &why));
}

TEST(a_flush_takes_one_psn_however_long_it_is)
{
	guard(true);
	connect_pair(IBV_QPT_RC);
	send_and_run();
	connect_again(PSN(PSN_MASK));
	submit(&a, WR_FLUSH, 10000);
	run();
	assert_int_equal(count_events(&a, EVENT_HELD_BACK), 0);
}

TEST(other_psns_and_a_connection_long_idle_are_not_held_back)
{
	guard(true);
	connect_pair(IBV_QPT_RC);
	send_and_run();
	connect_again(PSN(1));
	send_and_run();
	expect_send(&a, 1, IBV_WC_SUCCESS);
	run_for(2 * LIFETIME);
	connect_again(PSN(1));
	send_and_run();
	expect_send(&a, 2, IBV_WC_SUCCESS);
	assert_int_equal(count_events(&a, EVENT_HELD_BACK), 0);
}

TEST(psns_run_up_to_the_quarantine_and_wait_there)
{
	guard(true);
	connect_pair(IBV_QPT_RC);
	send_and_run();
	connect_again(FIRST_PSN - 3);
	submit(&a, IBV_WR_RDMA_WRITE, 2 * MTU);
	submit(&a, IBV_WR_RDMA_READ, 2 * MTU);
	run_for(LIFETIME - MILLISECOND);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	expect_no_completion(&a);
	run();
	expect_send(&a, 2, IBV_WC_SUCCESS);
	assert_int_equal(count_events(&a, EVENT_TIMEOUT), 0);
}

TEST_ON(SIM_LINK_BURSTS, on_one_host_a_stale_request_is_not_executed)
{
	for (int is_on = 0; is_on < 2; is_on++) {
		restart();
		guard(is_on);
		connect_pair(IBV_QPT_RC);
		a.holds = 1;
		send_and_run();
		connect_again(FIRST_PSN);
		receive(&b, 8);
		sim_release(&sim);
		run();
		assert_int_equal(cq_is_empty(b.receive_cq), is_on);
		assert_int_equal(count_events(&b, EVENT_STALE_REFUSED), is_on);
	}
}

TEST_ON(SIM_LINK_BURSTS, a_first_connection_takes_a_request_whose_sender_has_gone)
{
	connect_pair(IBV_QPT_RC);
	receive(&b, 8);
	submit(&a, IBV_WR_SEND, 8);
	must(qp_destroy(disown(a.qp), &why));
	run();
	expect_receive(&b, 0, IBV_WC_SUCCESS);
}

TEST_ON(SIM_LINK_BURSTS, a_responder_that_is_reset_alone_goes_on_serving_its_peer)
{
	connect_pair(IBV_QPT_RC);
	send_and_run();
	move_to(&b, IBV_QPS_RESET);
	b.attr.rq_psn = PSN(1);
	bring_up(&b, IBV_QPS_RTS);
	send_and_run();
	expect_receive(&b, 1, IBV_WC_SUCCESS);
}
