/* What our two benchmark programs share. They use the stock libraries alone; errors are fatal. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>

#define QUEUE_DEPTH 512

struct endpoint {
	struct rdma_event_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	bool uses_wr_interface;
};

/* Unless @condition holds, prints @what and errno and exits. */
void require(bool condition, const char *what);
long parse_count(const char *text);
double seconds_now(void);

void endpoint_open(struct endpoint *endpoint);
/* Prints "listening" once a client may connect. */
void endpoint_listen(struct endpoint *endpoint);
/* Takes and acknowledges the next event. Returns its id. */
struct rdma_cm_id *endpoint_next_event(struct endpoint *endpoint, enum rdma_cm_event_type *type);
struct rdma_cm_id *endpoint_expect(struct endpoint *endpoint, enum rdma_cm_event_type expected);
void endpoint_create_qp(struct endpoint *endpoint, struct rdma_cm_id *id);
/* Returns an established connection. */
struct rdma_cm_id *endpoint_connect(struct endpoint *endpoint, const char *host);
void endpoint_accept(struct rdma_cm_id *id);
void endpoint_destroy(struct rdma_cm_id *id);
