/* What users are told about a network. Each case is a shell script in a network of its own. */
#include "support/command.h"
#include "support/sandbox.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define SECONDS 30

/*
 * net HOST ARGUMENT...: verbatim run there. await TEXT FILE: until the file has the text.
 * idle HOST [PREFIX]: starts a program that only has the device open; its pid is $idler.
 * listening HOST: until something listens there with rdma_cm.
 */
#define FUNCTIONS                                                                       \
	"net() { host=$1; shift; on $host verbatim run --net eth0 \"$@\"; }\n"          \
	"await() { until grep -qs \"$1\" $2; do sleep 0.02; done; }\n"                  \
	"idle() { on $1 $2 verbatim run --net eth0 ibv_asyncwatch >$1.idle & idler=$!;" \
	"  await 'event FD' $1.idle; }\n"                                               \
	"listening() { until on $1 grep -q /cm.p /proc/net/unix; do sleep 0.02; done; }\n"

#define NFT(host, type, hook, rule)                                                        \
	"on " host " nft 'add table inet t; add chain inet t c { type " type " hook " hook \
	" priority 0; }; add rule inet t c " rule "'; "
#define PING "on h1 verbatim ping 192.0.2.2"
#define CONNECT "net h1 rping -c -C 1 -a 192.0.2.2"
/* The client is stopped first, so that the server is left with nothing in flight. */
#define KILL_CLIENT                                                                            \
	"net h2 rping -s -a 192.0.2.2 2>server & listening h2; "                               \
	"on h1 verbatim run --net eth0 rping -c -v -a 192.0.2.2 >client & await ping client; " \
	"kill -STOP $!; sleep 0.2; kill -KILL $!; await DISCONNECT server; cat server"
#define ANY_FAILURE (-2)

