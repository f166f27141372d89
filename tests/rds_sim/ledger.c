#include "rds_sim/ledger.h"

#include <stdlib.h>

#define TRANSFER_OFFSET 24

enum content {
	PAYLOAD,
	WRITTEN,
	ANSWERED,
};

static void *content_of(const struct letter *letter, enum content content, size_t length)
{
	void *bytes = sim_allocate(length + 1);

	random_fill(&(struct random){ (uint64_t)letter->number << 2 | content }, bytes, length);
	return bytes;
}

static void assert_content(const struct letter *letter, enum content content,
			   const struct iovec *pieces, unsigned count, size_t length)
{
	uint8_t *expected = content_of(letter, content, length);
	size_t offset = 0;

	for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
		assert_in_range(piece->iov_len, 0, length - offset);
		assert_true(!piece->iov_len ||
			    !memcmp(piece->iov_base, expected + offset, piece->iov_len));
		offset += piece->iov_len;
	}
	assert_int_equal(offset, length);
	free(expected);
}

/* Its number travels as the key, so that an empty message has one too. */
struct letter *letter_write(struct node *from, struct node *to, uint16_t port, uint32_t length)
{
	struct cluster *cluster = from->cluster;
	struct letter *letter = sim_allocate(sizeof(*letter));

	if (!(cluster->letter_count & (cluster->letter_count - 1)))
		cluster->letters = reallocarray(cluster->letters, 2 * cluster->letter_count + 1,
						sizeof(void *));
	assert_non_null(cluster->letters);
	cluster->letters[cluster->letter_count++] = letter;
	letter->from = from;
	letter->to = to;
	letter->number = cluster->letter_count;
	letter->message.envelope = (struct envelope){
		node_address(from, 0),	    node_address(to, 0), SOURCE_PORT, port, length,
		.used_key = letter->number,
	};
	letter->message.payload = content_of(letter, PAYLOAD, length);
	return letter;
}

void letter_add_transfer(struct letter *letter, enum transfer_kind kind, uint32_t length)
{
	letter->transfer = (struct rds_transfer){
		.kind = kind,
		.key = letter->number,
		.offset = TRANSFER_OFFSET,
		.length = kind >= TRANSFER_FETCH_ADD ? sizeof(uint64_t) : length,
	};
	if (kind >= TRANSFER_FETCH_ADD)
		random_fill(&letter->from->cluster->sim.random, &letter->transfer.operands,
			    sizeof(letter->transfer.operands));
	letter->transfer.data = content_of(letter, WRITTEN, letter->transfer.length);
	letter->message.transfer = &letter->transfer;
}

struct letter *letter_post(struct letter *letter)
{
	rds_send(&letter->from->rds, &letter->message);
	return letter;
}

struct letter *letter_send(struct node *from, struct node *to, uint16_t port, uint32_t length)
{
	return letter_post(letter_write(from, to, port, length));
}

void letter_cancel(struct letter *letter)
{
	letter->is_cancelled = true;
	rds_cancel(&letter->message);
	assert_true(letter->is_over);
}

void letter_move(struct letter *letter)
{
	void *old = (void *)letter->message.payload;

	letter->message.payload = content_of(letter, PAYLOAD, letter->message.envelope.length);
	explicit_bzero(old, letter->message.envelope.length);
	free(old);
}

static struct letter *letter_for(struct rds *rds, unsigned number)
{
	struct node *node = container_of(rds, struct node, rds);

	assert_in_range(number, 1, node->cluster->letter_count);
	assert_ptr_equal(node->cluster->letters[number - 1]->to, node);
	return node->cluster->letters[number - 1];
}

static bool is_meant_to_arrive(const struct letter *letter)
{
	const struct envelope *envelope = &letter->message.envelope;

	return envelope->destination_port && !letter->is_refusable &&
	       !(letter->transfer.is_silent && !envelope->length && !envelope->cookie);
}

static void assert_not_overtaken(const struct letter *letter)
{
	const struct cluster *cluster = letter->from->cluster;

	for (unsigned i = letter->number; i < cluster->letter_count; i++) {
		const struct letter *later = cluster->letters[i];

		if (later->is_delivered && later->from == letter->from && later->to == letter->to &&
		    later->message.envelope.destination_port ==
			    letter->message.envelope.destination_port)
			fail_msg("letter %u came after letter %u", letter->number, later->number);
	}
}

bool ledger_deliver(struct rds *rds, const struct envelope *envelope, const struct iovec *pieces,
		    unsigned count)
{
	struct node *node = container_of(rds, struct node, rds);
	const struct envelope *sent;
	struct letter *letter;

	if (node->is_full)
		return false;
	if (!envelope->source_port) {
		assert_int_equal(envelope->destination_port, SOURCE_PORT);
		assert_int_equal(envelope->length, 0);
		node->pongs++;
		return true;
	}
	letter = letter_for(rds, envelope->used_key);
	sent = &letter->message.envelope;
	assert_true(gid_equal(&envelope->source, &sent->source));
	assert_true(gid_equal(&envelope->destination, &sent->destination));
	assert_int_equal(envelope->source_port, sent->source_port);
	assert_int_equal(envelope->destination_port, sent->destination_port);
	assert_int_equal(envelope->length, sent->length);
	assert_int_equal(envelope->cookie, sent->cookie);
	assert_content(letter, PAYLOAD, pieces, count, sent->length);
	assert_true(is_meant_to_arrive(letter));
	assert_true(!letter->message.transfer || letter->is_executed || node->cluster->hides_marks);
	if (letter->is_delivered)
		fail_msg("letter %u came twice", letter->number);
	assert_not_overtaken(letter);
	letter->is_delivered = true;
	return true;
}

