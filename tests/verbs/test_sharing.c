/* Queues and traffic that are not one to one: SRQs, XRC, datagrams and multicast. */
#include "verbs/suite.h"

#include <fcntl.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <sys/inotify.h>

#define MULTICAST_LID 0xc001

/* A second QP on everything that @side has, as a side of its own. */
static struct side *add_qp(const struct side *side)
{
	struct side *twin = test_malloc(sizeof(*twin));
	struct ibv_qp_init_attr attr = { NULL,	    side->cq,	     side->cq,
					 side->srq, side->setup.cap, side->setup.type };

	*twin = *side;
	twin->qp = ibv_create_qp(side->pd, &attr);
	assert_non_null(twin->qp);
	twin->self.qpn = twin->self.receiving_qpn = twin->qp->qp_num;
	return twin;
}

static void remove_qp(struct side *twin)
{
	assert_int_equal(ibv_destroy_qp(twin->qp), 0);
	test_free(twin);
}

static void a_failed_qp_leaves_the_srq_to_the_others(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.has_srq = true));
	struct side *failing = add_qp(p.a);
	struct ibv_async_event event;

	side_connect_to(failing, &failing->self);
	for (int i = 0; i < 3; i++)
		side_receive(p.a, .wr_id = i);
	side_set_state(failing, IBV_QPS_ERR);
	side_post(failing, IBV_WR_SEND, 77);
	event = side_wait_event(p.a);
	assert_int_equal(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
	assert_ptr_equal(event.element.qp, failing->qp);
	assert_int_equal(side_expect(p.a, 77, IBV_WC_WR_FLUSH_ERR).qp_num, failing->self.qpn);
	side_set_state(failing, IBV_QPS_ERR);
	assert_false(is_readable(p.a->context->async_fd, 0));
	remove_qp(failing);

	for (int i = 0; i < 3; i++) {
		side_post(p.b, IBV_WR_SEND, i);
		assert_int_equal(side_expect(p.a, i, IBV_WC_SUCCESS).qp_num, p.a->self.qpn);
	}
	pair_close(p);
}

static void an_srq_warns_once_below_its_limit_and_can_grow(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.has_srq = true, setup.cap.max_recv_wr = 4));
	struct ibv_srq_attr attr = { .max_wr = 100, .srq_limit = 4 };
	struct ibv_async_event event;

	for (int i = 0; i < 4; i++)
		side_receive(p.a, .wr_id = i);
	assert_int_equal(side_try_receive(p.a, (struct work){ 0 }), ENOMEM);
	assert_int_equal(ibv_modify_srq(p.a->srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), 0);
	side_receive(p.a, .wr_id = 4);
	for (int i = 0; i < 5; i++) {
		side_post(p.b, IBV_WR_SEND, i);
		side_expect(p.a, i, IBV_WC_SUCCESS);
		assert_int_equal(is_readable(p.a->context->async_fd, 0), i >= 1);
	}
	event = side_wait_event(p.a);
	assert_int_equal(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
	assert_ptr_equal(event.element.srq, p.a->srq);
	assert_int_equal(p.a->srq->events_completed, 1);
	assert_false(is_readable(p.a->context->async_fd, 0));
	assert_int_equal(ibv_query_srq(p.a->srq, &attr), 0);
	assert_true(attr.max_wr >= 100 && attr.srq_limit == 0);
	pair_close(p);
}

static void xrc_delivers_to_the_srq_that_the_sender_names(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.type = IBV_QPT_XRC_SEND));
	struct ibv_srq_init_attr_ex attr = {
		.attr = { 4, 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = p.a->pd,
		.xrcd = p.a->xrcd,
		.cq = p.a->cq,
	};
	struct ibv_srq *second = ibv_create_srq_ex(p.a->context, &attr);
	struct ibv_recv_wr wr = { .wr_id = 2 }, *bad;

	side_receive(p.a, .wr_id = 1);
	assert_int_equal(ibv_post_srq_recv(second, &wr, &bad), 0);
	assert_int_equal(ibv_get_srq_num(second, &p.b->peer.srq_number), 0);
	side_post(p.b, IBV_WR_SEND, 3);
	side_expect(p.a, 2, IBV_WC_SUCCESS);
	side_expect(p.b, 3, IBV_WC_SUCCESS);

	assert_int_equal(ibv_destroy_srq(second), 0);
	side_post(p.b, IBV_WR_SEND, 4);
	assert_int_not_equal(side_wait(p.b).status, IBV_WC_SUCCESS);
	assert_no_completion(p.a);
	pair_close(p);
}

static struct ibv_qp *open_qp(struct ibv_xrcd *xrcd, uint32_t qpn)
{
	struct ibv_qp_open_attr attr = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						 IBV_QP_OPEN_ATTR_TYPE,
					 qpn, xrcd, .qp_type = IBV_QPT_XRC_RECV };

	return ibv_open_qp(xrcd->context, &attr);
}

