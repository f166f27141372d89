/* A QP of ours that is connected to a stranger. */
#pragma once

#include "stranger.h"
#include "verbs/fixture.h"

#define FAR_QPN 0x11
#define FAR_RKEY 0x777
#define FAR_ADDRESS 0x10000
#define MTU 1024
#define PSN(n) psn_add(default_setup.psn, n)

extern struct stranger far;
extern struct side *side;

struct setup setup_on(const char *address);
void meet(struct side *near, const char *far_address, const char *near_address);
void meet_with(struct setup setup);
int meet_by_ipv4(void **state);
int meet_by_ipv6(void **state);
int part(void **state);
struct packet_header write_of(uint32_t psn, uint32_t length);
void acknowledge(uint32_t psn);
/* Passes over probes, which come whenever the test is slow. */
const struct heard *hear_psn(uint32_t psn);
void expect_answer(uint32_t psn, uint8_t syndrome);
void expect_bytes(size_t offset, size_t length, uint8_t value);
/* A raw socket shows the IPv4 ID that each packet really had. */
void expect_true_icrcs(int first, int packets);

#define BY_IPV4(test) cmocka_unit_test_setup_teardown(test, meet_by_ipv4, part)
#define BY_BOTH(test)                                   \
	BY_IPV4(test),                                  \
	{                                               \
#test "/ipv6", test, meet_by_ipv6, part \
	}
