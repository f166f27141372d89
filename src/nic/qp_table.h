/* The QP table: numbers, leased from the environment in blocks, and the QPs that have them. */
#pragma once

#include "nic/qp.h"

/* Gives the QP its number and its responder's view. */
int qp_table_insert(struct nic *nic, struct qp *qp, struct refusal *why);
void qp_table_remove(struct nic *nic, const struct qp *qp);

/* Slots from here on are empty. */
static inline uint32_t qp_table_size(const struct nic *nic)
{
	return nic->qpn_block_count * QPN_BLOCK_SIZE;
}
