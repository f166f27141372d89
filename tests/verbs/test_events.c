/* Completion queues, their channels, and asynchronous events. */
#include "verbs/suite.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <time.h>

#define PING_PONGS 2000

static void get_event(struct side *side)
{
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(ibv_get_cq_event(side->channel, &cq, &context), 0);
	assert_ptr_equal(cq, side->cq);
	assert_ptr_equal(context, side);
}

static void arm(struct side *side, bool solicited_only)
{
	assert_int_equal(ibv_req_notify_cq(side->cq, solicited_only), 0);
}

static bool has_event(const struct side *side)
{
	return is_readable(side->channel->fd, 0);
}

static void arming_is_for_one_later_completion(void **state)
{
	struct pair p = pair_for(state, &default_setup);

	exchange(p.b, p.a, 8);
	arm(p.a, false);
	assert_false(has_event(p.a));
	exchange(p.b, p.a, 8);
	exchange(p.b, p.a, 8);
	assert_true(has_event(p.a));
	get_event(p.a);
	assert_false(has_event(p.a));
	ibv_ack_cq_events(p.a->cq, 1);

	for (int i = 0; i < 2; i++) {
		arm(p.a, false);
		exchange(p.a, p.b, 8);
	}
	get_event(p.a);
	assert_true(has_event(p.a));
	get_event(p.a);
	assert_false(has_event(p.a));
	ibv_ack_cq_events(p.a->cq, 2);
	pair_close(p);
}

static void solicited_means_a_marked_receive_or_an_error(void **state)
{
	struct pair p = pair_for(state, &default_setup);

	arm(p.a, true);
	exchange(p.b, p.a, 8);
	exchange(p.a, p.b, 8);
	assert_false(has_event(p.a));
	side_receive(p.a, .wr_id = 1);
	side_post(p.b, IBV_WR_SEND, 2, IBV_SEND_SOLICITED);
	get_event(p.a);

	arm(p.a, true);
	side_post(p.a, IBV_WR_SEND, 3, SPAN(0, 8), .lkey = 0xdeadbeef);
	get_event(p.a);
	ibv_ack_cq_events(p.a->cq, 2);
	pair_close(p);
}

/* The loop that every event-driven program has: an event that is lost hangs it. */
static struct ibv_wc sleep_for_completion(struct side *side, bool in_poll)
{
	struct ibv_wc wc;

	while (!side_poll(side, &wc)) {
		if (in_poll)
			assert_true(
				is_readable(side->channel->fd, FIXTURE_PATIENCE_SECONDS * 1000));
		get_event(side);
		ibv_ack_cq_events(side->cq, 1);
		arm(side, false);
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	return wc;
}

static void answer_pings(struct side *side, void *in_poll)
{
	arm(side, false);
	for (uint32_t i = 0; i < PING_PONGS; i++) {
		struct ibv_wc wc;

		while ((wc = sleep_for_completion(side, *(bool *)in_poll)).opcode != IBV_WC_RECV)
			continue;
		assert_int_equal(wc.imm_data, i);
		side_receive(side, .wr_id = i);
		side_post(side, IBV_WR_SEND_WITH_IMM, .immediate = i + !side->pid);
	}
}

static void no_wakeup_is_lost(void **state)
{
	for (int round = 0; round < 2; round++) {
		struct pair p = pair_open(&default_setup, true);
		bool in_poll = round;

		side_receive(p.a, .wr_id = 0);
		side_receive(p.b, .wr_id = 0);
		side_start(p.b, answer_pings, &in_poll, sizeof(in_poll));
		side_post(p.a, IBV_WR_SEND_WITH_IMM, .immediate = 0);
		answer_pings(p.a, &in_poll);
		side_finish(p.b, NULL, 0);
		pair_close(p);
	}
}

static void ignore_signal(int number)
{
}

static void waiting_behaves_as_read_does(void **state)
{
	struct side *side = side_open(&default_setup);
	struct itimerval every = { { 0, 5000 }, { 0, 5000 } };
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore_signal }, NULL);
	setitimer(ITIMER_REAL, &every, NULL);
	assert_true(ibv_get_cq_event(side->channel, &cq, &context) == -1 && errno == EINTR);
	assert_true(ibv_get_async_event(side->context, &event) == -1 && errno == EINTR);
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);

	fcntl(side->channel->fd, F_SETFL, O_NONBLOCK);
	fcntl(side->context->async_fd, F_SETFL, O_NONBLOCK);
	capture_begin();
	bool both_would_block = ibv_get_cq_event(side->channel, &cq, &context) == -1 &&
				errno == EAGAIN &&
				ibv_get_async_event(side->context, &event) == -1 && errno == EAGAIN;
	assert_string_equal(capture_end(), "");
	assert_true(both_would_block);
	side_close(side);
}

