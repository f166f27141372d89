/* Error completions: the status, the event and the state on each side, and the explanation. */
#include "verbs/suite.h"

#define NO_EVENT (-1)
#define NO_RECEIVE (-1)
#define BAD_KEY 0xdeadbeef

static const struct failure {
	const char *name;
	struct work request, receive;
	unsigned mr_lacks, qp_lacks; /* at the responder */
	enum ibv_wc_status status;
	uint32_t vendor_err;	   /* a ConnectX's, where that is well known */
	int receive_status, event; /* what the responder sees; if neither, it stays healthy */
} failures[] = {
	{ "bad lkey",
	  { IBV_WR_SEND, SPAN(0, 8), .lkey = BAD_KEY },
	  .status = IBV_WC_LOC_PROT_ERR,
	  .receive_status = NO_RECEIVE,
	  NO_EVENT },
	{ "local range",
	  { IBV_WR_RDMA_WRITE, SPAN((1 << 20) - 4, 8) },
	  .status = IBV_WC_LOC_PROT_ERR,
	  .receive_status = NO_RECEIVE,
	  NO_EVENT },
	{ "bad lkey for a READ",
	  { IBV_WR_RDMA_READ, SPAN(0, 8), .lkey = BAD_KEY },
	  .status = IBV_WC_LOC_PROT_ERR,
	  .receive_status = NO_RECEIVE,
	  NO_EVENT },
	{ "bad rkey",
	  { IBV_WR_RDMA_WRITE, SPAN(0, 8), .rkey = BAD_KEY },
	  .status = IBV_WC_REM_ACCESS_ERR,
	  0x88,
	  NO_RECEIVE,
	  IBV_EVENT_QP_ACCESS_ERR },
	{ "remote range",
	  { IBV_WR_RDMA_WRITE, SPAN(0, 65536), .remote_offset = (1 << 20) - 65535 },
	  .status = IBV_WC_REM_ACCESS_ERR,
	  0x88,
	  NO_RECEIVE,
	  IBV_EVENT_QP_ACCESS_ERR },
	{ "MR without READ",
	  { IBV_WR_RDMA_READ, SPAN(0, 8) },
	  .mr_lacks = IBV_ACCESS_REMOTE_READ,
	  .status = IBV_WC_REM_ACCESS_ERR,
	  0x88,
	  NO_RECEIVE,
	  IBV_EVENT_QP_ACCESS_ERR },
	{ "MR without atomics",
	  { IBV_WR_ATOMIC_FETCH_AND_ADD, SPAN(0, 8), .compare_add = 1 },
	  .mr_lacks = IBV_ACCESS_REMOTE_ATOMIC,
	  .status = IBV_WC_REM_ACCESS_ERR,
	  0x88,
	  NO_RECEIVE,
	  IBV_EVENT_QP_ACCESS_ERR },
	{ "QP without atomics",
	  { IBV_WR_ATOMIC_FETCH_AND_ADD, SPAN(0, 8), .compare_add = 1 },
	  .qp_lacks = IBV_ACCESS_REMOTE_ATOMIC,
	  IBV_WC_REM_INV_REQ_ERR,
	  0x8a,
	  NO_RECEIVE,
	  IBV_EVENT_QP_REQ_ERR },
	{ "QP without WRITE",
	  { IBV_WR_RDMA_WRITE, SPAN(0, 8) },
	  .qp_lacks = IBV_ACCESS_REMOTE_WRITE,
	  IBV_WC_REM_INV_REQ_ERR,
	  0x8a,
	  NO_RECEIVE,
	  IBV_EVENT_QP_REQ_ERR },
	{ "misaligned atomic",
	  { IBV_WR_ATOMIC_FETCH_AND_ADD, SPAN(0, 8), .remote_offset = 4, .compare_add = 1 },
	  .status = IBV_WC_REM_INV_REQ_ERR,
	  0x8a,
	  NO_RECEIVE,
	  IBV_EVENT_QP_REQ_ERR },
	{ "short receive",
	  { IBV_WR_SEND, SPAN(0, 9) },
	  { SPAN(0, 8) },
	  .status = IBV_WC_REM_INV_REQ_ERR,
	  0x8a,
	  IBV_WC_LOC_LEN_ERR,
	  NO_EVENT },
	{ "bad lkey in the receive",
	  { IBV_WR_SEND, SPAN(0, 8) },
	  { SPAN(0, 8), .lkey = BAD_KEY },
	  .status = IBV_WC_REM_OP_ERR,
	  0x89,
	  IBV_WC_LOC_PROT_ERR,
	  NO_EVENT },
};

