/* The RDS protocol on a simulated device, with sockets and a connection manager that check it. */
#pragma once

#include "fuzz.h"
#include "rds/session.h"
#include "sim/sim.h"

#define PEER_QPN 0x123456
#define MOST_MESSAGES 32

struct rds_victim {
	struct sim sim;
	struct rds rds;
	struct rds_route route;
	uint64_t stalled[RDS_MAP_WORDS];
	bool is_full;
	unsigned handshakes;
	struct message {
		struct outgoing outgoing;
		struct rds_transfer transfer;
		bool is_held;
	} messages[MOST_MESSAGES];
};

void rds_victim_start(struct rds_victim *victim, struct input *input);
void rds_victim_finish(struct rds_victim *victim);
/* Runs for @duration, or until nothing is due at once. */
void rds_victim_run(struct rds_victim *victim, uint64_t duration);
/* A REQ with this private data. */
void rds_victim_call(struct rds_victim *victim, const struct rds_route *route, const uint8_t *data);
/* Something that its sockets or its host do. */
void rds_victim_act(struct rds_victim *victim, struct input *input);
