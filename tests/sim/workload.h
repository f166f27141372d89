/*
 * A random workload, and a model that says what must come of it.
 *
 * A seed chooses a network, some connections, and for each of their directions a stream of
 * requests (plan.c). A program posts and polls at random moments (program.c). The model (model.c)
 * sees each completion and each byte that an engine stores, and knows nothing of packets. Some
 * seeds add fault rules (faults.c), and some reset or destroy QPs in mid-flight and start again.
 *
 * The WRITEs, READs and atomics of a reliable stream overlap in one target, so their order shows.
 * The plan works out their results by running them one after the other.
 */
#pragma once

#include "sim/sim.h"

#define MAX_CONNECTIONS 4
#define MAX_REQUESTS 64 /* in a stream */
#define MAX_SGES 4
#define MAX_INLINE 96
#define MAX_RECEIVES 12 /* in a queue */
#define CQ_SIZE (2 * MAX_CONNECTIONS * (MAX_REQUESTS + 3 * MAX_RECEIVES))
#define NO_REQUEST UINT32_MAX

/* What the model checks. */
enum check {
	CHECK_ORDER,	  /* each message lands once, and in order */
	CHECK_INTACT,	  /* with the bytes that were sent */
	CHECK_ATOMIC,	  /* an atomic runs once */
	CHECK_COMPLETION, /* each work request ends once, with the right status */
	CHECK_BOUNDS,	  /* nothing is written but where the program allows it */
	CHECK_PROMPT,	  /* where nothing is lost, nothing waits for a retry */
	CHECK_CALL,	  /* calls succeed, unless a queue is full */
};

/* Pieces of the program's memory, with gaps between them. */
struct buffer {
	struct ibv_sge sges[MAX_SGES];
	unsigned sge_count;
	uint32_t length;
};

struct request {
	struct ibv_send_wr wr;
	struct buffer buffer;
	uint8_t *data;	 /* what it sends, or what it must bring back */
	uint32_t offset; /* in the target */
	uint64_t result; /* what an atomic leaves there */
};

/* A QP's own receive queue, or a shared one. A buffer's index is its wr_id. */
struct receiver {
	struct qp *qp;
	struct srq *srq;
	struct receive {
		struct buffer buffer;
		bool is_posted;
		uint32_t serial;
	} receives[MAX_RECEIVES];
	unsigned depth;
	uint32_t posted, completed;
	unsigned eagerness; /* the chance in percent that a turn posts a receive */
};

/* A QP, and the stream of requests that it sends. */
struct stream {
	struct node *node;
	struct stream *peer;
	struct qp *qp;
	struct path path;
	struct receiver own_receiver, *receiver;
	uint32_t depth;
	bool signals_all;

	struct request requests[MAX_REQUESTS];
	uint32_t count;
	struct region *target_region; /* at the peer */
	uint8_t *target;
	uint32_t target_size;
	struct window *window; /* only ever bound to nothing: a request that sends no packet */
	struct ibv_mw mw;

	/* How it is to go wrong. */
	bool is_doomed;	      /* this direction, or the other */
	bool was_stopped;     /* by the program, which flushes what is yet to be answered */
	uint32_t bad_request; /* which must fail with the next */
	enum ibv_wc_status bad_status;
	uint32_t break_after;	/* so many posts, the QP is moved to ERR */
	uint32_t mute_after;	/* so many posts, all that it sends is lost */
	uint32_t restart_after; /* so many posts, the connection begins a second life */

	/* Indexes of the first request that has not got so far. */
	uint32_t posted, ended, succeeded, delivered, landed;
	uint32_t landed_bytes; /* of that request */
	uint32_t messages_posted;
	bool has_failed;
};

/* A device, and what the program has on it. */
struct node {
	struct sim_device *device;
	struct pd *pd;
	struct region *region; /* of the whole arena, for local access */
	struct cq *send_cq, *receive_cq;
	struct xrc_domain domain;
	struct receiver shared, xrc;
};

/* What an engine may do to a byte of the arena. */
enum leave {
	LEAVE_NONE,
	LEAVE_ANY,
	LEAVE_TARGET, /* plus the index of a reliable stream: its requests, in order */
};

