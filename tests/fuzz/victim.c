/* The victim's objects, and the watch on its memory and its packets. */
#include "victim.h"

#include "sim/environment.h"
#include "wire/codec.h"

#define PAGE 4096
#define GUARD_SIZE 1096
#define GUARD_BYTE 0xa5
#define WRITES (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define READS IBV_ACCESS_REMOTE_READ
#define ALL (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | ACCESS_FLUSH_GLOBAL)

static const struct {
	unsigned access;  /* of its region */
	unsigned reached; /* what the device may do to it, given a QP that allows all */
	bool is_local;
} areas[AREAS] = {
	[AREA_OPEN] = { ALL, ALL },
	[AREA_PAGED] = { ALL | IBV_ACCESS_ON_DEMAND, ALL },
	[AREA_DEVICE] = { ALL, 0 },
	[AREA_WINDOW] = { IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, ALL },
	[AREA_READ_ONLY] = { READS, READS },
	[AREA_WRITE_ONLY] = { WRITES, WRITES },
	[AREA_LOCAL] = { IBV_ACCESS_LOCAL_WRITE, WRITES | READS, true },
	[AREA_LOCAL_PAGED] = { IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND, WRITES | READS,
			       true },
	[AREA_PRIVATE] = { IBV_ACCESS_LOCAL_WRITE, 0 },
	[AREA_OTHER_DOMAIN] = { ALL, 0 },
	[AREA_DEREGISTERED] = { ALL, 0 },
};

const union ibv_gid victim_group = { { 0xff, 0x0e, [15] = 1 } };

static _Alignas(PAGE) struct plot {
	uint8_t before[GUARD_SIZE], bytes[AREA_SIZE], after[GUARD_SIZE];
} plots[AREAS];

static struct victim *current;

/* What lies outside the plots is the engine's own memory, which the sanitizer watches. */
static void check_access(const void *address, size_t length, unsigned right)
{
	size_t offset = (uintptr_t)address - (uintptr_t)plots, area = offset / sizeof(*plots);

	if (area >= AREAS || !length)
		return;
	offset = (const uint8_t *)address - plots[area].bytes;
	check(offset < AREA_SIZE && length <= AREA_SIZE - offset);
	check(areas[area].reached & right);
	check(areas[area].is_local || current->attr.qp_access_flags & right);
	current->effects += right != READS;
}

static enum cause copy(void *to, const void *from, size_t length)
{
	check_access(from, length, READS);
	check_access(to, length, IBV_ACCESS_REMOTE_WRITE);
	return sim_copy(to, from, length);
}

static enum cause atomic(uint64_t *word, const struct packet_header *request, uint64_t *original)
{
	check_access(word, sizeof(*word), IBV_ACCESS_REMOTE_ATOMIC);
	return sim_atomic(word, request, original);
}

static bool read_device(struct device_handlers *device, uint64_t offset, void *data, size_t length)
{
	check(offset <= AREA_SIZE && length <= AREA_SIZE - offset);
	memset(data, 1, length);
	return offset != sizeof(uint64_t);
}

static bool write_device(struct device_handlers *device, uint64_t offset, const void *data,
			 size_t length)
{
	check(offset <= AREA_SIZE && length <= AREA_SIZE - offset);
	check_initialised(data, length);
	return offset != sizeof(uint64_t);
}

static enum sim_fate check_sent(struct sim *sim, const struct qp *qp,
				const struct packet_header *header, const void *payload)
{
	uint8_t bytes[PACKET_MAX_HEADERS];
	size_t size = packet_encode(header, &(struct packet_marks){ 0 }, bytes);

	check(size && header->length <= 1U << qp->mtu_shift);
	check_initialised(bytes, size);
	check_initialised(payload, header->length);
	current->effects++;
	return SIM_DROP;
}

static void ignore_async_event(struct nic_owner *owner, enum ibv_event_type type)
{
}

static void ignore_event(struct sim *sim, const struct event *event)
{
}

static void register_area(struct victim *victim, enum area area)
{
	uintptr_t memory = (uintptr_t)plots[area].bytes;
	struct region_attr attr = { memory, AREA_SIZE, memory, areas[area].access };
	struct pd *pd = area == AREA_OTHER_DOMAIN ? victim->other_pd : victim->pd;

	if (area == AREA_DEVICE)
		attr.device = &victim->handlers;
	if (area == AREA_WINDOW) {
		attr.iova = attr.memory = (uintptr_t)&plots[area];
		attr.length = sizeof(plots[area]);
	}
	must_succeed(region_create(pd, &attr, &victim->regions[area], &why));
	victim->keys[area] =
		(struct ibv_sge){ memory, AREA_SIZE, victim->regions[area]->key->rkey };
}

static void make_objects(struct victim *victim, struct input *input)
{
	struct nic *nic = &victim->device->nic;
	struct cq_attr cq = { .size = take_one_of(input, 256, 256, 256, 3) };
	struct srq_attr srq = { .sizes = { .max_wr = 8, .max_sge = 3 } };

	must_succeed(pd_create(nic, &victim->pd, &why));
	must_succeed(pd_create(nic, &victim->other_pd, &why));
	must_succeed(cq_create(nic, &cq, &victim->owner, &victim->cq, &why));
	must_succeed(srq_create(victim->pd, &srq, &victim->owner, &victim->shared, &why));
	xrc_domain_init(&victim->domain);
	srq.domain = &victim->domain;
	srq.cq = victim->cq;
	for (unsigned i = 0; i < ARRAY_SIZE(victim->xrc); i++) {
		must_succeed(srq_create(victim->pd, &srq, &victim->owner, &victim->xrc[i], &why));
		srq.sizes.max_sge = 1;
	}
	for (enum area area = 0; area < AREAS; area++)
		register_area(victim, area);
	must_succeed(region_destroy(victim->regions[AREA_DEREGISTERED], &why));
	victim->regions[AREA_DEREGISTERED] = NULL;
	must_succeed(window_create(victim->pd, take_one_of(input, IBV_MW_TYPE_2, IBV_MW_TYPE_1),
				   &victim->window, &why));
}

