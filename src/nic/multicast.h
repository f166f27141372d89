/* Multicast groups: the UD QPs of this process that a group's packets go to. */
#pragma once

#include "nic/qp.h"

struct multicast_group {
	struct interval place;
	union ibv_gid gid;
	unsigned count;
	struct qp *members[NIC_MAX_MULTICAST_MEMBERS];
};

struct multicast_group *multicast_find(struct nic *nic, const union ibv_gid *gid);
