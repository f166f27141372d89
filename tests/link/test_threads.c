/* Threads that poll separate CQs, and so come to run in branches of their own. */
#include "link/harness.h"
#include "udp/sick_socket.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WINDOW 12
#define SLOTS 32
#define SLOT_SIZE 16384
#define SENT(n) ((n) % SLOTS * SLOT_SIZE)
#define RECEIVED(n) (SLOTS * SLOT_SIZE + SENT(n))
/* A READ follows some of the SENDs, so that responses have an order to keep too. */
#define READ_ID UINT64_MAX
#define READ_EVERY 7

/* One end of an exchange of numbered messages, in which neither gets a window ahead. */
struct flow {
	struct side *side;
	bool waits_for_events;
	uint64_t sent, unfinished;
	_Atomic uint64_t received;
	_Atomic enum ibv_wc_status status;
	_Atomic bool is_corrupt;
};

struct crew {
	struct flow flows[2];
	pthread_t threads[2];
};

static struct crew crew;
static _Atomic bool should_stop;
static bool is_on_the_wire;

static uint32_t length_of(const struct side *side, uint64_t number)
{
	static const uint32_t lengths[] = { 8, 16, 64, 8, 1000, 8, 9000, 24 };
	uint32_t length = lengths[number % ARRAY_SIZE(lengths)];

	return side->setup.type == IBV_QPT_UD ? MIN(length, 1000) : length;
}

static void post_receive(struct side *side, uint64_t number)
{
	side_receive(side, .wr_id = number, SPAN(RECEIVED(number), SLOT_SIZE));
}

static void send_next(struct flow *flow)
{
	struct side *side = flow->side;
	uint64_t number = flow->sent++;
	uint32_t length = length_of(side, number);

	memcpy(side->buffer + SENT(number), &number, sizeof(number));
	memcpy(side->buffer + SENT(number) + length - sizeof(number), &number, sizeof(number));
	side_post(side, IBV_WR_SEND, number, SPAN(SENT(number), length));
	flow->unfinished++;
	if (side->setup.type == IBV_QPT_RC && number % READ_EVERY == 0) {
		side_post(side, IBV_WR_RDMA_READ, READ_ID, SPAN(SLOT_SIZE - 8, 8),
			  .remote_offset = 2 * SLOT_SIZE - 8);
		flow->unfinished++;
	}
}

static void take_message(struct flow *flow, const struct ibv_wc *wc)
{
	struct side *side = flow->side;
	uint64_t number = flow->received;
	size_t skipped = side->setup.type == IBV_QPT_UD ? GRH_BYTES : 0;
	const uint8_t *message = side->buffer + RECEIVED(number) + skipped;

	/* Datagrams have no sequence by which to restore their order, once they change flows. */
	if (skipped && is_on_the_wire)
		memcpy(&number, message, sizeof(number));

	uint32_t length = length_of(side, number);

	if (wc->wr_id != flow->received || number - flow->received + SLOTS > 2 * SLOTS ||
	    wc->byte_len != skipped + length || memcmp(message, &number, sizeof(number)) != 0 ||
	    memcmp(message + length - sizeof(number), &number, sizeof(number)) != 0)
		flow->is_corrupt = true;
	post_receive(side, flow->received + SLOTS);
	flow->received++;
}

/* False if the CQ was empty. */
static bool take_completion(struct flow *flow)
{
	struct ibv_wc wc;

	if (!side_poll(flow->side, &wc))
		return false;
	if (wc.status)
		flow->status = flow->status ?: wc.status;
	else if (wc.opcode & IBV_WC_RECV)
		take_message(flow, &wc);
	else
		flow->unfinished--;
	return true;
}

static void wait_for_event(struct flow *flow)
{
	struct ibv_cq *cq;
	void *context;

	ibv_req_notify_cq(flow->side->cq, 0);
	if (take_completion(flow) || ibv_get_cq_event(flow->side->channel, &cq, &context))
		return;
	ibv_ack_cq_events(cq, 1);
	flow->is_corrupt |= cq != flow->side->cq;
}

