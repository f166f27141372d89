/* The rig's life: what each test starts with, and the objects that it adds. */
#include "rig.h"

#include <malloc.h>
#include <stdlib.h>

#define MAX_TESTS 512
#define MAX_OBJECTS 64

struct sim sim;
struct end a, b;
struct refusal why;

static struct CMUnitTest tests[MAX_TESTS];
static size_t test_count;
static uint8_t first_contents[2][MEMORY_SIZE];

/* In the order in which they can be destroyed. */
enum kind {
	KIND_QP,
	KIND_WINDOW,
	KIND_SRQ,
	KIND_REGION,
	KIND_CQ,
	KIND_PD,
	KINDS,
};

static struct object {
	enum kind kind;
	void *pointer;
} objects[MAX_OBJECTS];
static size_t object_count;

static void *own(enum kind kind, void *pointer)
{
	assert_true(object_count < MAX_OBJECTS);
	objects[object_count++] = (struct object){ kind, pointer };
	return pointer;
}

void *disown(void *object)
{
	for (size_t i = 0; i < object_count; i++)
		if (objects[i].pointer == object)
			objects[i].kind = KINDS;
	return object;
}

static int destroy(const struct object *object)
{
	switch (object->kind) {
	case KIND_QP:
		return qp_destroy(object->pointer, &why);
	case KIND_WINDOW:
		window_destroy(object->pointer);
		return 0;
	case KIND_SRQ:
		return srq_destroy(object->pointer, &why);
	case KIND_REGION:
		return region_destroy(object->pointer, &why);
	case KIND_CQ:
		return cq_destroy(object->pointer, &why);
	default:
		return pd_destroy(object->pointer, &why);
	}
}

struct pd *make_pd(struct end *end)
{
	struct pd *pd;

	must(pd_create(&end->device->nic, &pd, &why));
	return own(KIND_PD, pd);
}

struct cq *make_cq(struct end *end, struct cq_attr attr)
{
	struct cq *cq;

	must(cq_create(&end->device->nic, &attr, &end->owner, &cq, &why));
	return own(KIND_CQ, cq);
}

struct region *make_region(struct pd *pd, struct region_attr attr)
{
	struct region *region;

	must(region_create(pd, &attr, &region, &why));
	return own(KIND_REGION, region);
}

struct window *make_window(struct pd *pd, enum ibv_mw_type type)
{
	struct window *window;

	must(window_create(pd, type, &window, &why));
	return own(KIND_WINDOW, window);
}

struct srq *make_srq(struct end *end, struct srq_attr attr)
{
	struct srq *srq;

	if (!attr.sizes.max_wr)
		attr.sizes = (struct ibv_srq_attr){ .max_wr = QUEUE_DEPTH, .max_sge = 4 };
	must(srq_create(end->pd, &attr, &end->owner, &srq, &why));
	return own(KIND_SRQ, srq);
}

struct qp *make_qp(struct end *end, enum ibv_qp_type type)
{
	struct qp *qp;

	end->init.type = type;
	if (type == IBV_QPT_XRC_RECV)
		end->init = (struct qp_init){ type, end->init.port, .domain = &end->domain };
	else
		end->init.srq = end->srq;
	if (type == IBV_QPT_XRC_SEND)
		end->init.receive_cq = NULL;
	must(qp_create(&end->device->nic, &end->init, &end->owner, &qp, &why));
	return own(KIND_QP, qp);
}

void reregister(struct end *end, unsigned access)
{
	uintptr_t memory = (uintptr_t)end->memory;

	end->region =
		make_region(end->pd, (struct region_attr){ memory, MEMORY_SIZE, memory, access });
}

bool is_untouched(const struct end *end, uint32_t offset, uint32_t length)
{
	return !memcmp(end->memory + offset, first_contents[end == &b] + offset, length);
}

static struct end *end_of(const struct qp *qp)
{
	return qp->nic == &a.device->nic ? &a : &b;
}

static enum sim_fate on_sent(struct sim *unused, const struct qp *qp,
			     const struct packet_header *header, const void *payload)
{
	struct end *end = end_of(qp);
	uint64_t bit = end->sent_count < 64 ? UINT64_C(1) << end->sent_count : 0;
	struct logged *logged = &end->sent[end->sent_count++ % MAX_LOGGED];

	logged->header = *header;
	logged->time = sim.network.now;
	memcpy(logged->payload, payload, MIN(header->length, sizeof(logged->payload)));
	if (end->is_muted || end->drops & bit)
		return SIM_DROP;
	return end->holds & bit ? SIM_HOLD : SIM_PASS;
}

