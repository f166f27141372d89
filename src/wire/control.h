/*
 * Packets of our own on port 4791, about the path and the port and not for the engine. Each opens
 * with a BTH that has one of the opcodes kept for manufacturers, so other NICs drop it. All but a
 * lane notice go to QP 0, which RoCE does not have, and lack an ICRC: an echo has to get through
 * NAT.
 */
#pragma once

#include <infiniband/verbs.h>

#define QPN_CONTROL 0U

/* The first four bytes: the opcode, no flags, and the default P_Key. */
enum control_kind {
	CONTROL_LANE_NOTICE = 0xfc00ffff,
	CONTROL_ROLL_CALL = 0xfd00ffff,
	CONTROL_ECHO_REQUEST = 0xfe00ffff,
	CONTROL_ECHO_REPLY = 0xff00ffff,
};

struct control_header {
	__be32 kind, qpn, number;
};

/* To a QP that sends to ours, whose number it has: the packets of each lane should have a flow. */
struct lane_notice {
	struct control_header header;
	__be32 lane;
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
