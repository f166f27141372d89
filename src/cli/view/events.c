#include "cli/view/events.h"

#include "cli/cli.h"
#include "host/trace/format.h"

#include <json-c/json.h>
#include <stdlib.h>
#include <string.h>

#define READ_SIZE (1 << 20)
#define BLANKS " \t\r"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define LARGEST_EXACT_DOUBLE (UINT64_C(1) << 53)

static int refuse_too_many(const char *name)
{
	return fail(EXIT_FAILURE, "%s: a page holds at most %d events; try --last 100000", name,
		    VIEW_MOST_EVENTS);
}

/* Each line is an event, and so is each whole triple of a run after its first. */
struct counter {
	bool is_in_line, is_in_array, is_in_text, is_escaped;
	unsigned commas;
};

static bool begins_event(struct counter *counter, char c)
{
	if (c == '\n' || !counter->is_in_line) {
		*counter = (struct counter){ .is_in_line = c > ' ' };
		return counter->is_in_line;
	}
	if (counter->is_in_array)
		return c == ',' && ++counter->commas > 3 && counter->commas % 3 == 2;
	counter->is_in_array = c == '[' && !counter->is_in_text;
	counter->is_in_text ^= c == '"' && !counter->is_escaped;
	counter->is_escaped = c == '\\' && !counter->is_escaped;
	return false;
}

static int read_all(FILE *in, FILE *out, const char *name, struct reading *reading)
{
	static char block[READ_SIZE];
	struct counter counter = { 0 };

	for (size_t size; (size = fread(block, 1, sizeof(block), in));) {
		for (size_t i = 0; i < size; i++)
			reading->events += begins_event(&counter, block[i]);
		reading->bytes += size;
		if (reading->events > VIEW_MOST_EVENTS && !reading->last && !reading->wants_lines)
			return refuse_too_many(name);
		if (memchr(block, '\0', MIN(size, 4)) && reading->bytes == size)
			return fail(EXIT_FAILURE, "%s is not text in UTF-8, as a trace is", name);
		if (reading->bytes > VIEW_MOST_BYTES)
			return fail(EXIT_FAILURE, "%s: view reads at most %d MiB", name,
				    VIEW_MOST_BYTES >> 20);
		if (fwrite(block, 1, size, out) != size)
			return fail(EXIT_FAILURE, "out of memory");
	}
	return ferror(in) ? fail(EXIT_FAILURE, "cannot read %s: %s", name, strerror(errno)) : 0;
}

int trace_read(struct trace_text *trace, struct reading *reading)
{
	FILE *in = strcmp(trace->name, "-") != 0 ? fopen(trace->name, "re") : stdin;

	if (!in)
		return fail(EXIT_FAILURE, "cannot read %s: %s", trace->name, strerror(errno));

	FILE *out = must(open_memstream(&trace->bytes, &trace->size));
	size_t before = reading->events;
	int status = read_all(in, out, trace->name, reading);

	trace->events = reading->events - before;
	fclose(out);
	fclose(in);
	return status;
}

struct process {
	int64_t number;
	uint64_t shift;	    /* what to add to its times; it may wrap */
	json_object *slots; /* an array */
};

struct merger {
	const struct reading *reading;
	FILE *out;
	json_tokener *tokener;
	json_object *shifts; /* by boot, since the processes of one share a clock */
	uint64_t origin;     /* on the wall clock */
	int64_t process_count;
	size_t written, damaged, earlier;

	/* Of the trace at hand. */
	const char *name;
	size_t early;		    /* the events that are left before the last ones */
	struct lh_table *processes; /* by "p" */
};

static json_object *member(const json_object *event, const char *key, json_type type)
{
	json_object *value = json_object_object_get(event, key);

	return json_object_is_type(value, type) ? value : NULL;
}

static bool has_text(const json_object *event, const char *key, const char *text)
{
	return !strcmp(json_object_get_string(member(event, key, json_type_string)) ?: "", text);
}

static void *process_key(const json_object *event)
{
	return (void *)(uintptr_t)json_object_get_uint64(member(event, "p", json_type_int));
}

static void free_process(struct lh_entry *entry)
{
	struct process *process = lh_entry_v(entry);

	json_object_put(process->slots);
	free(process);
}

