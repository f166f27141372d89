/*
 * The peer's stalled ports. Sockets refuse new messages for them, but have accepted some already.
 * Those go on, up to an overdraft, so that they do not fill a sender's buffer and block its other
 * ports. The rest are parked, so that they do not fill the peer's memory.
 */
#include "rds/connection.h"

#include <stdlib.h>

#define OVERDRAFT (2 << 20)
#define WORD_BITS 64

static uint32_t *overdraft_of(struct rds_connection *connection, uint16_t port)
{
	return &connection->overdrafts[port % OVERDRAFT_GROUPS];
}

/* They are older than what is queued. Those that are still stalled get parked again. */
static void unpark(struct rds_connection *connection)
{
	list_splice(&connection->parked, &connection->queued);
	list_splice(&connection->queued, &connection->parked);
}

bool stalls_take_word(struct rds_connection *connection, unsigned index, uint64_t bits)
{
	struct rds *rds = connection->rds;

	if (!connection->peer_map && bits)
		connection->peer_map = calloc(RDS_MAP_WORDS, sizeof(uint64_t));
	if (!connection->peer_map)
		return !bits;
	for (uint64_t changes = connection->peer_map[index] ^ bits; changes;
	     changes &= changes - 1) {
		unsigned bit = __builtin_ctzll(changes);
		uint16_t port = index * WORD_BITS + bit;
		bool is_stalled = bits >> bit & 1;

		connection->peer_stall_count += is_stalled ? 1 : -1;
		rds->ops->set_peer_port(rds, &connection->remote, port, is_stalled);
		if (!is_stalled) {
			*overdraft_of(connection, port) = 0;
			unpark(connection);
		}
	}
	connection->peer_map[index] = bits;
	return true;
}

void stalls_forget(struct rds_connection *connection)
{
	for (unsigned index = 0; connection->peer_stall_count; index++)
		stalls_take_word(connection, index, 0);
	free(connection->peer_map);
	connection->peer_map = NULL;
}

bool stalls_hold_back(struct rds_connection *connection, const struct outgoing *message)
{
	uint16_t port = message->envelope.destination_port;
	uint32_t *overdraft = overdraft_of(connection, port);

	if (!(connection->peer_map[port / WORD_BITS] >> port % WORD_BITS & 1))
		return false;
	if (*overdraft >= OVERDRAFT)
		return true;
	*overdraft += RDS_HEADER_SIZE + message->envelope.length;
	return false;
}
