/* The life of objects: what keeps and frees them, what a fork does, and how refusals read. */
#include "verbs/suite.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

static int to_rtr_without_grh(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = { .dlid = 1, .port_num = 1 },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = 0x123,
	};

	return ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER);
}

static void a_refusal_is_one_line_and_changes_nothing(void **state)
{
	struct side *side = side_open(&default_setup);
	struct ibv_qp_attr attr;
	char expected[128];
	int error;

	capture_begin();
	error = to_rtr_without_grh(side->qp);
	snprintf(expected, sizeof(expected),
		 "verbatim: ibv_modify_qp(QP %#x, INIT -> RTR): EINVAL: "
		 "ah_attr.is_global must be 1 on RoCE\n",
		 side->self.qpn);
	assert_string_equal(capture_end(), expected);
	assert_int_equal(error, EINVAL);
	assert_int_equal(side->qp->state, IBV_QPS_INIT);
	assert_int_equal(ibv_query_qp(side->qp, &attr, ~0, &(struct ibv_qp_init_attr){ 0 }), 0);
	assert_true(attr.qp_state == IBV_QPS_INIT && attr.dest_qp_num == 0);
	side_close(side);
}

static void repeated_refusals_are_folded(void **state)
{
	struct side *side = side_open(&default_setup);
	size_t lines = 0;

	capture_begin();
	for (int i = 0; i < 5000; i++)
		side_try_post(side, (struct work){ IBV_WR_SEND, i });
	for (const char *text = capture_end(); *text; text++)
		lines += *text == '\n';
	assert_in_range(lines, 1, 5);
	side_close(side);
}

static void bad_arguments_are_named(void **state)
{
	struct side *side = side_open(&default_setup);
	struct ibv_context *context = side->context;
	struct ibv_qp_init_attr qp = { NULL, side->cq, NULL, .qp_type = IBV_QPT_RC };
	struct ibv_qp_attr rts = { .qp_state = IBV_QPS_RTS };
	struct ibv_ah_attr route = { .grh.sgid_index = 255, .is_global = 1, .port_num = 1 };
	struct ibv_port_attr port;
	struct ibv_gid_entry entry;
	union ibv_gid gid;
	__be16 pkey;

	assert_refused(!ibv_create_qp(NULL, &qp), EINVAL, "pd is NULL");
	assert_refused(ibv_query_port(context, 0, &port) == EINVAL, EINVAL, "port 0");
	assert_refused(ibv_query_gid(context, 1, 256, &gid) == -1, EINVAL, "index 256");
	assert_refused(ibv_query_gid(context, 1, -1, &gid) == -1, EINVAL, "index -1");
	assert_refused(ibv_query_gid_table(context, &entry, 0, 0) == -EINVAL, EINVAL,
		       "max_entries");
	assert_refused(ibv_query_pkey(context, 1, 1, &pkey) == -1, EINVAL, "index 1");
	assert_refused(!ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL, "cqe is -1");
	assert_refused(!ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL,
		       "comp_vector");
	assert_refused(!ibv_create_qp(side->pd, &qp), EINVAL, "recv_cq is NULL");
	qp.qp_type = IBV_QPT_RAW_PACKET;
	assert_refused(!ibv_create_qp(side->pd, &qp), EOPNOTSUPP, "ibv_create_qp(RAW_PACKET)");
	assert_refused(ibv_modify_qp(side->qp, &rts, IBV_QP_STATE), EINVAL, "INIT -> RTS");
	rts.qp_state = 99;
	assert_refused(ibv_modify_qp(side->qp, &rts, IBV_QP_STATE), EINVAL, "INIT -> ");
	assert_refused(!ibv_create_ah(side->pd, &route), EINVAL, "sgid_index");
	assert_refused(!ibv_create_srq(side->pd, &(struct ibv_srq_init_attr){ 0 }), EINVAL,
		       "max_wr");
	assert_refused(!ibv_alloc_mw(side->pd, 3), EINVAL, "type 3");
	assert_refused(!ibv_create_flow(side->qp, NULL), EOPNOTSUPP, "flow steering");
	assert_refused(!ibv_import_pd(context, 1), EOPNOTSUPP, "ibv_import_pd()");
	side_close(side);
}

