/*
 * The invariant CRC of RoCEv2: Ethernet's CRC-32 over all of a packet that no router changes. It is
 * taken in steps, so that the headers and the pieces of the payload can stay where they are.
 *
 * Whoever calls these links the CMake target icrc, which brings in ISA-L.
 */
#pragma once

#include "wire/codec.h"
#include "wire/path.h"

#define ICRC_SIZE 4
/* With room for a link's own trailer. */
#define ICRC_LARGEST_PACKET (PACKET_MAX_SIZE + 16)

/* @envelope is the IPv4 or IPv6 header and the UDP header. @headers start with a whole BTH. */
uint32_t icrc_begin(const uint8_t *envelope, const uint8_t *headers, size_t size);
/* Takes in what follows: the payload, and its padding. */
uint32_t icrc_add(uint32_t crc, const void *bytes, size_t size);

void icrc_store(uint32_t crc, uint8_t trailer[ICRC_SIZE]);

/* Of a received packet, whose @size counts the ICRC at its end. */
bool icrc_is_right(const uint8_t *envelope, const uint8_t *packet, size_t size);

/* The rest is for UDP sockets, which neither take nor show an envelope. This stands for it. */
struct icrc_flow {
	union ibv_gid source, destination;
	uint16_t source_port;
};

static inline bool icrc_flow_equal(const struct icrc_flow *a, const struct icrc_flow *b)
{
	return a->source_port == b->source_port && gid_equal(&a->source, &b->source) &&
	       gid_equal(&a->destination, &b->destination);
}

/* Writes the ICRC after the packet's @size bytes. @id is its IPv4 ID; it will not be fragmented. */
void icrc_seal(const struct icrc_flow *flow, uint16_t id, uint8_t *packet, size_t size);

/* Zero at first. It saves work that packets have in common. */
struct icrc_solver {
	/* A flow's packets keep beginning alike: this is the CRC up to the middle of the BTH. */
	struct icrc_opening {
		uint64_t head;
		uint32_t size_and_id, crc;
		struct icrc_flow flow;
	} openings[256];
	uint32_t inverses[ICRC_LARGEST_PACKET / 4 + 1]; /* a constant for each length */
};

/* As icrc_seal(), for one packet of many. */
void icrc_seal_next(struct icrc_solver *solver, const struct icrc_flow *flow, uint16_t id,
		    uint8_t *packet, size_t size);

/* Whether a packet, with its ICRC, can have this size. */
static inline bool icrc_fits(size_t size)
{
	return size >= BTH_SIZE + ICRC_SIZE && size <= ICRC_LARGEST_PACKET && size % 4 == 0;
}

/*
 * Whether some IPv4 ID makes the ICRC right, which leaves 16 bits of checking; IPv6 has all 32.
 * *@id is a guess, which saves time if it is good, and becomes the answer.
 */
bool icrc_verify(struct icrc_solver *solver, const struct icrc_flow *flow, uint16_t *id,
		 const uint8_t *packet, size_t size);
