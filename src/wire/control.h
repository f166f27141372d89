/*
 * Packets of our own on port 4791, about the path and the port and not for any QP. Each opens with
 * a BTH that has one of the opcodes kept for manufacturers and goes to QP 0, which RoCE does not
 * have, so other NICs drop it. None has an ICRC: an echo has to get through NAT.
 */
#pragma once

#include <infiniband/verbs.h>

#define QPN_CONTROL 0U

/* The first four bytes: the opcode, no flags, and the default P_Key. */
enum control_kind {
	CONTROL_ROLL_CALL = 0xfd00ffff,
	CONTROL_ECHO_REQUEST = 0xfe00ffff,
	CONTROL_ECHO_REPLY = 0xff00ffff,
};

struct control_header {
	__be32 kind, qpn, number;
};

/* Never leaves the host. The number is the place, among the sockets on the port, that it asks. */
struct roll_call {
	struct control_header header;
	uint32_t caller, serial;
};

/* Padding may follow. The reply is the request, of the same length, with the rest filled in. */
struct echo {
	struct control_header header;
	__be16 source_port;
	__be16 path_mtu;		   /* of the port that answers, in bytes */
	union ibv_gid source, destination; /* of the request, as it arrived */
};
