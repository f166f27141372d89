/* What a seed makes: the network, the devices and the connections between them. */
#include "workload.h"

#include <stdlib.h>
#include <string.h>

#define MAX_LIVES 2
#define HUGE_LENGTH 300000 /* more than a QP sends in one turn */
#define SPARE_BYTES 512	   /* for each buffer: gaps, a GRH, what is too long on purpose */

#define PICK(world, ...)                                  \
	((const uint32_t[]){ __VA_ARGS__ })[random_below( \
		&(world)->random, sizeof((uint32_t[]){ __VA_ARGS__ }) / sizeof(uint32_t))]

static struct sim_config choose_config(struct world *world)
{
	struct sim_config config = { .seed = random_next(&world->random), .max_objects = 64 };
	struct network_conditions *conditions = &config.conditions;

	config.device_count = PICK(world, 1, 2, 2, 3);
	config.link =
		PICK(world, SIM_LINK_PACKETS, SIM_LINK_PACKETS, SIM_LINK_BURSTS, SIM_LINK_DIRECT);
	config.full_percent = PICK(world, 0, 0, 5, 40);
	config.batch_percent = PICK(world, 0, 50, 100);
	config.page_delay = PICK(world, 0, 3, 30) * MICROSECOND;
	config.window = PICK(world, 1, 3, 16, 128, 128, NIC_MAX_WINDOW);
	config.distinct_keys = PICK(world, false, true);
	conditions->latency = PICK(world, 0, 1, 10) * MICROSECOND;
	conditions->jitter = PICK(world, 0, 1, 10) * MICROSECOND;
	if (random_chance(&world->random, 75)) {
		conditions->loss_percent = PICK(world, 0, 1, 5, 20);
		conditions->duplicate_percent = PICK(world, 0, 0, 2, 15);
		conditions->reorder_percent = PICK(world, 0, 0, 2, 15);
		conditions->reorder_delay = PICK(world, 5, 100, 3000) * MICROSECOND;
	}
	config.socket_buffer = PICK(world, 0, 20000, STOCK_SOCKET_BUFFER);
	world->is_orderly = !conditions->duplicate_percent && !conditions->reorder_percent;
	world->is_lossless = world->is_orderly && !conditions->loss_percent;
	trace(world, "link %d, window %u, %u%% full, %u%% lost, %u%% duplicated, %u%% reordered",
	      config.link, config.window, config.full_percent, conditions->loss_percent,
	      conditions->duplicate_percent, conditions->reorder_percent);
	return config;
}

struct region *world_register(struct world *world, const struct node *node, struct region_attr attr)
{
	struct region *region;

	attr.access |= IBV_ACCESS_LOCAL_WRITE;
	if (random_chance(&world->random, world->paging_percent))
		attr.access |= IBV_ACCESS_ON_DEMAND;
	must(world, region_create(node->pd, &attr, &region, &why));
	return region;
}

static void build_receiver(struct world *world, struct node *node, struct receiver *receiver,
			   uint32_t header_size)
{
	receiver->depth = random_between(&world->random, 1, world->max_receives);
	receiver->eagerness = PICK(world, 3, 30, 100);
	for (unsigned i = 0; i < receiver->depth; i++) {
		uint32_t length = header_size + world->max_length + PICK(world, 0, 1, 64);

		receiver->receives[i].buffer = buffer_create(world, node, length, MAX_SGES);
	}
}

static void build_srq(struct world *world, struct node *node, struct receiver *receiver,
		      struct srq_attr attr)
{
	build_receiver(world, node, receiver, 0);
	attr.sizes = (struct ibv_srq_attr){ .max_wr = receiver->depth, .max_sge = MAX_SGES };
	must(world, srq_create(node->pd, &attr, &world->owner, &receiver->srq, &why));
}

static void build_node(struct world *world, struct node *node, struct sim_device *device)
{
	struct cq_attr cq_attr = { .size = CQ_SIZE };
	uintptr_t arena = (uintptr_t)world->arena;

	node->device = device;
	must(world, pd_create(&device->nic, &node->pd, &why));
	must(world, cq_create(&device->nic, &cq_attr, &world->owner, &node->send_cq, &why));
	must(world, cq_create(&device->nic, &cq_attr, &world->owner, &node->receive_cq, &why));
	node->region = world_register(world, node,
				      (struct region_attr){ arena, world->arena_size, arena });
	xrc_domain_init(&node->domain);
	build_srq(world, node, &node->shared, (struct srq_attr){ 0 });
	build_srq(world, node, &node->xrc,
		  (struct srq_attr){ .domain = &node->domain, .cq = node->receive_cq });
}

