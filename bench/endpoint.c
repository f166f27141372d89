#include "endpoint.h"

#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define CM_PORT 7471
#define RESOLVE_MILLISECONDS 2000

static struct rdma_conn_param retry_for_ever = { .retry_count = 7, .rnr_retry_count = 7 };

void require(bool condition, const char *what)
{
	if (!condition)
		err(EXIT_FAILURE, "%s", what);
}

long parse_count(const char *text)
{
	char *end;
	long count = strtol(text, &end, 10);

	if (*end || count < 1)
		errx(EXIT_FAILURE, "'%s' is not a count", text);
	return count;
}

double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void endpoint_open(struct endpoint *endpoint)
{
	endpoint->channel = rdma_create_event_channel();
	require(endpoint->channel, "rdma_create_event_channel");
}

static struct rdma_cm_id *create_id(struct endpoint *endpoint)
{
	struct rdma_cm_id *id;

	require(!rdma_create_id(endpoint->channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	return id;
}

void endpoint_listen(struct endpoint *endpoint)
{
	struct sockaddr_in address = { AF_INET, htons(CM_PORT), { htonl(INADDR_LOOPBACK) } };
	struct rdma_cm_id *id = create_id(endpoint);

	require(!rdma_bind_addr(id, (struct sockaddr *)&address), "rdma_bind_addr");
	require(!rdma_listen(id, 0), "rdma_listen");
	fputs("listening\n", stderr);
}

struct rdma_cm_id *endpoint_next_event(struct endpoint *endpoint, enum rdma_cm_event_type *type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	require(!rdma_get_cm_event(endpoint->channel, &event), "rdma_get_cm_event");
	if (event->status)
		errx(EXIT_FAILURE, "%s, status %d", rdma_event_str(event->event), event->status);
	*type = event->event;
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

struct rdma_cm_id *endpoint_expect(struct endpoint *endpoint, enum rdma_cm_event_type expected)
{
	enum rdma_cm_event_type type;
	struct rdma_cm_id *id = endpoint_next_event(endpoint, &type);

	if (type != expected)
		errx(EXIT_FAILURE, "%s instead of %s", rdma_event_str(type),
		     rdma_event_str(expected));
	return id;
}

void endpoint_create_qp(struct endpoint *endpoint, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1 },
		.comp_mask = IBV_QP_INIT_ATTR_PD,
	};

	if (!endpoint->pd) {
		endpoint->pd = ibv_alloc_pd(id->verbs);
		endpoint->cq = ibv_create_cq(id->verbs, 2 * QUEUE_DEPTH, NULL, NULL, 0);
		require(endpoint->pd && endpoint->cq, "cannot create a PD and a CQ");
	}
	if (endpoint->uses_wr_interface) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
	}
	attr.pd = endpoint->pd;
	attr.send_cq = endpoint->cq;
	attr.recv_cq = endpoint->cq;
	require(!rdma_create_qp_ex(id, &attr), "rdma_create_qp_ex");
}

struct rdma_cm_id *endpoint_connect(struct endpoint *endpoint, const char *host)
{
	struct sockaddr_in address = { AF_INET, htons(CM_PORT) };
	struct rdma_cm_id *id = create_id(endpoint);

	if (inet_pton(AF_INET, host, &address.sin_addr) != 1)
		errx(EXIT_FAILURE, "'%s' is not an IPv4 address", host);
	require(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, RESOLVE_MILLISECONDS),
		"rdma_resolve_addr");
	endpoint_expect(endpoint, RDMA_CM_EVENT_ADDR_RESOLVED);
	require(!rdma_resolve_route(id, RESOLVE_MILLISECONDS), "rdma_resolve_route");
	endpoint_expect(endpoint, RDMA_CM_EVENT_ROUTE_RESOLVED);
	endpoint_create_qp(endpoint, id);
	require(!rdma_connect(id, &retry_for_ever), "rdma_connect");
	return endpoint_expect(endpoint, RDMA_CM_EVENT_ESTABLISHED);
}

void endpoint_accept(struct rdma_cm_id *id)
{
	require(!rdma_accept(id, &retry_for_ever), "rdma_accept");
}

void endpoint_destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	require(!rdma_destroy_id(id), "rdma_destroy_id");
}
