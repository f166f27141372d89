/* What the files of this folder share. */
#pragma once

#include "host/engine.h"
#include "host/explain/explain.h"

#include <inttypes.h>
#include <verbatim/verbatim.h>

/* words.c */

/* Starts out zeroed. What does not fit is cut off. */
struct sentence {
	char text[400];
};

void say(struct sentence *sentence, const char *format, ...) PRINTF_LIKE(2);
/* " in pid 4211 (server)", " in this process", or nothing. */
void say_where(struct sentence *sentence, const struct qp_owner *owner);
/* "QP 0x1a4", and where it is. @path leads there, and may be NULL. */
void say_qp(struct sentence *sentence, struct nic *nic, uint32_t qpn, const struct path *path);
/* "a SEND from QP 0x1a4 in pid 4211 (server)". @path is as it arrived, and may be NULL. */
void say_request(struct sentence *sentence, const struct qp *qp,
		 const struct packet_header *request, const struct path *path);
const char *right_name(uint32_t rights);
const char *transport_name(enum transport transport);

/* report.c */

struct qp_troubles *troubles_of(const struct qp *qp);
/* True once in the QP's life for each cause. */
bool is_news(const struct qp *qp, enum cause cause);
void report(const struct qp *qp, const struct sentence *symptom, const struct sentence *reason);
void report_error(const struct event *event, const struct sentence *symptom,
		  const struct sentence *reason);

/* notice.c */

void notice_post(const struct qp *qp, enum cause cause, const struct sentence *reason);
/* Adds the latest notice about the owner's QP to @sentence, and returns its cause; or 0. */
enum cause notice_read(const struct qp_owner *owner, uint32_t qpn, struct sentence *sentence);

/* reasons.c. These end in a way that say_where() can follow. */

/* @access is NULL unless the cause has one. */
void say_cause(struct sentence *sentence, const struct qp *qp, enum cause cause,
	       const struct access_report *access, uint32_t bytes_landed);
/* Why @qp, as a responder, would not execute the request. */
void say_refusal(struct sentence *sentence, const struct qp *qp, enum cause cause,
		 const struct packet_header *request, const struct access_report *access);
/* What the responder can add of the request, of which its requester knows more. */
void say_what_arrived(struct sentence *sentence, const struct qp *qp, enum cause cause,
		      const struct packet_header *request);

/* silence.c */

/* Why the QP's peer does not answer. False if that is only a guess. */
bool say_silence(struct sentence *sentence, const struct qp *qp);
/* Why it answers the request with RNR NAKs. */
void say_unreadiness(struct sentence *sentence, const struct qp *qp, const struct send_wqe *wqe);
/* Why no link takes packets along @path to @qpn. */
void say_no_route(struct sentence *sentence, struct nic *nic, uint32_t qpn,
		  const struct path *path);

/* What each kind of event comes to: failures.c, silence.c, drops.c and waits.c. */

void explain_failed_send(struct nic *nic, const struct event *event);
void explain_failed_responder(struct nic *nic, const struct event *event);
void announce_refusal(struct nic *nic, const struct event *event);
void announce_unreadiness(struct nic *nic, const struct event *event);
void explain_drop(struct nic *nic, const struct event *event);
void explain_unroutable(struct nic *nic, const struct event *event);
void explain_wait(struct nic *nic, const struct event *event);

static inline struct qp_owner peer_owner(const struct qp *qp)
{
	return qp->path.is_local ? owner_of(&host_of(qp->nic)->link, qp->attr.dest_qp_num) :
				   (struct qp_owner){ OWNER_UNKNOWN };
}
