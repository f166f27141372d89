/* What each key selects. ECN marks change nothing here, so their firings count the matches. */
#include "faults/rules.h"

#include <arpa/inet.h>

/*
 * From a, with these wr_ids and packets:
 * 1 SEND of 3.5 MTU, 2 WRITE of 2 MTU, 3 READ of 3 MTU, 4 fetch-and-add, 5 SEND of 8 bytes.
 */
static void run_workload(void)
{
	static const struct work works[] = {
		{ IBV_WR_SEND, 1, SPAN(0, 3 * MTU + MTU / 2) },
		{ IBV_WR_RDMA_WRITE, 2, SPAN(0, 2 * MTU) },
		{ IBV_WR_RDMA_READ, 3, SPAN(0, 3 * MTU) },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, 4, SPAN(0, 8) },
		{ IBV_WR_SEND, 5, SPAN(0, 8) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(works); i++) {
		if (works[i].opcode == IBV_WR_SEND)
			side_receive(b, .wr_id = 100 + works[i].wr_id, SPAN(0, 4 * MTU));
		assert_int_equal(side_try_post(a, works[i]), 0);
		side_expect(a, works[i].wr_id, IBV_WC_SUCCESS);
		if (works[i].opcode == IBV_WR_SEND)
			side_expect(b, 100 + works[i].wr_id, IBV_WC_SUCCESS);
	}
}

#define REQUESTS 9
#define RESPONSES 7
#define ALL (REQUESTS + RESPONSES)

static const struct {
	const char *rule;
	int firings;
} rows[] = {
	{ "ecn", ALL },
	{ "ecn dir=in", ALL },
	{ "ecn dir=both", 2 * ALL },
	{ "ecn op=send", 5 },
	{ "ecn op=write", 2 },
	{ "ecn op=read", 1 },
	{ "ecn op=atomic", 1 },
	{ "ecn op=flush,nak", 0 },
	{ "ecn op=read-response", 3 },
	{ "ecn op=atomic-ack", 1 },
	{ "ecn op=ack", 4 },
	{ "ecn op=request", REQUESTS },
	{ "ecn op=response", RESPONSES },
	{ "ecn op=send,write", 7 },
	{ "ecn wr_id=1", 4 },
	{ "ecn wr_id=2..4", 4 },
	{ "ecn wr_id=3 dir=in", 3 },
	{ "ecn wr_id=5 dir=in op=ack", 1 },
	{ "ecn size=2k op=request", 2 },
	{ "ecn size=2k op=request dir=in", 2 },
	{ "ecn size=3k op=read-response", 3 },
	{ "ecn size=..8 op=request", 2 },
	{ "ecn size=3k.. op=request", 5 },
	{ "ecn size=3584 op=send dir=in", 1 },
	{ "ecn offset=0", 4 },
	{ "ecn offset=2048", 2 },
	{ "ecn offset=3583 dir=in", 1 },
	{ "ecn offset=3584", 0 },
	{ "ecn nth=16", 1 },
	{ "ecn nth=17", 0 },
	{ "ecn nth=3..5", 3 },
	{ "ecn nth=10..", 7 },
	{ "ecn every=5", 3 },
	{ "ecn every=5 nth=1..", 4 },
	{ "ecn count=2", 2 },
	{ "ecn rate=0", 0 },
	{ "ecn rate=100%", ALL },
	{ "ecn after=1h", 0 },
	{ "ecn for=1h", ALL },
	{ "ecn for=0", 0 },
	{ "ecn dev=verbatim0", ALL },
	{ "ecn dev=0 port=1", ALL },
	{ "ecn port=4420", 0 },
	{ "ecn peer=0.0.0.0/0", ALL },
	{ "ecn peer=203.0.113.0/24", 0 },
	{ "ecn process=test_faults_keys", ALL },
	{ "ecn process=*/BIN/test_faults_k*", ALL },
	{ "ecn process=another", 0 },
	{ "ecn conn=1000..", 0 },
	{ "ecn retries=0", ALL },
	{ "ecn retries=1..", 0 },

	{ "page-stall for=1us dir=out", 4 },
	{ "page-stall for=1us op=recv", 2 },
	{ "page-stall for=1us op=send", 2 },
	{ "page-stall for=1us op=write", 2 },
	{ "page-stall for=1us op=read dir=in wr_id=3", 1 },
	{ "page-stall for=1us op=recv offset=3k wr_id=101", 1 },
	{ "page-stall for=1us dir=out size=2k..3k", 2 },
	{ "completion-delay for=1us", 7 },
	{ "completion-delay for=1us op=recv", 2 },
	{ "completion-delay for=1us op=read,atomic", 2 },
	{ "completion-delay for=1us wr_id=105", 1 },
	{ "completion-delay for=1us size=2k", 1 },
};

