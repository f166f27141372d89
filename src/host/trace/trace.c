#include "host/trace/trace.h"

#include "host/engine.h"
#include "host/explain/explain.h"
#include "host/system.h"
#include "host/trace/describe.h"
#include "host/trace/file.h"
#include "host/trace/format.h"
#include "host/trace/line.h"
#include "nic/qp.h"

#include <unistd.h>

/* The caller may hold a mutex that the holder of the lock is waiting for. */
#define LOCK_PATIENCE (100 * MILLISECOND)

/* Under the host's lock. */
static struct trace {
	struct host *_Atomic host; /* NULL until there is a file */
	struct observer observer;
	struct trace_file file;
	bool has_ended;
	/* A burst's line bears the time before it left, which is before the peer's line. */
	uint64_t offered_at;
	char last_failed_call[256];
	char line[LINE_SIZE];
} trace;

static char *stamp(char *end, uint64_t time)
{
	return line_number(line_digits(line_literal(end, "\"t\":"), time), "p", trace.file.writer);
}

static char *begin_line(uint64_t time)
{
	return stamp(line_literal(trace.line, "\n{"), time);
}

static size_t close_line(char *end)
{
	return line_literal(end, "}") - trace.line;
}

/* The program goes on without the trace. */
static COLD void give_up(int error)
{
	const char *cause = strerrordesc_np(error);
	char *end = line_text(line_word(begin_line(host_now()), "e", "end"), "cause", cause);

	trace_file_end(&trace.file, trace.line, close_line(end));
	trace.has_ended = true;
	log_line("--trace: the trace of pid %d ends here: %s", getpid(), cause);
}

static void add_line(char *end)
{
	int error = trace_file_add(&trace.file, trace.line, close_line(end));

	if (unlikely(error))
		give_up(error);
}

static void record(struct observer *observer, struct nic *nic, const struct event *event)
{
	if (unlikely(trace.has_ended))
		return;
	if (event->kind == EVENT_BURST_OFFERED) {
		trace.offered_at = host_now();
		return;
	}
	/* Most sends are not signalled, and are spared the clock. */
	if (event->kind == EVENT_SEND_ENDED && !(event->send->flags & IBV_SEND_SIGNALED))
		return;

	uint64_t time = event->kind == EVENT_BURST_SENT ? trace.offered_at : host_now();
	char *end = describe_event(begin_line(time), event);

	if (end)
		add_line(end);
}

static void record_explanation(const struct qp *qp, const char *text)
{
	if (trace.has_ended || !trace.host)
		return;

	char *end = line_word(begin_line(host_now()), "e", "explanation");

	add_line(line_text(qp ? line_number(end, "qp", qp->qpn) : end, "text", text));
}

/* A program may spin on a call, such as a post to a full queue. */
void trace_failed_call(const char *text)
{
	struct host *host = trace.host;

	if (!host)
		return;

	UNDISTURBED_SCOPE;
	bool had_lock = lock_is_mine(&host->lock);

	if (!had_lock && !lock_wait(&host->lock, host_now() + LOCK_PATIENCE))
		return;
	if (strncmp(text, trace.last_failed_call, sizeof(trace.last_failed_call) - 1) != 0)
		record_explanation(NULL, text);
	memccpy(trace.last_failed_call, text, '\0', sizeof(trace.last_failed_call) - 1);
	if (!had_lock)
		lock_drop(&host->lock);
}

static int open_trace(const char *pattern, struct refusal *why)
{
	char path[PATH_MAX], *end = line_literal(trace.line, "\n" TRACE_OPENING "\"version\":");
	int error;

	if (!settings_file_path(pattern, getpid(), path))
		return refuse(why, ENAMETOOLONG, "--trace: the file's name is too long");
	error = trace_file_open(&trace.file, path, why);
	if (error)
		return error;
	end = line_literal(line_digits(end, TRACE_VERSION), ",");
	add_line(describe_process(stamp(end, host_now())));
	return 0;
}

int trace_start(struct host *host, struct refusal *why)
{
	const char *pattern = process_settings()->trace;

	if (!*pattern || trace.has_ended)
		return 0;

	int error = trace.host ? 0 : open_trace(pattern, why);

	if (error)
		return error;
	trace.host = host;
	explain_set_reader(record_explanation);
	trace.observer.events = described_events() | EVENT_BIT(EVENT_BURST_OFFERED);
	trace.observer.observe = record;
	host_add_observer(host, &trace.observer);
	return 0;
}

void trace_disown(void)
{
	if (!trace.host)
		return;
	trace_file_close(&trace.file);
	trace = (struct trace){ 0 };
}
