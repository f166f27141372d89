/* One work request whose memory fails on one side, and what must come of it. */
#pragma once

#include "guard/fragile.h"
#include "verbs/fixture.h"

struct mishap {
	enum ibv_wr_opcode opcode; /* SEND, RDMA_WRITE, RDMA_READ or ATOMIC_FETCH_AND_ADD */
	bool at_responder;
	enum damage damage; /* to the request's last page */
	uint32_t length;
	bool in_two_processes;
};

/* Connects a pair, has the mishap, checks all completions, events and states, and closes. */
void mishap_check(const struct mishap *mishap);
