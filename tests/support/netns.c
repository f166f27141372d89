#include "support/netns.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define COMMAND_SECONDS 30
#define OWN_NAMESPACE "/proc/thread-self/ns/net"

static bool write_file(const char *path, const char *format, unsigned number)
{
	FILE *file = fopen(path, "we");

	return file && fprintf(file, format, number) > 0 && fclose(file) == 0;
}

/* A network namespace comes with it, since there is no way back to the one outside. */
static bool become_root(void)
{
	uid_t user = geteuid();
	gid_t group = getegid();

	return !user || (unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
			 write_file("/proc/self/setgroups", "deny", 0) &&
			 write_file("/proc/self/uid_map", "0 %u 1", user) &&
			 write_file("/proc/self/gid_map", "0 %u 1", group) &&
			 netns_run(&(struct netns){ 0 }, "ip link set lo up"));
}

static bool create(struct netns *host)
{
	int home = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
	bool is_made = unshare(CLONE_NEWNET) == 0;

	if (is_made) {
		host->fd = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
		is_made = setns(home, CLONE_NEWNET) == 0 && host->fd >= 0;
		snprintf(host->path, sizeof(host->path), "/proc/%d/fd/%d", getpid(), host->fd);
		snprintf(host->prefix, sizeof(host->prefix),
			 "nsenter --net=%s unshare --mount "
			 "sh -c 'mount -t sysfs sysfs /sys && exec \"$@\"' sh",
			 host->path);
	}
	close(home);
	return is_made;
}

static bool configure(const struct netns *host, int number, int mtu)
{
	return netns_run(host,
			 "ip link set lo up && ip link set " NETNS_INTERFACE " mtu %d up && "
			 "ip address add " NETNS_IPV4 "%d/24 dev " NETNS_INTERFACE " && "
			 "ip address add " NETNS_IPV6 "%d/64 dev " NETNS_INTERFACE " nodad",
			 mtu, number, number);
}

/* The kernel notices the carrier up to a second late, unless it is asked. */
static bool wait_for_carrier(const struct netns *host)
{
	return netns_run(host, "until ip link show " NETNS_INTERFACE " | grep -q \"state UP\"; "
			       "do sleep 0.05; done");
}

bool netns_open_pair(struct netns hosts[2], int mtu)
{
	if (!become_root() || !create(&hosts[0]) || !create(&hosts[1])) {
		perror("cannot make a network namespace");
		return false;
	}
	return netns_run(&hosts[0],
			 "ip link add " NETNS_INTERFACE " type veth peer name " NETNS_INTERFACE
			 " netns %s",
			 hosts[1].path) &&
	       configure(&hosts[0], 1, mtu) && configure(&hosts[1], 2, mtu) &&
	       wait_for_carrier(&hosts[0]) && wait_for_carrier(&hosts[1]);
}

void netns_close_pair(struct netns hosts[2])
{
	close(hosts[0].fd);
	close(hosts[1].fd);
}

bool netns_enter(const struct netns *host)
{
	return setns(host->fd, CLONE_NEWNET) == 0;
}

bool netns_run(const struct netns *host, const char *format, ...)
{
	struct command command;
	va_list arguments;
	char line[1024];

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);

	int status = command_run(&command, COMMAND_SECONDS,
				 "PATH=$PATH:/usr/sbin:/sbin %s sh -c '%s'", host->prefix, line);

	if (status)
		command_report(&command);
	command_free(&command);
	return !status;
}

bool netns_filter(const struct netns *host, const char *rule)
{
	if (!*rule)
		return netns_run(host, "nft flush ruleset");
	return netns_run(host,
			 "nft \"flush ruleset; table inet wire { chain in { "
			 "type filter hook input priority 0; udp dport 4791 %s; }; }\"",
			 rule);
}
