/* `verbatim stat`, and `verbatim top` on a pseudo-terminal of tmux. */
#include "trace/stories.h"

#define OURS "--fabric f$$"
#define STAT "verbatim stat " OURS " "
#define ASK(filter) STAT "--json | jq -rc '" filter "'"
#define UNTIL_TRUE(filter) UNTIL("[ \"$(" ASK(filter) ")\" = true ]")
#define CLIENT ".processes[] | select(.name == \"client\")"
#define SERVER ".processes[] | select(.name == \"server\")"

#define TMUX "tmux -f /dev/null -S tmux "
/* The server stays in the case's process group, and ends with it. */
#define TOP(size)                                                                               \
	"SHELL=/bin/sh " TMUX "-D 2>/dev/null &" UNTIL(TMUX "-N start-server 2>/dev/null") TMUX \
		"new -d " size " \"verbatim top " OURS " --interval 50ms; echo \\$? >status\";"
#define SEE(pattern) UNTIL(TMUX "capture-pane -p | grep -Eq '" pattern "'")
#define PRESS(key) TMUX "send-keys " key ";"
#define QUIT PRESS("q") UNTIL("[ -s status ]") "cat status"

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "nobody", STAT "&&" ASK(".processes"), 0, "^No program has a verbatim device or an RDS socket open.\n\\[\\]$" },
	{ "queues, peers and waits", START(OURS, "stuck") UNTIL(STAT "| tee shown | grep -q receiver") "cat shown", 0,
	  "^ *[0-9]+  client +verbatim0 +1 .* f[0-9]+\n(.*\n)*"
	  " *[0-9]+ +0x[0-9a-f]+  RC +RTS +0x[0-9a-f]+ in [0-9]+  3/64  5/64  0/[0-9]+ +0 +0  receiver +0 +[1-9]" },
	{ "the two ends name each other", START(OURS, "stuck")
	  ASK(".processes | map([.pid, .qps[0].qpn]) == (reverse | map(.qps[0].peer | [.pid, .qpn]))"), 0, "^true$" },
	{ "rates", START(OURS, "endless") UNTIL_TRUE(CLIENT " | .qps[0].sent_per_second as $rate | $rate > 10 and"
	  " (.devices[0].sent_bytes_per_second / $rate | . > 900 and . < 1100)")
	  UNTIL_TRUE(SERVER " | .qps[0].received_per_second > 10")
	  STAT "--json --interval 0 | jq '.processes[0].qps[0].sent_per_second'", 0, "^null$" },
	{ "retries", START(OURS " --fault 'drop op=send nth=2'", "endless")
	  UNTIL_TRUE(CLIENT " | .qps[0].retries == 1 and .devices[0].retries == 1") },
	{ "a stall", START(OURS " --fault 'page-stall op=recv for=60s'", "endless")
	  UNTIL_TRUE(SERVER " | .qps[0] | .stalls == 1 and .waits_for == \"page\"") },
	{ "a QP that has failed", START(OURS, "stuck") "verbatim inject --all " OURS " qp-error >said;"
	  ASK(CLIENT " | .qps[0] | [.state, .errors, .send_cq.used]"), 0, "^\\[\"ERR\",1,8\\]$" },
	{ "--pid finds descendants, on any fabric", START("--fabric private", "crowd 1") START("--fabric private", "stuck")
	  "verbatim stat --json --pid $! | jq -c '.processes | map(.name) | sort'", 0, "^\\[\"client\",\"server\"\\]$" },
	{ "65,536 QPs", START(OURS, "crowd 65536") STAT "--interval 0 | awk '$3 == \"RC\" && !seen[$2]++' | wc -l", 0, "^65536$" },
	{ "a stopped program", START(OURS, "stuck") "kill -STOP $!;" UNTIL("grep -q 'State:.T' /proc/$!/status")
	  STAT "| grep -c '(stopped)';" ASK(".processes | map(.state) | sort") "; kill -CONT $!;"
	  UNTIL_TRUE(CLIENT " | .state == \"running\""), 0, "^1\n\\[\"running\",\"stopped\"\\]$" },
	{ "one that is stopped out of sight", START(OURS, "crowd 1") "kill -STOP $!;" UNTIL("grep -q 'State:.T' /proc/$!/status")
	  "unshare -cpf " STAT "--interval 0", 0, "\\(no answer\\)" },
	{ "a dead one", START(OURS, "crowd 1") "kill -KILL $!; wait;" STAT, 0, "^No program" },
	{ "any name is text", "name=$(printf 'a\"\\033[2J\\377'); cp \"$STORY\" \"$name\"; STORY=./$name;" START(OURS, "crowd 1")
	  STAT ";" ASK(".processes[0].name | explode"), 0, "  a\"\\?\\[2J\\?  verbatim0(.*\n)*\\[97,34,27,91,50,74,63\\]$" },
	{ "RDS", START(OURS, "rds 4000") STAT "&&" ASK(".rds | [.state, .sockets[0].port, .counters.send_bytes, .sent_per_second]")
	  "&& verbatim stat --json " OURS " --pid $! | jq '.rds.sockets | length'", 0,
	  "^RDS-NODE.*\n *[0-9]+  running (.*\n)*.* 127.0.0.1 +4000  host +1 .*\n\\[\"running\",4000,5,0\\]\n1$" },
	{ "RDS on another fabric", "unshare -rn sh -c 'ip link set lo up; verbatim run --fabric far" TELL "rds 4000 |"
	  "{ read -r _; verbatim stat; verbatim stat --json | jq -r .other_rds_fabric; : >seen; }' &" UNTIL("[ -e seen ]"), 0,
	  "^Another fabric has an RDS node, which --fabric far shows.\nfar$" },
	{ "a stopped node", START(OURS, "rds 4000") "node=$(" ASK(".rds.pid") "); kill -STOP $node;" STAT "--interval 0; kill -CONT $node", 0,
	  "^RDS-NODE.*\n +-  no answer " },
	{ "a bad interval", "verbatim stat --interval soon", 2, NULL, "--interval must be from 0 to 3600 seconds, not 'soon'" },

	{ "top follows programs as they come, stop and go", TOP("-x 120 -y 24") SEE("No program") START(OURS, "stuck")
	  SEE("RTS .* 3/64 .* receiver") "kill -STOP $!;" SEE("\\(stopped\\)") "kill -KILL $!;" SEE("No program") QUIT, 0, "^0$" },
	{ "top scrolls, sorts, pauses and fits the window", START(OURS, "crowd 100") TOP("-x 80 -y 16")
	  SEE("QPs: 100 \\(1 to 10\\)") PRESS("NPage") SEE("11 to 20") PRESS("End") SEE("91 to 100") PRESS("s") SEE("by trouble")
	  PRESS("Right Right") SEE("DROP +ERR") PRESS("Space") SEE("PAUSED") TMUX "resize-window -x 9 -y 2;" SEE("^q quit")
	  TMUX "resize-window -x 100 -y 26;" SEE("81 to 100") QUIT, 0, "^0$" },
	{ "top shows any name as text, and RDS",
	  "name=$(printf 'a%%s\\033[2J\\nb'); cp \"$STORY\" \"$name\";" START(OURS, "rds 4000") "STORY=./$name;"
	  START(OURS, "crowd 1") TOP("-x 120 -y 24") SEE("  a%s\\?\\[2J\\?b +verbatim0") SEE("127.0.0.1 +4000 +host +1 ")
	  QUIT, 0, "^0$" },
	{ "top needs a terminal", "verbatim top", 2, NULL, "top is for a terminal" },
	/* clang-format on */
};

int main(void)
{
	return stories_run(cases, ARRAY_SIZE(cases));
}
