/* A program that posts and polls at random moments, until all its requests have ended. */
#include "workload.h"

#include <errno.h>

#define MAX_TURNS 300000
#define MAX_BATCH 6
#define FEW_RETRIES 4

static void post_receives(struct world *world, struct receiver *receiver)
{
	for (unsigned i = 0; i < receiver->depth; i++) {
		struct receive *receive = &receiver->receives[i];
		struct ibv_recv_wr wr = { .wr_id = i,
					  .sg_list = receive->buffer.sges,
					  .num_sge = (int)receive->buffer.sge_count };

		if (receive->is_posted || !random_chance(&world->random, receiver->eagerness))
			continue;
		receive->is_posted = true;
		receive->serial = receiver->posted++;
		buffer_allow(world, &receive->buffer, LEAVE_ANY);
		must(world, receiver->srq ? srq_post(receiver->srq, &wr, &why) :
					    qp_post_receive(receiver->qp, &wr, &why));
	}
}

/* Where nothing else loses an unreliable message, it waits for a receive and must then arrive. */
static bool lacks_receive(const struct world *world, const struct stream *stream)
{
	return world->is_lossless && !is_reliable(stream) &&
	       takes_receive(&stream->requests[stream->posted]) &&
	       stream->messages_posted == stream->peer->receiver->posted;
}

/* Before the call, which may already move the request's data. */
static void expect_request(struct world *world, struct stream *stream, struct request *request)
{
	trace(world, "QP %#x: posts request %u: opcode %d, flags %#x, %u bytes, offset %u",
	      stream->qp->qpn, stream->posted, request->wr.opcode, request->wr.send_flags,
	      request->buffer.length, request->offset);
	if (brings_data(request))
		buffer_allow(world, &request->buffer, LEAVE_ANY);
	else
		buffer_fill(world, &request->buffer, request->data);
	if (is_write(request) && !is_reliable(stream))
		arena_allow(world, stream->target + request->offset, request->buffer.length,
			    LEAVE_ANY);
	stream->messages_posted += takes_receive(request);
	stream->posted++;
}

static bool stage_request(struct world *world, struct stream *stream)
{
	struct request *request = &stream->requests[stream->posted];
	uint32_t in_use = stream->posted - stream->ended;
	bool is_full = in_use == stream->depth;
	const struct path *path = stream->qp->type == IBV_QPT_UD ? &stream->path : NULL;
	struct refusal why = { "" };
	int error;

	if (!is_full)
		expect_request(world, stream, request);
	/* Most requests ring the doorbell themselves, and so may take the express path. */
	error = (stream->posted % 3 ? qp_post_send : qp_stage_send)(stream->qp, &request->wr, path,
								    &why);
	expect(world, CHECK_CALL, error == (is_full ? ENOMEM : 0),
	       "QP %#x, with %u of %u slots in use, answered a post with %d %s", stream->qp->qpn,
	       in_use, stream->depth, error, why.text);
	if (!is_full && (request->wr.send_flags & IBV_SEND_INLINE))
		buffer_fill(world, &request->buffer, NULL);
	return !is_full;
}

static void post_requests(struct world *world, struct stream *stream)
{
	unsigned batch = random_below(&world->random, MAX_BATCH + 1);
	uint32_t before = stream->posted;

	while (batch-- && stream->posted < stream->count && !lacks_receive(world, stream) &&
	       stage_request(world, stream))
		continue;
	if (stream->posted != before)
		qp_ring_doorbell(stream->qp);
}

static void move_to_error(struct world *world, struct stream *stream)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	trace(world, "QP %#x: is moved to ERR", stream->qp->qpn);
	stream->was_stopped = true;
	must(world, qp_modify(stream->qp, &attr, IBV_QP_STATE, &why));
}

static void poll_some(struct world *world, struct cq *cq, unsigned percent,
		      void (*completed)(struct world *world, const struct ibv_wc *wc))
{
	struct ibv_wc wc;

	while (random_chance(&world->random, percent) && cq_poll(cq, 1, &wc)) {
		trace(world, "QP %#x: %s %lu ends with status %d", wc.qp_num,
		      completed == model_send_completed ? "request" : "receive", wc.wr_id,
		      wc.status);
		completed(world, &wc);
	}
}

static void poll_all(struct world *world, unsigned percent)
{
	for (unsigned i = 0; i < world->sim.config.device_count; i++) {
		poll_some(world, world->nodes[i].send_cq, percent, model_send_completed);
		poll_some(world, world->nodes[i].receive_cq, percent, model_receive_completed);
	}
}

/*
 * Bad luck alone can use up seven retries. So that a healthy connection has no excuse to fail, the
 * network behaves while one is short of them.
 */
