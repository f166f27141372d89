/*
 * explore-planted NAME [wrong]: unmodified programs with a bug that ordinary runs do not show, and
 * without "wrong", their corrected twins. Most have both ends in one thread, and count polls where
 * a real program would race, so that no load on the machine can bring the bug out.
 */
#include "verbs/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BYTES 3000
#define ROUNDS 8
#define POLLS_IN_A_MOMENT 20

enum {
	REQUEST = 1,
	REPLY
};

/* One turn of an event loop. The query waits for any thread that is driving the device. */
static bool take_turn(struct side *side, struct ibv_wc *wc)
{
	side_state(side);
	return side_poll(side, wc);
}

static bool completes_in_a_moment(struct side *side, struct ibv_wc *wc)
{
	for (int i = 0; i < POLLS_IN_A_MOMENT; i++) {
		if (take_turn(side, wc))
			return true;
	}
	return false;
}

static struct pair warm_pair(const struct setup *setup, bool in_two_processes)
{
	struct pair pair = pair_open(setup, in_two_processes);

	exchange(pair.a, pair.b, 8);
	return pair;
}

/* The bug: the ring of send buffers wraps without a look at the completions. */
static void buffer_reuse(bool is_wrong)
{
	const size_t slots = 24, messages = 32, bytes = 256;
	struct pair pair = warm_pair(&default_setup, true);
	size_t reaped = 0;

	for (size_t i = 0; i < messages; i++)
		side_receive(pair.b, .wr_id = i, SPAN(i * bytes, bytes));
	for (size_t i = 0; i < messages; i++) {
		if (!is_wrong && i >= slots) {
			side_expect(pair.a, reaped, IBV_WC_SUCCESS);
			reaped++;
		}
		side_fill(pair.a, i % slots * bytes, bytes, i);
		side_post(pair.a, IBV_WR_SEND, i, SPAN(i % slots * bytes, bytes));
	}
	for (; reaped < messages; reaped++)
		side_expect(pair.a, reaped, IBV_WC_SUCCESS);
	for (size_t i = 0; i < messages; i++) {
		side_expect(pair.b, i, IBV_WC_SUCCESS);
		side_expect_pattern(pair.b, i * bytes, bytes, i);
	}
	pair_close(pair);
}

/* The bug: the client posts the receive for a reply only once its request has completed. */
static void late_receive(bool is_wrong)
{
	struct pair pair = warm_pair(SETUP(setup.rnr_retry = 0), false);
	struct side *client = pair.a, *server = pair.b;

	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_wc wc;

		side_receive(server, .wr_id = REQUEST, SPAN(0, BYTES));
		if (!is_wrong)
			side_receive(client, .wr_id = REPLY, SPAN(BYTES, BYTES));
		side_post(client, IBV_WR_SEND, REQUEST, SPAN(0, BYTES));
		side_expect(server, REQUEST, IBV_WC_SUCCESS);

		bool has_completed = completes_in_a_moment(client, &wc);

		if (is_wrong && has_completed)
			side_receive(client, .wr_id = REPLY, SPAN(BYTES, BYTES));
		side_post(server, IBV_WR_SEND, REPLY, SPAN(0, BYTES));
		side_expect(server, REPLY, IBV_WC_SUCCESS);
		for (int left = 2 - has_completed; left; left--)
			assert_int_equal(side_wait(client).status, IBV_WC_SUCCESS);
	}
	pair_close(pair);
}

/* The bug: a SEND on one QP announces a WRITE on another, which has not completed. */
static void two_qps(bool is_wrong)
{
	struct pair data = warm_pair(&default_setup, false);
	struct pair control = warm_pair(&default_setup, false);

	for (int round = 0; round < ROUNDS; round++) {
		side_receive(control.b, .wr_id = 1, SPAN(0, 8));
		side_fill(data.a, 0, BYTES, round);
		side_post(data.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, BYTES));
		if (!is_wrong)
			side_expect(data.a, 1, IBV_WC_SUCCESS);
		side_post(control.a, IBV_WR_SEND, 1, SPAN(0, 8));
		side_expect(control.b, 1, IBV_WC_SUCCESS);
		side_expect_pattern(data.b, 0, BYTES, round);
		side_expect(control.a, 1, IBV_WC_SUCCESS);
		if (is_wrong)
			side_expect(data.a, 1, IBV_WC_SUCCESS);
	}
	pair_close(control);
	pair_close(data);
}

