/* A use of a port, and how it is written as a name in the registry. */
#pragma once

#include "host/cm/address.h"
#include "host/host.h"
#include "host/registry.h"

/* Of every name that the connection manager holds. */
#define CLAIM_PREFIX "cm."

struct port_use {
	uint16_t port;
	uint8_t space; /* see port_space_index() */
	uint8_t protocol;
	uint32_t address; /* 0 for a wildcard. A digest, since names are short */
	bool is_family_only, is_shared;
};

struct port_use port_use_of(const struct cm_address *address);
bool port_uses_conflict(struct port_use a, struct port_use b);
bool port_use_serves(struct port_use listener, struct port_use destination);

struct claim;

/* Arbitrates nothing: any number of claims may state the same use. */
int claim_create(struct host *host, struct port_use use, struct claim **claim, struct refusal *why);
/* Harmless for NULL. */
void claim_destroy(struct claim *claim);
bool claim_states(const struct claim *claim, struct port_use use);

/* Claims and leases alike, in an array that the caller frees. */
int claims_list(struct holder **holders, size_t *count, struct refusal *why);
/* False if @holder is not a claim. */
bool claim_parse(const struct holder *holder, struct port_use *use);
/* Whether it is still held, and by our user. */
bool claim_is_live(const struct holder *holder);

/*
 * A connection to another process's claim. It is hung up before the port can pass to anybody else,
 * so while it is open the claim need not be looked up again. It starts as zeros.
 */
struct tether {
	struct host_watch watch;
	struct host *host; /* NULL while loose */
};

/* False if the claim is not live. Otherwise a shortage may still leave the tether loose. */
bool tether_tie(struct tether *tether, struct host *host, const struct holder *holder);
bool tether_holds(const struct tether *tether);
void tether_loosen(struct tether *tether);

/* Holds a name, and calls @watch->ready() when somebody has connected to it. */
int name_hold(struct host *host, const char *name, struct host_watch *watch, struct refusal *why);
/* The next such connection, or -1. */
int name_accept(struct host *host, struct host_watch *watch);
/* Of a name or a connection. */
void hang_up(struct host *host, struct host_watch *watch);
