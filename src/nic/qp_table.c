#include "nic/qp_table.h"

#include "nic/stale.h"

#include <stdlib.h>
#include <string.h>

struct qp *qp_find(const struct nic *nic, uint32_t qpn)
{
	uint32_t slot = aperture_qp_slot(nic->config.aperture, qpn);

	return slot == NO_SLOT ? NULL : nic->qps[slot];
}

struct qp *nic_next_qp(const struct nic *nic, const struct qp *qp)
{
	struct list *next = qp ? qp->creation_link.next : nic->all_qps.next;

	return next == &nic->all_qps ? NULL : container_of(next, struct qp, creation_link);
}

static int grow(struct nic *nic, struct refusal *why)
{
	uint32_t size = qp_table_size(nic), block;
	struct qp **qps = reallocarray(nic->qps, size + QPN_BLOCK_SIZE, sizeof(struct qp *));

	if (!qps)
		return refuse_out_of_memory(why);
	nic->qps = qps;
	memset(&qps[size], 0, QPN_BLOCK_SIZE * sizeof(struct qp *));

	struct quarantine *quarantines =
		reallocarray(nic->quarantines, size + QPN_BLOCK_SIZE, sizeof(*quarantines));

	if (!quarantines)
		return refuse_out_of_memory(why);
	nic->quarantines = quarantines;
	memset(&quarantines[size], 0, QPN_BLOCK_SIZE * sizeof(*quarantines));

	int error = nic->config.ops.lease_qpn_block(nic, &block, why);

	if (error)
		return error;
	nic->qpn_blocks[nic->qpn_block_count++] = block;
	nic->config.aperture->block_places[block] = nic->qpn_block_count;
	return 0;
}

/* Numbers are handed out in a circle that is at most half full, so each rests long before reuse. */
int qp_table_insert(struct nic *nic, struct qp *qp, struct refusal *why)
{
	if (nic->qp_count == nic->config.limits.max_qp)
		return refuse(why, ENOMEM, "all %u QPs (max_qp) are in use", nic->qp_count);
	if (!nic_reserve(nic, nic->qp_count + 1))
		return refuse_out_of_memory(why);
	if (2 * nic->qp_count >= qp_table_size(nic)) {
		int error = grow(nic, why);

		if (error)
			return error;
	}

	uint32_t slot;

	do
		slot = nic->next_qp_slot++ % qp_table_size(nic);
	while (nic->qps[slot]);
	nic->next_qp_slot = slot + 1;
	nic->qps[slot] = qp;
	nic->qp_count++;
	qp->qpn = nic->qpn_blocks[slot / QPN_BLOCK_SIZE] * QPN_BLOCK_SIZE + slot % QPN_BLOCK_SIZE;
	qp->responder.view = &nic->config.aperture->views[slot];
	qp->responder.view->traits = TRAIT_EXISTS;
	return 0;
}

void qp_table_remove(struct nic *nic, const struct qp *qp)
{
	nic->qps[aperture_qp_slot(nic->config.aperture, qp->qpn)] = NULL;
	qp->responder.view->traits = 0;
	nic->recent_qp = NULL;
	nic->qp_count--;
}
