/* What the twins of this folder share. */
#pragma once

#include "twins/twins.h"

#include <inttypes.h>
#include <stdio.h>

/* @a is here, and @b in a child whose program is "server". */
static inline struct pair unconnected(const struct setup *client, const struct setup *server)
{
	struct side *b = side_fork_as("server", server);

	return (struct pair){ side_open(client), b };
}

static inline struct pair connected(const struct setup *client, const struct setup *server)
{
	struct pair pair = unconnected(client, server);

	side_connect(pair.a, pair.b);
	return pair;
}

/* Gives up on a silent peer within 30 ms. */
#define HASTY(...) SETUP(setup.timeout = 10, setup.retry_cnt = 2, ##__VA_ARGS__)

#define IN_SERVER " in pid %d (server)"

/* The next completion has wr_id 7, and fails in this way for the wrong twin alone. */
#define expect_outcome(side, is_wrong, wrong_status) \
	side_expect(side, 7, (is_wrong) ? (wrong_status) : IBV_WC_SUCCESS)

/* Waits until the report has @text, and lets it through to standard error. */
static inline void release_report_with(const char *text)
{
	bool has_come = capture_wait_for(text);

	fputs(capture_end(), stderr);
	assert_true(has_come);
}
