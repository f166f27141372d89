/* SENDs on the data QP become parcels, and those go to sockets, once and in order. */
#include "rds/session.h"

#include <endian.h>
#include <stdlib.h>

/* Long enough for a reply to carry the acknowledgement. */
#define ACK_DELAY (500 * MICROSECOND)
/* Credits keep verbatim below this. Linux has none, and sends the rest again. */
#define BACKLOG_MAX (RDS_CREDITS_MAX + 1)

struct kept_send {
	struct list link;
	uint32_t size;
	uint8_t bytes[];
};

void assembly_free(struct assembly *assembly)
{
	list_for_each(link, &assembly->backlog)
		free(container_of(link, struct kept_send, link));
	free(assembly->bytes);
}

static bool keep_fragment(struct assembly *assembly, const uint8_t *bytes, uint32_t length)
{
	if (assembly->capacity < assembly->header.length) {
		uint8_t *larger = realloc(assembly->bytes, assembly->header.length);

		if (!larger)
			return false;
		assembly->bytes = larger;
		assembly->capacity = assembly->header.length;
	}
	if (length)
		memcpy(assembly->bytes + assembly->length, bytes, length);
	assembly->length += length;
	return true;
}

static bool keep_send(struct assembly *assembly, const uint8_t *bytes, uint32_t size)
{
	struct kept_send *kept =
		assembly->backlog_count < BACKLOG_MAX ? malloc(sizeof(*kept) + size) : NULL;

	if (!kept)
		return false;
	kept->size = size;
	memcpy(kept->bytes, bytes, size);
	list_append(&assembly->backlog, &kept->link);
	assembly->backlog_count++;
	return true;
}

/* Linux has no generations: a low number that is not marked as a repeat shows that it restarted. */
static bool is_duplicate(const struct rds_session *session, const struct rds_header *header)
{
	return header->sequence < session->connection->next_expected &&
	       (!session->is_linux || (header->flags & RDS_FLAG_RETRANSMITTED));
}

static bool deliver(struct rds_session *session, const uint8_t *tail, uint32_t tail_length)
{
	const struct assembly *assembly = &session->assembly;
	const struct rds_header *header = &assembly->header;
	struct rds_connection *connection = session->connection;
	struct iovec pieces[] = { { assembly->bytes, assembly->length },
				  { (void *)tail, tail_length } };
	unsigned first = !assembly->length;
	struct envelope envelope = {
		connection->remote,	  connection->local, header->source_port,
		header->destination_port, header->length,    header->cookie,
		header->used_key,
	};

	if (unlikely(header->kind == RDS_KIND_SILENCE ||
		     header->sequence == session->refused_sequence))
		return true;
	if (likely(header->destination_port))
		return session->rds->ops->deliver(session->rds, &envelope, pieces + first,
						  ARRAY_SIZE(pieces) - first);
	if (header->source_port)
		message_answer_ping(connection, header->source_port);
	return true;
}

/* False if its socket has no room. */
static bool take_message(struct rds_session *session, const uint8_t *tail, uint32_t tail_length)
{
	const struct rds_header *header = &session->assembly.header;
	struct rds *rds = session->rds;

	if (unlikely(is_duplicate(session, header))) {
		count(rds, RDS_DUPLICATES);
	} else if (likely(deliver(session, tail, tail_length))) {
		count(rds, RDS_MESSAGES_RECEIVED);
		session->connection->next_expected = header->sequence + 1;
	} else {
		return false;
	}
	session->ack = MAX(session->ack, header->sequence);
	session->ack_due = header->flags & RDS_FLAG_ACK_REQUIRED ?
				   0 :
				   MIN(session->ack_due, rds->now + ACK_DELAY);
	session->assembly.length = 0;
	return true;
}

static bool take_map(struct rds_session *session, const uint8_t *body)
{
	count(session->rds, RDS_STALL_NOTICES_RECEIVED);
	for (unsigned index = 0; index < RDS_MAP_WORDS; index++) {
		uint64_t bits;

		memcpy(&bits, body + index * sizeof(bits), sizeof(bits));
		if (!stalls_take_word(session->connection, index, le64toh(bits)))
			return false;
	}
	return true;
}

static bool take_hello(struct rds_session *session, const uint8_t *body)
{
	struct rds_hello hello;

	rds_hello_decode(body, &hello);
	return session->state == SESSION_ACCEPTED && session_open(session, &hello);
}

