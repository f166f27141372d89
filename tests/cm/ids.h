/*
 * For tests that run under `verbatim run`, linked against the stock librdmacm. Addresses are
 * numeric strings. Whatever goes wrong in these functions fails the cmocka test.
 */
#pragma once

#include "verbs/fixture.h"

#include <rdma/rdma_cma.h>
#include <string.h>

/* The cmocka fixture gives each test two channels, and destroys the IDs that it leaves. */
extern struct rdma_event_channel *client_channel, *server_channel;
int channels_open(void **state);
int channels_close(void **state);
#define scenario(test) cmocka_unit_test_setup_teardown(test, channels_open, channels_close)

/* Good until the fourth call after it. */
struct sockaddr *address(const char *ip, unsigned port);
void assert_address(const struct sockaddr *actual, const char *ip, unsigned port);
unsigned port_of(struct rdma_cm_id *id);

/* That a call returns -1 with this errno, and logs a line with this text. */
#define assert_refused(call, error, text)             \
	do {                                          \
		int result_, errno_;                  \
		capture_begin();                      \
		result_ = (call);                     \
		errno_ = errno;                       \
		assert_contains(capture_end(), text); \
		assert_int_equal(result_, -1);        \
		assert_int_equal(errno_, error);      \
	} while (0)
#define assert_ok(call) assert_int_equal(call, 0)
void assert_contains(const char *text, const char *part);

/* A copy of an event, which has been acknowledged. */
struct event {
	struct rdma_cm_event is;
	uint8_t data[256];
};

struct event expect_status(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
			   int status);
#define expect(channel, type) expect_status(channel, type, 0)

struct rdma_cm_id *id_open(struct rdma_event_channel *channel, enum rdma_port_space space);
/* Has the fixture destroy an ID that came from elsewhere. */
struct rdma_cm_id *id_adopt(struct rdma_cm_id *id);
void id_close(struct rdma_cm_id *id);
void id_set(struct rdma_cm_id *id, int option, int value);

/* On the server's channel; and on the client's, with its route resolved. */
struct rdma_cm_id *listen_on(enum rdma_port_space space, const char *ip, unsigned port);
struct rdma_cm_id *route_to(enum rdma_port_space space, const char *ip, unsigned port);
void resolve(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *destination);

/* A QP with CQs of its own, and a buffer that is in the ID's context. */
#define BUFFER_SIZE 4096
void give_qp(struct rdma_cm_id *id);
void give_buffer(struct rdma_cm_id *id);
struct ibv_mr *region_of(struct rdma_cm_id *id);
void post_receive(struct rdma_cm_id *id);
/* @request names the destination, on UD and XRC. Waits for the completion. */
void send_text(struct rdma_cm_id *id, const char *text, struct ibv_send_wr request);
struct ibv_wc await_completion(struct ibv_cq *cq);
struct ibv_qp_attr qp_attributes(struct rdma_cm_id *id);

/* Parameters for an ID without a QP, each time with another QP number. */
struct rdma_conn_param *without_qp(void);

struct ends {
	struct rdma_cm_id *client, *server;
};

/* Connects @client, with a new QP, to a listener of this process, which gets the request. */
struct ends request(struct rdma_cm_id *client);
/* And accepts it. */
struct ends establish(struct rdma_cm_id *client);
void assert_data_flows(struct ends ends);
