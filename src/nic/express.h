/*
 * The common case, predicted: a SEND or WRITE of one packet, from or to one stretch of resident
 * memory, on a QP with nothing else going on. Like TCP's header prediction, these take the steps of
 * the requester and the responder with the branches already decided. They know no errors: given
 * anything unusual they return false, and the general path starts from the beginning.
 */
#pragma once

#include "nic/qp.h"

/* Stages, posts and sends the request. */
bool express_send(struct qp *qp, const struct ibv_send_wr *wr, const struct path *path);
/* For a plain ACK. */
bool express_take_ack(struct qp *qp, const struct packet_header *ack);
bool express_receive(struct qp *qp, const struct packet_header *request, const void *payload,
		     const struct path *path);

/* Requests in a row that differ only in their data. They share the checks of the QP, and an ACK. */
struct express_train {
	struct qp *qp;
	const struct path *datagram_path; /* NULL unless the QP is UD */
	uint64_t kind, sequence;
	uint32_t count, bytes;
};

/* If it succeeds, the engine gets no other call until the end. */
bool express_train_begin(struct express_train *train, struct qp *qp,
			 const struct packet_header *first, const struct path *path);
bool express_train_take(struct express_train *train, const struct packet_header *request,
			const void *payload);
void express_train_end(const struct express_train *train);

bool express_post_receive(struct qp *qp, const struct ibv_recv_wr *wr);
bool express_post_shared_receive(struct srq *srq, const struct ibv_recv_wr *wr);
