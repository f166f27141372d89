/* The actions on packets, on either link. */
#include "faults/rules.h"

static void a_lost_request_is_sent_again(void **state)
{
	open_pair(WITHOUT_RETRIES);

	int64_t gaps = counter("out_of_sequence"), firings = counter("rules_fired");
	int rule = add_rule("drop op=send nth=2");

	capture_begin();
	exchange(a, b, 4 * MTU);
	assert_contains(capture_end(), "'drop op=send nth=2' fired in pid");
	assert_fired(rule, 1);
	assert_int_equal(counter("out_of_sequence"), gaps + 1);
	assert_int_equal(counter("rules_fired"), firings + 1);
}

static void a_lost_ack_brings_a_duplicate(void **state)
{
	static const char *const rules[] = { "drop op=ack nth=1", "drop op=ack dir=in nth=1" };

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		open_pair(SETUP(setup.timeout = 12));

		int64_t duplicates = counter("duplicate_request");
		int rule = add_rule("%s", rules[i]);

		exchange(a, b, 8);
		assert_fired(rule, 1);
		assert_true(counter("duplicate_request") > duplicates);
	}
}

/* On the local link, timeouts do not count for packets that merely wait in a channel. */
static void silence_ends_in_status_12(void **state)
{
	static const char *const rules[] = { "drop",	       "drop dir=in", "hold",
					     "delay for=1min", "corrupt",     "partition",
					     "drop op=ack" };

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		struct verbatim_explanation explanation;

		open_pair(SETUP(setup.timeout = 8, setup.retry_cnt = 2));
		assert_int_equal(verbatim_explain(a->qp, &explanation), -ENOENT);
		add_rule("%s", rules[i]);
		side_post(a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 8));
		side_expect(a, 7, IBV_WC_RETRY_EXC_ERR);
		assert_int_equal(verbatim_explain(a->qp, &explanation), 0);
		assert_int_equal(explanation.wr_id, 7);
		assert_int_equal(explanation.status, IBV_WC_RETRY_EXC_ERR);
		assert_contains(explanation.text, "status 12");
	}
}

static void send_datagram(uint64_t seed)
{
	side_fill(a, 0, 64, seed);
	side_post(a, IBV_WR_SEND, seed, SPAN(0, 64));
	side_expect(a, seed, IBV_WC_SUCCESS);
}

static void expect_datagram(uint64_t place, uint64_t seed)
{
	side_expect(b, place, IBV_WC_SUCCESS);
	side_expect_pattern(b, place * MTU + GRH_BYTES, 64, seed);
}

/* UD shows the program just what the network did to the datagrams 1, 2 and 3. */
static void datagrams_arrive_as_the_rule_says(void **state)
{
	static const struct {
		const char *rule, *arrivals;
	} rows[] = {
		{ "drop nth=2", "13" },	    { "duplicate nth=2", "1223" },
		{ "corrupt nth=1", "23" },  { "reorder nth=1 for=1min", "213" },
		{ "reorder nth=3", "123" }, { "reorder nth=1..2 for=1min", "312" },
		{ "delay for=2ms", "123" }, { "ecn", "123" },
		{ "hold", "123" },
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(rows); i++) {
		const char *arrivals = rows[i / 2].arrivals;

		open_pair(SETUP(setup.type = IBV_QPT_UD));
		for (unsigned place = 0; place < 4; place++)
			side_receive(b, .wr_id = place, SPAN(place * MTU, MTU));

		int rule = add_rule("%s dir=%s", rows[i / 2].rule, i % 2 ? "in" : "out");

		for (uint64_t seed = 1; seed <= 3; seed++)
			send_datagram(seed);
		if (strstr(rows[i / 2].rule, "hold")) {
			await_rule(rule, 3);
			assert_no_completion(b);
			add_rule("release");
		}
		for (unsigned place = 0; arrivals[place]; place++)
			expect_datagram(place, arrivals[place] - '0');
		assert_no_completion(b);
	}
}

