/*
 * For tests that run on h1 of in-network and two-networks, under `verbatim run` with both
 * interfaces. Their sockets are in children, each of which moves to a host. Hosts count from 1.
 */
#pragma once

#include "support/command.h"

#include <linux/rds.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>

#include <cmocka.h>

#define HOSTS_MAX 4
#define PATIENCE_SECONDS 60
#define BOTH_NETS "--net eth0 --net eth1"
/* Opens a shell line that is to have none of the test's own options. */
#define PLAIN "unset LD_PRELOAD VERBATIM_NET; "

/* Runs a shell line, which must succeed. Its output is good until the next call. */
const char *shell(const char *format, ...) PRINTF_LIKE(1);

/* `verbatim rds node`. */
void node_start(unsigned host, const char *options);
pid_t node_pid(unsigned host);
void node_kill(unsigned host);
bool node_has_said(unsigned host, const char *text);
void node_configure(unsigned host, const char *assignments);
/* From `verbatim rds stats`. */
uint64_t node_counter(unsigned host, const char *name);
/* How often `verbatim rds info --json`, without its blanks and quotes, has @text. */
unsigned node_info_count(unsigned host, const char *text);

/* Takes the host's eth0 or eth1 down, or has its switch go silent; and undoes that. */
void set_link(unsigned host, unsigned network, bool is_up);
void set_silent(unsigned host, unsigned network, bool is_silent);

/* A failed assertion ends the child, and child_join() or await() then fails. */
pid_t child_start(unsigned host, void (*run)(unsigned host, void *argument), void *argument);
void child_join(pid_t child);
void child_kill(pid_t child);
/* A cmocka teardown: ends all children and nodes. */
int hosts_clear(void **state);

/* Zeroed, and shared with the children that are yet to start. */
void *shared_memory(size_t size);

uint64_t now(void);
/* Sleeps a little. Fails at @deadline, or if a child has failed. */
void bide(uint64_t deadline, const char *awaited);

#define await(condition)                                                            \
	for (uint64_t deadline_ = now() + PATIENCE_SECONDS * SECOND; !(condition);) \
	bide(deadline_, #condition)

/* The rest is for children. Addresses are those of eth0. */

union name {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

union name name_of(int family, unsigned host, uint16_t port);
int socket_at(union name name);
void send_to(int fd, union name name, const void *bytes, size_t size);
