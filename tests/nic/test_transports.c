/* UC, UD and XRC. */
#include "rig.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>

TEST(uc_completes_without_an_answer_and_drops_without_a_receive)
{
	connect_pair(IBV_QPT_UC);
	submit(&a, IBV_WR_SEND, 3 * MTU);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	assert_false(sim_step(&sim, NEVER));
	receive(&b, 3 * MTU);
	submit(&a, IBV_WR_SEND, 8);
	run();
	assert_int_equal(expect_receive(&b, 0, IBV_WC_SUCCESS).byte_len, 8);
	assert_int_equal(b.sent_count, 0);
	expect_copied(&b, 8);
}

TEST(uc_drops_a_message_with_a_gap_and_reuses_its_receive)
{
	for (unsigned lost = 0; lost < 3; lost++) {
		restart();
		connect_pair(IBV_QPT_UC);
		receive(&b, 3 * MTU);
		receive(&b, 3 * MTU);
		a.drops = 1 << lost;
		submit(&a, IBV_WR_SEND, 3 * MTU);
		submit(&a, IBV_WR_SEND, 2 * MTU + 1);
		run();
		assert_int_equal(expect_receive(&b, 0, IBV_WC_SUCCESS).byte_len, 2 * MTU + 1);
		expect_no_completion(&b);
		expect_copied(&b, 2 * MTU + 1);
		assert_int_equal(b.sent_count, 0);
	}
}

TEST(uc_resynchronises_on_any_first_packet)
{
	b.attr.rq_psn = PSN(1000);
	connect_pair(IBV_QPT_UC);
	submit(&a, IBV_WR_RDMA_WRITE, 3 * MTU);
	run();
	expect_copied(&b, 3 * MTU);
}

TEST(uc_loses_no_srq_receive_to_a_broken_message)
{
	struct ibv_wc wc[2];
	int count;

	b.srq = make_srq(&b, (struct srq_attr){ 0 });
	connect_pair(IBV_QPT_UC);
	receive(&b, 3 * MTU);
	receive(&b, 3 * MTU);
	a.drops = 1 << 1;
	submit(&a, IBV_WR_SEND, 3 * MTU);
	submit(&a, IBV_WR_SEND, 8);
	run();
	/* It is used again, or it ends in error. */
	count = cq_poll(b.receive_cq, 2, wc);
	assert_in_range(count, 1, 2);
	assert_int_equal(wc[0].wr_id, 0);
	assert_int_equal(wc[count - 1].status, IBV_WC_SUCCESS);
	assert_int_equal(wc[count - 1].byte_len, 8);
}

TEST_ON_EVERY_LINK(uc_drops_a_write_with_a_bad_key_and_carries_on)
{
	struct ibv_send_wr *wr;

	connect_pair(IBV_QPT_UC);
	receive(&b, 0);
	wr = request(&a, IBV_WR_RDMA_WRITE_WITH_IMM, 3 * MTU);
	wr->wr.rdma.rkey++;
	post(&a, wr);
	submit(&a, IBV_WR_RDMA_WRITE_WITH_IMM, 8);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	assert_int_equal(expect_receive(&b, 0, IBV_WC_SUCCESS).byte_len, 8);
	expect_state(&b, IBV_QPS_RTS);
	expect_copied(&b, 8);
}

TEST_ON_EVERY_LINK(an_unreliable_receive_that_is_too_short_fails_in_silence)
{
	for (int is_ud = 0; is_ud < 2; is_ud++) {
		uint32_t room = is_ud ? GRH_SIZE + 7 : 7;

		restart();
		connect_pair(is_ud ? IBV_QPT_UD : IBV_QPT_UC);
		receive(&b, room);
		submit(&a, IBV_WR_SEND, 8);
		run();
		expect_send(&a, 0, IBV_WC_SUCCESS);
		expect_receive(&b, 0, IBV_WC_LOC_LEN_ERR);
		assert_true(is_untouched(&b, room, MTU));
		assert_int_equal(b.sent_count, 0);
	}
}

static struct ibv_wc exchange_datagram(uint32_t length)
{
	struct ibv_wc wc;

	connect_pair(IBV_QPT_UD);
	receive(&b, GRH_SIZE + length);
	submit(&a, IBV_WR_SEND_WITH_IMM, length);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	wc = expect_receive(&b, 0, IBV_WC_SUCCESS);
	assert_int_equal(wc.byte_len, GRH_SIZE + length);
	assert_int_equal(wc.src_qp, a.qp->qpn);
	assert_int_equal(wc.imm_data, IMMEDIATE);
	assert_memory_equal(b.memory + GRH_SIZE, a.memory, length);
	return wc;
}