static void probes_are_answered_in_silence(void **state)
{
	struct side *side = side_open(&default_setup);
	struct ibv_gid_entry entry;
	struct ibv_ece ece;
	bool all_refused;

	capture_begin();
	all_refused = !ibv_reg_dmabuf_mr(side->pd, 0, 4096, 0, -1, 0) && errno == EOPNOTSUPP &&
		      ibv_query_ece(side->qp, &ece) == EOPNOTSUPP &&
		      ibv_query_gid_ex(side->context, 1, 255, &entry, 0) == ENODATA;
	assert_string_equal(capture_end(), "");
	assert_true(all_refused);
	assert_refused(!ibv_reg_dmabuf_mr(side->pd, 0, 4096, 0, 0, 0), EOPNOTSUPP, "dma-buf");
	side_close(side);
}

static void objects_of_two_contexts_do_not_mix(void **state)
{
	struct pair p = pair_open(&default_setup, false);
	struct ibv_qp_init_attr attr = { NULL, p.a->cq, p.b->cq, .qp_type = IBV_QPT_RC };

	assert_refused(!ibv_create_qp(p.a->pd, &attr), EINVAL, "belongs to another ibv_context");
	pair_close(p);
}

static void an_overwritten_handle_is_refused(void **state)
{
	struct side *side = side_open(&default_setup);

	side->pd->handle ^= 0x1000;
	side->qp->handle ^= 0x1000;
	assert_refused(!ibv_reg_mr(side->pd, side->buffer, 8, 0), EINVAL, "handle of PD");
	assert_refused(to_rtr_without_grh(side->qp) == EINVAL, EINVAL, "handle of QP");
	assert_refused(ibv_destroy_qp(side->qp) == ENOENT, ENOENT, "handle of QP");
	side->pd->handle ^= 0x1000;
	side->qp->handle ^= 0x1000;
	side_close(side);
}