static void *wait_for_cq_event(void *side)
{
	get_event(side);
	return NULL;
}

static void a_waiting_thread_can_be_cancelled(void **state)
{
	struct pair p = pair_open(&default_setup, false);
	pthread_t thread;
	void *result;

	for (int i = 0; i < 50; i++) {
		assert_int_equal(pthread_create(&thread, NULL, wait_for_cq_event, p.a), 0);
		usleep(i * 10);
		pthread_cancel(thread);
		pthread_join(thread, &result);
		assert_ptr_equal(result, PTHREAD_CANCELED);
	}
	arm(p.a, false);
	exchange(p.a, p.b, 8);
	get_event(p.a);
	ibv_ack_cq_events(p.a->cq, 1);
	pair_close(p);
}

struct destroyer {
	pthread_t thread;
	struct side *side;
	atomic_bool is_done;
};

static void *destroy_qp_and_cq(void *argument)
{
	struct destroyer *destroyer = argument;
	struct side *side = destroyer->side;

	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	assert_int_equal(ibv_destroy_cq(side->cq), 0);
	destroyer->is_done = true;
	return NULL;
}

static void destroy_waits_for_acknowledgements_and_says_so(void **state)
{
	struct pair p = pair_open(&default_setup, false);
	struct destroyer destroyer = { .side = p.b };
	struct ibv_async_event event;
	struct ibv_wc wc;

	arm(p.b, false);
	exchange(p.a, p.b, 8);
	get_event(p.b);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8), .rkey = 0xdeadbeef);
	assert_int_equal(ibv_get_async_event(p.b->context, &event), 0);
	assert_refused(ibv_destroy_cq(p.b->cq) == EBUSY, EBUSY, "still uses it");

	capture_begin();
	pthread_create(&destroyer.thread, NULL, destroy_qp_and_cq, &destroyer);
	bool qp_waited = capture_wait_for("ibv_destroy_qp(QP ");
	ibv_ack_async_event(&event);
	bool cq_waited = capture_wait_for("ibv_destroy_cq(CQ ");
	assert_contains(capture_end(), "waiting until the program acknowledges 1 more");
	assert_true(qp_waited && cq_waited && !destroyer.is_done);

	/* Who holds an event may still use the CQ. */
	assert_int_equal(ibv_poll_cq(p.b->cq, 1, &wc), 0);
	ibv_ack_cq_events(p.b->cq, 1);
	pthread_join(destroyer.thread, NULL);
	p.b->qp = NULL;
	p.b->cq = NULL;
	pair_close(p);
}

static void destroy_drops_the_events_that_were_not_fetched(void **state)
{
	struct pair p = pair_open(&default_setup, false);

	arm(p.b, false);
	exchange(p.a, p.b, 8);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8), .rkey = 0xdeadbeef);
	assert_true(is_readable(p.b->context->async_fd, FIXTURE_PATIENCE_SECONDS * 1000));
	assert_true(has_event(p.b));
	destroy_qp_and_cq(&(struct destroyer){ .side = p.b });
	assert_false(is_readable(p.b->context->async_fd, 0));
	assert_false(has_event(p.b));
	p.b->qp = NULL;
	p.b->cq = NULL;
	pair_close(p);
}

static void *wait_for_async_event(void *context)
{
	struct ibv_async_event event;

	return ibv_get_async_event(context, &event) == -1 ? NULL : "an event";
}

static bool is_asleep(pthread_t thread)
{
	struct timespec before, after;
	clockid_t clock;

	pthread_getcpuclockid(thread, &clock);
	clock_gettime(clock, &before);
	usleep(50 * 1000);
	clock_gettime(clock, &after);
	return before.tv_nsec && before.tv_nsec == after.tv_nsec;
}

