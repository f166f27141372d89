/* `verbatim view`: puts traces into one page. The page's own source is in this folder. */
#include "base/words.h"
#include "cli/cli.h"
#include "cli/view/events.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define USAGE "verbatim view TRACE... [--last N] [-o PAGE.html | --lines]"

#define EMBED(name, file)                                                                 \
	__asm__(".pushsection .rodata\n" #name ": .incbin \"" PAGE_FOLDER "/" file "\"\n" \
		".byte 0\n.popsection");                                                  \
	extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(page_html, "page.html");
EMBED(page_css, "page.css");
EMBED(words_js, "words.js");
EMBED(model_js, "model.js");
EMBED(ladder_js, "ladder.js");
EMBED(page_js, "page.js");

static void write_page(const char *events, FILE *out)
{
	/* In the order in which the page has them. */
	const struct {
		const char *place, *text;
	} parts[] = {
		{ "{{page.css}}\n", page_css },	  { "{{events}}\n", events },
		{ "{{words.js}}\n", words_js },	  { "{{model.js}}\n", model_js },
		{ "{{ladder.js}}\n", ladder_js }, { "{{page.js}}\n", page_js },
	};
	const char *rest = page_html;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		const char *place = strstr(rest, parts[i].place);

		fwrite(rest, 1, place - rest, out);
		fputs(parts[i].text, out);
		rest = place + strlen(parts[i].place);
	}
	fputs(rest, out);
}

static int save_page(const char *events, const char *path)
{
	FILE *out = strcmp(path, "-") != 0 ? fopen(path, "we") : stdout;

	if (out)
		write_page(events, out);
	if (!out || (ferror(out) | (out == stdout ? fflush(out) : fclose(out))))
		return fail(EXIT_FAILURE, "cannot write to %s: %s", path, strerror(errno));
	return 0;
}

static bool is_same_file(const char *one, const char *other)
{
	struct stat first, second;

	return !stat(one, &first) && !stat(other, &second) && S_ISREG(first.st_mode) &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* The page is not touched until all the traces have proved good. */
static int make_page(const struct trace_text *traces, size_t count, const struct reading *reading,
		     const char *page)
{
	char *events;
	size_t size;
	FILE *out = must(open_memstream(&events, &size));
	int status = traces_write_events(traces, count, reading, out);

	if (ferror(out) | fclose(out))
		status = fail(EXIT_FAILURE, "out of memory");
	status = status ?: save_page(events, page);
	free(events);
	return status;
}

static int view(char **names, struct reading *reading, const char *page)
{
	size_t count = 1;
	int status = 0;

	while (names[count])
		count++;

	struct trace_text *traces = must(calloc(count, sizeof(*traces)));

	for (size_t i = 0; i < count && !status; i++) {
		traces[i].name = names[i];
		status = page && is_same_file(names[i], page) ?
				 fail(EXIT_USAGE, "the page would overwrite the trace %s", page) :
				 trace_read(&traces[i], reading);
	}
	if (!status)
		status = page ? make_page(traces, count, reading, page) :
				traces_write_events(traces, count, reading, stdout);
	for (size_t i = 0; i < count; i++)
		free(traces[i].bytes);
	free(traces);
	return status;
}

static int view_beside(char **names, struct reading *reading)
{
	char page[PATH_MAX];

	snprintf(page, sizeof(page), "%s.html", strcmp(*names, "-") != 0 ? *names : "trace");

	int status = view(names, reading, page);

	if (!status)
		puts(page);
	return status;
}

int command_view(char **arguments)
{
	static const struct option options[] = {
		{ "output", required_argument, NULL, 'o' },
		{ "last", required_argument, NULL, 'n' },
		{ "lines", no_argument, NULL, 'l' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	};
	struct reading reading = { 0 };
	const char *page = NULL;

	for (int option; (option = next_option(arguments, ":o:h", options, USAGE)) != -1;) {
		if (option == 'h' || option == '?')
			return option == 'h' ? command_help() : EXIT_USAGE;
		if (option == 'n' && !word_to_number(optarg, 1, UINT32_MAX, &reading.last))
			return fail(EXIT_USAGE, "--last must be a number of events, not '%s'",
				    optarg);
		page = option == 'o' ? optarg : page;
		reading.wants_lines |= option == 'l';
	}

	char **names = arguments + optind - 1;

	if (!*names || (page && reading.wants_lines))
		return fail(EXIT_USAGE, "usage: " USAGE);
	return page || reading.wants_lines ? view(names, &reading, page) :
					     view_beside(names, &reading);
}
