/*
 * Acknowledgements, credits, stall notices and addresses. The first two ride on any header. What
 * finds no ride takes the control QP, where no data is ahead of it and no credit is needed.
 */
#include "rds/session.h"

#include <endian.h>

#define BODY_ROOM (CONTROL_SLOT_SIZE - RDS_HEADER_SIZE)

_Static_assert(ALTERNATES_MAX * sizeof(union ibv_gid) <= BODY_ROOM, "addresses fit in one SEND");

void control_stamp(struct rds_session *session, struct rds_header *header, uint8_t *bytes)
{
	header->ack = session->ack;
	header->credits = MIN(session->credits_owed, UINT8_MAX);
	session->credits_owed -= header->credits;
	session->ack_due = NEVER;
	rds_header_encode(header, bytes);
}

void control_heed(struct rds_session *session, const struct rds_header *header)
{
	session->credits += header->credits;
	if (unlikely(session->state != SESSION_UP))
		return;
	if (header->ack < session->connection->next_sequence)
		session->peer_ack = MAX(session->peer_ack, header->ack);
	messages_retire(session->connection, session->peer_ack);
}

static uint8_t *next_body(const struct rds_session *session)
{
	return lane_next_slot(&session->control) + RDS_HEADER_SIZE;
}

static void send_notice(struct rds_session *session, enum rds_kind kind, size_t length)
{
	struct rds_header header = { .length = length, .kind = kind };

	session->owes_heartbeat = false;
	control_stamp(session, &header, lane_next_slot(&session->control));
	lane_send(&session->control, session, RDS_HEADER_SIZE + length, 0);
}

/* As much of the difference from what the peer has been told as one SEND holds. */
static void send_stalls(struct rds_session *session)
{
	struct rds *rds = session->rds;
	const uint64_t *map = rds->ops->stalled_ports(rds, &session->connection->local);
	struct rds_map_word *words = (struct rds_map_word *)next_body(session);
	unsigned index = 0, listed = 0;

	for (; index < RDS_MAP_WORDS && listed < BODY_ROOM / sizeof(*words); index++) {
		if (map[index] == session->told_map[index])
			continue;
		session->told_map[index] = map[index];
		words[listed++] = (struct rds_map_word){ htobe16(index), htobe64(map[index]) };
	}
	session->owes_stalls = index < RDS_MAP_WORDS;
	if (!listed && session->has_told_stalls)
		return;
	count(rds, RDS_STALL_NOTICES_SENT);
	send_notice(session, session->has_told_stalls ? RDS_KIND_STALLS : RDS_KIND_FIRST_STALLS,
		    listed * sizeof(*words));
	session->has_told_stalls = true;
}

static void send_addresses(struct rds_session *session)
{
	union ibv_gid addresses[ALTERNATES_MAX];
	size_t size = routes_list_addresses(session->connection, addresses) * sizeof(*addresses);

	memcpy(next_body(session), addresses, size);
	session->owes_addresses = false;
	send_notice(session, RDS_KIND_ADDRESSES, size);
}

static bool owes_ack(const struct rds_session *session)
{
	return session->ack_due <= session->rds->now || session->owes_heartbeat ||
	       2 * session->credits_owed >= session->rds->config.credits;
}

void control_send(struct rds_session *session)
{
	while (session->may_use_control && lane_has_room(&session->control)) {
		if (unlikely(session->owes_stalls)) {
			send_stalls(session);
		} else if (unlikely(session->owes_addresses)) {
			send_addresses(session);
		} else if (owes_ack(session)) {
			count(session->rds, RDS_ACKS_SENT);
			send_notice(session, RDS_KIND_MESSAGE, 0);
		} else {
			return;
		}
	}
}

/* Those that the first notice skips are clear. A port that stays stalled is never seen to open. */
static bool take_stalls(struct rds_session *session, const struct rds_header *header,
			const struct rds_map_word *words)
{
	bool clears = header->kind == RDS_KIND_FIRST_STALLS;
	struct rds_connection *connection = session->connection;
	unsigned next = 0;

	count(session->rds, RDS_STALL_NOTICES_RECEIVED);
	for (size_t i = 0; i < header->length / sizeof(*words); i++) {
		unsigned index = be16toh(words[i].index);

		if (index >= RDS_MAP_WORDS ||
		    !stalls_take_word(connection, index, be64toh(words[i].bits)))
			return false;
		for (; clears && next < index; next++)
			stalls_take_word(connection, next, 0);
		next = index + 1;
	}
	for (; clears && next < RDS_MAP_WORDS; next++)
		stalls_take_word(connection, next, 0);
	return true;
}

static void take_addresses(struct rds_connection *connection, const uint8_t *body, uint32_t length)
{
	union ibv_gid address;

	connection->alternate_count = 0;
	for (; length >= sizeof(address) && connection->alternate_count < ALTERNATES_MAX;
	     length -= sizeof(address), body += sizeof(address)) {
		memcpy(&address, body, sizeof(address));
		if (gid_is_ipv4(&address) == gid_is_ipv4(&connection->remote) &&
		    !gid_equal(&address, &connection->remote))
			connection->alternates[connection->alternate_count++] = address;
	}
}

bool control_receive(struct rds_session *session, const uint8_t *bytes, uint32_t size)
{
	const uint8_t *body = bytes + RDS_HEADER_SIZE;
	struct rds_header header;

	if (size < RDS_HEADER_SIZE || !rds_header_decode(bytes, &header) ||
	    header.length != size - RDS_HEADER_SIZE)
		return false;
	session->may_use_control = true;
	control_heed(session, &header);
	if (header.kind == RDS_KIND_FIRST_STALLS || header.kind == RDS_KIND_STALLS)
		return take_stalls(session, &header, (const struct rds_map_word *)body);
	if (header.kind == RDS_KIND_ADDRESSES)
		take_addresses(session->connection, body, header.length);
	return true;
}