static bool may_send(const struct flow *flow)
{
	return !flow->status && flow->sent < flow->received + WINDOW && flow->unfinished < WINDOW;
}

static void step(struct flow *flow)
{
	if (may_send(flow))
		send_next(flow);
	else if (!take_completion(flow) && flow->waits_for_events)
		wait_for_event(flow);
}

static void *run_flow(void *flow)
{
	while (!should_stop)
		step(flow);
	return NULL;
}

static void begin_flow(struct flow *flow, struct side *side, const struct endpoint *peer)
{
	*flow = (struct flow){ side };
	side_connect_to(side, peer);
	for (uint64_t number = 0; number < SLOTS; number++)
		post_receive(side, number);
}

static void start_crew(void)
{
	should_stop = false;
	for (int i = 0; i < 2; i++)
		assert_int_equal(pthread_create(&crew.threads[i], NULL, run_flow, &crew.flows[i]),
				 0);
}

static void stop_crew(void)
{
	should_stop = true;
	for (int i = 0; i < 2; i++) {
		pthread_join(crew.threads[i], NULL);
		assert_false(crew.flows[i].is_corrupt);
	}
}

static void close_crew(void)
{
	stop_crew();
	for (int i = 0; i < 2; i++) {
		assert_int_equal(crew.flows[i].status, IBV_WC_SUCCESS);
		side_close(crew.flows[i].side);
	}
}

/* Anything out of order, which a retry would hide, is an error. */
static struct setup strict(enum ibv_qp_type type)
{
	struct setup setup = default_setup;

	setup.type = type;
	setup.retry_cnt = setup.rnr_retry = 0;
	return setup;
}

/* The two talk to each other, or else each to itself. */
static void open_crew(struct setup setup, bool is_crossed)
{
	struct side *sides[] = { side_open(&setup), side_open(&setup) };

	for (int i = 0; i < 2; i++)
		begin_flow(&crew.flows[i], sides[i], &sides[i ^ is_crossed]->self);
}

static unsigned count_lines(const char *path, const char *text)
{
	FILE *file = fopen(path, "re");
	unsigned count = 0;
	char line[512];

	assert_non_null(file);
	while (fgets(line, sizeof(line), file))
		count += strstr(line, text) != NULL;
	fclose(file);
	return count;
}

/* Without lanes there are two channels, or else one IPv4 socket that is not on port 4791. */
static bool has_lanes(pid_t pid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, is_on_the_wire ? "net/udp" : "maps");
	if (is_on_the_wire)
		return count_lines(path, "0200C0:") - count_lines(path, "0200C0:12B7") > 1;
	return count_lines(path, "verbatim channel") > 2;
}

static void await_messages(struct flow *flow, uint64_t count)
{
	/* As many as take about the same time. */
	uint64_t goal = flow->received + (is_on_the_wire ? count / 10 : count);

	wait_until(flow->received >= goal || flow->status);
	assert_int_equal(flow->status, IBV_WC_SUCCESS);
}

static void await_lanes(pid_t pid)
{
	until(has_lanes(pid))
		await_messages(&crew.flows[0], 20000);
	await_messages(&crew.flows[0], 20000);
}

/* A registration brings all branches back, and new threads make for new lanes. */
static void churn(void)
{
	struct side *side = crew.flows[0].side;

	for (int round = 0; round < 12; round++) {
		for (int i = 0; i < 2; i++)
			await_messages(&crew.flows[i], 10000);
		assert_int_equal(ibv_dereg_mr(ibv_reg_mr(side->pd, side->buffer, 8, 0)), 0);
		if (round % 4 == 3) {
			stop_crew();
			start_crew();
		}
	}
}

static _Atomic unsigned unhindered_stops, stops;

static void stop_until_the_other_has_moved(int signal)
{
	uint64_t goal = crew.flows[1].received + 2 * WINDOW, end = now() + 5 * MILLISECOND;

	while (crew.flows[1].received < goal && now() < end)
		continue;
	unhindered_stops = crew.flows[1].received >= goal ? unhindered_stops + 1 : 0;
	stops++;
}

