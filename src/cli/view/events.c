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
#define ADVICE "; docs/trace.md shows how to cut a trace down"

static int read_all(FILE *in, FILE *out, const char *name, struct trace_totals *totals)
{
	static char block[READ_SIZE];
	bool is_blank = true;

	for (size_t size; (size = fread(block, 1, sizeof(block), in));) {
		for (size_t i = 0; i < size; i++) {
			totals->lines += is_blank && block[i] > ' ';
			is_blank = block[i] == '\n' || (is_blank && block[i] <= ' ');
		}
		totals->bytes += size;
		if (totals->lines > VIEW_MOST_LINES)
			return fail(EXIT_FAILURE, "%s: a page holds at most %d events" ADVICE, name,
				    VIEW_MOST_LINES);
		if (totals->bytes > VIEW_MOST_BYTES)
			return fail(EXIT_FAILURE, "%s: a page holds at most %d MiB of trace" ADVICE,
				    name, VIEW_MOST_BYTES >> 20);
		if (fwrite(block, 1, size, out) != size)
			return fail(EXIT_FAILURE, "out of memory");
	}
	return ferror(in) ? fail(EXIT_FAILURE, "cannot read %s: %s", name, strerror(errno)) : 0;
}

int trace_read(struct trace_text *trace, struct trace_totals *totals)
{
	FILE *in = strcmp(trace->name, "-") != 0 ? fopen(trace->name, "re") : stdin;

	if (!in)
		return fail(EXIT_FAILURE, "cannot read %s: %s", trace->name, strerror(errno));

	FILE *out = must(open_memstream(&trace->bytes, &trace->size));
	int status = read_all(in, out, trace->name, totals);

	fclose(out);
	fclose(in);
	return status;
}

struct process {
	int64_t number;
	uint64_t shift; /* what to add to its times; it may wrap */
};

struct merger {
	FILE *out;
	json_tokener *tokener;
	json_object *shifts; /* by boot, since the processes of one share a clock */
	uint64_t origin;     /* on the wall clock */
	int64_t process_count;
	size_t event_count, damaged;

	/* Of the trace at hand. */
	const char *name;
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
	free(lh_entry_v(entry));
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

/* False if it is no event. */
static bool write_event(struct merger *merger, json_object *event)
{
	json_object *time = member(event, "t", json_type_int);
	struct process *process;

	if (!time || !member(event, "p", json_type_int) || !member(event, "e", json_type_string))
		return false;
	if (has_text(event, "e", "process"))
		add_process(merger, event);
	if (!lh_table_lookup_ex(merger->processes, process_key(event), (void **)&process))
		return false;
	json_object_set_int64(time, (int64_t)(json_object_get_uint64(time) + process->shift));
	json_object_set_int64(member(event, "p", json_type_int), process->number);
	simplify(event);
	fputs(merger->event_count++ ? ",\n" : "\n", merger->out);
	write_safely(json_object_to_json_string_ext(event, JSON_C_TO_STRING_PLAIN), merger->out);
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
		*is_whole = !status && write_event(merger, event);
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

int traces_write_events(const struct trace_text *traces, size_t count, FILE *out)
{
	struct merger merger = { out, must(json_tokener_new()), must(json_object_new_object()) };
	int status = 0;

	fputs("{\"events\":[", out);
	for (size_t i = 0; i < count && !status; i++) {
		merger.name = traces[i].name;
		merger.processes = must(lh_kptr_table_new(16, free_process));
		status = take_trace(&merger, &traces[i]);
		lh_table_free(merger.processes);
	}
	fprintf(out, "\n],\"damaged\":%zu}\n", merger.damaged);
	json_object_put(merger.shifts);
	json_tokener_free(merger.tokener);
	if (!status && !merger.event_count)
		return fail(EXIT_FAILURE, "%s is empty: no traced process opened a device",
			    traces->name);
	return status;
}
