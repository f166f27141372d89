/* The input is a trace, for `verbatim view`. Its size chooses the options. */
#include "cli/cli.h"
#include "cli/view/events.h"
#include "fuzz.h"

#include <json-c/json.h>
#include <sys/mman.h>
#include <unistd.h>

static char path[32];
static int file;
static bool has_complained;

void complain(const char *format, ...)
{
	has_complained = true;
}

void *must(void *allocated)
{
	check(allocated);
	return allocated;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	file = memfd_create("trace", 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	return 0;
}

/* The page's script has to be able to read it, and no trace may break out of its element. */
static void check_page_data(const char *text, size_t size)
{
	json_object *data = json_tokener_parse(text);

	check(strlen(text) == size && !strchr(text, '<'));
	check(json_object_array_length(must(json_object_object_get(data, "events"))));
	json_object_put(data);
}

static void write_events(const struct trace_text *trace, const struct reading *reading,
			 size_t count)
{
	struct trace_text traces[] = { *trace, *trace };
	char *text;
	size_t size;
	FILE *out = must(open_memstream(&text, &size));
	int status = traces_write_events(traces, count, reading, out);

	fclose(out);
	check(!status || has_complained);
	if (!status && !reading->wants_lines)
		check_page_data(text, size);
	free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reading reading = { .last = size % 3, .wants_lines = size % 5 == 1 };
	struct trace_text trace = { path };

	has_complained = false;
	check(!ftruncate(file, 0) && pwrite(file, data, size, 0) == (ssize_t)size);
	if (trace_read(&trace, &reading))
		check(has_complained);
	else
		write_events(&trace, &reading, size % 7 == 1 ? 2 : 1);
	free(trace.bytes);
	return 0;
}
