/* Connection managers on the simulator's network, with clients that record what they are told. */
#pragma once

#include "cm/cm.h"
#include "sim/network.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define NODES 3
#define CM_EVENTS (CM_EVENT_TIMEWAIT_EXIT + 1)
#define CM_KINDS (CM_SIDR_REP + 1)

struct client {
	struct list link;
	struct node *node;
	struct cm_connection *connection; /* NULL once released */
	unsigned events[CM_EVENTS];
	struct cm_message heard; /* the request, or the message of the latest event that had one */
	uint64_t heard_at;
	bool timed_out;
};

/* Its member number is its index. */
struct node {
	struct cm cm;
	struct world *world;
	int verdict;		 /* for requests */
	struct client *newest;	 /* of those that a request made */
	unsigned requests;	 /* that were taken */
	const uint32_t *script;	 /* the next random numbers, up to a 0 */
	unsigned sent[CM_KINDS]; /* lost ones too */
	unsigned to_lose[CM_KINDS];
	uint8_t last_sent[MAD_SIZE];
};

struct world {
	struct network network;
	struct node nodes[NODES];
	struct list clients;
	uint32_t member_flags; /* CM_REMOTE_MEMBER puts each node on a host of its own */
	/* Called after a request or an event has been recorded. */
	void (*on_request)(struct client *client);
	void (*on_event)(struct client *client, enum cm_event event);
};

struct world *world_create(uint64_t seed, const struct network_conditions *conditions);
void world_destroy(struct world *world);
/* Runs for @duration; or, for NEVER, until nothing is left to happen. */
void world_run(struct world *world, uint64_t duration);
/* Has world_run() call @act(@client) after @delay. */
void world_schedule(struct client *client, uint64_t delay, void (*act)(struct client *client));

struct cm_peer peer_at(unsigned node);
/* An RC request from the QP @qpn. */
struct cm_message request_from(uint32_t qpn);
struct client *client_connect(struct node *node, unsigned to, const struct cm_message *request);
bool client_accept(struct client *client, uint32_t qpn);
void client_release(struct client *client);
