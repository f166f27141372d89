/* Arbitration and device regions: see docs/device.md. <verbatim/verbatim.h> includes this. */
#ifndef VERBATIM_DEVICE_H
#define VERBATIM_DEVICE_H

#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

enum verbatim_gate {
	VERBATIM_GATE_TX,     /* the link, among QPs */
	VERBATIM_GATE_FLUSH,  /* the CQE write path, among QPs that have failed together */
	VERBATIM_GATE_VECTOR, /* a completion vector, among CQs that have an event */
};

enum verbatim_policy {
	VERBATIM_ROUND_ROBIN,
	VERBATIM_WEIGHTED,
	VERBATIM_PRIORITY,
};

/* For all the process's devices, until the last is closed. */
int verbatim_set_policy(struct ibv_context *context, enum verbatim_gate gate,
			enum verbatim_policy policy);

/* From 1, the default, to 255. A share if weighted; under priority, the greatest goes first. */
int verbatim_set_qp_weight(struct ibv_qp *qp, unsigned weight);
int verbatim_set_cq_weight(struct ibv_cq *cq, unsigned weight);

/* What becomes of a request to a device region that arrives again. */
enum verbatim_retry {
	VERBATIM_RETRY_SAVED, /* it gets the first answer again */
	VERBATIM_RETRY_NONE,  /* a READ or atomic fails with IBV_WC_REM_OP_ERR */
	VERBATIM_RETRY_NAIVE, /* it runs again */
};

/*
 * A handler gets a whole request, and returns 0, or anything else to fail it and the QP. An atomic
 * is a read and then a write, with nothing between them. Without a handler, peers lack that right.
 *
 * Handlers run one at a time, under the device's lock, on any thread that is inside a verb or on
 * the library's own. They must return promptly, must not wait for a thread that may be inside a
 * verb, and must not fork or call any function of libibverbs, librdmacm or verbatim.
 */
struct verbatim_device_region {
	size_t length;
	int (*read)(void *context, uint64_t offset, void *data, size_t length);
	int (*write)(void *context, uint64_t offset, const void *data, size_t length);
	void *context;
	enum verbatim_retry retry;
};

/*
 * Peers reach the region by mr->rkey, at addresses from 0. Once ibv_dereg_mr() has returned, no
 * handler is running, and none will.
 */
int verbatim_reg_device_region(struct ibv_pd *pd, const struct verbatim_device_region *region,
			       struct ibv_mr **mr);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
