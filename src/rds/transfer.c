/*
 * The RDMA operation that goes before a message. A region lies in a program and not in its node,
 * so between nodes the operation is a parcel, which the far node has that program carry out, and
 * answers. Linux's regions are its device's, and get the verb itself.
 *
 * Either way it is issued once: messages_take_back() reports one that a session's end has cut.
 */
#include "rds/session.h"

#include <endian.h>
#include <stdlib.h>

static const struct {
	enum rds_kind kind;
	enum ibv_wr_opcode verb;
} operations[] = {
	[TRANSFER_WRITE] = { RDS_KIND_WRITE, IBV_WR_RDMA_WRITE },
	[TRANSFER_READ] = { RDS_KIND_READ, IBV_WR_RDMA_READ },
	[TRANSFER_FETCH_ADD] = { RDS_KIND_FETCH_ADD, IBV_WR_ATOMIC_FETCH_AND_ADD },
	[TRANSFER_COMPARE_SWAP] = { RDS_KIND_COMPARE_SWAP, IBV_WR_ATOMIC_CMP_AND_SWP },
};

static bool is_atomic(const struct rds_transfer *transfer)
{
	return transfer->kind >= TRANSFER_FETCH_ADD;
}

static uint32_t answer_length(const struct rds_transfer *transfer)
{
	return transfer->kind == TRANSFER_WRITE ? 0 : transfer->length;
}

bool transfer_is_masked(const struct rds_transfer *transfer)
{
	const struct atomic_operands *operands = &transfer->operands;

	if (transfer->kind == TRANSFER_COMPARE_SWAP)
		return (operands->compare_mask & operands->swap_add_mask) != UINT64_MAX;
	return transfer->kind == TRANSFER_FETCH_ADD && operands->swap_add_mask;
}

bool transfer_is_alone(const struct outgoing *message)
{
	return message->transfer && message->transfer->is_silent && !message->envelope.length &&
	       !message->envelope.cookie;
}

static void post_verb(struct rds_session *session, struct outgoing *message)
{
	const struct rds_transfer *transfer = message->transfer;
	struct ibv_sge data = { (uintptr_t)transfer->data, transfer->length };
	struct ibv_send_wr request = { .wr_id = message->sequence,
				       .sg_list = &data,
				       .opcode = operations[transfer->kind].verb };

	if (is_atomic(transfer)) {
		request.wr.atomic.remote_addr = transfer->offset;
		request.wr.atomic.rkey = transfer->key;
		request.wr.atomic.swap = transfer->operands.swap_add;
		request.wr.atomic.compare_add = transfer->kind == TRANSFER_FETCH_ADD ?
							transfer->operands.swap_add :
							transfer->operands.compare;
	} else {
		request.wr.rdma.remote_addr = transfer->offset;
		request.wr.rdma.rkey = transfer->key;
	}
	lane_post(&session->data, session, &request);
	if (transfer_is_alone(message)) {
		list_append(&session->connection->sent, &message->link);
		session->parcel.message = NULL;
	}
}

void transfer_issue(struct rds_session *session)
{
	struct parcel *parcel = &session->parcel;
	const struct rds_transfer *transfer = parcel->message->transfer;
	const struct atomic_operands *operands = &transfer->operands;
	bool has_data = transfer->kind == TRANSFER_WRITE;

	count(session->rds, RDS_TRANSFERS_SENT);
	parcel->message->stage = STAGE_ISSUED;
	session->transfers_in_flight++;
	if (session->is_linux) {
		post_verb(session, parcel->message);
		return;
	}
	parcel->is_open = true;
	parcel->header = (struct rds_header){
		.sequence = parcel->message->sequence,
		.length = has_data ? transfer->length : sizeof(parcel->operands),
		.kind = operations[transfer->kind].kind,
		/* No region is so long that the limit lies inside it. */
		.cookie = transfer->key | MIN(transfer->offset, UINT32_MAX) << 32,
	};
	parcel->operands = (struct rds_operands){
		htobe32(transfer->length),	  htobe64(operands->swap_add),
		htobe64(operands->swap_add_mask), htobe64(operands->compare),
		htobe64(operands->compare_mask),
	};
	parcel->body = has_data && transfer->length ? transfer->data : &parcel->operands;
}

