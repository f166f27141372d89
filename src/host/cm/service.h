/* The connection manager of this process: the protocol, on the host's clock and local link. */
#pragma once

#include "cm/cm.h"
#include "host/cm/binding.h"

/* A timer for the service's client, who keeps the deadline up to date. */
struct cm_alarm {
	uint64_t deadline;
	void (*ring)(struct cm_alarm *alarm, uint64_t now);
};

struct cm_service {
	struct host *host;
	struct host_service hooks;
	struct cm cm;
	struct bindings bindings;
	struct list outboxes;
	struct cm_alarm *alarm; /* or NULL */
	/*
	 * In the GUID of our messages. A peer rejects a QP number that it knows from the same GUID,
	 * and ours may have been those of a process that has just ended.
	 */
	uint32_t guid_salt;
};

/* It never stops, since connections outlive the IDs and channels of their program. */
int cm_service_start(struct cm_service **service, struct refusal *why);

/* Around every use of an endpoint. False, without the lock, in a child that inherited @service. */
bool cm_service_enter(struct cm_service *service);
void cm_service_leave(struct cm_service *service);
