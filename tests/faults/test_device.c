/* Faults of the device: its memory accesses, queues, port, and its end. */
#include "faults/rules.h"

#define KIB 1024

static void rnr_refuses_a_receive_that_is_there(void **state)
{
	open_pair(WITHOUT_RETRIES);

	int64_t naks = counter("rnr_nak_retry_err");
	int rule = add_rule("rnr count=3"), nak = add_rule("ecn op=nak");

	exchange(a, b, 8);
	assert_fired(rule, 3);
	assert_fired(nak, 3);
	assert_int_equal(counter("rnr_nak_retry_err"), naks + 3);

	open_pair(SETUP(setup.rnr_retry = 1));
	add_rule("rnr");
	side_receive(b, .wr_id = 1, SPAN(0, 8));
	side_post(a, IBV_WR_SEND, 2, SPAN(0, 8));
	side_expect(a, 2, IBV_WC_RNR_RETRY_EXC_ERR);
}

static void stalls_last_their_time(void **state)
{
	static const char *const rules[] = { "page-stall op=recv offset=12KiB",
					     "page-stall op=send", "completion-delay op=send",
					     "completion-delay op=recv" };

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		open_pair(WITHOUT_RETRIES);

		int rule = add_rule("%s for=20ms", rules[i]);
		uint64_t start = now();

		exchange(a, b, 24 * KIB);
		assert_true(now() - start >= 20 * MILLISECOND);
		assert_fired(rule, 1);
	}
}

static void a_memory_error_leaves_what_came_before(void **state)
{
	static const uint8_t untouched[12 * KIB];
	struct verbatim_explanation explanation;

	open_pair(&default_setup);
	add_rule("memory-error op=recv offset=12KiB");
	side_fill(a, 0, 24 * KIB, 1);
	side_receive(b, .wr_id = 1, SPAN(0, 24 * KIB));
	side_post(a, IBV_WR_SEND, 2, SPAN(0, 24 * KIB));
	side_expect(a, 2, IBV_WC_REM_OP_ERR);
	assert_int_not_equal(side_wait(b).status, IBV_WC_SUCCESS);
	side_expect_pattern(b, 0, 12 * KIB, 1);
	assert_memory_equal(side_get(b, 12 * KIB, 12 * KIB), untouched, sizeof(untouched));
	assert_int_equal(verbatim_explain(b->qp, &explanation), 0);
	assert_int_equal(explanation.bytes_landed, 12 * KIB);
}

static void the_earlier_of_two_offsets_comes_first(void **state)
{
	open_pair(&default_setup);

	int error = add_rule("memory-error op=send offset=8k");
	int stall = add_rule("page-stall op=send offset=4k");

	side_receive(b, .wr_id = 1, SPAN(0, 24 * KIB));
	side_post(a, IBV_WR_SEND, 2, SPAN(0, 24 * KIB));
	assert_int_not_equal(side_wait(a).status, IBV_WC_SUCCESS);
	assert_fired(stall, 1);
	assert_fired(error, 1);
}

static void expect_event(struct side *side, enum ibv_event_type type)
{
	assert_int_equal(side_wait_event(side).event_type, type);
}

static void qp_error_strikes_at_once(void **state)
{
	open_pair(&default_setup);
	side_receive(b, .wr_id = 1, SPAN(0, 8));
	assert_fired(add_rule("qp-error qp=%u", qpn(b)), 1);
	assert_int_equal(side_state(b), IBV_QPS_ERR);
	assert_int_equal(side_state(a), IBV_QPS_RTS);
	expect_event(b, IBV_EVENT_QP_FATAL);
	side_expect(b, 1, IBV_WC_WR_FLUSH_ERR);
}

static void or_at_a_packet(void **state)
{
	open_pair(WITHOUT_RETRIES);

	int rule = add_rule("qp-error op=send nth=3");

	exchange(a, b, 8);
	exchange(a, b, 8);
	side_post(a, IBV_WR_SEND, 3, SPAN(0, 8));
	side_expect(a, 3, IBV_WC_WR_FLUSH_ERR);
	expect_event(a, IBV_EVENT_QP_FATAL);
	assert_fired(rule, 1);
}

static void or_at_a_time(void **state)
{
	open_pair(&default_setup);

	uint64_t start = now();
	int rule = add_rule("qp-error after=20ms");

	expect_event(a, IBV_EVENT_QP_FATAL);
	expect_event(b, IBV_EVENT_QP_FATAL);
	assert_true(now() - start >= 20 * MILLISECOND);
	assert_fired(rule, 2);
}

static void or_when_there_is_a_qp(void **state)
{
	struct ibv_context *context = open_device(0);
	int rule = add_rule("qp-error");
	struct pair pair = pair_open(&default_setup, false);

	a = pair.a;
	b = pair.b;
	side_post(a, IBV_WR_SEND, 1, SPAN(0, 8));
	side_expect(a, 1, IBV_WC_WR_FLUSH_ERR);
	assert_fired(rule, 1);
	ibv_close_device(context);
}

static void queues_fail_with_their_qps(void **state)
{
	open_pair(&default_setup);
	add_rule("cq-error qp=%u", qpn(a));
	expect_event(a, IBV_EVENT_CQ_ERR);
	expect_event(a, IBV_EVENT_QP_FATAL);
	assert_int_equal(side_state(b), IBV_QPS_RTS);

	open_pair(SETUP(setup.has_srq = true));
	add_rule("srq-error op=send dir=in");
	side_receive(b, .wr_id = 1, SPAN(0, 8));
	side_post(a, IBV_WR_SEND, 2, SPAN(0, 8));
	expect_event(b, IBV_EVENT_SRQ_ERR);
	expect_event(b, IBV_EVENT_QP_FATAL);
	assert_int_equal(side_state(b), IBV_QPS_ERR);
}

