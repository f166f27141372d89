#include "host/cm/lease.h"

#include "host/insist.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Linux's default ip_local_port_range, in whole ranges. */
#define FIRST_PORT 32768
#define RANGE_SIZE 64
#define RANGES 441
#define PATIENCE_MILLISECONDS 500

struct lease {
	struct host_watch watch;
	struct list node;
	struct host *host;
	unsigned range;
	unsigned next_offset; /* goes round, so that a port is not reused at once */
	/* One bit for each port of the range. */
	uint64_t used[PORT_SPACES], claimed[PORT_SPACES];
	bool are_claims_known;
};

struct lease_name {
	char text[sizeof(((struct holder *)NULL)->name)];
};

static unsigned range_of(uint16_t port)
{
	return (unsigned)(port - FIRST_PORT) / RANGE_SIZE;
}

static uint64_t bit_of(uint16_t port)
{
	return UINT64_C(1) << port % RANGE_SIZE;
}

static struct lease_name name_of(unsigned range)
{
	struct lease_name name;

	snprintf(name.text, sizeof(name.text), CLAIM_PREFIX "range%u", range);
	return name;
}

static struct lease *find_lease(struct list *leases, unsigned range)
{
	list_for_each(node, leases) {
		struct lease *lease = container_of(node, struct lease, node);

		if (lease->range == range)
			return lease;
	}
	return NULL;
}

static void answer_claimants(struct host_watch *watch)
{
	struct lease *lease = container_of(watch, struct lease, watch);
	int fd;

	while ((fd = name_accept(lease->host, watch)) >= 0) {
		lease->are_claims_known = false;
		INSIST(send(fd, lease->used, sizeof(lease->used), MSG_DONTWAIT | MSG_NOSIGNAL));
		close(fd);
	}
}

bool lessee_uses(const struct holder *holder, struct port_use use)
{
	struct pollfd answer = { .events = POLLIN };
	uint64_t used[PORT_SPACES] = { 0 };

	if (strcmp(holder->name, name_of(range_of(use.port)).text) != 0 ||
	    registry_connect(holder, &answer.fd))
		return false;
	if (TEMP_FAILURE_RETRY(poll(&answer, 1, PATIENCE_MILLISECONDS)) == 1)
		recv(answer.fd, used, sizeof(used), MSG_DONTWAIT);
	close(answer.fd);
	return used[use.space] & bit_of(use.port);
}

void leases_note_claim(struct list *leases, uint16_t port)
{
	struct lease *lease = find_lease(leases, range_of(port));

	if (lease)
		lease->are_claims_known = false;
}

static int learn_claims(struct lease *lease, struct refusal *why)
{
	struct holder *holders;
	struct port_use use;
	size_t count;
	int error = claims_list(&holders, &count, why);

	if (error)
		return error;
	memset(lease->claimed, 0, sizeof(lease->claimed));
	for (size_t i = 0; i < count; i++)
		if (claim_parse(&holders[i], &use) && range_of(use.port) == lease->range &&
		    claim_is_live(&holders[i]))
			lease->claimed[use.space] |= bit_of(use.port);
	free(holders);
	lease->are_claims_known = true;
	return 0;
}

static int add_lease(struct host *host, struct list *leases, struct refusal *why)
{
	struct lease *lease = calloc(1, sizeof(*lease));
	unsigned start = host_random(host) % RANGES;
	int error = EADDRINUSE;

	if (!lease)
		return refuse_out_of_memory(why);
	lease->host = host;
	lease->watch.ready = answer_claimants;
	for (unsigned i = 0; i < RANGES && error == EADDRINUSE; i++) {
		lease->range = (start + i) % RANGES;
		if (!find_lease(leases, lease->range))
			error = name_hold(host, name_of(lease->range).text, &lease->watch, why);
	}
	if (!error) {
		list_append(leases, &lease->node);
		return 0;
	}
	free(lease);
	if (error != EADDRINUSE)
		return error;
	return refuse(why, EADDRNOTAVAIL, "the fabric has no ephemeral port left (%u to %u)",
		      FIRST_PORT, FIRST_PORT + RANGES * RANGE_SIZE - 1);
}

static bool take_from(struct lease *lease, struct cm_address *address)
{
	int space = port_space_index(address->space);
	uint64_t available = ~(lease->used[space] | lease->claimed[space]);

	if (!available)
		return false;
	do
		address->port =
			FIRST_PORT + lease->range * RANGE_SIZE + lease->next_offset++ % RANGE_SIZE;
	while (!(available & bit_of(address->port)));
	lease->used[space] |= bit_of(address->port);
	return true;
}

int lease_take_port(struct host *host, struct list *leases, struct cm_address *address,
		    struct lease **lease, struct refusal *why)
{
	for (struct list *node = leases;; node = node->next) {
		int error = node->next == leases ? add_lease(host, leases, why) : 0;

		if (!error) {
			struct lease *next = container_of(node->next, struct lease, node);

			error = next->are_claims_known ? 0 : learn_claims(next, why);
			if (!error && take_from(next, address)) {
				*lease = next;
				return 0;
			}
		}
		if (error)
			return error;
	}
}

static bool is_idle(const struct lease *lease)
{
	static const uint64_t none[PORT_SPACES];

	return !memcmp(lease->used, none, sizeof(none));
}

void lease_return_port(struct list *leases, struct lease *lease, const struct cm_address *address)
{
	lease->used[port_space_index(address->space)] &= ~bit_of(address->port);
	if (!is_idle(lease))
		return;
	/* One idle lease is kept, or a program at a range's edge would lease it for each port. */
	list_for_each(node, leases) {
		struct lease *other = container_of(node, struct lease, node);

		if (other != lease && is_idle(other)) {
			hang_up(other->host, &other->watch);
			list_remove(node);
			free(other);
		}
	}
}