/* It takes over the number of an earlier one, as after exec(). */
static void add_process(struct merger *merger, const json_object *header)
{
	const char *boot = json_object_get_string(member(header, "boot", json_type_string)) ?: "";
	uint64_t wall = json_object_get_uint64(member(header, "wall", json_type_int));
	uint64_t time = json_object_get_uint64(member(header, "t", json_type_int));
	json_object *known = *boot ? json_object_object_get(merger->shifts, boot) : NULL;
	struct process *process = must(malloc(sizeof(*process)));

	if (!merger->process_count)
		merger->origin = wall;
	process->number = merger->process_count++;
	process->slots = must(json_object_new_array());
	process->shift = known ? json_object_get_uint64(known) : wall - time - merger->origin;
	json_object_object_add(merger->shifts, boot, json_object_new_uint64(process->shift));
	lh_table_delete(merger->processes, process_key(header));
	lh_table_insert(merger->processes, process_key(header), process);
}

/* Leaves what the page knows how to show: text, flags and whole numbers. */
static void simplify(json_object *event)
{
	json_object_object_foreach(event, key, value)
	{
		json_type type = json_object_get_type(value);

		if (type == json_type_int && json_object_get_uint64(value) > LARGEST_EXACT_DOUBLE)
			json_object_object_add(
				event, key, json_object_new_string(json_object_get_string(value)));
		else if (type != json_type_int && type != json_type_string &&
			 type != json_type_boolean)
			json_object_object_del(event, key);
	}
}

/* Without a '<', no text can end the script element. */
static void write_safely(const char *json, FILE *out)
{
	for (size_t length; *json; json += length ?: 1) {
		length = strcspn(json, "<");
		fwrite(length ? json : "\\u003c", 1, length ?: strlen("\\u003c"), out);
	}
}

static void set_number(json_object *event, const char *key, uint64_t number)
{
	json_object_object_add(event, key, json_object_new_uint64(number));
}

static bool is_routine(const json_object *event)
{
	return has_text(event, "e", "tx") || has_text(event, "e", "rx") ||
	       has_text(event, "e", "post") ||
	       (has_text(event, "e", "done") && !member(event, "status", json_type_int));
}

/* For each event in turn; NULL for one of a run. */
static bool is_left_out(struct merger *merger, const json_object *event)
{
	if (!merger->early)
		return false;
	merger->early--;
	if (event && !is_routine(event))
		return false;
	merger->earlier++;
	return true;
}

static void write_event(struct merger *merger, const struct process *process, json_object *event,
			uint64_t time)
{
	const int style = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;

	if (merger->reading->wants_lines) {
		set_number(event, "t", time);
		fprintf(merger->out, "%s\n", json_object_to_json_string_ext(event, style));
	} else if (merger->written < VIEW_MOST_EVENTS) {
		json_object_object_add(event, "t",
				       json_object_new_int64((int64_t)(time + process->shift)));
		set_number(event, "p", process->number);
		simplify(event);
		fputs(merger->written ? ",\n" : "\n", merger->out);
		write_safely(json_object_to_json_string_ext(event, style), merger->out);
	}
	merger->written++;
}

/* False if it names a slot that has no line. A last event that lacks a number was cut short. */
static bool take_run(struct merger *merger, const struct process *process, const json_object *run,
		     uint64_t time)
{
	for (size_t i = 0; i + 2 < json_object_array_length(run); i += 3) {
		uint64_t slot = json_object_get_uint64(json_object_array_get_idx(run, i));
		json_object *event = json_object_array_get_idx(process->slots, slot);
		uint64_t step = json_object_get_uint64(json_object_array_get_idx(run, i + 2));

		if (!event)
			return false;

		const char *key = member(event, "psn", json_type_int) ? "psn" : "wr";

		time += json_object_get_uint64(json_object_array_get_idx(run, i + 1));
		set_number(event, key,
			   json_object_get_uint64(json_object_object_get(event, key)) + step);
		if (!is_left_out(merger, NULL))
			write_event(merger, process, event, time);
	}
	return true;
}

