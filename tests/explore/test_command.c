/* `verbatim explore` as a command: its options, its verdicts, and what it leaves behind. */
#include "support/shell_case.h"

#include <signal.h>
#include <stdlib.h>

#define EXPLORE "verbatim explore "
#define CORRECT "\"$PLANTED\" two-qps"
#define WRONG "\"$PLANTED\" two-qps wrong"
#define ANY "|"
#define LINES "(.*\n)*"
#define UNTIL(condition) "until " condition "; do sleep 0.01; done;"

/* Numbers the runs in $n, from 1. */
#define COUNTING(script) "sh -c 'echo >>runs; n=$(wc -l <runs);" script "'"

/* Leaves a file in $TMPDIR, and a process in a session of its own, whose pid it notes. */
#define LITTER ": >$TMPDIR/litter; setsid sleep 99 & echo $! >>pids;"
#define IN_FOLDER "mkdir t; export TMPDIR=$PWD/t;"
#define IS_CLEAN "for p in $(cat pids); do [ ! -d /proc/$p ] || exit 9; done; rmdir t"
#define STUCK "sh -c '" LITTER "trap \"\" TERM; echo $$ >>pids; : >ready; exec sleep 99'"

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "help", EXPLORE "--help", 0, "^  --time-limit TIME +for one run" },
	{ "no program", EXPLORE "--runs 3", 2, NULL, "no program given" },
	{ "a misspelt option", EXPLORE "--rusn 3 true", 2, NULL, "did you mean '--runs'" },
	{ "one of run's", EXPLORE "--quite true", 2, NULL, "^verbatim: unknown option '--quite'.*\n$" },
	{ "a bad count", EXPLORE "--runs 0 true", 2, NULL, "--runs must be 1 to 1000000" },
	{ "a bad time", EXPLORE "--time-limit=5m true", 2, NULL, "--time-limit must be a time" },
	{ "a bad setting", EXPLORE "--set devices=99 true", 2, NULL, "devices must be 1 to 16" },
	{ "a shared fabric", EXPLORE "--fabric ours true", 2, NULL, "each run has a private one" },
	{ "a missing program", EXPLORE "no-such", 127, NULL, "^verbatim: no-such: command not found\n$" },
	{ "no temporary folder", "TMPDIR=/no/such " EXPLORE "true", 126, NULL, "set TMPDIR" },

	{ "no RDMA", EXPLORE "true", 3, NULL, "nothing to explore: true uses no RDMA device" },
	{ "no traffic", EXPLORE "ibv_devinfo", 3, NULL, "nothing to explore: ibv_devinfo has no RDMA traffic" },
	{ "no traffic after the first runs", EXPLORE "--runs 3 " COUNTING("[ $n -gt 4 ] || " CORRECT), 3,
	  "0 of [0-9]+ rules fired", "nothing has been tested" },
	{ "a program that fails", EXPLORE "sh -c 'echo out; echo err >&2; exit 2'", 4,
	  "^  \\| out\n  \\| err\n\nThe program fails \\(exit status 2\\) with no fault, in 4 of 4 runs.\n", ANY },
	{ "that crashes in a script", EXPLORE "sh -c 'sh -c \"kill -BUS \\$\\$\"; exit'", 4,
	  "^The program crashes \\(SIGBUS\\) with no fault", ANY },
	{ "that hangs", EXPLORE "--time-limit 200ms sleep 99", 4, "^The program hangs .* with no fault", ANY },
	{ "that is flaky", EXPLORE COUNTING(CORRECT " && [ $n != 3 ]"), 4, "in 1 of 4 runs. It is flaky", ANY },
	{ "that is seldom flaky", EXPLORE "--runs 12 " COUNTING(CORRECT " && [ $((n % 11)) != 0 ]"), 4,
	  "with no fault, in 1 of [0-9]+ runs. It is flaky", ANY },
	{ "that fails only when it is watched", EXPLORE COUNTING(CORRECT " && [ $n = 1 ]"), 4,
	  "in 3 of 4 runs.*\nIt did so only on the slower path", ANY },
	{ "that breaks for good", EXPLORE COUNTING(CORRECT " && [ $n -lt 7 ]"), 4, "with no fault, in 1 of 5", ANY },
	{ "that fails only once", EXPLORE "--runs 1 " COUNTING("[ $n != 5 ] || exit; [ $n -gt 4 ] || " CORRECT), 1,
	  "^It did so once, and in none of 10 further runs", ANY },
	{ "endless output", EXPLORE "sh -c 'seq 200000; printf \"\\033[2J\"; false'", 4,
	  "^The end of the failing" LINES "  \\| 200000\n  \\| \\?\\[2J\n", ANY },

	{ "a fatal fault excuses a failure", EXPLORE "--fatal --runs 10 \"$PLANTED\" unchecked-region", 0,
	  "^In [1-5] of them the program failed after a fatal fault", ANY },
	{ "options pass through, and text stays text",
	  "printf '%s\\n' '[ \"$1\" = \"a '\\''b'\\'' \\$c\" ] && [ \"$#$2\" = 2 ] && ibv_devices | grep -q mlx5_0 || exit 0'"
	  " '" WRONG " || exit 42' >'my test';"
	  "echo 'ecn nth=1; ecn nth=2' | " EXPLORE "--set=device-name=mlx5_0 --quiet --faults /dev/stdin"
	  " sh 'my test' \"a 'b' \\$c\" '' >out; tail -1 out; eval \"$(tail -1 out)\"", 42,
	  " --set=device-name=mlx5_0 --quiet --fault 'ecn nth=1;ecn nth=2' -- sh 'my test' ", ANY },
	{ "a trace is of the failure", EXPLORE "--trace t \"$PLANTED\" late-receive wrong >out;"
	  "verbatim view --lines t | jq -r '.text // empty' | head -1 | cut -d: -f1 | grep -cFf - out;"
	  "grep -c '\"status\":13' t", 0, "^1\n1$", "the recording is of the failing run" },
	{ "a seed chooses the schedules",
	  "rules() { " EXPLORE "--runs 4 --seed $1 sh -c 'echo \"$VERBATIM_FAULT\" >>$0;" CORRECT "' $2; };"
	  "rules 1 a && rules 1 b && rules 2 c && cmp a b && ! cmp -s a c", 0, "^Nothing found in 4 runs with seed 2", ANY },
	{ "rules tell processes apart", EXPLORE "sh -c '" CORRECT " && " WRONG "' | tail -1;"
	  EXPLORE "--runs 9 sh -c 'echo \"$VERBATIM_FAULT\" >>rules;" CORRECT " one$$ left &&" CORRECT " two$$ right';"
	  "grep -o 'process=[^ ]*' rules | sort -u | xargs", 0, "verbatim run " LINES "process=\\*left process=\\*right$", ANY },
	{ "each run has a fabric of its own", EXPLORE "sh -c 'echo $VERBATIM_FABRIC >>fabrics';"
	  "sort -u fabrics | grep -c ^private-", 0, "^4$", ANY },
	{ "a bar on a terminal", "TERM=xterm script -qec 'verbatim explore --runs 2 " CORRECT "' /dev/null </dev/null",
	  0, "exploring  \\[#{15} {15}\\] 1/2.*Nothing found" },
	{ "and none elsewhere", EXPLORE "--runs 2 " CORRECT " 2>err && ! grep -v '^verbatim: [ -~]*$' err", 0,
	  "^Nothing found in 2 runs" },

	{ "nothing is left behind", IN_FOLDER EXPLORE "sh -c '" LITTER "';" IS_CLEAN, 0, NULL, "uses no RDMA" },
	{ "nor after Ctrl-C", IN_FOLDER "{ " UNTIL("[ -e ready ]") "kill -INT $(cat command); } &"
	  "sh -c 'echo $$ >command; exec \"$@\"' - env --default-signal " EXPLORE STUCK "; s=$?;" IS_CLEAN " && exit $s",
	  128 + SIGINT, NULL, "^verbatim: interrupted$" },
	{ "nor after SIGKILL", IN_FOLDER EXPLORE STUCK "&" UNTIL("[ -e ready ]") "kill -KILL $!;"
	  UNTIL("[ -z \"$(ls t)\" ]") IS_CLEAN, 0, NULL, ANY },
	{ "a script may kill its group", EXPLORE "sh -c 'trap \"\" TERM; kill 0'", 3, NULL, "uses no RDMA" },
	/* clang-format on */
};

int main(void)
{
	setenv("PLANTED", PLANTED, true);
	return shell_cases_run(cases, ARRAY_SIZE(cases));
}
