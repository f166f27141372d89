/*
 * Network namespaces that stand for hosts. Their traffic can reach nothing else, and they go when
 * the process does. Without root they belong to a user namespace, in which the process is root.
 */
#pragma once

#include "support/command.h"

/* The interface of each host, and its addresses: NETNS_IPV4 "1" is the first host's. */
#define NETNS_INTERFACE "wire0"
#define NETNS_IPV4 "192.0.2."
#define NETNS_IPV6 "2001:db8::"

struct netns {
	int fd;
	char path[48];
	char prefix[192]; /* runs the command that follows it there, with a /sys to match */
};

/* Two hosts at the ends of a veth. False, with the reason shown, if that is not allowed. */
bool netns_open_pair(struct netns hosts[2], int mtu);
void netns_close_pair(struct netns hosts[2]);

/* Moves the calling thread there. */
bool netns_enter(const struct netns *host);
/* Runs a line of shell, without single quotes, there. False, showing its output, if it fails. */
bool netns_run(const struct netns *host, const char *format, ...) PRINTF_LIKE(2);
/* Applies an nftables rule to arriving RoCEv2 datagrams, in place of the last; "" is none. */
bool netns_filter(const struct netns *host, const char *rule);
