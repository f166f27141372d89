/* Packet sequence numbers: 24 bits that wrap. */
#pragma once

#include <stdint.h>

#define PSN_MASK 0xffffffU

static inline uint32_t psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & PSN_MASK;
}

/* How far @a is ahead of @b, from -2^23 to 2^23 - 1. Bits above the 24th are ignored. */
static inline int32_t psn_diff(uint32_t a, uint32_t b)
{
	return (int32_t)((a - b) << 8) >> 8;
}

/* The PSNs that @length bytes take at an MTU of 2^@mtu_shift. An empty message takes one. */
static inline uint32_t psn_count(uint32_t length, unsigned mtu_shift)
{
	return length ? ((length - 1) >> mtu_shift) + 1 : 1;
}
