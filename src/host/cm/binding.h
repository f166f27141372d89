/*
 * Who has which port, among all the processes of a fabric.
 *
 * A port that is asked for by number, or listened on, is claimed in the registry under a name that
 * says what it is bound to. A claimant lists the other claims after making its own, so of two that
 * conflict at least one sees the other.
 *
 * That takes milliseconds and a descriptor, too much for the source port of every connection. Those
 * come from ranges that a process leases. A claimant asks the lessee whether its port is in use,
 * which also tells the lessee to look at the claims again.
 */
#pragma once

#include "base/list.h"
#include "cm/hash_table.h"
#include "host/cm/claim.h"

/* The caller sets the first four. */
struct binding {
	struct cm_address address;
	bool is_family_only; /* a wildcard stands for its own family alone */
	bool is_shared;	     /* REUSEADDR */
	bool is_listening;

	struct hash_node by_port;
	struct claim *claim;
	struct lease *lease;
};

struct bindings {
	struct host *host;
	struct hash_table by_port;
	struct list leases;
	/* Other processes' claims that we have lately connected to. */
	struct known_claim {
		struct holder holder;
		struct port_use use;
		struct tether tether;
	} known[16];
	unsigned next_known;
	/* The last search that found nothing, which stands for a moment: searching is slow. */
	struct port_use missed;
	uint64_t missed_until;
};

bool bindings_init(struct bindings *bindings, struct host *host);
/* Every binding has been removed. */
void bindings_free(struct bindings *bindings);

/* Port 0 is replaced by a free one. */
int binding_add(struct bindings *bindings, struct binding *binding, struct refusal *why);
/* Makes the binding exclusive, and known to other processes. */
int binding_listen(struct bindings *bindings, struct binding *binding, struct refusal *why);
/* Harmless for one that was never added. */
void binding_remove(struct bindings *bindings, struct binding *binding);

/* In this process. */
struct binding *bindings_find_listener(struct bindings *bindings, const struct cm_address *address);
/* The process that would listen on @address. If there is none it is ours, which will say so. */
int bindings_find_member(struct bindings *bindings, const struct cm_address *address,
			 uint32_t *member, struct refusal *why);
/* The process, ours included, that has claimed @address for listening, or 0. */
uint32_t bindings_find_claimant(struct bindings *bindings, const struct cm_address *address);