int ledger_serve_transfer(struct rds *rds, const struct rds_transfer *transfer)
{
	struct letter *letter = letter_for(rds, transfer->key);
	void *answer;

	if (letter->is_executed)
		fail_msg("the transfer of letter %u ran twice", letter->number);
	letter->is_executed = true;
	assert_int_equal(transfer->kind, letter->transfer.kind);
	assert_int_equal(transfer->offset, letter->transfer.offset);
	assert_int_equal(transfer->length, letter->transfer.length);
	assert_memory_equal(&transfer->operands, &letter->transfer.operands,
			    sizeof(transfer->operands));
	if (letter->is_refusable)
		return RDS_RDMA_REMOTE_ERROR;
	if (transfer->kind == TRANSFER_WRITE) {
		assert_content(letter, WRITTEN, &(struct iovec){ transfer->data, transfer->length },
			       1, transfer->length);
	} else {
		answer = content_of(letter, ANSWERED, transfer->length);
		memcpy(transfer->data, answer, transfer->length);
		free(answer);
	}
	return RDS_RDMA_SUCCESS;
}

static void check_transfer(const struct letter *letter)
{
	const struct rds_transfer *transfer = &letter->transfer;

	if (!letter->error)
		assert_int_equal(letter->transfer_status,
				 letter->is_refusable ? RDS_RDMA_REMOTE_ERROR : RDS_RDMA_SUCCESS);
	if (letter->transfer_status != RDS_RDMA_SUCCESS || letter->from->cluster->hides_marks)
		return;
	assert_true(letter->is_executed);
	if (transfer->kind != TRANSFER_WRITE)
		assert_content(letter, ANSWERED,
			       &(struct iovec){ transfer->data, transfer->length }, 1,
			       transfer->length);
}

static bool is_excused(const struct letter *letter, int error)
{
	switch (error) {
	case ECANCELED:
		return letter->is_cancelled;
	case ESHUTDOWN:
		return !letter->from->is_running;
	case ETIMEDOUT:
		return letter->message.is_orphan;
	case ECONNRESET:
		return letter->has_lost_node || letter->message.transfer;
	default:
		return error == EOPNOTSUPP && letter->message.transfer;
	}
}

void ledger_finish(struct rds *rds, struct outgoing *message, int error, const char *reason,
		   int transfer_status)
{
	struct letter *letter = container_of(message, struct letter, message);

	assert_false(letter->is_over);
	letter->is_over = true;
	letter->error = error;
	letter->transfer_status = transfer_status;
	if (error && !is_excused(letter, error))
		fail_msg("letter %u failed with %d: %s", letter->number, error, reason);
	assert_true(!error || error == ECANCELED || reason);
	if (!error && is_meant_to_arrive(letter) && !letter->is_delivered)
		fail_msg("letter %u was acknowledged, and has not arrived", letter->number);
	if (message->transfer)
		check_transfer(letter);
	/* So that a sanitizer sees any later use. */
	free((void *)message->payload);
	message->payload = NULL;
	if (!letter->from->cluster->hides_marks) {
		free(letter->transfer.data);
		letter->transfer.data = NULL;
	}
}

void ledger_note_death(struct node *node)
{
	for (unsigned i = 0; i < node->cluster->letter_count; i++) {
		struct letter *letter = node->cluster->letters[i];

		letter->has_lost_node |= !letter->is_over && letter->to == node;
	}
}

uint64_t ledger_settle(struct cluster *cluster, uint64_t patience)
{
	uint64_t start = cluster_now(cluster);

	for (unsigned i = 0; i < cluster->letter_count; i++) {
		while (!cluster->letters[i]->is_over) {
			if (cluster_now(cluster) - start >= patience)
				fail_msg("letter %u is not over", i + 1);
			cluster_run(cluster, MILLISECOND);
		}
	}
	return cluster_now(cluster) - start;
}

uint64_t ledger_deliver_all(struct cluster *cluster, uint64_t patience)
{
	uint64_t duration = ledger_settle(cluster, patience);

	for (unsigned i = 0; i < cluster->letter_count; i++)
		assert_int_equal(cluster->letters[i]->error, 0);
	return duration;
}

void ledger_free(struct cluster *cluster)
{
	for (unsigned i = 0; i < cluster->letter_count; i++) {
		assert_true(cluster->letters[i]->is_over);
		free(cluster->letters[i]->transfer.data);
		free(cluster->letters[i]);
	}
	free(cluster->letters);
}
