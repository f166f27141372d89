/*
 * The RDS node: one process for each fabric of a host, with one thread. This is its socket half,
 * which owns the ports, holds each socket's far end, and keeps what has been sent until it has been
 * delivered. Messages between sockets of this host pass it by. seam.h leads to the other half.
 */
#pragma once

#include "cm/hash_table.h"
#include "node/seam.h"
#include "socket/request.h"
#include "socket/transfer.h"

#include <stdio.h>

#define PARCEL(...) \
	((struct fd_parcel){ sizeof((int[]){ __VA_ARGS__ }) / sizeof(int), { __VA_ARGS__ } })

/* A descriptor in the loop. ready() is called when something new has happened to it. */
struct watch {
	int fd;
	void (*ready)(struct watch *watch, uint32_t events);
};

/* An address that a socket has been bound to. It may move away once it has none. */
struct local_address {
	struct hash_node by_address;
	unsigned sockets;
	uint64_t stalled_ports[RDS_MAP_WORDS];
};

struct node_socket {
	struct watch far_end;
	struct slab *slab;
	int segment_fd;
	uint64_t segment_offset;
	struct shared_socket *shared;
	struct list link; /* in node.sockets, or node.closed */
	struct hash_node by_name;
	struct local_address *local;
	struct interfaces interfaces;
	int pid;      /* of its creator */
	bool is_lent; /* programs may have its far end */
	pid_t warden; /* the last that has got it */

	/* What the end of this turn of the loop has to see to. */
	struct list touched;
	unsigned news;
	bool has_unread_plug;

	struct list messages;		   /* those that the network half has */
	struct list in_place[QUEUE_LANES]; /* those of them that still lie in the send queue */
	uint64_t last_finished;		   /* the highest ticket */

	struct list regions;
	uint64_t traffic_at_sweep;
};

enum counter {
	COUNTER_SOCKETS_OPENED,
	COUNTER_DROPPED_NO_SOCKET,
	COUNTER_LOCAL_PINGS,
	COUNTER_CANCELLED,
	COUNTER_LOST,
	COUNTER_NODES_KILLED,
	COUNTER_BUDGET_STALLS,
	COUNTER_TRANSFERS_SERVED,
	COUNTER_TRANSFERS_FAILED,
	COUNTER_COUNT,
};

extern struct node {
	uint64_t id;
	struct node_config config;
	struct board *board;
	int board_fd, epoll_fd;
	int64_t spare_descriptors; /* for sockets */
	bool has_network, stays, should_leave;

	struct node_socket *slots[MAX_SOCKETS];
	struct list sockets, closed, touched;
	struct list messages; /* all that the network half has, oldest first */
	unsigned callers;     /* connections, and writers of the configuration */
	bool was_asked;	      /* in this turn; one who only sees that we exist does not keep us */
	bool should_retry;    /* a socket could not be served for now */
	/* For how long, and until when, a program is taken to be keeping its core. */
	uint64_t crowding, crowded_until;
	bool has_news_for_network; /* since it was last polled */

	uint64_t counters[COUNTER_COUNT];
	uint64_t closed_tallies[TALLY_COUNT];
	struct refusal last_loss;
	bool has_untold_loss; /* neither its sender nor a flush has heard of it */
} node;

/* main.c */

int watch_start(struct watch *watch, struct refusal *why);
/* Has ready() called once more, if the descriptor is still readable. */
void watch_again(struct watch *watch);
/* Closes the descriptor. */
void watch_stop(struct watch *watch);
int node_use_interface(const char *name, struct refusal *why);
/* Takes no more connections, and leaves after this turn. */
void node_retire(void);

/* sockets.c */

/* A pair whose far end, [1], has a name that starts with @prefix. */
int open_named_pair(const char *prefix, int ends[2], struct refusal *why);
int socket_open(const struct request *request, struct node_socket **opened, int *fd,
		struct refusal *why);
/* Whether its last descriptor is closed at this moment. The second then closes the socket too. */
bool socket_has_hung_up(const struct node_socket *socket);
bool socket_check_closed(struct node_socket *socket);
void socket_touch(struct node_socket *socket);
/* Something has been put there that makes the descriptor readable. */
void socket_announce(struct node_socket *socket);
void sockets_hear_calls(void);
void sockets_end_turn(void);
/* Trims the queues of idle sockets, and makes up for what killed programs have left undone. */
void sockets_sweep(void);

