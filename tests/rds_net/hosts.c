#include "rds_net/hosts.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHILDREN_MAX 256
#define RDS_COMMAND "on h%u " VERBATIM_COMMAND " rds "

static struct command nodes[HOSTS_MAX + 1];
static pid_t children[CHILDREN_MAX];

const char *shell(const char *format, ...)
{
	static struct command command;
	va_list arguments;
	char line[1024];

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (command.line)
		command_free(&command);
	if (command_run(&command, PATIENCE_SECONDS, PLAIN "%s", line))
		command_report(&command);
	assert_int_equal(command.status, 0);
	return command.out;
}

void node_start(unsigned host, const char *options)
{
	command_start(&nodes[host], PLAIN "exec " RDS_COMMAND "node %s", host, options);
	assert_true(command_wait_for_text(&nodes[host], "is ready", PATIENCE_SECONDS));
}

pid_t node_pid(unsigned host)
{
	return nodes[host].pid;
}

void node_kill(unsigned host)
{
	if (command_finish(&nodes[host], 0) != COMMAND_TIMED_OUT)
		command_report(&nodes[host]);
	command_free(&nodes[host]);
	nodes[host].pid = 0;
}

bool node_has_said(unsigned host, const char *text)
{
	return command_wait_for_text(&nodes[host], text, 0);
}

void node_configure(unsigned host, const char *assignments)
{
	shell(RDS_COMMAND "config %s", host, assignments);
}

static const char *report(unsigned host, const char *kind)
{
	return shell(RDS_COMMAND "%s --json | tr -d ' \"\\n'", host, kind);
}

uint64_t node_counter(unsigned host, const char *name)
{
	char label[64];
	int length = snprintf(label, sizeof(label), ",%s:", name);
	const char *found = strstr(report(host, "stats"), label);

	assert_non_null(found);
	return strtoull(found + length, NULL, 10);
}

unsigned node_info_count(unsigned host, const char *text)
{
	unsigned count = 0;

	for (const char *at = report(host, "info"); (at = strstr(at, text)); at++)
		count++;
	return count;
}

static const char *const switch_ports[] = { "to", "also" };

/* The kernel takes up to a second to notice a carrier, unless it is asked. */
void set_link(unsigned host, unsigned network, bool is_up)
{
	shell("ip -netns h%u link set eth%u %s", host, network, is_up ? "up" : "down");
	if (is_up)
		await(strstr(
			shell("ip -netns h%u link show eth%u >&2; ip -netns switch link show %s%u",
			      host, network, switch_ports[network], host),
			"state UP"));
}

void set_silent(unsigned host, unsigned network, bool is_silent)
{
	static const char *const masters[] = { "master switch", "master second" };

	shell("ip -netns switch link set %s%u %s", switch_ports[network], host,
	      is_silent ? "nomaster" : masters[network]);
}

static pid_t *place_of(pid_t child)
{
	pid_t *place = children;

	while (*place != child)
		assert_true(++place < children + CHILDREN_MAX);
	return place;
}

pid_t child_start(unsigned host, void (*run)(unsigned host, void *argument), void *argument)
{
	pid_t *place = place_of(0);
	char path[32];

	*place = fork();
	assert_true(*place >= 0);
	if (*place)
		return *place;
	memset(children, 0, sizeof(children));
	setenv("CMOCKA_TEST_ABORT", "1", true);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	snprintf(path, sizeof(path), "/run/netns/h%u", host);
	assert_return_code(setns(open(path, O_RDONLY | O_CLOEXEC), CLONE_NEWNET), errno);
	run(host, argument);
	_exit(EXIT_SUCCESS);
}

/* False while it runs. It stays to be reaped. */
static bool has_ended_well(pid_t child)
{
	siginfo_t info = { 0 };

	waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT);
	assert_int_equal(info.si_status, 0);
	return info.si_pid;
}

void child_kill(pid_t child)
{
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	*place_of(child) = 0;
}

void child_join(pid_t child)
{
	await(has_ended_well(child));
	child_kill(child);
}

int hosts_clear(void **state)
{
	for (size_t i = 0; i < CHILDREN_MAX; i++) {
		if (children[i])
			child_kill(children[i]);
	}
	for (unsigned host = 1; host <= HOSTS_MAX; host++) {
		if (nodes[host].pid) {
			kill(nodes[host].pid, SIGTERM);
			if (command_finish(&nodes[host], PATIENCE_SECONDS))
				command_report(&nodes[host]);
			assert_int_equal(nodes[host].status, 0);
			command_free(&nodes[host]);
			nodes[host].pid = 0;
		}
	}
	return 0;
}

void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}

uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

void bide(uint64_t deadline, const char *awaited)
{
	for (size_t i = 0; i < CHILDREN_MAX; i++) {
		if (children[i])
			has_ended_well(children[i]);
	}
	if (now() > deadline)
		fail_msg("waited in vain for %s", awaited);
	usleep(2000);
}

union name name_of(int family, unsigned host, uint16_t port)
{
	union name name = { .ipv6 = { family, htons(port) } };
	char text[32];

	snprintf(text, sizeof(text), family == AF_INET ? "192.0.2.%u" : "2001:db8::%u", host);
	inet_pton(family, text,
		  family == AF_INET ? (void *)&name.ipv4.sin_addr : (void *)&name.ipv6.sin6_addr);
	return name;
}

static socklen_t size_of(union name name)
{
	return name.any.sa_family == AF_INET ? sizeof(name.ipv4) : sizeof(name.ipv6);
}

int socket_at(union name name)
{
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);

	assert_return_code(fd, errno);
	assert_return_code(bind(fd, &name.any, size_of(name)), errno);
	return fd;
}

void send_to(int fd, union name name, const void *bytes, size_t size)
{
	assert_return_code(sendto(fd, bytes, size, 0, &name.any, size_of(name)), errno);
}
