/* Fails the first allocation of a call, then the second, and so on. Sanitizers find the leaks. */
#include "rig.h"

#include <stdlib.h>

/* Allocations until the one that fails; 0 for none. The linker sends the engine's calls here. */
static unsigned countdown;

static bool should_fail(void)
{
	return countdown && !--countdown;
}

#define WRAP(name, parameters, ...)                                       \
	void *__real_##name parameters;                                   \
	void *__wrap_##name parameters;                                   \
	void *__wrap_##name parameters                                    \
	{                                                                 \
		return should_fail() ? NULL : __real_##name(__VA_ARGS__); \
	}

WRAP(malloc, (size_t size), size)
WRAP(calloc, (size_t count, size_t size), count, size)
WRAP(aligned_alloc, (size_t alignment, size_t size), alignment, size)
WRAP(reallocarray, (void *old, size_t count, size_t size), old, count, size)

/* Ends when the call has succeeded. */
#define sweep(call)                                               \
	for (unsigned nth = 1;; nth++) {                          \
		why.text[0] = '\0';                               \
		countdown = nth;                                  \
		int error = (call);                               \
		bool has_failed = !countdown;                     \
		countdown = 0;                                    \
		assert_int_equal(error, has_failed ? ENOMEM : 0); \
		assert_true(has_failed ? why.text[0] : nth > 1);  \
		if (!has_failed)                                  \
			break;                                    \
	}

TEST(a_call_that_runs_out_of_memory_is_refused_and_leaves_nothing_behind)
{
	static const union ibv_gid group = { { 0xff } };
	struct region_attr range = { PAGE, PAGE, PAGE, IBV_ACCESS_ON_DEMAND };
	struct cq_attr cq_attr = { .size = 1, .has_timestamps = true };
	struct nic *nic = &a.device->nic;
	struct qp_init init = { IBV_QPT_RC, a.init.port, .cap = a.init.cap };
	struct region *region;
	struct window *window;
	struct qp *qps[2];

	sweep(pd_create(nic, &init.pd, &why));
	sweep(cq_create(nic, &cq_attr, &a.owner, &init.send_cq, &why));
	sweep(cq_resize(init.send_cq, 100, &why));
	sweep(region_create(init.pd, &range, &region, &why));
	sweep(region_change(region, init.pd, &range, &why));
	sweep(window_create(init.pd, IBV_MW_TYPE_1, &window, &why));
	init.receive_cq = init.send_cq;
	sweep(qp_create(nic, &init, &a.owner, &qps[0], &why));
	sweep(srq_create(init.pd, &(struct srq_attr){ { 1, 1 } }, &a.owner, &init.srq, &why));
	sweep(srq_modify(init.srq, &(struct ibv_srq_attr){ 100 }, IBV_SRQ_MAX_WR, &why));
	init.type = IBV_QPT_UD;
	sweep(qp_create(nic, &init, &a.owner, &qps[1], &why));
	sweep(qp_attach_multicast(qps[1], &group, 0, &why));

	must(qp_detach_multicast(qps[1], &group, &why));
	must(qp_destroy(qps[0], &why));
	must(qp_destroy(qps[1], &why));
	must(srq_destroy(init.srq, &why));
	window_destroy(window);
	must(region_destroy(region, &why));
	must(cq_destroy(init.send_cq, &why));
	must(pd_destroy(init.pd, &why));
}

TEST(a_burst_that_cannot_be_set_aside_is_taken_when_it_comes_again)
{
	struct packet_header write = { OP_WRITE, PACKET_ONLY, .psn = PSN(0), .length = MTU,
				       .total_length = MTU };

	reregister(&b, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ON_DEMAND);
	connect_pair(IBV_QPT_RC);
	write = aimed_at(&b, write);
	write.dest_qpn = b.qp->qpn;
	inject(&b, write);
	write.psn = PSN(1);
	countdown = 1;
	assert_false(nic_receive(&b.device->nic, &write, a.memory, NULL));
	run();
	inject(&b, write);
	expect_last_acknowledgement(&b, SYNDROME_ACK, PSN(1));
	assert_int_equal(b.stored_bytes, 2 * MTU);
}
