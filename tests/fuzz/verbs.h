/* The objects that a sequence of verbs has made. Any slot may be empty. */
#pragma once

#include "hosted.h"

#include <infiniband/verbs.h>

#define SLOTS 4
#define MOST_WORK 1024

struct objects {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_xrcd *xrcd;
	struct ibv_pd *pds[SLOTS];
	struct ibv_cq *cqs[SLOTS];
	struct ibv_mr *mrs[SLOTS];
	struct ibv_mw *mws[SLOTS];
	struct ibv_srq *srqs[SLOTS];
	struct ibv_ah *ahs[SLOTS];
	struct ibv_qp *qps[SLOTS];

	unsigned work_count;
	bool is_outstanding[MOST_WORK]; /* by wr_id */
};

#define take_slot(input, slots) (&(slots)[take_below(input, SLOTS)])
/* Mostly the first. */
#define take_object(input, slots) (take_rarely(input) ? *take_slot(input, slots) : *(slots))

/* verbs_objects.c */

/* A context, with a PD, a CQ and a region of all the memory in the first slots. */
void objects_open(struct objects *objects, struct ibv_device *device);
void objects_create(struct objects *objects, struct input *input);
void objects_change(struct objects *objects, struct input *input);
void objects_destroy(struct objects *objects, struct input *input);
struct ibv_qp *objects_create_qp(struct objects *objects, enum ibv_qp_type type,
				 struct input *input);
/* Takes the QP up to RTS, unless the input spoils a step. */
void qp_connect(struct ibv_qp *qp, const union ibv_gid *gid, uint32_t peer, struct input *input);

/* verbs_work.c */

void work_post_sends(struct objects *objects, struct ibv_qp *qp, struct input *input);
void work_post_receives(struct objects *objects, struct ibv_qp *qp, struct input *input);
/* Takes completions and events. */
void work_poll(struct objects *objects, struct input *input);
