/* Status 12 and 13, and the same mistakes where they make a request wait for ever. */
#include "explain/scenes.h"

#include <verbatim/verbatim.h>

#define WAITING "has been waiting for over a second"

static const union ibv_gid elsewhere = { .raw = { [10] = 0xff, 0xff, 192, 0, 2, 77 } };

/* The wrong twin's report has the peer's name and then @symptom, if that is given. */
static void write_twice(struct pair p, bool is_wrong, const char *symptom)
{
	if (symptom)
		twin_expect("  QP %#x" IN_SERVER " %s", p.a->peer.receiving_qpn, p.b->pid, symptom);
	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8));
	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8));
	assert_int_equal(expect_outcome(p.a, is_wrong, IBV_WC_RETRY_EXC_ERR).vendor_err,
			 is_wrong ? 0x81 : 0);
	expect_outcome(p.a, is_wrong, IBV_WC_WR_FLUSH_ERR);
	pair_close(p);
}

/* A pair whose processes have met, and whose QPs are in RESET. */
static struct pair acquainted(const struct setup *setup)
{
	struct pair p = connected(setup, setup);

	exchange(p.a, p.b, 8);
	side_set_state(p.a, IBV_QPS_RESET);
	side_set_state(p.b, IBV_QPS_RESET);
	return p;
}

/* Each twin connects one side to the other, as changed by statements on `peer`. */
#define misconnect(side, other, is_wrong, ...)         \
	do {                                           \
		struct endpoint peer = (other)->self;  \
		if (is_wrong)                          \
			__VA_ARGS__;                   \
		side_connect_to(side, &peer);          \
		side_connect_to(other, &(side)->self); \
	} while (0)

static void give_a_wrong_gid(bool is_wrong)
{
	struct pair p = acquainted(HASTY());

	misconnect(p.a, p.b, is_wrong, peer.gid = elsewhere);
	twin_expect("though QP %#x is" IN_SERVER, p.b->self.qpn, p.b->pid);
	write_twice(p, is_wrong, NULL);
}

static void give_a_wrong_lid(bool is_wrong)
{
	struct pair p = acquainted(HASTY());

	misconnect(p.a, p.b, is_wrong, peer.lid = 99);
	write_twice(p, is_wrong, NULL);
}

static void reach_out_without_net(bool is_wrong)
{
	struct pair p = acquainted(HASTY());

	misconnect(p.a, p.b, is_wrong, (peer.gid = elsewhere, peer.receiving_qpn = 0x11));
	write_twice(p, is_wrong, NULL);
}

static void give_the_server_a_wrong_gid(bool is_wrong)
{
	struct pair p = acquainted(HASTY());

	misconnect(p.b, p.a, is_wrong, peer.gid = elsewhere);
	/* The direct path would complete a WRITE with no answer from the server. */
	side_post(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 7, SPAN(0, 8));
	expect_outcome(p.a, is_wrong, IBV_WC_RETRY_EXC_ERR);
	pair_close(p);
}

static void give_an_unknown_qpn(bool is_wrong)
{
	struct pair p = acquainted(HASTY());

	misconnect(p.a, p.b, is_wrong, peer.receiving_qpn++);
	write_twice(p, is_wrong, "does not exist");
}

static void give_nobodys_qpn(bool is_wrong)
{
	struct pair p = acquainted(HASTY());

	misconnect(p.a, p.b, is_wrong, peer.receiving_qpn = 0x11);
	write_twice(p, is_wrong, NULL);
}

static void cross_the_connections(bool is_wrong)
{
	struct pair p = acquainted(HASTY());

	misconnect(p.b, p.a, is_wrong, peer.receiving_qpn++);
	twin_expect("is connected to QP %#x, not to this one", p.a->self.qpn + 1);
	write_twice(p, is_wrong, "is connected to");
}

static void mismatch_the_psns(bool is_wrong)
{
	struct pair p = acquainted(HASTY(setup.psn = 0x100));

	misconnect(p.b, p.a, is_wrong, peer.psn = 0x20);
	write_twice(p, is_wrong, "expects PSN 0x20, not 0x100");
}

static void mismatch_the_types(bool is_wrong)
{
	struct pair p = connected(HASTY(), HASTY(setup.type = is_wrong ? IBV_QPT_UC : IBV_QPT_RC));

	write_twice(p, is_wrong, "is of type UC, not RC");
}