TEST_ON_EVERY_LINK(a_datagram_over_ipv4_has_its_header_at_offset_20)
{
	const struct iphdr *ip = (const struct iphdr *)(b.memory + 20);
	uint32_t sum = 0;

	a.attr.ah_attr.grh.traffic_class = 0x68;
	assert_int_equal(exchange_datagram(13).wc_flags, IBV_WC_GRH | IBV_WC_WITH_IMM);
	assert_true(ip->version == 4 && ip->ihl == 5 && ip->protocol == IPPROTO_UDP);
	assert_true(ip->tos == 0x68 && ip->ttl == 64);
	assert_int_equal(ntohl(ip->saddr), 0xc0000201);
	assert_int_equal(ntohl(ip->daddr), 0xc0000202);
	assert_int_equal(ntohs(ip->tot_len), 20 + 8 + 12 + 8 + 4 + 16 + 4);
	for (int i = 20; i < GRH_SIZE; i += 2)
		sum += b.memory[i] << 8 | b.memory[i + 1];
	assert_int_equal(sum % 0xffff, 0);
}

TEST(a_datagram_over_ipv6_starts_with_its_header)
{
	const struct ip6_hdr *ip = (const struct ip6_hdr *)b.memory;
	struct ibv_global_route *route = &a.attr.ah_attr.grh;

	route->dgid = b.device->port.gids[SIM_GID_IPV6].gid;
	route->sgid_index = SIM_GID_IPV6;
	route->traffic_class = 0x68;
	route->flow_label = 0x12345;
	assert_true(exchange_datagram(4096).wc_flags & IBV_WC_GRH);
	assert_int_equal(ntohl(ip->ip6_flow), 0x66812345);
	assert_int_equal(ntohs(ip->ip6_plen), 8 + 12 + 8 + 4 + 4096 + 4);
	assert_true(ip->ip6_nxt == IPPROTO_UDP && ip->ip6_hlim == 64);
	assert_memory_equal(&ip->ip6_src, &a.device->port.gids[SIM_GID_IPV6].gid, 16);
	assert_memory_equal(&ip->ip6_dst, &route->dgid, 16);
}

TEST(on_infiniband_lids_are_enough)
{
	struct ibv_wc wc;

	restart_on_infiniband();
	a.attr.ah_attr.sl = 5;
	wc = exchange_datagram(13);
	assert_false(wc.wc_flags & IBV_WC_GRH);
	assert_int_equal(wc.slid, a.device->port.lid);
	assert_int_equal(wc.sl, 5);

	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	run();
	expect_send(&a, 1, IBV_WC_SUCCESS);
}

static void send_with_qkey(uint32_t qkey)
{
	struct ibv_send_wr *wr = request(&a, IBV_WR_SEND, 8);

	wr->wr.ud.remote_qkey = qkey;
	post(&a, wr);
	run();
	expect_send(&a, wr->wr_id, IBV_WC_SUCCESS);
}

TEST(a_datagram_needs_a_receive_and_the_right_qkey)
{
	connect_pair(IBV_QPT_UD);
	send_with_qkey(b.attr.qkey);
	assert_int_equal(b.last_events[EVENT_DROPPED].cause, CAUSE_NO_RECEIVE);
	receive(&b, 100);
	send_with_qkey(b.attr.qkey + 1);
	assert_int_equal(b.last_events[EVENT_DROPPED].cause, CAUSE_WRONG_QKEY);
	expect_no_completion(&b);
	send_with_qkey(0x80000000); /* stands for the sender's own */
	expect_receive(&b, 0, IBV_WC_SUCCESS);
}

TEST(a_datagram_needs_an_address)
{
	connect_pair(IBV_QPT_UD);
	expect_refusal(EINVAL, qp_stage_send(a.qp, request(&a, IBV_WR_SEND, 8), NULL, &why));
}

TEST(a_datagram_beyond_the_mtu_is_a_local_length_error)
{
	a.device->port.mtu = IBV_MTU_1024;
	connect_pair(IBV_QPT_UD);
	submit(&a, IBV_WR_SEND, 1024);
	submit(&a, IBV_WR_SEND, 1025);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_LOC_LEN_ERR);
	assert_int_equal(a.sent_count, 1);
}

static const union ibv_gid group = { { 0xff, 0x0e, [15] = 1 } };
static const union ibv_gid other_group = { { 0xff, 0x0e, [15] = 2 } };

static void join(struct end *end, const union ibv_gid *gid)
{
	end->qp = make_qp(end, IBV_QPT_UD);
	bring_up(end, IBV_QPS_RTS);
	receive(end, 100);
	receive(end, 100);
	must(qp_attach_multicast(end->qp, gid, 0, &why));
}

