/* `verbatim view`, and its page in Chromium. */
#include "trace/stories.h"

#define BROWSE " \"$HERE/browse\" "
/* A trace that every release has to open. It must never change. */
#define STORED " \"$HERE/version-1.jsonl\" "
#define SAME_AS_STORED " && verbatim view" STORED "-o clean && cmp clean t.html"

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "a story in the page", RUN "--trace t%p --fault 'drop op=send nth=3'" TELL "mishaps &&"
	  "verbatim view t[0-9]* -o page &&" BROWSE "page mishaps", 0,
	  "^lanes: client,server\ntrouble: .*\nlost: 1\nerror in view: true\n"
	  "explanation: .*64 bytes past.*\nlink: Sent .* earlier.*\nwithout packets: 0$" },
	{ "100,000 events", RUN "--trace t sh -c '" TELL "stream 12500 &&" TELL "mishaps' &&"
	  "verbatim view t -o page &&" BROWSE "page long", 0,
	  "^3 processes .* 4 QPs .* 100,[0-9]{3} events .*\nfew rows: true\nerror in view: true\nlanes: 4\n"
	  "with its peer: 2 true\nalone: 1\nno such QP: No event .*\nat the end: region deregistered .* true$" },
	{ "a stored trace of two hosts, whose text stays text",
	  "verbatim view" STORED "-o page && ! grep -Eq '(src|href)=\"|url\\(' page &&" BROWSE "page stored", 0,
	  "^elements: 0 \ntitle: </script><img src=x onerror=hasRun=1>, \\{\\{page.js\\}\\} .*\n"
	  "rows: (device opened\\|){2}(INIT [^|]*\\|){2}SEND\\|SEND first\\|SEND last\\|(post receive\\|){3}"
	  "<i>of a later release</i>\\|SEND failed\narrows: 2\n"
	  "details: <i>&amp;</i>\\|0.009000 ms\\|.*18446744073709551615 \\(0xffffffffffffffff\\)" },

	{ "runs are spelt out", "verbatim view --lines" STORED "| jq -c 'select(.e == \"post\") | [.t, .wr]' | xargs", 0,
	  "^\\[2200,1\\] \\[2300,2\\] \\[2350,4\\]$" },
	{ "the last events", "verbatim view --lines --last 4" STORED "| jq -r .e | xargs", 0,
	  "^process state process state post <i>.* done explanation$" },
	{ "a byte order mark, CRLF and blank lines",
	  "{ printf '\\357\\273\\277\\r\\n'; sed 's/.*/ & \\r\\n/'" STORED "; } >t; verbatim view t" SAME_AS_STORED, 0, "^t.html$" },
	{ "lines that have run together", "tr -d '\\n' <" STORED "| verbatim view - -o - >t.html" SAME_AS_STORED },
	{ "a last line that is cut short", "head -c -20" STORED ">t; verbatim view t && grep -c '\"status\":12' t.html", 0,
	  "^1$", "^verbatim: t:12: left out a line that is damaged or cut short\n$" },
	{ "a cut anywhere else", "for size in $(seq 240 37 1300); do head -c $size" STORED "| verbatim view - -o - 2>err |"
	  "sed -n '/^{\"events/,/^]/p' | jq -e '.events[0].name' >name || exit; done" },
	{ "damage in the middle", "sed '3s/psn/\"/; 6s/.*/[]/'" STORED ">t; verbatim view t", 0, "t.html",
	  "t:3: left out this line and 1 more" },

	{ "too many events", "echo old >page; { head -1" STORED "; yes '{}'; } | verbatim view - -o page; cat page", 0,
	  "^old$", "^verbatim: -: a page holds at most 1000000 events; try --last" },
	{ "also in runs", "{ head -8" STORED "; printf '{\"t\":1,\"p\":8,\"e\":\"run\",\"run\":[257,0,1';"
	  "yes ,257,1,1 | head -1000000 | tr -d '\\n'; echo ]}; } >t; verbatim view t", 1, NULL, "at most 1000000 events" },
	{ "a later version", "sed '1s/\"version\":1/\"version\":2/'" STORED ">t; verbatim view t", 1, NULL,
	  "t is a trace of version 2, and this verbatim reads up to version 1" },
	{ "no trace", "echo '{\"a\":1}' >t; verbatim view t", 1, NULL, "t does not begin as a trace" },
	{ "an empty one", ": >t; verbatim view t", 1, NULL, "t is empty: no traced process opened a device" },
	{ "a missing one", "verbatim view t", 1, NULL, "cannot read t: No such file" },
	{ "none at all", "verbatim view -o page", 2, NULL, "usage: " },
	{ "the trace is not overwritten", "cp" STORED "t; verbatim view t -o ./t; cmp t" STORED, 0, NULL, "would overwrite" },
	{ "no room for the page", "verbatim view" STORED "-o /dev/full", 1, NULL, "cannot write to /dev/full: No space" },
	/* clang-format on */
};

int main(void)
{
	return stories_run(cases, ARRAY_SIZE(cases));
}
