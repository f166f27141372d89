/* The requests of a stream, and the results that running them one after the other gives. */
#include "workload.h"

#include <stdlib.h>
#include <string.h>

#define WORD sizeof(uint64_t)
#define HOT_WORDS 4	 /* at the start of the target, where the atomics meet */
#define EXCESS_LENGTH 65 /* more than any receive has to spare */

/* UD has the first two, and UC the first four. */
static const enum ibv_wr_opcode opcodes[] = {
	IBV_WR_SEND,
	IBV_WR_SEND_WITH_IMM,
	IBV_WR_RDMA_WRITE,
	IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_RDMA_READ,
	IBV_WR_RDMA_READ,
	IBV_WR_ATOMIC_FETCH_AND_ADD,
	IBV_WR_ATOMIC_CMP_AND_SWP,
	WR_ATOMIC_WRITE,
	IBV_WR_BIND_MW,
};

struct planner {
	struct world *world;
	struct stream *stream;
	uint8_t *target;      /* as the requests so far leave it */
	uint32_t fenced;      /* the READs before this request are sure to be over */
	uint32_t unsignalled; /* requests in a row */
};

static uint32_t choose_length(struct world *world, const struct stream *stream,
			      const struct request *request)
{
	struct random *random = &world->random;
	uint32_t most = MIN(world->max_length, stream->qp->type == IBV_QPT_UD ? 4096 : UINT32_MAX);
	uint32_t mtu = 256U << random_below(random, 5), packets = random_between(random, 1, 4);
	uint32_t near_boundary = mtu * packets + random_below(random, 3) - 1;

	if (request->wr.opcode == IBV_WR_BIND_MW)
		return 0;
	if (is_atomic(request) || request->wr.opcode == WR_ATOMIC_WRITE)
		return WORD;
	switch (random_below(random, 8)) {
	case 0:
		return random_below(random, 4);
	case 1:
		return most;
	case 2:
	case 3:
		return random_below(random, MAX_INLINE + 1);
	case 4:
	case 5:
		return MIN(near_boundary, most);
	default:
		return random_below(random, most);
	}
}

/* Without a fence, a later store may show in an earlier READ. */
static bool needs_fence(const struct planner *planner, const struct request *request)
{
	for (const struct request *read = &planner->stream->requests[planner->fenced];
	     read < request; read++)
		if (read->wr.opcode == IBV_WR_RDMA_READ &&
		    read->offset < request->offset + request->buffer.length &&
		    request->offset < read->offset + read->buffer.length)
			return true;
	return false;
}

static void plan_atomic(struct planner *planner, struct request *request)
{
	struct random *random = &planner->world->random;
	uint64_t original, operand = random_next(random), swap = random_next(random);
	const struct key_entry *key = planner->stream->target_region->key;

	request->offset = WORD * random_below(random, HOT_WORDS);
	memcpy(&original, planner->target + request->offset, WORD);
	if (request->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request->result = original + operand;
	} else {
		operand = random_chance(random, 70) ? original : operand;
		request->result = operand == original ? swap : original;
	}
	memcpy(request->data, &original, WORD);
	memcpy(planner->target + request->offset, &request->result, WORD);
	request->wr.wr.atomic.remote_addr = key->iova + request->offset;
	request->wr.wr.atomic.rkey = key->rkey;
	request->wr.wr.atomic.compare_add = operand;
	request->wr.wr.atomic.swap = swap;
}

static void plan_rdma(struct planner *planner, struct request *request)
{
	struct stream *stream = planner->stream;
	struct random *random = &planner->world->random;
	uint32_t length = request->buffer.length, last = stream->target_size - length;

	if (!is_reliable(stream))
		request->offset = request->wr.wr_id * planner->world->max_length;
	else if (request->wr.opcode == WR_ATOMIC_WRITE)
		request->offset = WORD * random_below(random, HOT_WORDS);
	else if (random_chance(random, 30))
		request->offset = random_chance(random, 50) ? 0 : last;
	else
		request->offset = random_between(random, 0, last);
	if (is_write(request))
		memcpy(planner->target + request->offset, request->data, length);
	else
		memcpy(request->data, planner->target + request->offset, length);
	request->wr.wr.rdma.remote_addr = stream->target_region->key->iova + request->offset;
	request->wr.wr.rdma.rkey = stream->target_region->key->rkey;
}

