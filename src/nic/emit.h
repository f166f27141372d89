/* The engine's end of the event stream. */
#pragma once

#include "nic/qp.h"

static inline void emit_event(struct nic *nic, struct port *port, const struct event *event)
{
	port->counters.events[event->kind]++;
	if (unlikely(nic->config.observed_events & (1U << event->kind)))
		nic->config.ops.observe(nic, event);
}

static inline void emit(const struct qp *qp, enum event_kind kind, enum cause cause)
{
	emit_event(qp->nic, qp->port, &(struct event){ .kind = kind, .cause = cause, .qp = qp });
}
