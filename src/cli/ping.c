/* `verbatim ping`: whether RoCEv2 gets through to a host, and if not, why. */
#include "cli/cli.h"
#include "cli/probe.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Together longer than the three seconds after which Linux gives up on a neighbour. */
#define FIRST_ATTEMPTS 7
#define SIZE_ATTEMPTS 3
#define SMALLEST_MTU 256

struct endpoint_text {
	char text[INET6_ADDRSTRLEN + sizeof(" port 65535")];
};

static struct endpoint_text text_of(const union ibv_gid *address, uint16_t port)
{
	struct endpoint_text result;

	snprintf(result.text, sizeof(result.text), "%s", gid_text(address).text);
	if (port)
		snprintf(strchr(result.text, '\0'), sizeof(" port 65535"), " port %u", port);
	return result;
}

/* Prints the verdict and evaluates to the exit status. */
#define verdict(works, format, ...) \
	(printf(format "\n", ##__VA_ARGS__), (works) ? EXIT_SUCCESS : EXIT_FAILURE)

static int judge_silence(const struct probe *probe)
{
	int error = probe_ask_manager(probe);

	if (!error)
		return verdict(true,
			       "Working path: the host's connection manager answers. It is not "
			       "verbatim, so large packets were not tried.");
	if (error != ETIMEDOUT)
		printf("Could not ask for a NIC or Soft-RoCE, which answer to our own port %d: "
		       "%s.\n",
		       ROCE_UDP_PORT, strerror(error));
	return verdict(false,
		       "No answer: a firewall drops UDP port %d, the host is down, or its "
		       "programs are stopped. Behind NAT, a NIC or Soft-RoCE is silent too.",
		       ROCE_UDP_PORT);
}

static int judge_error(const struct probe *probe, int error)
{
	if (error == ETIMEDOUT)
		return judge_silence(probe);
	if (error == ECONNREFUSED)
		return verdict(false,
			       "Closed port: the host answers, but nothing there has UDP port %d "
			       "open. Start a program with `verbatim run --net IFACE`.",
			       ROCE_UDP_PORT);
	return verdict(false, "Unreachable: %s.", strerror(error));
}

static int judge_translation(const struct probe *probe, const struct echo *echo)
{
	printf("NAT: we sent from %s to %s,\n",
	       text_of(&probe->flow.source, probe->flow.source_port).text,
	       text_of(&probe->flow.destination, 0).text);
	return verdict(false,
		       "and it arrived from %s to %s.\n"
		       "The ICRC covers these, so every RoCE packet would be dropped. Use a routed "
		       "network, or a tunnel.",
		       text_of(&echo->source, be16toh(echo->source_port)).text,
		       text_of(&echo->destination, 0).text);
}

static int judge_mtu(struct probe *probe, unsigned theirs)
{
	unsigned ours = probe_port_mtu(probe), passes = MIN(ours, theirs);
	struct echo echo;

	while (passes >= SMALLEST_MTU && probe_echo(probe, passes, SIZE_ATTEMPTS, &echo))
		passes /= 2;
	if (passes < SMALLEST_MTU)
		return verdict(false,
			       "MTU problem: small packets get through, but not even those of "
			       "a path MTU of %d.",
			       SMALLEST_MTU);
	if (passes < MIN(ours, theirs))
		return verdict(false,
			       "MTU problem: both ports allow a path MTU of %u, but the network "
			       "carries only %u. Lower the MTU of both interfaces to below %u.",
			       MIN(ours, theirs), passes, 2 * passes + ROCE_OVERHEAD);
	if (ours != theirs)
		return verdict(false,
			       "MTU problem: our port has a path MTU of %u, and the host's has "
			       "%u. Give both interfaces the same MTU.",
			       ours, theirs);
	return verdict(true, "Working path: RoCEv2 gets through, with a path MTU of %u.", passes);
}

static int judge(struct probe *probe)
{
	const struct icrc_flow *flow = &probe->flow;
	struct echo echo;
	int error;

	printf("From %s to %s\n", text_of(&flow->source, 0).text,
	       text_of(&flow->destination, ROCE_UDP_PORT).text);
	fflush(stdout);
	error = probe_echo(probe, 0, FIRST_ATTEMPTS, &echo);
	if (error)
		return judge_error(probe, error);
	printf("Answered by verbatim in %.3f ms\n", (double)probe->round_trip / MILLISECOND);
	if (!gid_equal(&echo.source, &flow->source) ||
	    be16toh(echo.source_port) != flow->source_port ||
	    !gid_equal(&echo.destination, &flow->destination))
		return judge_translation(probe, &echo);
	return judge_mtu(probe, MIN(be16toh(echo.path_mtu), PACKET_MAX_PAYLOAD));
}

int command_ping(char **arguments)
{
	struct addrinfo *found;
	struct probe probe;
	char service[8];
	int error;

	if (*arguments && is_help(*arguments))
		return command_help();
	if (!*arguments || arguments[1] || **arguments == '-')
		return fail(EXIT_USAGE, "ping takes one host: verbatim ping HOST");
	snprintf(service, sizeof(service), "%d", ROCE_UDP_PORT);
	error = getaddrinfo(*arguments, service, &(struct addrinfo){ .ai_socktype = SOCK_DGRAM },
			    &found);
	if (error)
		return fail(EXIT_USAGE, "cannot find the host '%s': %s", *arguments,
			    gai_strerror(error));
	error = probe_open(&probe, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return error ? verdict(false, "Unreachable: %s.", strerror(error)) : judge(&probe);
}