static const struct scenario {
	const char *name, *script;
	int status;
	const char *output; /* an extended regular expression */
	bool needs_second_user;
} scenarios[] = {
	/* clang-format off */
	{ "ping: a working path", "idle h2; " PING, 0, "^Working path: .* MTU of 4096" },
	{ "ping: IPv6", "idle h2; on h1 verbatim ping 2001:db8::2", 0, "^Working path: .* MTU of 4096" },
	{ "ping: a closed port", PING, 1, "^Closed port: " },
	{ "ping: a narrow switch", "ip link set to2 mtu 1500; idle h2; " PING, 1,
	  "^MTU problem: .* allow a path MTU of 4096, .* carries only 1024" },
	{ "ping: unequal interfaces", "on h1 ip link set eth0 mtu 1500; idle h2; " PING, 1,
	  "^MTU problem: our port has a path MTU of 1024, and the host's has 4096" },
	{ "ping: source NAT",
	  "on h1 ip address add 192.0.2.77/24 dev eth0; " NFT("h1", "nat", "postrouting", "snat ip to 192.0.2.77")
	  "idle h2; " PING, 1, "^NAT: we sent from 192.0.2.1 .*\nand it arrived from 192.0.2.77 " },
	{ "ping: destination NAT",
	  NFT("h1", "nat", "output", "dnat ip to 192.0.2.2") "idle h2; on h1 verbatim ping 192.0.2.9", 1,
	  "^NAT: .* to 192.0.2.9,\nand it arrived .* to 192.0.2.2\\.$" },
	{ "ping: a NIC that knows no echo",
	  NFT("h2", "filter", "input", "udp dport 4791 @th,64,8 0xfe drop") "idle h2; " PING, 0,
	  "^Working path: the host's connection manager answers" },
	{ "ping: a firewall", "impair partition; idle h2; " PING, 1, "^No answer: a firewall" },
	{ "ping: no route", "on h1 verbatim ping 198.51.100.1", 1, "^Unreachable: Network is unreachable" },
	{ "ping: no host", "verbatim ping", 2, "ping takes one host" },

	{ "option: no such interface", "on h1 verbatim run --net eth1 true", 2,
	  "no interface 'eth1'; this host has: lo eth0$" },
	{ "option: auto", "on h1 ip route add default via 192.0.2.254; on h1 verbatim run --net auto -- ibv_devinfo -v", 0,
	  "GID\\[  0\\].*192\\.0\\.2\\.1, " },
	{ "option: auto by IPv6", "on h1 ip route add default via 2001:db8::2; on h1 verbatim run --net auto -- ibv_devinfo -v", 0,
	  "GID\\[  0\\].*192\\.0\\.2\\.1, " },
	{ "option: auto without a route", "on h1 verbatim run --net auto true", 2, "no default route" },
	{ "option: a device each", "net h1 --net lo --net eth0 ibv_devinfo -v", 0,
	  "verbatim0(.*\n)*.*192\\.0\\.2\\.1(.*\n)*.*verbatim1(.*\n)*.*127\\.0\\.0\\.1" },
	{ "option: as on a ConnectX", "net h1 --set gid-layout=connectx ibv_devinfo -v", 0,
	  "GID\\[  3\\].*192\\.0\\.2\\.1, RoCE v2" },
	{ "option: not with InfiniBand", "net h1 --set link-layer=infiniband true", 2, "must be ethernet" },
	{ "option: needed without the local link", "verbatim run --set local-link=off true", 2, "needs --net" },
	{ "option: no socket without it",
	  "on h1 verbatim run ibv_asyncwatch >out & await FD out; on h1 ss -Hlnutw | wc -l", 0, "^0$" },
	{ "port: the kernel has it", "on h1 ip link add tunnel up type vxlan id 1 dstport 4791; net h1 ibv_devinfo",
	  ANY_FAILURE, "EADDRINUSE: UDP port 4791 on eth0 belongs to the kernel" },
	{ "port: another user has it", "idle h1 \"$UNPRIVILEGED\"; net h1 ibv_devinfo", ANY_FAILURE,
	  "EADDRINUSE: UDP port 4791 on eth0 belongs to user [1-9]", .needs_second_user = true },
	{ "port: another fabric has it", "idle h1; net h1 --fabric other ibv_devinfo", ANY_FAILURE,
	  "EADDRINUSE: UDP port 4791 on eth0 is in use by the fabric 'default'" },

	{ "cm: no program", CONNECT, ANY_FAILURE, "REJECTED, status 8: UDP port 4791 is closed" },
	{ "cm: no listener", "idle h2; " CONNECT, ANY_FAILURE, "REJECTED, status 8: nothing on that host listens" },
	{ "cm: a listener on loopback", "net h2 rping -s -a 127.0.0.1 & listening h2; " CONNECT, ANY_FAILURE,
	  "REJECTED, status 8: nothing on that host listens" },
	{ "cm: a listener without --net", "idle h2; on h2 verbatim run rping -s -a 0.0.0.0 & listening h2; " CONNECT,
	  ANY_FAILURE, "REJECTED, status 8: nothing on that host listens" },
	{ "cm: a listener on another interface",
	  "idle h2; on h2 verbatim run --net lo rping -s -a 0.0.0.0 & listening h2; " CONNECT,
	  ANY_FAILURE, "REJECTED, status 8: nothing on that host listens" },
	{ "cm: no route", "net h1 rping -c -a 198.51.100.1", ANY_FAILURE, "ADDR_ERROR: cannot find a route" },
	{ "cm: a route by another interface", "on h1 verbatim run --net lo rping -c -a 192.0.2.2", ANY_FAILURE,
	  "ADDR_ERROR: the route is from 192.0.2.1, on an interface that --net does not name" },
	{ "cm: no such host", "on h1 ip ntable change name arp_cache dev eth0 retrans 50; net h1 rping -c -a 192.0.2.9",
	  ANY_FAILURE, "UNREACHABLE, .* cannot reach that host" },
	{ "cm: a smaller MTU", "on h2 ip link set eth0 mtu 1500; net h2 rping -s -a 0.0.0.0 & listening h2; " CONNECT,
	  ANY_FAILURE, "REJECTED, status 26: .* smaller MTU" },
	{ "cm: past a stopped process", "idle h2; net h2 rping -s -a 0.0.0.0 & listening h2; kill -STOP $idler; " CONNECT " -v",
	  0, "^ping data" },
	{ "cm: by the wire on one host",
	  "export VERBATIM_SET=local-link=off; " NFT("h2", "filter", "input", "udp dport 4791 udp length > 3000 counter")
	  "net h2 rping -s -S 4000 -a 127.0.0.1 & listening h2; net h2 rping -c -V -S 4000 -C 1 -a 127.0.0.1 && on h2 nft list ruleset",
	  0, "counter packets [1-9]" },
	{ "cm: link-local addresses",
	  "for n in 1 2; do on h$n ip address add fe80::$n/64 dev eth0 nodad; done; "
	  "net h2 rping -s -a :: & listening h2; net h1 rping -c -V -v -C 1 -a fe80::2%eth0", 0, "^ping data" },
	{ "cm: through a router",
	  "echo 1 >/proc/sys/net/ipv4/ip_forward; ip address add 198.51.100.254/24 dev switch; on h2 ip -4 address flush eth0; "
	  "on h2 ip address add 198.51.100.2/24 dev eth0; on h2 ip route add default via 198.51.100.254; "
	  "on h1 ip route add default via 192.0.2.254 mtu 1500; "
	  "net h2 rping -s -S 9000 -a 0.0.0.0 & listening h2; net h1 rping -c -V -v -C 1 -S 9000 -a 198.51.100.2", 0, "^ping data" },
	{ "cm: multicast",
	  "net h2 mckey -m 239.1.2.3 -b 192.0.2.2 >member & net h1 mckey -s -m 239.1.2.3 -b 192.0.2.1 && wait $! && cat member",
	  0, "^receiving data transfers(.*\n)*return status 0" },
	{ "cm: datagrams", "net h2 udaddy & listening h2; net h1 udaddy -s 192.0.2.2", 0, "^return status 0" },
	{ "cm: the last process is killed", KILL_CLIENT, 0, "DISCONNECT" },
	{ "cm: one process of two is killed", "idle h1; " KILL_CLIENT, 0, "DISCONNECT" },
	/* clang-format on */
};

static void play(void **state)
{
	const struct scenario *scenario = *state;
	struct command command;
	bool passes;

	if (scenario->needs_second_user && command_run(&command, SECONDS, "$UNPRIVILEGED true")) {
		print_message("SKIPPED: this needs root, to run a process as another user.\n");
		skip();
	}
	setenv("SCRIPT", scenario->script, true);
	setenv("FUNCTIONS", FUNCTIONS, true);
	command_run(&command, SECONDS, "exec '" IN_NETWORK "' 2 sh -c \"$FUNCTIONS$SCRIPT\" 2>&1");
	passes = text_matches(command.out, scenario->output) &&
		 (scenario->status == ANY_FAILURE ? command.status > 0 :
						    command.status == scenario->status);
	if (!passes)
		command_report(&command);
	command_free(&command);
	assert_true(passes);
}

int main(int argc, char **argv)
{
	struct CMUnitTest tests[ARRAY_SIZE(scenarios)];

	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++)
		tests[i] = (struct CMUnitTest){ scenarios[i].name, play, sandbox_enter,
						sandbox_leave, (void *)&scenarios[i] };
	cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
