#include "host/trace/describe.h"

#include "host/ports.h"
#include "host/system.h"
#include "host/trace/line.h"
#include "nic/qp.h"
#include "wire/ip_address.h"

#include <limits.h>
#include <time.h>
#include <unistd.h>

static const char *const operation_names[OP_COUNT] = {
	[OP_SEND] = "SEND",
	[OP_WRITE] = "WRITE",
	[OP_READ] = "READ",
	[OP_COMPARE_SWAP] = "compare-and-swap",
	[OP_FETCH_ADD] = "fetch-and-add",
	[OP_ATOMIC_WRITE] = "atomic write",
	[OP_FLUSH] = "flush",
	[OP_READ_RESPONSE] = "READ response",
	[OP_ATOMIC_ACK] = "atomic ACK",
	[OP_ACK] = "ACK",
};

static const char *nak_name(uint8_t syndrome)
{
	static const char *const names[] = { "sequence", "invalid request", "access", "operation" };
	unsigned code = syndrome & SYNDROME_VALUE_MASK;

	if ((syndrome & SYNDROME_KIND_MASK) == SYNDROME_KIND_RNR)
		return "not ready";
	return code < ARRAY_SIZE(names) ? names[code] : "other";
}

static char *describe_packet(char *end, enum operation operation, uint8_t syndrome, uint32_t psn)
{
	if (operation == OP_ACK && syndrome & SYNDROME_KIND_MASK)
		end = line_word(line_word(end, "op", "NAK"), "nak", nak_name(syndrome));
	else
		end = line_word(end, "op", operation_names[operation]);
	return line_number(end, "psn", psn);
}

static char *describe_burst(char *end, const struct routine *burst)
{
	static const char *const parts[] = {
		"middle", [PACKET_FIRST] = "first", [PACKET_LAST] = "last"
	};
	unsigned part = burst->flags & PACKET_ONLY;

	end = describe_packet(end, burst->operation, burst->syndrome, burst->number);
	if (burst->operation == OP_ACK)
		return end;
	end = line_number(end, "len", burst->length);
	if (burst->packets > 1)
		end = line_number(end, "packets", burst->packets);
	if (part != PACKET_ONLY)
		end = line_word(end, "part", parts[part]);
	if (burst->flags & ROUTINE_HAS_PEER)
		end = line_number(end, "peer", burst->other);
	return burst->flags & ROUTINE_AGAIN ? line_literal(line_key(end, "again"), "true") : end;
}

char *describe_routine(char *end, const struct routine *routine)
{
	static const char *const names[ROUTINE_KINDS] = {
		[ROUTINE_POSTED_SEND] = "post",	   [ROUTINE_POSTED_RECEIVE] = "post",
		[ROUTINE_SENT_REQUEST] = "tx",	   [ROUTINE_SENT_RESPONSE] = "tx",
		[ROUTINE_RECEIVED_REQUEST] = "rx", [ROUTINE_RECEIVED_RESPONSE] = "rx",
		[ROUTINE_ENDED_SEND] = "done",	   [ROUTINE_ENDED_RECEIVE] = "done",
	};

	end = line_word(end, "e", names[routine->kind]);
	end = routine->flags & ROUTINE_IS_SHARED ? line_number(end, "srq", routine->queue) :
						   line_number(end, "qp", routine->queue);
	if (routine_is_burst(routine))
		return describe_burst(end, routine);
	end = line_number(line_word(end, "op", routine->work_name), "wr", routine->number);
	end = line_number(end, "len", routine->length);
	if (routine->flags & ROUTINE_IS_REMOTE)
		end = line_number(line_number(end, "addr", routine->address), "rkey",
				  routine->other);
	return end;
}

static char *describe_cause(char *end, const struct event *event)
{
	const struct packet_header *header = event->header;

	if (header)
		end = describe_packet(end, header->operation, header->syndrome, header->psn);
	return event->cause ? line_text(end, "cause", cause_text(event->cause)) : end;
}

static char *describe_failed_work(char *end, const struct event *event)
{
	end = line_number(line_word(end, "op", event->work_name), "wr", event->wr_id);
	return describe_cause(line_number(end, "status", event->status), event);
}

static char *describe_retry(char *end, const struct event *event)
{
	const struct requester *requester = &event->qp->requester;

	end = line_number(end, "psn", requester->unacked_psn & PSN_MASK);
	return line_number(end, "left",
			   event->kind == EVENT_RNR_NAK_RECEIVED ? requester->rnr_retries_left :
								   requester->retries_left);
}

static char *describe_rule(char *end, const struct event *event)
{
	end = line_text(line_text(end, "rule", event->rule), "on", event->occasion);
	return describe_cause(end, event);
}

