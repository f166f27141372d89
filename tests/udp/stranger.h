/* A plain RoCEv2 peer on the far host, which says exactly what the test has it say. */
#pragma once

#include "support/netns.h"
#include "wire/icrc.h"

#define FAR_HOST_FD 50
#define NEAR_IPV4 NETNS_IPV4 "1"
#define NEAR_IPV6 NETNS_IPV6 "1"
#define FAR_IPV4 NETNS_IPV4 "2"
#define FAR_IPV6 NETNS_IPV6 "2"
#define BYSTANDER_IPV4 NETNS_IPV4 "3"

struct stranger {
	int fd;
	struct icrc_flow flow; /* of what it sends */
};

/* One packet, from the BTH. */
struct bytes {
	size_t size;
	uint8_t at[2 * ICRC_LARGEST_PACKET];
};

struct heard {
	struct bytes bytes;
	enum packet_verdict verdict;
	struct packet packet; /* points into the bytes */
	uint8_t traffic_class;
	uint16_t source_port;
};

union ibv_gid gid_of(const char *address);
/* Its place in the GID table of the first device. */
int gid_index_of(const char *address);
/* One of hw_counters. */
uint64_t counter(const char *name);
void await_counter(const char *name, uint64_t least);

int far_socket(int family, int type, int protocol);
struct stranger stranger_open(const char *far, const char *near);
/* The same from its next source port, only to send. */
struct stranger stranger_beside(const struct stranger *stranger);
void stranger_close(const struct stranger *stranger);

/* The payload is all @filler. There is no ICRC yet. */
struct bytes encode(struct packet_header header, uint8_t filler);
void seal(const struct stranger *stranger, struct bytes *bytes);
void send_bytes(const struct stranger *stranger, const struct bytes *bytes);
/* All three steps. */
void say(const struct stranger *stranger, struct packet_header header, uint8_t filler);
void mark_congestion(const struct stranger *stranger);

/* Waits for a packet, and checks its ICRC. It is good until the next call. */
const struct heard *hear(const struct stranger *stranger);
