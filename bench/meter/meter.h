/*
 * The meter times messages between two ends, in the same way whatever carries them. Each program in
 * ../carriers is the meter and one `struct carrier`. They use public interfaces alone, and every
 * error is fatal.
 */
#pragma once

#include "base/base.h"
#include "figures.h"

#include <netinet/in.h>

#define MAX_WINDOW 128
/* Room behind each message, for a GRH or the gaps between SGEs. */
#define MESSAGE_SLACK 4096

enum action {
	DO_SEND,
	DO_SEND_IMM,
	DO_WRITE_IMM,
	DO_WRITE, /* from here on, the other end's program takes no part */
	DO_READ,  /* from here on, latency is the round trip */
	DO_FETCH_ADD,
	DO_COMPARE_SWAP,
	ACTIONS,
};

/* Heap memory that has been written to. Messages follow each other in its first @span bytes. */
struct buffer {
	uint8_t *bytes;
	size_t length, span, cursor;
};

struct end {
	bool is_client;
	bool is_looped; /* it is its own peer */
	bool is_ping_pong;
	enum action action;
	struct sockaddr_in address, peer_address;
	struct buffer near; /* what our requests name at this end */
	struct buffer far;  /* what the peer's requests reach */
	size_t largest;
	size_t mtu; /* the most that a packet carries on the wire */

	/* Of the batch that is running. */
	size_t size;
	unsigned window;
	long to_receive;

	/* The carrier's to set. */
	void *state;
	unsigned in_flight;
	bool is_lossy;
	bool needs_polling; /* even as the target of one-sided operations */
};

struct carrier {
	void (*open)(struct end *end);
	/* Starts a message, unless there is no room. No more follow at once if it @is_last. */
	bool (*send)(struct end *end, bool is_last);
	/* Readies for @to_receive, lowers @in_flight, and returns how many messages have come. */
	unsigned (*poll)(struct end *end, bool may_block);
	void (*close)(struct end *end); /* optional */
};

extern const struct carrier carrier;

/* The offset of the next message. */
static inline size_t buffer_advance(struct buffer *buffer, size_t size)
{
	size_t offset = buffer->cursor + size <= buffer->span ? buffer->cursor : 0;

	buffer->cursor = offset + round_up(size, CACHE_LINE);
	return offset;
}

static inline uint8_t *buffer_next(struct buffer *buffer, size_t size)
{
	return buffer->bytes + buffer_advance(buffer, size);
}

/* The command line is words, NAME or NAME=VALUE. One that nobody has asked for is an error. */
void words_take(char **words);
bool has_word(const char *name);
const char *word_text(const char *name, const char *otherwise);
size_t word_number(const char *name, size_t otherwise);
void words_refuse_unknown(void);
