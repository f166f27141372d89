/* What the examples leave out: other processes, settings in place of calls, and refusals. */
#include "verbs/fixture.h"

#include <errno.h>
#include <string.h>
#include <verbatim/verbatim.h>

/* Must come first, with vector-policy=priority and cq-weights=1:2. */
static void settings_weigh_the_cqs_of_a_program_that_knows_nothing(void **state)
{
	struct side *side = side_open(&default_setup);
	struct ibv_cq *second = ibv_create_cq(side->context, 1, NULL, side->channel, 0), *cq;
	struct ibv_qp *qp = ibv_create_qp(side->pd, &(struct ibv_qp_init_attr){
							    .send_cq = second,
							    .recv_cq = second,
							    .cap = { 1, 1, 1, 1 },
							    .qp_type = IBV_QPT_UD,
						    });
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_recv_wr *refused;
	void *context;

	assert_int_equal(ibv_req_notify_cq(side->cq, 0) | ibv_req_notify_cq(second, 0), 0);
	side_receive(side, SPAN(0, 8));
	side_set_state(side, IBV_QPS_ERR);
	assert_int_equal(
		ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
		0);
	assert_int_equal(ibv_post_recv(qp, &(struct ibv_recv_wr){ 0 }, &refused), 0);
	attr.qp_state = IBV_QPS_ERR;
	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE), 0);

	assert_int_equal(ibv_get_cq_event(side->channel, &cq, &context), 0);
	assert_ptr_equal(cq, second);
	ibv_ack_cq_events(cq, 1);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	assert_int_equal(ibv_destroy_cq(second), 0);
	/* The other CQ goes while its event waits. */
	side_close(side);
}

static int count_up(void *context, uint64_t offset, void *data, size_t length)
{
	static uint8_t next;

	for (size_t i = 0; i < length; i++)
		((uint8_t *)data)[i] = next++;
	return 0;
}

static void plug_in(struct side *side, void *rkey)
{
	struct verbatim_device_region region = { .length = 4096, .read = count_up };
	struct ibv_mr *mr;

	assert_int_equal(verbatim_reg_device_region(side->pd, &region, &mr), 0);
	assert_int_equal(ibv_dereg_mr(side->mr), 0);
	side->mr = mr;
	*(uint32_t *)rkey = mr->rkey;
}

static void a_sleeping_process_serves_its_fifo_once_over_a_bad_network(void **state)
{
	enum {
		READS = 100,
		LENGTH = 2500
	};
	struct pair pair = pair_open(&default_setup, true);
	int rules[] = { verbatim_add_rule("duplicate dir=both rate=30%%"),
			verbatim_add_rule("drop op=read-response dir=in every=40") };
	struct work work = { IBV_WR_RDMA_READ, .remote_offset = -pair.b->self.address };

	side_run(pair.b, plug_in, &work.rkey, sizeof(work.rkey));
	work.span_count = 1;
	for (size_t i = 0; i < READS; i++) {
		work.spans[0] = (struct span){ i * LENGTH, LENGTH };
		assert_int_equal(side_try_post(pair.a, work), 0);
		side_expect(pair.a, 0, IBV_WC_SUCCESS);
	}
	for (size_t i = 0; i < READS * LENGTH; i++)
		assert_int_equal(pair.a->buffer[i], (uint8_t)i);
	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		assert_true(verbatim_rule_firings(rules[i]) > 0);
		assert_int_equal(verbatim_remove_rule(rules[i]), 0);
	}

	work.opcode = IBV_WR_RDMA_WRITE;
	assert_int_equal(side_try_post(pair.a, work), 0);
	side_expect(pair.a, 0, IBV_WC_REM_ACCESS_ERR);
	pair_close(pair);
}

static void read_words_received(struct side *side, void *words)
{
	*(int64_t *)words = verbatim_counter(side->context, "port_rcv_data");
}

static void a_sleeping_target_counts_what_is_written_to_it(void **state)
{
	struct pair pair = pair_open(&default_setup, true);
	int64_t before = 0, after = 0;

	side_run(pair.b, read_words_received, &before, sizeof(before));
	for (int i = 0; i < 50; i++) {
		side_post(pair.a, IBV_WR_RDMA_WRITE, SPAN(0, 400));
		side_expect(pair.a, 0, IBV_WC_SUCCESS);
	}
	side_run(pair.b, read_words_received, &after, sizeof(after));
	assert_int_equal(after - before, 50 * 100);
	pair_close(pair);
}

#define assert_invalid(call, word)                                    \
	do {                                                          \
		assert_int_equal(call, -EINVAL);                      \
		assert_non_null(strstr(verbatim_last_error(), word)); \
	} while (0)

static void what_makes_no_sense_is_refused_by_name(void **state)
{
	struct side *side = side_open(&default_setup);
	struct verbatim_device_region region = { 0 };
	struct ibv_mr *mr;

	assert_invalid(verbatim_set_qp_weight(side->qp, 0), "weight");
	assert_invalid(verbatim_set_cq_weight(side->cq, 256), "weight");
	assert_invalid(verbatim_set_policy(side->context, 3, VERBATIM_WEIGHTED), "gate");
	assert_invalid(verbatim_set_policy(side->context, VERBATIM_GATE_TX, 3), "policy");
	assert_invalid(verbatim_reg_device_region(side->pd, &region, &mr), "length");
	region.length = 1;
	assert_invalid(verbatim_reg_device_region(side->pd, &region, &mr), "handler");
	region = (struct verbatim_device_region){ 1, count_up, .retry = 3 };
	assert_invalid(verbatim_reg_device_region(side->pd, &region, &mr), "retry");

	struct ibv_pd *pd = ibv_alloc_pd(side->context);

	region.retry = VERBATIM_RETRY_SAVED;
	assert_int_equal(verbatim_reg_device_region(pd, &region, &mr), 0);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_int_equal(ibv_dealloc_pd(pd), 0);
	side_close(side);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(settings_weigh_the_cqs_of_a_program_that_knows_nothing),
		cmocka_unit_test(a_sleeping_process_serves_its_fifo_once_over_a_bad_network),
		cmocka_unit_test(a_sleeping_target_counts_what_is_written_to_it),
		cmocka_unit_test(what_makes_no_sense_is_refused_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
