/* A MAD as a packet of RoCEv2. */
#pragma once

#include "wire/cm_message.h"
#include "wire/icrc.h"

#define DETH_SIZE 8
#define MAD_OFFSET (BTH_SIZE + DETH_SIZE)

struct mad_packet {
	uint8_t bytes[MAD_OFFSET + MAD_SIZE + ICRC_SIZE];
};

/* For a socket that is unconnected and never fragments, so that the IPv4 ID is 0. */
struct mad_packet mad_seal(const struct icrc_flow *flow, const uint8_t mad[MAD_SIZE]);