static void build_qp(struct world *world, struct stream *stream, enum ibv_qp_type type)
{
	struct node *node =
		&world->nodes[random_below(&world->random, world->sim.config.device_count)];
	struct qp_init init = { .type = type, .port = &node->device->port };

	stream->node = node;
	if (type == IBV_QPT_XRC_RECV) {
		init.domain = &node->domain;
		stream->receiver = &node->xrc;
	} else {
		init.pd = node->pd;
		init.send_cq = node->send_cq;
		init.cap.max_send_wr = PICK(world, 1, 3, 8, 32, MAX_REQUESTS);
		init.cap.max_send_sge = MAX_SGES;
		init.cap.max_inline_data = MAX_INLINE;
		init.signals_all = random_chance(&world->random, 20);
	}
	if (type == IBV_QPT_RC && random_chance(&world->random, 30)) {
		init.receive_cq = node->receive_cq;
		init.srq = node->shared.srq;
		stream->receiver = &node->shared;
	} else if (type != IBV_QPT_XRC_SEND && type != IBV_QPT_XRC_RECV) {
		stream->receiver = &stream->own_receiver;
		build_receiver(world, node, stream->receiver, type == IBV_QPT_UD ? GRH_SIZE : 0);
		init.receive_cq = node->receive_cq;
		init.cap.max_recv_wr = stream->receiver->depth;
		init.cap.max_recv_sge = MAX_SGES;
	}
	must(world, qp_create(&node->device->nic, &init, &world->owner, &stream->qp, &why));
	stream->own_receiver.qp = stream->qp;
	stream->depth = init.cap.max_send_wr;
	stream->signals_all = init.signals_all;
}

static uint32_t choose_psn(struct world *world)
{
	uint32_t edge = PICK(world, 0, 0, 1 << 23, random_next(&world->random));

	return (edge - random_below(&world->random, 100)) & PSN_MASK;
}

static void connect_streams(struct world *world, struct stream ends[2], const uint32_t psns[2])
{
	enum ibv_mtu mtu = random_between(&world->random, IBV_MTU_256, IBV_MTU_4096);
	uint32_t reads[2];

	for (unsigned i = 0; i < 2; i++)
		reads[i] = PICK(world, 1, 2, 3, 16);
	for (unsigned i = 0; i < 2; i++) {
		struct stream *stream = &ends[i], *peer = &ends[!i];
		struct sim_device *device = stream->node->device;
		struct ibv_qp_attr attr = sim_qp_attr(peer->node->device, peer->qp->qpn);

		stream->peer = peer;
		attr.path_mtu = mtu;
		attr.sq_psn = psns[i];
		attr.rq_psn = psns[!i];
		attr.max_rd_atomic = reads[i];
		attr.max_dest_rd_atomic = reads[!i];
		attr.timeout = PICK(world, 8, 10, 14);
		attr.min_rnr_timer = PICK(world, 1, 5, 14, 22);
		must(world, sim_bring_up(stream->qp, &attr, IBV_QPS_RTS, &why));
		must(world, port_resolve_path(&device->nic, &device->port, "ah_attr", &attr.ah_attr,
					      &stream->path, &why));
		trace(world, "QP %#x: type %d on device %u, to QP %#x, MTU %u, %u READs at once",
		      stream->qp->qpn, stream->qp->type, device->index, peer->qp->qpn, 128U << mtu,
		      reads[i]);
	}
	plan_stream(world, &ends[0]);
	plan_stream(world, &ends[1]);
}

static void build_connection(struct world *world, struct stream ends[2])
{
	enum ibv_qp_type type = PICK(world, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC,
				     IBV_QPT_XRC_SEND, IBV_QPT_UC, IBV_QPT_UD);
	uint32_t psns[2];

	for (unsigned i = 0; i < 2; i++)
		psns[i] = choose_psn(world);
	build_qp(world, &ends[0], type);
	build_qp(world, &ends[1], type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type);
	connect_streams(world, ends, psns);
}

