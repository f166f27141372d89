/* A number of messages of one size, which both ends know beforehand. */
#pragma once

#include "meter.h"

#define MAX_PING_PONGS 200000

struct pattern {
	const char *name;
	bool is_ping_pong, server_sends, is_looped;
};

struct batch {
	const struct pattern *pattern;
	long count;

	/* The client's results. */
	double seconds, cpu_seconds;
	long delivered;
	/* The seconds that a message took in each ping-pong, or in each slice of a stream. */
	double paces[MAX_PING_PONGS];
	long pace_count;

	/* The end of the last slice. */
	double marked_time;
	long marked_messages;
};

bool pattern_sends(const struct pattern *pattern, bool is_client);
bool pattern_is_target(const struct pattern *pattern, bool is_client);

void batch_run(struct batch *batch, struct end *end);
struct sample batch_sample(struct batch *batch, const struct end *end);
