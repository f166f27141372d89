/* Reads the captures in this folder. Link the CMake target capture. */
#pragma once

#include "base/base.h"

/* One RoCEv2 packet. */
struct captured {
	uint8_t *envelope;     /* the IP and UDP headers, which the packet follows */
	const uint8_t *packet; /* from the BTH */
	size_t size;	       /* of the packet, without the ICRC that follows it */
	bool is_from_client;
};

struct capture {
	struct captured *packets;
	size_t count;
};

/* @name is like "cm-rping". Fails the running test if the file holds anything but RoCEv2. */
struct capture capture_read(const char *name);
void capture_free(struct capture *capture);