static void forget_first_life(struct world *world, struct stream *stream)
{
	struct receiver *own = &stream->own_receiver;

	for (unsigned i = 0; i < own->depth; i++) {
		own->receives[i].is_posted = false;
		buffer_allow(world, &own->receives[i].buffer, LEAVE_NONE);
	}
	own->posted = own->completed = 0;
	memset(stream->requests, 0, sizeof(*stream) - offsetof(struct stream, requests));
}

/*
 * Only a reliable QP can tell what was sent to its first life. Between hosts it does so by the
 * PSNs, which therefore move on; otherwise they start the same, which is the harder case.
 */
void world_restart(struct world *world, struct stream ends[2])
{
	bool keeps_qps = is_reliable(ends) && random_chance(&world->random, 70);
	uint32_t psns[2], leap = world->sim.config.link == SIM_LINK_PACKETS ? PSN_MASK / 4 : 0;
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	for (struct stream *stream = ends; stream < ends + 2; stream++) {
		trace(world, "QP %#x: is %s", stream->qp->qpn, keeps_qps ? "reset" : "destroyed");
		psns[stream - ends] = psn_add(stream->qp->attr.sq_psn, leap);
		must(world, keeps_qps ? qp_modify(stream->qp, &reset, IBV_QP_STATE, &why) :
					qp_destroy(stream->qp, &why));
	}
	for (struct stream *stream = ends; stream < ends + 2; stream++) {
		plan_discard(world, stream);
		forget_first_life(world, stream);
	}
	world->resets += keeps_qps;
	world->replacements += !keeps_qps;
	if (keeps_qps) {
		connect_streams(world, ends, psns);
	} else {
		memset(ends, 0, 2 * sizeof(*ends));
		build_connection(world, ends);
	}
}

static void plan_trouble(struct world *world)
{
	unsigned draw = random_below(&world->random, 100);

	if (random_chance(&world->random, 25))
		faults_add_nuisance(world);
	if (draw < 3)
		faults_strike_device(world);
	for (unsigned i = 0; draw >= 50 && i < world->stream_count; i += 2) {
		struct stream *stream = &world->streams[i];

		if (is_reliable(stream) && random_chance(&world->random, 50))
			plan_failure(world, stream);
		else if (random_chance(&world->random, 60))
			stream->restart_after = random_below(&world->random, stream->count);
	}
}

/* Errors show in completions, and the directed tests look at these events. */
static void ignore_async_event(struct nic_owner *owner, enum ibv_event_type type)
{
}

void world_build(struct world *world, const struct sim_hooks *hooks)
{
	struct sim_config config = choose_config(world);
	size_t buffers;

	sim_init(&world->sim, &config, hooks);
	world->owner.async_event = ignore_async_event;
	world->max_length = PICK(world, 200, 1024, 4096, 9000, 20000);
	world->max_requests = MAX_REQUESTS;
	world->max_receives = MAX_RECEIVES;
	if (random_chance(&world->random, 2)) {
		world->max_length = HUGE_LENGTH;
		world->max_requests = 6;
		world->max_receives = 2;
	}
	world->paging_percent = PICK(world, 0, 0, 50, 100);
	world->stream_count = 2 * random_between(&world->random, 1, MAX_CONNECTIONS);
	buffers = MAX_LIVES * world->stream_count *
			  (2 * world->max_requests + world->max_receives + 4) +
		  config.device_count * 2 * world->max_receives;
	arena_init(world, buffers * (world->max_length + SPARE_BYTES));
	for (unsigned i = 0; i < config.device_count; i++)
		build_node(world, &world->nodes[i], &world->sim.devices[i]);
	for (unsigned i = 0; i < world->stream_count; i += 2)
		build_connection(world, &world->streams[i]);
	plan_trouble(world);
}

void world_destroy(struct world *world)
{
	for_each_stream(stream, world) {
		must(world, qp_destroy(stream->qp, &why));
		plan_discard(world, stream);
	}
	for (unsigned i = 0; i < world->sim.config.device_count; i++) {
		struct node *node = &world->nodes[i];

		must(world, srq_destroy(node->shared.srq, &why));
		must(world, srq_destroy(node->xrc.srq, &why));
		must(world, cq_destroy(node->send_cq, &why));
		must(world, cq_destroy(node->receive_cq, &why));
		must(world, region_destroy(node->region, &why));
		must(world, pd_destroy(node->pd, &why));
	}
	sim_finish(&world->sim);
	arena_free(world);
}
