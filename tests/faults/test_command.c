/* Rules and captures from the command line. */
#include "support/shell_case.h"

#include <signal.h>
#include <stdlib.h>

#define RUN "verbatim run --fabric private "
#define TRAFFIC " -- \"$BUILT/faults-traffic\" "
#define PRELOAD "LD_PRELOAD=$PREFIX/lib/libverbatim.so VERBATIM_FABRIC=private "
#define FIRED(rule) "^verbatim: rule 1 '" rule "' fired in pid [0-9]+ on "
#define UNFIRED "^verbatim: the rule 'drop' fired in no process"

/* Leaves a program running that WRITEs until that fails. */
#define START(options) \
	"verbatim run " options TRAFFIC "0 >out & until grep -qs ready out; do sleep 0.01; done;"

/* Waits for a signal under a parent, and counts how often it gets SIGUSR1. */
#define LISTENER                                                                            \
	"mkfifo ready; setsid " RUN "--fault drop -- sh -c 'trap \"echo got\" USR1;"        \
	"trap \"exit 7\" TERM; echo $$ >ready; while :; do sleep 0.01 & wait; done' >out &" \
	"read -r program <ready;"
#define UNTIL(condition) "until " condition "; do sleep 0.01; done;"
#define STATE(pid, letter) "grep -q 'State:." letter "' /proc/" pid "/status"

/* The opcodes in a capture, counted, once tshark has found nothing wrong in it. */
#define OPCODES(file)                                                                \
	" && tshark -r " file " -T fields -e infiniband.bth.opcode -e _ws.malformed" \
	" -e _ws.expert.severity >opcodes 2>/dev/null && sort -n opcodes | uniq -c | xargs"
