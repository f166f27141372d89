/* Where an explanation goes: the log, the trace, verbatim_explain() and the debugger. */
#include "host/explain/parts.h"
#include "host/process.h"
#include "host/system.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void (*reader)(const struct qp *qp, const char *text);

void explain_set_reader(void (*read)(const struct qp *qp, const char *text))
{
	reader = read;
}

struct dossier *dossier_of(const struct qp *qp)
{
	UNDISTURBED_SCOPE;
	void **place = &qp_find(qp->nic, qp->qpn)->explanation;
	struct dossier *dossier = *place = *place ?: calloc(1, sizeof(*dossier));

	if (dossier && dossier->incarnation != qp->incarnation)
		*dossier = (struct dossier){ dossier->latest, qp->incarnation };
	return dossier;
}

bool is_news(const struct qp *qp, enum cause cause)
{
	struct dossier *dossier = dossier_of(qp);

	if (!dossier || dossier->was_told[cause])
		return false;
	dossier->was_told[cause] = true;
	return true;
}

const struct verbatim_explanation *explain_latest(const struct qp *qp)
{
	const struct dossier *dossier = qp->explanation;

	return dossier && dossier->latest.text[0] ? &dossier->latest : NULL;
}

/*
 * In this very thread, which may be ours and have every signal blocked. A debugger swallows the
 * signal, so the program can go on. The calls are raw because this library interposes libc's.
 */
static OUT_OF_LINE void trap_for_debugger(void)
{
	UNDISTURBED_SCOPE;
	const uint64_t sigtrap = UINT64_C(1) << (SIGTRAP - 1);
	uint64_t mask;

	syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &sigtrap, &mask, sizeof(mask));
	syscall(SYS_tgkill, getpid(), gettid(), SIGTRAP);
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}

void explain_break(void)
{
	if (process_settings()->break_on == BREAK_ON_ANY)
		trap_for_debugger();
}

static void publish(const struct qp *qp, const struct sentence *symptom,
		    const struct sentence *reason, struct verbatim_explanation *explanation)
{
	snprintf(explanation->text, sizeof(explanation->text), "%.200s%s%.309s", symptom->text,
		 reason ? ": " : "", reason ? reason->text : "");
	if (reason)
		log_line("%s:\n  %s", symptom->text, reason->text);
	else
		log_line("%s", symptom->text);
	if (reader)
		reader(qp, explanation->text);
}

void report(const struct qp *qp, const struct sentence *symptom, const struct sentence *reason)
{
	publish(qp, symptom, reason, &(struct verbatim_explanation){ 0 });
	explain_break();
}

void report_error(const struct event *event, const struct sentence *symptom,
		  const struct sentence *reason)
{
	struct verbatim_explanation explanation = { event->wr_id, event->status,
						    cause_code(event->cause), event->bytes_landed };
	struct dossier *dossier = dossier_of(event->qp);

	publish(event->qp, symptom, reason, &explanation);
	if (dossier)
		dossier->latest = explanation;
	if (process_settings()->break_on != BREAK_ON_NOTHING)
		trap_for_debugger();
}