static void query_state(struct side *side, void *state)
{
	struct ibv_port_attr attr;

	assert_int_equal(ibv_query_port(side->context, 1, &attr), 0);
	*(enum ibv_port_state *)state = attr.state;
}

static enum ibv_port_state port_state(struct side *side)
{
	enum ibv_port_state state;

	side_run(side, query_state, &state, sizeof(state));
	return state;
}

static void a_port_that_is_down_carries_nothing(void **state)
{
	open_pair(SETUP(setup.timeout = 8));

	int first = add_rule("port-down"), second = add_rule("port-down port=1 dev=0");

	expect_event(a, IBV_EVENT_PORT_ERR);
	side_post(a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8));
	side_expect(a, 1, IBV_WC_RETRY_EXC_ERR);
	remove_rule(first);
	assert_int_equal(port_state(a), IBV_PORT_DOWN);
	remove_rule(second);
	expect_event(a, IBV_EVENT_PORT_ACTIVE);
	assert_int_equal(port_state(a), IBV_PORT_ACTIVE);
}

static void the_port_is_down_for_one_process_and_one_rule(void **state)
{
	int rule = add_rule("port-down");
	struct side *here = side_open(&default_setup), *child = side_fork(&default_setup);

	assert_int_equal(port_state(here), IBV_PORT_DOWN);
	assert_int_equal(port_state(child), IBV_PORT_ACTIVE);
	assert_fired(rule, 1);
	pair_close((struct pair){ here, child });
	remove_rule(rule);
	open_pair(&default_setup);
	assert_int_equal(port_state(a), IBV_PORT_ACTIVE);
}

static void a_connection_outlives_a_short_flap(void **state)
{
	open_pair(&default_setup);
	add_rule("port-down op=send nth=2 for=10ms");
	exchange(a, b, 4 * MTU);
	expect_event(a, IBV_EVENT_PORT_ERR);
	expect_event(a, IBV_EVENT_PORT_ACTIVE);
}

static void gid_change_is_an_event(void **state)
{
	open_pair(&default_setup);
	add_rule("gid-change");
	expect_event(a, IBV_EVENT_GID_CHANGE);
	expect_event(b, IBV_EVENT_GID_CHANGE);
	exchange(a, b, 8);
}

static int query_gid(void)
{
	struct ibv_gid_entry entry;

	return ibv_query_gid_ex(a->context, 1, a->setup.gid_index, &entry, 0);
}

static void gids_stay_away_for_their_time(void **state)
{
	struct ibv_ah_attr vector = { .is_global = true, .port_num = 1 };

	open_pair(&default_setup);
	vector.grh.dgid = a->peer.gid;

	int rule = add_rule("gid-change for=1h");

	expect_event(a, IBV_EVENT_GID_CHANGE);
	assert_int_equal(query_gid(), ENODATA);
	assert_refused(!ibv_create_ah(a->pd, &vector), EINVAL, "empty entry");
	exchange(a, b, 8);
	remove_rule(rule);
	expect_event(a, IBV_EVENT_GID_CHANGE);
	assert_int_equal(query_gid(), 0);

	add_rule("gid-change for=1ms");
	expect_event(a, IBV_EVENT_GID_CHANGE);
	expect_event(a, IBV_EVENT_GID_CHANGE);
	assert_int_equal(query_gid(), 0);
}

/* The last test: there is no way back. */
static void a_dead_device_can_only_be_cleaned_up(void **state)
{
	open_pair(&default_setup);
	side_receive(a, .wr_id = 1, SPAN(0, 8));
	remove_rule(add_rule("device-fatal"));
	expect_event(a, IBV_EVENT_DEVICE_FATAL);
	side_expect(a, 1, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(port_state(a), IBV_PORT_DOWN);
	assert_refused(!ibv_alloc_pd(a->context), EIO, "fatal error");
	assert_refused(!ibv_reg_mr(a->pd, a->buffer, 8, 0), EIO, "fatal error");
}

static void an_srq_that_was_too_busy_to_destroy_keeps_its_events(void **state)
{
	open_ends(SETUP(setup.type = IBV_QPT_XRC_SEND), false);

	int rule = add_rule("completion-delay op=recv for=60s");

	side_receive(a, .wr_id = 1);
	side_receive(a, .wr_id = 2);
	side_post(b, IBV_WR_SEND, 1);
	await_rule(rule, 1);
	assert_refused(ibv_destroy_srq(a->srq) == EBUSY, EBUSY, "still receive");
	remove_rule(rule);
	assert_int_equal(
		ibv_modify_srq(a->srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT), 0);
	side_post(b, IBV_WR_SEND, 2);
	assert_int_equal(side_wait_event(a).event_type, IBV_EVENT_COMM_EST);
	assert_int_equal(side_wait_event(a).event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rule_test(rnr_refuses_a_receive_that_is_there),
		rule_test(stalls_last_their_time),
		rule_test(a_memory_error_leaves_what_came_before),
		rule_test(the_earlier_of_two_offsets_comes_first),
		rule_test(qp_error_strikes_at_once),
		rule_test(or_at_a_packet),
		rule_test(or_at_a_time),
		rule_test(or_when_there_is_a_qp),
		rule_test(queues_fail_with_their_qps),
		rule_test(an_srq_that_was_too_busy_to_destroy_keeps_its_events),
		rule_test(a_port_that_is_down_carries_nothing),
		rule_test(the_port_is_down_for_one_process_and_one_rule),
		rule_test(a_connection_outlives_a_short_flap),
		rule_test(gid_change_is_an_event),
		rule_test(gids_stay_away_for_their_time),
		rule_test(a_dead_device_can_only_be_cleaned_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