static void choose_attributes(struct victim *victim, struct input *input)
{
	struct ibv_qp_attr *attr = &victim->attr;

	*attr = sim_qp_attr(victim->device, PEER_QPN);
	attr->ah_attr.grh.dgid.raw[15]++;
	attr->path_mtu = take_one_of(input, IBV_MTU_256, IBV_MTU_256, IBV_MTU_1024, IBV_MTU_4096);
	attr->sq_psn = attr->rq_psn = take_one_of(input, PSN_MASK - 2, 0, PSN_MASK / 2);
	attr->max_rd_atomic = attr->max_dest_rd_atomic = take_one_of(input, 2, 1, 16, 0);
	attr->retry_cnt = attr->rnr_retry = take_one_of(input, 7, 1, 0);
	if (take_rarely(input))
		attr->qp_access_flags = take_number(input, 1) & ACCESS_REMOTE;
	must_succeed(port_resolve_path(&victim->device->nic, &victim->device->port, "peer",
				       &attr->ah_attr, &victim->path, &why));
}

void victim_start(struct victim *victim, struct input *input)
{
	static const struct sim_hooks hooks = { .sent = check_sent, .observed = ignore_event };
	unsigned options = take_number(input, 1);
	struct sim_config config = {
		.max_objects = 32,
		.page_delay = 10 * MICROSECOND,
		.window = options & 1 ? 3 : 128,
		.full_percent = options & 2 ? 40 : 0,
		.socket_buffer = options & 4 ? 20000 : 0,
		.distinct_keys = options & 8,
	};

	/* Only congestion control needs the peer to have a device, and that takes time to make. */
	config.device_count = config.socket_buffer ? 2 : 1;
	memset(victim, 0, sizeof(*victim));
	memset(plots, GUARD_BYTE, sizeof(plots));
	current = victim;
	sim_init(&victim->sim, &config, &hooks);
	victim->device = victim->sim.devices;
	victim->device->nic.config.ops.copy = victim->device->nic.config.ops.place = copy;
	victim->device->nic.config.ops.atomic = atomic;
	victim->device->nic.config.page_faults_draw_rnr = options & 16;
	victim->owner.async_event = ignore_async_event;
	victim->handlers =
		(struct device_handlers){ read_device, write_device, (options >> 5) % 3 };
	make_objects(victim, input);
	choose_attributes(victim, input);
}

struct qp *victim_qp(struct victim *victim, enum role role, struct input *input)
{
	static const enum ibv_qp_type types[ROLES] = { IBV_QPT_RC,	 IBV_QPT_RC,
						       IBV_QPT_UC,	 IBV_QPT_UD,
						       IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV };
	struct qp_init init = { .type = types[role], .port = &victim->device->port };
	struct qp **qp = &victim->qps[role];

	if (*qp)
		return *qp;
	if (role == ROLE_XRC_RECV) {
		init.domain = &victim->domain;
	} else {
		init.pd = victim->pd;
		init.send_cq = victim->cq;
		init.receive_cq = role == ROLE_XRC_SEND ? NULL : victim->cq;
		init.srq = role == ROLE_RC_SHARED ? victim->shared : NULL;
		init.cap = (struct ibv_qp_cap){ 8, 8, 3, 3, 64 };
	}
	must_succeed(qp_create(&victim->device->nic, &init, &victim->owner, qp, &why));
	must_succeed(sim_bring_up(*qp, &victim->attr,
				  take_one_of(input, IBV_QPS_RTS, IBV_QPS_RTS, IBV_QPS_RTS,
					      IBV_QPS_RTR, IBV_QPS_INIT, IBV_QPS_RESET),
				  &why));
	if (role == ROLE_UD)
		victim->has_joined = succeeds(qp_attach_multicast(*qp, &victim_group, 0, &why));
	return *qp;
}

static bool is_untouched(const uint8_t *bytes, size_t size)
{
	return *bytes == GUARD_BYTE && !memcmp(bytes, bytes + 1, size - 1);
}

static void check_plots(void)
{
	check_initialised(plots, sizeof(plots));
	for (enum area area = 0; area < AREAS; area++) {
		check(is_untouched(plots[area].before, GUARD_SIZE));
		check(is_untouched(plots[area].after, GUARD_SIZE));
		check(areas[area].reached & WRITES || is_untouched(plots[area].bytes, AREA_SIZE));
	}
}

void victim_finish(struct victim *victim)
{
	victim_poll(victim);
	if (victim->has_joined)
		must_succeed(qp_detach_multicast(victim->qps[ROLE_UD], &victim_group, &why));
	for (enum role role = 0; role < ROLES; role++)
		if (victim->qps[role])
			must_succeed(qp_destroy(victim->qps[role], &why));
	window_destroy(victim->window);
	for (enum area area = 0; area < AREAS; area++)
		if (victim->regions[area])
			must_succeed(region_destroy(victim->regions[area], &why));
	for (unsigned i = 0; i < ARRAY_SIZE(victim->xrc); i++)
		must_succeed(srq_destroy(victim->xrc[i], &why));
	must_succeed(srq_destroy(victim->shared, &why));
	must_succeed(cq_destroy(victim->cq, &why));
	must_succeed(pd_destroy(victim->pd, &why));
	must_succeed(pd_destroy(victim->other_pd, &why));
	sim_finish(&victim->sim);
	check_plots();
}
