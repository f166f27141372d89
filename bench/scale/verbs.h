/* The verbs that the workloads need. Errors are fatal. */
#pragma once

#include "scale/group.h"

#include <infiniband/verbs.h>

#define POLL_BATCH 32
#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

struct device {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	union ibv_gid gid;
};

/* What a peer needs to know. */
struct address {
	union ibv_gid gid;
	uint32_t qpn;
};

/* On @context, or on the first device if that is NULL. */
struct device device_open(struct ibv_context *context, unsigned cq_size, size_t buffer_size);
struct ibv_mr *register_memory(const struct device *device, void *memory, size_t size,
			       unsigned extra_rights);
/* Of the device's buffer. */
struct ibv_sge bytes_at(const struct device *device, size_t offset, size_t length);

struct ibv_qp_init_attr qp_with_depth(const struct device *device, unsigned depth);
struct ibv_qp *create_qp(const struct device *device, unsigned depth, struct address *address);
void connect_qp(struct ibv_qp *qp, const struct address *peer);
struct ibv_qp *create_loopback_qp(const struct device *device);

/* Signalled. The last two are for a WRITE or READ. */
void post_request(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge bytes,
		  const void *remote, uint32_t rkey);
void post_send(struct ibv_qp *qp, struct ibv_sge bytes);
void post_receive(struct ibv_qp *qp, uint64_t id, struct ibv_sge bytes);

/* All are successes. */
unsigned poll_batch(const struct device *device, struct ibv_wc completions[POLL_BATCH]);
void await_completions(const struct device *device, unsigned count);

/*
 * For both of a group of two, whose QPs are connected in order: each QP sends its index, and must
 * get the same. Each takes 16 bytes of the buffer and two entries of the CQ.
 */
void greet_on_each(const struct device *device, struct ibv_qp **qps, unsigned count);
