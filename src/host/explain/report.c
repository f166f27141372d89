/* Where an explanation goes: the log, the trace, verbatim_explain() and the debugger. */
#include "host/explain/parts.h"
#include "host/process.h"
#include "host/system.h"
#include "host/trace/trace.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void (*reader)(const struct qp *qp, const char *text);

void explain_set_reader(void (*read)(const struct qp *qp, const char *text))
{
	reader = read;
}

/* Events show a QP as constant, and two of its members are ours. */
static struct qp *writable(const struct qp *qp)
{
	return qp_find(qp->nic, qp->qpn);
}

struct qp_troubles *troubles_of(const struct qp *qp)
{
	return &writable(qp)->troubles;
}

_Static_assert(CAUSE_COUNT <= 64, "qp_troubles has a bit for each cause");

bool is_news(const struct qp *qp, enum cause cause)
{
	uint64_t bit = UINT64_C(1) << cause;

	if (qp->troubles.told & bit)
		return false;
	troubles_of(qp)->told |= bit;
	return true;
}

static void keep(struct qp *qp, const struct verbatim_explanation *explanation)
{
	UNDISTURBED_SCOPE;

	qp->explanation = qp->explanation ?: malloc(sizeof(*explanation));
	if (qp->explanation)
		memcpy(qp->explanation, explanation, sizeof(*explanation));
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

void explain_call(const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_line("%s", text);
	trace_failed_call(text);
	explain_break();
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

	publish(event->qp, symptom, reason, &explanation);
	keep(writable(event->qp), &explanation);
	if (process_settings()->break_on != BREAK_ON_NOTHING)
		trap_for_debugger();
}
