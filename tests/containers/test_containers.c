/* The recipes of docs/ci.md, in imitated containers on a bridge with Docker's MTU. */
#include "support/shell_case.h"

#include <stdlib.h>

#define ON_BRIDGE(script)                                                                       \
	"cat >script <<'END'\nPATH=$HERE:$PATH; set -e\n"                                       \
	"for host in h1 h2; do ip -netns $host link set eth0 mtu 1500; done\n" script "\nEND\n" \
	"\"$IN_NETWORK\" 2 sh script"
#define DOCKER(host) "on " host " contain verbatim run "
#define TCP_LISTENER(host) "until on " host " ss -Hltn | grep -q .; do sleep 0.02; done; "
#define CM_LISTENER(host) "until on " host " grep -q /cm.p /proc/net/unix; do sleep 0.02; done; "
#define WRITE "ib_write_bw -F -n 200 "
#define RPING "rping -V -C 5 -S 30000 "
#define BANDWIDTH "^ 65536 +200 +[0-9.]+ +[0-9.]*[1-9]"

/* A server, then its client, which must both succeed. */
#define PAIR(server, listener, client) server " >log & " listener client "; wait $!"

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "the restrictions hold",
	  ON_BRIDGE("on h1 contain sh -c 'echo $$; grep -E \"^(CapEff|Seccomp):\" /proc/self/status; ulimit -l;"
		    "! head -c 100k /dev/zero >/dev/shm/file && ! unshare -r true && ! test -w /proc/sys/net/ipv4/ip_forward'"),
	  0, "^1\nCapEff:.0+\nSeccomp:.2\n64$", "No space left.*\n.*not permitted" },
	{ "one container",
	  ON_BRIDGE(DOCKER("h1") "-- sh -ec '" PAIR(WRITE, "until ss -Hltn | grep -q .; do sleep 0.02; done; ", WRITE "127.0.0.1") "'"),
	  0, BANDWIDTH },
	{ "one container: a rule, with the command as pid 1",
	  ON_BRIDGE(DOCKER("h1") "--fault 'drop op=ack nth=3' -- sh -ec '"
		    PAIR(RPING "-s", "until grep -q /cm.p /proc/net/unix; do sleep 0.02; done; ", RPING "-c -a 127.0.0.1") "' 2>&1"),
	  0, "^verbatim: rule 1 .* fired" },
	{ "one container: RDS",
	  ON_BRIDGE(DOCKER("h1") "-- sh -ec '\"$RDS_EXAMPLE\" && verbatim rds flush && echo delivered'"),
	  0, "^delivered$" },
	{ "two on a network",
	  ON_BRIDGE(PAIR(DOCKER("h2") "--net eth0 -- " WRITE, TCP_LISTENER("h2"), DOCKER("h1") "--net eth0 -- " WRITE "192.0.2.2")),
	  0, BANDWIDTH },
	{ "two on a network: rdma_cm, with every byte checked",
	  ON_BRIDGE(PAIR(DOCKER("h2") "--net eth0 -- " RPING "-s -a 192.0.2.2", CM_LISTENER("h2"),
			 DOCKER("h1") "--net eth0 -- " RPING "-c -v -a 192.0.2.2")) " >out && grep -c '^ping data' out", 0, "^5$", "^" },
	{ "two in one network namespace",
	  ON_BRIDGE(PAIR(DOCKER("h1") "-- " WRITE, TCP_LISTENER("h1"), DOCKER("h1") "-- " WRITE "127.0.0.1")),
	  0, BANDWIDTH },
	{ "two in one network namespace: rdma_cm, with every byte checked",
	  ON_BRIDGE(PAIR(DOCKER("h1") "-- " RPING "-s", CM_LISTENER("h1"),
			 DOCKER("h1") "-- " RPING "-c -v -a 127.0.0.1")) " >out && grep -c '^ping data' out", 0, "^5$", "^" },

	{ "a test that a container cannot run is named as skipped",
	  "{ echo \"add_test(whole [[$HERE/../support/with-namespaces]] false)\";"
	  "  echo 'set_tests_properties(whole PROPERTIES SKIP_RETURN_CODE 77)';"
	  "  echo \"add_test(suite [[$SELF]] inner)\"; } >CTestTestfile.cmake;"
	  "\"$FILTER\" ctest >log 2>&1 && \"$HERE/../../scripts/list-skips\" .", 0,
	  "^Skipped.*\n  whole: this user may not create namespaces .*\n"
	  "  suite, \"the restrictions hold\": this user may not create namespaces " },
	/* clang-format on */
};

int main(int argc, char **argv)
{
	setenv("SELF", SELF, true);
	setenv("FILTER", FILTER, true);
	setenv("RDS_EXAMPLE", RDS_EXAMPLE, true);
	setenv("HERE", HERE, true);
	setenv("IN_NETWORK", HERE "/../net/in-network", true);
	/* The last case runs the first. */
	return shell_cases_run(cases, argc > 1 ? 1 : ARRAY_SIZE(cases));
}
