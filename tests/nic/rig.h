/*
 * The rig for directed tests of the engine: two simulated devices, a and b, on a perfect network.
 *
 * Each test starts with a PD, two CQs and a region at each end. It may change an end's init and
 * attr, and then connects. Requests use the start of the memory at both ends, unless changed.
 */
#pragma once

#include "sim/sim.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define MTU 1024
#define PAGE 4096
#define MEMORY_SIZE (64 * PAGE)
#define QUEUE_DEPTH 16
#define FIRST_PSN 0xfffffcU /* so that nearly every test wraps */
#define PSN(n) psn_add(FIRST_PSN, n)
#define LATENCY MICROSECOND
#define PAGE_DELAY (100 * MICROSECOND)
#define ACK_TIMEOUT(code) (UINT64_C(4096) << (code))
#define IMMEDIATE 0x04030201
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND)
#define MAX_LOGGED 512

struct logged {
	struct packet_header header;
	uint64_t time;
	uint8_t payload[MTU]; /* its start */
};

struct end {
	struct end *peer;
	struct sim_device *device;
	struct pd *pd;
	struct cq *send_cq, *receive_cq;
	uint8_t *memory; /* no two ends start with the same byte at an offset */
	struct region *region;
	struct qp_init init;
	struct ibv_qp_attr attr;
	struct qp *qp;
	struct srq *srq; /* where receive() posts, if set */
	struct xrc_domain domain;
	struct path path; /* to the peer, for UD */
	uint64_t next_send_id, next_receive_id;

	/* How many packets it has sent, and what is to become of them: bit N is for the Nth. */
	unsigned sent_count;
	uint64_t drops, holds;
	bool is_muted;

	/* What has happened to it. */
	struct nic_owner owner;
	uint32_t async_events[IBV_EVENT_WQ_FATAL];
	unsigned notifications;
	size_t stored_bytes;
	struct event last_events[EVENT_KINDS];
	struct access_report last_access;

	struct logged sent[MAX_LOGGED]; /* last, so that a restart need not clear it */
};

extern struct sim sim;
extern struct end a, b;
extern struct refusal why;

void register_test(const char *name, CMUnitTestFunction function, enum sim_link link);

#define DEFINE_TEST(name, ...)                                         \
	static void name(void **state);                                \
	__attribute__((constructor)) static void register_##name(void) \
	{                                                              \
		__VA_ARGS__;                                           \
	}                                                              \
	static void name(void **state)

#define TEST_ON(link, name) DEFINE_TEST(name, register_test(#name, name, link))
#define TEST(name) TEST_ON(SIM_LINK_PACKETS, name)
#define TEST_ON_EVERY_LINK(name)                                           \
	DEFINE_TEST(name, register_test(#name, name, SIM_LINK_PACKETS),    \
		    register_test(#name "/bursts", name, SIM_LINK_BURSTS), \
		    register_test(#name "/direct", name, SIM_LINK_DIRECT))

#define for_each_row(row, table) \
	for (typeof (&(table)[0])(row) = (table); (row) < (table) + ARRAY_SIZE(table); (row)++)

/* Starts afresh, for the next row of a table. */
void restart(void);
void restart_on_infiniband(void);

/* The rig destroys these after the test. */
struct pd *make_pd(struct end *end);
struct cq *make_cq(struct end *end, struct cq_attr attr);
struct region *make_region(struct pd *pd, struct region_attr attr);
struct window *make_window(struct pd *pd, enum ibv_mw_type type);
struct srq *make_srq(struct end *end, struct srq_attr attr);
struct qp *make_qp(struct end *end, enum ibv_qp_type type);
/* The test destroys this object itself. */
void *disown(void *object);

/* Gives the end a new region over the same memory. */
void reregister(struct end *end, unsigned access);
/* New QPs become a.qp and b.qp, in RESET and with each other's numbers. XRC goes from a to b. */
void create_pair(enum ibv_qp_type type);
void bring_up(struct end *end, enum ibv_qp_state state);
void connect_pair(enum ibv_qp_type type);
void move_to(struct end *end, enum ibv_qp_state state);
struct ibv_qp_attr query(const struct end *end);

/* A signalled request with the next wr_id, from 0. It is valid until the next call. */
struct ibv_send_wr *request(struct end *end, enum ibv_wr_opcode opcode, uint32_t length);
int try_post(struct end *end, const struct ibv_send_wr *wr);
void post(struct end *end, const struct ibv_send_wr *wr);
void submit(struct end *end, enum ibv_wr_opcode opcode, uint32_t length);
int try_receive(struct end *end, struct ibv_sge *sges, int count);
void receive(struct end *end, uint32_t length);
struct ibv_sge piece(const struct end *end, uint32_t offset, uint32_t length);

/* Long enough for any exchange, and too short for the default ACK timeout. */
void run(void);
void run_for(uint64_t duration);

/* Hands the end's QP a packet as if from its peer, and runs. The payload is the peer's memory. */
void inject(struct end *end, struct packet_header header);
/* An RDMA or atomic request for the start of the end's memory. */
struct packet_header aimed_at(const struct end *end, struct packet_header header);
struct packet_header acknowledgement(uint8_t syndrome, uint32_t psn);

unsigned count_packets(const struct end *end, enum operation operation);
unsigned count_acknowledgements(const struct end *end, uint8_t syndrome);
const struct packet_header *last_sent(const struct end *end);
uint64_t count_events(const struct end *end, enum event_kind kind);
uint64_t *word(const struct end *end, uint32_t offset);
bool is_untouched(const struct end *end, uint32_t offset, uint32_t length);

struct ibv_wc poll_expecting(struct cq *cq, uint64_t wr_id, enum ibv_wc_status status,
			     const char *file, int line);
#define expect_completion(cq, id, status) poll_expecting(cq, id, status, __FILE__, __LINE__)
#define expect_send(end, id, status) expect_completion((end)->send_cq, id, status)
#define expect_receive(end, id, status) expect_completion((end)->receive_cq, id, status)
#define expect_no_completion(end) \
	assert_true(cq_is_empty((end)->send_cq) && cq_is_empty((end)->receive_cq))
#define expect_state(end, expected) assert_int_equal(query(end).qp_state, expected)
#define expect_async(end, type, count) assert_int_equal((end)->async_events[type], count)
#define expect_untouched(end) assert_true(is_untouched(end, 0, MEMORY_SIZE))
/* The first @length bytes at @end are its peer's, and the others still its own. */
#define expect_copied(end, length)                                                \
	do {                                                                      \
		assert_true(!memcmp((end)->memory, (end)->peer->memory, length)); \
		assert_true(is_untouched(end, length, MEMORY_SIZE - (length)));   \
	} while (0)
#define expect_last_acknowledgement(end, expected_syndrome, expected_psn)      \
	do {                                                                   \
		assert_int_equal(last_sent(end)->operation, OP_ACK);           \
		assert_int_equal(last_sent(end)->syndrome, expected_syndrome); \
		assert_int_equal(last_sent(end)->psn, expected_psn);           \
	} while (0)

/* For calls whose last argument is &why. */
#define must(call)                                           \
	do {                                                 \
		if (call)                                    \
			fail_msg("%s: %s", #call, why.text); \
	} while (0)
#define expect_refusal(error, call)            \
	do {                                   \
		why.text[0] = '\0';            \
		assert_int_equal(call, error); \
		assert_true(why.text[0]);      \
	} while (0)