static unsigned choose_flags(struct planner *planner, const struct request *request)
{
	struct stream *stream = planner->stream;
	struct random *random = &planner->world->random;
	unsigned flags = 0;

	if (random_chance(random, 40) || ++planner->unsignalled == stream->depth ||
	    request->wr.wr_id == stream->count - 1) {
		flags |= IBV_SEND_SIGNALED;
		planner->unsignalled = 0;
	}
	if (!brings_data(request) && request->buffer.length <= MAX_INLINE &&
	    random_chance(random, 50))
		flags |= IBV_SEND_INLINE;
	if (takes_receive(request) && random_chance(random, 10))
		flags |= IBV_SEND_SOLICITED;
	if ((is_write(request) || is_atomic(request)) && needs_fence(planner, request)) {
		flags |= IBV_SEND_FENCE;
		planner->fenced = request->wr.wr_id;
	}
	return flags;
}

static void give_buffer(struct world *world, const struct stream *stream, struct request *request,
			uint32_t length)
{
	request->buffer =
		buffer_create(world, stream->node, length, is_atomic(request) ? 1 : MAX_SGES);
	request->wr.sg_list = request->buffer.sges;
	request->wr.num_sge = (int)request->buffer.sge_count;
	free(request->data);
	request->data = sim_allocate(length + 1);
	random_fill(&world->random, request->data, length);
}

static void plan_request(struct planner *planner, uint32_t index)
{
	struct world *world = planner->world;
	struct stream *stream = planner->stream;
	struct request *request = &stream->requests[index];
	enum ibv_qp_type type = stream->qp->type;
	unsigned choices = is_reliable(stream) ? ARRAY_SIZE(opcodes) : type == IBV_QPT_UC ? 4 : 2;

	request->wr.wr_id = index;
	request->wr.opcode = opcodes[random_below(&world->random, choices)];
	request->wr.imm_data = random_next(&world->random);
	give_buffer(world, stream, request, choose_length(world, stream, request));
	if (is_atomic(request)) {
		plan_atomic(planner, request);
	} else if (is_write(request) || brings_data(request)) {
		plan_rdma(planner, request);
	} else if (request->wr.opcode == IBV_WR_BIND_MW) {
		request->wr.bind_mw.mw = &stream->mw;
		request->wr.bind_mw.rkey = stream->mw.rkey;
	} else if (type == IBV_QPT_UD) {
		request->wr.wr.ud.remote_qpn = stream->peer->qp->qpn;
		request->wr.wr.ud.remote_qkey = stream->peer->qp->attr.qkey;
	}
	if (type == IBV_QPT_XRC_SEND)
		request->wr.qp_type.xrc.remote_srqn = stream->peer->receiver->srq->number;
	request->wr.send_flags = choose_flags(planner, request);
}

/* On UC, where requests may land in any order, each has a part of the target to itself. */
static void plan_target(struct world *world, struct stream *stream)
{
	struct region_attr attr = { .access = ACCESS_REMOTE };

	stream->target_size = world->max_length * (is_reliable(stream) ? 2 : stream->count);
	stream->target = arena_take(world, stream->target_size, WORD);
	arena_take(world, world->max_length, 1);
	attr.memory = (uintptr_t)stream->target;
	attr.length = stream->target_size;
	attr.iova = attr.memory;
	if (!world->paging_percent && random_chance(&world->random, 50))
		attr.iova =
			(attr.memory & 0xffff) + (random_below(&world->random, 1UL << 40) << 16);
	stream->target_region = world_register(world, stream->peer->node, attr);
	if (is_reliable(stream))
		arena_allow(world, stream->target, stream->target_size,
			    LEAVE_TARGET + (stream - world->streams));
}

