/* The protocol's connection manager in the node: rdma_cm endpoints. All under the host's lock. */
#pragma once

#include "host/cm/endpoint.h"
#include "rds/rds.h"

struct handshakes {
	struct rds *rds;
	struct cm_service *service;
	struct endpoint listeners[2]; /* IPv4, IPv6 */
	struct list tidings;	      /* handshakes that have something to tell the protocol */
};

int handshakes_listen(struct handshakes *handshakes, struct refusal *why);
void handshakes_stop_listening(struct handshakes *handshakes);
/* Events come from inside the link, where no QP may be made, and wait for this. True if any did. */
bool handshakes_report(struct handshakes *handshakes);

/* These are the rds_ops of the same names. */
struct rds_handshake *handshake_connect(struct handshakes *handshakes,
					const struct rds_route *route,
					const struct rds_terms *terms, struct rds_session *session);
bool handshake_accept(struct rds_handshake *handshake, const struct rds_terms *terms);
void handshake_confirm(struct rds_handshake *handshake);
int handshake_qp_attributes(struct rds_handshake *handshake, enum ibv_qp_state state,
			    struct ibv_qp_attr *attributes);
void handshake_release(struct rds_handshake *handshake);
