/* What the examples share: the first device, and RC QPs that are connected within the process. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <verbatim/verbatim.h>

#define PAGE 4096
#define PATIENCE_MS 20000
#define ALL_ACCESS                                                                   \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

/* Ends the program unless @condition holds. */
#define check(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
_Noreturn void give_up(const char *condition, const char *file, int line);

/* Prints the next numbered line. */
void step(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Prints a heading, and numbers from 1 again. */
void chapter(const char *title);

extern struct ibv_context *device;
extern struct ibv_pd *pd;

void open_device(void);
/* Zeroed pages. */
struct ibv_mr *make_buffer(size_t length, int extra_access);
struct ibv_cq *make_cq(int size, struct ibv_comp_channel *channel);
struct ibv_qp *make_qp(struct ibv_cq *cq, struct ibv_srq *srq);

/* One end, and both. They start at PSN 0, and retry after 4.096 us << @timeout; never for 0. */
void bring_up(struct ibv_qp *qp, uint32_t peer, uint8_t timeout);
void connect_qps(struct ibv_qp *a, struct ibv_qp *b, uint8_t timeout);
void reset_qp(struct ibv_qp *qp);
enum ibv_qp_state state_of(struct ibv_qp *qp);

/* Each has a CQ of its own. */
struct pair {
	struct ibv_qp *requester, *responder;
};

struct pair make_pair(uint8_t timeout);

/* These are for all of @buffer, or for nothing if it is NULL. */
void post_receive(struct ibv_qp *qp, uint64_t wr_id, const struct ibv_mr *buffer);
void post_send(struct ibv_qp *qp, uint64_t wr_id, const struct ibv_mr *buffer);
/* A READ of all of @buffer, or a fetch-and-add of 1, from the start of @target. */
void post_fetch(struct ibv_qp *qp, enum ibv_wr_opcode opcode, const struct ibv_mr *buffer,
		const struct ibv_mr *target);

struct ibv_wc await_completion(struct ibv_cq *cq);
bool is_empty(struct ibv_cq *cq);
void await_counter(const char *name, int64_t value);

/* Adds a rule, or ends the program. */
#define add_rule(...) checked_rule(verbatim_add_rule(__VA_ARGS__))
int checked_rule(int rule);
void await_rule(int rule, uint64_t firings);

/* One character a page: '#' if it is all the same as in @source, '.' if it is zero, else '?'. */
const char *pages_of(const struct ibv_mr *buffer, const struct ibv_mr *source);
