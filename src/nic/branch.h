/*
 * A branch is a second engine, for the QPs of one lane, which may run at the same time as its
 * trunk. It has its own scheduler, timers and counters, and only reads the trunk's tables. So for
 * as long as there is one, nothing is created, modified or destroyed.
 */
#pragma once

#include "nic/partition.h"

/* Not while the order of QPs matters, or a fault is under way. */
bool nic_may_branch(const struct nic *trunk);
/* Gives @branch the lane's QPs, none of which waits for its link. False if memory is short. */
bool nic_branch(struct nic *branch, struct nic *trunk, const struct partition *partition,
		unsigned lane);
/* Takes them back, under the same condition. */
void nic_rejoin(struct nic *branch, struct nic *trunk);
