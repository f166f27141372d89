/* The steps of an rdma_cm connection from the client to the server. */
#pragma once

#include "meter/meter.h"

#include <rdma/rdma_cma.h>

/* The server's is listening when this returns, at either end. */
struct rdma_event_channel *cm_open(const struct end *end);
/* Takes and acknowledges the next event. Returns its id. */
struct rdma_cm_id *cm_next_event(struct rdma_event_channel *channel, enum rdma_cm_event_type *type);
struct rdma_cm_id *cm_expect(struct rdma_event_channel *channel, enum rdma_cm_event_type expected);
struct rdma_cm_id *cm_resolve(struct rdma_event_channel *channel, struct end *end);
/* Connects or accepts. */
void cm_join(struct rdma_cm_id *id, const struct end *end);
