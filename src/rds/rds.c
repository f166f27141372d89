/* What all connections share: the CQ, the receive buffers, and the loop that serves them. */
#include "nic/key.h"
#include "rds/session.h"

#include <stdlib.h>

#define COMPLETION_BATCH 32
#define LATE (50 * MILLISECOND)
/* The wr_id of a receive has this and the buffer's number. A failed completion has no opcode. */
#define RECEIVE_TAG (UINT64_C(1) << 63)

static uint8_t *buffer_at(const struct rds_queues *queues, uint32_t number)
{
	return queues->buffers + (size_t)number * queues->buffer_size;
}

/* It fails only on an SRQ that has failed, and the event has said so. */
static void post_buffer(const struct rds *rds, const struct rds_queues *queues, uint32_t number)
{
	struct ibv_sge buffer = { (uintptr_t)buffer_at(queues, number), queues->buffer_size,
				  rds->lkey };
	struct refusal why;

	srq_post(queues->srq, &(struct ibv_recv_wr){ RECEIVE_TAG | number, NULL, &buffer, 1 },
		 &why);
}

static void close_queues(struct rds_queues *queues)
{
	struct refusal why;

	if (queues->srq)
		srq_destroy(queues->srq, &why);
	if (queues->cq)
		cq_destroy(queues->cq, &why);
	free(queues->buffers);
}

static int open_queues(struct rds *rds, const struct rds_config *config, struct rds_queues *queues,
		       struct refusal *why)
{
	struct srq_attr srq = { .sizes = { config->receive_ring, 1 } };
	struct cq_attr cq = { .size = config->receive_ring };
	uint32_t size =
		round_up(MAX(config->mtu, RDS_HEADER_SIZE + RDS_LINUX_FRAGMENT), CACHE_LINE);
	int error;

	*queues = (struct rds_queues){
		.buffers = aligned_alloc(CACHE_LINE, (size_t)size * config->receive_ring),
		.buffer_size = size,
	};
	if (!queues->buffers)
		return refuse_out_of_memory(why);
	error = cq_create(rds->nic, &cq, &rds->queue_owner, &queues->cq, why) ?:
			srq_create(rds->pd, &srq, &rds->queue_owner, &queues->srq, why);
	if (error) {
		close_queues(queues);
		return error;
	}
	for (uint32_t number = 0; number < config->receive_ring; number++)
		post_buffer(rds, queues, number);
	return 0;
}

static void free_ended_sessions(struct rds *rds)
{
	while (!list_is_empty(&rds->ended_sessions))
		session_free(
			container_of(list_pop(&rds->ended_sessions), struct rds_session, link));
}

static int replace_queues(struct rds *rds, const struct rds_config *config, struct refusal *why)
{
	struct rds_queues fresh;
	int error = open_queues(rds, config, &fresh, why);

	if (error)
		return error;
	list_for_each(link, &rds->connections)
		connection_part(container_of(link, struct rds_connection, link), PARTING_QUIET);
	free_ended_sessions(rds);
	close_queues(&rds->queues);
	rds->queues = fresh;
	rds->completions_due = config->receive_ring;
	rds->has_broken_queues = false;
	return 0;
}

static void note_queue_event(struct nic_owner *owner, enum ibv_event_type type)
{
	container_of(owner, struct rds, queue_owner)->has_broken_queues = true;
}

int rds_init(struct rds *rds, struct nic *nic, const struct rds_ops *ops,
	     const struct rds_config *config, struct refusal *why)
{
	struct region_attr memory = { .length = UINTPTR_MAX, .access = IBV_ACCESS_LOCAL_WRITE };
	int error;

	*rds = (struct rds){ nic, ops, *config, .queue_owner = { note_queue_event } };
	list_init(&rds->connections);
	list_init(&rds->busy);
	list_init(&rds->ended_sessions);
	if (!hash_table_init(&rds->connection_table, draw_random(rds)))
		return refuse_out_of_memory(why);
	error = pd_create(nic, &rds->pd, why) ?: region_create(rds->pd, &memory, &rds->memory, why);
	if (!error) {
		rds->lkey = rds->memory->key->lkey;
		error = replace_queues(rds, config, why);
	}
	if (error)
		rds_finish(rds);
	return error;
}

void rds_finish(struct rds *rds)
{
	struct refusal why;

	list_for_each(link, &rds->connections)
		connection_remove(container_of(link, struct rds_connection, link));
	free_ended_sessions(rds);
	close_queues(&rds->queues);
	if (rds->memory)
		region_destroy(rds->memory, &why);
	if (rds->pd)
		pd_destroy(rds->pd, &why);
	hash_table_free(&rds->connection_table);
	timer_heap_free(&rds->timers);
}

int rds_configure(struct rds *rds, const struct rds_config *config, struct refusal *why)
{
	bool keeps_queues = config->mtu == rds->config.mtu &&
			    config->credits == rds->config.credits &&
			    config->receive_ring == rds->config.receive_ring;
	int error = keeps_queues ? 0 : replace_queues(rds, config, why);

	if (error)
		return error;
	rds->config = *config;
	list_for_each(link, &rds->connections) {
		struct rds_connection *connection = container_of(link, struct rds_connection, link);

		connection->next_orphan_check = 0;
		connection_wake(connection);
	}
	return 0;
}

void rds_stalls_changed(struct rds *rds, const union ibv_gid *address)
{
	list_for_each(link, &rds->connections) {
		struct rds_connection *connection = container_of(link, struct rds_connection, link);

		if (connection->session && gid_equal(&connection->local, address)) {
			connection->session->owes_stalls = true;
			connection_wake(connection);
		}
	}
}

