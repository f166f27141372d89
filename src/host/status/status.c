#include "host/status/status.h"

#include "host/engine.h"
#include "host/ports.h"
#include "host/status/report.h"
#include "nic/qp_table.h"
#include "nic/responder.h"

#define copy_text(to, from) memccpy(to, from, '\0', sizeof(to) - 1)

/* Free slots of the QP table take time too. */
#define PAGE_SLOTS 8192

static const uint64_t trouble_events[TROUBLES] = {
	[TROUBLE_RETRIES] = EVENT_BIT(EVENT_TIMEOUT) | EVENT_BIT(EVENT_SEQUENCE_NAK_RECEIVED) |
			    EVENT_BIT(EVENT_RESPONSE_LOST) | EVENT_BIT(EVENT_PROBE),
	[TROUBLE_RNR_WAITS] = EVENT_BIT(EVENT_RNR_NAK_RECEIVED),
	[TROUBLE_STALLS] = EVENT_BIT(EVENT_PAGE_FAULT) | EVENT_BIT(EVENT_HELD_BACK),
	[TROUBLE_DROPS] = EVENT_BIT(EVENT_DROPPED),
	[TROUBLE_ERRORS] = EVENT_BIT(EVENT_SEND_FAILED) | EVENT_BIT(EVENT_RECEIVE_FAILED) |
			   EVENT_BIT(EVENT_QP_FAILED),
};

_Static_assert(TROUBLES == ARRAY_SIZE(((struct qp *)NULL)->tallies), "a tally for each");

static void count(struct observer *observer, struct nic *nic, const struct event *event)
{
	struct qp *qp = event->qp ? qp_find(nic, event->qp->qpn) : NULL;

	for (int trouble = 0; qp && trouble < TROUBLES; trouble++)
		qp->tallies[trouble] += !!(trouble_events[trouble] & EVENT_BIT(event->kind));
}

void status_start(struct host *host)
{
	static struct observer counter = { .observe = count };

	for (int trouble = 0; trouble < TROUBLES; trouble++)
		counter.events |= trouble_events[trouble];
	host_add_observer(host, &counter);
}

static const char *awaited_by(const struct qp *qp)
{
	if (qp->stalls & ~STALL_QUARANTINE)
		return "page";
	if (qp->sq.done == qp->sq.posted)
		return "";
	if (qp->requester.awaits_rnr_timer)
		return "receiver";
	if (qp->requester.is_recovering)
		return "retry";
	if (qp->stalls && qp->requester.was_held_back && qp->sq.done == qp->sq.next)
		return "guard";
	return qp->is_waiting ? "link" : "";
}

static struct queue_status describe_cq(const struct cq *cq)
{
	return cq ? (struct queue_status){ cq->written - cq->polled, cq->mask } :
		    (struct queue_status){ 0 };
}

static void describe_qp(const struct qp *qp, struct qp_status *status)
{
	const struct receive_queue *rq = qp->srq ? &qp->srq->queue : &qp->rq;

	status->qpn = qp->qpn;
	status->serial = qp->serial;
	status->incarnation = qp->incarnation;
	status->device = qp_device(qp);
	if (qp->transport != TRANSPORT_UD && qp->state >= IBV_QPS_RTR) {
		status->peer_qpn = qp->attr.dest_qp_num;
		status->peer_gid = qp->path.destination;
		status->is_peer_local = qp->path.is_local;
		status->peer_lid = qp->path.destination_lid;
	}
	copy_text(status->type, qp_type_name(qp->type));
	copy_text(status->state, qp_state_name(qp->state));
	copy_text(status->waits_for, awaited_by(qp));
	status->has_srq = qp->srq;
	status->sends.used = qp->sq.posted - qp->sq.released;
	status->sends.size = qp->attr.cap.max_send_wr;
	status->receives = (struct queue_status){ rq->posted - rq->taken, rq->depth };
	status->send_cq = describe_cq(qp->send_cq);
	status->receive_cq = describe_cq(qp->receive_cq);
	status->sends_done = qp->sq.done;
	status->receives_taken = qp->rq.taken;
	status->requests_served = sequence_msn(responder_sequence(qp));
	memcpy(status->troubles, qp->tallies, sizeof(status->troubles));
}

static void describe_device(const struct port *port, struct device_status *status)
{
	const struct port_counters *counters = &port->counters;

	status->is_up = port->state == IBV_PORT_ACTIVE;
	status->sent_packets = counters->sent_packets;
	status->sent_bytes = counters->sent_bytes;
	status->received_packets = counters->received_packets;
	status->received_bytes = counters->received_bytes;
	for (int trouble = 0; trouble < TROUBLES; trouble++) {
		for (uint64_t kinds = trouble_events[trouble]; kinds; kinds &= kinds - 1)
			status->troubles[trouble] += counters->events[__builtin_ctzll(kinds)];
	}
}

static void describe_process(struct host *host, struct program_status *status)
{
	struct nic *nic = &host->nic;

	nic_collect_counters(nic);
	status->time = host_now();
	copy_text(status->name, program_invocation_short_name);
	status->qp_count = nic->qp_count;
	status->cq_count = nic->cq_count;
	status->srq_count = nic->srq_count;
	status->key_count = nic->key_count;
	status->rule_count = host->tap.injector.rule_count;
	status->device_count = nic->config.port_count;
	for (unsigned i = 0; i < status->device_count; i++) {
		copy_text(status->devices[i].name, device_name(i));
		describe_device(&nic->config.ports[i], &status->devices[i]);
	}
}

void status_write_page(struct host *host, uint32_t cursor, FILE *reply)
{
	const struct nic *nic = &host->nic;
	uint32_t size = qp_table_size(nic), end = MIN((uint64_t)cursor + PAGE_SLOTS, size);
	struct status_page page;
	struct qp_status *next = page.qps;

	memset(&page, 0, sizeof(page));
	page.version = STATUS_VERSION;
	describe_process(host, &page.process);
	for (; cursor < end && next < page.qps + STATUS_PAGE_QPS; cursor++) {
		if (nic->qps[cursor])
			describe_qp(nic->qps[cursor], next++);
	}
	page.next_cursor = cursor < size ? cursor : 0;
	fwrite(&page, (char *)next - (char *)&page, 1, reply);
}
