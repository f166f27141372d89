/* What the node shares with all its sockets. Only the node writes it, but for the two sets. */
#pragma once

#include "rds/message.h"
#include "socket/queue.h"

#define MAX_SOCKETS 65536
#define MAX_PEERS 8192

/* Sockets by their slots. A bit in the summary stands for a word that may have some. */
struct slot_set {
	alignas(CACHE_LINE) _Atomic uint64_t summary[MAX_SOCKETS / 64 / 64];
	_Atomic uint64_t words[MAX_SOCKETS / 64];
};

/* An address that has been found to be another host's. Entries stay as long as the node. */
struct board_peer {
	union ibv_gid address;
	_Atomic uint32_t map; /* its place in maps[], from 1. Zero while the entry is free */
	_Atomic bool has_moved_here;
	_Atomic bool is_backed_up; /* with closed sockets' messages, which stalls all its ports */
};

struct board {
	pthread_mutex_t life; /* the node holds it */
	_Atomic uint32_t spin_us;

	alignas(CACHE_LINE) _Atomic uint32_t naps; /* odd while the node sleeps */
	_Atomic int cpu;			   /* where it last ran */
	struct slot_set calling;		   /* those that the node should look at */
	struct slot_set refused;		   /* those that wait for a stalled port */

	struct board_peer peers[2 * MAX_PEERS];
	_Atomic uint64_t maps[MAX_PEERS + 1][RDS_MAP_WORDS];
};

static inline bool node_is_alive(const struct board *board)
{
	return robust_lock_is_held(&board->life);
}

void slot_set_add(struct slot_set *set, unsigned slot);
bool slot_set_is_empty(const struct slot_set *set);
/* Takes each slot out, and then visits it. */
void slot_set_drain(struct slot_set *set, void (*visit)(void *context, unsigned slot),
		    void *context);

/* The entry for an address, or the free one where it would go. */
struct board_peer *board_find_peer(struct board *board, const union ibv_gid *address);

static inline bool peer_port_is_stalled(const struct board *board, const struct board_peer *peer,
					uint16_t port)
{
	return peer->is_backed_up || board->maps[peer->map][port / 64] >> port % 64 & 1;
}
