#include "guard/mishap.h"

#include <unistd.h>

#define REQUEST_ID 1
#define RECEIVE_ID 2

struct victim {
	struct mishap mishap;
	struct fragile memory;
	struct ibv_mr *mr;
	uint32_t lkey, rkey;
};

static void register_and_spoil(struct side *side, void *argument)
{
	struct victim *victim = argument;
	size_t page = getpagesize(), length = round_up(victim->mishap.length, page);

	victim->memory = fragile_create(length);
	victim->mr = ibv_reg_mr(side->pd, victim->memory.bytes, length, ACCESS_ALL);
	assert_non_null(victim->mr);
	victim->lkey = victim->mr->lkey;
	victim->rkey = victim->mr->rkey;
	fragile_spoil(&victim->memory, length - page, victim->mishap.damage);
}

static void release(struct side *side, void *argument)
{
	struct victim *victim = argument;

	assert_int_equal(ibv_dereg_mr(victim->mr), 0);
	fragile_destroy(&victim->memory);
}

/* SIGBUS counts as a failure of the hardware, and the rest as protection errors. */
static void expect_responder_failure(struct pair pair, const struct mishap *mishap)
{
	bool is_hardware = mishap->damage == DAMAGE_TRUNCATED;

	if (mishap->opcode == IBV_WR_SEND) {
		side_expect(pair.a, REQUEST_ID, IBV_WC_REM_OP_ERR);
		side_expect(pair.b, RECEIVE_ID,
			    is_hardware ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR);
	} else {
		side_expect(pair.a, REQUEST_ID,
			    is_hardware ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR);
		assert_int_equal(side_wait_event(pair.b).event_type,
				 is_hardware ? IBV_EVENT_QP_FATAL : IBV_EVENT_QP_ACCESS_ERR);
	}
	assert_int_equal(side_state(pair.b), IBV_QPS_ERR);
}

void mishap_check(const struct mishap *mishap)
{
	struct pair pair = pair_open(&default_setup, mishap->in_two_processes);
	struct side *side = mishap->at_responder ? pair.b : pair.a;
	struct work request = { mishap->opcode, REQUEST_ID, SPAN(0, mishap->length) };
	struct work receive = { .wr_id = RECEIVE_ID, SPAN(0, mishap->length) };
	struct work *local = mishap->at_responder ? &receive : &request;
	struct victim victim = { *mishap };
	bool is_hardware = mishap->damage == DAMAGE_TRUNCATED;

	side_run(side, register_and_spoil, &victim, sizeof(victim));
	local->spans[0].offset = (uintptr_t)victim.memory.bytes - side->self.address;
	local->lkey = victim.lkey;
	if (mishap->at_responder) {
		request.remote_offset = local->spans[0].offset;
		request.rkey = victim.rkey;
	}
	if (mishap->opcode == IBV_WR_SEND)
		assert_int_equal(side_try_receive(pair.b, receive), 0);
	assert_int_equal(side_try_post(pair.a, request), 0);

	if (mishap->at_responder) {
		expect_responder_failure(pair, mishap);
	} else {
		side_expect(pair.a, REQUEST_ID,
			    is_hardware ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR);
		assert_int_equal(side_state(pair.b), IBV_QPS_RTS);
	}
	assert_int_equal(side_state(pair.a), IBV_QPS_ERR);
	side_run(side, release, &victim, sizeof(victim));
	pair_close(pair);
}
