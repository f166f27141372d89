/*
 * The host's QP 1. Whichever process gets a MAD hands it to the one that listens on its port, or
 * that made its communication ID. If there is none it answers itself, as the kernel would.
 */
#pragma once

#include "cm/cm.h"
#include "host/cm/binding.h"
#include "host/udp/link.h"

struct reception {
	/* MADs leave by their own socket, which hears ICMP errors without disturbing the data. */
	struct host_watch socket;
	uint16_t port;
	/* A manager with no connections and no listeners. */
	struct cm cm;
	struct bindings bindings;
	/* A repeat of a request follows the original, even if the listener has gone since. */
	struct recent_request {
		uint32_t sender, id, member;
	} recent[256];
	unsigned next_recent;
};

int reception_open(struct reception *reception, struct host *host, struct refusal *why);
void reception_close(struct reception *reception);

/* To another host, or to this one by the wire. May lose it. */
void reception_send(struct host *host, const struct path *path, const uint8_t mad[MAD_SIZE]);

/* This is udp_owner.receive_management. */
void reception_receive(struct udp_owner *owner, const struct packet *packet,
		       const struct path *path);
/* To this process's connection manager. */
void reception_deliver(struct reception *reception, const struct udp_origin *origin,
		       const void *mad);
