/* `fail verb=`, for each verb that a rule may name. */
#include "faults/rules.h"

#include "fault/values.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

static const char *tested[128];
static unsigned tested_count;

/* @has_failed calls the verb. Whatever it returns, it has to set errno. */
#define check(verb, has_failed)                                     \
	do {                                                        \
		int rule = add_rule("fail errno=EDOM verb=" #verb); \
                                                                    \
		errno = 0;                                          \
		assert_true(has_failed);                            \
		assert_int_equal(errno, EDOM);                      \
		assert_fired(rule, 1);                              \
		remove_rule(rule);                                  \
		tested[tested_count++] = #verb;                     \
	} while (0)
#define returns_errno(verb, ...) check(verb, verb(__VA_ARGS__) == EDOM)
#define returns_minus_1(verb, ...) check(verb, verb(__VA_ARGS__) == -1)
#define returns_null(verb, ...) check(verb, !verb(__VA_ARGS__))
/* A failed destroy leaves the object as it was. */
#define life_of(create, destroy, ...)                 \
	do {                                          \
		returns_null(create, __VA_ARGS__);    \
                                                      \
		void *object = create(__VA_ARGS__);   \
                                                      \
		returns_errno(destroy, object);       \
		assert_int_equal(destroy(object), 0); \
	} while (0)

static void devices(void **state)
{
	returns_null(ibv_get_device_list, NULL);
	open_pair(&default_setup);
	returns_null(ibv_open_device, a->context->device);
	returns_minus_1(ibv_close_device, a->context);
	returns_errno(ibv_query_device, a->context, &(struct ibv_device_attr){ 0 });
	returns_errno(ibv_query_port, a->context, 1, &(struct ibv_port_attr){ 0 });
	returns_minus_1(ibv_query_gid, a->context, 1, 0, &(union ibv_gid){ 0 });
	returns_errno(ibv_query_gid_ex, a->context, 1, 0, &(struct ibv_gid_entry){ 0 }, 0);
	returns_minus_1(ibv_query_pkey, a->context, 1, 0, &(__be16){ 0 });
	returns_minus_1(ibv_get_async_event, a->context, &(struct ibv_async_event){ 0 });
}

static void objects(void **state)
{
	open_pair(&default_setup);

	struct ibv_qp_init_attr qp = { .send_cq = a->cq, .recv_cq = a->cq, .qp_type = IBV_QPT_RC };
	struct ibv_ah_attr ah = { .grh.dgid = a->self.gid, .is_global = 1, .port_num = 1 };
	struct ibv_xrcd_init_attr xrcd = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };

	life_of(ibv_alloc_pd, ibv_dealloc_pd, a->context);
	life_of(ibv_alloc_td, ibv_dealloc_td, a->context, &(struct ibv_td_init_attr){ 0 });
	returns_null(ibv_alloc_parent_domain, a->context,
		     &(struct ibv_parent_domain_init_attr){ a->pd });
	life_of(ibv_reg_mr, ibv_dereg_mr, a->pd, a->buffer, 8, 0);
	life_of(ibv_alloc_mw, ibv_dealloc_mw, a->pd, IBV_MW_TYPE_1);
	life_of(ibv_alloc_dm, ibv_free_dm, a->context, &(struct ibv_alloc_dm_attr){ 64 });
	life_of(ibv_create_comp_channel, ibv_destroy_comp_channel, a->context);
	life_of(ibv_create_cq, ibv_destroy_cq, a->context, 1, NULL, NULL, 0);
	life_of(ibv_create_qp, ibv_destroy_qp, a->pd, &qp);
	life_of(ibv_create_srq, ibv_destroy_srq, a->pd,
		&(struct ibv_srq_init_attr){ NULL, { 1, 1 } });
	life_of(ibv_create_ah, ibv_destroy_ah, a->pd, &ah);
	life_of(ibv_open_xrcd, ibv_close_xrcd, a->context, &xrcd);
}

