/* Fault rules in the simulator: each fault, and RESET, at every packet of some short exchanges. */
#include "rig.h"

#include <stdio.h>

#define LENGTH (3 * MTU)
#define AT_REST (2 * SECOND)

/* The fetch-and-add has a word of its own, and the READ a stretch. */
#define WORD_OFFSET (8 * MTU)
#define READ_OFFSET (4 * MTU)

static const struct exchange {
	unsigned count;
	enum ibv_wr_opcode opcodes[4];
} exchanges[] = {
	{ 1, { IBV_WR_SEND } },
	{ 1, { IBV_WR_RDMA_WRITE_WITH_IMM } },
	{ 1, { IBV_WR_RDMA_READ } },
	{ 1, { IBV_WR_ATOMIC_FETCH_AND_ADD } },
	{ 4, { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND } },
};

enum outcome {
	SURVIVES,
	MAY_FAIL,
	IS_RESET, /* by its program, as soon as the rule has fired */
};

static const struct fault {
	const char *rule;
	enum outcome outcome;
} faults[] = {
	{ "drop dir=both" },
	{ "duplicate dir=both" },
	{ "delay dir=both for=5us" },
	{ "delay dir=both for=200ms" },
	{ "reorder dir=both" },
	{ "corrupt dir=both" },
	{ "ecn dir=both" },
	{ "hold dir=both for=100ms" },
	{ "partition for=100ms" },
	{ "port-down dir=both for=100ms" },
	{ "gid-change dir=both" },
	{ "addr-change dir=both" },
	{ "rnr" },
	{ "completion-delay for=100ms" },
	{ "page-stall for=10ms" },
	{ "page-stall for=10ms offset=1500" },
	{ "partition", MAY_FAIL },
	{ "memory-error", MAY_FAIL },
	{ "memory-error offset=1500", MAY_FAIL },
	{ "qp-error dir=both", MAY_FAIL },
	{ "cq-error dir=both", MAY_FAIL },
	{ "port-down dir=both", MAY_FAIL },
	{ "device-fatal dir=both", MAY_FAIL },
	{ "delay dir=both for=1ms", IS_RESET },
};

static struct active_rule *add_rule(struct end *end, const char *text)
{
	struct active_rule *rule;

	must(sim_add_rule(end->device, text, &rule, &why));
	return rule;
}

static uint32_t offset_of(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? WORD_OFFSET :
	       opcode == IBV_WR_RDMA_READ	     ? READ_OFFSET :
						       0;
}

static void start(const struct exchange *exchange)
{
	receive(&b, LENGTH);
	for (unsigned i = 0; i < exchange->count; i++) {
		enum ibv_wr_opcode opcode = exchange->opcodes[i];
		struct ibv_send_wr *wr =
			request(&a, opcode, offset_of(opcode) == WORD_OFFSET ? 8 : LENGTH);

		wr->sg_list->addr += offset_of(opcode);
		if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			wr->wr.atomic.remote_addr += WORD_OFFSET;
		else
			wr->wr.rdma.remote_addr += offset_of(opcode);
		post(&a, wr);
	}
}

/* Each request completes once and in order, none succeeds after a failure, and success is true. */
static void check_requests(const struct exchange *exchange, bool must_succeed, uint64_t original)
{
	bool has_failed = false;
	struct ibv_wc wc;

	for (unsigned i = 0; i < exchange->count; i++) {
		uint32_t offset = offset_of(exchange->opcodes[i]);

		assert_int_equal(cq_poll(a.send_cq, 1, &wc), 1);
		assert_int_equal(wc.wr_id, i);
		if (has_failed)
			assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		if (must_succeed)
			assert_int_equal(wc.status, IBV_WC_SUCCESS);
		has_failed |= wc.status != IBV_WC_SUCCESS;
		if (!has_failed && offset == WORD_OFFSET)
			assert_true(*word(&a, offset) == original &&
				    *word(&b, offset) == original + 1);
		else if (!has_failed)
			assert_memory_equal(a.memory + offset, b.memory + offset, LENGTH);
	}
	assert_int_equal(cq_poll(a.send_cq, 1, &wc), 0);
}

