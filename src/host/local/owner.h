/* Which process has a QP, or had it: for explanations. All under the host's lock. */
#pragma once

#include "host/local/shared.h"

#define REMEMBERED_DEPARTURES 256

struct local_link;
struct peer;

struct qp_owner {
	enum {
		OWNER_UNKNOWN,
		OWNER_IS_US,
		OWNER_LIVES,
		OWNER_HAS_CLOSED,
		OWNER_HAS_DIED,
	} fate;
	pid_t pid;			 /* 0 if our PID namespace does not show it */
	char program[PROGRAM_NAME_SIZE]; /* empty if it never greeted us */
	struct home *home;		 /* or NULL */
};

/* A ring of the blocks of QP numbers whose owners have gone. */
struct departures {
	unsigned count;
	struct departure {
		uint32_t block;
		struct qp_owner owner;
	} latest[REMEMBERED_DEPARTURES];
};

/* Looks among the processes that we have met, and makes no system call. */
struct qp_owner owner_of(const struct local_link *link, uint32_t qpn);
/* What the owner shows of its QP, or NULL. */
const struct responder_view *owner_view(const struct qp_owner *owner, uint32_t qpn);
/* By a signal or a debugger. Slow. */
bool owner_is_stopped(const struct qp_owner *owner);

/* For the link. */
void owner_introduce(struct home *home);
void owner_note_departure(struct local_link *link, const struct peer *peer);