#define ICRCS(file) " && \"$BUILT/faults-icrc\" " file

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "a rule fires", RUN "--fault 'drop op=ack nth=3'" TRAFFIC "5", 0, "^status 0$",
	  FIRED("drop op=ack nth=3") "the outgoing ack of QP 0x[0-9a-f]+ \\(conn 1, PSN \\+2\\)$" },
	{ "a bad rule starts nothing", RUN "--fault 'drop op=akc' -- echo started", 2, NULL,
	  "^verbatim: --fault: unknown op 'akc'; did you mean 'ack'\\?$" },
	{ "nor does a bad file", "printf '# a\\r\\n\\r\\ndorp\\r\\n' >r;" RUN "--faults r echo started", 2,
	  NULL, "^verbatim: r:3: unknown action 'dorp'" },
	{ "nor a missing one", RUN "--faults r echo started", 2, NULL, "cannot read r: No such file" },
	{ "nor a bad variable", "VERBATIM_FAULT=dorp " RUN "echo started", 2, NULL, "VERBATIM_FAULT: unknown" },
	{ "an empty file is pointed out", ": >r;" RUN "--faults r true", 0, NULL, "there is no rule in 'r'" },
	{ "a file may be a pipe", "echo 'ECN NTH=2' | " RUN "--faults /dev/stdin" TRAFFIC "2", 0,
	  "^status 0$", FIRED("ECN NTH=2") },
	{ "variables without the command", "echo 'ecn nth=2' >r;" PRELOAD
	  "VERBATIM_FAULT='ecn nth=9; ecn nth=8' VERBATIM_FAULTS=r \"$BUILT/faults-traffic\" 2", 0,
	  "^status 0$", "rule 3 'ecn nth=2' fired" },
	{ "bad ones leave no device", PRELOAD "VERBATIM_FAULT=dorp ibv_devices", 1, NULL,
	  "ibv_get_device_list.*VERBATIM_FAULT: unknown action 'dorp'" },
	{ "a port that is down from the start", RUN "--quiet --fault port-down ibv_devinfo", 0, "PORT_DOWN" },
	{ "C++, and no command", "VERBATIM_FABRIC=private VERBATIM_QUIET=1 \"$BUILT/faults-cxx\"", 0,
	  "^rule 1 fired 1 time$" },

	{ "the same seed picks the same packets",
	  "picks() { " RUN "--seed $1 --fault 'ecn rate=5% op=send'" TRAFFIC "40 20000 2>&1 |"
	  "grep -o 'PSN +[0-9]*' | sort -u | head -8 | xargs; };"
	  "one=$(picks 1); [ \"$one\" = \"$(picks 1)\" ] && [ \"$one\" != \"$(picks 2)\" ] && echo $one",
	  0, "^PSN \\+[0-9]+ PSN" },

	{ "a rule that never fires", RUN "--fault drop true", 3, NULL, UNFIRED },
	{ "among others", RUN "--quiet --fault ecn --fault 'drop op=read'" TRAFFIC "1", 3, "^status 0$",
	  "^verbatim: the rule 'drop op=read' fired in no process[^\n]*\n$" },
	{ "also from a variable", "VERBATIM_FAULT=drop " RUN "true", 3, NULL, UNFIRED },
	{ "a failure keeps its status", RUN "--fault drop sh -c 'exit 42'", 42, NULL, UNFIRED },
	{ "an optional one needs no parent", "echo $$; exec " RUN "--fault 'drop optional' sh -c"
	  " \"[ \\$\\$ = $$ ]\"", 0, "[0-9]" },
	{ "one process of the run is enough", RUN "--quiet --fault ecn sh -c 'true; cd /;"
	  "\"$BUILT/faults-traffic\" 1; ibv_devices'", 0, "^status 0$" },
	{ "runs within runs", RUN "--quiet --fault ecn sh -ec 'verbatim run true;"
	  "verbatim run --fault duplicate" TRAFFIC "1'", 0, "^status 0$" },
	{ "nothing is left behind", "mkdir t; TMPDIR=$PWD/t " RUN "--fault drop true; rmdir t", 0, NULL, UNFIRED },
	{ "even if the whole group is killed", "mkdir t; export TMPDIR=$PWD/t;" LISTENER "ls t;"
	  "kill -KILL -$!;" UNTIL("rmdir t 2>/dev/null"), 0, "^verbatim-run-" },

	{ "the parent passes signals on", LISTENER "kill $!; wait $!", 7, NULL, UNFIRED },
	{ "but not those that the group got", LISTENER "kill -STOP $!; kill -USR1 -$!;"
	  UNTIL("grep -q got out") "kill -CONT $!; kill $!; wait $!; xargs <out", 0, "^got$", UNFIRED },
	{ "it dies as the program does", "exec " RUN "--fault drop sh -c 'kill -USR1 $$'",
	  128 + SIGUSR1, NULL, UNFIRED },
	{ "and the program as it does", LISTENER "kill -KILL $!;"
	  UNTIL("! " STATE("$program", "[RSD]") " 2>/dev/null") },
	{ "it stops and goes on with its job",
	  "mkfifo ready; bash -mc '" RUN "--fault drop sh -c \"echo >ready; exec sleep 9\" & read <ready;"
	  "kill -TSTP %1;" UNTIL("grep -q \"State:.T\" /proc/$!/status") "kill -CONT %1;"
	  UNTIL("grep -q \"State:.S\" /proc/$!/status") "kill %1; wait -f $!' 2>/dev/null", 128 + SIGTERM },
	{ "it keeps no pipe open", "mkfifo done; " RUN "--fault drop sh -c 'exec >&-; : <done' |"
	  "{ cat; : >done; }", 0, NULL, UNFIRED },
	{ "the program's signals are as they were", "trap '' CHLD USR2; grep ^Sig[BI] /proc/self/status >a;"
	  RUN "--fault drop grep ^Sig[BI] /proc/self/status >b; cmp a b", 0, NULL, UNFIRED },
	{ "gdb inside", RUN "--quiet --fault ecn gdb -batch -ex 'break side_wait' -ex run -ex delete"
	  " -ex continue --args \"$BUILT/faults-traffic\" 1 2>&1", 0, "Breakpoint 1(.*\n)*status 0" },
	{ "gdb outside", "gdb -batch -ex 'set breakpoint pending on' -ex 'break side_wait' -ex run"
	  " --args " RUN "--quiet --fault ecn" TRAFFIC "1 2>&1", 0, "Breakpoint 1[.0-9]*, side_wait" },

	{ "inject", START("--fabric private") "verbatim inject --pid $! drop op=write; wait; cat out", 0,
	  "^pid [0-9]+: rule 1 is in force\n(.*\n)*status 12$", FIRED("drop op=write") },
	{ "list and remove", START("--fabric f$$ --quiet --fault ecn") "export VERBATIM_FABRIC=f$$;"
	  "verbatim inject --all 'drop op=read' && verbatim inject --all hold op=read &&"
	  "verbatim inject --all --remove 'DROP  op=read' && verbatim inject --all --remove 1 &&"
	  "verbatim inject --all --list && verbatim inject --all qp-error; wait $!", 0,
	  "REMOVED RULE\n.* 2 +0 +0  drop op=read\n(.*\n)*.*FIRINGS  RULE\n(.* 3 +0 +0  hold op=read\n){2}pid" },
	{ "to remove what is not there", START("--fabric private --quiet")
	  "verbatim inject --pid $! --remove all && verbatim inject --pid $! --remove 9", 1, NULL, "no such rule" },
	{ "a refusal of the program's", START("--fabric private") "verbatim inject --pid $! drop dev=7", 1,
	  NULL, "^verbatim: pid [0-9]+: unknown dev '7'" },
	{ "another fabric is left alone", START("--fabric private") "verbatim inject --all --fabric f$$ drop",
	  1, NULL, "no program has a device open on the fabric 'f[0-9]+'" },
	{ "nobody there", "verbatim inject --pid $$ drop", 1, NULL, "neither pid [0-9]+ nor a descendant" },
	{ "a bad rule reaches nobody", "verbatim inject --pid $$ dorp", 2, NULL, "did you mean 'drop'" },
	{ "no target", "verbatim inject drop", 2, NULL, "usage: " },

	/* Each packet is there as sent and as received. */
	{ "capture", "echo old >c;" RUN "--pcap c" TRAFFIC "3 10001" OPCODES("c") ICRCS("c"), 0,
	  "^6 0 6 1 6 2 6 17\n24 right, 0 wrong$" },
	{ "a capture for each process", RUN "--pcap c%p" TRAFFIC "3 && for c in c[0-9]*; do true"
	  ICRCS("$c") "; done", 0, "^(6 right, 0 wrong\n){2}" },
	{ "of InfiniBand", RUN "--set link-layer=infiniband --pcap c" TRAFFIC "1" ICRCS("c"), 0, "^4 right, 0" },
	{ "of what rules did", RUN "--quiet --pcap c --fault 'corrupt op=send nth=1'" TRAFFIC "1"
	  ICRCS("c"), 0, " right, 2 wrong$" },
	{ "of the wire, with CM messages", "\"$IN_NETWORK\" 2 sh -c '"
	  "on h1 verbatim run --net eth0 --pcap c rping -s -C 2 -a 2001:db8::1 &"
	  UNTIL("on h2 verbatim run --net eth0 --pcap d rping -c -C 2 -a 2001:db8::1") "wait' >log 2>&1;"
	  "tshark -r d -T fields -e _ws.col.Info -e _ws.malformed 2>/dev/null" ICRCS("d"), 0,
	  "ConnectRequest(.*\n)*.*ConnectReply(.*\n)*.*RDMA Read Request(.*\n)*.* right, 0 wrong$" },
	{ "each process has a GUID of its own in CM messages", "\"$IN_NETWORK\" 1 on h1 sh -c '"
	  "verbatim run rping -s -C 1 -a 127.0.0.1 &"
	  UNTIL("verbatim run --pcap d rping -c -C 1 -a 127.0.0.1") "wait' >log 2>&1;"
	  "tshark -r d -T fields -e infiniband.cm.req.localcaguid -e infiniband.cm.rep.localcaguid"
	  " 2>/dev/null | grep -o '0x[0-9a-f]*' | sort -u | wc -l", 0, "^2$" },
	{ "a torn record is cut off", RUN "--pcap c" TRAFFIC "1 && truncate -s -3 c &&"
	  PRELOAD "VERBATIM_PCAP=c \"$BUILT/faults-traffic\" 1" ICRCS("c"), 0, "^7 right, 0 wrong$" },
	{ "a program that is killed", START("--fabric private --pcap c") "kill -KILL $!; wait;"
	  PRELOAD "VERBATIM_PCAP=c \"$BUILT/faults-traffic\" 1 2>&1" ICRCS("c"), 0, " right, 0 wrong$", "|" },
	{ "another file is not added to", "echo notes >c;" PRELOAD "VERBATIM_PCAP=c ibv_devinfo; cat c", 0,
	  "^notes$", "c is not a capture to add to" },
	{ "a capture in no folder", RUN "--pcap no/c true", 2, NULL, "--pcap: .*No such file" },
	{ "or in a pipe", "mkfifo c;" RUN "--pcap c true", 2, NULL, "--pcap: .*not a regular file" },
	/* clang-format on */
};

int main(void)
{
	setenv("BUILT", BUILT, true);
	setenv("IN_NETWORK", IN_NETWORK, true);
	return shell_cases_run(cases, ARRAY_SIZE(cases));
}
