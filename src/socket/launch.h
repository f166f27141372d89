/* Finding the fabric's node, and starting it if there is none. */
#pragma once

#include "socket/request.h"

#include <limits.h>

/* Whoever starts a node has taken its name for it, and passes the listening socket as this. */
#define NODE_LISTENER_FD 3

/* PREFIX/lib/verbatim-node, for a caller in PREFIX/lib or PREFIX/bin. */
int node_find_program(char path[PATH_MAX], struct refusal *why);

/* Whether the node that this process would start gets this process's options. */
bool node_shares_options(void);

/* A request on a connection of its own. @parcel may be NULL. */
int ask_node(struct request *request, const struct fd_parcel *parcel, struct answer *answer);
/* The same, but starts no node: ECONNREFUSED if there is none. */
int ask_running_node(struct request *request, uint64_t patience, struct answer *answer);
