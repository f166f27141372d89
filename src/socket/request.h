/*
 * What programs and the command ask of the node. A request about a socket goes through the socket's
 * own descriptor, with another for the reply, so it finds its node from any namespace. Other
 * requests go on a fresh connection.
 */
#pragma once

#include "config/field.h"
#include "socket/socket.h"

/* Changes with anything in this folder that lies in shared memory or passes between processes. */
#define SOCKET_PROTOCOL 2

/* The far end of each of the node's descriptors has an abstract name that begins like this. */
#define SOCKET_NAME_PREFIX "verbatim-rds/socket/"
#define CONFIG_NAME_PREFIX "verbatim-rds/config/"

enum request_kind {
	/* On a connection. */
	REQUEST_OPEN,	     /* gives the descriptor, the segment and the board */
	REQUEST_REPORT,	     /* gives a file of struct report_line */
	REQUEST_CONFIGURE,   /* by the text */
	REQUEST_OPEN_CONFIG, /* gives a descriptor to write such text to */
	REQUEST_FLUSH,	     /* answered when all that was sent has been delivered or lost */
	REQUEST_RETIRE,	     /* the node leaves now, or refuses because it is in use */

	/* Through a socket. */
	REQUEST_ATTACH, /* gives the segment and the board */
	REQUEST_BIND,
	REQUEST_ROUTE, /* gives an enum route; for ROUTE_SOCKET its segment, and maybe far end */
	REQUEST_CANCEL,
	REQUEST_INFO,  /* gives a file of records, and their size */
	REQUEST_AGENT, /* gives its number, its segment and the board */
	REQUEST_GET_REGION,
	REQUEST_CHECK_REGION,
	REQUEST_FREE_REGION,
	REQUEST_KIND_COUNT,
};

enum route {
	ROUTE_NOBODY, /* on this host, where the message counts as dropped */
	ROUTE_SOCKET,
	ROUTE_PEER,
	ROUTE_NODE, /* on this host, by way of the node */
};

enum report_kind {
	REPORT_CONFIG,
	REPORT_INFO,
	REPORT_STATS,
};

struct request {
	uint32_t protocol;
	enum request_kind kind;
	union {
		struct {
			enum socket_rules rules;
			int pid;
			bool has_outlived_node;
			struct interfaces interfaces;
		} open;
		enum report_kind report;
		char text[512];
		struct rds_name name;
		int info;
		struct {
			uint64_t agent, address, length, flags;
		} region;
		uint32_t key;
	};
};

#define PARCEL_FDS 3

/* Descriptors that travel with a request or a reply. */
struct fd_parcel {
	unsigned count;
	int fds[PARCEL_FDS];
};

struct reply {
	uint32_t protocol;
	int error;
	uint64_t value;
	uint64_t segment_offset; /* of a socket's segment in its memfd */
	struct refusal why;	 /* empty for an error that speaks for itself */
};

ssize_t send_pieces_with_fds(int fd, const struct iovec *pieces, size_t count,
			     const struct fd_parcel *parcel, int flags);
/* Both return as sendmsg() and recvmsg() do, and never wait. */
ssize_t send_with_fds(int fd, const void *data, size_t length, const struct fd_parcel *parcel);
ssize_t receive_with_fds(int fd, void *data, size_t length, struct fd_parcel *parcel);
void parcel_close(struct fd_parcel *parcel);

/* The reply comes with its descriptors, which are closed on exec. */
struct answer {
	struct reply reply;
	struct fd_parcel parcel;
};

/* How long a node that is alive may take. */
#define NODE_PATIENCE (30 * SECOND)

/* These return an errno, which answer->reply.why explains. ENETDOWN means that the node is gone. */
int ask_through_socket(int fd, struct request *request, struct answer *answer);
int ask_on_connection(int connection, struct request *request, const struct fd_parcel *parcel,
		      uint64_t patience, struct answer *answer);