struct world {
	struct sim sim;
	struct random random;
	uint64_t seed;
	bool is_traced;
	bool is_orderly, is_lossless; /* the network; only an orderly one can be lossless */
	bool is_closing;
	unsigned resets, replacements; /* of connections */
	uint32_t max_length, max_requests, max_receives;
	unsigned paging_percent; /* of regions */

	struct node nodes[SIM_MAX_DEVICES];
	struct stream streams[2 * MAX_CONNECTIONS];
	unsigned stream_count;
	struct nic_owner owner;

	/* The program's memory; a copy that only known stores change; each byte's enum leave. */
	uint8_t *arena, *mirror, *leaves;
	size_t arena_size, arena_used;
};

#define for_each_stream(each, world)                    \
	for (struct stream * (each) = (world)->streams; \
	     (each) < (world)->streams + (world)->stream_count; (each)++)

static inline bool is_reliable(const struct stream *stream)
{
	return stream->qp->type != IBV_QPT_UC && stream->qp->type != IBV_QPT_UD;
}

static inline bool is_atomic(const struct request *request)
{
	return request->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       request->wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static inline bool is_write(const struct request *request)
{
	return request->wr.opcode == IBV_WR_RDMA_WRITE ||
	       request->wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
	       request->wr.opcode == WR_ATOMIC_WRITE;
}

static inline bool brings_data(const struct request *request)
{
	return request->wr.opcode == IBV_WR_RDMA_READ || is_atomic(request);
}

static inline bool takes_receive(const struct request *request)
{
	return request->wr.opcode == IBV_WR_SEND || request->wr.opcode == IBV_WR_SEND_WITH_IMM ||
	       request->wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* main.c */

/* Says what failed and how to see it again, and exits. */
_Noreturn void fail(const struct world *world, enum check check, const char *format, ...)
	PRINTF_LIKE(3);
#define expect(world, check, condition, ...) \
	((condition) ? (void)0 : fail(world, check, __VA_ARGS__))
/* For a call whose last argument is &why. */
#define must(world, call)                                                      \
	do {                                                                   \
		struct refusal why;                                            \
		expect(world, CHECK_CALL, !(call), "%s: %s", #call, why.text); \
	} while (0)
void trace(const struct world *world, const char *format, ...) PRINTF_LIKE(2);

/* arena.c */

void arena_init(struct world *world, size_t size);
void arena_free(struct world *world);
/* Random bytes, with a gap before them. */
uint8_t *arena_take(struct world *world, size_t length, size_t alignment);
void arena_allow(struct world *world, const uint8_t *bytes, size_t length, unsigned leave);
struct buffer buffer_create(struct world *world, const struct node *node, uint32_t length,
			    unsigned most_sges);
void buffer_allow(struct world *world, const struct buffer *buffer, enum leave leave);
/* With random bytes if @data is NULL. */
void buffer_fill(struct world *world, const struct buffer *buffer, const uint8_t *data);
bool buffer_holds(const struct buffer *buffer, uint32_t offset, const uint8_t *data,
		  uint32_t length);

/* world.c */

void world_build(struct world *world, const struct sim_hooks *hooks);
void world_destroy(struct world *world);
/* Resets or destroys both QPs, whatever is in flight, and connects them again for a new plan. */
void world_restart(struct world *world, struct stream ends[2]);
struct region *world_register(struct world *world, const struct node *node,
			      struct region_attr attr);

/* plan.c */

void plan_stream(struct world *world, struct stream *stream);
void plan_failure(struct world *world, struct stream *stream);
/* Once its QP has stopped. From now on no engine may touch its buffers or its target. */
void plan_discard(struct world *world, struct stream *stream);

/* faults.c */

void faults_add_nuisance(struct world *world);
void faults_strike_qp(struct world *world, const struct stream *stream);
void faults_strike_device(struct world *world);

/* program.c */

void program_run(struct world *world);

/* model.c */

void model_stored(struct sim *sim, const void *address, size_t length, bool by_atomic);
void model_retried(struct world *world, const struct qp *qp);
void model_send_completed(struct world *world, const struct ibv_wc *wc);
void model_receive_completed(struct world *world, const struct ibv_wc *wc);
/* When every QP is in ERR and every CQ is empty. */
void model_finish(struct world *world);
