/*
 * How to fill a channel with bulk data. Between cores that share a cache, ordinary stores are twice
 * as fast as stores that go straight to memory. Between dies or sockets, where each line must first
 * be taken from the receiver's cache, they are less than half as fast. Threads and virtual CPUs
 * move, so the sender keeps timing a chunk of each kind.
 */
#pragma once

#include "nic/nic.h"

/* Shorter payloads always take ordinary stores. */
#define FILLING_MIN 8192

struct filling {
	bool is_streaming;
	bool has_doubt; /* the last trial spoke for the other way */
	unsigned chunks;
	uint64_t usual_cost;
};

enum cause filling_gather(struct filling *filling, const struct burst *burst, uint32_t offset,
			  void *to, uint32_t length);
