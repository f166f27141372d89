/*
 * RDS nodes on the simulator's engines, with the real connection manager. Node N has two ports:
 * 192.0.2.N+1, which its sockets are bound to, and 198.51.100.N+1. The two networks do not meet.
 */
#pragma once

#include "cm/cm.h"
#include "rds/rds.h"
#include "sim/sim.h"

#include <linux/rds.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define NETWORKS 2

struct node {
	struct rds rds;
	struct cm cm;
	struct cluster *cluster;
	unsigned index;
	bool is_running;
	struct port ports[NETWORKS];
	bool is_cut[NETWORKS]; /* silently */

	/* Its sockets. */
	uint64_t stalled[RDS_MAP_WORDS], peer_stalled[SIM_MAX_DEVICES][RDS_MAP_WORDS];
	bool is_full;
	unsigned pongs;
};

struct cluster {
	struct sim sim;
	struct network management; /* carries the CM's messages */
	struct node nodes[SIM_MAX_DEVICES];
	struct rds_config config; /* for nodes that start */
	bool hides_marks;	  /* so that each node takes the others for Linux */
	/* Sees each SEND of one packet, and may change it. Optional. */
	void (*tamper)(struct cluster *cluster, const struct qp *qp, uint8_t *bytes, size_t size);
	struct letter **letters; /* see ledger.h */
	unsigned letter_count;
};

extern const struct rds_config usual_config;

struct cluster *cluster_create(const struct sim_config *sim, const struct rds_config *config);
void cluster_destroy(struct cluster *cluster);
void cluster_run(struct cluster *cluster, uint64_t duration);

static inline uint64_t cluster_now(const struct cluster *cluster)
{
	return cluster->sim.network.now;
}

union ibv_gid node_address(const struct node *node, unsigned network);
void node_start(struct node *node);
/* As SIGKILL does: it says nothing to its peers. */
void node_kill(struct node *node);
void node_set_link(struct node *node, unsigned network, bool is_up);
void node_stall(struct node *node, uint16_t port, bool is_stalled);
bool node_sees_stall(const struct node *node, const struct node *peer, uint16_t port);
struct active_rule *node_add_rule(struct node *node, const char *text);
/* Fails unless it has exactly one connection. */
struct connection_report node_connection(const struct node *node);
