/*
 * A simulated device with a QP of each kind, whose peer is the fuzzer. Its memory is cut into areas
 * with guard bytes between them, and each access is checked against what the area's keys allow.
 */
#pragma once

#include "fuzz.h"
#include "sim/sim.h"

#define AREA_SIZE 6000
#define PEER_QPN 0x123456
#define MOST_WORK 512

enum area {
	AREA_OPEN,
	AREA_PAGED,
	AREA_DEVICE,
	AREA_WINDOW, /* the middle of a larger region, to which windows are bound */
	AREA_READ_ONLY,
	AREA_WRITE_ONLY,
	AREA_LOCAL, /* this and the next are for work requests */
	AREA_LOCAL_PAGED,
	AREA_PRIVATE,
	AREA_OTHER_DOMAIN,
	AREA_DEREGISTERED,
	AREAS,
};

enum role {
	ROLE_RC,
	ROLE_RC_SHARED,
	ROLE_UC,
	ROLE_UD,
	ROLE_XRC_SEND,
	ROLE_XRC_RECV,
	ROLES,
};

struct victim {
	struct sim sim;
	struct sim_device *device;
	struct nic_owner owner;
	struct device_handlers handlers;
	struct pd *pd, *other_pd;
	struct cq *cq;
	struct xrc_domain domain;
	struct srq *shared, *xrc[2];
	struct region *regions[AREAS];
	struct window *window;
	struct ibv_sge keys[AREAS]; /* with the rkey */
	struct qp *qps[ROLES];
	struct ibv_qp_attr attr;
	struct path path; /* to the peer */
	bool has_joined;

	unsigned effects; /* stores and packets */
	unsigned work_count;
	struct work {
		uint64_t room; /* of a receive */
		bool has_ended;
	} work[MOST_WORK];
};

extern const union ibv_gid victim_group;

void victim_start(struct victim *victim, struct input *input);
void victim_finish(struct victim *victim);
/* Makes it at its first use, in a state that the input chooses. */
struct qp *victim_qp(struct victim *victim, enum role role, struct input *input);

/* What its program does. */
void victim_post_send(struct victim *victim, struct qp *qp, struct input *input);
void victim_post_receive(struct victim *victim, struct qp *qp, struct input *input);
void victim_move(struct victim *victim, struct qp *qp, struct input *input);
void victim_meddle(struct victim *victim, struct qp *qp, struct input *input);
void victim_poll(struct victim *victim);
