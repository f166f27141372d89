/* Runs a command on the first of two hosts. The second is the namespace at FAR_HOST_FD. */
#include "stranger.h"
#include "support/netns.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct netns hosts[2];

	if (!netns_open_pair(hosts, 4200)) {
		fputs("SKIPPED: this user may not create network namespaces.\n", stderr);
		return EXIT_SKIPPED;
	}
	/* The first cuts GSO sends into packets, as a real wire needs. */
	if (!netns_run(&hosts[0], "ip link set " NETNS_INTERFACE " gso_max_segs 1") ||
	    !netns_run(&hosts[1], "ip address add " BYSTANDER_IPV4 "/24 dev " NETNS_INTERFACE) ||
	    !netns_enter(&hosts[0]) || dup2(hosts[1].fd, FAR_HOST_FD) < 0)
		errx(EXIT_FAILURE, "cannot set the hosts up");
	execvp(argv[1], argv + 1);
	err(EXIT_FAILURE, "%s", argv[1]);
}
