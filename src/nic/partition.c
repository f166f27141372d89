#include "nic/partition.h"

#include "nic/notifier.h"

#define MOST_PARTS 5
/* A group spreads by at least one QP in each. Chains this long are not worth following. */
#define MOST_PASSES 8

enum {
	UNGROUPED,
	STAYING,
	FIRST_THREAD,
	GROUPS = FIRST_THREAD + LANES
};

/* Disjoint sets, each named by its lowest member. */
struct groups {
	uint8_t parents[GROUPS], lanes[GROUPS];
	uintptr_t threads[GROUPS];
	unsigned count;
};

/* Something that QPs can share. */
struct part {
	struct nic **nic;
	uint8_t *group;
};

static unsigned parts_of(struct qp *qp, struct part parts[MOST_PARTS])
{
	struct cq *cqs[] = { qp->send_cq, qp->receive_cq };
	unsigned count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(cqs) && cqs[i]; i++) {
		struct notifier *notifier = cqs[i]->vector ? cqs[i]->vector->notifier : NULL;

		parts[count++] = (struct part){ &cqs[i]->nic, &cqs[i]->group };
		if (notifier)
			parts[count++] = (struct part){ &notifier->nic, &notifier->group };
	}
	if (qp->srq)
		parts[count++] = (struct part){ &qp->srq->nic, &qp->srq->group };
	return count;
}

void partition_relabel(struct qp *qp, struct nic *to)
{
	struct part parts[MOST_PARTS];

	/* Release: threads read these to learn which lock to take. */
	for (unsigned i = parts_of(qp, parts); i--;)
		__atomic_store_n(parts[i].nic, to, __ATOMIC_RELEASE);
	__atomic_store_n(&qp->nic, to, __ATOMIC_RELEASE);
}

static uint8_t root_of(const struct groups *groups, uint8_t group)
{
	while (groups->parents[group])
		group = groups->parents[group];
	return group;
}

static uint8_t unite(struct groups *groups, uint8_t a, uint8_t b)
{
	a = root_of(groups, a);
	b = root_of(groups, b);
	if (!a || !b || a == b)
		return a ?: b;
	return groups->parents[MAX(a, b)] = MIN(a, b);
}

static uint8_t group_of_thread(struct groups *groups, uintptr_t thread)
{
	for (unsigned group = FIRST_THREAD; group < groups->count; group++) {
		if (groups->threads[group] == thread)
			return group;
	}
	if (groups->count == GROUPS)
		return FIRST_THREAD + thread % (LANES - 1);
	groups->threads[groups->count] = thread;
	return groups->count++;
}

static void group_by_poller(struct groups *groups, struct cq *cq)
{
	if (cq && cq->poller) {
		cq->group = group_of_thread(groups, cq->poller);
		cq->poller = 0;
	}
}

/* Whether its work changes more than its own state and its parts'. */
static bool must_stay(const struct qp *qp, const struct partition_terms *terms)
{
	if (qp->stalls || qp->pd->has_changing_keys || (qp->srq && qp->srq->pd->has_changing_keys))
		return true;
	if (qp->transport == TRANSPORT_UD)
		return terms->keeps_wire || qp->multicast_count;
	return terms->keeps_wire && qp->state >= IBV_QPS_RTR && !qp->path.is_local;
}

/* True if some part has got its first group. */
static bool spread(struct groups *groups, struct nic *nic, const struct partition_terms *terms)
{
	bool has_spread = false;

	for_each_qp(qp, nic) {
		struct part parts[MOST_PARTS];
		unsigned count = parts_of(qp, parts);
		uint8_t group = UNGROUPED;

		for (unsigned i = 0; i < count; i++)
			group = unite(groups, group, *parts[i].group);
		if (group && must_stay(qp, terms))
			group = unite(groups, group, STAYING);
		for (unsigned i = 0; group && i < count; i++) {
			has_spread |= !*parts[i].group;
			*parts[i].group = group;
		}
	}
	return has_spread;
}

static uint8_t group_of_qp(const struct groups *groups, const struct qp *qp)
{
	return root_of(groups, qp->send_cq->group);
}

/* Somebody has to poll for all that stays. Best is a thread that then needs no lane. */
static uint8_t choose_keeper(struct groups *groups, struct nic *nic, uintptr_t caller)
{
	uint8_t own = root_of(groups, group_of_thread(groups, caller)), keeper = own;

	for_each_qp(qp, nic) {
		uint8_t group = qp->lane ? UNGROUPED : group_of_qp(groups, qp);

		if (group == own)
			return own;
		keeper = group ?: keeper;
	}
	return keeper;
}

static bool find_groups(struct groups *groups, struct nic *nic, const struct partition_terms *terms)
{
	for_each_qp(qp, nic) {
		struct part parts[MOST_PARTS];

		/* It completes to any CQ that an SRQ of its domain may have. */
		if (qp->type == IBV_QPT_XRC_RECV)
			return false;
		for (unsigned i = parts_of(qp, parts); i--;)
			*parts[i].group = UNGROUPED;
	}
	for_each_qp(qp, nic) {
		group_by_poller(groups, qp->send_cq);
		group_by_poller(groups, qp->receive_cq);
	}
	for (unsigned passes = 1; spread(groups, nic, terms); passes++) {
		if (passes == MOST_PASSES)
			return false;
	}
	for (unsigned group = FIRST_THREAD; group < groups->count; group++) {
		if (root_of(groups, group) == STAYING)
			return true;
	}
	unite(groups, choose_keeper(groups, nic, terms->caller), STAYING);
	return true;
}

/* Returns those taken. A change of lane makes the QP's traffic wait, so it is avoided. */
static unsigned choose_lanes(struct groups *groups, struct nic *nic)
{
	const unsigned all = (1U << LANES) - 2;
	unsigned taken = 0, occupied = 0;

	for_each_qp(qp, nic) {
		uint8_t group = group_of_qp(groups, qp);
		unsigned lane = 1U << qp->lane & all;

		occupied |= lane;
		if (group > STAYING && !groups->lanes[group] && (lane & ~taken)) {
			groups->lanes[group] = qp->lane;
			taken |= lane;
		}
	}
	for (unsigned group = FIRST_THREAD; group < groups->count; group++) {
		if (groups->parents[group] || groups->lanes[group])
			continue;
		groups->lanes[group] = __builtin_ctz((all & ~taken & ~occupied) ?: all & ~taken);
		taken |= 1U << groups->lanes[group];
	}
	return taken;
}

struct partition partition_plan(struct nic *nic, const struct partition_terms *terms)
{
	struct groups groups = { .count = FIRST_THREAD };
	struct partition partition = { 0 };

	if (!find_groups(&groups, nic, terms))
		return partition;
	partition.lanes = choose_lanes(&groups, nic);
	for_each_qp(qp, nic) {
		uint8_t lane = groups.lanes[group_of_qp(&groups, qp)];

		if (!lane && !(partition.lanes & 1U << qp->lane))
			lane = qp->lane;
		partition.has_changed |= lane != qp->lane;
		partition.qp_counts[lane]++;
		qp->lane = lane;
	}
	return partition;
}