static void stop_the_first_thread(void)
{
	unsigned before = stops;

	pthread_kill(crew.threads[0], SIGUSR1);
	wait_until(stops != before);
	await_messages(&crew.flows[0], 2000);
}

/* A busy thread is inside the device most of the time, so this cannot be luck. */
static void expect_no_shared_lock(void)
{
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = stop_until_the_other_has_moved },
		  NULL);
	unhindered_stops = 0;
	until(unhindered_stops >= 60)
		stop_the_first_thread();
}

static void a_thread_stopped_inside_the_device_holds_up_no_other(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct setup setup = strict(types[i]);

		setup.is_extended = setup.has_srq = types[i] == IBV_QPT_UC;
		open_crew(setup, false);
		start_crew();
		expect_no_shared_lock();
		close_crew();
	}
}

static void threads_that_wait_for_events_share_no_lock_either(void **state)
{
	open_crew(strict(IBV_QPT_RC), false);
	crew.flows[0].waits_for_events = crew.flows[1].waits_for_events = true;
	start_crew();
	/* There a thread that has been stopped in its spin sleeps for a while, and so rejoins. */
	if (is_on_the_wire)
		await_lanes(getpid());
	else
		expect_no_shared_lock();
	churn();
	close_crew();
}

static void messages_keep_their_order_while_branches_come_and_go(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		open_crew(strict(types[i]), true);
		start_crew();
		await_lanes(getpid());
		churn();
		close_crew();
	}
}

static void open_crew_afar(struct side *side, void *argument)
{
	struct endpoint *ends = argument, ours[] = { ends[0], ends[1] };
	struct side *sides[] = { side, side_open(&side->setup) };

	for (int i = 0; i < 2; i++) {
		begin_flow(&crew.flows[i], sides[i], &ours[i]);
		ends[i] = sides[i]->self;
	}
}

static void start_crew_afar(struct side *side, void *unused)
{
	start_crew();
}

static void check_crew_afar(struct side *side, void *unused)
{
	for (int i = 0; i < 2; i++)
		assert_false(crew.flows[i].is_corrupt || crew.flows[i].status);
}

/* Returns the child that has the other ends. */
static struct side *open_two_crews(struct setup setup)
{
	struct side *child = side_fork(&setup), *sides[] = { side_open(&setup), side_open(&setup) };
	struct endpoint ends[] = { sides[0]->self, sides[1]->self };

	side_run(child, open_crew_afar, ends, sizeof(ends));
	for (int i = 0; i < 2; i++)
		begin_flow(&crew.flows[i], sides[i], &ends[i]);
	return child;
}

static void run_both_flows(struct side *side, void *unused)
{
	for (unsigned turn = 0; !board->should_stop; turn++)
		step(&crew.flows[turn % 2]);
	check_crew_afar(side, NULL);
}

static void a_peer_with_one_thread_is_told_to_keep_our_lanes_apart(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UD };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct side *child = open_two_crews(strict(types[i]));

		board->should_stop = false;
		side_start(child, run_both_flows, NULL, 0);
		start_crew();
		await_lanes(child->pid);
		churn();
		board->should_stop = true;
		side_finish(child, NULL, 0);
		close_crew();
		side_kill(child);
		side_close(child);
	}
}

static void the_threads_of_two_processes_keep_the_order_and_notice_a_death(void **state)
{
	struct side *child = open_two_crews(strict(IBV_QPT_RC));
	struct side *sides[] = { crew.flows[0].side, crew.flows[1].side };

	side_run(child, start_crew_afar, NULL, 0);
	start_crew();
	await_lanes(getpid());
	churn();
	side_run(child, check_crew_afar, NULL, 0);

	/* Nothing is taken from now on, so each flow has a request that must fail. */
	side_stop(child);
	stop_crew();
	capture_begin();
	for (int i = 0; i < 2; i++)
		side_post(sides[i], IBV_WR_RDMA_WRITE_WITH_IMM);
	start_crew();
	side_kill(child);
	wait_until(crew.flows[0].status && crew.flows[1].status);
	stop_crew();
	assert_contains(capture_end(),
			is_on_the_wire ? "no answer from" : "has exited or been killed");
	for (int i = 0; i < 2; i++) {
		assert_int_equal(crew.flows[i].status, IBV_WC_RETRY_EXC_ERR);
		side_close(sides[i]);
	}
	side_close(child);
}

