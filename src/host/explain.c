/* One line for the error that stops a QP. The flushes that follow, or that were asked for, get
 * none. */
#include "host/engine.h"
#include "host/process.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <verbatim/verbatim.h>

static const char *const status_texts[] = {
	[IBV_WC_LOC_LEN_ERR] = "local length error",
	[IBV_WC_LOC_QP_OP_ERR] = "local QP operation error",
	[IBV_WC_LOC_PROT_ERR] = "local protection error",
	[IBV_WC_MW_BIND_ERR] = "memory window bind error",
	[IBV_WC_BAD_RESP_ERR] = "bad response",
	[IBV_WC_LOC_ACCESS_ERR] = "local access error",
	[IBV_WC_REM_INV_REQ_ERR] = "remote invalid request",
	[IBV_WC_REM_ACCESS_ERR] = "remote access error",
	[IBV_WC_REM_OP_ERR] = "remote operation error",
	[IBV_WC_RETRY_EXC_ERR] = "transport retries exceeded",
	[IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retries exceeded",
};

static void describe_access(const struct access_report *access, char *text, size_t size)
{
	int length =
		snprintf(text, size, " (%s %#x", access->is_remote ? "rkey" : "lkey", access->key);

	if (access->length)
		length += snprintf(text + length, size - length, ", %" PRIu64 " bytes at %#" PRIx64,
				   access->length, access->address);
	if (access->region_length)
		length += snprintf(text + length, size - length,
				   "; the region is %" PRIu64 " bytes at %#" PRIx64,
				   access->region_length, access->region_address);
	snprintf(text + length, size - length, ")");
}

static void describe_remote_silence(const struct host *host, const struct qp *qp, char *text,
				    size_t size)
{
	int error = udp_send_error(&host->udp, qp);
	char gid[INET6_ADDRSTRLEN];

	inet_ntop(AF_INET6, &qp->path.destination, gid, sizeof(gid));
	if (error)
		snprintf(text, size, ": cannot send to %s: %s", gid, strerrordesc_np(error));
	else
		snprintf(text, size,
			 ": no answer from QP %#x at %s; `verbatim ping` tests the path",
			 qp->attr.dest_qp_num, gid);
}

static void describe_peer(const struct qp *qp, const struct responder_view *peer, char *text,
			  size_t size)
{
	const struct requester *requester = &qp->requester;
	uint32_t qpn = qp->attr.dest_qp_num, expected = sequence_psn(peer->sequence);
	enum ibv_qp_state state = peer->state;

	if (state == IBV_QPS_RESET)
		snprintf(text, size, ": QP %#x does not exist, or is in RESET", qpn);
	else if (state == IBV_QPS_INIT || state == IBV_QPS_ERR)
		snprintf(text, size, ": QP %#x is in %s", qpn, qp_state_name(state));
	else if (peer->peer_qpn != qp->qpn)
		snprintf(text, size, ": QP %#x is connected to QP %#x, not to this one", qpn,
			 peer->peer_qpn);
	else if (((expected - requester->unacked_psn) & PSN_MASK) >
		 requester->new_psn - requester->unacked_psn)
		snprintf(text, size,
			 ": QP %#x expects PSN %#x, not %#x; its rq_psn must be this QP's sq_psn",
			 qpn, expected, requester->unacked_psn & PSN_MASK);
	else
		snprintf(text, size,
			 ": QP %#x is ready, so packets were lost, or its type or ah_attr is wrong",
			 qpn);
}

static void describe_local_silence(const struct host *host, const struct qp *qp, char *text,
				   size_t size)
{
	uint32_t qpn = qp->attr.dest_qp_num;
	const struct responder_view *peer = local_view_of(&host->link, qpn);
	char fabric[FABRIC_NAME_MAX + 1];

	if (peer) {
		describe_peer(qp, peer, text, size);
		return;
	}

	int length = snprintf(text, size, ": no living process of this fabric owns QP %#x", qpn);

	if (local_find_other_fabric(qpn, fabric))
		snprintf(text + length, size - length, "; one on the fabric '%s' may", fabric);
}

static void describe_silence(const struct host *host, const struct qp *qp, char *text, size_t size)
{
	char gid[INET6_ADDRSTRLEN];

	if (qp->path.is_local)
		describe_local_silence(host, qp, text, size);
	else if (qp->path.is_roce && host->udp.owner)
		describe_remote_silence(host, qp, text, size);
	else if (qp->path.is_roce)
		snprintf(text, size, ": GID %s is not on this host",
			 inet_ntop(AF_INET6, &qp->path.destination, gid, sizeof(gid)));
	else
		snprintf(text, size, ": no port has LID %u", qp->path.destination_lid);
}

/* For verbatim_explain(). */
static void keep(struct qp *qp, const struct verbatim_explanation *explanation)
{
	qp->explanation = qp->explanation ?: malloc(sizeof(*explanation));
	if (qp->explanation)
		memcpy(qp->explanation, explanation, sizeof(*explanation));
}

static void explain(struct observer *observer, struct nic *nic, const struct event *event)
{
	struct verbatim_explanation explanation = { event->wr_id, event->status,
						    cause_code(event->cause), event->bytes_landed };
	const char *cause = cause_text(event->cause);
	char detail[256] = "";

	if (event->kind == EVENT_STALE_REFUSED || event->kind == EVENT_HELD_BACK)
		log_line("QP %#x: stale guard: %s", event->qp->qpn, cause);
	if (!event->is_first_error)
		return;
	if (event->access)
		describe_access(event->access, detail, sizeof(detail));
	else if (cause_is_memory_failure(event->cause))
		snprintf(detail, sizeof(detail), " after %u bytes of the message",
			 event->bytes_landed);
	else if (event->peer_cause)
		snprintf(detail, sizeof(detail), ": %s", cause_text(event->peer_cause));
	else if (event->cause == CAUSE_RETRIES_EXHAUSTED)
		describe_silence(host_of(nic), event->qp, detail, sizeof(detail));
	else if (event->cause == CAUSE_RNR_RETRIES_EXHAUSTED && nic->config.page_faults_draw_rnr)
		snprintf(detail, sizeof(detail), ", or with page-fault=rnr it waited for a page");

	if (event->kind == EVENT_QP_FAILED)
		snprintf(explanation.text, sizeof(explanation.text), "QP %#x went to ERR%s: %s%s",
			 event->qp->qpn,
			 cause_is_storm(event->cause) ? "" : " over a request from its peer", cause,
			 detail);
	else
		snprintf(explanation.text, sizeof(explanation.text),
			 "QP %#x wr_id %" PRIu64 ": %s failed, status %d (%s): %s%s",
			 event->qp->qpn, event->wr_id, event->work_name, event->status,
			 status_texts[event->status], cause, detail);
	log_line("%s", explanation.text);
	keep(qp_find(nic, event->qp->qpn), &explanation);
}

void explain_start(struct host *host)
{
	static struct observer explainer = {
		.events = EVENT_BIT(EVENT_SEND_FAILED) | EVENT_BIT(EVENT_RECEIVE_FAILED) |
			  EVENT_BIT(EVENT_QP_FAILED) | EVENT_BIT(EVENT_STALE_REFUSED) |
			  EVENT_BIT(EVENT_HELD_BACK),
		.observe = explain,
	};

	host_add_observer(host, &explainer);
}