static void temper_network(struct world *world)
{
	struct network_conditions *conditions = &world->sim.network.conditions;

	*conditions = world->sim.config.conditions;
	for_each_stream(stream, world)
		if (is_reliable(stream) && stream->count && stream->qp->state != IBV_QPS_ERR &&
		    stream->qp->requester.retries_left <= FEW_RETRIES)
			conditions->loss_percent = conditions->duplicate_percent =
				conditions->reorder_percent = 0;
}

static void toggle_draining(struct world *world, struct stream *stream)
{
	struct qp *qp = stream->qp;
	struct ibv_qp_attr attr = { .qp_state =
					    qp->state == IBV_QPS_SQD ? IBV_QPS_RTS : IBV_QPS_SQD };

	if (qp->state == IBV_QPS_ERR ||
	    !random_chance(&world->random, qp->state == IBV_QPS_SQD ? 20 : 1))
		return;
	trace(world, "QP %#x: is moved to %s", qp->qpn, qp_state_name(attr.qp_state));
	must(world, qp_modify(qp, &attr, IBV_QP_STATE, &why));
}

/* What a program may do at any time, without any effect on its work. */
static void meddle(struct world *world, struct node *node)
{
	struct ibv_srq_attr sizes = { .max_wr = random_between(&world->random, MAX_RECEIVES, 100) };
	size_t begin = random_below(&world->random, world->arena_used);

	must(world, srq_modify(node->shared.srq, &sizes, IBV_SRQ_MAX_WR, &why));
	must(world, cq_resize(node->send_cq, CQ_SIZE, &why));
	/* On-demand regions lose those pages, and keep their keys. */
	if (world->paging_percent == 100)
		nic_memory_unmapped(&node->device->nic, (uintptr_t)world->arena + begin,
				    world->arena_used / 4);
}

/* A peer that failed in the middle of a message leaves it holding what may be an SRQ's only one. */
static bool hoards_receive(const struct stream *stream)
{
	const struct responder *responder = &stream->qp->responder;

	return responder->receive && responder->srq && stream->peer->qp->state == IBV_QPS_ERR;
}

/* A reset forgets the receive that a QP has taken from an SRQ, so programs flush those first. */
static void restart(struct world *world, struct stream ends[2])
{
	for (struct stream *stream = ends; stream < ends + 2; stream++) {
		stream->is_doomed = true;
		if (stream->receiver && stream->receiver->srq)
			move_to_error(world, stream);
	}
	if (ends[0].qp->state == IBV_QPS_ERR || ends[1].qp->state == IBV_QPS_ERR)
		poll_all(world, 100);
	world_restart(world, ends);
}

static void take_turn(struct world *world)
{
	for_each_stream(stream, world) {
		if (stream->posted > stream->restart_after)
			restart(world, stream);
		if (stream->receiver)
			post_receives(world, stream->receiver);
		if (stream->posted >= stream->break_after && random_chance(&world->random, 20)) {
			move_to_error(world, stream);
			stream->break_after = NO_REQUEST;
		}
		if (hoards_receive(stream) && random_chance(&world->random, 1))
			move_to_error(world, stream);
		toggle_draining(world, stream);
		if (random_chance(&world->random, 50))
			post_requests(world, stream);
	}
	for (unsigned i = 0; i < world->sim.config.device_count; i++)
		if (random_chance(&world->random, 2))
			meddle(world, &world->nodes[i]);
	for (unsigned steps = random_below(&world->random, 12); steps; steps--) {
		temper_network(world);
		sim_step(&world->sim, NEVER);
	}
	poll_all(world, 80);
}

static const struct stream *find_unfinished(struct world *world)
{
	for_each_stream(stream, world)
		if (stream->ended < stream->count || stream->restart_after != NO_REQUEST)
			return stream;
	return NULL;
}

void program_run(struct world *world)
{
	const struct stream *stream;

	for (unsigned turn = 0; (stream = find_unfinished(world)); turn++) {
		expect(world, CHECK_COMPLETION, turn < MAX_TURNS, "request %u of QP %#x never ends",
		       stream->ended, stream->qp->qpn);
		take_turn(world);
	}
	/* Stragglers must do no harm, and then all must fall silent. */
	sim_run_for(&world->sim, SECOND);
	expect(world, CHECK_COMPLETION, !sim_step(&world->sim, NEVER),
	       "the devices are busy with no request left");
	poll_all(world, 100);

	world->is_closing = true;
	for_each_stream(each, world)
		move_to_error(world, each);
	sim_settle(&world->sim);
	poll_all(world, 100);
	model_finish(world);
}
