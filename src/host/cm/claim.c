#include "host/cm/claim.h"

#include "cm/hash_table.h"
#include "host/engine.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A claim is named PORT_PREFIX, its use in hexadecimal, a dot and a random number. */
#define PORT_PREFIX CLAIM_PREFIX "p"

struct claim {
	struct host_watch watch;
	struct host *host;
	uint64_t use;
	struct tether callers[16]; /* the latest; one that is let go will tie itself again */
	unsigned next_caller;
};

struct port_use port_use_of(const struct cm_address *address)
{
	struct hash_key ip = { address->ip.global.subnet_prefix, address->ip.global.interface_id };
	struct port_use use = {
		.port = address->port,
		.space = port_space_index(address->space),
		.protocol = address_protocol(address),
	};

	if (!address_is_wildcard(address))
		use.address = MAX((uint32_t)hash_of(ip, 0), 1);
	return use;
}

static bool same_port(struct port_use a, struct port_use b)
{
	return a.port == b.port && a.space == b.space;
}

bool port_use_serves(struct port_use listener, struct port_use destination)
{
	if (!same_port(listener, destination))
		return false;
	if (listener.protocol != destination.protocol)
		return !listener.address && !listener.is_family_only;
	return !listener.address || listener.address == destination.address;
}

bool port_uses_conflict(struct port_use a, struct port_use b)
{
	return !(a.is_shared && b.is_shared) && (port_use_serves(a, b) || port_use_serves(b, a));
}

static uint64_t pack(struct port_use use)
{
	uint64_t flags = use.space << 2 | use.is_family_only << 1 | use.is_shared;

	return (uint64_t)use.port << 48 | flags << 40 | (uint64_t)use.protocol << 32 | use.address;
}

bool claim_parse(const struct holder *holder, struct port_use *use)
{
	uint64_t packed;

	if (strncmp(holder->name, PORT_PREFIX, strlen(PORT_PREFIX)) != 0)
		return false;
	packed = strtoull(holder->name + strlen(PORT_PREFIX), NULL, 16);
	*use = (struct port_use){
		.port = packed >> 48,
		.space = (packed >> 42) % PORT_SPACES,
		.is_family_only = packed >> 41 & 1,
		.is_shared = packed >> 40 & 1,
		.protocol = (uint8_t)(packed >> 32),
		.address = (uint32_t)packed,
	};
	return true;
}

int name_hold(struct host *host, const char *name, struct host_watch *watch, struct refusal *why)
{
	int error = registry_claim(name, host_member(host), &watch->fd, why);

	if (error)
		return error;
	error = host_watch(host, watch, why);
	if (error)
		close(watch->fd);
	return error;
}

int name_accept(struct host *host, struct host_watch *watch)
{
	int fd = registry_accept(watch->fd);

	if (fd < 0 && (errno == EMFILE || errno == ENFILE))
		host->link.is_out_of_descriptors = true;
	return fd;
}

void hang_up(struct host *host, struct host_watch *watch)
{
	/* Closing is not enough while a child that is about to exec has a copy. */
	shutdown(watch->fd, SHUT_RDWR);
	host_unwatch(host, watch);
}

void tether_loosen(struct tether *tether)
{
	if (tether->host)
		hang_up(tether->host, &tether->watch);
	tether->host = NULL;
}

/* Nothing is ever sent on a tether, so it is readable only once the other end has let go. */
static void tether_ready(struct host_watch *watch)
{
	tether_loosen(container_of(watch, struct tether, watch));
}

static void fasten(struct tether *tether, struct host *host, int fd)
{
	struct refusal why;

	tether_loosen(tether);
	tether->watch = (struct host_watch){ .fd = fd, .ready = tether_ready };
	if (host_watch(host, &tether->watch, &why))
		close(fd);
	else
		tether->host = host;
}

bool tether_tie(struct tether *tether, struct host *host, const struct holder *holder)
{
	int fd, error = registry_connect(holder, &fd);

	if (error)
		tether_loosen(tether);
	else
		fasten(tether, host, fd);
	return !registry_is_nobody(error);
}

bool tether_holds(const struct tether *tether)
{
	return tether->host && poll(&(struct pollfd){ tether->watch.fd, POLLIN }, 1, 0) == 0;
}

static void accept_callers(struct host_watch *watch)
{
	struct claim *claim = container_of(watch, struct claim, watch);
	int fd;

	while ((fd = name_accept(claim->host, watch)) >= 0)
		fasten(&claim->callers[claim->next_caller++ % ARRAY_SIZE(claim->callers)],
		       claim->host, fd);
}

int claim_create(struct host *host, struct port_use use, struct claim **claim, struct refusal *why)
{
	char name[sizeof(((struct holder *)NULL)->name)];
	int error;

	*claim = malloc(sizeof(**claim));
	if (!*claim)
		return refuse_out_of_memory(why);
	**claim = (struct claim){ .watch.ready = accept_callers, .host = host, .use = pack(use) };
	snprintf(name, sizeof(name), PORT_PREFIX "%016llx.%08x", (unsigned long long)pack(use),
		 host_random(host));
	error = name_hold(host, name, &(*claim)->watch, why);
	if (error)
		free(*claim);
	return error;
}

void claim_destroy(struct claim *claim)
{
	if (!claim)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(claim->callers); i++)
		tether_loosen(&claim->callers[i]);
	hang_up(claim->host, &claim->watch);
	free(claim);
}

bool claim_states(const struct claim *claim, struct port_use use)
{
	return claim->use == pack(use);
}

int claims_list(struct holder **holders, size_t *count, struct refusal *why)
{
	return registry_list(CLAIM_PREFIX, holders, count, why);
}

bool claim_is_live(const struct holder *holder)
{
	int fd, error = registry_connect(holder, &fd);

	if (!error)
		close(fd);
	return !registry_is_nobody(error);
}
