/*
 * RDS sockets for tests. "Here" and "there" are two loopback addresses; with RDS_TEST_HOSTS set,
 * they are h1 and h2 of tests/net/in-network, and the test runs on h1.
 */
#pragma once

#include "verbs/suite.h"

#include <errno.h>
#include <linux/rds.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define OFFLOAD 0x26

enum place {
	HERE,
	THERE,
	SILENT, /* an address on the hosts' link that nobody has */
};

struct end {
	int fd;
	struct sockaddr_in name;
};

#define NAME_OF(end) (const struct sockaddr *)&(end).name, sizeof((end).name)

#define RDS_TEST(test) cmocka_unit_test_teardown(test, rds_close_all)
int rds_close_all(void **state);

bool between_hosts(void);
struct sockaddr_in name_at(enum place place, uint16_t port);
struct sockaddr_in name_of(const char *address, uint16_t port);

/* @family is AF_RDS or OFFLOAD. The second is bound to a free port. */
int open_socket(int family, enum place place);
struct end open_end(int family, enum place place);

ssize_t send_to(struct end from, struct end to, const void *data, size_t length, int flags);
void send_text(struct end from, struct end to, const char *text);
void expect_text(int fd, const char *text);

void set_int(int fd, int level, int option, int value);
int get_int(int fd, int level, int option);
void set_timeout(int fd, int option, int milliseconds);
/* Of POLLIN, POLLOUT and the errors. */
int events_of(int fd);
void await_events(int fd, int events);

/* The messages that the socket has not read. */
unsigned unread_at(struct end end);
/* Sends 1000 bytes at a time until @to, whose SO_RCVBUF is 4096, is stalled as seen from here. */
void stall(struct end from, struct end to);
bool is_stalled(struct end end);
unsigned drain(int fd);

/* A file of /proc/driver/rds, good until the next call, and a number that stands alone in one. */
const char *proc_text(const char *file);
uint64_t proc_number(const char *file, const char *name);
void configure(const char *text);

/* Gives @message one control message, which is put in @room. */
void attach_control(struct msghdr *message, void *room, int level, int type, const void *data,
		    size_t size);
/* The data of a received control message, or NULL. */
void *control_of(struct msghdr *message, int level, int type);

/* fork(), for a child that dies with the test, and in which a failed assertion is fatal. */
pid_t start_child(void);
void expect_exit(pid_t child);
void kill_child(pid_t child);
/* Until it sleeps in a system call. */
void await_sleep(pid_t task);

uint64_t clock_ms(void);

#define assert_fails(call, error)               \
	do {                                    \
		errno = 0;                      \
		assert_int_equal((call), -1);   \
		assert_int_equal(errno, error); \
	} while (0)

#define EVENTUALLY(condition)                                                     \
	for (uint64_t give_up_ = clock_ms() + 20000; !(condition); usleep(500)) { \
		if (clock_ms() > give_up_)                                        \
			fail_msg("never: %s", #condition);                        \
	}