/* The bug: the reply frees the call, which the request's completion still needs. */
static void early_reply(bool is_wrong)
{
	struct pair pair = warm_pair(&default_setup, false);
	struct side *client = pair.a, *server = pair.b;

	for (int round = 0; round < ROUNDS; round++) {
		int completions = 0, *volatile call = &completions;

		side_receive(server, .wr_id = REQUEST, SPAN(0, BYTES));
		side_receive(client, .wr_id = REPLY, SPAN(BYTES, BYTES));
		side_post(client, IBV_WR_SEND, REQUEST, SPAN(0, BYTES));
		side_expect(server, REQUEST, IBV_WC_SUCCESS);
		assert_false(completes_in_a_moment(server, &(struct ibv_wc){ 0 }));
		side_post(server, IBV_WR_SEND, REPLY, SPAN(0, BYTES));
		while (completions < 2) {
			struct ibv_wc wc = side_wait(client);

			assert_int_equal(wc.status, IBV_WC_SUCCESS);
			++*call;
			if (is_wrong && wc.wr_id == REPLY)
				call = NULL;
		}
		side_expect(server, REPLY, IBV_WC_SUCCESS);
	}
	pair_close(pair);
}

/* The bug: the CQ is armed once for a batch, as if one event brought all its completions. */
static void lost_wakeup(bool is_wrong)
{
	const int batch = 4;
	struct pair pair = warm_pair(&default_setup, false);
	struct ibv_wc wc;

	assert_int_equal(ibv_req_notify_cq(pair.a->cq, 0), 0);
	for (int i = 0; i < batch; i++)
		side_post(pair.a, IBV_WR_RDMA_WRITE, i, SPAN(0, BYTES));
	assert_false(completes_in_a_moment(pair.b, &wc));
	for (int done = 0; done < batch;) {
		struct ibv_cq *cq;
		void *context;

		assert_int_equal(ibv_get_cq_event(pair.a->channel, &cq, &context), 0);
		ibv_ack_cq_events(cq, 1);
		if (!is_wrong)
			assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
		for (; take_turn(pair.a, &wc); done++)
			assert_int_equal(wc.status, IBV_WC_SUCCESS);
	}
	pair_close(pair);
}

/* The bug, which takes --fatal: a registration is not checked. */
static void unchecked_region(bool is_wrong)
{
	struct pair pair = pair_open(SETUP(setup.timeout = 10), false);
	struct ibv_mr *volatile mr = ibv_reg_mr(pair.a->pd, pair.a->buffer, BYTES, 0);
	struct ibv_wc wc;

	if (!is_wrong)
		assert_non_null(mr);
	side_post(pair.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, BYTES), .lkey = mr->lkey);
	/* A CQ that has failed brings no completion. */
	while (!side_poll(pair.a, &wc))
		assert_false(is_readable(pair.a->context->async_fd, 1));
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	pair_close(pair);
}

/* No bug, but QPs that cannot make up for a loss, or for many, beside one that can. */
static void fragile(bool is_wrong)
{
	const struct setup *setups[] = {
		SETUP(setup.type = IBV_QPT_UD),
		SETUP(setup.type = IBV_QPT_UC),
		SETUP(setup.retry_cnt = 0, setup.rnr_retry = 0),
		SETUP(setup.timeout = 0),
		SETUP(setup.retry_cnt = 2, setup.timeout = 10, setup.rnr_retry = 0),
	};

	for (size_t i = 0; i < ARRAY_SIZE(setups); i++) {
		struct pair pair = pair_open(setups[i], false);

		for (int round = 0; round < ROUNDS; round++)
			exchange(pair.a, pair.b, setups[i]->type == IBV_QPT_UD ? 512 : BYTES);
		pair_close(pair);
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)(bool is_wrong);
	} programs[] = {
		{ "buffer-reuse", buffer_reuse }, { "late-receive", late_receive },
		{ "two-qps", two_qps },		  { "early-reply", early_reply },
		{ "lost-wakeup", lost_wakeup },	  { "unchecked-region", unchecked_region },
		{ "fragile", fragile },
	};

	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(programs); i++) {
		if (!strcmp(argv[1], programs[i].name)) {
			programs[i].play(argc > 2 && !strcmp(argv[2], "wrong"));
			return EXIT_SUCCESS;
		}
	}
	fputs("usage: explore-planted NAME [wrong]\n", stderr);
	return 2;
}
