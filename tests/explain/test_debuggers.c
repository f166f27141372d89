/* Under --set break-on=error, with a signal handler and SIGSTOP in the place of a debugger. */
#include "verbs/suite.h"

#include <signal.h>
#include <verbatim/verbatim.h>

static _Atomic int traps;
static _Thread_local _Atomic int traps_in_this_thread;

static void count_trap(int signal)
{
	traps_in_this_thread++;
	traps++;
}

static void a_failure_traps_once_in_the_call_at_fault(void **state)
{
	struct pair p = pair_open(&default_setup, false);
	struct verbatim_explanation explanation;

	traps = traps_in_this_thread = 0;
	exchange(p.a, p.b, 8);
	assert_int_equal(traps, 0);
	side_post(p.a, IBV_WR_SEND, 1, SPAN(0, 8), .lkey = 0x42);
	assert_int_equal(traps, 1);
	assert_int_equal(traps_in_this_thread, 1);
	side_post(p.a, IBV_WR_SEND, 2);
	side_expect(p.a, 1, IBV_WC_LOC_PROT_ERR);
	side_expect(p.a, 2, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(traps, 1);
	assert_int_equal(verbatim_explain(p.a->qp, &explanation), 0);
	assert_contains(explanation.text, "(local protection error): lkey 0x42 names no region");
	pair_close(p);
}

/* That thread has every signal blocked. */
static void a_target_that_makes_no_call_traps_in_the_devices_thread(void **state)
{
	struct pair p = pair_open(&default_setup, true);

	traps = traps_in_this_thread = 0;
	side_post(p.b, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8), .rkey = 0x42);
	assert_int_equal(side_wait_event(p.a).event_type, IBV_EVENT_QP_ACCESS_ERR);
	assert_int_equal(traps, 1);
	assert_int_equal(traps_in_this_thread, 0);
	side_expect(p.b, 1, IBV_WC_REM_ACCESS_ERR);
	pair_close(p);
}

/* The answer is held until after the requester has run again, and found its timer long overdue. */
static void a_stopped_requester_spends_no_retry(void **state)
{
	const useconds_t timeout = (4096 << 17) / 1000;
	struct pair p = pair_open(SETUP(setup.timeout = 17, setup.retry_cnt = 0), true);
	int rule = verbatim_add_rule("hold op=ack");

	side_receive(p.a, SPAN(0, 8));
	side_post(p.b, IBV_WR_SEND, 1, SPAN(0, 8));
	side_stop(p.b);
	assert_int_equal(verbatim_await_rule(rule, 1, FIXTURE_PATIENCE_SECONDS * 1000), 0);
	usleep(timeout + timeout / 4);
	side_continue(p.b);
	/* Its sleep has stood still too, and this ends it. */
	side_post(p.a, IBV_WR_RDMA_WRITE, 2, SPAN(0, 8));
	side_expect(p.a, 0, IBV_WC_SUCCESS);
	side_expect(p.a, 2, IBV_WC_SUCCESS);
	assert_no_completion(p.b);
	assert_int_equal(verbatim_remove_rule(rule), 0);
	side_expect(p.b, 1, IBV_WC_SUCCESS);
	pair_close(p);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_failure_traps_once_in_the_call_at_fault),
		cmocka_unit_test(a_target_that_makes_no_call_traps_in_the_devices_thread),
		cmocka_unit_test(a_stopped_requester_spends_no_retry),
	};

	signal(SIGTRAP, count_trap);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
