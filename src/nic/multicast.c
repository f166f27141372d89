#include "nic/multicast.h"

#include <stdlib.h>
#include <string.h>

/* Groups may share a place. */
static struct interval place_of(const union ibv_gid *gid)
{
	uint64_t digest = (gid->global.subnet_prefix ^ gid->global.interface_id) % UINT64_MAX;

	return (struct interval){ digest, digest + 1 };
}

struct multicast_group *multicast_find(struct nic *nic, const union ibv_gid *gid)
{
	struct interval wanted = place_of(gid);

	for (struct interval *place =
		     intervals_find(&nic->multicast_groups, wanted.begin, wanted.end);
	     place; place = intervals_find_next(place, wanted.begin, wanted.end)) {
		struct multicast_group *group = container_of(place, struct multicast_group, place);

		if (gid_equal(&group->gid, gid))
			return group;
	}
	return NULL;
}

/* The QP's place in the group, or the group's count. */
static unsigned find_member(const struct multicast_group *group, const struct qp *qp)
{
	unsigned place = 0;

	while (place < group->count && group->members[place] != qp)
		place++;
	return place;
}

static void count_groups(struct nic *nic, int change)
{
	bool had_any = nic->multicast_group_count;

	nic->multicast_group_count += change;
	if (had_any != (nic->multicast_group_count != 0) && nic->config.ops.want_multicast)
		nic->config.ops.want_multicast(nic, !had_any);
}

static int change_group(struct nic *nic, const union ibv_gid *gid, bool is_member,
			struct refusal *why)
{
	const struct nic_ops *ops = &nic->config.ops;

	return ops->change_group ? ops->change_group(nic, gid, is_member, why) : 0;
}

int qp_attach_multicast(struct qp *qp, const union ibv_gid *gid, uint16_t lid, struct refusal *why)
{
	struct nic *nic = qp->nic;
	struct multicast_group *group = multicast_find(nic, gid);

	if (qp->type != IBV_QPT_UD)
		return refuse(why, EINVAL, "only a UD QP can join a multicast group");
	if (!gid_is_multicast(gid))
		return refuse(why, EINVAL, "the GID is not a multicast address");
	if (!qp->port->is_roce && lid < FIRST_MULTICAST_LID)
		return refuse(why, EINVAL, "LID %#x is not a multicast LID", lid);

	if (!group) {
		int error;

		if (nic->multicast_group_count == NIC_MAX_MULTICAST_GROUPS)
			return refuse(why, ENOMEM, "all %d groups (max_mcast_grp) are in use",
				      NIC_MAX_MULTICAST_GROUPS);
		group = calloc(1, sizeof(*group));
		if (!group)
			return refuse_out_of_memory(why);
		error = change_group(nic, gid, true, why);
		if (error) {
			free(group);
			return error;
		}
		group->gid = *gid;
		group->place = place_of(gid);
		intervals_insert(&nic->multicast_groups, &group->place);
		count_groups(nic, 1);
	}
	if (find_member(group, qp) < group->count)
		return 0;
	if (group->count == NIC_MAX_MULTICAST_MEMBERS)
		return refuse(why, ENOMEM, "the group has its %d QPs (max_mcast_qp_attach)",
			      NIC_MAX_MULTICAST_MEMBERS);
	group->members[group->count++] = qp;
	qp->multicast_count++;
	return 0;
}

int qp_detach_multicast(struct qp *qp, const union ibv_gid *gid, struct refusal *why)
{
	struct multicast_group *group = multicast_find(qp->nic, gid);
	unsigned place = group ? find_member(group, qp) : 0;

	if (!group || place == group->count)
		return refuse(why, EINVAL, "the QP is not attached to that group");

	group->members[place] = group->members[--group->count];
	qp->multicast_count--;
	if (!group->count) {
		change_group(qp->nic, gid, false, why);
		intervals_remove(&qp->nic->multicast_groups, &group->place);
		free(group);
		count_groups(qp->nic, -1);
	}
	return 0;
}
