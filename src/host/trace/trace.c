/*
 * A line takes longer to write than a small message to send. So once a process has written many, it
 * remembers its routine lines in slots, and an event that repeats one adds only three numbers to a
 * run: see docs/trace.md.
 */
#include "host/trace/trace.h"

#include "host/engine.h"
#include "host/explain/explain.h"
#include "host/system.h"
#include "host/trace/clock.h"
#include "host/trace/describe.h"
#include "host/trace/file.h"
#include "host/trace/format.h"
#include "host/trace/line.h"

#include <unistd.h>

#define PLAIN_LINES 10000

/* The caller may hold a mutex that the holder of the lock is waiting for. */
#define LOCK_PATIENCE (100 * MILLISECOND)

/* Under the host's lock. */
static struct trace {
	struct observer routine_observer, other_observer;
	struct trace_file file;
	struct trace_clock clock;
	bool has_ended;
	bool is_in_run;	       /* the last line is one */
	bool may_prompt_burst; /* the last event is a post or a request, to be acted on at once */
	uint64_t lines;
	uint64_t time;		   /* of the last event */
	uint64_t offered_at;	   /* a burst's time, which has to be before its arrival's */
	struct host *_Atomic host; /* NULL until there is a file */
	char last_failed_call[256];
	char line[LINE_SIZE];
	uint32_t slot_count;
	struct trace_slot {
		struct routine last;
		uint32_t number; /* in the order of first use, since short ones make short runs */
		bool is_used;
	} slots[TRACE_SLOTS];
} trace;

static char *stamp(char *end, uint64_t time)
{
	trace.time = time;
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
	trace.routine_observer.events = trace.other_observer.events = 0;
	log_line("--trace: the trace of pid %d ends here: %s", getpid(), cause);
}

static void add_line(char *end)
{
	int error = trace.has_ended ? 0 : trace_file_add(&trace.file, trace.line, close_line(end));

	trace.lines++;
	trace.is_in_run = trace.may_prompt_burst = false;
	if (unlikely(error))
		give_up(error);
}

static bool is_packing(void)
{
	return trace.lines >= PLAIN_LINES;
}

/* It takes the event again, so that its caller's routine can stay in registers. */
static OUT_OF_LINE void add_routine_line(const struct event *event, struct trace_slot *slot,
					 uint64_t time)
{
	struct routine routine = routine_of(event->kind, event);
	char *end = describe_routine(begin_line(time), &routine);

	if (is_packing()) {
		*slot = (struct trace_slot){ routine,
					     slot->is_used ? slot->number : trace.slot_count++,
					     true };
		end = line_number(end, "slot", slot->number);
	}
	add_line(end);
}

static OUT_OF_LINE void begin_run(uint32_t slot, uint64_t time, uint32_t step)
{
	char *end = line_literal(line_word(begin_line(time), "e", "run"), ",\"run\":[");

	add_line(line_literal(line_digits(line_literal(line_digits(end, slot), ",0,"), step), "]"));
	trace.is_in_run = !trace.has_ended;
}

static void add_to_run(uint32_t slot, uint64_t time, uint32_t step)
{
	uint64_t pause = time - trace.time;

	if (unlikely(!trace.is_in_run || pause > LINE_LARGEST_ITEM ||
		     !trace_file_has_room(&trace.file, 3 * sizeof(uint64_t)))) {
		begin_run(slot, time, step);
		return;
	}

	const struct line_item items[] = { line_item(slot), line_item(pause), line_item(step) };

	trace.time = time;
	if (unlikely(!trace_file_add_items(&trace.file, items)))
		give_up(EIO);
}

static void add_routine(enum event_kind kind, const struct event *event, uint64_t time)
{
	struct routine routine = routine_of(kind, event);
	struct trace_slot *slot =
		&trace.slots[(routine.queue * ROUTINE_KINDS + routine.kind) % TRACE_SLOTS];
	struct routine *last = &slot->last;
	uint64_t step = routine.number - last->number;

	if (likely(step <= LINE_LARGEST_ITEM && routine_repeats(&routine, last))) {
		last->number = routine.number;
		add_to_run(slot->number, time, step);
	} else {
		add_routine_line(event, slot, time);
	}
	trace.may_prompt_burst =
		routine.kind == ROUTINE_POSTED_SEND || routine.kind == ROUTINE_RECEIVED_REQUEST;
}

static uint64_t routine_time(void)
{
	uint64_t time = likely(is_packing()) ? trace_clock_now(&trace.clock) : host_now();

	return MAX(time, trace.time);
}

/* Reading the clock is most of the cost of a run. */
static uint64_t time_of_consequence(bool follows_at_once)
{
	return likely(follows_at_once && is_packing()) ? trace.time : routine_time();
}

/* Work that fails has another event, which knows the cause. */
static FLAT void record_routine(struct observer *observer, struct nic *nic,
				const struct event *event)
{
	switch (event->kind) {
	case EVENT_SEND_POSTED:
		add_routine(EVENT_SEND_POSTED, event, routine_time());
		break;
	case EVENT_RECEIVE_POSTED:
		add_routine(EVENT_RECEIVE_POSTED, event, routine_time());
		break;
	case EVENT_BURST_OFFERED:
		trace.offered_at = time_of_consequence(trace.may_prompt_burst);
		trace.may_prompt_burst = false;
		break;
	case EVENT_BURST_SENT:
		add_routine(EVENT_BURST_SENT, event, trace.offered_at);
		break;
	case EVENT_BURST_RECEIVED:
		add_routine(EVENT_BURST_RECEIVED, event, routine_time());
		break;
	case EVENT_SEND_ENDED:
		if (!event->status)
			add_routine(EVENT_SEND_ENDED, event, time_of_consequence(true));
		break;
	default:
		if (!event->completion->status)
			add_routine(EVENT_RECEIVE_ENDED, event, time_of_consequence(true));
	}
}

static void record_other(struct observer *observer, struct nic *nic, const struct event *event)
{
	char *end = describe_event(begin_line(host_now()), event);

	/* Even without a line, the time has moved. */
	trace.is_in_run = false;
	if (end)
		add_line(end);
}

static void record_explanation(const struct qp *qp, const char *text)
{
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
	int error = *pattern && !trace.host ? open_trace(pattern, why) : 0;

	if (error || !*pattern)
		return error;
	trace.host = host;
	if (trace.has_ended)
		return 0;
	trace.routine_observer.events = ROUTINE_EVENTS | EVENT_BIT(EVENT_BURST_OFFERED);
	trace.routine_observer.observe = record_routine;
	trace.other_observer.events = described_events();
	trace.other_observer.observe = record_other;
	host_add_observer(host, &trace.routine_observer);
	host_add_observer(host, &trace.other_observer);
	explain_set_reader(record_explanation);
	return 0;
}

void trace_disown(void)
{
	if (!trace.host)
		return;
	explain_set_reader(NULL);
	trace_file_close(&trace.file);
	memset(&trace, 0, sizeof(trace));
}