void plan_stream(struct world *world, struct stream *stream)
{
	struct planner planner = { world, stream };

	stream->bad_request = stream->break_after = stream->mute_after = stream->restart_after =
		NO_REQUEST;
	stream->was_stopped = false;
	if (stream->qp->type == IBV_QPT_XRC_RECV)
		return;
	stream->count = random_between(&world->random, 1, world->max_requests);
	must(world, window_create(stream->node->pd, IBV_MW_TYPE_1, &stream->window, &why));
	stream->mw.rkey = stream->window->key->rkey;
	plan_target(world, stream);
	planner.target =
		memcpy(sim_allocate(stream->target_size), stream->target, stream->target_size);
	for (uint32_t i = 0; i < stream->count; i++)
		plan_request(&planner, i);
	free(planner.target);
}

void plan_discard(struct world *world, struct stream *stream)
{
	if (!stream->count)
		return;
	window_destroy(stream->window);
	must(world, region_destroy(stream->target_region, &why));
	arena_allow(world, stream->target, stream->target_size, LEAVE_NONE);
	for (uint32_t i = 0; i < stream->count; i++) {
		buffer_allow(world, &stream->requests[i].buffer, LEAVE_NONE);
		free(stream->requests[i].data);
	}
}

/* Makes a request one that must fail, and says how. */
static enum ibv_wc_status spoil(struct world *world, const struct stream *stream,
				struct request *request)
{
	struct ibv_send_wr *wr = &request->wr;
	bool heads = random_chance(&world->random, 50);
	uint32_t length = request->buffer.length;

	wr->send_flags &= ~IBV_SEND_INLINE;
	if (wr->opcode == IBV_WR_BIND_MW) {
		wr->bind_mw.bind_info.length = 1;
		return IBV_WC_MW_BIND_ERR;
	}
	if (is_atomic(request) || wr->opcode == WR_ATOMIC_WRITE) {
		wr->wr.atomic.remote_addr += heads ? 4 : stream->target_size;
		return heads ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_ACCESS_ERR;
	}
	if (!length)
		give_buffer(world, stream, request, length = 1);
	if (!brings_data(request) && random_chance(&world->random, 30)) {
		wr->sg_list[0].lkey ^= 0x55;
		return IBV_WC_LOC_PROT_ERR;
	}
	if (!is_write(request) && !brings_data(request) && heads) {
		const struct ibv_sge *last = &wr->sg_list[wr->num_sge - 1];

		sim_break_memory(&world->sim, (char *)last->addr + last->length - 1, 1,
				 CAUSE_MEMORY_FAILED);
		return IBV_WC_LOC_QP_OP_ERR;
	}
	if (!is_write(request) && !brings_data(request)) {
		give_buffer(world, stream, request, world->max_length + EXCESS_LENGTH);
		return IBV_WC_REM_INV_REQ_ERR;
	}
	if (heads) {
		wr->wr.rdma.rkey ^= 0x55;
	} else {
		request->offset = stream->target_size - length + 1;
		wr->wr.rdma.remote_addr = stream->target_region->key->iova + request->offset;
	}
	return IBV_WC_REM_ACCESS_ERR;
}

void plan_failure(struct world *world, struct stream *stream)
{
	uint32_t index = random_below(&world->random, stream->count);

	stream->is_doomed = stream->peer->is_doomed = true;
	switch (random_below(&world->random, 7)) {
	case 0:
		stream->break_after = index;
		break;
	case 1:
		stream->peer->break_after = MIN(index, stream->peer->count);
		break;
	case 2:
		stream->mute_after = index;
		break;
	case 3:
		faults_strike_qp(world, stream);
		break;
	default:
		stream->bad_request = index;
		stream->bad_status = spoil(world, stream, &stream->requests[index]);
		trace(world, "QP %#x: request %u is to end with status %d", stream->qp->qpn, index,
		      stream->bad_status);
	}
}
