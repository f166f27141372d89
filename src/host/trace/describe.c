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

static char *describe_header(char *end, const struct packet_header *header)
{
	if (unlikely(header->operation == OP_ACK && header->syndrome & SYNDROME_KIND_MASK))
		end = line_word(line_word(end, "op", "NAK"), "nak", nak_name(header->syndrome));
	else
		end = line_word(end, "op", operation_names[header->operation]);
	return line_number(end, "psn", header->psn);
}

static char *describe_burst(char *end, const struct event *event)
{
	static const char *const parts[] = {
		[0] = "middle",
		[PACKET_FIRST] = "first",
		[PACKET_LAST] = "last",
	};
	const struct packet_header *header = event->header;
	uint32_t length = event->bytes_landed;
	uint32_t packets = header->mtu_shift ? psn_count(length, header->mtu_shift) : 1;
	unsigned part = header->flags & (length < header->length ? PACKET_FIRST : PACKET_ONLY);

	end = describe_header(end, header);
	if (header->operation == OP_ACK)
		return end;
	end = line_number(end, "len", header->operation == OP_READ ? header->total_length : length);
	if (packets > 1)
		end = line_number(end, "packets", packets);
	return part == PACKET_ONLY ? end : line_word(end, "part", parts[part]);
}

static char *describe_departure(char *end, const struct event *event)
{
	const struct packet_header *header = event->header;
	const struct requester *requester = &event->qp->requester;

	end = describe_burst(end, event);
	if (header->transport == TRANSPORT_UD)
		return line_number(end, "peer", header->dest_qpn);
	/* The requester has yet to count this burst as sent. */
	return line_flag(end, "again",
			 !operation_is_response(header->operation) &&
				 requester->next_psn != requester->new_psn);
}

static char *describe_arrival(char *end, const struct event *event)
{
	end = describe_burst(end, event);
	if (event->header->transport == TRANSPORT_UD)
		end = line_number(end, "peer", event->header->source_qpn);
	return end;
}

static char *describe_work(char *end, const char *name, uint64_t wr_id, uint32_t length)
{
	return line_number(line_number(line_word(end, "op", name), "wr", wr_id), "len", length);
}

static char *describe_posted_send(char *end, const struct event *event)
{
	const struct send_wqe *wqe = event->send;

	end = describe_work(end, wqe->rule->name, wqe->wr_id, wqe->length);
	if (wqe->rule->operation != OP_SEND && !wqe->rule->is_local)
		end = line_number(line_number(end, "addr", wqe->header.address), "rkey",
				  wqe->header.rkey);
	return end;
}

static char *describe_posted_receive(char *end, const struct event *event)
{
	if (event->srq)
		end = line_number(end, "srq", event->srq->serial);
	return describe_work(end, "receive", event->receive->wr_id, event->receive->capacity);
}

/* Work that fails has an event of its own, which knows the cause. */
static char *describe_ended_send(char *end, const struct event *event)
{
	const struct send_wqe *wqe = event->send;

	if (event->status || !(wqe->flags & IBV_SEND_SIGNALED))
		return NULL;
	return describe_work(end, wqe->rule->name, wqe->wr_id, wqe->length);
}

static char *describe_ended_receive(char *end, const struct event *event)
{
	const struct ibv_wc *wc = event->completion;

	return wc->status ? NULL : describe_work(end, "receive", wc->wr_id, wc->byte_len);
}

static char *describe_cause(char *end, const struct event *event)
{
	if (event->header)
		end = describe_header(end, event->header);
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
	return line_word(end, "device", device_name(qp->port - qp->nic->config.ports));
}

/* The names are part of the stored format. */
#define ROW(name, describe)                                       \
	{                                                         \
		",\"e\":\"" name "\"", sizeof(name) + 6, describe \
	}

static const struct row {
	char member[23];
	uint8_t length;
	char *(*describe)(char *end, const struct event *event);
} rows[EVENT_KINDS] = {
	[EVENT_CREATED] = ROW("create", describe_object),
	[EVENT_DESTROYING] = ROW("destroy", describe_object),
	[EVENT_MEMORY_LOST] = ROW("unmap", describe_object),
	[EVENT_QP_CHANGING] = ROW("state", describe_change),
	[EVENT_SEND_POSTED] = ROW("post", describe_posted_send),
	[EVENT_RECEIVE_POSTED] = ROW("post", describe_posted_receive),
	[EVENT_BURST_SENT] = ROW("tx", describe_departure),
	[EVENT_BURST_RECEIVED] = ROW("rx", describe_arrival),
	[EVENT_SEND_ENDED] = ROW("done", describe_ended_send),
	[EVENT_RECEIVE_ENDED] = ROW("done", describe_ended_receive),
	[EVENT_SEND_FAILED] = ROW("done", describe_failed_work),
	[EVENT_RECEIVE_FAILED] = ROW("done", describe_failed_work),
	[EVENT_FLUSHED] = ROW("done", describe_failed_work),
	[EVENT_QP_FAILED] = ROW("failure", describe_cause),
	[EVENT_RULE_FIRED] = ROW("rule", describe_rule),
	[EVENT_DROPPED] = ROW("drop", describe_cause),
	[EVENT_UNROUTABLE] = ROW("no-route", describe_cause),
	[EVENT_REFUSING] = ROW("refuse", describe_cause),
	[EVENT_DUPLICATE_REQUEST] = ROW("duplicate", describe_cause),
	[EVENT_SEQUENCE_NAK_SENT] = ROW("gap", describe_cause),
	[EVENT_RNR_NAK_SENT] = ROW("not-ready", describe_cause),
	[EVENT_TIMEOUT] = ROW("timeout", describe_retry),
	[EVENT_DELAYED] = ROW("delayed", describe_retry),
	[EVENT_PROBE] = ROW("probe", describe_retry),
	[EVENT_SEQUENCE_NAK_RECEIVED] = ROW("retry", describe_retry),
	[EVENT_RESPONSE_LOST] = ROW("retry", describe_retry),
	[EVENT_RNR_NAK_RECEIVED] = ROW("rnr-wait", describe_retry),
	[EVENT_PAGE_FAULT] = ROW("stall", describe_cause),
	[EVENT_HELD_BACK] = ROW("stall", describe_cause),
	[EVENT_RESUMED] = ROW("resume", describe_cause),
	[EVENT_STALE_REFUSED] = ROW("stale", describe_cause),
	[EVENT_ECN_MARKED] = ROW("ecn", describe_cause),
	[EVENT_CNP_SENT] = ROW("cnp-tx", describe_cause),
	[EVENT_CNP_RECEIVED] = ROW("cnp-rx", describe_cause),
	[EVENT_FRAME_RESENT] = ROW("replay", describe_cause),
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

	memcpy(end, row->member, sizeof(row->member));
	end += row->length;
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
