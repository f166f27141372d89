/* Verbs that fail with a bare errno, or hang. */
#include "explain/scenes.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

static void ask_for_too_much_inline(bool is_wrong)
{
	struct side *side = side_open(SETUP(setup.cap.max_inline_data = 0));
	struct ibv_qp_init_attr attr = {
		.send_cq = side->cq,
		.recv_cq = side->cq,
		.cap = { 1, 1, 1, 1, is_wrong ? 220 : 101 },
		.qp_type = IBV_QPT_RC,
	};

	assert_int_equal(!ibv_create_qp(side->pd, &attr), is_wrong);
}

/* Three WRITEs of 8 bytes. The wrong twin's second is changed by @spoil, and the first stands. */
static void post_chain(bool is_wrong, void (*spoil)(struct side *side, struct ibv_send_wr *wr))
{
	struct pair p = pair_open(SETUP(setup.cap = (struct ibv_qp_cap){ 4, 1, 1, 1, 64 }), false);
	struct ibv_send_wr chain[3], *bad = NULL;
	struct ibv_sge sges[4];

	for (size_t i = 0; i < ARRAY_SIZE(sges); i++)
		sges[i] = (struct ibv_sge){ p.a->self.address, 8, p.a->mr->lkey };
	for (size_t i = 0; i < ARRAY_SIZE(chain); i++)
		chain[i] = (struct ibv_send_wr){
			.wr_id = i,
			.next = i + 1 < ARRAY_SIZE(chain) ? &chain[i + 1] : NULL,
			.sg_list = &sges[i],
			.num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = { p.b->self.address, p.b->self.rkey },
		};
	if (is_wrong)
		spoil(p.a, &chain[1]);
	assert_int_equal(ibv_post_send(p.a->qp, chain, &bad), is_wrong ? ENOMEM : 0);
	assert_ptr_equal(bad, is_wrong ? &chain[1] : NULL);
	side_expect(p.a, 0, IBV_WC_SUCCESS);
	pair_close(p);
}

static void make_long_inline(struct side *side, struct ibv_send_wr *wr)
{
	wr->send_flags |= IBV_SEND_INLINE;
	wr->sg_list->length = side->setup.cap.max_inline_data + 1;
}

static void add_an_sge(struct side *side, struct ibv_send_wr *wr)
{
	wr->num_sge++;
}

static void leave_one_slot(struct side *side, struct ibv_send_wr *wr)
{
	for (uint32_t i = 1; i < side->setup.cap.max_send_wr; i++)
		side_post(side, IBV_WR_RDMA_WRITE, .is_unsignalled = true);
}

static void post_long_inline_data(bool is_wrong)
{
	post_chain(is_wrong, make_long_inline);
}

static void post_too_many_sges(bool is_wrong)
{
	post_chain(is_wrong, add_an_sge);
}

static void post_to_a_full_queue(bool is_wrong)
{
	post_chain(is_wrong, leave_one_slot);
}

static void never_signal(bool is_wrong)
{
	struct pair p = pair_open(&default_setup, false);
	uint32_t depth = p.a->setup.cap.max_send_wr;

	for (uint32_t i = 1; i <= depth; i++) {
		side_receive(p.b, SPAN(0, 8));
		side_post(p.a, IBV_WR_SEND, SPAN(0, 8), .is_unsignalled = is_wrong || i < depth);
		side_expect(p.b, 0, IBV_WC_SUCCESS);
	}
	if (!is_wrong)
		side_expect(p.a, 0, IBV_WC_SUCCESS);
	assert_int_equal(side_try_post(p.a, (struct work){ IBV_WR_RDMA_WRITE }),
			 is_wrong ? ENOMEM : 0);
	pair_close(p);
}

static void connect_without_a_grh(bool is_wrong)
{
	struct side *side = side_open(SETUP(setup.type = IBV_QPT_UC));
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = side->self.qpn,
		.ah_attr = { .grh.dgid = side->self.gid, .is_global = !is_wrong, .port_num = 1 },
	};
	int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;

	prctl(PR_SET_DUMPABLE, 0); /* a trap is to leave no core file */
	assert_int_equal(ibv_modify_qp(side->qp, &attr, mask), is_wrong ? EINVAL : 0);
	assert_int_equal(side_state(side), is_wrong ? IBV_QPS_INIT : IBV_QPS_RTR);
}

static void overrun_the_cq(bool is_wrong)
{
	struct pair p = pair_open(&default_setup, false);

	assert_int_equal(ibv_resize_cq(p.a->cq, is_wrong ? 3 : 4), 0);
	for (int i = 0; i < 4; i++)
		side_post(p.a, IBV_WR_RDMA_WRITE, SPAN(0, 8));
	if (is_wrong) {
		while (side_wait_event(p.a).event_type != IBV_EVENT_QP_FATAL)
			continue;
	}
	pair_close(p);
}

static void *acknowledge_when_told(void *cq)
{
	release_report_with("waiting until");
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

static void acknowledge_on_the_wrong_cq(bool is_wrong)
{
	struct pair p = pair_open(&default_setup, false);
	pthread_t rescuer;
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(ibv_req_notify_cq(p.a->cq, 0), 0);
	side_post(p.a, IBV_WR_RDMA_WRITE);
	assert_int_equal(ibv_get_cq_event(p.a->channel, &cq, &context), 0);
	ibv_ack_cq_events(is_wrong ? p.b->cq : cq, 1);
	if (is_wrong) {
		capture_begin();
		assert_int_equal(pthread_create(&rescuer, NULL, acknowledge_when_told, cq), 0);
	}
	pair_close(p);
	if (is_wrong)
		pthread_join(rescuer, NULL);
}

#define FULL "ENOMEM: the send queue is full.* signalled completion is polled$"

static const struct twins table[] = {
	{ "the inline limit", ask_for_too_much_inline,
	  "ibv_create_qp.*EINVAL: cap.max_inline_data .* 101$", "--set max-inline=101" },
	{ "ENOMEM for inline data", post_long_inline_data, "ENOMEM: .*max_inline_data of [0-9]+$" },
	{ "ENOMEM for SGEs", post_too_many_sges, "ENOMEM: num_sge is 2, .*max_send_sge is 1$" },
	{ "ENOMEM for a full queue", post_to_a_full_queue, FULL },
	{ "sends that never signal", never_signal, FULL },
	{ "RoCE without a GRH", connect_without_a_grh, "EINVAL: ah_attr.is_global must be 1" },
	{ "the same under break-on=error", connect_without_a_grh, "EINVAL",
	  "--set break-on=error" },
	{ "the same under break-on=any", connect_without_a_grh, "EINVAL", "--set break-on=any",
	  128 + SIGTRAP },
	{ "a small CQ", overrun_the_cq, "its CQ overflowed: it has room for 3 completions$" },
	{ "events acknowledged on the wrong CQ", acknowledge_on_the_wrong_cq,
	  "CQ .* acknowledges more events than it has had.*\n"
	  "verbatim: ibv_destroy_cq.*waiting until the program acknowledges 1 more" },
};

int main(int argc, char **argv)
{
	return twins_main(argc, argv, "", table, ARRAY_SIZE(table));
}