static void reset_on_firing(struct end *end, const struct active_rule *rule)
{
	while (!rule->firings && sim_step(&sim, NEVER))
		continue;
	move_to(end, IBV_QPS_RESET);
	end->stored_bytes = 0;
	run_for(AT_REST);
	assert_int_equal(end->stored_bytes, 0);
	expect_no_completion(end);
}

/* False once @nth is past the last. */
static bool try_fault(const struct exchange *exchange, const struct fault *fault, bool is_at_a,
		      unsigned nth)
{
	char text[RULE_TEXT_SIZE];
	struct ibv_wc wcs[2];

	restart();
	connect_pair(IBV_QPT_RC);
	snprintf(text, sizeof(text), "%s nth=%u", fault->rule, nth);

	uint64_t original = *word(&b, WORD_OFFSET);
	const struct active_rule *rule = add_rule(is_at_a ? &a : &b, text);

	start(exchange);
	if (fault->outcome == IS_RESET)
		reset_on_firing(is_at_a ? &a : &b, rule);
	run_for(AT_REST);
	assert_false(sim_step(&sim, NEVER));
	if (!is_at_a || (fault->outcome != IS_RESET && rule->rule.action != ACTION_CQ_ERROR))
		check_requests(exchange, fault->outcome == SURVIVES || !rule->firings, original);
	assert_in_range(*word(&b, WORD_OFFSET) - original, 0, 1);
	assert_in_range(cq_poll(b.receive_cq, 2, wcs), 0, 1);
	assert_true(is_untouched(&a, 0, READ_OFFSET));
	assert_true(is_untouched(&b, LENGTH, WORD_OFFSET - LENGTH));
	return rule->firings;
}

TEST_ON_EVERY_LINK(each_rule_at_every_packet)
{
	for_each_row(fault, faults) {
		unsigned firings = 0;

		for_each_row(exchange, exchanges) {
			for (int is_at_a = 0; is_at_a < 2; is_at_a++) {
				for (unsigned nth = 1; try_fault(exchange, fault, is_at_a, nth);
				     nth++)
					firings++;
			}
		}
		assert_true(firings >= 3);
	}
}

/* The first attempts that got through, as a bit for each PSN. */
static uint64_t survivors(uint32_t first_psn, bool has_rival, uint64_t seed)
{
	uint64_t passed = 0;

	restart();
	a.device->injector.seed = seed;
	create_pair(IBV_QPT_UC);
	a.attr.sq_psn = b.attr.rq_psn = first_psn;
	bring_up(&a, IBV_QPS_RTS);
	bring_up(&b, IBV_QPS_RTS);
	add_rule(&a, "drop rate=30%");

	struct qp *watched = a.qp;
	uint32_t peer = b.qp->qpn;

	if (has_rival)
		connect_pair(IBV_QPT_UC);

	struct qp *rival = a.qp;

	for (int i = 0; i < 8; i++) {
		a.qp = rival;
		if (has_rival)
			submit(&a, IBV_WR_RDMA_WRITE, i * MTU);
		a.qp = watched;
		submit(&a, IBV_WR_RDMA_WRITE, 8 * MTU);
		run();
	}
	for (unsigned i = 0; i < a.sent_count; i++) {
		if (a.sent[i].header.dest_qpn == peer)
			passed |= UINT64_C(1) << psn_diff(a.sent[i].header.psn, first_psn);
	}
	return passed;
}

TEST(the_seed_alone_picks_the_packets)
{
	uint64_t passed = survivors(FIRST_PSN, false, 1);

	assert_in_range(__builtin_popcountll(passed), 32, 56);
	assert_int_equal(survivors(0x123456, true, 1), passed);
	assert_int_not_equal(survivors(FIRST_PSN, false, 2), passed);
}

/* A hash of the PSN alone would drop the same packet for ever. */
TEST_ON_EVERY_LINK(a_retry_gets_a_chance_of_its_own)
{
	connect_pair(IBV_QPT_RC);

	const struct active_rule *rule = add_rule(&a, "drop rate=20%");

	submit(&a, IBV_WR_RDMA_WRITE, MEMORY_SIZE);
	run_for(60 * SECOND);
	expect_send(&a, 0, IBV_WC_SUCCESS);
	expect_copied(&b, MEMORY_SIZE);
	assert_in_range(100 * rule->firings / rule->matches, 17, 23);
}
