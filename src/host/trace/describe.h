/* What the trace says of each event: the members of its line, after the time and the process. */
#pragma once

#include "nic/event.h"

/* See EVENT_BIT(). */
uint64_t described_events(void);
/* These return the new end of the line. The first returns NULL if the event gets none. */
char *describe_event(char *end, const struct event *event);
char *describe_process(char *end);