static void a_device_may_be_closed_under_its_event_thread(void **state)
{
	struct ibv_context *context = open_device(0);
	pthread_t thread;
	void *result;

	pthread_create(&thread, NULL, wait_for_async_event, context);
	while (!is_asleep(thread))
		continue;
	assert_int_equal(ibv_close_device(context), 0);
	usleep(10 * 1000); /* for it to crash in, if it is going to */
	pthread_cancel(thread);
	pthread_join(thread, &result);
	assert_true(!result || result == PTHREAD_CANCELED);
}

static void an_overrun_fails_the_cq_and_its_qp(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_async_event event;

	assert_int_equal(ibv_resize_cq(p.a->cq, 3), 0);
	for (int i = 0; i <= p.a->cq->cqe; i++)
		side_post(p.a, IBV_WR_RDMA_WRITE, i);
	event = side_wait_event(p.a);
	assert_int_equal(event.event_type, IBV_EVENT_CQ_ERR);
	assert_ptr_equal(event.element.cq, p.a->cq);
	event = side_wait_event(p.a);
	assert_int_equal(event.event_type, IBV_EVENT_QP_FATAL);
	assert_ptr_equal(event.element.qp, p.a->qp);
	assert_int_equal(side_state(p.a), IBV_QPS_ERR);
	pair_close(p);
}

static void resizing_keeps_the_completions(void **state)
{
	struct side *side = side_open(&default_setup);

	for (int i = 0; i < 10; i++)
		side_receive(side, .wr_id = i);
	side_set_state(side, IBV_QPS_ERR);
	assert_refused(ibv_resize_cq(side->cq, 9) == EINVAL, EINVAL, "10 completions");
	assert_int_equal(ibv_resize_cq(side->cq, 5000), 0);
	assert_true(side->cq->cqe >= 5000);
	for (int i = 0; i < 10; i++)
		side_expect(side, i, IBV_WC_WR_FLUSH_ERR);
	side_close(side);
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(context, &values), 0);
	return values.raw_clock.tv_sec * SECOND + values.raw_clock.tv_nsec;
}

static void completions_carry_the_time_they_were_written(void **state)
{
	struct side *side = side_open(&default_setup);
	struct ibv_cq_ex *cq = ibv_create_cq_ex(
		side->context, &(struct ibv_cq_init_attr_ex){
				       .cqe = 4,
				       .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
						   IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK });
	struct ibv_qp_init_attr attr = { .send_cq = ibv_cq_ex_to_cq(cq),
					 .recv_cq = ibv_cq_ex_to_cq(cq),
					 .cap = default_setup.cap,
					 .qp_type = IBV_QPT_RC };
	time_t started = time(NULL);
	uint64_t times[3];

	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	side->qp = ibv_create_qp(side->pd, &attr);
	side_connect_to(side, &side->self);
	side_set_state(side, IBV_QPS_ERR);
	for (int i = 0; i < 3; i++) {
		times[i] = device_clock(side->context);
		if (i < 2)
			side_receive(side, .wr_id = i);
	}
	assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), 0);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(cq->wr_id, i);
		assert_in_range(ibv_wc_read_completion_ts(cq), times[i], times[i + 1]);
		assert_in_range(ibv_wc_read_completion_wallclock_ns(cq) / SECOND, started - 1,
				time(NULL) + 1);
		assert_int_equal(ibv_next_poll(cq), i ? ENOENT : 0);
	}
	ibv_end_poll(cq);
	side_close(side);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		both_ways(arming_is_for_one_later_completion),
		both_ways(solicited_means_a_marked_receive_or_an_error),
		cmocka_unit_test(no_wakeup_is_lost),
		cmocka_unit_test(waiting_behaves_as_read_does),
		cmocka_unit_test(a_waiting_thread_can_be_cancelled),
		cmocka_unit_test(destroy_waits_for_acknowledgements_and_says_so),
		cmocka_unit_test(destroy_drops_the_events_that_were_not_fetched),
		cmocka_unit_test(a_device_may_be_closed_under_its_event_thread),
		both_ways(an_overrun_fails_the_cq_and_its_qp),
		cmocka_unit_test(resizing_keeps_the_completions),
		cmocka_unit_test(completions_carry_the_time_they_were_written),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
