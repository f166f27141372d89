/*
 * Workers on two hosts stream checked data to each other, over RC connections and RDS sockets,
 * while a director kills and stops them and their RDS nodes. The board tells a worker whom to talk
 * to and which failures have an excuse. That a connection is over it must hear from the device.
 */
#pragma once

#include "rds_net/hosts.h"
#include "verbs/fixture.h"

#include <poll.h>
#include <stdlib.h>

#define HOSTS 2
#define WORKERS 6
/* The first workers are only ever stopped, so whatever the dead leave behind piles up in them. */
#define ELDERS 3
/* A worker starts fewer lives than this before the director has seen to the last ones. */
#define OPEN_LIVES 4

enum stream {
	STREAM_VERBS,
	STREAM_RDS,
	STREAMS,
};

/* RDS messages from one life of a worker to each elder. */
struct account {
	_Atomic uint64_t sent[ELDERS], received[ELDERS];
};

struct worker {
	_Atomic uint32_t life;	      /* from 1 */
	_Atomic uint32_t doomed_life; /* set before it can die */
	_Atomic uint32_t reachable_life[STREAMS];
	_Atomic unsigned connections;
	/* The last beat at which it began something that has since reached each other worker. */
	_Atomic uint64_t beats[STREAMS][WORKERS];
	struct account accounts[OPEN_LIVES];

	/* A signal that it has the kernel send it, @delay after that stream next sets to work. */
	_Atomic int orders[STREAMS];
	_Atomic uint64_t delay;
};

struct board {
	uint32_t seed;
	uint64_t pause; /* between a stream's rounds */
	_Atomic uint64_t beat;
	/* Odd from before a node is killed until all have got over it. */
	_Atomic uint64_t era;
	_Atomic bool should_hush, should_end;
	_Atomic pid_t nodes[HOSTS + 1];
	_Atomic uint64_t checked_messages[STREAMS], checked_bytes[STREAMS];
	struct worker workers[WORKERS];
};

extern struct board *board;

static inline unsigned host_of(unsigned worker)
{
	return 1 + worker % HOSTS;
}

struct dice {
	unsigned short state[3];
};

static inline uint32_t roll(struct dice *dice, uint32_t bound)
{
	return nrand48(dice->state) % bound;
}

/* From 1 to 1 << @bits, with each order of magnitude as likely as any other. */
static inline uint32_t roll_size(struct dice *dice, unsigned bits)
{
	return 1 + roll(dice, 1U << roll(dice, bits + 1));
}

/* The rest is for workers. */

struct identity {
	uint32_t worker, life;
};

extern struct identity self;

/* Never returns but at should_end. */
void worker_run(struct identity identity);
void stream_verbs(struct dice *dice);
void stream_rds(struct dice *dice);

/* Carries out any order, and returns the time at which the round ends. */
uint64_t begin_round(enum stream stream);
/* Waits until one of @fds is readable. False if @end has come. */
bool wait_in_round(struct pollfd *fds, nfds_t count, uint64_t end);

bool is_doomed(struct identity identity);
void check_bytes(enum stream stream, const void *bytes, size_t length, uint32_t pattern);

#define require(condition, ...) ((condition) ? (void)0 : give_up(__VA_ARGS__))
/* For a call that sets errno. */
#define must(condition) require(condition, "%s: %m", #condition)
_Noreturn void give_up(const char *format, ...) PRINTF_LIKE(1);
