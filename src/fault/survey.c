#include "fault/survey.h"

#include "base/words.h"
#include "fault/match.h"
#include "fault/values.h"

static void note_qp(struct surveyed_conn *conn, const struct qp *qp)
{
	uint64_t timeout = cm_duration(qp->attr.timeout);

	conn->is_on_wire |= qp->transport != TRANSPORT_UD && !qp->path.is_local;
	conn->has_srq |= qp->srq != NULL;
	conn->is_unreliable |= !transport_is_reliable(qp->transport);
	if (!can_retry(qp))
		return;
	conn->shortest_timeout = MIN(conn->shortest_timeout ?: NEVER, timeout);
	conn->longest_timeout = MAX(conn->longest_timeout, timeout);
	conn->retry_cnt = MAX(conn->retry_cnt, qp->attr.retry_cnt);
}

static void count(uint32_t *counter)
{
	*counter += *counter < UINT32_MAX;
}

static void note_call(struct surveyed_process *process, const char *verb)
{
	int index = word_index(failable_verbs, verb);

	if (index >= 0 && index < SURVEYED_VERBS)
		count(&process->calls[index]);
}

void survey_note(struct surveyed_process *process, const struct occasion *occasion)
{
	const struct qp *qp = occasion->qp;

	if (occasion->verb)
		note_call(process, occasion->verb);
	if (!(qp ? occasion->traffic : occasion->traffic & TRAFFIC_CM))
		return;

	struct surveyed_conn *conn = &process->conns[qp ? MIN(qp->serial, SURVEYED_CONNS) : 0];
	bool is_in = occasion->directions == DIRECTION_IN;
	unsigned kind = __builtin_ctz(occasion->traffic);
	uint32_t *longest = &conn->longest_message[is_in][kind];

	if (qp)
		note_qp(conn, qp);
	if (!occasion->continues)
		count(&conn->matches[occasion->site][is_in][kind]);
	if (occasion->site == SITE_MEMORY)
		*longest = MAX(*longest, occasion->size);
}
