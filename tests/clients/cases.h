/* Stock programs, and what shows that each has worked. */
#pragma once

#include "base/base.h"

struct client_case {
	const char *name;
	/* The command line is: launcher verbatim run options -- program (server | client). */
	const char *program;
	const char *output;  /* an extended regular expression for the client's standard output */
	const char *options; /* of `verbatim run` */
	const char *launcher;
	const char *server;
	const char *client; /* by default the loopback address */
	bool has_no_server;
	bool needs_interface; /* other than loopback: both ends get a network namespace with one */
	/*
	 * The server listens on the TCP port $PORT, unless it uses rdma_cm alone. Then nothing
	 * shows when it is ready, so the client is run again for as long as it fails with this.
	 */
	const char *too_early;
	/* No verb may be refused, but for those whose explanation matches this. */
	const char *refusals;
};

extern const struct client_case cases[];
extern const size_t case_count;
