/* The TCP ports over which RDMA programs exchange their addresses. */
#pragma once

#include "support/command.h"

/* A port that a server with SO_REUSEADDR can bind, and that nobody else gets for a minute. */
int tcp_free_port(void);

/* Waits, without connecting, until @port has a listener in the network namespace of @server. */
bool tcp_wait_for_listener(const struct command *server, int port, int seconds);
