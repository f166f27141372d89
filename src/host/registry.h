/*
 * Names on the fabric: which process owns a block of QP numbers, or a CM port.
 *
 * To hold a name is to listen on the abstract Unix socket
 *
 *	@verbatim/UID/FABRIC/NAME/MEMBER.NONCE
 *
 * so it goes when its holder dies, and leaves nothing behind. Any user can bind any abstract name;
 * the nonce keeps them from taking ours first, and a holder counts only if the kernel says that it
 * is our user. Holders are found by listing the sockets of the network namespace.
 */
#pragma once

#include "config/settings.h"

/* A name that begins with this, which no fabric does, is the same on all of them. */
#define EVERY_FABRIC "*"

#define NODE_REGISTRY_NAME "rds-node"
/* The longest that an RDS node keeps an interface for which it has no use. */
#define NODE_INTERFACE_GRACE SECOND

/* A socket that claims to hold a name. */
struct holder {
	char name[48];
	uint32_t member; /* see host_member() */
	uint32_t nonce;
};

/*
 * Takes a name that no other socket of ours holds, or refuses with EADDRINUSE. *@fd is a listening
 * socket that does not block; others connect to it to learn whose it is, so keep accepting.
 */
int registry_claim(const char *name, uint32_t member, int *fd, struct refusal *why);

/* The same, but that it also refuses a name that any socket mentions, be it a stranger's. */
int registry_claim_fresh(const char *name, uint32_t member, int *fd, struct refusal *why);

/* The same for a name that any number may hold. */
int registry_join(const char *name, uint32_t member, int *fd, struct refusal *why);

/* The claims to names that start with @prefix, in an array that the caller frees. */
int registry_list(const char *prefix, struct holder **holders, size_t *count, struct refusal *why);

/* Whether our user holds a name that starts with @prefix on another fabric, and on which. */
bool registry_find_other_fabric(const char *prefix, char fabric[FABRIC_NAME_MAX + 1]);

/*
 * Connects without waiting for the holder to run. Returns 0; ECONNREFUSED if the holder is gone or
 * is another user; or another errno if we cannot tell.
 */
int registry_connect(const struct holder *holder, int *fd);
/* Our end is bound to the name of @mention, which is so seen for as long as that stays open. */
int registry_connect_mentioning(const struct holder *holder, const struct holder *mention, int *fd);

/*
 * Whether that error leaves the name free. A full backlog does not say whose it is, and a stranger
 * could keep one full.
 */
static inline bool registry_is_nobody(int error)
{
	return error == ECONNREFUSED || error == EAGAIN;
}

/* The next connection from our own user, or -1 with errno. */
int registry_accept(int listener);