static void a_duplicate_is_executed_once(void **state)
{
	open_pair(WITHOUT_RETRIES);

	int64_t duplicates = counter("duplicate_request");

	add_rule("duplicate op=atomic");
	side_post(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, SPAN(0, 8), .compare_add = 5);
	side_expect(a, 1, IBV_WC_SUCCESS);
	await_counter("duplicate_request", duplicates + 1);
	assert_int_equal(*(const uint64_t *)side_get(b, 0, 8), 5);
}

static void delay_and_the_windows_last_their_time(void **state)
{
	static const char *const rules[] = {
		"delay op=ack for=30ms",	 "hold op=ack nth=1 for=30ms",
		"reorder op=send for=30ms",	 "partition nth=1 for=30ms",
		"drop op=send nth=1.. for=30ms",
	};

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		open_pair(SETUP(setup.timeout = i < 3 ? 0 : 13));
		add_rule("%s", rules[i]);

		uint64_t start = now();

		exchange(a, b, 8);
		assert_true(now() - start >= 30 * MILLISECOND);
	}
}

static void corruption_and_marks_are_counted_by_the_receiver(void **state)
{
	static const char *const directions[] = { "out", "in" };

	for (size_t i = 0; i < ARRAY_SIZE(directions); i++) {
		open_pair(WITHOUT_RETRIES);

		int64_t bad = counter("rx_icrc_encapsulated");
		int64_t marked = counter("np_ecn_marked_roce_packets");

		add_rule("corrupt op=send nth=1 dir=%s", directions[i]);
		exchange(a, b, 2 * MTU);
		assert_int_equal(counter("rx_icrc_encapsulated"), bad + 1);
		add_rule("ecn op=send count=3 dir=%s", directions[i]);
		exchange(a, b, 5 * MTU);
		assert_int_equal(counter("np_ecn_marked_roce_packets"), marked + 3);
	}
}

static void held_packets_go_on_release_and_on_removal(void **state)
{
	for (int is_removed = 0; is_removed < 2; is_removed++) {
		open_pair(WITHOUT_RETRIES);

		int rule = add_rule("hold op=ack");

		side_post(a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8));
		await_rule(rule, 1);
		assert_no_completion(a);
		if (is_removed)
			remove_rule(rule);
		else
			assert_fired(add_rule("release"), 1);
		side_expect(a, 1, IBV_WC_SUCCESS);
		exchange(a, b, 8);
	}
}

static void a_packet_can_release_another(void **state)
{
	open_pair(WITHOUT_RETRIES);

	int hold = add_rule("hold op=ack qp=%u", qpn(b));

	add_rule("release op=write qp=%u", qpn(b));
	side_post(a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8));
	await_rule(hold, 1);
	assert_no_completion(a);
	side_post(b, IBV_WR_RDMA_WRITE, 2, SPAN(0, 8));
	side_expect(a, 1, IBV_WC_SUCCESS);
	side_expect(b, 2, IBV_WC_SUCCESS);
}

static void every_byte_survives_all_of_them_at_once(void **state)
{
	open_pair(SETUP(setup.timeout = 11));
	add_rule("drop rate=2%%");
	add_rule("duplicate rate=2%% dir=both");
	add_rule("reorder rate=2%% dir=both");
	add_rule("corrupt rate=1%%");
	add_rule("delay rate=1%% for=200us");
	for (uint64_t round = 0; round < 8; round++) {
		exchange(a, b, 100 * MTU + 1);
		side_fill(b, 0, 50 * MTU, round);
		side_post(a, IBV_WR_RDMA_READ, 1, SPAN(0, 50 * MTU));
		side_expect(a, 1, IBV_WC_SUCCESS);
		side_expect_pattern(a, 0, 50 * MTU, round);
	}
	for (int rule = newest_rule - 4; rule <= newest_rule; rule++)
		assert_true(verbatim_rule_firings(rule) > 0);
}

static void add_there(struct side *side, void *text)
{
	*(int *)text = verbatim_add_rule("%s", (const char *)text);
}

static void count_there(struct side *side, void *rule)
{
	*(int *)rule = (int)verbatim_rule_firings(*(int *)rule);
}

