/* rdma_cm's addresses, and the devices and paths that they stand for. */
#pragma once

#include "base/refusal.h"
#include "wire/cm_message.h"
#include "wire/path.h"

#include <netinet/in.h>

/* With the port, a space makes a service ID. */
enum port_space {
	PORT_SPACE_IPOIB = 0x0002,
	PORT_SPACE_TCP = 0x0106,
	PORT_SPACE_UDP = 0x0111,
	PORT_SPACE_IB = 0x013f,
};

#define PORT_SPACES 4
#define ROCE_HOP_LIMIT 64

struct cm_address {
	sa_family_t family; /* AF_INET, AF_INET6, AF_IB, or AF_UNSPEC for no address */
	uint16_t space, port;
	uint32_t scope;	  /* IPv6 */
	union ibv_gid ip; /* mapped for AF_INET; a GID for AF_IB */
};

/* Below PORT_SPACES, or -1 if there is no such space. */
int port_space_index(unsigned space);

/* @space is the ID's own, which only an AF_IB address can override. */
int address_from_sockaddr(const void *sockaddr, size_t length, enum port_space space,
			  struct cm_address *address, struct refusal *why);
/* Writes at most @room bytes, and returns the whole length. */
size_t address_to_sockaddr(const struct cm_address *address, void *sockaddr, size_t room);

struct address_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* With the port, and without. */
struct address_text address_text(const struct cm_address *address);
struct address_text address_ip_text(const struct cm_address *address);

/* The family, but AF_INET for an IPv4 address in an IPv6 structure. */
sa_family_t address_protocol(const struct cm_address *address);
bool address_is_wildcard(const struct cm_address *address);
bool address_is_multicast(const struct cm_address *address);
/* These keep the family and the port. */
struct cm_address address_wildcard(const struct cm_address *like);
struct cm_address address_loopback(const struct cm_address *like);

static inline uint64_t address_service_id(const struct cm_address *address)
{
	return (uint64_t)address->space << 16 | address->port;
}

/* The two ends of a request, as its listener sees them. */
struct ends {
	struct cm_address local, remote;
};

#define REQUEST_READINGS 2

/*
 * The ways to read a request whose answer would take @path: by its IP header, if it has one, and
 * last by its GIDs. Returns their number.
 */
unsigned request_ends(const struct cm_message *request, const struct path *path,
		      struct ends ends[REQUEST_READINGS]);

/* Where an address is on this host. */
struct attachment {
	unsigned device, gid_index;
};

bool address_locate(const struct cm_address *address, struct attachment *attachment);

/* A path that has only its source filled in. */
struct path path_from(struct attachment source);
void path_set_destination(struct path *path, struct attachment destination);
/* To the group that @address names. */
void path_set_group(struct path *path, const struct cm_address *address);
struct ibv_ah_attr path_address_vector(const struct path *path, struct attachment source);
