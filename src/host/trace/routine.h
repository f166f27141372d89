/* The events of which each message has several: posts, bursts and successful completions. */
#pragma once

#include "nic/qp.h"

enum routine_kind {
	ROUTINE_POSTED_SEND,
	ROUTINE_POSTED_RECEIVE,
	ROUTINE_SENT_REQUEST,
	ROUTINE_SENT_RESPONSE,
	ROUTINE_RECEIVED_REQUEST,
	ROUTINE_RECEIVED_RESPONSE,
	ROUTINE_ENDED_SEND,
	ROUTINE_ENDED_RECEIVE,
	ROUTINE_KINDS,
};

enum {
	/* Beside PACKET_FIRST and PACKET_LAST. */
	ROUTINE_AGAIN = 1 << 2,
	ROUTINE_HAS_PEER = 1 << 3,
	ROUTINE_IS_REMOTE = 1 << 4,
	ROUTINE_IS_SHARED = 1 << 5,
};

/* All that the line of one says. In a stream, it differs from the last only in its number. */
struct routine {
	uint64_t number; /* the PSN of a burst, or else the wr_id */
	uint64_t address;
	const char *work_name;
	uint32_t queue; /* a QP's number, or an SRQ's serial */
	uint32_t length;
	uint32_t other; /* the rkey, or a datagram's peer */
	uint32_t packets;
	uint32_t kind, operation, syndrome, flags;
};

#define ROUTINE_EVENTS                                                    \
	(EVENT_BIT(EVENT_SEND_POSTED) | EVENT_BIT(EVENT_RECEIVE_POSTED) | \
	 EVENT_BIT(EVENT_BURST_SENT) | EVENT_BIT(EVENT_BURST_RECEIVED) |  \
	 EVENT_BIT(EVENT_SEND_ENDED) | EVENT_BIT(EVENT_RECEIVE_ENDED))

static inline bool routine_is_burst(const struct routine *routine)
{
	return routine->kind >= ROUTINE_SENT_REQUEST && routine->kind <= ROUTINE_RECEIVED_RESPONSE;
}

/* With && and ==, gcc compares neighbours as one word, which has to wait for both stores. */
static inline bool routine_repeats(const struct routine *a, const struct routine *b)
{
	return !((a->queue ^ b->queue) | (a->length ^ b->length) | (a->flags ^ b->flags) |
		 ((uintptr_t)a->work_name ^ (uintptr_t)b->work_name) | (a->address ^ b->address) |
		 (a->other ^ b->other) | (a->packets ^ b->packets) | (a->operation ^ b->operation) |
		 (a->syndrome ^ b->syndrome));
}

static inline struct routine routine_of_send(enum routine_kind kind, const struct event *event)
{
	const struct send_wqe *wqe = event->send;
	bool is_remote = kind == ROUTINE_POSTED_SEND && wqe->rule->operation != OP_SEND;

	return (struct routine){
		.kind = kind,
		.queue = event->qp->qpn,
		.work_name = wqe->rule->name,
		.number = wqe->wr_id,
		.length = wqe->length,
		.flags = is_remote ? ROUTINE_IS_REMOTE : 0,
		.address = is_remote ? wqe->header.address : 0,
		.other = is_remote ? wqe->header.rkey : 0,
	};
}

static inline struct routine routine_of_receive(enum routine_kind kind, const struct event *event)
{
	return (struct routine){
		.kind = kind,
		.queue = event->qp ? event->qp->qpn : event->srq->serial,
		.flags = event->qp ? 0 : ROUTINE_IS_SHARED,
		.work_name = "receive",
		.number = event->receive->wr_id,
		.length = kind == ROUTINE_POSTED_RECEIVE ? event->receive->capacity :
							   event->completion->byte_len,
	};
}

static inline struct routine routine_of_burst(bool is_sent, const struct event *event)
{
	const struct packet_header *header = event->header;
	const struct requester *requester = &event->qp->requester;
	bool is_response = operation_is_response(header->operation);
	uint32_t length = event->bytes_landed;
	struct routine burst = {
		.kind = (is_sent ? ROUTINE_SENT_REQUEST : ROUTINE_RECEIVED_REQUEST) + is_response,
		.queue = event->qp->qpn,
		.operation = header->operation,
		.syndrome = is_response ? header->syndrome : 0,
		.number = header->psn,
		.length = header->operation == OP_READ ? header->total_length : length,
		.packets = header->mtu_shift ? psn_count(length, header->mtu_shift) : 1,
		.flags = header->flags & (length < header->length ? PACKET_FIRST : PACKET_ONLY),
	};

	if (header->transport == TRANSPORT_UD) {
		burst.flags |= ROUTINE_HAS_PEER;
		burst.other = is_sent ? header->dest_qpn : header->source_qpn;
	}
	/* The requester has yet to count this burst as sent. */
	if (is_sent && !is_response && requester->next_psn != requester->new_psn)
		burst.flags |= ROUTINE_AGAIN;
	return burst;
}

/* @kind is the event's. Where it is a constant, only its case is left. */
static inline struct routine routine_of(enum event_kind kind, const struct event *event)
{
	switch (kind) {
	case EVENT_SEND_POSTED:
		return routine_of_send(ROUTINE_POSTED_SEND, event);
	case EVENT_SEND_ENDED:
		return routine_of_send(ROUTINE_ENDED_SEND, event);
	case EVENT_RECEIVE_POSTED:
		return routine_of_receive(ROUTINE_POSTED_RECEIVE, event);
	case EVENT_RECEIVE_ENDED:
		return routine_of_receive(ROUTINE_ENDED_RECEIVE, event);
	default:
		return routine_of_burst(kind == EVENT_BURST_SENT, event);
	}
}