/* False if it is no event. */
static bool take_event(struct merger *merger, json_object *event)
{
	json_object *time = member(event, "t", json_type_int),
		    *run = member(event, "run", json_type_array);
	json_object *slot = member(event, "slot", json_type_int);
	struct process *process;

	if (!time || !member(event, "p", json_type_int) || !member(event, "e", json_type_string))
		return false;
	if (has_text(event, "e", "process"))
		add_process(merger, event);
	if (!lh_table_lookup_ex(merger->processes, process_key(event), (void **)&process))
		return false;
	if (run)
		return take_run(merger, process, run, json_object_get_uint64(time));
	if (slot && json_object_get_uint64(slot) < TRACE_SLOTS) {
		json_object_array_put_idx(process->slots, json_object_get_uint64(slot),
					  json_object_get(event));
		json_object_object_del(event, "slot");
	}
	if (!is_left_out(merger, event))
		write_event(merger, process, event, json_object_get_uint64(time));
	return true;
}

static int check_format(const struct merger *merger, const json_object *event)
{
	int version = json_object_get_int(member(event, "version", json_type_int));

	if (!has_text(event, "format", TRACE_FORMAT) || !has_text(event, "e", "process"))
		return lh_table_length(merger->processes) ?
			       0 :
			       fail(EXIT_FAILURE, "%s does not begin as a trace of --trace does",
				    merger->name);
	if (version < 1 || version > TRACE_VERSION)
		return fail(EXIT_FAILURE,
			    "%s is a trace of version %d, and this verbatim reads up to version %d",
			    merger->name, version, TRACE_VERSION);
	return 0;
}

/* A process that dies as it appends leaves its line open, and the next one goes on in it. */
static int take_line(struct merger *merger, const char *line, const char *end, bool *is_whole)
{
	int status = 0;

	for (*is_whole = true; !status && *is_whole && (line += strspn(line, BLANKS)) < end;
	     line += json_tokener_get_parse_end(merger->tokener)) {
		json_tokener_reset(merger->tokener);

		json_object *event = json_tokener_parse_ex(merger->tokener, line, end - line);

		status = check_format(merger, event);
		*is_whole = !status && take_event(merger, event);
		json_object_put(event);
	}
	return status;
}

static int take_trace(struct merger *merger, const struct trace_text *trace)
{
	const char *line = trace->bytes, *end = line + trace->size;
	size_t damaged = 0, first_damaged = 0;

	for (size_t number = 1; line < end; number++) {
		const char *line_end = memchr(line, '\n', end - line) ?: end;
		bool is_whole;

		line += strncmp(line, BYTE_ORDER_MARK, 3) ? 0 : 3;
		if (take_line(merger, line, line_end, &is_whole))
			return EXIT_FAILURE;
		if (!is_whole && !damaged++)
			first_damaged = number;
		line = line_end + 1;
	}
	if (damaged == 1)
		complain("%s:%zu: left out a line that is damaged or cut short", trace->name,
			 first_damaged);
	else if (damaged)
		complain("%s:%zu: left out this line and %zu more, which are damaged or cut short",
			 trace->name, first_damaged, damaged - 1);
	merger->damaged += damaged;
	return 0;
}

int traces_write_events(const struct trace_text *traces, size_t count,
			const struct reading *reading, FILE *out)
{
	struct merger merger = { reading, out, must(json_tokener_new()),
				 must(json_object_new_object()) };
	int status = 0;

	if (!reading->wants_lines)
		fputs("{\"events\":[", out);
	for (size_t i = 0; i < count && !status; i++) {
		merger.name = traces[i].name;
		merger.early =
			reading->last ? traces[i].events - MIN(reading->last, traces[i].events) : 0;
		merger.processes = must(lh_kptr_table_new(16, free_process));
		status = take_trace(&merger, &traces[i]);
		lh_table_free(merger.processes);
	}
	if (!reading->wants_lines)
		fprintf(out, "\n],\"damaged\":%zu,\"earlier\":%zu}\n", merger.damaged,
			merger.earlier);
	json_object_put(merger.shifts);
	json_tokener_free(merger.tokener);
	if (!status && !merger.written)
		return fail(EXIT_FAILURE, "%s is empty: no traced process opened a device",
			    traces->name);
	if (!status && merger.written > VIEW_MOST_EVENTS && !reading->wants_lines)
		return refuse_too_many(traces->name);
	return status;
}
