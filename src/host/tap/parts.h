/* What the files of this folder do for each other, with the host's lock held. */
#pragma once

#include "host/engine.h"

static inline struct host *host_of_injector(struct injector *injector)
{
	return container_of(injector, struct host, tap.injector);
}

/* Adds those of --fault and --faults. */
void rules_inherit(struct host *host);
/* This is injector_ops.fired. */
void rules_report(struct injector *injector, const struct active_rule *active,
		  const char *occasion);

int control_open(struct host *host, struct refusal *why);