static char *describe_change(char *end, const struct event *event)
{
	const struct qp *qp = event->qp;
	uint32_t work = qp->sq.posted - qp->sq.done + qp->rq.posted - qp->rq.taken;

	if (event->state == qp->state)
		return NULL;
	end = line_word(end, "from", qp_state_name(qp->state));
	end = line_word(end, "to", qp_state_name(event->state));
	if (event->state == IBV_QPS_RESET && work)
		return line_number(end, "discards", work);
	if (event->state != IBV_QPS_RTR || qp->transport == TRANSPORT_UD)
		return end;
	end = line_number(end, "peer", qp->attr.dest_qp_num);
	if (!qp->path.has_grh)
		return line_number(end, "lid", qp->path.destination_lid);
	return line_word(end, "gid", gid_text(&qp->path.destination).text);
}

static char *describe_object(char *end, const struct event *event)
{
	const struct qp *qp = event->qp;

	if (event->region) {
		const struct key_entry *key = event->region->key;

		end = line_number(line_number(end, "lkey", key->lkey), "rkey", key->rkey);
		return line_number(line_number(end, "addr", key->iova), "len", key->length);
	}
	if (!qp)
		return NULL;
	end = line_word(end, "type", qp_type_name(qp->type));
	return line_word(end, "device", device_name(qp_device(qp)));
}

/* The names are part of the stored format. */
static const struct row {
	const char *name;
	char *(*describe)(char *end, const struct event *event);
} rows[EVENT_KINDS] = {
	[EVENT_CREATED] = { "create", describe_object },
	[EVENT_DESTROYING] = { "destroy", describe_object },
	[EVENT_MEMORY_LOST] = { "unmap", describe_object },
	[EVENT_QP_CHANGING] = { "state", describe_change },
	[EVENT_SEND_FAILED] = { "done", describe_failed_work },
	[EVENT_RECEIVE_FAILED] = { "done", describe_failed_work },
	[EVENT_FLUSHED] = { "done", describe_failed_work },
	[EVENT_QP_FAILED] = { "failure", describe_cause },
	[EVENT_RULE_FIRED] = { "rule", describe_rule },
	[EVENT_DROPPED] = { "drop", describe_cause },
	[EVENT_UNROUTABLE] = { "no-route", describe_cause },
	[EVENT_REFUSING] = { "refuse", describe_cause },
	[EVENT_DUPLICATE_REQUEST] = { "duplicate", describe_cause },
	[EVENT_SEQUENCE_NAK_SENT] = { "gap", describe_cause },
	[EVENT_RNR_NAK_SENT] = { "not-ready", describe_cause },
	[EVENT_TIMEOUT] = { "timeout", describe_retry },
	[EVENT_DELAYED] = { "delayed", describe_retry },
	[EVENT_PROBE] = { "probe", describe_retry },
	[EVENT_SEQUENCE_NAK_RECEIVED] = { "retry", describe_retry },
	[EVENT_RESPONSE_LOST] = { "retry", describe_retry },
	[EVENT_RNR_NAK_RECEIVED] = { "rnr-wait", describe_retry },
	[EVENT_PAGE_FAULT] = { "stall", describe_cause },
	[EVENT_HELD_BACK] = { "stall", describe_cause },
	[EVENT_RESUMED] = { "resume", describe_cause },
	[EVENT_STALE_REFUSED] = { "stale", describe_cause },
	[EVENT_ECN_MARKED] = { "ecn", describe_cause },
	[EVENT_CNP_SENT] = { "cnp-tx", describe_cause },
	[EVENT_CNP_RECEIVED] = { "cnp-rx", describe_cause },
	[EVENT_FRAME_RESENT] = { "replay", describe_cause },
};

uint64_t described_events(void)
{
	uint64_t events = 0;

	for (unsigned kind = 0; kind < EVENT_KINDS; kind++)
		events |= rows[kind].describe ? EVENT_BIT(kind) : 0;
	return events;
}

char *describe_event(char *end, const struct event *event)
{
	const struct row *row = &rows[event->kind];

	end = line_word(end, "e", row->name);
	if (event->qp)
		end = line_number(end, "qp", event->qp->qpn);
	return row->describe(end, event);
}

char *describe_process(char *end)
{
	char text[LINE_TEXT_SIZE], name[NAME_MAX];
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	end = line_number(end, "wall", wall.tv_sec * SECOND + wall.tv_nsec);
	end = line_number(line_word(end, "e", "process"), "pid", getpid());
	end = line_text(end, "name", program_invocation_short_name);
	end = line_text(end, "command", read_words("/proc/self/cmdline", text, sizeof(text)));
	end = line_text(end, "host", gethostname(name, sizeof(name)) ? "" : name);
	end = line_text(end, "boot", read_words("/proc/sys/kernel/random/boot_id", name, 64));
	return line_word(end, "verbatim", VERBATIM_VERSION);
}