TEST_ON_EVERY_LINK(multicast_reaches_each_member_once)
{
	struct qp *members[3];

	a.attr.ah_attr.grh.dgid = group;
	a.attr.ah_attr.grh.sgid_index = SIM_GID_IPV6;
	a.attr.dest_qp_num = QPN_MULTICAST;
	for (int i = 0; i < 3; i++) {
		join(&b, i < 2 ? &group : &other_group);
		members[i] = b.qp;
	}
	must(qp_attach_multicast(members[0], &group, 0, &why));
	join(&a, &group);
	send_with_qkey(b.attr.qkey);
	expect_receive(&a, 0, IBV_WC_SUCCESS);
	expect_receive(&b, 0, IBV_WC_SUCCESS);
	expect_receive(&b, 2, IBV_WC_SUCCESS);
	expect_no_completion(&b);

	expect_refusal(EBUSY, qp_destroy(members[0], &why));
	must(qp_detach_multicast(members[0], &group, &why));
	expect_refusal(EINVAL, qp_detach_multicast(members[0], &group, &why));
	send_with_qkey(b.attr.qkey);
	expect_receive(&b, 3, IBV_WC_SUCCESS);
	expect_no_completion(&b);

	must(qp_detach_multicast(a.qp, &group, &why));
	must(qp_detach_multicast(members[1], &group, &why));
	assert_true(b.device->wants_multicast);
	must(qp_detach_multicast(members[2], &other_group, &why));
	assert_false(b.device->wants_multicast);
}

TEST(only_ud_joins_and_only_groups)
{
	expect_refusal(EINVAL, qp_attach_multicast(make_qp(&a, IBV_QPT_RC), &group, 0, &why));
	expect_refusal(EINVAL,
		       qp_attach_multicast(make_qp(&a, IBV_QPT_UD),
					   &a.device->port.gids[SIM_GID_IPV6].gid, 0, &why));
}

TEST_ON_EVERY_LINK(xrc_delivers_to_the_srq_that_the_request_names)
{
	struct cq *other_cq = make_cq(&b, (struct cq_attr){ .size = 4 });
	struct srq *first;

	connect_pair(IBV_QPT_XRC_SEND);
	first = b.srq;
	receive(&b, 3 * MTU);
	b.srq = make_srq(&b, (struct srq_attr){ .domain = &b.domain, .cq = other_cq });
	receive(&b, 3 * MTU);
	submit(&a, IBV_WR_SEND, 3 * MTU);
	b.srq = first;
	submit(&a, IBV_WR_SEND, 8);
	run();
	assert_int_equal(expect_completion(other_cq, 1, IBV_WC_SUCCESS).byte_len, 3 * MTU);
	assert_int_equal(expect_receive(&b, 0, IBV_WC_SUCCESS).qp_num, b.qp->qpn);
	expect_copied(&b, 3 * MTU);
	expect_refusal(EBUSY, cq_destroy(other_cq, &why));
}

TEST_ON_EVERY_LINK(xrc_checks_keys_against_the_pd_of_the_srq)
{
	connect_pair(IBV_QPT_XRC_SEND);
	submit(&a, IBV_WR_RDMA_READ, 3 * MTU);
	b.pd = make_pd(&b);
	b.srq = make_srq(&b, (struct srq_attr){ .domain = &b.domain, .cq = b.receive_cq });
	submit(&a, IBV_WR_RDMA_WRITE, 8 * MTU);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_REM_ACCESS_ERR);
	expect_untouched(&b);
}

TEST(xrc_refuses_an_srq_of_another_domain)
{
	connect_pair(IBV_QPT_XRC_SEND);
	b.srq = make_srq(&b, (struct srq_attr){ .domain = &a.domain, .cq = b.receive_cq });
	receive(&b, 8);
	submit(&a, IBV_WR_SEND, 8);
	run();
	expect_send(&a, 0, IBV_WC_REM_INV_REQ_ERR);
	expect_no_completion(&b);
}

TEST(each_half_of_xrc_has_only_its_own_queue)
{
	connect_pair(IBV_QPT_XRC_SEND);
	expect_refusal(EINVAL, try_receive(&a, NULL, 0));
	expect_refusal(EINVAL, try_post(&b, request(&b, IBV_WR_SEND, 0)));
}

TEST(an_xrc_srq_can_go_in_the_middle_of_a_message)
{
	connect_pair(IBV_QPT_XRC_SEND);
	receive(&b, 2 * MTU);
	receive(&b, 2 * MTU);
	a.holds = 1 << 2;
	submit(&a, IBV_WR_SEND, 8);
	submit(&a, IBV_WR_SEND, 2 * MTU);
	run();
	if (srq_destroy(b.srq, &why) == EBUSY) {
		move_to(&b, IBV_QPS_RESET);
		must(srq_destroy(b.srq, &why));
	}
	disown(b.srq);
	sim_release(&sim);
	run_for(SECOND);
	expect_no_completion(&b);
	expect_copied(&b, MTU);
}

static void post_keyless_read(uint64_t address)
{
	struct ibv_send_wr *wr = request(&a, IBV_WR_RDMA_READ, 8);

	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = 0xff;
	post(&a, wr);
}

TEST_ON_EVERY_LINK(the_fence_of_ucx_needs_no_key)
{
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 3 * MTU);
	post_keyless_read(0);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_send(&a, 1, IBV_WC_SUCCESS);
	expect_copied(&b, 3 * MTU);
	expect_untouched(&a);

	post_keyless_read(8);
	run();
	expect_send(&a, 2, IBV_WC_REM_ACCESS_ERR);
}
