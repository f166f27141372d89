#include "socket/report.h"

#include "host/system.h"
#include "socket/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int take_report(int error, struct answer *answer, struct report *report, struct refusal *why)
{
	if (error) {
		*why = answer->reply.why;
		return error;
	}

	size_t size = lseek(answer->parcel.fds[0], 0, SEEK_END);

	*report = (struct report){ malloc(size), size / sizeof(struct report_line) };
	if (!report->lines ||
	    pread(answer->parcel.fds[0], report->lines, size, 0) != (ssize_t)size) {
		error = refuse_errno(why, "read the RDS node's report");
		free(report->lines);
	}
	parcel_close(&answer->parcel);
	return error;
}

int report_fetch(enum report_kind kind, struct report *report, struct refusal *why)
{
	struct request request = { .kind = REQUEST_REPORT, .report = kind };
	struct answer answer;

	return take_report(ask_node(&request, NULL, &answer), &answer, report, why);
}

int report_fetch_if_running(enum report_kind kind, uint64_t patience, struct report *report,
			    struct refusal *why)
{
	struct request request = { .kind = REQUEST_REPORT, .report = kind };
	struct answer answer;

	return take_report(ask_running_node(&request, patience, &answer), &answer, report, why);
}

static void print(const struct report *report, FILE *stream)
{
	for (size_t i = 0; i < report->count; i++) {
		const struct report_line *line = &report->lines[i];
		const struct report_line *next = i + 1 < report->count ? line + 1 : NULL;
		const char *quote = strchr(line->value, ' ') ? "\"" : "";

		if (!*line->table) {
			fprintf(stream, "%s = %s\n", line->name, line->value);
		} else if (!*line->name) {
			fprintf(stream, "\n%s:\n", line->table);
		} else {
			fprintf(stream, "%s%s=%s%s%s", line->starts_row ? "  " : " ", line->name,
				quote, line->value, quote);
			if (!next || next->starts_row || !*next->name || !*next->table)
				fputc('\n', stream);
		}
	}
}

char *report_text(const struct report *report)
{
	char *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);

	if (!stream)
		return NULL;
	print(report, stream);
	fclose(stream);
	return text;
}
