#include "host/local/peer.h"
#include "host/system.h"

#include <stdio.h>

void owner_introduce(struct home *home)
{
	snprintf(home->program, sizeof(home->program), "%s", program_invocation_short_name);
}

/* A name may hold anything, and is to end up on a terminal. */
static void copy_name(char to[PROGRAM_NAME_SIZE], const char *from)
{
	for (size_t i = 0; i < PROGRAM_NAME_SIZE - 1 && from[i]; i++)
		to[i] = (char)((unsigned char)from[i] < ' ' || from[i] == '\x7f' ? '?' : from[i]);
}

static struct qp_owner as_owner(const struct peer *peer)
{
	struct qp_owner owner = { OWNER_LIVES, peer->pid, .home = peer->home };

	if (peer->home)
		copy_name(owner.program, peer->home->program);
	return owner;
}

/* One that has only sent to us has no route. */
static bool has_block(const struct local_link *link, const struct peer *peer, uint32_t block)
{
	return link->routes[block] == peer ||
	       (peer->home && home_aperture(peer->home)->block_places[block]);
}

void owner_note_departure(struct local_link *link, const struct peer *peer)
{
	struct departures *departures = &link->departures;
	struct qp_owner owner = as_owner(peer);

	owner.fate = peer->home && peer->home->is_closed ? OWNER_HAS_CLOSED : OWNER_HAS_DIED;
	owner.home = NULL;
	for (uint32_t block = 0; block < QPN_BLOCKS; block++) {
		if (has_block(link, peer, block))
			departures->latest[departures->count++ % REMEMBERED_DEPARTURES] =
				(struct departure){ block, owner };
	}
}

struct qp_owner owner_of(const struct local_link *link, uint32_t qpn)
{
	link = link->trunk;

	const struct departures *departures = &link->departures;
	uint32_t block = (qpn & QPN_MASK) >> QPN_BLOCK_SHIFT;

	if (home_aperture(link->home)->block_places[block])
		return (struct qp_owner){ OWNER_IS_US, .home = link->home };
	list_for_each(node, &link->peers) {
		const struct peer *peer = container_of(node, struct peer, link);

		if (has_block(link, peer, block))
			return as_owner(peer);
	}
	for (unsigned age = 1; age <= MIN(departures->count, REMEMBERED_DEPARTURES); age++) {
		const struct departure *departure =
			&departures->latest[(departures->count - age) % REMEMBERED_DEPARTURES];

		if (departure->block == block)
			return departure->owner;
	}
	return (struct qp_owner){ OWNER_UNKNOWN };
}

const struct responder_view *owner_view(const struct qp_owner *owner, uint32_t qpn)
{
	return owner->home ? aperture_view(home_aperture(owner->home), qpn) : NULL;
}

bool owner_is_stopped(const struct qp_owner *owner)
{
	UNDISTURBED_SCOPE;
	char path[32], status[128];
	const char *end_of_name;

	if (owner->fate != OWNER_LIVES)
		return false;
	snprintf(path, sizeof(path), "/proc/%d/stat", owner->pid);
	end_of_name = strrchr(read_words(path, status, sizeof(status)), ')');
	return end_of_name && end_of_name[1] && (end_of_name[2] == 'T' || end_of_name[2] == 't');
}
