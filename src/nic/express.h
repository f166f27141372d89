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
bool express_receive(struct qp *qp, const struct packet_header *request, const void *payload);
bool express_post_receive(struct qp *qp, const struct ibv_recv_wr *wr);
bool express_post_shared_receive(struct srq *srq, const struct ibv_recv_wr *wr);
