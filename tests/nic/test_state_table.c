/* ibv_modify_qp's table: every pair of states, and every attribute bit, for every type of QP. */
#include "rig.h"

#define ATTRIBUTE_BITS 21

enum {
	AV = IBV_QP_AV,
	ACCESS = IBV_QP_ACCESS_FLAGS,
	CUR = IBV_QP_CUR_STATE,
	PKEY = IBV_QP_PKEY_INDEX,
	PORT = IBV_QP_PORT,
	QKEY = IBV_QP_QKEY,
	ALT = IBV_QP_ALT_PATH,
	MIG = IBV_QP_PATH_MIG_STATE,
	RNR_TIMER = IBV_QP_MIN_RNR_TIMER,
	SQ_PSN = IBV_QP_SQ_PSN,
	NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY,
	PEER = AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	RESPONDER = IBV_QP_MAX_DEST_RD_ATOMIC | RNR_TIMER,
	REQUESTER = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	INIT = PKEY | PORT | ACCESS,
	RTR = ALT | ACCESS | PKEY,
	RTS = CUR | ALT | ACCESS | MIG,
	SQD = AV | ALT | ACCESS | PKEY | MIG,
};

static const enum ibv_qp_type types[] = { IBV_QPT_UD, IBV_QPT_UC, IBV_QPT_RC, IBV_QPT_XRC_SEND,
					  IBV_QPT_XRC_RECV };

/* Linux takes these out of the mask before it looks at the table. */
static const int ignored[] = { 0, 0, 0, RESPONDER, REQUESTER & ~IBV_QP_TIMEOUT };

/* The masks are in the order of the types above. Those to RESET and ERR take no attribute. */
static const struct transition {
	enum ibv_qp_state from, to;
	int required[ARRAY_SIZE(types)], optional[ARRAY_SIZE(types)];
} transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, { PKEY | PORT | QKEY, INIT, INIT, INIT, INIT } },
	{ IBV_QPS_INIT, IBV_QPS_INIT, { 0 }, { PKEY | PORT | QKEY, INIT, INIT, INIT, INIT } },
	{ IBV_QPS_INIT,
	  IBV_QPS_RTR,
	  { 0, PEER, PEER | RESPONDER, PEER, PEER | RESPONDER },
	  { PKEY | QKEY, RTR, RTR, RTR, RTR } },
	{ IBV_QPS_RTR,
	  IBV_QPS_RTS,
	  { SQ_PSN, SQ_PSN, SQ_PSN | REQUESTER, SQ_PSN | REQUESTER, SQ_PSN | IBV_QP_TIMEOUT },
	  { CUR | QKEY, RTS, RTS | RNR_TIMER, RTS, RTS | RNR_TIMER } },
	{ IBV_QPS_RTS,
	  IBV_QPS_RTS,
	  { 0 },
	  { CUR | QKEY, RTS, RTS | RNR_TIMER, RTS, RTS | RNR_TIMER } },
	{ IBV_QPS_SQD,
	  IBV_QPS_RTS,
	  { 0 },
	  { CUR | QKEY, RTS, RTS | RNR_TIMER, RTS, RTS | RNR_TIMER } },
	{ IBV_QPS_RTS, IBV_QPS_SQD, { 0 }, { NOTIFY, NOTIFY, NOTIFY, NOTIFY, NOTIFY } },
	{ IBV_QPS_SQD,
	  IBV_QPS_SQD,
	  { 0 },
	  { PKEY | QKEY, SQD, SQD | PORT | REQUESTER | RESPONDER, SQD | PORT | REQUESTER,
	    SQD | PORT | IBV_QP_TIMEOUT | RESPONDER } },
	{ IBV_QPS_SQE, IBV_QPS_RTS, { 0 }, { CUR | QKEY, CUR | ACCESS } },
};

static const struct transition *find_transition(enum ibv_qp_state from, enum ibv_qp_state to)
{
	static const struct transition bare;

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return &bare;
	for_each_row(transition, transitions)
		if (transition->from == from && transition->to == to)
			return transition;
	return NULL;
}

static void reach(enum ibv_qp_state state)
{
	move_to(&a, IBV_QPS_RESET);
	bring_up(&a, MIN(state, IBV_QPS_RTS));
	if (state == IBV_QPS_SQE) {
		struct ibv_send_wr *wr = request(&a, IBV_WR_SEND, 1);

		wr->sg_list->lkey = 0;
		post(&a, wr);
		run();
	} else if (state > IBV_QPS_RTS) {
		move_to(&a, state);
	}
	expect_state(&a, state);
}

static void check_modify(enum ibv_qp_state from, enum ibv_qp_state to, int mask, bool is_legal)
{
	struct ibv_qp_attr attr = a.attr, before, after;
	int error;

	reach(from);
	attr.qp_state = to;
	attr.cur_qp_state = from;
	attr.alt_ah_attr = attr.ah_attr;
	attr.alt_port_num = PORT_NUMBER;
	attr.timeout = attr.min_rnr_timer = attr.sq_psn = attr.rq_psn = attr.qkey = 3;
	before = query(&a);
	why.text[0] = '\0';
	error = qp_modify(a.qp, &attr, mask, &why);
	if (error != (is_legal ? 0 : EINVAL))
		fail_msg("type %d, %s to %s, mask %#x: error %d %s", a.qp->type,
			 qp_state_name(from), qp_state_name(to), mask, error, why.text);
	after = query(&a);
	assert_int_equal(after.qp_state, is_legal ? to : from);
	if (is_legal)
		return;
	assert_true(why.text[0]);
	assert_true(after.timeout == before.timeout && after.qkey == before.qkey &&
		    after.sq_psn == before.sq_psn && after.rq_psn == before.rq_psn &&
		    after.min_rnr_timer == before.min_rnr_timer);
}