static void an_error_in_one_thread_is_explained_and_spares_the_other(void **state)
{
	for (int victim = 0; victim < 2; victim++) {
		struct flow *flow = &crew.flows[victim];

		open_crew(strict(IBV_QPT_RC), false);
		start_crew();
		expect_no_shared_lock();
		capture_begin();
		side_post(flow->side, IBV_WR_RDMA_WRITE, SPAN(0, 8), .remote_offset = 1 << 30);
		wait_until(flow->status);
		assert_contains(capture_end(), "lies wholly outside region");
		assert_int_equal(side_wait_event(flow->side).event_type, IBV_EVENT_QP_ACCESS_ERR);
		await_messages(&crew.flows[!victim], 10000);
		stop_crew();
		for (int i = 0; i < 2; i++)
			side_close(crew.flows[i].side);
	}
}

static void *poll_for_failure(void *argument)
{
	struct flow *flow = argument;

	/* An empty poll may not need the lock, and only a contended one is split. */
	while (!flow->status) {
		ibv_post_recv(flow->side->qp, NULL, &(struct ibv_recv_wr *){ NULL });
		take_completion(flow);
	}
	return NULL;
}

/* Its QP changes lanes while it waits for an answer. */
static void a_lost_request_is_repeated_from_a_branch(void **state)
{
	struct setup setup = default_setup;

	setup.timeout = 15;

	struct side *late[] = { side_fork(&setup), side_fork(&setup) };
	struct side *sides[] = { side_open(&setup), side_open(&setup) };
	pthread_t threads[2];

	capture_begin();
	for (int i = 0; i < 2; i++) {
		crew.flows[i] = (struct flow){ sides[i] };
		side_connect_to(sides[i], &late[i]->self);
		side_post(sides[i], IBV_WR_RDMA_WRITE, SPAN(0, 8));
	}
	for (int i = 0; i < 2; i++)
		assert_int_equal(
			pthread_create(&threads[i], NULL, poll_for_failure, &crew.flows[i]), 0);
	wait_until(crew.flows[0].status && crew.flows[1].status);
	assert_contains(capture_end(), "status 12");
	for (int i = 0; i < 2; i++) {
		pthread_join(threads[i], NULL);
		assert_int_equal(crew.flows[i].status, IBV_WC_RETRY_EXC_ERR);
		side_close(sides[i]);
		side_close(late[i]);
	}
}

/* What a full socket has refused goes along, when its branch comes or goes. UC shows any loss. */
static void full_sockets_cost_no_packet_of_a_branch(void **state)
{
	open_crew(strict(IBV_QPT_UC), true);
	start_crew();
	await_lanes(getpid());
	for (int round = 0; round < 20; round++) {
		struct side *side = crew.flows[0].side;

		sick_socket_fail(EAGAIN, 40);
		wait_until(sick_socket_failures_left() < 35);
		assert_int_equal(ibv_dereg_mr(ibv_reg_mr(side->pd, side->buffer, 8, 0)), 0);
		await_messages(&crew.flows[round % 2], 50000);
	}
	close_crew();
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(a_thread_stopped_inside_the_device_holds_up_no_other),
		link_test(threads_that_wait_for_events_share_no_lock_either),
		link_test(messages_keep_their_order_while_branches_come_and_go),
		link_test(a_peer_with_one_thread_is_told_to_keep_our_lanes_apart),
		link_test(the_threads_of_two_processes_keep_the_order_and_notice_a_death),
		link_test(an_error_in_one_thread_is_explained_and_spares_the_other),
		link_test(a_lost_request_is_repeated_from_a_branch),
	};
	const struct CMUnitTest wire_tests[] = { link_test(
		full_sockets_cost_no_packet_of_a_branch) };

	is_on_the_wire = getenv("FIXTURE_CHILD_HOST");
	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL) ||
	       (is_on_the_wire && cmocka_run_group_tests(wire_tests, NULL, NULL));
}
