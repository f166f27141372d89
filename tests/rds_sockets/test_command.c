/* `verbatim rds`, /proc/driver/rds and qperf, as a user meets them. */
#include "support/shell_case.h"

#include <stdlib.h>

/* A fabric of the case's own, whose node does not linger. */
#define FABRIC "export VERBATIM_FABRIC=rds-$$; trap 'verbatim rds config node-idle=1' EXIT; "
#define RUN FABRIC "verbatim run -- "
#define CONFIG "/proc/driver/rds/config"
#define PYTHON(code) \
	"python3 -c 'from socket import *; s = socket(AF_RDS, SOCK_SEQPACKET); " code "'"
#define AWAIT(condition) "until " condition "; do sleep 0.02; done; "
#define FOREGROUND(command) command " 2>log & node=$!; " AWAIT("grep -qs ready log")
#define ON_HOSTS(line) "cat >script <<'END'\n" line "\nEND\n\"$IN_NETWORK\" 2 sh script"

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "help", "verbatim rds --help && verbatim rds flush -h", 0, "^Usage: verbatim rds" },
	{ "no action", "verbatim rds inf", 2, NULL, "needs one of info, stats" },
	{ "an option of another action", "verbatim rds info --timeout 1", 2, NULL, "--timeout" },
	{ "the command and the files say the same",
	  FABRIC "for file in config info stats; do verbatim rds $file >a &&"
	  " verbatim run -- cat /proc/driver/rds/$file >b && test -s a && diff a b || exit; done" },
	{ "the files are listed", RUN "ls -l /proc/driver/rds", 0, "^-rw-rw-rw- .* config\n.* info\n.* stats$" },
	{ "json",
	  RUN PYTHON("s.bind((\"127.0.0.1\", 77)); s.sendto(b\"abc\", s.getsockname());"
		     "import json, os; print(json.load(os.popen(\"verbatim rds info --json\"))[\"sockets\"])"),
	  0, "'address': '127.0.0.1', 'port': 77, .*'unread_bytes': 3" },
	{ "the manual has every key and counter",
	  FABRIC "{ verbatim rds config; verbatim rds stats; } | while read -r name rest; do"
	  " grep -qe \"\\`${name#net_}\\`\" \"$MANUAL\"/rds*.md || echo \"$name\"; done" },

	{ "buffers of new sockets",
	  FABRIC "verbatim rds config send-buffer=64k Receive_Buffer=10000 && verbatim run -- "
	  PYTHON("print(s.getsockopt(SOL_SOCKET, SO_SNDBUF), s.getsockopt(SOL_SOCKET, SO_RCVBUF))"),
	  0, "^65536 10000$" },
	{ "a write by write()", RUN "sh -c 'echo spin=7 >" CONFIG "; cat " CONFIG "'", 0, "^spin = 7$" },
	{ "a write by stdio", RUN "bash -c 'echo spin 8 >" CONFIG "; cat " CONFIG "'", 0, "^spin = 8$" },
	{ "a file as people type it",
	  "printf '\\357\\273\\277# mine\\r\\n\\r\\n  SPIN = 9 \\r\\nmtu=1k # small' >file;"
	  RUN "sh -c 'cat file >" CONFIG "; grep -cE \"^(spin = 9|mtu = 1024)$\" " CONFIG "'", 0, "^2$" },
	{ "what is read can be written back",
	  RUN "sh -c 'cat " CONFIG " >a; cat a >" CONFIG " && diff a " CONFIG "'" },
	{ "one descriptor reads, in parts, and writes",
	  RUN "sh -c 'cat " CONFIG " >a; exec 3<>" CONFIG "; read -r line <&3; echo spin=7 >&3;"
	  " ! echo spin=x >&3 2>&- && { echo \"$line\"; timeout 20 cat <&3; } | diff a - && cat " CONFIG "'",
	  0, "^spin = 7$", "spin.*x" },
	{ "stdio reads such a descriptor", RUN "sh -c 'timeout 20 sed -n /spin/p <>" CONFIG "'", 0, "^spin = 50$" },
	{ "a bad write changes nothing",
	  RUN "sh -c 'echo spin=3 mtuu=1 >" CONFIG " || grep spin " CONFIG "'", 0, "^spin = 50$",
	  "no key is called 'mtuu'; did you mean 'mtu'" },
	{ "a bad write by stdio is explained",
	  RUN "bash -c 'echo spin=fast >" CONFIG "; cat " CONFIG " >/dev/null'", 0, NULL, "spin.*fast" },
	{ "a bad value", FABRIC "verbatim rds config send-buffer=1", 2, NULL, "send-buffer.* 4608 to " },
	{ "no value", FABRIC "verbatim rds config spin", 2, NULL, "spin needs a value, as in spin=50" },
	{ "info cannot be written", RUN "sh -c 'echo >/proc/driver/rds/info'", 2, NULL, "Permission denied" },
	{ "a configured node waits for its users",
	  FABRIC "verbatim rds config --json spin=1", 0, "\"node-idle\": 600000" },

	{ "options that would not reach the node are pointed out",
	  FABRIC "verbatim run --pcap file -- " PYTHON(""), 0, NULL, "do not reach RDS traffic.*--fabric private" },
	{ "a private fabric's options reach its node",
	  "verbatim run --fabric private --seed 5 -- sh -c "
	  "'tr \\\\0 \\\\n </proc/$(verbatim rds info | sed -n \"s/^pid = //p\")/environ'", 0, "^VERBATIM_SEED=5$" },
	{ "a shared fabric's options do not",
	  FABRIC "verbatim run --seed 5 -- sh -c "
	  "'tr \\\\0 \\\\n </proc/$(verbatim rds info | sed -n \"s/^pid = //p\")/environ | grep -v FABRIC'", 1 },
	{ "another host without --net",
	  RUN PYTHON("s.bind((\"127.0.0.1\", 0)); s.sendto(b\"\", (\"192.0.2.99\", 9))"), 1, NULL,
	  "ENETUNREACH: 192.0.2.99 is not an address of this host, and the program runs without --net" },
	{ "a missing node", "rm lib/verbatim-node; verbatim rds info --fabric rds-$$", 1, NULL, "cannot run .*verbatim-node" },
	{ "settings that need --net do not keep the node from starting",
	  ON_HOSTS("on h1 verbatim run --fabric private --net eth0 --set local-link=off -- "
		   PYTHON("s.bind((\"192.0.2.1\", 5))")) },
	{ "a node that is short of descriptors says so, and goes on",
	  FABRIC "(ulimit -n 120; verbatim rds config spin=1); verbatim run -- "
	  PYTHON("all = [socket(AF_RDS, SOCK_SEQPACKET) for i in range(30)]"), 1, NULL,
	  "ENFILE: the RDS node has as many sockets as its descriptors allow" },
	{ "many programs start one node",
	  FABRIC "for i in 1 2 3 4 5 6 7 8; do verbatim rds info & done | grep ^pid | uniq -c", 0, "^ +8 pid" },

	{ "the foreground node replaces an idle one, and not another",
	  "export VERBATIM_FABRIC=rds-$$; verbatim rds stats >/dev/null; " FOREGROUND("verbatim rds node")
	  "verbatim rds info | grep -qx \"pid = $node\" && verbatim rds node; kill $node; wait $node",
	  0, NULL, "already has a node, pid [0-9]+, which runs in the foreground" },
	{ "a node can start while the last one says goodbye",
	  ON_HOSTS(FOREGROUND("on h1 verbatim rds node --net eth0")
		   "on h1 verbatim run --net eth0 -- "
		   PYTHON("s.bind((\"192.0.2.1\", 5)); s.sendto(b\"x\", (\"192.0.2.99\", 9))") "\n"
		   "kill $node; on h1 verbatim rds node --net eth0 2>next & node=$!\n"
		   AWAIT("test -s next") "kill $node; wait; cat log next"),
	  0, "not delivered: the node has stopped\n.*is ready$" },
	{ "one private run after another gets the interface",
	  ON_HOSTS("for run in 1 2; do on h1 verbatim run --fabric private --net eth0 -- sh -c "
		   "'verbatim rds config spin=1; \"$@\"' - " PYTHON("s.bind((\"192.0.2.1\", 5))") " || exit; done") },
	{ "flush with no node", "verbatim rds flush --fabric rds-$$" },
	{ "flush waits, and tells of a loss",
	  ON_HOSTS(FABRIC "on h1 verbatim run --net eth0 -- "
		   PYTHON("import os; os.system(\"verbatim rds config orphan-timeout=1500 node-idle=500\");"
			  "s.bind((\"192.0.2.1\", 5)); s.sendto(b\"x\", (\"192.0.2.99\", 9))") "\n"
		   "on h1 verbatim rds flush"),
	  1, NULL, "lost 1 message.*from port 5 to 192.0.2.99 port 9" },
	{ "the foreground node answers pings, and a socket without --net hears nothing",
	  ON_HOSTS(FABRIC FOREGROUND("on h2 verbatim rds node --net eth0 --pcap wire.pcap")
		   "mkfifo go\n"
		   "on h2 verbatim run -- " PYTHON("s.bind((\"192.0.2.2\", 9)); open(\"go\").read()") " &\n"
		   "exec 3>go\n"
		   "on h1 verbatim run --net eth0 -- "
		   PYTHON("s.bind((\"192.0.2.1\", 5)); s.sendto(b\"x\", (\"192.0.2.2\", 9));"
			  "s.sendto(b\"\", (\"192.0.2.2\", 0)); print(s.recvfrom(1))") "\n"
		   "on h1 verbatim rds flush && on h2 verbatim rds stats | grep no_sock\n"
		   "exec 3>&-; kill $node; wait; test -s wire.pcap"),
	  0, "^\\(b'', \\('192.0.2.2', 0\\)\\)\nrecv_drop_no_sock = 1$" },

	{ "a private fabric's rules and capture act on its RDS traffic",
	  ON_HOSTS("cat >pinger <<PINGER\nenv -u VERBATIM_FAULT -u VERBATIM_PCAP on h2 verbatim rds node --net eth0 2>log & node=\\$!\n"
		   AWAIT("grep -qs ready log") "\n"
		   PYTHON("s.bind((\"192.0.2.1\", 5)); s.sendto(b\"\", (\"192.0.2.2\", 0)); s.recv(1)")
		   "\nkill \\$node; wait\nPINGER\n"
		   "on h1 verbatim run --fabric private --net eth0 --fault 'drop op=send nth=1' --pcap a.pcap -- sh pinger"
		   " && test $(wc -c <a.pcap) -gt 500") },

	/* qperf names a TCP port before it listens there, so its client may come too early. */
	{ "qperf",
	  "cat >script <<'END'\nqperf & server=$!\nfor test in rds_lat rds_bw; do\n"
	  "while qperf 127.0.0.1 -t 1 $test >out 2>&1; grep -q '^connect failed: Connection refused' out;"
	  " do :; done; cat out; done\nkill $server\nEND\n"
	  "\"$IN_NETWORK\" 0 verbatim run --fabric private -- sh script",
	  0, "^rds_lat:\n +latency += +[1-9].*\nrds_bw:\n +bw += +[1-9]" },
	/* clang-format on */
};

int main(void)
{
	setenv("MANUAL", MANUAL, true);
	setenv("IN_NETWORK", IN_NETWORK, true);
	return shell_cases_run(cases, ARRAY_SIZE(cases));
}
