/* How perftest, ucx_perftest and qperf are called, and where they put their figures. */
#pragma once

#include "plan.h"
#include "support/command.h"

#include <stdio.h>

/* How many messages should take @seconds, by the last run or else by a guess. */
long stock_count(const struct series *series, const struct path *path, double seconds);
/* @server is NULL for the server itself. */
void stock_write_command(FILE *line, const struct series *series, long count, int port,
			 const char *server);
/* The time is the mean. It is 0, infinite or NAN if the client's @output has none. */
struct sample stock_read(const struct series *series, const char *output);
/* qperf's server tells its client a port before it listens there. */
bool stock_has_raced(const struct series *series, const struct command *client);