static void expect_untouched(struct side *side)
{
	const uint8_t *bytes = side_get(side, 0, side->setup.buffer_size);

	assert_true(!bytes[0] && !memcmp(bytes, bytes + 1, side->setup.buffer_size - 1));
}

static void check_failure(const struct failure *failure, bool in_two_processes)
{
	const struct setup *responder =
		SETUP(setup.mr_access &= ~failure->mr_lacks, setup.qp_access &= ~failure->qp_lacks);
	struct side *b = in_two_processes ? side_fork(responder) : side_open(responder);
	struct side *a = side_open(&default_setup);
	bool responder_fails = failure->receive_status != NO_RECEIVE || failure->event != NO_EVENT;
	struct ibv_wc wc;

	side_connect(a, b);
	side_fill(a, 0, a->setup.buffer_size, 1);
	if (failure->receive_status != NO_RECEIVE)
		assert_int_equal(side_try_receive(b, failure->receive), 0);
	side_post(a, IBV_WR_RDMA_READ, 1);
	assert_int_equal(side_try_post(a, failure->request), 0);
	side_post(a, IBV_WR_RDMA_WRITE, 2, .is_unsignalled = true);

	side_expect(a, 1, IBV_WC_SUCCESS);
	wc = side_expect(a, 0, failure->status);
	assert_int_equal(wc.qp_num, a->self.qpn);
	if (failure->vendor_err)
		assert_int_equal(wc.vendor_err, failure->vendor_err);
	side_expect(a, 2, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(side_state(a), IBV_QPS_ERR);

	if (failure->receive_status != NO_RECEIVE)
		side_expect(b, 0, failure->receive_status);
	if (failure->event != NO_EVENT)
		assert_int_equal(side_wait_event(b).event_type, failure->event);
	assert_int_equal(side_state(b), responder_fails ? IBV_QPS_ERR : IBV_QPS_RTS);
	expect_untouched(b);
	pair_close((struct pair){ a, b });
}

static void each_failure_has_its_status_on_both_sides(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(failures); i++) {
		print_message("%s\n", failures[i].name);
		check_failure(&failures[i], *state);
	}
}

static void the_first_error_of_a_qp_is_explained_once(void **state)
{
	struct pair p = pair_open(&default_setup, false);
	const char *text;

	capture_begin();
	side_post(p.a, IBV_WR_SEND, 1, SPAN(0, 8), .lkey = 0xbadbad);
	side_post(p.a, IBV_WR_SEND, 2);
	side_wait(p.a);
	side_wait(p.a);
	text = capture_end();
	assert_contains(text, "0xbadbad");
	assert_null(strstr(text + 1, "verbatim: "));
	pair_close(p);
}

static void a_missing_receive_fails_at_once_without_rnr_retries(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.rnr_retry = 0));

	side_post(p.a, IBV_WR_SEND, 1);
	assert_int_equal(side_expect(p.a, 1, IBV_WC_RNR_RETRY_EXC_ERR).vendor_err, 0x87);
	assert_int_equal(side_state(p.a), IBV_QPS_ERR);
	assert_int_equal(side_state(p.b), IBV_QPS_RTS);
	pair_close(p);
}

static void seven_rnr_retries_are_for_ever(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.min_rnr_timer = 1));

	side_fill(p.a, 0, 5000, 1);
	assert_int_equal(ibv_req_notify_cq(p.a->cq, 0), 0);
	side_post(p.a, IBV_WR_SEND, 1, SPAN(0, 5000));
	assert_false(is_readable(p.a->channel->fd, 100));
	side_receive(p.b, .wr_id = 2, SPAN(0, 5000));
	side_receive(p.b, .wr_id = 3, SPAN(0, 5000));
	side_expect(p.a, 1, IBV_WC_SUCCESS);
	side_expect(p.b, 2, IBV_WC_SUCCESS);
	side_expect_pattern(p.b, 0, 5000, 1);
	assert_no_completion(p.b);
	pair_close(p);
}

static const struct setup *impatient(void)
{
	static struct setup setup;

	setup = default_setup;
	setup.timeout = 10;
	setup.retry_cnt = 2;
	return &setup;
}

