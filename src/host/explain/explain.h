/*
 * Explanations: an observer that gives the cause of a failure, a silent drop or a long wait.
 *
 * What a peer on this host knows is read from its home, which outlasts it until we have taken its
 * last packet. So nobody is asked anything, and a peer may be stopped or gone.
 */
#pragma once

#include "host/host.h"
#include "host/process.h"

/* A wait is explained when it has lasted this long. */
#define LONG_WAIT SECOND

/* These two are called with the lock held. */

void explain_start(struct host *host);
/* @read gets each explanation as one line, also under --quiet. Its @qp may be NULL. */
void explain_set_reader(void (*read)(const struct qp *qp, const char *text));

/* After a message about something other than a QP's failure: traps under break-on=any. */
void explain_break(void);
/* The log, the trace and the same, for a call that has failed or hangs. */
void explain_call(const char *format, ...) PRINTF_LIKE(1);
