/* What the trace says of each event: the members of its line, after the time and the process. */
#pragma once

#include "host/trace/routine.h"

/* Those of describe_event(): all but the routine ones. See EVENT_BIT(). */
uint64_t described_events(void);
/* These return the new end of the line. The first returns NULL if the event gets none. */
char *describe_event(char *end, const struct event *event);
char *describe_routine(char *end, const struct routine *routine);
char *describe_process(char *end);
