/* UD and UC messages that complete at their sender, and vanish. */
#include "explain/scenes.h"
#include "support/command.h"

#include <stdlib.h>

#define UD SETUP(setup.type = IBV_QPT_UD)
#define REPEATS 3

static void send_some(struct side *side, struct work work)
{
	for (int i = 0; i < REPEATS; i++) {
		assert_int_equal(side_try_post(side, work), 0);
		side_expect(side, 0, IBV_WC_SUCCESS);
	}
}

static void receive_some(struct side *side)
{
	for (int i = 0; i < REPEATS; i++)
		side_receive(side, SPAN(0, 100));
}

/* A channel keeps order, so a message that arrives shows that those before it were dealt with. */
static void await_the_server(struct pair p)
{
	struct side *other = side_open(UD);

	side_connect_to(other, &p.b->self);
	side_receive(p.b, .wr_id = 1, SPAN(0, 100));
	side_post(other, IBV_WR_SEND, SPAN(0, 8));
	side_wait(p.b);
	side_close(other);
}

static void use_a_wrong_qkey(bool is_wrong)
{
	struct pair p = connected(UD, UD);

	receive_some(p.b);
	send_some(p.a, (struct work){ IBV_WR_SEND, SPAN(0, 8), .rkey = is_wrong ? 0x1234 : 0 });
	await_the_server(p);
	twin_expect("QP %#x dropped a datagram from QP %#x in pid %d (test_explain_datagrams):",
		    p.b->self.qpn, p.a->self.qpn, getpid());
	pair_close(p);
}

static void send_to_an_unknown_qp(bool is_wrong)
{
	struct pair p = connected(UD, UD);

	receive_some(p.b);
	p.a->peer.qpn += is_wrong;
	send_some(p.a, (struct work){ IBV_WR_SEND, SPAN(0, 8) });
	await_the_server(p);
	twin_expect("it is for QP %#x, which this process has never had", p.a->peer.qpn);
	pair_close(p);
}

/* Both ends are here, so that the report can be waited for. */
static void lose_some(struct pair p, bool is_wrong, struct work work)
{
	if (is_wrong)
		capture_begin();
	send_some(p.a, work);
	if (is_wrong)
		release_report_with("dropped");
	else
		assert_int_equal(side_wait(p.b).status, IBV_WC_SUCCESS);
	pair_close(p);
}

static void send_with_no_receive(bool is_wrong)
{
	struct pair p = pair_open(UD, false);

	if (!is_wrong)
		receive_some(p.b);
	lose_some(p, is_wrong, (struct work){ IBV_WR_SEND, SPAN(0, 8) });
}

static void send_to_a_qp_in_init(bool is_wrong)
{
	struct pair p = { side_open(UD), side_open(UD) };

	side_connect_to(p.a, &p.b->self);
	if (!is_wrong)
		side_connect_to(p.b, &p.a->self);
	receive_some(p.b);
	lose_some(p, is_wrong, (struct work){ IBV_WR_SEND, SPAN(0, 8) });
}

static void write_past_the_end_on_uc(bool is_wrong)
{
	struct pair p = pair_open(SETUP(setup.type = IBV_QPT_UC, setup.buffer_size = 4096), false);

	receive_some(p.b);
	lose_some(p, is_wrong,
		  (struct work){ IBV_WR_RDMA_WRITE_WITH_IMM, SPAN(0, 4096),
				 .remote_offset = is_wrong ? 10 : 0 });
}

static void leave_no_room_for_the_grh(bool is_wrong)
{
	struct pair p = connected(UD, UD);

	side_receive(p.b, .wr_id = 7, SPAN(0, is_wrong ? 64 : 64 + GRH_BYTES));
	side_post(p.a, IBV_WR_SEND, SPAN(0, 64));
	expect_outcome(p.b, is_wrong, IBV_WC_LOC_LEN_ERR);
	pair_close(p);
}

