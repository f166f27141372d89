/* For tests that run on h1 of in-network, under `verbatim run --net eth0`. */
#pragma once

#include "verbs/suite.h"

/* Runs a shell line, which must succeed. */
void shell(const char *format, ...) PRINTF_LIKE(1);

/* A side in a new child on host hN. */
struct side *side_on(unsigned host, const struct setup *setup);
/* That, connected to a side here. */
struct pair pair_with(unsigned host, const struct setup *setup);

/* A file under ports/1 of the side's device, without its newline. Good until the next call. */
const char *port_file(struct side *side, const char *name);
uint64_t port_counter(struct side *side, const char *name);

uint64_t now(void);
