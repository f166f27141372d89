/*
 * Where the node's two halves meet. The socket half serves this host's programs and runs the loop;
 * the network half talks to other nodes. network_*() are the network half's, and sockets_*() the
 * socket half's. All run on the loop's thread, and no sockets_*() calls back into the network half.
 */
#pragma once

#include "base/refusal.h"
#include "node/config.h"
#include "rds/message.h"

#include <sys/uio.h>

/* The network half. Unless it says so, only the first is called before there is an interface. */

/*
 * A socket, or `verbatim rds node`, wants this interface served. Called again for the same one
 * whenever a socket is bound. @config stays where it is, and changes between calls.
 */
int network_use_interface(const char *name, const struct node_config *config, struct refusal *why);
/* Once for each call above that succeeded. What has been sent is still delivered. */
void network_leave_interface(const char *name);

/* Only queues. For each socket and destination, messages come in the order of sending. */
void network_send(struct outgoing *message);
/* RDS_CANCEL_SENT_TO. Calls sockets_finish() before it returns. */
void network_cancel(struct outgoing *message);

/* What sockets_stalled_ports() gives for this address has changed. */
void network_stalls_changed(const union ibv_gid *address);
void network_config_changed(void);

/* A key for a region of a socket that other hosts may reach, by which Linux's verbs find it too. */
int network_open_key(uint64_t length, uint32_t *key, struct refusal *why);
/* The one call that a sockets_*() may make. */
void network_close_key(uint32_t key);

/* Does whatever can be done without waiting. False if there was nothing. */
bool network_poll(uint64_t now);
/*
 * The loop is about to sleep, until *@fd, which may be -1, is readable, or the time that this
 * returns, which may be NEVER, or 0 to have it poll again.
 */
uint64_t network_prepare_to_sleep(int *fd);

/* Every so often: lets go of addresses that have left this host. */
void network_sweep(void);

/* Whether the node may leave, as far as other hosts are concerned. */
bool network_is_idle(void);
/* Frees the ports of the connection manager, which the next node needs. Needs no interface. */
void network_stop_listening(void);
/* After that, before the node exits: says goodbye to its peers. */
void network_stop(void);

void network_list_connections(void (*visit)(void *context, const struct connection_report *report),
			      void *context);
/* Names have up to 31 characters, of a-z and '_'. Needs no interface. */
void network_list_counters(void (*visit)(void *context, const char *name, uint64_t value),
			   void *context);

/* The socket half. */

/*
 * The message is over, and so is its transfer. @error is 0 if the peer has acknowledged it,
 * ECANCELED after network_cancel(), or else the errno that its sender is to get, after a line in
 * the log that says @reason. @transfer_status is RDS_RDMA_SUCCESS or another of <linux/rds.h>.
 */
void sockets_finish(struct outgoing *message, int error, const char *reason, int transfer_status);

/*
 * A whole message has arrived, for a port other than 0: pings are the network half's. It is dropped
 * and counted if nobody who may hear it has the port. A stalled port still takes what was on its
 * way; false means that 16 MiB of that have piled up, and that it has to be offered again later.
 */
bool sockets_deliver(const struct envelope *envelope, const struct iovec *pieces, unsigned count);

bool sockets_are_bound_to(const union ibv_gid *address);
/* The map to send to peers, for an address of this host. Never NULL. */
const uint64_t *sockets_stalled_ports(const union ibv_gid *address);
/* A peer has said that a port of one of its addresses is stalled, or no longer is. */
void sockets_set_peer_port(const union ibv_gid *address, uint16_t port, bool is_stalled);

/*
 * A peer's transfer, or a part of one, on a region that a program here has registered. Done when it
 * returns RDS_RDMA_SUCCESS; otherwise RDS_RDMA_REMOTE_ERROR.
 */
int sockets_serve_transfer(const struct rds_transfer *transfer);
