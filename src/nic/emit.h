/* The engine's end of the event stream. */
#pragma once

#include "nic/qp.h"

static inline void emit_event(struct nic *nic, struct port *port, const struct event *event)
{
	port->counters.events[event->kind]++;
	if (unlikely(nic_is_observed(nic, event->kind)))
		nic->config.ops.observe(nic, event);
}

static inline void emit(const struct qp *qp, enum event_kind kind, enum cause cause)
{
	emit_event(qp->nic, qp->port, &(struct event){ .kind = kind, .cause = cause, .qp = qp });
}

/* The same about a packet. @path may be NULL. */
void emit_packet(const struct qp *qp, enum event_kind kind, enum cause cause,
		 struct packet_header header, const struct path *path);

/* Takes the fields of a struct event, and looks at them only if somebody listens. */
#define emit_activity(nic, which, ...)                                                             \
	(unlikely(nic_is_observed(nic, which)) ?                                                   \
		 (nic)->config.ops.observe(nic, &(struct event){ .kind = (which), __VA_ARGS__ }) : \
		 (void)0)

/* The same for the data path, which keeps even the making of the event out of its way. */
void emit_staged_send(const struct qp *qp, const struct ibv_send_wr *wr);
void emit_posted_sends(const struct qp *qp);
void emit_posted_receive(struct nic *nic, const struct qp *qp, const struct srq *srq);
void emit_burst(enum event_kind kind, const struct qp *qp, const struct packet_header *header,
		uint32_t bytes);
