/* What the processes that share a port send each other over the local link. */
#pragma once

#include "host/udp/link.h"

struct network;

enum parcel_kind {
	PARCEL_PACKET,	    /* from BTH to ICRC */
	PARCEL_MAD,	    /* for the receiver's connection manager */
	PARCEL_ROLL_ANSWER, /* a struct roll_answer */
};

/* To the owner of @qpn. Returns 0, EHOSTUNREACH if there is none, or another errno. */
int parcel_send(struct network *network, uint32_t qpn, enum parcel_kind kind,
		const struct udp_origin *origin, const void *contents, size_t size);
/* This is local_link.receive_parcel. */
void parcel_receive(struct host *host, const void *bytes, size_t size);

/* This is udp_owner.forward. */
bool forward_packet(struct udp_owner *owner, uint32_t dest_qpn, const struct udp_origin *origin,
		    const void *bytes, size_t size);
