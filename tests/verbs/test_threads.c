/* Any verb from any thread, as libibverbs allows. */
#include "verbs/suite.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#define THREADS 4
#define BATCHES 1500
#define BATCH 3
#define REQUESTS (THREADS * BATCHES * BATCH)

static void run_threads(void *(*run)(void *), void *argument)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, run, argument), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

struct shared_qp {
	struct side *side;
	atomic_int next_request, free_slots, completed;
	atomic_bool is_complete[REQUESTS];
};

static void poll_once(struct shared_qp *shared)
{
	struct ibv_wc wc;

	if (!side_poll(shared->side, &wc)) {
		sched_yield();
		return;
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_false(atomic_exchange(&shared->is_complete[wc.wr_id], true));
	shared->free_slots++;
	shared->completed++;
}

/* Request @id adds one to the peer's word, and keeps what it found in word @id of ours. */
static void post_batch(struct side *side, int first, bool by_builders)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);
	struct ibv_send_wr wrs[BATCH], *bad;
	struct ibv_sge sges[BATCH];

	if (by_builders)
		ibv_wr_start(qp);
	for (int i = 0; i < BATCH; i++) {
		sges[i] =
			(struct ibv_sge){ side->self.address + 8 * (first + i), 8, side->mr->lkey };
		wrs[i] = (struct ibv_send_wr){
			first + i,
			i + 1 < BATCH ? &wrs[i + 1] : NULL,
			&sges[i],
			1,
			IBV_WR_ATOMIC_FETCH_AND_ADD,
			IBV_SEND_SIGNALED,
			.wr.atomic = { side->peer.address, 1, 0, side->peer.rkey },
		};
		if (by_builders) {
			qp->wr_id = wrs[i].wr_id;
			qp->wr_flags = IBV_SEND_SIGNALED;
			ibv_wr_atomic_fetch_add(qp, side->peer.rkey, side->peer.address, 1);
			ibv_wr_set_sge_list(qp, 1, &sges[i]);
		}
	}
	assert_int_equal(by_builders ? ibv_wr_complete(qp) : ibv_post_send(side->qp, wrs, &bad), 0);
}

static void *post_and_poll(void *argument)
{
	struct shared_qp *shared = argument;

	for (int i = 0; i < BATCHES; i++) {
		while (atomic_fetch_sub(&shared->free_slots, BATCH) < BATCH) {
			shared->free_slots += BATCH;
			poll_once(shared);
		}
		post_batch(shared->side, atomic_fetch_add(&shared->next_request, BATCH),
			   shared->side->setup.is_extended && i % 3);
	}
	while (shared->completed < REQUESTS)
		poll_once(shared);
	return NULL;
}

static void threads_share_a_qp_and_its_cq(void **state)
{
	for (int is_extended = 0; is_extended < 2; is_extended++) {
		struct pair p = pair_for(state, SETUP(setup.is_extended = is_extended));
		struct shared_qp shared = { p.a, .free_slots = p.a->setup.cap.max_send_wr };
		const uint64_t *found = (const uint64_t *)p.a->buffer;

		run_threads(post_and_poll, &shared);
		assert_int_equal(*(const uint64_t *)side_get(p.b, 0, 8), REQUESTS);
		/* No thread's request came between those of another's batch. */
		for (int i = 0; i < REQUESTS; i++)
			assert_int_equal(found[i], found[i - i % BATCH] + i % BATCH);
		pair_close(p);
	}
}

static void *open_use_and_close(void *unused)
{
	for (int i = 0; i < 25; i++) {
		struct pair p = pair_open(SETUP(setup.buffer_size = 16384), false);

		side_fill(p.a, 0, 10000, i);
		side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 10000));
		side_expect(p.a, 1, IBV_WC_SUCCESS);
		side_expect_pattern(p.b, 0, 10000, i);
		pair_close(p);
	}
	return NULL;
}

/* The engine starts and stops many times under them. */
static void threads_open_and_close_devices(void **state)
{
	run_threads(open_use_and_close, NULL);
}

static void *create_and_destroy(void *argument)
{
	const struct side *side = argument;

	for (int i = 0; i < 500; i++) {
		struct ibv_cq *cq = ibv_create_cq(side->context, 4, NULL, side->channel, 0);
		struct ibv_qp_init_attr attr = { NULL, cq, side->cq, NULL, { 1, 1 }, IBV_QPT_RC };
		struct ibv_qp *qp = ibv_create_qp(side->pd, &attr);
		struct ibv_mr *mr = ibv_reg_mr(side->pd, side->buffer, 64, ACCESS_ALL);

		assert_true(cq && qp && mr);
		assert_int_equal(ibv_destroy_qp(qp), 0);
		assert_int_equal(ibv_destroy_cq(cq), 0);
		assert_int_equal(ibv_dereg_mr(mr), 0);
	}
	return NULL;
}

static void write_many(struct side *side, void *unused)
{
	for (int i = 0; i < 2000; i++) {
		side_post(side, IBV_WR_RDMA_WRITE, i, SPAN(0, 4096));
		side_expect(side, i, IBV_WC_SUCCESS);
	}
}

static void threads_create_objects_under_traffic(void **state)
{
	struct pair p = pair_open(&default_setup, true);

	side_fill(p.b, 0, 4096, 1);
	side_start(p.b, write_many, NULL, 0);
	run_threads(create_and_destroy, p.a);
	side_finish(p.b, NULL, 0);
	side_expect_pattern(p.a, 0, 4096, 1);
	pair_close(p);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		both_ways(threads_share_a_qp_and_its_cq),
		cmocka_unit_test(threads_open_and_close_devices),
		cmocka_unit_test(threads_create_objects_under_traffic),
	};

	/* cmocka can report a failure in another thread only by aborting. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