void rds_ports_changed(struct rds *rds)
{
	list_for_each(link, &rds->connections) {
		struct rds_connection *connection = container_of(link, struct rds_connection, link);
		struct rds_session *session = connection->session;

		if (session && !route_is_up(&session->route))
			connection_part(connection, PARTING_ROUTE);
		else if (session)
			session->owes_addresses = true;
		connection->attempts = 0;
		connection->next_attempt = 0;
		connection_wake(connection);
	}
}

void rds_disown(struct rds *rds, bool (*has_sockets)(const union ibv_gid *address))
{
	list_for_each(link, &rds->connections) {
		struct rds_connection *connection = container_of(link, struct rds_connection, link);

		/* A peer that has not had the call would not hear the goodbye. */
		if (connection->message_count == connection->pong_count && !connection->owes_call &&
		    !has_sockets(&connection->local) &&
		    !port_find_by_gid(rds->nic, &connection->local))
			connection_remove(connection);
	}
}

static void take_send(struct rds_session *session, struct lane *lane,
		      const struct ibv_wc *completion)
{
	/* Starting over keeps a quiet session within a few cache lines. */
	if (!--lane->in_flight)
		lane->next_slot = 0;
	session->last_progress = session->rds->now;
	if (unlikely(completion->wr_id))
		transfer_take_completion(session, completion);
}

static bool take_receive(struct rds_session *session, const struct lane *lane,
			 const struct ibv_wc *completion)
{
	const uint8_t *bytes = buffer_at(&session->rds->queues, (uint32_t)completion->wr_id);

	if (lane == &session->data ? receive_data(session, bytes, completion->byte_len) :
				     control_receive(session, bytes, completion->byte_len))
		return true;
	count(session->rds, RDS_PROTOCOL_ERRORS);
	return false;
}

static void take_completion(struct rds *rds, const struct ibv_wc *completion)
{
	const struct qp *qp = qp_find(rds->nic, completion->qp_num);
	struct rds_session *session = container_of(qp->owner, struct rds_session, owner);
	struct lane *lane = qp == session->data.qp ? &session->data : &session->control;
	bool is_sound = completion->status == IBV_WC_SUCCESS;

	if (unlikely(session->state == SESSION_ENDED))
		return;
	if (!(completion->wr_id & RECEIVE_TAG))
		take_send(session, lane, completion);
	else if (likely(is_sound))
		is_sound = take_receive(session, lane, completion);
	if (likely(is_sound))
		connection_wake(session->connection);
	else if (completion->status == IBV_WC_RETRY_EXC_ERR)
		connection_part(session->connection, PARTING_ROUTE);
	else
		connection_part(session->connection, PARTING_FAULT);
}

static bool take_completions(struct rds *rds)
{
	struct ibv_wc completions[COMPLETION_BATCH];
	bool has_worked = false;
	int polled;

	while ((polled = cq_poll(rds->queues.cq, COMPLETION_BATCH, completions))) {
		for (const struct ibv_wc *one = completions; one < completions + polled; one++) {
			take_completion(rds, one);
			if (one->wr_id & RECEIVE_TAG)
				post_buffer(rds, &rds->queues, (uint32_t)one->wr_id);
		}
		has_worked = true;
	}
	return has_worked;
}

/* If we have been stopped or starved, the silence was ours, and answers are waiting to be read. */
static void ring(struct rds_connection *connection)
{
	uint64_t now = connection->rds->now;

	if (connection->session && now - connection->timer.deadline > LATE)
		connection->session->last_progress = now;
	connection_wake(connection);
}

bool rds_poll(struct rds *rds, uint64_t now)
{
	struct timer *timer;
	struct refusal why;
	bool has_worked;

	/* The caller's reading may be older than our last, and ages must not turn negative. */
	rds->now = MAX(rds->now, now);
	if (unlikely(rds->has_broken_queues) && replace_queues(rds, &rds->config, &why))
		return false;
	has_worked = take_completions(rds);
	/* A QP that fails with others flushes, giving its buffer back, in the engine's turn. */
	if (unlikely(!list_is_empty(&rds->ended_sessions)) && !nic_has_work(rds->nic))
		free_ended_sessions(rds);
	while (unlikely(timer_heap_deadline(&rds->timers) <= now) &&
	       (timer = timer_heap_pop(&rds->timers, now)))
		ring(container_of(timer, struct rds_connection, timer));
	has_worked |= !list_is_empty(&rds->busy);
	while (!list_is_empty(&rds->busy))
		connection_attend(
			container_of(list_pop(&rds->busy), struct rds_connection, busy_link));
	return has_worked;
}

uint64_t rds_deadline(const struct rds *rds)
{
	if (unlikely(rds->has_broken_queues))
		return rds->now + MILLISECOND;
	if (!list_is_empty(&rds->busy) || !cq_is_empty(rds->queues.cq) ||
	    !list_is_empty(&rds->ended_sessions))
		return 0;
	return timer_heap_deadline(&rds->timers);
}

bool rds_is_idle(const struct rds *rds)
{
	if (rds->messages_held)
		return false;
	list_for_each(link, &rds->connections) {
		const struct rds_session *session =
			container_of(link, struct rds_connection, link)->session;

		if (session && (session->ack_due != NEVER || session_has_sends_in_flight(session)))
			return false;
	}
	return true;
}

bool rds_needs_port(const struct rds *rds, const struct port *port)
{
	list_for_each(link, &rds->connections) {
		const struct rds_connection *connection =
			container_of(link, struct rds_connection, link);

		if (connection->message_count > connection->pong_count &&
		    (connection->last_route.port == port ||
		     port_find_by_gid(rds->nic, &connection->local) == port))
			return true;
	}
	return false;
}