static void leave_the_server_in_init(bool is_wrong)
{
	struct pair p = unconnected(HASTY(), HASTY());

	side_connect_to(p.a, &p.b->self);
	if (!is_wrong)
		side_connect_to(p.b, &p.a->self);
	write_twice(p, is_wrong, "is in INIT");
}

static void destroy_qp(struct side *side, void *unused)
{
	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	side->qp = NULL;
}

static void write_to_a_destroyed_qp(bool is_wrong)
{
	struct pair p = connected(HASTY(), HASTY());

	if (is_wrong)
		side_run(p.b, destroy_qp, NULL, 0);
	write_twice(p, is_wrong, "does not exist any more");
}

static void write_to_a_qp_in_error(bool is_wrong)
{
	struct pair p = connected(HASTY(), HASTY());

	if (is_wrong)
		side_set_state(p.b, IBV_QPS_ERR);
	write_twice(p, is_wrong, "is in ERR, where its program put it");
}

static void write_to_a_qp_that_has_failed(bool is_wrong)
{
	struct pair p = connected(HASTY(), HASTY());

	side_post(p.b, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8), .lkey = is_wrong ? 0x42 : 0);
	expect_outcome(p.b, is_wrong, IBV_WC_LOC_PROT_ERR);
	write_twice(p, is_wrong,
		    "is in ERR, since its own RDMA WRITE failed with status 4: lkey 0x42 names no");
}

static void write_to_a_killed_server(bool is_wrong)
{
	struct pair p = connected(HASTY(), HASTY());

	twin_expect("QP %#x was" IN_SERVER ", which has exited or been killed", p.b->self.qpn,
		    p.b->pid);
	if (is_wrong)
		side_kill(p.b);
	write_twice(p, is_wrong, NULL);
}

static void write_to_a_finished_server(bool is_wrong)
{
	struct pair p = connected(HASTY(), HASTY());

	twin_expect(IN_SERVER ", which has closed its device", p.b->pid);
	if (is_wrong)
		side_close(p.b);
	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8));
	expect_outcome(p.a, is_wrong, IBV_WC_RETRY_EXC_ERR);
}

static void take_port_down(struct side *side, void *rule)
{
	*(int *)rule = verbatim_add_rule("port-down");
	assert_int_equal(side_wait_event(side).event_type, IBV_EVENT_PORT_ERR);
}

static void bring_port_up(struct side *side, void *rule)
{
	assert_int_equal(verbatim_remove_rule(*(int *)rule), 0);
	assert_int_equal(side_wait_event(side).event_type, IBV_EVENT_PORT_ACTIVE);
}

/* The corrected twin waits for PORT_ACTIVE. */
static void write_through_a_flap(struct pair p, struct side *flapping, bool is_wrong)
{
	int rule = 0;

	side_run(flapping, take_port_down, &rule, sizeof(rule));
	if (!is_wrong)
		side_run(flapping, bring_port_up, &rule, sizeof(rule));
	write_twice(p, is_wrong, NULL);
}

static void ignore_our_port(bool is_wrong)
{
	struct pair p = connected(HASTY(), HASTY());

	write_through_a_flap(p, p.a, is_wrong);
}

static void ignore_the_servers_port(bool is_wrong)
{
	struct pair p = connected(HASTY(), HASTY());

	write_through_a_flap(p, p.b, is_wrong);
}

static void send_before_the_receive(bool is_wrong)
{
	struct pair p = connected(SETUP(setup.rnr_retry = 0), &default_setup);

	if (!is_wrong)
		side_receive(p.b, SPAN(0, 8));
	side_post(p.a, IBV_WR_SEND, 7, SPAN(0, 8));
	assert_int_equal(expect_outcome(p.a, is_wrong, IBV_WC_RNR_RETRY_EXC_ERR).vendor_err,
			 is_wrong ? 0x87 : 0);
	twin_expect("no receive has yet been posted to QP %#x" IN_SERVER ", and rnr_retry is 0",
		    p.b->self.qpn, p.b->pid);
	pair_close(p);
}

static void touch_a_page_without_rnr_retries(bool is_wrong)
{
	struct pair p = connected(SETUP(setup.rnr_retry = is_wrong ? 0 : 7),
				  SETUP(setup.mr_access |= IBV_ACCESS_ON_DEMAND));

	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8));
	expect_outcome(p.a, is_wrong, IBV_WC_RNR_RETRY_EXC_ERR);
	pair_close(p);
}