static void ebusy_names_a_user(void **state)
{
	struct side *side = side_open(SETUP(setup.has_srq = true));
	struct ibv_td *td = ibv_alloc_td(side->context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_pd *parent = ibv_alloc_parent_domain(
		side->context, &(struct ibv_parent_domain_init_attr){ side->pd, td });
	char qp[64];

	snprintf(qp, sizeof(qp), "QP %#x still uses it", side->self.qpn);
	assert_refused(ibv_destroy_cq(side->cq) == EBUSY, EBUSY, qp);
	assert_refused(ibv_destroy_srq(side->srq) == EBUSY, EBUSY, qp);
	assert_refused(ibv_destroy_comp_channel(side->channel) == EBUSY, EBUSY, "CQ 0x");
	assert_refused(ibv_dealloc_pd(side->pd) == EBUSY, EBUSY, "and 3 more still use it");
	assert_refused(ibv_dealloc_td(td) == EBUSY, EBUSY, "parent domain");
	assert_int_equal(ibv_dealloc_pd(parent), 0);
	assert_int_equal(ibv_dealloc_td(td), 0);
	side_close(side);
}

static void a_parent_domain_shares_the_keys_of_its_pd(void **state)
{
	struct pair p = pair_for(state, &default_setup);
	struct ibv_pd *parent = ibv_alloc_parent_domain(
		p.a->context, &(struct ibv_parent_domain_init_attr){ p.a->pd });
	struct ibv_mr *mr = ibv_reg_mr(parent, p.a->buffer, 64, ACCESS_ALL);

	side_fill(p.b, 0, 64, 1);
	side_post(p.b, IBV_WR_RDMA_WRITE, 1, SPAN(0, 64), .rkey = mr->rkey);
	side_expect(p.b, 1, IBV_WC_SUCCESS);
	side_expect_pattern(p.a, 0, 64, 1);
	assert_int_equal(ibv_dealloc_pd(parent), EBUSY);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_int_equal(ibv_dealloc_pd(parent), 0);
	pair_close(p);
}

static size_t count_entries(const char *path)
{
	DIR *folder = opendir(path);
	size_t count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

/* One of everything, tangled so that neither order of creation would free them in one pass. */
static void leak_everything(void)
{
	static const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };
	struct side *ud = side_open(SETUP(setup.type = IBV_QPT_UD, setup.has_srq = true));
	struct side *xrc = side_open(SETUP(setup.type = IBV_QPT_XRC_SEND));
	struct ibv_mw *window = ibv_alloc_mw(xrc->pd, IBV_MW_TYPE_1);
	struct ibv_mr *newer = ibv_reg_mr(xrc->pd, xrc->buffer, 64, ACCESS_ALL);
	struct ibv_mw_bind bind = { .bind_info = { newer, xrc->self.address, 64 } };
	struct ibv_dm *dm = ibv_alloc_dm(ud->context, &(struct ibv_alloc_dm_attr){ 4096 });

	side_connect_to(ud, &ud->self);
	side_connect_to(xrc, &xrc->self);
	assert_int_equal(ibv_bind_mw(xrc->qp, window, &bind), 0);
	assert_int_equal(ibv_attach_mcast(ud->qp, &group, 0), 0);
	assert_non_null(ibv_reg_dm_mr(ud->pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED));
	assert_int_equal(
		ibv_rereg_mr(ud->mr, IBV_REREG_MR_CHANGE_PD, ibv_alloc_pd(ud->context), NULL, 0, 0),
		0);
	side_set_state(ud, IBV_QPS_ERR);
	assert_true(is_readable(ud->context->async_fd, 0));
	assert_int_equal(ibv_close_device(ud->context), 0);
	assert_int_equal(ibv_close_device(xrc->context), 0);
}

static void closing_a_device_frees_what_was_left(void **state)
{
	size_t descriptors = count_entries("/proc/self/fd"), heap;
	const int rounds = 50;

	/* The allocator's caches fill in the first rounds. */
	for (int i = 0; i < 10; i++)
		leak_everything();
	heap = mallinfo2().uordblks;
	for (int i = 0; i < rounds; i++)
		leak_everything();
	assert_in_range(mallinfo2().uordblks, 0, heap + rounds * 32);
	assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static void successful_verbs_keep_errno(void **state)
{
	struct pair p;

	errno = EDOM;
	p = pair_open(&default_setup, false);
	assert_int_equal(ibv_req_notify_cq(p.a->cq, 0), 0);
	exchange(p.a, p.b, 100000);
	pair_close(p);
	assert_int_equal(errno, EDOM);
}

static void misuse_inheritance(struct side *inherited)
{
	struct ibv_pd *own_pd;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	assert_refused(side_try_post(inherited, (struct work){ IBV_WR_SEND }) == EIO, EIO,
		       "fork()");
	assert_int_equal(side_try_receive(inherited, (struct work){ 0 }), EIO);
	assert_int_equal(ibv_poll_cq(inherited->cq, 1, &wc), -EIO);
	assert_int_equal(ibv_req_notify_cq(inherited->cq, 0), EIO);
	assert_int_equal(ibv_get_cq_event(inherited->channel, &cq, &context), -1);
	assert_int_equal(ibv_modify_qp(inherited->qp,
				       &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				       IBV_QP_STATE),
			 EIO);
	assert_refused(!ibv_reg_mr(inherited->pd, &wc, 8, 0), EIO, "fork()");

	/* The context itself is good for new objects. */
	assert_int_equal(fcntl(inherited->context->async_fd, F_SETFL, O_NONBLOCK), 0);
	own_pd = ibv_alloc_pd(inherited->context);
	assert_non_null(own_pd);
	assert_true(fcntl(inherited->context->async_fd, F_GETFL) & O_NONBLOCK);
	assert_non_null(ibv_reg_mr(own_pd, &wc, 8, 0));
	assert_null(ibv_reg_mr(inherited->pd, &wc, 8, 0));
	assert_int_equal(side_try_post(inherited, (struct work){ IBV_WR_SEND }), EIO);
}

static void a_child_cannot_touch_what_it_inherits(void **state)
{
	struct pair p = pair_open(&default_setup, false);
	int status;

	assert_int_equal(ibv_req_notify_cq(p.a->cq, 0), 0);
	exchange(p.a, p.b, 8);
	if (!fork()) {
		struct pair own;

		setenv("CMOCKA_TEST_ABORT", "1", 1);
		misuse_inheritance(p.a);
		own = pair_open(&default_setup, false);
		pair_close(p);
		exchange(own.a, own.b, 5000);
		pair_close(own);
		_exit(0);
	}
	assert_true(wait(&status) > 0 && status == 0);
	assert_true(is_readable(p.a->channel->fd, 0));
	exchange(p.a, p.b, 5000);
	exchange(p.b, p.a, 5000);
	pair_close(p);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(successful_verbs_keep_errno),
		cmocka_unit_test(a_refusal_is_one_line_and_changes_nothing),
		cmocka_unit_test(repeated_refusals_are_folded),
		cmocka_unit_test(bad_arguments_are_named),
		cmocka_unit_test(probes_are_answered_in_silence),
		cmocka_unit_test(objects_of_two_contexts_do_not_mix),
		cmocka_unit_test(an_overwritten_handle_is_refused),
		cmocka_unit_test(ebusy_names_a_user),
		both_ways(a_parent_domain_shares_the_keys_of_its_pd),
		cmocka_unit_test(closing_a_device_frees_what_was_left),
		cmocka_unit_test(a_child_cannot_touch_what_it_inherits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
