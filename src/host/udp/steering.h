/*
 * Has the kernel give each packet to the process that owns its QP. This only saves time: whoever
 * gets another's packet passes it on.
 *
 * The sockets that share a port form an array, and a filter that any of them may attach picks a
 * place in it. No call tells a socket its place, and closing one moves the last into the gap. So a
 * member calls the roll: it sends a packet to each place, whoever gets one answers with its blocks
 * of QP numbers, and the answers are the next filter. A member that is stopped does not answer, and
 * so gets nothing that others need.
 *
 * A member calls when it joins and when it gets a stray packet, and goes on calling at intervals
 * until another does. The others wait for twice as long, in case the caller stops or dies.
 */
#pragma once

#include "host/udp/link.h"
#include "wire/control.h"

#define STEERING_MAX_MEMBERS 512
/* A filter has to fit in net.core.optmem_max. */
#define STEERING_MAX_ROUTES 512

struct roll_answer {
	uint32_t serial, place;
	uint32_t block_count;
	uint16_t blocks[UINT8_MAX];
};

struct steering {
	struct network *network;
	unsigned device;
	int fd; /* the link's */
	struct host_watch name, timer;

	/* Those that had joined at the last look. */
	unsigned member_count;
	uint32_t members[STEERING_MAX_MEMBERS];

	/* Our latest call. */
	uint64_t called_at, deadline;
	uint32_t serial;
	unsigned answers_due;
	bool is_calling;
	unsigned route_count;
	struct route {
		uint16_t block, place;
	} routes[STEERING_MAX_ROUTES];
};

/* Joins the others on the device's port, and gives the socket to the UDP link. */
int steering_open(struct steering *steering, struct network *network, unsigned device,
		  struct refusal *why);
/* The link has closed the socket. */
void steering_close(struct steering *steering);

/* Whether that process has this interface too. */
bool steering_has_member(struct steering *steering, uint32_t member);

/* We have passed on a packet that was another's. */
void steering_note_stray(struct steering *steering);
void steering_answer_call(struct steering *steering, const struct udp_origin *origin,
			  const struct roll_call *call);
void steering_take_answer(struct steering *steering, const struct roll_answer *answer);