static void an_opened_qp_outlives_its_creator_and_hears_its_events(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.type = IBV_QPT_XRC_SEND));
	struct ibv_qp *second = open_qp(p.a->xrcd, p.a->self.receiving_qpn);
	struct ibv_qp *third = open_qp(p.a->xrcd, p.a->self.receiving_qpn);
	struct ibv_qp *told[2];

	assert_true(second && third);
	assert_refused(!open_qp(p.a->xrcd, p.a->self.qpn), EINVAL, "no such QP");
	assert_int_equal(ibv_destroy_qp(p.a->receiving_qp), 0);
	exchange(p.b, p.a, 100);
	side_post(p.b, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8), .rkey = 0xdeadbeef);
	for (int i = 0; i < 2; i++)
		told[i] = side_wait_event(p.a).element.qp;
	assert_true((told[0] == second && told[1] == third) ||
		    (told[0] == third && told[1] == second));
	assert_int_equal(ibv_destroy_qp(third), 0);
	p.a->receiving_qp = second;
	pair_close(p);
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, int fd, int flags)
{
	return ibv_open_xrcd(
		context, &(struct ibv_xrcd_init_attr){
				 IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags });
}

static void a_file_names_one_xrc_domain(void **state)
{
	struct ibv_context *first = open_device(0), *second = open_device(0);
	int file = memfd_create("domain", 0);
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD };
	uint32_t qpn;

	assert_refused(!open_xrcd(first, file, 0), EAGAIN, "O_CREAT");
	attr.xrcd = open_xrcd(first, file, O_CREAT);
	qpn = ibv_create_qp_ex(first, &attr)->qp_num;
	assert_refused(!open_xrcd(second, file, O_CREAT | O_EXCL), EINVAL, "O_EXCL");
	assert_non_null(open_qp(open_xrcd(second, file, 0), qpn));
	assert_null(open_qp(open_xrcd(second, -1, O_CREAT), qpn));

	assert_int_equal(ibv_close_device(first), 0);
	assert_non_null(open_qp(open_xrcd(second, file, 0), qpn));
	assert_int_equal(ibv_close_device(second), 0);
	close(file);
}

/* File systems such as ext4 give a new file the inode number of the last that went. */
static void a_domain_keeps_its_file_alive(void **state)
{
	struct ibv_context *context = open_device(0);
	int watcher = inotify_init1(IN_CLOEXEC);
	char path[] = "/tmp/verbatim-test-XXXXXX";
	int file = mkstemp(path);
	struct ibv_xrcd *xrcd = open_xrcd(context, file, O_CREAT);

	assert_true(inotify_add_watch(watcher, path, IN_DELETE_SELF) >= 0);
	unlink(path);
	close(file);
	assert_false(is_readable(watcher, 0));
	assert_int_equal(ibv_close_xrcd(xrcd), 0);
	assert_true(is_readable(watcher, FIXTURE_PATIENCE_SECONDS * 1000));
	close(watcher);
	assert_int_equal(ibv_close_device(context), 0);
}

static bool is_roce(const struct side *side)
{
	return !side->self.lid;
}

static void expect_ipv4_header(const struct side *side)
{
	const struct iphdr *ip = (const void *)(side->buffer + GRH_BYTES - sizeof(*ip));
	uint16_t words[sizeof(*ip) / 2];
	uint32_t sum = 0;

	memcpy(words, ip, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		sum += words[i];
	assert_int_equal(sum % 0xffff, 0);
	assert_int_equal(ip->version, 4);
	assert_memory_equal(&ip->saddr, &side->peer.gid.raw[12], 4);
	assert_memory_equal(&ip->daddr, &side->self.gid.raw[12], 4);
}

static void a_datagram_can_be_answered_from_its_completion(void **state)
{
	struct pair p = pair_for(state, SETUP(setup.type = IBV_QPT_UD));
	struct ibv_wc wc = exchange(p.b, p.a, 100);

	assert_int_equal(wc.src_qp, p.b->self.qpn);
	assert_int_equal(wc.slid, p.b->self.lid);
	assert_int_equal(!!(wc.wc_flags & IBV_WC_GRH), is_roce(p.a));
	if (!p.a->self.gid.global.subnet_prefix)
		expect_ipv4_header(p.a);
	assert_int_equal(ibv_destroy_ah(p.a->ah), 0);
	p.a->ah = ibv_create_ah_from_wc(p.a->pd, &wc, (struct ibv_grh *)p.a->buffer, 1);
	assert_non_null(p.a->ah);
	exchange(p.a, p.b, 100);
	pair_close(p);
}

/* Every GID, whichever its family, comes back as the sender's. */
static void a_global_header_leads_back_to_its_sender(void **state)
{
	struct side *side = side_open(SETUP(setup.type = IBV_QPT_UD));
	struct ibv_gid_entry gids[256];
	ssize_t count = ibv_query_gid_table(side->context, gids, ARRAY_SIZE(gids), 0);

	assert_true(count > 0);
	side_connect_to(side, &side->self);
	for (int i = 0; i < count; i++) {
		struct ibv_ah_attr back, route = {
			.grh = { gids[i].gid, .sgid_index = i, .hop_limit = 9,
				 .traffic_class = 0xa8 },
			.dlid = side->self.lid,
			.is_global = 1,
			.port_num = 1,
		};
		struct ibv_wc wc;

		assert_int_equal(ibv_destroy_ah(side->ah), 0);
		side->ah = ibv_create_ah(side->pd, &route);
		side_receive(side, .wr_id = 1, SPAN(0, GRH_BYTES));
		side_post(side, IBV_WR_SEND, .is_unsignalled = true);
		wc = side_expect(side, 1, IBV_WC_SUCCESS);
		assert_int_equal(
			ibv_init_ah_from_wc(side->context, 1, &wc, (void *)side->buffer, &back), 0);
		assert_memory_equal(&back.grh.dgid, &gids[i].gid, sizeof(union ibv_gid));
		assert_memory_equal(&gids[back.grh.sgid_index].gid, &gids[i].gid,
				    sizeof(union ibv_gid));
		assert_int_equal(back.grh.traffic_class, 0xa8);
	}
	side_close(side);
}

static void a_wrong_qkey_drops_and_a_long_datagram_fails(void **state)
{
	const uint32_t the_senders_own = 0x80000000;
	struct pair p = pair_for(state, SETUP(setup.type = IBV_QPT_UD));

	side_receive(p.a, .wr_id = 1, SPAN(0, 8192));
	side_post(p.b, IBV_WR_SEND, 2, SPAN(0, 1), .rkey = FIXTURE_QKEY + 1);
	side_post(p.b, IBV_WR_SEND, 3, SPAN(0, 2), .rkey = the_senders_own);
	side_post(p.b, IBV_WR_SEND, 4, SPAN(0, 4097));
	side_expect(p.b, 2, IBV_WC_SUCCESS);
	side_expect(p.b, 3, IBV_WC_SUCCESS);
	side_expect(p.b, 4, IBV_WC_LOC_LEN_ERR);
	assert_int_equal(side_expect(p.a, 1, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 2);
	pair_close(p);
}

static const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 0x42 } };

