/*
 * The sockets of the simulated nodes, and the model that judges the protocol. It knows nothing of
 * sequence numbers or sessions: only what was sent, and what the promise to its sender allows.
 */
#pragma once

#include "rds_sim/cluster.h"

#define SOURCE_PORT 4000

struct letter {
	struct outgoing message;
	struct rds_transfer transfer;
	struct node *from, *to;
	unsigned number;
	bool is_refusable; /* its transfer names no region */
	bool is_cancelled;
	bool has_lost_node; /* one of its two has been killed before it was over */

	bool is_delivered, is_executed, is_over;
	int error, transfer_status;
};

/* Makes a message, to be changed at will before letter_post(). */
struct letter *letter_write(struct node *from, struct node *to, uint16_t port, uint32_t length);
void letter_add_transfer(struct letter *letter, enum transfer_kind kind, uint32_t length);
struct letter *letter_post(struct letter *letter);
struct letter *letter_send(struct node *from, struct node *to, uint16_t port, uint32_t length);
void letter_cancel(struct letter *letter);
/* Moves its payload, and spoils the old place. */
void letter_move(struct letter *letter);

/* Runs until every letter is over, which has to be within @patience. Returns how long it took. */
uint64_t ledger_settle(struct cluster *cluster, uint64_t patience);
/* The same, and none has failed. */
uint64_t ledger_deliver_all(struct cluster *cluster, uint64_t patience);

/* The rest is for the cluster. */

void ledger_finish(struct rds *rds, struct outgoing *message, int error, const char *reason,
		   int transfer_status);
bool ledger_deliver(struct rds *rds, const struct envelope *envelope, const struct iovec *pieces,
		    unsigned count);
int ledger_serve_transfer(struct rds *rds, const struct rds_transfer *transfer);
void ledger_note_death(struct node *node);
void ledger_free(struct cluster *cluster);