static void each_key_selects_what_it_says(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		open_pair(WITHOUT_RETRIES);

		int rule = add_rule("%s", rows[i].rule);

		run_workload();
		if (verbatim_rule_firings(rule) != rows[i].firings)
			fail_msg("'%s' fired %d times", rows[i].rule,
				 (int)verbatim_rule_firings(rule));
	}
}

/* The first test, so these are the first two QPs of the process. */
static void numbers_that_only_the_program_knows(void **state)
{
	char address[INET6_ADDRSTRLEN];

	open_pair(WITHOUT_RETRIES);
	inet_ntop(AF_INET6, &b->self.gid, address, sizeof(address));

	int first = add_rule("ecn conn=1"), second = add_rule("ecn conn=2");
	int by_number = add_rule("ecn qp=%#x", qpn(b)), by_peer = add_rule("ecn peer=%s", address);
	int ours = add_rule("ecn process=%d", getpid());
	int other = add_rule("ecn process=%d", getppid());

	run_workload();
	assert_int_equal(verbatim_rule_firings(first) + verbatim_rule_firings(second), ALL);
	assert_fired(qpn(a) < qpn(b) ? first : second, REQUESTS);
	assert_fired(by_number, RESPONSES);
	assert_fired(by_peer, ALL);
	assert_fired(ours, ALL);
	assert_fired(other, 0);
}

static void a_loss_can_stop_short_of_the_last_retry(void **state)
{
	static const enum ibv_qp_type unreliable[] = { IBV_QPT_UC, IBV_QPT_UD };

	open_pair(SETUP(setup.timeout = 12, setup.retry_cnt = 7));

	int rule = add_rule("drop op=send retries=5..");

	exchange(a, b, 8);
	assert_fired(rule, 3);
	for (size_t i = 0; i < ARRAY_SIZE(unreliable); i++) {
		open_pair(SETUP(setup.type = unreliable[i]));
		rule = add_rule("drop retries=1..");
		exchange(a, b, 8);
		assert_fired(rule, 0);
	}
}

static void after_is_a_time_from_now(void **state)
{
	open_pair(WITHOUT_RETRIES);

	uint64_t start = now();
	int rule = add_rule("ecn after=20ms");

	while (!verbatim_rule_firings(rule))
		exchange(a, b, 8);
	assert_true(now() - start >= 20 * MILLISECOND);
}

static void the_interface_refuses_with_reasons(void **state)
{
	int rule = 0;

	open_pair(WITHOUT_RETRIES);
	assert_int_equal(verbatim_add_rule("dorp"), -EINVAL);
	assert_contains(verbatim_last_error(), "'dorp'; did you mean 'drop'?");
	assert_int_equal(verbatim_add_rule("drop dev=mlx5_0"), -ENODEV);
	assert_int_equal(verbatim_remove_rule(-EINVAL), -ENOENT);
	assert_int_equal(verbatim_await_rule(1 << 30, 1, -1), -ENOENT);
	assert_int_equal(verbatim_counter(a->context, "no_such"), -ENOENT);
	assert_int_equal(verbatim_await_rule(add_rule("drop"), 1, 1), -ETIMEDOUT);
	for (int i = 1; i < 256; i++)
		rule = add_rule("drop");
	assert_int_equal(verbatim_add_rule("drop"), -ENOSPC);
	remove_rule(rule);
	add_rule("drop");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rule_test(numbers_that_only_the_program_knows),
		rule_test(each_key_selects_what_it_says),
		rule_test(a_loss_can_stop_short_of_the_last_retry),
		rule_test(after_is_a_time_from_now),
		rule_test(the_interface_refuses_with_reasons),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