/* warden.c */

/* Unlike the node's name, so that what kills that by name spares this. */
#define WARDEN_NAME "rds-warden"

int warden_main(void);
/* Whether a program may be given the socket's far end. */
bool warden_lend(struct node_socket *socket);
/* Replaces a warden that has been killed. */
void warden_revive(void);

/* slabs.c */

/* Gives the socket its segment, all zero. */
int slabs_take(struct node_socket *socket, struct refusal *why);
void slabs_return(struct node_socket *socket);

/* names.c */

bool names_init(void);
int names_bind(struct node_socket *socket, const struct rds_name *name, struct refusal *why);
void names_unbind(struct node_socket *socket);
/* Once the network half has all of its messages. */
void names_leave_network(struct node_socket *socket);
struct node_socket *names_find(const union ibv_gid *address, uint16_t port);
/* The board's entry for another host's address, made if need be. */
int names_add_peer(const union ibv_gid *address, struct board_peer **peer, struct refusal *why);
/* ROUTE_SOCKET is for any address of this host. */
int names_route(const union ibv_gid *address, enum route *route, struct refusal *why);

/* sending.c */

/* Takes up to @most messages from the socket's send queue. */
void sending_take(struct node_socket *socket, unsigned most);
/* Lets the socket's programs reuse the room of the messages that are over. */
void sending_release(struct node_socket *socket);
/* Makes its messages do without the socket. False if that has to be tried again. */
bool sending_orphan(struct node_socket *socket);
void sending_cancel(struct node_socket *socket, const struct rds_name *destination);
/* Messages are numbered as they are taken. This takes all, and returns the last number. */
uint64_t sending_take_all(void);
bool sending_is_done_through(uint64_t number);
void sending_list(void (*visit)(void *context, const struct outgoing *message), void *context);

/* delivery.c */

/* sockets_deliver() in two steps, for a sender on this host. */
bool delivery_has_room(const struct envelope *envelope);
void delivery_relay(const struct envelope *envelope, const void *payload);
/* Passes on a change of the socket's stall, and keeps to the budget. */
void delivery_review(struct node_socket *socket);
void delivery_end_turn(uint64_t now);
void delivery_forget(struct node_socket *socket);
/* The budget has changed, or time has passed in which memory may have been freed. */
void delivery_review_budget(void);
/* The node holds this much more, or less, of closed sockets' messages for another host. */
void delivery_count_orphans(const union ibv_gid *address, int64_t bytes);
uint64_t delivery_unread_bytes(void);

/* regions.c */

bool regions_init(void);
int agent_open(uint64_t *number, int *segment, struct refusal *why);
void agents_sweep(void);
/* Puts the answer of a READ or an atomic where its sender wants it. */
bool agent_scatter(uint64_t number, const struct rds_iovec *pieces, unsigned count,
		   const void *data);
int region_open(struct node_socket *socket, const struct request *request, uint64_t *cookie,
		struct refusal *why);
/* Both refuse a key that is not the socket's. */
int region_check(struct node_socket *socket, uint32_t key, struct refusal *why);
int region_close(struct node_socket *socket, uint32_t key, struct refusal *why);
void region_was_used(struct node_socket *socket, uint32_t key);
void regions_close_all(struct node_socket *socket);
/* As sockets_serve_transfer(). */
int regions_serve(const struct rds_transfer *transfer, bool is_from_network);

/* requests.c */

void requests_accept(struct watch *listener, uint32_t events);
void requests_serve(struct node_socket *socket, const struct request *request, int reply_fd);
void requests_end_turn(void);

/* configure.c */

/* "KEY=VALUE" or "KEY = VALUE", separated by blanks, commas or lines. All or nothing. */
int configure(const char *text, size_t length, struct refusal *why);
/* How long the node now waits for users before it leaves. */
uint64_t configure_idle_time(void);
/* Gives a descriptor that takes such text. Complaints go to a copy of @error_fd. */
int configure_open(int error_fd, int *fd, struct refusal *why);
/* Applies what has been written to those descriptors so far. */
void configure_catch_up(void);

/* report.c and info.c write what REQUEST_REPORT and REQUEST_INFO give. */

void report_write(enum report_kind kind, FILE *file);
int info_write(int option, FILE *file, uint64_t *record_size);
void counters_list(void (*visit)(void *context, const char *name, uint64_t value), void *context);
