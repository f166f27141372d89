/* What --trace writes, as jq reads it. */
#include "trace/stories.h"

#define PRELOAD "LD_PRELOAD=$PREFIX/lib/libverbatim.so VERBATIM_FABRIC=private VERBATIM_TRACE=t "
/* Each line has to be JSON by itself. */
#define ASK(filter) " jq -Rnrc '[inputs | fromjson] | " filter "'"
#define NAMES ASK("map(.name // empty) | sort | join(\" \")")
#define KINDS(pattern)                                                              \
	ASK("sort_by(.t) | map([.e, .op, .nak, .to] | map(values) | join(\"/\") | " \
	    "select(test(\"" pattern "\"))) | join(\" \")")
/* Whether the events of the story `stream` have the numbers that it gave them, and are in time. */
#define IS_STREAM(messages)                                                                   \
	" verbatim view --lines t >plain && awk -F '[:,]' '/\"e\":\"(post|done|tx|rx)\"/ {"   \
	" n = seen[$6 $10]++; if ($2 < time) bad++; time = $2;"                               \
	" if ($11 ~ /psn/ && $12 + 0 != (16777200 + n) % 16777216) bad++;"                    \
	" if ($10 ~ /SEND/ && $11 ~ /wr/ && ($12 != n || $14 + 0 != 8 + int(n / 1000) % 2)) " \
	"bad++ }"                                                                             \
	" END { for (kind in seen) whole += seen[kind] == " messages                          \
	"; print whole, bad + 0 }' plain"

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "a program and its child share a file", "echo old >t;" RUN "--trace t" TELL "mishaps &&" NAMES " t &&"
	  "head -1 t |" ASK(".[0] | [.format, .version]"), 0, "^client server\n\\[\"verbatim-trace\",1\\]$" },
	{ "or have one each", RUN "--trace t%p sh -c 'cd /;" TELL "mishaps' && for t in t[0-9]*; do"
	  ASK("map(.p) | unique | \"t\\(.[])\"") " $t | grep -x $t; done", 0, "^(t[0-9]+\n){2}" },
	{ "a client joins its server's file", START("--fabric private --trace t", "crowd 1")
	  RUN "--trace t" TELL "mishaps &&" NAMES " t", 0, "^client server trace-story$" },
	{ "without the command, runs add up", PRELOAD TELL "stream 1 &&" PRELOAD TELL "stream 1 &&" NAMES " t", 0,
	  "^trace-story trace-story$" },
	{ "equal pids of two namespaces stay apart",
	  "for out in a b; do unshare -rpf " RUN "--trace t" TELL "crowd 1 >$out &" UNTIL("grep -qs ready $out")
	  "done;" ASK("map(select(.pid) | [.pid, .p])") " t", 0, "^\\[\\[1,1\\],\\[1,10000001\\]\\]$" },

	{ "a message from end to end", RUN "--trace t" TELL "stream 1 &&" KINDS("^(post|tx|rx|done)") " t", 0,
	  "^post/receive post/SEND tx/SEND rx/SEND (tx/ACK done/receive|done/receive tx/ACK) rx/ACK done/SEND$" },
	{ "a loss and its repair", RUN "--trace t --fault 'drop op=send nth=3'" TELL "mishaps &&"
	  KINDS("rule|gap|retry|sequence") " t &&" ASK("map(select(.again))[0] | [.psn, .packets]") " t", 0,
	  "^rule/SEND gap tx/NAK/sequence rx/NAK/sequence retry\n\\[102,2\\]$" },
	{ "a timer", RUN "--trace t --fault 'drop op=ack nth=1'" TELL "mishaps &&" KINDS("rule|timeout|duplicate") " t",
	  0, "^rule/ACK timeout duplicate" },
	{ "a stall", RUN "--trace t --fault 'page-stall op=recv nth=1 for=2ms'" TELL "mishaps &&"
	  ASK("map(select(.e | test(\"stall|resume\"))) | .[1].t - .[0].t >= 2e6") " t", 0, "^true$" },
	{ "an error, a reset and a refused call", RUN "--trace t" TELL "mishaps &&"
	  ASK("map(select(.status or .to == \"RESET\") | .status // .from), (.[].text // empty)") " t", 0,
	  "^\\[10,\"ERR\"\\]\n(.*\n)*.*wr_id 7: RDMA WRITE failed.*64 bytes past.*\n(.*\n)*ibv_post_send.*EINVAL" },
	{ "any name is text", "name=$(printf 'a\"\\\\\\n\\377\\303\\251'); cp \"$STORY\" \"$name\";" RUN
	  "--trace t \"./$name\" stream 1 && iconv -f utf-8 -t utf-8 t |" ASK(".[0].name | explode"), 0,
	  "^\\[97,34,92,10,65533,233\\]$" },

	{ "runs lose nothing", RUN "--trace t" TELL "stream 6000 && grep -q '\"e\":\"run\"' t &&" IS_STREAM("6000")
	  " && grep -c '\"wr\":18446744073709509622,' plain", 0, "^8 0\n2$" },
	{ "and keep causes before effects", RUN "--trace t" TELL "ping-pong 6000 && verbatim view --lines t | awk -F '[:,]'"
	  " '$10 ~ /SEND/ && $11 ~ /psn/ { lag[$12 + 0] += $6 ~ /rx/ ? $2 : -$2 }"
	  " END { for (psn in lag) { all++; bad += lag[psn] < -1000 }; print all, bad + 0 }'", 0, "^6000 0$" },
	{ "SIGKILL loses nothing", "(" PRELOAD "exec" TELL "killed 5) & wait;" IS_STREAM("5"), 0, "^8 0$" },
	{ "even in a run", "(" PRELOAD "exec" TELL "killed 3000) & wait;" IS_STREAM("3000") "&&" ASK("length > 0") " t", 0,
	  "^8 0\ntrue$" },

	{ "a full disk", "mkdir d; unshare -rm sh -c 'mount -t tmpfs -o size=50k none d &&"
	  "verbatim run --fabric private --trace d/t" TELL "stream 1000 && cp d/t t' &&" ASK(".[-1] | .e + \" \" + .cause") " t",
	  0, "^end No space left", "^verbatim: --trace: the trace of pid [0-9]+ ends here: No space left on device\n$" },
	{ "a limit on the size of files", "prlimit --fsize=$((1 << 30)) " RUN "--trace t" TELL "stream 1 &&"
	  "truncate -s $(((1 << 30) - 8192)) t && " PRELOAD "prlimit --fsize=$((1 << 30))" TELL "stream 1000", 0, NULL,
	  "ends here: File too large" },
	{ "a file that is emptied meanwhile", "verbatim run --fabric private --trace t" TELL "endless >out 2>err &"
	  UNTIL("grep -qs ready out") UNTIL("{ : >t; grep -q 'ends here' err; }") "kill $!; wait $!", 143, NULL, "|" },
	{ "another file is not added to", "echo notes >t;" PRELOAD "ibv_devinfo; cat t", 0, "^notes$",
	  "t is not a trace to add to" },
	{ "a trace in no folder", RUN "--trace no/t true", 2, NULL, "--trace: .*No such file" },
	{ "or in a pipe", "mkfifo t;" RUN "--trace t true", 2, NULL, "--trace: .*not a regular file" },
	/* clang-format on */
};

int main(void)
{
	return stories_run(cases, ARRAY_SIZE(cases));
}
