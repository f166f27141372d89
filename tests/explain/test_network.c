/* The server is on another host, where each end can say only what it sees. */
#include "explain/scenes.h"
#include "support/command.h"

static void write_past_the_end(bool is_wrong)
{
	struct pair p = connected(&default_setup, SETUP(setup.buffer_size = 4096));

	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, is_wrong ? 4160 : 4096));
	expect_outcome(p.a, is_wrong, IBV_WC_REM_ACCESS_ERR);
	twin_expect("QP %#x at 192.0.2.2 refused 4160 bytes at %#" PRIx64 " under rkey %#x",
		    p.b->self.qpn, p.b->self.address, p.b->self.rkey);
	pair_close(p);
}

static void send_with_two_mtus(bool is_wrong)
{
	struct pair p = connected(SETUP(setup.mtu = is_wrong ? IBV_MTU_2048 : IBV_MTU_1024),
				  SETUP(setup.mtu = IBV_MTU_1024));

	side_receive(p.b, SPAN(0, 5000));
	side_post(p.a, IBV_WR_SEND, 7, SPAN(0, 5000));
	expect_outcome(p.a, is_wrong, IBV_WC_REM_INV_REQ_ERR);
	twin_expect("refused 5000 bytes with a path_mtu of 2048");
	pair_close(p);
}

/* The server is told one address of the client's, which sends from another. */
static void send_from_another_gid(bool is_wrong)
{
	struct pair p = unconnected(is_wrong ? HASTY() : &default_setup, &default_setup);
	struct endpoint client = p.a->self;

	client.gid.raw[15] += is_wrong ? 8 : 0;
	side_connect_to(p.a, &p.b->self);
	side_connect_to(p.b, &client);
	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8));
	expect_outcome(p.a, is_wrong, IBV_WC_RETRY_EXC_ERR);
	twin_expect("no answer from QP %#x at 192.0.2.2", p.b->self.qpn);
	side_poll(p.b, &(struct ibv_wc){ 0 });
	pair_close(p);
}

static void change_address(struct side *side, const char *change)
{
	struct command ip;

	assert_int_equal(
		command_run(&ip, FIXTURE_PATIENCE_SECONDS, "ip address %s dev eth0", change), 0);
	command_free(&ip);
	while (side_wait_event(side).event_type != IBV_EVENT_GID_CHANGE)
		continue;
}

static int find_gid(const struct side *side, uint8_t last_byte, union ibv_gid *gid)
{
	int index = -1;

	do
		assert_int_equal(ibv_query_gid(side->context, 1, ++index, gid), 0);
	while (gid->raw[15] != last_byte);
	return index;
}

/* The corrected twin connects again, from an address that is still there. */
static void outlive_our_address(bool is_wrong)
{
	struct pair p = unconnected(is_wrong ? HASTY() : &default_setup, &default_setup);

	change_address(p.a, "add 192.0.2.50/24");
	p.a->setup.gid_index = find_gid(p.a, 50, &p.a->self.gid);
	side_connect(p.a, p.b);
	change_address(p.a, "delete 192.0.2.50/24");
	if (!is_wrong) {
		side_set_state(p.a, IBV_QPS_RESET);
		side_set_state(p.b, IBV_QPS_RESET);
		p.a->setup.gid_index = find_gid(p.a, 1, &p.a->self.gid);
		side_connect(p.a, p.b);
	}
	side_post(p.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8));
	expect_outcome(p.a, is_wrong, IBV_WC_RETRY_EXC_ERR);
	pair_close(p);
}

/* A second is dozens of this QP's timeouts, and it has no retries. */
static void wait_for_a_stopped_server(bool is_wrong)
{
	struct pair p = connected(SETUP(setup.timeout = 12, setup.retry_cnt = 0), &default_setup);

	if (is_wrong) {
		side_stop(p.b);
		capture_begin();
	}
	side_post(p.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 7, SPAN(0, 8), .compare_add = 1);
	if (is_wrong)
		release_report_with("has been waiting");
	side_continue(p.b);
	side_expect(p.a, 7, IBV_WC_SUCCESS);
	assert_int_equal(*(const uint64_t *)side_get(p.b, 0, 8), 1);
	pair_close(p);
}

static const struct twins table[] = {
	{ "a WRITE past the end", write_past_the_end,
	  "over an RDMA WRITE from QP .* at 192.0.2.1:\n  it ends 64 bytes past region" },
	{ "two MTUs", send_with_two_mtus, "path_mtu is 1024 .* a packet of 2048 bytes arrived$" },
	{ "a wrong GID index", send_from_another_gid,
	  "dropped a packet from 192.0.2.1 to 192.0.2.2:\n.* only from 192.0.2.9 to 192.0.2.2" },
	{ "a GID that has gone", outlive_our_address,
	  "status 12.*\n  its own address 192.0.2.50 has left the GID table of verbatim0$" },
	{ "a stopped peer under timeouts=off", wait_for_a_stopped_server,
	  "no answer from .*timeouts=off waits for ever$", "--set timeouts=off" },
};

int main(int argc, char **argv)
{
	return twins_main(argc, argv, "--net eth0", table, ARRAY_SIZE(table));
}
