/*
 * Two connected ends for tests that run under `verbatim run`, linked against the stock libibverbs.
 *
 * A side is a device context with a PD, a CQ, a QP and a registered buffer. It lives in this
 * process or in a child, and the functions here work on either, so a test reads from top to bottom
 * wherever its ends are. Between calls a child sleeps in read() and makes no verbs call. Whatever
 * goes wrong in these functions fails the cmocka test.
 */
#pragma once

#include "base/base.h"

#include <infiniband/verbs.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FIXTURE_PATIENCE_SECONDS 20
#define FIXTURE_QKEY 0x11223344
#define FIXTURE_MAX_SPANS 32
#define GRH_BYTES 40

#define ACCESS_ALL                                                                   \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)

struct setup {
	enum ibv_qp_type type; /* XRC_SEND also brings a receiving QP and an XRC SRQ */
	unsigned device;
	int gid_index;
	size_t buffer_size;
	unsigned mr_access, qp_access;
	struct ibv_qp_cap cap;
	bool has_srq;
	bool is_extended; /* posts with ibv_wr_*() and polls with ibv_start_poll() */
	enum ibv_mtu mtu;
	uint32_t psn;
	uint8_t timeout, retry_cnt, rnr_retry, min_rnr_timer;
};

/* RC, 1 MiB, every right, 64 requests of 4 SGEs or 64 inline bytes, patient retries. */
extern const struct setup default_setup;

/* What one side must know of the other. */
struct endpoint {
	union ibv_gid gid;
	uint16_t lid;
	uint32_t qpn, receiving_qpn; /* equal, except on XRC */
	uint32_t psn, srq_number, rkey;
	uint64_t address;
};

/* Both processes see this struct, but its pointers are good only where the side lives. */
struct side {
	struct setup setup; /* cap holds what was granted */
	struct endpoint self, peer;

	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp, *receiving_qp;
	struct ibv_srq *srq;
	struct ibv_xrcd *xrcd;
	struct ibv_ah *ah;
	struct ibv_mr *mr;
	uint8_t *buffer; /* private, page-aligned, zero at first */

	pid_t pid; /* of the child, or 0 */
	int socket;
	_Alignas(16) char argument[1024];
	uint8_t mailbox[]; /* as long as the buffer */
};

/* The context of the nth device. */
struct ibv_context *open_device(unsigned index);

/*
 * A side here, and one in a new child. Their QPs are in INIT. The child is in the network namespace
 * that $FIXTURE_CHILD_HOST names, if that is set.
 */
struct side *side_open(const struct setup *setup);
struct side *side_fork(const struct setup *setup);
/* Takes both to RTS. */
void side_connect(struct side *a, struct side *b);
/* Takes one from RESET or INIT to RTS, towards any endpoint. */
void side_connect_to(struct side *side, const struct endpoint *peer);
/* Destroys everything, checking each result. A child exits. */
void side_close(struct side *side);
/* Ends a child with SIGKILL, and waits until it has gone. side_close() is still due. */
void side_kill(struct side *side);
/* As a debugger would. */
void side_wait_until_stopped(const struct side *side);
void side_stop(const struct side *side);
void side_continue(const struct side *side);

/* @a is here, and @b is here or in a child. */
struct pair {
	struct side *a, *b;
};

struct pair pair_open(const struct setup *setup, bool in_two_processes);
void pair_close(struct pair pair);

/* Runs @task where the side lives. @size bytes of @argument are copied there, and back. */
typedef void side_task(struct side *side, void *argument);
void side_run(struct side *side, side_task *task, void *argument, size_t size);
/* The same in two steps, for a child to work while this process does. */
void side_start(struct side *side, side_task *task, const void *argument, size_t size);
void side_finish(struct side *side, void *argument, size_t size);

/* Copies into the buffer, and out of it. What side_get() returns lasts until the next call. */
void side_put(struct side *side, size_t offset, const void *bytes, size_t length);
const void *side_get(struct side *side, size_t offset, size_t length);

/* Bytes that depend on the seed and on their place, and a check for them. */
void fill_pattern(void *bytes, size_t length, uint64_t seed);
void side_fill(struct side *side, size_t offset, size_t length, uint64_t seed);
void side_expect_pattern(struct side *side, size_t offset, size_t length, uint64_t seed);

/* A work request in terms of the two buffers. A receive uses wr_id, the spans and lkey. */
struct work {
	enum ibv_wr_opcode opcode;
	uint64_t wr_id;
	unsigned flags;
	bool is_unsignalled;
	unsigned span_count;
	struct span {
		size_t offset;
		uint32_t length;
	} spans[FIXTURE_MAX_SPANS];
	uint64_t remote_offset;
	uint32_t immediate; /* or the key to invalidate */
	uint64_t compare_add, swap;
	uint32_t lkey, rkey; /* 0 for those of the buffers; on UD the rkey is the Q_Key */
};

#define SPAN(offset, length) .span_count = 1, .spans = { { (offset), (length) } }

/* These two return the verb's errno; the macros insist on 0. */
int side_try_post(struct side *side, struct work work);
int side_try_receive(struct side *side, struct work work);
#define side_post(side, ...) assert_int_equal(side_try_post(side, (struct work){ __VA_ARGS__ }), 0)
#define side_receive(side, ...) \
	assert_int_equal(side_try_receive(side, (struct work){ __VA_ARGS__ }), 0)

/* Polls once, and polls until there is a completion. */
bool side_poll(struct side *side, struct ibv_wc *completion);
struct ibv_wc side_wait(struct side *side);
/* The next completion, which must have this wr_id and status. */
#define side_expect(side, id, expected_status)                 \
	({                                                     \
		struct ibv_wc wc_ = side_wait(side);           \
		assert_int_equal(wc_.status, expected_status); \
		assert_int_equal(wc_.wr_id, id);               \
		wc_;                                           \
	})

/* Waits for an asynchronous event, and acknowledges it. */
struct ibv_async_event side_wait_event(struct side *side);
enum ibv_qp_state side_state(struct side *side);
void side_set_state(struct side *side, enum ibv_qp_state state);

/* Whether a descriptor becomes readable within @milliseconds. */
bool is_readable(int fd, int milliseconds);

/* Collects what this process writes to standard error. The text is good until the next capture. */
void capture_begin(void);
const char *capture_end(void);
/* Whether the capture so far has @text, or comes to have it. */
bool capture_wait_for(const char *text);
