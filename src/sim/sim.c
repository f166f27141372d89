/* The simulated devices, and the loop that moves them through time. */
#include "sim/environment.h"

#include <stdlib.h>
#include <string.h>

/* Small tables, since a run makes few objects and there are many runs. */
#define MAX_QPS (2 * QPN_BLOCK_SIZE)
#define MAX_KEYS 1024

static uint64_t now(struct nic *nic)
{
	return sim_device_of(nic)->sim->network.now;
}

static uint32_t draw(struct nic *nic)
{
	return random_next(&sim_device_of(nic)->sim->random);
}

static int lease_qpn_block(struct nic *nic, uint32_t *block, struct refusal *why)
{
	*block = ++sim_device_of(nic)->sim->leased_blocks;
	return 0;
}

static void want_multicast(struct nic *nic, bool wanted)
{
	sim_device_of(nic)->wants_multicast = wanted;
}

static void resolve_pages(struct nic *nic, const struct page_fault *fault)
{
	struct sim_device *device = sim_device_of(nic);
	struct envelope pages = { .kind = CARRIES_PAGES, .fault = *fault };

	network_schedule(&device->sim->network, device->sim->config.page_delay, device->index,
			 &pages, sizeof(pages));
}

static void observe(struct nic *nic, const struct event *event)
{
	struct sim *sim = sim_device_of(nic)->sim;

	sim->hooks.observed(sim, event);
}

static void init_port(struct port *port, uint8_t host, bool is_infiniband)
{
	enum ibv_gid_type type = is_infiniband ? IBV_GID_TYPE_IB : IBV_GID_TYPE_ROCE_V2;

	port->is_roce = !is_infiniband;
	port->state = IBV_PORT_ACTIVE;
	port->mtu = IBV_MTU_4096;
	port->lid = is_infiniband ? host : 0;
	port->gid_count = 2;
	port->gids[SIM_GID_IPV4] =
		(struct gid_entry){ { { [10] = 0xff, 0xff, 192, 0, 2, host } }, type };
	port->gids[SIM_GID_IPV6] =
		(struct gid_entry){ { { 0x20, 0x01, 0x0d, 0xb8, [15] = host } }, type };
}

static bool prefers_direct(struct nic *nic, struct qp *qp)
{
	return qp->transport == TRANSPORT_RC &&
	       sim_device_of(nic)->sim->config.link == SIM_LINK_DIRECT;
}

static void init_device(struct sim *sim, unsigned index)
{
	struct sim_device *device = &sim->devices[index];
	enum sim_link link = sim->config.link;
	struct nic_config config = {
		.ops = { .now = now,
			 .random = draw,
			 .lease_qpn_block = lease_qpn_block,
			 .connect = sim_connect,
			 .disconnect = sim_disconnect,
			 .transmit = sim_transmit,
			 .prefers_direct = prefers_direct,
			 .execute = sim_execute,
			 .is_in_transit = link == SIM_LINK_PACKETS ? NULL : sim_is_in_transit,
			 .peer_aperture = sim_peer_aperture,
			 .want_multicast = want_multicast,
			 .copy = sim_copy,
			 .place = sim_copy,
			 .atomic = sim_atomic,
			 .resolve_pages = resolve_pages,
			 .observe = observe },
		.limits = NIC_LIMITS,
		.ports = &device->port,
		.port_count = 1,
		.window = sim->config.window,
		.observed_events = sim->hooks.observed ? COUNTED_EVENTS : 0,
		.distinct_keys = sim->config.distinct_keys,
	};
	size_t size;

	config.limits.max_qp = sim->config.max_objects ?: MAX_QPS;
	config.limits.max_mr = sim->config.max_objects ?: MAX_KEYS;
	size = round_up(aperture_size(&config.limits), CACHE_LINE);
	config.aperture = aligned_alloc(CACHE_LINE, size);
	if (!config.aperture)
		abort();
	memset(config.aperture, 0, size);

	device->sim = sim;
	device->index = index;
	list_init(&device->waiters);
	list_init(&device->backlog);
	for (unsigned i = 0; i < SIM_MAX_DEVICES; i++)
		congestion_init(&device->congestions[i], sim->config.socket_buffer);
	init_port(&device->port, index + 1, sim->config.is_infiniband);
	sim_init_rules(device);
	nic_init(&device->nic, &config);
}

void sim_init(struct sim *sim, const struct sim_config *config, const struct sim_hooks *hooks)
{
	*sim = (struct sim){ .config = *config, .hooks = *hooks, .random = { config->seed } };
	network_init(&sim->network, random_next(&sim->random), &config->conditions);
	list_init(&sim->held);
	sim_select_memory(sim);
	for (unsigned i = 0; i < config->device_count; i++)
		init_device(sim, i);
}

void sim_finish(struct sim *sim)
{
	for (unsigned i = 0; i < sim->config.device_count; i++) {
		struct aperture *aperture = sim->devices[i].nic.config.aperture;

		injector_finish(&sim->devices[i].injector);
		nic_finish(&sim->devices[i].nic);
		free(aperture);
		frames_free(&sim->devices[i].backlog);
	}
	frames_free(&sim->held);
	network_finish(&sim->network);
}

void sim_settle(struct sim *sim)
{
	for (unsigned i = 0; i < sim->config.device_count; i++) {
		struct sim_device *device = &sim->devices[i];

		sim_drain_backlog(device);
		while (nic_has_work(&device->nic))
			nic_run(&device->nic);
	}
}

static void deliver(struct sim *sim, struct frame *frame)
{
	const struct envelope *envelope = (const struct envelope *)frame->bytes;
	struct sim_device *device = &sim->devices[frame->to];

	switch (envelope->kind) {
	case CARRIES_PACKET:
	case CARRIES_BURST:
		sim_receive(device, frame);
		return;
	case CARRIES_ROOM:
		nic_wake(&device->nic, &device->waiters);
		break;
	case CARRIES_RESUME:
		congestion_resume(&device->nic, envelope->congestion);
		break;
	case CARRIES_PAGES:
		nic_pages_resolved(&device->nic, &envelope->fault);
		break;
	}
	free(frame);
}

static uint64_t deadline_of(const struct sim_device *device)
{
	return MAX(MIN(nic_deadline(&device->nic), device->injector.deadline),
		   device->sim->network.now);
}

static void expire(struct sim_device *device, uint64_t time)
{
	if (device->injector.deadline <= time)
		injector_expire(&device->injector);
	nic_expire(&device->nic, time);
}

bool sim_step(struct sim *sim, uint64_t limit)
{
	struct network *network = &sim->network;
	uint64_t deadline = NEVER, next;
	struct frame *frame;

	sim_settle(sim);
	for (unsigned i = 0; i < sim->config.device_count; i++)
		deadline = MIN(deadline, deadline_of(&sim->devices[i]));
	next = MIN(deadline, network_next_arrival(network));
	if (next == NEVER || next > limit)
		return false;

	frame = network_advance(network, deadline);
	if (!frame)
		for (unsigned i = 0; i < sim->config.device_count; i++)
			expire(&sim->devices[i], network->now);
	/* A busy link hands over several frames before the engine has its turn. */
	while (frame) {
		deliver(sim, frame);
		frame = random_chance(&sim->random, sim->config.batch_percent) ?
				network_advance(network, network->now) :
				NULL;
	}
	sim_settle(sim);
	return true;
}

void sim_run_for(struct sim *sim, uint64_t duration)
{
	uint64_t limit = sim->network.now + duration;

	while (sim_step(sim, limit))
		continue;
	sim->network.now = limit;
}