static void expect_retries_to_run_out(struct pair p, const char *cause)
{
	capture_begin();
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8));
	side_post(p.a, IBV_WR_RDMA_WRITE, 2, SPAN(0, 8));
	assert_int_equal(side_expect(p.a, 1, IBV_WC_RETRY_EXC_ERR).vendor_err, 0x81);
	side_expect(p.a, 2, IBV_WC_WR_FLUSH_ERR);
	assert_contains(capture_end(), cause);
	pair_close(p);
}

static void an_unreachable_gid_gives_status_12(void **state)
{
	struct pair p = pair_for(state, impatient());
	struct endpoint elsewhere = p.b->self;

	/* 2001:db8::1 is for documentation, and so is nobody's. */
	elsewhere.gid = (union ibv_gid){ .raw = { 0x20, 0x01, 0x0d, 0xb8, [15] = 1 } };
	side_set_state(p.a, IBV_QPS_RESET);
	side_connect_to(p.a, &elsewhere);
	expect_retries_to_run_out(p, "GID 2001:db8::1 is not on this host");
}

static void destroy_qp(struct side *side, void *unused)
{
	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	side->qp = NULL;
}

static void a_stale_qp_number_gives_status_12(void **state)
{
	struct pair p = pair_for(state, impatient());

	exchange(p.a, p.b, 8);
	side_run(p.b, destroy_qp, NULL, 0);
	expect_retries_to_run_out(p, "does not exist");
}

static void a_peer_in_error_gives_status_12(void **state)
{
	struct pair p = pair_for(state, impatient());

	exchange(p.a, p.b, 8);
	side_set_state(p.b, IBV_QPS_ERR);
	expect_retries_to_run_out(p, "is in ERR");
}

static void status_12_says_what_is_wrong_with_a_connection(void **state)
{
	static const struct {
		uint32_t qpn_error, psn_error;
		const char *cause;
	} mistakes[] = {
		{ 100, 0, "not to this one" },
		{ 0, 100, "expects PSN" },
		{ 0, -100, "expects PSN" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
		struct pair p = pair_for(state, impatient());
		struct endpoint mistaken = p.a->self;

		mistaken.qpn ^= mistakes[i].qpn_error;
		mistaken.receiving_qpn = mistaken.qpn;
		mistaken.psn += mistakes[i].psn_error;
		side_set_state(p.b, IBV_QPS_RESET);
		side_connect_to(p.b, &mistaken);
		expect_retries_to_run_out(p, mistakes[i].cause);
	}
}

static void a_killed_peer_gives_status_12(void **state)
{
	struct pair p = pair_open(impatient(), true);

	exchange(p.a, p.b, 8);
	side_kill(p.b);
	expect_retries_to_run_out(p, "has exited or been killed");
}

static void an_unreliable_qp_stops_only_its_send_queue(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UC, IBV_QPT_UD };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct pair p = pair_for(state, SETUP(setup.type = types[i]));

		side_post(p.a, IBV_WR_SEND, 1, SPAN(0, 8), .lkey = BAD_KEY);
		side_post(p.a, IBV_WR_SEND, 2);
		side_expect(p.a, 1, IBV_WC_LOC_PROT_ERR);
		side_expect(p.a, 2, IBV_WC_WR_FLUSH_ERR);
		assert_int_equal(side_state(p.a), IBV_QPS_SQE);
		exchange(p.b, p.a, 8);
		side_set_state(p.a, IBV_QPS_RTS);
		exchange(p.a, p.b, 8);
		pair_close(p);
	}
}

static void uc_drops_a_bad_write_and_carries_on(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.type = IBV_QPT_UC));

	side_fill(p.a, 0, 5000, 1);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 5000), .rkey = BAD_KEY);
	side_expect(p.a, 1, IBV_WC_SUCCESS);
	exchange(p.a, p.b, 0);
	expect_untouched(p.b);
	pair_close(p);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_first_error_of_a_qp_is_explained_once),
		both_ways(each_failure_has_its_status_on_both_sides),
		both_ways(a_missing_receive_fails_at_once_without_rnr_retries),
		both_ways(seven_rnr_retries_are_for_ever),
		both_ways(an_unreachable_gid_gives_status_12),
		both_ways(a_stale_qp_number_gives_status_12),
		both_ways(a_peer_in_error_gives_status_12),
		both_ways(status_12_says_what_is_wrong_with_a_connection),
		cmocka_unit_test(a_killed_peer_gives_status_12),
		both_ways(an_unreliable_qp_stops_only_its_send_queue),
		both_ways(uc_drops_a_bad_write_and_carries_on),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