/* The timeout is over an hour. The last packet of each message is the only one. */
static void random_loss_costs_no_timeouts(void **state)
{
	char rule[64] = "drop rate=20% dir=both";

	open_ends(SETUP(setup.timeout = 30), true);
	exchange(a, b, 8);
	side_run(b, add_there, rule, sizeof(rule));
	side_set_state(a, IBV_QPS_RESET);
	side_set_state(b, IBV_QPS_RESET);
	side_connect(a, b);

	int64_t probes = counter("roce_adp_retrans");

	for (int i = 0; i < 30; i++)
		exchange(a, b, 8);
	assert_true(counter("roce_adp_retrans") > probes);
}

static void write_many(unsigned count, uint32_t length)
{
	for (unsigned i = 0; i < count; i++)
		side_post(a, IBV_WR_RDMA_WRITE, i, SPAN(0, length));
	for (unsigned i = 0; i < count; i++)
		side_expect(a, i, IBV_WC_SUCCESS);
}

/* The target sleeps, which is when the initiator copies by itself if it can. */
static void the_rules_of_a_target_hold_for_direct_transfers(void **state)
{
	union {
		char text[64];
		int number;
	} rule = { "ecn dir=in op=write,read" };

	/* The initiator has no rules, so on the wire it would probe. */
	open_ends(SETUP(setup.timeout = 0, setup.retry_cnt = 0), true);
	for (int i = 0; i < 3; i++)
		write_many(1, 4 * MTU);
	side_run(b, add_there, &rule, sizeof(rule));

	int64_t direct = counter("direct_copies");

	write_many(3, 4 * MTU);
	side_post(a, IBV_WR_RDMA_READ, 1, SPAN(0, 4 * MTU));
	side_expect(a, 1, IBV_WC_SUCCESS);
	side_run(b, count_there, &rule, sizeof(rule));
	assert_int_equal(rule.number, 3 * 4 + 1);
	assert_int_equal(counter("direct_copies"), direct);
}

static void no_ack_is_coalesced(void **state)
{
	open_pair(WITHOUT_RETRIES);

	int sent = add_rule("ecn op=ack"), received = add_rule("ecn op=ack dir=in");

	write_many(50, 8);
	assert_fired(sent, 50);
	assert_fired(received, 50);
}

/* Between hosts, a peer that has no rules cannot know of ours. */
static void nor_by_a_peer_on_this_host(void **state)
{
	open_ends(WITHOUT_RETRIES, true);

	int rule = add_rule("ecn op=ack dir=in");

	write_many(50, 8);
	assert_in_range(verbatim_rule_firings(rule), getenv("VERBATIM_NET") ? 1 : 50, 50);
}

static void a_receiver_that_leaves_repeats_its_lost_ack(void **state)
{
	char rule[64] = "drop op=ack nth=1..2";

	open_ends(SETUP(setup.timeout = 16), true);
	side_run(b, add_there, rule, sizeof(rule));
	side_receive(b, .wr_id = 1, SPAN(0, 8));
	side_post(a, IBV_WR_SEND, 2, SPAN(0, 8));
	side_expect(b, 1, IBV_WC_SUCCESS);
	side_close(b);
	side_expect(a, 2, IBV_WC_SUCCESS);
	side_close(a);
	a = NULL;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rule_test(a_lost_request_is_sent_again),
		rule_test(a_lost_ack_brings_a_duplicate),
		rule_test(silence_ends_in_status_12),
		rule_test(datagrams_arrive_as_the_rule_says),
		rule_test(a_duplicate_is_executed_once),
		rule_test(delay_and_the_windows_last_their_time),
		rule_test(corruption_and_marks_are_counted_by_the_receiver),
		rule_test(held_packets_go_on_release_and_on_removal),
		rule_test(a_packet_can_release_another),
		rule_test(every_byte_survives_all_of_them_at_once),
		rule_test(the_rules_of_a_target_hold_for_direct_transfers),
		rule_test(random_loss_costs_no_timeouts),
		rule_test(no_ack_is_coalesced),
		rule_test(nor_by_a_peer_on_this_host),
		rule_test(a_receiver_that_leaves_repeats_its_lost_ack),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
