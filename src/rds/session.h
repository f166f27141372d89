/*
 * A session: two QPs over one route. The data QP carries *parcels*, each a header and a body, cut
 * into fragments that repeat the header. To Linux a SEND is one fragment. To verbatim it is as many
 * as fit, so that small messages share a packet and large ones fill theirs.
 *
 * With Linux there is no control QP, and acknowledgements and congestion maps are parcels too.
 */
#pragma once

#include "nic/qp.h"
#include "rds/connection.h"

#define CONTROL_SLOTS 8
#define CONTROL_SLOT_SIZE 1024
/* Requests that await their answers. */
#define TRANSFERS_MAX 16

/* A QP, and the buffers that it sends from, which are used in turn. */
struct lane {
	struct qp *qp;
	uint8_t *slots;
	uint32_t slot_size, slot_count;
	uint32_t next_slot, in_flight;
};

/* To a transfer. It waits its turn for the data QP. */
struct answer {
	struct list link;
	struct rds_header header;
	uint8_t data[];
};

struct parcel {
	bool is_open;
	struct rds_header header;
	uint32_t offset;
	const void *body;	  /* NULL for the message's payload, which may move */
	struct outgoing *message; /* from its transfer, if it has one, to its own last fragment */
	struct answer *answer;
	union {
		uint8_t hello[RDS_HELLO_SIZE];
		struct rds_operands operands;
	};
};

/* The parcel that is arriving. */
struct assembly {
	struct rds_header header;
	uint32_t length, capacity; /* of the fragments that have been kept */
	uint8_t *bytes;
	bool is_deferred;    /* it is whole, and its socket has no room */
	struct list backlog; /* what has arrived since */
	uint32_t backlog_count;
};

enum session_state {
	SESSION_CALLING,  /* awaits the REP */
	SESSION_ACCEPTED, /* awaits the hello, or Linux's RTU */
	SESSION_UP,
	SESSION_ENDED,
};

struct rds_session {
	struct rds *rds;
	struct rds_connection *connection;
	struct rds_handshake *handshake;
	struct rds_route route;
	struct nic_owner owner;
	struct list link; /* once it has ended */
	enum session_state state;
	bool is_linux;
	bool is_doomed;
	enum parting doom;
	uint64_t deadline; /* for coming up */

	struct lane data, control;
	uint32_t control_psn;
	bool may_use_control; /* the peer has connected its end */
	uint32_t credits;
	struct parcel parcel;
	struct list answers;
	uint32_t answer_count, transfers_in_flight;
	uint64_t peer_ack;

	struct assembly assembly;
	uint64_t refused_sequence; /* its transfer has failed, so its message is dropped */

	/* What the peer has yet to hear. */
	bool owes_hello, owes_addresses, owes_stalls, owes_heartbeat;
	bool has_told_stalls;
	uint64_t ack, ack_due;
	uint32_t credits_owed;

	uint64_t last_traffic;	/* a fragment, in either direction */
	uint64_t last_progress; /* a SEND has completed, or been posted with none in flight */

	uint64_t told_map[RDS_MAP_WORDS];
	uint8_t control_slots[CONTROL_SLOTS * CONTROL_SLOT_SIZE];
};

/* False if it could not even send the REQ. */
bool session_call(struct rds_connection *connection, const struct rds_route *route,
		  uint64_t patience);
/* For connection_part(). */
void session_end(struct rds_session *session);
void session_free(struct rds_session *session);
/* Brings a passive session up. @hello is NULL if the peer is Linux. */
bool session_open(struct rds_session *session, const struct rds_hello *hello);
struct rds_hello session_hello(const struct rds_session *session);

/* It ends when rds_poll() has taken the completions that came first. Does not call the engine. */
static inline void session_doom(struct rds_session *session, enum parting parting)
{
	session->doom = session->is_doomed ? MAX(session->doom, parting) : parting;
	session->is_doomed = true;
	connection_wake(session->connection);
}

static inline bool session_has_sends_in_flight(const struct rds_session *session)
{
	return session->data.in_flight || session->control.in_flight;
}

/* In lane.c. */

bool lane_open(struct lane *lane, struct rds_session *session, uint32_t depth);
/* Takes the QP to RTS. @hello names the peer's end of the control QP, and is NULL for the other. */
bool lane_connect(struct lane *lane, struct rds_session *session, const struct rds_hello *hello);
void lane_stop(struct lane *lane);
void lane_close(struct lane *lane, struct rds *rds);
/* Posts a request of one SGE, which takes the next slot whether it uses it or not. */
void lane_post(struct lane *lane, struct rds_session *session, struct ibv_send_wr *request);
/* Sends what has been written to the next slot. */
void lane_send(struct lane *lane, struct rds_session *session, uint32_t length, unsigned flags);

static inline bool lane_has_room(const struct lane *lane)
{
	return lane->in_flight < lane->slot_count;
}

static inline uint8_t *lane_next_slot(const struct lane *lane)
{
	return lane->slots + (size_t)lane->next_slot * lane->slot_size;
}

/* In send.c. */

void send_parcels(struct rds_session *session);

/* In receive.c. These return false if the session has to end. */

bool receive_data(struct rds_session *session, const uint8_t *bytes, uint32_t size);
/* Offers a deferred message again, and goes on to what has waited for it. */
bool receive_backlog(struct rds_session *session);
void assembly_free(struct assembly *assembly);

/* In control.c. */

/* Writes the header, with the acknowledgement and the credits that are owed. */
void control_stamp(struct rds_session *session, struct rds_header *header, uint8_t *bytes);
/* Takes the same from a header of the peer's. */
void control_heed(struct rds_session *session, const struct rds_header *header);
void control_send(struct rds_session *session);
bool control_receive(struct rds_session *session, const uint8_t *bytes, uint32_t size);

/* In transfer.c. */

/* Starts the transfer of the parcel's message: by opening the parcel, or to Linux by a verb. */
void transfer_issue(struct rds_session *session);
bool transfer_serve(struct rds_session *session, const struct rds_header *header, const void *body);
bool transfer_take_answer(struct rds_session *session, const struct rds_header *header,
			  const void *body);
void transfer_take_completion(struct rds_session *session, const struct ibv_wc *completion);
/* Whether it is one that Linux's devices and ours have no verb in common for. */
bool transfer_is_masked(const struct rds_transfer *transfer);
/* Whether no message is to follow it. */
bool transfer_is_alone(const struct outgoing *message);
