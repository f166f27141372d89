#include "nic/branch.h"
#include "host/engine.h"
#include "host/system.h"

#include <stdlib.h>
#include <string.h>

/* The lock changes hands this often only if two threads want it all the time. */
#define HANDOVERS_PER_TICK 16
/* At most this part of the time goes on planning. */
#define PLANNING_SHARE 20

#define for_each_lane(lane, lanes)                                                       \
	for (unsigned left = (lanes), (lane); left && ((lane) = __builtin_ctz(left), 1); \
	     left &= left - 1)

static struct host *new_branch(struct host *trunk)
{
	size_t size = round_up(sizeof(struct host), 2 * CACHE_LINE);
	struct host *branch = aligned_alloc(2 * CACHE_LINE, size);

	if (!branch)
		return NULL;
	memset(branch, 0, size);
	branch->branching.trunk = trunk;
	branch->tap.injector.deadline = NEVER;
	udp_init(&branch->udp);
	return branch;
}

static void split_off(struct host *trunk, const struct partition *partition, unsigned lane,
		      uint64_t now)
{
	struct host *branch = trunk->branching.branches[lane] ?: new_branch(trunk);

	if (!branch)
		return;
	trunk->branching.branches[lane] = branch;
	lock_take(&branch->lock);
	if (udp_prepare_branch(&branch->udp, branch, &trunk->udp) &&
	    nic_branch(&branch->nic, &trunk->nic, partition, lane)) {
		udp_branch(&branch->udp, &trunk->udp, lane);
		local_branch(&branch->link, branch, &branch->nic, &trunk->link, lane);
		trunk->branching.lanes |= branch->branching.lanes = 1U << lane;
		branch->branching.reviewed_at = now;
		branch->branching.polled_at = now;
		attendance_branch(branch);
	}
	lock_drop(&branch->lock);
}

static bool has_lapsed(const struct host *branch, uint64_t now)
{
	return branch->branching.polled_at + TICK < now;
}

/* With both locks held. */
static void take_back(struct host *trunk, struct host *branch)
{
	struct branching *branching = &trunk->branching;

	if (branch->udp.has_corked && has_lapsed(branch, host_now()))
		attendance_distrust_corking(trunk);
	udp_rejoin(&branch->udp, &trunk->udp);
	local_rejoin(&branch->link);
	nic_rejoin(&branch->nic, &trunk->nic);
	branching->lanes &= ~branch->branching.lanes;
	branch->branching.lanes = 0;
	if (host_now() > branching->pays_from)
		branching->planning.period = 0;
}

static bool rejoin_lanes(struct host *trunk, unsigned lanes, uint64_t deadline)
{
	UNDISTURBED_SCOPE;

	for_each_lane(lane, lanes) {
		struct host *branch = trunk->branching.branches[lane];

		if (!lock_take_favoured(&branch->lock) && !lock_wait(&branch->lock, deadline))
			return false;
		take_back(trunk, branch);
		lock_drop(&branch->lock);
	}
	return true;
}

COLD bool branches_rejoin_by(struct host *trunk, uint64_t deadline)
{
	return rejoin_lanes(trunk, trunk->branching.lanes, deadline);
}

bool branches_rejoin(struct host *host)
{
	if (likely(!host_is_split(host)))
		return true;
	if (!host_is_branch(host))
		return branches_rejoin_by(host, NEVER);
	host->branching.trunk->branching.wants_rejoin = true;
	return false;
}

COLD bool branches_claim_stray(struct nic *nic)
{
	host_of(nic)->branching.trunk->branching.has_met_stray = true;
	return branches_rejoin(host_of(nic));
}

void branches_drive(struct host *trunk)
{
	for_each_lane(lane, trunk->branching.lanes) {
		struct host *branch = trunk->branching.branches[lane];

		/* Whoever is inside will poll again, or else leave the branch to lapse. */
		if (lock_is_held(&branch->lock))
			continue;
		lock_take(&branch->lock);
		drive(branch);
		lock_drop(&branch->lock);
	}
}