static void forget_to_refill_the_srq(bool is_wrong)
{
	struct pair p = connected(&default_setup, SETUP(setup.has_srq = true));

	exchange(p.a, p.b, 8);
	exchange(p.a, p.b, 8);
	if (is_wrong)
		capture_begin();
	side_post(p.a, IBV_WR_SEND, 7, SPAN(0, 8));
	if (is_wrong)
		release_report_with(WAITING);
	side_receive(p.b, SPAN(0, 8));
	side_expect(p.a, 7, IBV_WC_SUCCESS);
	twin_expect("used up the 2 receives posted to the SRQ of QP %#x" IN_SERVER, p.b->self.qpn,
		    p.b->pid);
	pair_close(p);
}

static void wait_for_a_killed_server(bool is_wrong)
{
	struct pair p = connected(SETUP(setup.timeout = 0), &default_setup);

	if (is_wrong) {
		side_kill(p.b);
		capture_begin();
	}
	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8));
	if (is_wrong)
		release_report_with(WAITING);
	else
		side_expect(p.a, 7, IBV_WC_SUCCESS);
	pair_close(p);
}

static void wait_for_a_stopped_server(bool is_wrong)
{
	struct pair p = connected(HASTY(), HASTY());

	if (is_wrong) {
		side_stop(p.b);
		capture_begin();
	}
	side_post(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 7, SPAN(0, 8));
	if (is_wrong)
		release_report_with(WAITING);
	side_continue(p.b);
	side_expect(p.a, 7, IBV_WC_SUCCESS);
	twin_expect(IN_SERVER ", which is stopped", p.b->pid);
	pair_close(p);
}

#define STATUS_12 "wr_id 7: .* failed, status 12 \\(transport retries exceeded\\):\n  "

static const struct twins table[] = {
	{ "a wrong GID", give_a_wrong_gid, STATUS_12 "GID 192.0.2.77 is not on this host" },
	{ "a wrong LID", give_a_wrong_lid, STATUS_12 "no port has LID 99, though QP",
	  "--set link-layer=infiniband" },
	{ "another host without --net", reach_out_without_net,
	  STATUS_12 "GID 192.0.2.77 .* nothing leaves it without --net$" },
	{ "a wrong GID at the server", give_the_server_a_wrong_gid,
	  STATUS_12 ".*\\(server\\) answers to an address that is not this host's" },
	{ "an unknown QP", give_an_unknown_qpn, STATUS_12 ".* does not exist$" },
	{ "a QP of no process", give_nobodys_qpn, STATUS_12 "no living process .* QP 0x11$" },
	{ "a peer connected to another QP", cross_the_connections, STATUS_12 },
	{ "mismatched PSNs", mismatch_the_psns, STATUS_12 },
	{ "mismatched types", mismatch_the_types, STATUS_12 },
	{ "a peer in INIT", leave_the_server_in_init, STATUS_12 },
	{ "a destroyed peer", write_to_a_destroyed_qp, STATUS_12 },
	{ "a peer put in ERR", write_to_a_qp_in_error, STATUS_12 },
	{ "a peer that has failed", write_to_a_qp_that_has_failed, STATUS_12 },
	{ "a killed peer", write_to_a_killed_server, STATUS_12 },
	{ "a peer that has finished", write_to_a_finished_server, STATUS_12 },
	{ "a port flap", ignore_our_port,
	  STATUS_12 "the port of verbatim0 is down.* stays in ERR" },
	{ "a port flap at the peer", ignore_the_servers_port,
	  STATUS_12 ".*\\(server\\) is on a port that is down$" },
	{ "a late receive with rnr_retry 0", send_before_the_receive, "status 13" },
	{ "on-demand pages with rnr_retry 0", touch_a_page_without_rnr_retries,
	  "status 13.*\n  an absent page.*\\(server\\), and rnr_retry is 0$",
	  "--set page-fault=rnr" },
	{ "RNR retries without end", forget_to_refill_the_srq,
	  "wr_id 7: SEND " WAITING ":\n.*rnr_retry 7 retries for ever$" },
	{ "a killed peer and no timeout", wait_for_a_killed_server,
	  WAITING ":\n.*\\(server\\), which has exited or been killed; a timeout of 0 waits" },
	{ "a stopped peer", wait_for_a_stopped_server, WAITING },
};

int main(int argc, char **argv)
{
	return twins_main(argc, argv, "", table, ARRAY_SIZE(table));
}
