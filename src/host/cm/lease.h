/* Ephemeral ports, from ranges that a process leases in all port spaces at once. See binding.h. */
#pragma once

#include "base/list.h"
#include "host/cm/claim.h"

struct lease;

/* Fills in the port of @address. @leases are those of this process. */
int lease_take_port(struct host *host, struct list *leases, struct cm_address *address,
		    struct lease **lease, struct refusal *why);
void lease_return_port(struct list *leases, struct lease *lease, const struct cm_address *address);
/* This process has claimed @port. */
void leases_note_claim(struct list *leases, uint16_t port);

/* Whether @holder is a lease whose process has given out that port. One that is stopped has not. */
bool lessee_uses(const struct holder *holder, struct port_use use);
