/* The kinds of object that several files know. Each pairs a public struct with the engine's. */
#pragma once

#include "host/lock.h"
#include "nic/notifier.h"
#include "nic/qp.h"
#include "preload/verbs/object.h"

/* A protection domain, or a parent domain, which shares the engine's PD of the one under it. */
struct verbs_pd {
	struct object object;
	struct ibv_pd ibv;
	struct pd *engine;
	bool is_parent;
	bool is_single_threaded; /* it has a thread domain */
};

struct verbs_xrcd {
	struct object object;
	struct ibv_xrcd ibv;
	struct xrc_domain *engine;
};

struct verbs_channel {
	struct object object;
	struct ibv_comp_channel ibv;
	struct event_fd events;
	struct notifier notifier;
	struct channel_spinner *spinner; /* a thread to hand the next event to, or NULL */
	_Atomic bool is_nonblocking;	 /* when last waited on */
};

struct verbs_cq {
	struct object object;
	struct cq *engine;
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};

	/* From ibv_start_poll() to ibv_end_poll(). */
	bool needs_lock;
	struct lock lock;
	struct ibv_wc current;
	uint64_t timestamp;
};

struct verbs_srq {
	struct object object;
	struct srq *engine;
	struct ibv_srq ibv;
};

/* ibv_qp_ex grows at its end and has no size field, so it must be as long as the program's. */
struct newest_qp_ex {
	char oldest[offsetof(struct ibv_qp_ex, wr_abort) + sizeof(void (*)(void))];
	void (*wr_atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
				const void *value);
	void (*wr_flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
			 uint8_t placement, uint8_t selectivity);
};

/* From ibv_wr_start() to ibv_wr_complete(): see batch.c. */
struct batch {
	struct lock lock;
	bool is_building;
	bool has_staged;
	unsigned send_flags; /* of all its requests together */
	int error;
	struct ibv_send_wr wr;
	struct ibv_sge sges[NIC_MAX_SGE];
	struct refusal why;
	size_t inline_room;
	char inline_data[];
};

struct verbs_qp {
	struct object object;
	struct qp *engine;
	struct batch *batch; /* NULL unless it is extended */
	bool needs_batch_lock;
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
		struct newest_qp_ex newest;
	};
	struct list siblings; /* a ring of all that ibv_open_qp() has opened on the engine's QP */
	struct list groups;   /* its multicast attachments */
};

struct verbs_ah {
	struct object object;
	struct ibv_ah ibv;
	struct path path;
};

#define to_pd(public) container_of(public, struct verbs_pd, ibv)
#define to_xrcd(public) container_of(public, struct verbs_xrcd, ibv)
#define to_channel(public) container_of(public, struct verbs_channel, ibv)
#define to_cq(public) container_of(public, struct verbs_cq, ibv)
#define to_srq(public) container_of(public, struct verbs_srq, ibv)
#define to_qp(public) container_of(public, struct verbs_qp, ibv)
#define to_ah(public) container_of(public, struct verbs_ah, ibv)

#define pd_object(public) object_around(public, struct verbs_pd)
#define xrcd_object(public) object_around(public, struct verbs_xrcd)
#define channel_object(public) object_around(public, struct verbs_channel)
#define cq_object(public) object_around(public, struct verbs_cq)
#define srq_object(public) object_around(public, struct verbs_srq)
#define qp_object(public) object_around(public, struct verbs_qp)

/* channel.c: a nic_owner.completion_event, and an object_type.drop_events. */
void channel_notify(struct nic_owner *owner);
void channel_drop_events(struct object *cq);

/* poll.c */
void poll_init_extended(struct verbs_cq *cq);

/* batch.c */
int batch_check_operations(enum ibv_qp_type type, uint64_t send_ops_flags, struct refusal *why);
size_t batch_size(void);
void batch_init(struct verbs_qp *qp, struct batch *batch, bool is_single_threaded);

/* region.c: creates an MR without a look at its memory. @device_memory may be NULL. */
int region_register(struct ibv_pd *pd, const struct region_attr *attr, struct object *device_memory,
		    struct ibv_mr **mr, struct refusal *why);
