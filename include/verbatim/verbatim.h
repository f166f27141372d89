/*
 * verbatim's controls, for tests in C and C++. Link with -lverbatim, before -libverbs, or run under
 * `verbatim run`. docs/faults.md describes the rules.
 *
 * Any thread may call these at any time. A function that fails returns a negative errno, and
 * verbatim_last_error() says why.
 */
#ifndef VERBATIM_VERBATIM_H
#define VERBATIM_VERBATIM_H

#include <infiniband/verbs.h>
#include <stdint.h>
#include <verbatim/device.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* One sentence about this thread's latest failure in one of these functions. */
const char *verbatim_last_error(void);

/*
 * Puts a rule, formatted as by printf(), in force in this process. Returns its number, which is
 * positive. A percent sign is written twice: verbatim_add_rule("drop qp=%u rate=1%%", qp->qp_num).
 */
int verbatim_add_rule(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Ends a rule. The packets that it holds go on their way, and a port that it took down comes up. */
int verbatim_remove_rule(int rule);

/* How often the rule has fired in this process. */
int64_t verbatim_rule_firings(int rule);

/* Waits until it has fired @firings times in all, or returns -ETIMEDOUT. -1 waits for ever. */
int verbatim_await_rule(int rule, uint64_t firings, int timeout_ms);

/* A counter of the context's port, by the name of its file under counters/ or hw_counters/. */
int64_t verbatim_counter(struct ibv_context *context, const char *name);

/* The error that stopped a QP. */
struct verbatim_explanation {
	uint64_t wr_id;
	enum ibv_wc_status status; /* these two, if a work request failed with it */
	uint32_t vendor_err;
	uint64_t bytes_landed; /* of the message, before host memory failed */
	char text[512];	       /* as logged, on one line */
};

/* The QP's latest explanation, also under --quiet; -ENOENT if it has had none. */
int verbatim_explain(struct ibv_qp *qp, struct verbatim_explanation *explanation);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