static COLD bool take_other(struct rds_session *session, const uint8_t *tail, uint32_t tail_length)
{
	struct assembly *assembly = &session->assembly;
	const struct rds_header *header = &assembly->header;

	if (!keep_fragment(assembly, tail, tail_length))
		return false;
	assembly->length = 0;
	/* Its transfers are verbs, and an answer would end one while the engine has its data. */
	if (session->is_linux && header->kind != RDS_KIND_MESSAGE)
		return false;
	switch (header->kind) {
	case RDS_KIND_MESSAGE:
		return header->length == sizeof(session->told_map) &&
		       take_map(session, assembly->bytes);
	case RDS_KIND_HELLO:
		return header->length == RDS_HELLO_SIZE && take_hello(session, assembly->bytes);
	case RDS_KIND_WRITE ... RDS_KIND_COMPARE_SWAP:
		return transfer_serve(session, header, assembly->bytes);
	case RDS_KIND_ANSWER:
	case RDS_KIND_REFUSAL:
		return transfer_take_answer(session, header, assembly->bytes);
	default:
		return false;
	}
}

static bool take_parcel(struct rds_session *session, const uint8_t *tail, uint32_t tail_length)
{
	struct assembly *assembly = &session->assembly;
	const struct rds_header *header = &assembly->header;

	if (unlikely((header->kind != RDS_KIND_MESSAGE && header->kind != RDS_KIND_SILENCE) ||
		     (header->flags & RDS_FLAG_MAP)))
		return take_other(session, tail, tail_length);
	if (likely(take_message(session, tail, tail_length)))
		return true;
	count(session->rds, RDS_DELIVERIES_DEFERRED);
	assembly->is_deferred = true;
	return keep_fragment(assembly, tail, tail_length);
}

static bool is_ack_only(const struct rds_header *header)
{
	return !header->source_port && !header->destination_port && !header->length &&
	       header->kind == RDS_KIND_MESSAGE;
}

static bool admit(struct rds_session *session, const struct rds_header *header)
{
	struct assembly *assembly = &session->assembly;
	const struct rds_header *first = &assembly->header;

	if (assembly->length)
		return header->sequence == first->sequence && header->length == first->length &&
		       header->kind == first->kind && header->source_port == first->source_port &&
		       header->destination_port == first->destination_port;
	assembly->header = *header;
	return header->length <= RDS_MESSAGE_MAX &&
	       (session->state == SESSION_UP || header->kind == RDS_KIND_HELLO);
}

/* Takes the fragments of one SEND, up to one that is deferred. Returns the bytes used, or -1. */
static int32_t take_fragments(struct rds_session *session, const uint8_t *bytes, uint32_t size)
{
	struct assembly *assembly = &session->assembly;
	uint32_t used = 0;

	while (size - used >= RDS_HEADER_SIZE && !assembly->is_deferred) {
		struct rds_header header;
		uint32_t left, length;

		if (unlikely(!rds_header_decode(bytes + used, &header)))
			return -1;
		used += RDS_HEADER_SIZE;
		control_heed(session, &header);
		if (unlikely(is_ack_only(&header)))
			continue;
		if (unlikely(!admit(session, &header)))
			return -1;
		session->last_traffic = session->rds->now;
		left = header.length - assembly->length;
		length = MIN(left, size - used);
		if (unlikely(length == left ? !take_parcel(session, bytes + used, length) :
					      !keep_fragment(assembly, bytes + used, length)))
			return -1;
		used += length;
	}
	session->credits_owed += !assembly->is_deferred && !session->is_linux;
	return (int32_t)used;
}

bool receive_data(struct rds_session *session, const uint8_t *bytes, uint32_t size)
{
	struct assembly *assembly = &session->assembly;
	int32_t used;

	/* This has overtaken the RTU. */
	if (unlikely(session->state == SESSION_ACCEPTED) && session->is_linux &&
	    !session_open(session, NULL))
		return false;
	used = size < RDS_HEADER_SIZE ? -1 : take_fragments(session, bytes, size);
	return used >= 0 && (likely(!assembly->is_deferred) ||
			     keep_send(assembly, bytes + used, size - (uint32_t)used));
}

bool receive_backlog(struct rds_session *session)
{
	struct assembly *assembly = &session->assembly;

	assembly->is_deferred = !take_message(session, assembly->bytes, 0);
	if (assembly->is_deferred)
		return true;
	list_for_each(node, &assembly->backlog) {
		struct kept_send *kept = container_of(node, struct kept_send, link);
		int32_t used = take_fragments(session, kept->bytes, kept->size);

		if (used < 0)
			return false;
		kept->size -= used;
		if (assembly->is_deferred) {
			memmove(kept->bytes, kept->bytes + used, kept->size);
			break;
		}
		list_remove(&kept->link);
		free(kept);
		assembly->backlog_count--;
	}
	return true;
}