static void uses_of_objects(void **state)
{
	open_pair(SETUP(setup.has_srq = true));

	struct ibv_mw *mw = ibv_alloc_mw(a->pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .bind_info = { a->mr, (uintptr_t)a->buffer, 8 } };
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send = NULL;
	struct ibv_recv_wr receive = { 0 }, *bad_receive = NULL;
	struct ibv_cq *cq;
	void *cookie;

	check(ibv_rereg_mr, ibv_rereg_mr(a->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0));
	returns_errno(ibv_advise_mr, a->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0,
		      &(struct ibv_sge){ 0 }, 1);
	returns_errno(ibv_bind_mw, a->qp, mw, &bind);
	returns_errno(ibv_resize_cq, a->cq, 1000);
	check(ibv_poll_cq, ibv_poll_cq(a->cq, 1, &(struct ibv_wc){ 0 }) < 0);
	returns_errno(ibv_req_notify_cq, a->cq, 0);
	returns_minus_1(ibv_get_cq_event, a->channel, &cq, &cookie);
	returns_errno(ibv_modify_qp, a->qp, &(struct ibv_qp_attr){ IBV_QPS_ERR }, IBV_QP_STATE);
	returns_errno(ibv_query_qp, a->qp, &(struct ibv_qp_attr){ 0 }, 0,
		      &(struct ibv_qp_init_attr){ 0 });
	returns_errno(ibv_post_send, a->qp, &send, &bad_send);
	returns_errno(ibv_post_recv, a->qp, &receive, &bad_receive);
	returns_errno(ibv_post_srq_recv, a->srq, &receive, &bad_receive);
	returns_errno(ibv_modify_srq, a->srq, &(struct ibv_srq_attr){ 0 }, IBV_SRQ_LIMIT);
	returns_errno(ibv_query_srq, a->srq, &(struct ibv_srq_attr){ 0 });
	returns_errno(ibv_attach_mcast, a->qp, &a->self.gid, 0);
	returns_errno(ibv_detach_mcast, a->qp, &a->self.gid, 0);
	assert_true(bad_send == &send && bad_receive == &receive);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
	exchange(a, b, 8);
}

static void the_extended_interface_fails_by_the_same_names(void **state)
{
	open_pair(SETUP(setup.is_extended = true));
	add_rule("fail verb=ibv_post_send errno=ENOMEM nth=2");
	exchange(a, b, 8);
	assert_int_equal(side_try_post(a, (struct work){ IBV_WR_RDMA_WRITE, 1, SPAN(0, 8) }),
			 ENOMEM);
	exchange(a, b, 8);
	add_rule("fail verb=ibv_poll_cq");
	assert_int_equal(ibv_start_poll((struct ibv_cq_ex *)a->cq, &(struct ibv_poll_cq_attr){ 0 }),
			 EIO);
}

static void connection_manager(void **state)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr_in loopback = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_in group = { AF_INET, 0, { htonl(0xe0000063) } };
	struct sockaddr *address = (struct sockaddr *)&loopback;
	struct rdma_conn_param terms = { .qp_num = 2 };
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	returns_minus_1(rdma_create_id, channel, &id, NULL, RDMA_PS_UDP);
	assert_int_equal(rdma_create_id(channel, &id, NULL, RDMA_PS_UDP), 0);
	returns_minus_1(rdma_bind_addr, id, address);
	returns_minus_1(rdma_resolve_addr, id, NULL, address, 1000);
	assert_int_equal(rdma_bind_addr(id, address), 0);
	returns_minus_1(rdma_resolve_route, id, 1000);
	returns_minus_1(rdma_listen, id, 1);
	returns_minus_1(rdma_connect, id, &terms);
	returns_minus_1(rdma_accept, id, &terms);
	returns_minus_1(rdma_reject, id, NULL, 0);
	returns_minus_1(rdma_disconnect, id);
	returns_minus_1(rdma_notify, id, IBV_EVENT_COMM_EST);
	returns_minus_1(rdma_get_cm_event, channel, &event);
	returns_minus_1(rdma_set_option, id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 0 },
			1);
	returns_minus_1(rdma_migrate_id, id, channel);
	returns_minus_1(rdma_join_multicast, id, (struct sockaddr *)&group, NULL);
	assert_int_equal(rdma_join_multicast(id, (struct sockaddr *)&group, NULL), 0);
	returns_minus_1(rdma_leave_multicast, id, (struct sockaddr *)&group);
}

static void no_verb_is_left_out(void **state)
{
	for (const char *const *verb = failable_verbs; *verb; verb++) {
		unsigned i = 0;

		while (i < tested_count && strcmp(tested[i], *verb) != 0)
			i++;
		if (i == tested_count)
			fail_msg("%s has no test", *verb);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rule_test(devices),
		rule_test(objects),
		rule_test(uses_of_objects),
		rule_test(the_extended_interface_fails_by_the_same_names),
		rule_test(connection_manager),
		rule_test(no_verb_is_left_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
