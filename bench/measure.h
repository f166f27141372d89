/* One run of a workload: a server and a client, and the figure that they print. */
#pragma once

#include "rows.h"
#include "support/netns.h"

struct method {
	bool is_pinned;
	int server_cpu, client_cpu;
	bool is_verbose;
	const struct netns *hosts; /* the server's and the client's, or NULL on one host */
};

/* NAN if the run fails, and then its output has been shown. */
double measure(const struct workload *workload, enum metric metric, const struct method *method);
