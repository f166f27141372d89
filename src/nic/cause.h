/* Why work failed or a packet was dropped: finer than a completion status. */
#pragma once

#include "base/base.h"

enum cause {
	CAUSE_NONE,
	/* Keys. */
	CAUSE_KEY_UNKNOWN,
	CAUSE_KEY_DOMAIN,
	CAUSE_KEY_RIGHTS,
	CAUSE_KEY_BOUNDS,
	CAUSE_KEY_OTHER_QP,
	CAUSE_KEY_NOT_INVALIDATABLE,
	/* Memory that failed after its key was accepted. */
	CAUSE_MEMORY_UNMAPPED,
	CAUSE_MEMORY_REPLACED,
	CAUSE_MEMORY_FAILED,
	CAUSE_PAGE_ABSENT, /* no failure: the transfer has paused */
	/* Device regions. */
	CAUSE_DEVICE_REGION, /* a failure only where memory is needed */
	CAUSE_HANDLER_FAILED,
	CAUSE_RETRY_REFUSED,
	CAUSE_RESULT_GONE,
	/* Binding a window. */
	CAUSE_BIND_WINDOW,
	CAUSE_BIND_STILL_BOUND,
	CAUSE_BIND_REGION,
	CAUSE_BIND_RIGHTS,
	CAUSE_BIND_BOUNDS,
	/* Requests that a QP cannot send. */
	CAUSE_OPCODE_UNSUPPORTED,
	CAUSE_MESSAGE_TOO_LONG,
	CAUSE_DATAGRAM_TOO_LONG,
	CAUSE_ATOMIC_LENGTH,
	/* Requests that a responder refuses. */
	CAUSE_OPCODE_ORDER,
	CAUSE_OPERATION_DISABLED,
	CAUSE_PACKET_LENGTH,
	CAUSE_WRITE_LENGTH,
	CAUSE_ATOMIC_MISALIGNED,
	CAUSE_TOO_MANY_READS,
	CAUSE_RECEIVE_TOO_SHORT,
	CAUSE_SRQ_UNKNOWN,
	/* What a requester learns from its peer, or from its silence. */
	CAUSE_PEER_INVALID_REQUEST,
	CAUSE_PEER_ACCESS,
	CAUSE_PEER_OPERATION,
	CAUSE_BAD_RESPONSE,
	CAUSE_RETRIES_EXHAUSTED,
	CAUSE_RNR_RETRIES_EXHAUSTED,
	/* Queues. */
	CAUSE_FLUSHED,
	CAUSE_CQ_OVERRUN,
	/* Faults on demand. */
	CAUSE_QP_FAULT,
	CAUSE_CQ_FAULT,
	CAUSE_SRQ_FAULT,
	CAUSE_DEVICE_FAULT,
	/* Silent drops. */
	CAUSE_QP_UNKNOWN,
	CAUSE_QP_NOT_READY,
	CAUSE_WRONG_TRANSPORT,
	CAUSE_WRONG_QKEY,
	CAUSE_NO_RECEIVE,
	CAUSE_OUT_OF_SEQUENCE,
	CAUSE_STALE_RESPONSE,
	CAUSE_MALFORMED,
	CAUSE_BAD_ICRC,
	CAUSE_WRONG_PKEY,
	CAUSE_WRONG_SOURCE,
	/* The stale guard. */
	CAUSE_RESPONSE_FROM_BEFORE_RESET,
	CAUSE_REQUEST_FROM_BEFORE_RESET,
	CAUSE_PSN_IN_QUARANTINE,
	CAUSE_COUNT,
};

/* What a completion carries in vendor_err. */
uint32_t cause_code(enum cause cause);
const char *cause_text(enum cause cause);

/* Whether it can be the error of a work request or a QP, and so be seen as a code. */
static inline bool cause_is_error(enum cause cause)
{
	return cause != CAUSE_NONE && cause != CAUSE_PAGE_ABSENT && cause < CAUSE_QP_UNKNOWN;
}

/* The access that a key or memory cause is about. */
struct access_report {
	uint32_t key;
	bool is_remote;
	uint32_t missing_rights; /* enum ibv_access_flags */
	uint64_t address, length;
	uint64_t region_address, region_length;
	uint32_t landed; /* of the message, before memory failed */
};

static inline bool cause_has_access_report(enum cause cause)
{
	return (cause >= CAUSE_KEY_UNKNOWN && cause <= CAUSE_KEY_OTHER_QP) ||
	       cause == CAUSE_MEMORY_REPLACED;
}

/* Whether it has cut a copy short. */
static inline bool cause_is_memory_failure(enum cause cause)
{
	return cause == CAUSE_MEMORY_UNMAPPED || cause == CAUSE_MEMORY_FAILED;
}

/* Whether it has struck the QP from outside, and not by any request. */
static inline bool cause_is_storm(enum cause cause)
{
	return cause >= CAUSE_CQ_OVERRUN && cause <= CAUSE_DEVICE_FAULT;
}
