#include "nic/delay.h"

#include "nic/trap.h"

#include <stdlib.h>

struct delayed {
	struct list link;
	struct alarm alarm;
	struct cq *cq;
	struct srq *srq; /* whose slot it frees, or NULL */
	struct cqe cqe;
	bool solicited;
};

static struct delayed *delayed_at(struct list *link)
{
	return container_of(link, struct delayed, link);
}

static void forget(struct delayed *delayed)
{
	alarm_cancel(delayed->cq->nic, &delayed->alarm);
	list_remove(&delayed->link);
	if (delayed->srq)
		delayed->srq->users--;
	free(delayed);
}

static void write_now(struct delayed *delayed)
{
	*cq_next_entry(delayed->cq) = delayed->cqe;
	cq_commit(delayed->cq, delayed->solicited);
	forget(delayed);
}

static void discard(struct delayed *delayed)
{
	*delayed->cqe.released += delayed->cqe.slots;
	forget(delayed);
}

static void empty(struct list *queue, void (*end)(struct delayed *delayed))
{
	list_for_each(link, queue)
		end(delayed_at(link));
}

static void ring(struct alarm *alarm)
{
	write_now(container_of(alarm, struct delayed, alarm));
}

static void commit_late(struct injection_site *site, struct list *queue, struct delayed wanted)
{
	struct nic *nic = site->qp->nic;

	wanted.cqe = *cq_next_entry(wanted.cq);
	site->point = INJECT_COMPLETION;
	site->has_wr_id = true;
	site->wr_id = wanted.cqe.wc.wr_id;
	site->size = wanted.cqe.wc.byte_len;

	struct verdict verdict = ask_environment(site);
	uint64_t due = list_is_empty(queue) ? 0 : delayed_at(queue->prev)->alarm.deadline;

	if (verdict.action == VERDICT_STALL)
		due = MAX(due, nic->config.ops.now(nic) + verdict.duration);

	struct delayed *delayed = due ? malloc(sizeof(*delayed)) : NULL;

	/* Short of memory, the delay gives way, and not the order. */
	if (!delayed) {
		empty(queue, write_now);
		*cq_next_entry(wanted.cq) = wanted.cqe;
		cq_commit(wanted.cq, wanted.solicited);
		return;
	}
	*delayed = wanted;
	if (delayed->srq)
		delayed->srq->users++;
	list_append(queue, &delayed->link);
	alarm_init(&delayed->alarm, ring);
	alarm_set(nic, &delayed->alarm, due);
}

COLD void delay_send_completion(struct qp *qp, const struct send_wqe *wqe)
{
	struct injection_site site = {
		.qp = qp,
		.operation = wqe->rule->is_local ? OP_COUNT : wqe->rule->operation,
	};

	commit_late(&site, &qp->delayed_sends, (struct delayed){ .cq = qp->send_cq });
}

COLD void delay_receive_completion(struct qp *qp, struct cq *cq, bool solicited)
{
	struct injection_site site = {
		.qp = qp,
		.operation = cq_next_entry(cq)->wc.opcode == IBV_WC_RECV ? OP_SEND : OP_WRITE,
		.is_responder = true,
	};

	commit_late(&site, &qp->delayed_receives,
		    (struct delayed){ .cq = cq, .srq = qp->responder.srq, .solicited = solicited });
}

COLD void delay_end_all(struct qp *qp)
{
	empty(&qp->delayed_sends, write_now);
	empty(&qp->delayed_receives, write_now);
}

COLD void delay_discard_all(struct qp *qp)
{
	empty(&qp->delayed_sends, discard);
	empty(&qp->delayed_receives, discard);
}