bool branches_are_entered(const struct host *trunk)
{
	for (unsigned lane = 1; lane < LANES; lane++) {
		const struct host *branch = trunk->branching.branches[lane];

		if (branch && lock_is_mine(&branch->lock))
			return true;
	}
	return lock_is_mine(&trunk->lock);
}

void branches_close_links(struct host *trunk)
{
	for (unsigned lane = 1; lane < LANES; lane++) {
		if (trunk->branching.branches[lane])
			udp_close(&trunk->branching.branches[lane]->udp);
	}
}

static bool may_split(const struct host *trunk)
{
	return nic_may_branch(&trunk->nic) && !tap_may_fail_verbs() && !trunk->attendance.is_fickle;
}

/* Peers need a moment to follow a change of lanes, so the split waits for the next plan. */
static COLD void plan(struct host *trunk, uint64_t start)
{
	UNDISTURBED_SCOPE;
	struct branching *branching = &trunk->branching;
	struct backoff planning = branching->planning;
	struct partition partition = { 0 };

	branches_rejoin(trunk);
	branching->wants_rejoin = false;
	local_settle(&trunk->link);
	if (may_split(trunk))
		partition = partition_plan(
			&trunk->nic,
			&(struct partition_terms){ lock_thread(), trunk->udp.offers_replay });
	if (partition.lanes || partition.has_changed)
		partition.lanes = udp_plan_lanes(&trunk->udp, &partition);
	if (partition.has_changed)
		local_change_lanes(&trunk->link);
	if (atomic_exchange(&branching->has_met_stray, false) || partition.has_changed) {
		local_announce_lanes(&trunk->link);
	} else if (partition.lanes && may_split(trunk)) {
		local_prepare_to_split(&trunk->link);
		for_each_lane(lane, partition.lanes)
			split_off(trunk, &partition, lane, start);
	}

	uint64_t now = host_now(), shortest = MAX(TICK, PLANNING_SHARE * (now - start));

	backoff_extend(&planning, now, MIN(shortest, 2 * TICK));
	planning.until = MAX(planning.until, now + shortest);
	branching->planning = planning;
	branching->pays_from = now + 4 * shortest;
}

/* A thread that has lost its core inside a branch would make the trunk wait. */
void branches_review_lapses(struct host *trunk)
{
	uint64_t now = host_now();
	unsigned lanes =
		atomic_exchange(&trunk->branching.wants_rejoin, false) ? trunk->branching.lanes : 0;

	for_each_lane(lane, trunk->branching.lanes) {
		const struct host *branch = trunk->branching.branches[lane];

		if (has_lapsed(branch, now) && !lock_is_held(&branch->lock))
			lanes |= 1U << lane;
	}
	rejoin_lanes(trunk, lanes, NEVER);
}

/* A holder that is never idle keeps the lock, and then it shows only in a waiter that stays. */
static bool was_contended(struct host *host, uint64_t elapsed)
{
	bool was_waited_for = host->branching.waits > 0;

	host->branching.waits = 0;
	return lock_count_handovers(&host->lock) * TICK >= HANDOVERS_PER_TICK * elapsed ||
	       was_waited_for;
}

void branches_review(struct host *host, uint64_t now)
{
	struct branching *own = &host->branching, *shared = &own->trunk->branching;
	uint64_t elapsed = now - own->reviewed_at;

	if (host_is_branch(host))
		atomic_store_explicit(&own->polled_at, now, memory_order_relaxed);
	else if (unlikely(own->lanes) && (own->wants_rejoin || elapsed >= TICK))
		branches_review_lapses(host);
	own->waits += lock_is_wanted(&host->lock) ? 1 : -1;
	if (likely(elapsed < TICK))
		return;
	own->reviewed_at = now;
	if (was_contended(host, elapsed))
		shared->wants_plan = true;
	if (!host_is_branch(host) && atomic_exchange(&shared->wants_plan, false) &&
	    now >= shared->planning.until)
		plan(host, now);
}
