/* Many rdma_cm connections between a client and a server, all open at once. */
#include "scale/verbs.h"
#include "scale/workloads.h"

#include <err.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <unistd.h>

#define CM_PORT 7471
#define RESOLVE_MILLISECONDS 2000

struct trial {
	unsigned count;
	struct cost costs[2];
};

struct end {
	bool is_server;
	struct sockaddr_in server;
	struct rdma_event_channel *channel;
	struct device device;
};

static struct rdma_conn_param terms = { .retry_count = 7, .rnr_retry_count = 7 };

static struct rdma_cm_id *expect(const struct end *end, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	require(!rdma_get_cm_event(end->channel, &event), "rdma_get_cm_event");
	if (event->event != type)
		errx(EXIT_FAILURE, "%s, status %d, instead of %s", rdma_event_str(event->event),
		     event->status, rdma_event_str(type));
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct rdma_cm_id *create_id(const struct end *end)
{
	struct rdma_cm_id *id;

	require(!rdma_create_id(end->channel, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	return id;
}

static struct rdma_cm_id *listen_for_all(struct end *end)
{
	struct rdma_cm_id *id = create_id(end);

	require(!rdma_bind_addr(id, (struct sockaddr *)&end->server) && !rdma_listen(id, 0),
		"cannot listen");
	return id;
}

static struct rdma_cm_id *resolve(struct end *end)
{
	struct rdma_cm_id *id = create_id(end);

	require(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&end->server, RESOLVE_MILLISECONDS),
		"rdma_resolve_addr");
	expect(end, RDMA_CM_EVENT_ADDR_RESOLVED);
	require(!rdma_resolve_route(id, RESOLVE_MILLISECONDS), "rdma_resolve_route");
	return expect(end, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

/* The client has the ID already. */
static struct ibv_qp *establish(const struct end *end, struct rdma_cm_id **id)
{
	struct ibv_qp_init_attr init = qp_with_depth(&end->device, 1);

	if (end->is_server)
		*id = expect(end, RDMA_CM_EVENT_CONNECT_REQUEST);
	require(!rdma_create_qp(*id, end->device.pd, &init), "rdma_create_qp");
	require(end->is_server ? !rdma_accept(*id, &terms) : !rdma_connect(*id, &terms),
		"cannot connect");
	return expect(end, RDMA_CM_EVENT_ESTABLISHED)->qp;
}

static void take_down(const struct end *end, struct rdma_cm_id *id)
{
	if (end->is_server)
		require(expect(end, RDMA_CM_EVENT_DISCONNECTED) == id, "the wrong one has ended");
	require(!rdma_disconnect(id), "rdma_disconnect");
	if (!end->is_server)
		expect(end, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_qp(id);
	require(!rdma_destroy_id(id), "rdma_destroy_id");
}

static void connect_many(unsigned rank, void *state)
{
	struct trial *trial = state;
	unsigned count = trial->count;
	struct end end = { rank,
			   { AF_INET, htons(CM_PORT), { htonl(INADDR_LOOPBACK) } },
			   rdma_create_event_channel() };
	struct rdma_cm_id **ids = map_private(count * sizeof(struct rdma_cm_id *)), *first;
	struct ibv_qp **qps = map_private(count * sizeof(struct ibv_qp *));
	struct cost *cost = &trial->costs[rank];

	require(end.channel, "rdma_create_event_channel");
	first = end.is_server ? listen_for_all(&end) : resolve(&end);
	end.device = device_open(first->verbs, 2 * count, count * sizeof(uint64_t[2]));
	group_pin(rank);
	group_meet();
	establish(&end, &first);

	double before = resident_bytes(getpid()), start = seconds_now();

	for (unsigned i = 0; !end.is_server && i < count; i++)
		ids[i] = resolve(&end);
	cost->seconds[PHASE_CREATE] = lap(&start) / count;
	for (unsigned i = 0; i < count; i++)
		qps[i] = establish(&end, &ids[i]);
	cost->seconds[PHASE_CONNECT] = lap(&start) / count;
	greet_on_each(&end.device, qps, count);
	cost->seconds[PHASE_USE] = lap(&start) / count;
	cost->bytes = (resident_bytes(getpid()) - before) / count;
	group_meet();
	lap(&start);
	for (unsigned i = 0; i < count; i++)
		take_down(&end, ids[i]);
	cost->seconds[PHASE_DESTROY] = lap(&start) / count;
}

struct cost cost_of_connections(unsigned count)
{
	struct trial trial = { count };

	group_run(2, connect_many, &trial, sizeof(trial));
	return trial.costs[0];
}