static void on_stored(struct sim *unused, const void *address, size_t length, bool is_atomic)
{
	if ((uintptr_t)address - (uintptr_t)a.memory < MEMORY_SIZE)
		a.stored_bytes += length;
	if ((uintptr_t)address - (uintptr_t)b.memory < MEMORY_SIZE)
		b.stored_bytes += length;
}

/* Only b is ever sent packets for a QP that it does not have. */
static void on_observed(struct sim *unused, const struct event *event)
{
	struct end *end = event->qp ? end_of(event->qp) : &b;

	end->last_events[event->kind] = *event;
	if (event->access)
		end->last_access = *event->access;
}

static void on_async_event(struct nic_owner *owner, enum ibv_event_type type)
{
	container_of(owner, struct end, owner)->async_events[type]++;
}

static void on_completion_event(struct nic_owner *owner)
{
	container_of(owner, struct end, owner)->notifications++;
}

static void start_end(struct end *end, struct end *peer, unsigned index)
{
	static _Alignas(MEMORY_SIZE) uint8_t memories[2][MEMORY_SIZE];

	memset(end, 0, offsetof(struct end, sent));
	end->peer = peer;
	end->device = &sim.devices[index];
	end->owner = (struct nic_owner){ on_async_event, on_completion_event };
	end->memory = memories[index];
	memcpy(end->memory, first_contents[index], MEMORY_SIZE);
	end->pd = make_pd(end);
	end->send_cq = make_cq(end, (struct cq_attr){ .size = 4 * QUEUE_DEPTH });
	end->receive_cq = make_cq(end, (struct cq_attr){ .size = 4 * QUEUE_DEPTH });
	reregister(end, ALL_ACCESS);
	xrc_domain_init(&end->domain);
	end->init = (struct qp_init){ .port = &end->device->port,
				      .pd = end->pd,
				      .send_cq = end->send_cq,
				      .receive_cq = end->receive_cq,
				      .cap = { QUEUE_DEPTH, QUEUE_DEPTH, 4, 4, 64 } };
	end->attr = sim_qp_attr(&sim.devices[!index], 0);
	end->attr.sq_psn = end->attr.rq_psn = FIRST_PSN;
}

static void start(enum sim_link link, bool is_infiniband)
{
	static const struct sim_hooks hooks = { on_sent, on_stored, on_observed };
	struct sim_config config = { .seed = 1,
				     .device_count = 2,
				     .link = link,
				     .conditions.latency = LATENCY,
				     .page_delay = PAGE_DELAY,
				     .window = 128,
				     .is_infiniband = is_infiniband,
				     .distinct_keys = true };

	object_count = 0;
	sim_init(&sim, &config, &hooks);
	start_end(&a, &b, 0);
	start_end(&b, &a, 1);
}

static int set_up(void **link)
{
	start((uintptr_t)*link, false);
	return 0;
}

static int tear_down(void **link)
{
	for (enum kind kind = 0; kind < KINDS; kind++)
		for (size_t i = 0; i < object_count; i++)
			if (objects[i].kind == kind)
				must(destroy(&objects[i]));
	sim_finish(&sim);
	return 0;
}

void restart(void)
{
	tear_down(NULL);
	start(sim.config.link, false);
}

void restart_on_infiniband(void)
{
	tear_down(NULL);
	start(sim.config.link, true);
}

void register_test(const char *name, CMUnitTestFunction function, enum sim_link link)
{
	if (test_count == MAX_TESTS)
		abort();
	tests[test_count++] =
		(struct CMUnitTest){ name, function, set_up, tear_down, (void *)(uintptr_t)link };
}

/* An argument picks tests by name, with * and ? as wildcards. */
int main(int argc, char **argv)
{
	/* The sweeps start afresh thousands of times, and should find their pages still mapped. */
	mallopt(M_MMAP_THRESHOLD, 16 << 20);
	mallopt(M_TRIM_THRESHOLD, 64 << 20);
	for (uint32_t i = 0; i < MEMORY_SIZE; i++) {
		first_contents[0][i] = i % 251;
		first_contents[1][i] = i % 251 + 128;
	}
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return _cmocka_run_group_tests("nic", tests, test_count, NULL, NULL) ? EXIT_FAILURE :
									       EXIT_SUCCESS;
}
