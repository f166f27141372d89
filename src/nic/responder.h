/*
 * The responder. responder.c checks and executes requests, replies.c sends what they are owed,
 * and datagram.c is the responder of a UD QP.
 */
#pragma once

#include "nic/dma.h"
#include "nic/scheduler.h"

/* The errors that end a connection, by what each side is told. */
enum fault_class {
	FAULT_INVALID_REQUEST,
	FAULT_TOO_LONG,
	FAULT_ACCESS,
	FAULT_RECEIVE_BUFFER,
	FAULT_HOST_MEMORY,
};

/* The right that each request needs, of the QP and of the key. */
extern const uint32_t needed_rights[OP_COUNT];

void responder_receive(struct qp *qp, const struct packet_header *request, const void *payload);
void datagram_receive(struct qp *qp, const struct packet_header *header, const void *payload,
		      const struct path *path);
/* Two of its steps, for the express path. */
const uint8_t *datagram_grh(struct nic *nic, const struct packet_header *header,
			    const struct path *path);
void datagram_complete(struct qp *qp, const struct packet_header *header, const struct path *path);

/* take_receive(), unless a fault is injected there. */
bool responder_find_receive(struct qp *qp, const struct packet_header *request, struct srq *srq);
/* Maps the next @length bytes of the receive request that the responder has taken. */
enum cause responder_map_receive(struct qp *qp, uint32_t length, struct mapping *mapping);

/* The QP takes no more requests, and goes to ERROR once it has sent what it owes and the NAK. */
void responder_fail(struct qp *qp, enum fault_class fault, enum cause cause,
		    const struct packet_header *request);
/* For an error in a receive buffer, and in memory that an rkey names. */
void responder_fail_receive(struct qp *qp, enum cause cause, const struct packet_header *request);
void responder_fail_access(struct qp *qp, enum cause cause, const struct packet_header *request);

/* Whether the request was in order, and its target has failed. */
static inline bool responder_is_at_fault(enum cause cause)
{
	return cause == CAUSE_MEMORY_FAILED || cause == CAUSE_HANDLER_FAILED;
}

static inline uint32_t reply_psn(const struct qp *qp, const struct reply *reply)
{
	return psn_add(reply->first_psn, reply->offset >> qp->mtu_shift);
}

static inline bool responder_owes(const struct responder *responder)
{
	return responder->owes_ack || responder->replies_owed || responder->fault;
}

static inline uint64_t responder_sequence(const struct qp *qp)
{
	/* Acquire: after a direct WRITE, the next request's completion must imply its data. */
	return atomic_load_explicit(&qp->responder.view->sequence, memory_order_acquire);
}

static inline uint64_t responder_advance(struct qp *qp, uint64_t sequence, uint32_t packets,
					 uint32_t messages)
{
	sequence = sequence_advance(sequence, packets, messages);
	/* Release: a direct copy that sees the next PSN lands after this request's data. */
	atomic_store_explicit(&qp->responder.view->sequence, sequence, memory_order_release);
	return sequence;
}

/* At once if nothing is owed before it, so the link has it before the receive completes. */
void responder_acknowledge(struct qp *qp, uint64_t sequence);
void responder_owe_ack(struct qp *qp, uint8_t syndrome);
/* The resource for a new request, or NULL if all hold replies that have yet to leave. */
struct reply *responder_claim_reply(struct qp *qp);
/* Keeps the claimed resource, and sends its reply. */
void responder_owe_reply(struct qp *qp, struct reply *reply);
/* Answers a duplicate READ or atomic again, if its resource is still there. */
void responder_replay(struct qp *qp, const struct packet_header *duplicate);
enum turn responder_transmit(struct qp *qp, int32_t *budget);
/* Sends the ACK that is owed, if nothing stands in its way, and forgets the rest. */
void responder_stop(struct qp *qp);
void responder_forget_replies(struct qp *qp);

/* Raises COMM_EST for the first request that a QP in RTR takes. */
void responder_establish(struct qp *qp);

/* Makes the view agree with the QP. When it returns, no direct copy runs under the old terms. */
void responder_update_gate(struct qp *qp);
void responder_update_busy(struct qp *qp);
void responder_set_sequence(struct qp *qp, uint32_t psn);