static void attach(struct side *side, void *unused)
{
	assert_int_equal(ibv_attach_mcast(side->qp, &group, MULTICAST_LID), 0);
}

static void detach(struct side *side, void *unused)
{
	assert_int_equal(ibv_detach_mcast(side->qp, &group, MULTICAST_LID), 0);
}

static void send_to_group(struct side *sender, uint64_t seed)
{
	side_fill(sender, 4096, 100, seed);
	side_post(sender, IBV_WR_SEND, .is_unsignalled = true, SPAN(4096, 100));
}

static void expect_from_group(struct side *member, uint64_t seed)
{
	side_expect(member, 1, IBV_WC_SUCCESS);
	side_expect_pattern(member, GRH_BYTES, 100, seed);
	side_receive(member, .wr_id = 1, SPAN(0, 1024));
}

static void multicast_reaches_each_member_once(void **state)
{
	const struct setup *datagrams = SETUP(setup.type = IBV_QPT_UD);
	struct side *members[] = { side_fork(datagrams), side_fork(datagrams), side_open(datagrams),
				   side_open(datagrams) };
	struct side *sender = members[3];
	struct ibv_ah_attr route = { .grh = { group, .hop_limit = 1 },
				     .dlid = MULTICAST_LID,
				     .is_global = 1,
				     .port_num = 1 };

	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		side_connect_to(members[i], &members[i]->self);
		side_receive(members[i], .wr_id = 1, SPAN(0, 1024));
		side_run(members[i], attach, NULL, 0);
	}
	attach(members[2], NULL);
	assert_refused(ibv_destroy_qp(sender->qp) == EBUSY, EBUSY, "multicast");
	assert_int_equal(ibv_destroy_ah(sender->ah), 0);
	sender->ah = ibv_create_ah(sender->pd, &route);
	sender->peer.qpn = 0xffffff;

	for (size_t gone = 0; gone < ARRAY_SIZE(members); gone++) {
		send_to_group(sender, gone);
		for (size_t i = gone; i < ARRAY_SIZE(members); i++)
			expect_from_group(members[i], gone);
		side_run(members[gone], detach, NULL, 0);
	}
	assert_refused(ibv_detach_mcast(sender->qp, &group, MULTICAST_LID) == EINVAL, EINVAL,
		       "not attached");
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		assert_no_completion(members[i]);
		side_close(members[i]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		both_ways(a_failed_qp_leaves_the_srq_to_the_others),
		both_ways(an_srq_warns_once_below_its_limit_and_can_grow),
		both_ways(xrc_delivers_to_the_srq_that_the_sender_names),
		both_ways(an_opened_qp_outlives_its_creator_and_hears_its_events),
		cmocka_unit_test(a_file_names_one_xrc_domain),
		cmocka_unit_test(a_domain_keeps_its_file_alive),
		both_ways(a_datagram_can_be_answered_from_its_completion),
		cmocka_unit_test(a_global_header_leads_back_to_its_sender),
		both_ways(a_wrong_qkey_drops_and_a_long_datagram_fails),
		cmocka_unit_test(multicast_reaches_each_member_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
