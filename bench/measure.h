/* One run of a workload: a server and a client, and the samples that they print. */
#pragma once

#include "plan.h"
#include "support/netns.h"

struct method {
	int milliseconds; /* of each of the meter's samples */
	bool is_pinned;
	int server_cpu, client_cpu;
	bool is_verbose;
	const struct netns *hosts; /* the server's and the client's, or NULL on one host */
};

/*
 * Takes samples for @series, and for all that is due and can share its run. If the run fails, its
 * output has been shown.
 */
void measure(struct plan *plan, struct series *series, const struct method *method);
