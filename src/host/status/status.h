/* The program's side of `verbatim stat`: see report.h. With the lock held. */
#pragma once

#include "host/host.h"

#include <stdio.h>

/* Each time that the engine starts. Counts each QP's troubles, none of which is on a fast path. */
void status_start(struct host *host);
void status_write_page(struct host *host, uint32_t cursor, FILE *reply);