static void exceed_the_mtu(bool is_wrong)
{
	struct pair p = connected(UD, UD);

	side_receive(p.b, SPAN(0, 8192));
	side_post(p.a, IBV_WR_SEND, 7, SPAN(0, 4096 + is_wrong));
	expect_outcome(p.a, is_wrong, IBV_WC_LOC_LEN_ERR);
	pair_close(p);
}

static void send_to_another_fabric(bool is_wrong)
{
	char *fabric = NULL, *ours = getenv("VERBATIM_FABRIC");
	struct side *a = side_open(UD);
	struct endpoint peer = a->self;
	struct command server;

	assert_true(asprintf(&fabric, "%s%s", ours, is_wrong ? ".b" : "") > 0);
	command_start(&server, "VERBATIM_FABRIC=%s exec /proc/%d/exe serve", fabric, getpid());
	assert_true(command_wait_for_text(&server, "\n", FIXTURE_PATIENCE_SECONDS));
	assert_int_equal(pread(server.out_fd, &peer.qpn, sizeof(peer.qpn), 0), sizeof(peer.qpn));
	side_connect_to(a, &peer);
	send_some(a, (struct work){ IBV_WR_SEND, SPAN(0, 8) });
	twin_expect("owns QP %#x; one on the fabric '%s' may", peer.qpn, fabric);
	command_finish(&server, 0);
	command_free(&server);
	free(fabric);
}

static int serve(void)
{
	struct side *side = side_open(UD);

	assert_int_equal(write(STDOUT_FILENO, &side->self.qpn, sizeof(uint32_t)), sizeof(uint32_t));
	fputc('\n', stderr);
	return pause();
}

static void send_to_another_host(bool is_wrong)
{
	struct pair p = { side_open(UD), side_open(UD) };
	struct endpoint peer = p.b->self;

	if (is_wrong)
		peer = (struct endpoint){ .gid.raw = { 0x20, 1, 0xd, 0xb8, [15] = 9 },
					  .qpn = 0x11 };
	side_connect_to(p.a, &peer);
	side_connect_to(p.b, &p.a->self);
	receive_some(p.b);
	send_some(p.a, (struct work){ IBV_WR_SEND, SPAN(0, 8) });
	pair_close(p);
}

/* The whole report is one explanation, however many messages were lost. */
#define ONCE(symptom, reason) "\\`verbatim: " symptom ":\n  " reason "\n\\'"
#define UNROUTABLE "QP [^ ]* sent a datagram that completes, but reaches nobody"

static const struct twins table[] = {
	{ "a wrong Q_Key", use_a_wrong_qkey,
	  ONCE(".*", "its Q_Key is 0x1234, and this QP's is 0x11223344") },
	{ "an unknown QP", send_to_an_unknown_qp, ONCE("dropped a datagram .*", ".*") },
	{ "no receive", send_with_no_receive,
	  ONCE(".* dropped a datagram .* in this process", "no receive has yet been posted .*") },
	{ "a QP in INIT", send_to_a_qp_in_init, ONCE(".* dropped .*", "this QP is in INIT.*") },
	{ "a UC WRITE past the end", write_past_the_end_on_uc,
	  ONCE(".* dropped an RDMA WRITE .*", "it ends 10 bytes past region .*") },
	{ "no room for the GRH", leave_no_room_for_the_grh,
	  "only 64 bytes .* needs 104: 40 for the GRH and 64 of data$" },
	{ "more than the MTU", exceed_the_mtu, "it has 4097 bytes, .* MTU of 4096$" },
	{ "another fabric", send_to_another_fabric, ONCE(UNROUTABLE, "no living process .*") },
	{ "another host without --net", send_to_another_host,
	  ONCE(UNROUTABLE, "GID 2001:db8::9 .* without --net") },
	{ "another fabric, under a rule", send_to_another_fabric, UNROUTABLE,
	  "--fault 'drop op=read optional'" },
	{ "another host, under a rule", send_to_another_host, UNROUTABLE,
	  "--fault 'drop op=read optional'" },
};

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "serve"))
		return serve();
	return twins_main(argc, argv, "", table, ARRAY_SIZE(table));
}