static bool read_request(const struct rds_header *header, const void *body,
			 struct rds_transfer *transfer)
{
	const struct rds_operands *operands = body;

	*transfer = (struct rds_transfer){
		.kind = TRANSFER_WRITE + (header->kind - RDS_KIND_WRITE),
		.key = (uint32_t)header->cookie,
		.offset = header->cookie >> 32,
		.length = header->length,
		.data = (void *)body,
	};
	if (transfer->kind == TRANSFER_WRITE)
		return true;
	if (header->length != sizeof(*operands))
		return false;
	transfer->length = be32toh(operands->length);
	transfer->operands = (struct atomic_operands){ be64toh(operands->swap_add),
						       be64toh(operands->swap_add_mask),
						       be64toh(operands->compare),
						       be64toh(operands->compare_mask) };
	return is_atomic(transfer) ? transfer->length == sizeof(uint64_t) :
				     transfer->length <= RDS_MESSAGE_MAX;
}

bool transfer_serve(struct rds_session *session, const struct rds_header *header, const void *body)
{
	struct rds *rds = session->rds;
	struct rds_transfer transfer;
	struct answer *answer;

	if (session->answer_count == TRANSFERS_MAX || !read_request(header, body, &transfer))
		return false;
	answer = malloc(sizeof(*answer) + answer_length(&transfer));
	if (!answer)
		return false;
	if (transfer.kind != TRANSFER_WRITE)
		transfer.data = answer->data;
	answer->header = (struct rds_header){ .sequence = header->sequence,
					      .length = answer_length(&transfer),
					      .kind = RDS_KIND_ANSWER };
	count(rds, RDS_TRANSFERS_SERVED);
	if (rds->ops->serve_transfer(rds, &transfer) != RDS_RDMA_SUCCESS) {
		answer->header.kind = RDS_KIND_REFUSAL;
		answer->header.length = 0;
		session->refused_sequence = header->sequence;
	}
	list_append(&session->answers, &answer->link);
	session->answer_count++;
	return true;
}

/* NULL if it has been cancelled. */
static struct outgoing *find_issuer(const struct rds_session *session, uint64_t sequence)
{
	struct outgoing *message = session->parcel.message;

	list_for_each(link, &session->connection->sent) {
		if (message_at(link)->sequence >= sequence) {
			message = message_at(link);
			break;
		}
	}
	return message && message->sequence == sequence && message->stage == STAGE_ISSUED ?
		       message :
		       NULL;
}

bool transfer_take_answer(struct rds_session *session, const struct rds_header *header,
			  const void *body)
{
	struct outgoing *message = find_issuer(session, header->sequence);
	bool is_refusal = header->kind == RDS_KIND_REFUSAL;

	if (!session->transfers_in_flight)
		return false;
	session->transfers_in_flight--;
	if (!message)
		return true;
	if (header->length != (is_refusal ? 0 : answer_length(message->transfer)))
		return false;
	if (header->length)
		memcpy(message->transfer->data, body, header->length);
	message->stage = is_refusal ? STAGE_REFUSED : STAGE_DONE;
	messages_retire(session->connection, session->peer_ack);
	return true;
}

void transfer_take_completion(struct rds_session *session, const struct ibv_wc *completion)
{
	struct outgoing *message = find_issuer(session, completion->wr_id);

	session->transfers_in_flight--;
	if (!message)
		return;
	if (completion->status == IBV_WC_REM_ACCESS_ERR)
		message->stage = STAGE_REFUSED;
	if (completion->status != IBV_WC_SUCCESS)
		return;
	message->stage = STAGE_DONE;
	if (transfer_is_alone(message))
		message_finish(message, 0, NULL);
	messages_retire(session->connection, session->peer_ack);
}
