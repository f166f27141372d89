/* --check as a user meets it: exit statuses, options, stacks and folding. */
#include "support/shell_case.h"

#include <stdlib.h>

#define RUN "verbatim run --fabric private --check "
#define MISUSE "\"$BUILT/check-misuse\" "
#define FINDING "^verbatim: check \\[empty-sge\\] in pid [0-9]+ \\(check-misuse[a-z-]*\\):\n"
#define SUMMARY "^verbatim: --check has found misuse: empty-sge$"
#define STACK_OF_POST                                                  \
	"  posted at\n    #0 ibv_post_srq_recv [^ ]*/verbs.h:[0-9]+\n" \
	"    #1 post [^ ]*/misuse.c:[0-9]+\n"

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "no misuse", RUN MISUSE "none" },
	{ "off by default", "verbatim run --fabric private " MISUSE "once" },
	{ "a finding", RUN MISUSE "once", 4, NULL,
	  FINDING ".*\n" STACK_OF_POST "    #2 main [^ ]*/misuse.c:[0-9]+\n" SUMMARY },
	{ "the line is that of the call",
	  RUN MISUSE "once 2>&1 | sed -n 's/.*#1 post .*:\\(.*\\)/\\1p/p' | sed -n -f - \"$SOURCE\"", 0,
	  "the line at fault" },
	{ "the program's own status comes first", RUN MISUSE "once 9", 9, NULL, SUMMARY },
	{ "a crash loses nothing", "ulimit -c 0; " RUN MISUSE "abort", 134, NULL, FINDING },
	{ "a debugger stops once", RUN "--set break-on=any " MISUSE "traps", 4, "^1$", FINDING },
	{ "a forked child", RUN MISUSE "child", 4, NULL, "from_child(.*\n)*" SUMMARY },
	{ "a program that a script starts", RUN "sh -c '\"$0\" once; true' " MISUSE, 4, NULL, SUMMARY },
	{ "a run within a run", RUN "sh -c 'verbatim run \"$0\" once; echo $?' " MISUSE, 4, "^4$",
	  SUMMARY },
	{ "with a rule that never fires", RUN "--fault 'drop op=ack' " MISUSE "once", 4, NULL,
	  "fired in no process(.*\n)*" SUMMARY },
	{ "no file is left", "mkdir t; TMPDIR=$PWD/t " RUN MISUSE "once 2>/dev/null; ls t" },
	{ "unprivileged", "cp " MISUSE ".; $UNPRIVILEGED " RUN "./check-misuse once", 4, NULL, SUMMARY },
	{ "with LD_PRELOAD alone",
	  "VERBATIM_CHECK=on VERBATIM_FABRIC=private LD_PRELOAD=$PREFIX/lib/libverbatim.so "
	  MISUSE "once", 0, NULL, FINDING },
	{ "to a log", RUN "--log log " MISUSE "once; cat log", 0, FINDING, SUMMARY },
	{ "its libraries come only with the option",
	  "for on in off on; do LD_DEBUG=files verbatim run --fabric private --check=$on " MISUSE
	  "none 2>&1 | grep -c 'init: .*lib\\(dw\\|gcc_s\\)'; done | xargs", 0, "^0 2$" },

	{ "skipped", RUN "--skip mtu --skip ' Empty_SGE, fence,' " MISUSE "once" },
	{ "skipped by a variable", "VERBATIM_SKIP=empty-sge " RUN "--skip mtu " MISUSE "once" },
	{ "another is skipped", RUN "--skip mtu " MISUSE "once", 4, NULL, SUMMARY },
	{ "a misspelt name", RUN "--skip fense true", 2, NULL, "'fense'; did you mean 'fence'" },
	{ "an unknown name", RUN "--skip xyz true", 2, NULL, "`verbatim checks` lists them" },
	{ "the manual has every check",
	  "verbatim checks | grep -oE '^[a-z-]+' | while read -r name; do"
	  "  grep -q \"^| \\`$name\\` |\" \"$MANUAL\" && echo ok || echo \"$name\"; done | uniq | xargs",
	  0, "^ok$" },

	{ "repeats are folded, and callers told apart",
	  RUN MISUSE "both 2>&1 | grep -oE 'from_(left|right)|[0-9]+ more were folded' | xargs", 0,
	  "^from_left from_right 998 more were folded$" },
	{ "many places are folded too",
	  RUN MISUSE "everywhere 2>&1 | grep -oE 'check \\[|[0-9]+ more were folded' | uniq -c | xargs",
	  0, "^8 check \\[ 1 4 more were folded$" },
	{ "without debug information", "strip -g -o check-misuse " MISUSE "; " RUN "./check-misuse once",
	  4, NULL, "#1 post \\(check-misuse\\+0x[0-9a-f]+\\)\n    #2 main " },
	{ "without symbols", "strip -o check-misuse " MISUSE "; " RUN "./check-misuse once",
	  4, NULL, "#0 \\? \\(check-misuse\\+0x[0-9a-f]+\\)" },
	{ "without an index of its debug information",
	  "objcopy -R .debug_aranges " MISUSE "check-misuse; " RUN "./check-misuse once",
	  4, NULL, STACK_OF_POST },
	{ "under AddressSanitizer", RUN "\"$BUILT/check-misuse-asan\" once", 4, NULL, STACK_OF_POST },
	{ "on a small stack", RUN MISUSE "coroutine", 4, NULL, STACK_OF_POST "    #2 from_left " },
	{ "the program notices nothing", RUN MISUSE "witness", 4, "^EDOM, 0 more descriptors$", FINDING },
	/* clang-format on */
};

int main(void)
{
	setenv("BUILT", BUILT, true);
	setenv("MANUAL", MANUAL, true);
	setenv("SOURCE", SOURCE, true);
	return shell_cases_run(cases, ARRAY_SIZE(cases));
}