static void check_transition(size_t column, enum ibv_qp_state from, enum ibv_qp_state to)
{
	const struct transition *transition = find_transition(from, to);
	int required, optional;

	if (from == to)
		check_modify(from, to, 0, transition != NULL);
	if (!transition) {
		check_modify(from, to, IBV_QP_STATE, false);
		for_each_row(other, transitions)
			check_modify(from, to, IBV_QP_STATE | other->required[column], false);
		return;
	}
	required = IBV_QP_STATE | transition->required[column];
	optional = transition->optional[column] | ignored[column];
	check_modify(from, to, required, true);
	check_modify(from, to, required | optional, true);
	for (int bit = IBV_QP_STATE << 1; bit < 1 << ATTRIBUTE_BITS; bit <<= 1)
		check_modify(from, to, required ^ bit, bit & optional);
}

TEST(every_transition_takes_exactly_its_attributes)
{
	for (size_t column = 0; column < ARRAY_SIZE(types); column++) {
		bool has_sqe = types[column] == IBV_QPT_UD || types[column] == IBV_QPT_UC;

		restart();
		a.qp = make_qp(&a, types[column]);
		a.attr.dest_qp_num = 0x1234;
		for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++)
			for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++)
				if (from != IBV_QPS_SQE || has_sqe)
					check_transition(column, from, to);
	}
}

#define BAD(member, value)                                                                  \
	{                                                                                   \
#member, offsetof(struct ibv_qp_attr, member), sizeof(a.attr.member), value \
	}

TEST(values_out_of_range_are_refused_by_name)
{
	static const struct {
		const char *name;
		size_t offset, size;
		uint64_t value;
	} bad_values[] = {
		BAD(port_num, 0),
		BAD(port_num, 2),
		BAD(pkey_index, 1000),
		BAD(path_mtu, 0),
		BAD(path_mtu, IBV_MTU_4096 + 1),
		BAD(dest_qp_num, 1 << 24),
		BAD(max_dest_rd_atomic, 17),
		BAD(max_rd_atomic, 17),
		BAD(min_rnr_timer, 32),
		BAD(timeout, 32),
		BAD(retry_cnt, 8),
		BAD(rnr_retry, 8),
		BAD(ah_attr.is_global, 0),
		BAD(ah_attr.port_num, 2),
		BAD(ah_attr.grh.sgid_index, 2),
	};

	create_pair(IBV_QPT_RC);
	for_each_row(bad, bad_values) {
		struct ibv_qp_attr attr = a.attr;

		memcpy((char *)&attr + bad->offset, &bad->value, bad->size);
		move_to(&a, IBV_QPS_RESET);
		why.text[0] = '\0';
		if (sim_bring_up(a.qp, &attr, IBV_QPS_RTS, &why) != EINVAL ||
		    !strstr(why.text, bad->name))
			fail_msg("%s = %lu: \"%s\"", bad->name, bad->value, why.text);
	}
}

TEST(a_query_returns_what_was_set_and_what_has_moved)
{
	struct ibv_qp_attr attr;

	a.attr.sq_psn = b.attr.rq_psn = 0xab000000 | FIRST_PSN; /* programs pass random 32 bits */
	connect_pair(IBV_QPT_RC);
	submit(&a, IBV_WR_RDMA_WRITE, 5 * MTU);
	run();
	expect_send(&a, 0, IBV_WC_SUCCESS);
	attr = query(&a);
	assert_int_equal(attr.sq_psn, PSN(5));
	assert_int_equal(query(&b).rq_psn, PSN(5));
	assert_int_equal(attr.dest_qp_num, b.qp->qpn);
	assert_int_equal(attr.path_mtu, IBV_MTU_1024);
	assert_int_equal(attr.timeout, a.attr.timeout);
	assert_int_equal(attr.qp_access_flags, ACCESS_REMOTE);
	assert_int_equal(attr.cap.max_send_wr, a.init.cap.max_send_wr);
	assert_memory_equal(&attr.ah_attr.grh.dgid, &a.attr.ah_attr.grh.dgid, 16);
}

TEST(changes_that_do_not_fit_the_moment_are_refused)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_UNKNOWN, .cur_qp_state = IBV_QPS_RTR };

	connect_pair(IBV_QPT_RC);
	expect_refusal(EINVAL, qp_modify(a.qp, &attr, IBV_QP_STATE, &why));
	expect_refusal(EINVAL, qp_modify(a.qp, &attr, CUR, &why));
	expect_refusal(EINVAL, qp_modify(a.qp, &attr, 1 << 30, &why));

	a.is_muted = true;
	submit(&a, IBV_WR_RDMA_WRITE, 8);
	move_to(&a, IBV_QPS_SQD);
	expect_refusal(EINVAL, qp_modify(a.qp, &a.attr, IBV_QP_TIMEOUT, &why));

	move_to(&b, IBV_QPS_RESET);
	b.device->port.mtu = IBV_MTU_512;
	expect_refusal(EINVAL, sim_bring_up(b.qp, &b.attr, IBV_QPS_RTR, &why));
	b.attr.path_mtu = IBV_MTU_512;
	b.attr.ah_attr.grh.dgid = (union ibv_gid){ 0 };
	expect_refusal(EINVAL, sim_bring_up(b.qp, &b.attr, IBV_QPS_RTR, &why));
	expect_state(&b, IBV_QPS_INIT);
}
