/* Each blow, to each end, after each step of some short exchanges in each of their conditions. */
#include "injector.h"

#define REQUESTS 2
#define LENGTH (3 * MTU)
#define ON_DEMAND (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_ON_DEMAND)

static const struct exchange {
	enum ibv_qp_type type;
	enum ibv_wr_opcode opcode;
	uint32_t length;
} exchanges[] = {
	{ IBV_QPT_RC, IBV_WR_SEND, LENGTH },
	{ IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM, LENGTH },
	{ IBV_QPT_RC, IBV_WR_RDMA_READ, LENGTH },
	{ IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD, 8 },
	{ IBV_QPT_UC, IBV_WR_SEND, LENGTH },
};

/* What the exchange is in the middle of when the blow comes. */
enum condition {
	CALM,
	LOSS,
	PAGING,
	STALL,
	RNR,
	LATE_COMPLETION,
	DRAINING,
	CONDITIONS
};
enum blow {
	RESET,
	DESTROY,
	DEREGISTER,
	ERROR,
	QP_FAULT,
	CQ_FAULT,
	SRQ_FAULT,
	RESIZE,
	BLOWS
};

static struct trial {
	const struct exchange *exchange;
	enum condition condition;
	enum blow blow;
	struct end *end;
	unsigned steps;
	uint64_t word;
} trial;

#define check(invariant)                                                                      \
	do {                                                                                  \
		if (!(invariant))                                                             \
			fail_msg("exchange %td, condition %d, blow %d to %c after %u steps: " \
				 "%s",                                                        \
				 trial.exchange - exchanges, trial.condition, trial.blow,     \
				 trial.end == &a ? 'a' : 'b', trial.steps, #invariant);       \
	} while (0)

static bool takes_receives(void)
{
	return trial.exchange->opcode == IBV_WR_SEND ||
	       trial.exchange->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static void begin(void)
{
	bool fetches = !takes_receives();

	restart();
	sim.network.conditions.jitter = LATENCY;
	a.attr.timeout = 11;
	a.attr.retry_cnt = a.attr.rnr_retry = 2;
	if (trial.condition == PAGING)
		reregister(trial.end, ON_DEMAND);
	if (trial.blow == SRQ_FAULT)
		trial.end->srq = make_srq(trial.end, (struct srq_attr){ 0 });
	connect_pair(trial.exchange->type);
	a.drops = b.drops = trial.condition == LOSS ? 0x2 : 0;
	if (trial.condition == STALL)
		strike(trial.end, (trial.end == &a) == fetches ? INJECT_SCATTER : INJECT_GATHER,
		       VERDICT_STALL, trial.exchange->length / 2);
	if (trial.condition == RNR)
		strike(&b, INJECT_RECEIVE, VERDICT_FAIL, 0);
	if (trial.condition == LATE_COMPLETION)
		strike(trial.end, INJECT_COMPLETION, VERDICT_STALL, 0);
	trial.word = *word(&b, 0);
	for (int i = 0; i < REQUESTS; i++) {
		if (takes_receives())
			receive(&b, LENGTH);
		submit(&a, trial.exchange->opcode, trial.exchange->length);
	}
	if (trial.condition == DRAINING)
		move_to(&a, IBV_QPS_SQD);
}

static void deal_blow(struct end *end)
{
	switch (trial.blow) {
	case RESET:
		move_to(end, IBV_QPS_RESET);
		break;
	case DESTROY:
		must(qp_destroy(disown(end->qp), &why));
		break;
	case DEREGISTER:
		must(region_destroy(disown(end->region), &why));
		break;
	case ERROR:
		move_to(end, IBV_QPS_ERR);
		break;
	case QP_FAULT:
		nic_fail_qp(end->qp);
		break;
	case CQ_FAULT:
		nic_fail_cq(end == &a ? a.receive_cq : b.send_cq);
		break;
	case SRQ_FAULT:
		nic_fail_srq(end->srq);
		break;
	default:
		must(cq_resize(end->send_cq, REQUESTS, &why));
		must(cq_resize(end->receive_cq, REQUESTS, &why));
		expect_refusal(EBUSY, cq_destroy(end->send_cq, &why));
	}
	if (trial.blow >= QP_FAULT)
		sim_settle(&sim);
}

static bool has_sent_data_since(const struct end *end, unsigned count)
{
	for (; count < end->sent_count; count++)
		if (end->sent[count].header.length)
			return true;
	return false;
}

/* Completions come once and in order, and none succeeds after one that failed. */
static unsigned count_successes(struct cq *cq, unsigned *count)
{
	unsigned successes = 0;
	struct ibv_wc wc;

	for (*count = 0; cq_poll(cq, 1, &wc); ++*count) {
		check(wc.wr_id == *count && (wc.status || successes == *count));
		successes += !wc.status;
	}
	return successes;
}

static void check_outcome(void)
{
	bool is_reliable = trial.exchange->type == IBV_QPT_RC;
	bool is_wiped = trial.blow <= DESTROY;
	unsigned sends, receives, sent = count_successes(a.send_cq, &sends);
	unsigned received = count_successes(b.receive_cq, &receives);

	if (is_wiped)
		check(!(trial.end == &a ? sends : receives));
	if (trial.end == &a && trial.blow >= ERROR && trial.blow != RESIZE)
		check(sends == REQUESTS);
	if (!(is_wiped && trial.end == &a) && trial.condition != DRAINING)
		check(sends == REQUESTS && (trial.blow != RESIZE || sent == REQUESTS));
	if (is_reliable && takes_receives() && !(is_wiped && trial.end == &b))
		check(received >= sent);
	if (trial.exchange->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		check(*word(&b, 0) - trial.word >= sent && *word(&b, 0) - trial.word <= REQUESTS);
	else if (received || (is_reliable && sent))
		check(!memcmp(a.memory, b.memory, LENGTH));
	check(is_untouched(&a, LENGTH, MTU) && is_untouched(&b, LENGTH, MTU));
}

/* False once the exchange is over before the blow. */
static bool try_it(void)
{
	struct end *end = trial.end;
	bool is_early = true;

	begin();
	for (unsigned i = 0; i < trial.steps && is_early; i++)
		is_early = sim_step(&sim, NEVER);
	deal_blow(end);

	size_t stored = end->stored_bytes;
	unsigned packets = end->sent_count;

	if (trial.blow != DEREGISTER && trial.blow != RESIZE)
		check(nic_deadline(&end->device->nic) == NEVER);
	run_for(SECOND);
	check(!sim_step(&sim, NEVER));
	if (trial.blow != RESIZE) {
		check(end->stored_bytes == stored && !has_sent_data_since(end, packets));
		check(trial.blow == DEREGISTER || end->sent_count == packets);
	}
	check_outcome();
	return is_early;
}

static void sweep(void)
{
	for (trial.blow = 0; trial.blow < BLOWS; trial.blow++) {
		for (int side = 0; side < 2; side++) {
			trial.end = side ? &b : &a;
			for (trial.steps = 0; try_it();)
				trial.steps++;
		}
	}
}

TEST_ON_EVERY_LINK(a_blow_at_any_step_of_an_exchange_ends_it_cleanly)
{
	for_each_row(exchange, exchanges) {
		trial.exchange = exchange;
		for (trial.condition = 0; trial.condition < CONDITIONS; trial.condition++)
			sweep();
	}
}
