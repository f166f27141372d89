/*
 * The connection manager's messages (IBA volume 1, chapter 12): management datagrams of 256 bytes,
 * which travel as UD SENDs between the QP 1 of two ports.
 */
#pragma once

#include "base/base.h"

#include <infiniband/verbs.h>

#define MAD_SIZE 256
#define MAD_QKEY 0x80010000U

#define CM_PRIVATE_DATA_MAX 224
#define CM_DETAIL_MAX 72

/* The MAD's attribute ID. */
enum cm_kind {
	CM_REQ = 0x10,
	CM_MRA,
	CM_REJ,
	CM_REP,
	CM_RTU,
	CM_DREQ,
	CM_DREP,
	CM_SIDR_REQ,
	CM_SIDR_REP,
};

/* What an MRA or a REJ answers. */
enum cm_subject {
	CM_ABOUT_REQ,
	CM_ABOUT_REP,
	CM_ABOUT_OTHER,
};

/* The transport service type, and below it the three bits that extend it. */
enum cm_transport {
	CM_TRANSPORT_RC = 0 << 3,
	CM_TRANSPORT_UC = 1 << 3,
	CM_TRANSPORT_XRC = 3 << 3 | 1,
};

enum cm_reject_reason {
	CM_REJECT_NO_RESOURCES = 3,
	CM_REJECT_TIMEOUT = 4,
	CM_REJECT_INVALID_ID = 6,
	CM_REJECT_INVALID_SERVICE_ID = 8,
	CM_REJECT_INVALID_TRANSPORT = 9,
	CM_REJECT_STALE_CONNECTION = 10,
	CM_REJECT_INVALID_GID = 12,
	CM_REJECT_INVALID_MTU = 26,
	CM_REJECT_CONSUMER = 28,
	CM_REJECT_VENDOR_OPTION = 35,
};

enum cm_sidr_status {
	CM_SIDR_SUCCESS,
	CM_SIDR_UNSUPPORTED,
	CM_SIDR_REJECTED,
};

/*
 * Any message; a field that its kind does not have is zero. Numbers are in host order. "Local" is
 * the sender. A time is an exponent: see cm_duration().
 */
struct cm_message {
	uint16_t kind; /* enum cm_kind */
	uint64_t transaction;
	uint32_t local_id, remote_id; /* SIDR's request ID is the requester's */

	/* REQ, REP and SIDR */
	uint64_t service_id, guid;
	uint32_t qpn;  /* the sender's, but in a DREQ the receiver's */
	uint32_t eecn; /* an XRC REP has its QP number here */
	uint32_t qkey;
	uint32_t psn; /* the first that the sender expects to receive */
	uint16_t pkey;
	uint8_t responder_resources, initiator_depth;
	uint8_t rnr_retry; /* for the receiver's QP */
	uint8_t has_flow_control, has_srq;
	uint8_t ece_vendor[3];
	uint32_t ece_options;

	/* REQ */
	uint8_t service_type, extended_type; /* see cm_transport() */
	uint8_t mtu, retry_count, max_cm_retries;
	uint8_t local_response_time, remote_response_time;
	union ibv_gid local_gid, remote_gid;
	uint16_t local_lid, remote_lid;
	uint32_t flow_label;
	uint8_t rate, traffic_class, hop_limit, service_level, is_subnet_local, ack_timeout;

	/* REP */
	uint8_t ack_delay, failover;

	/* MRA, REJ and SIDR_REP */
	uint8_t subject; /* enum cm_subject */
	uint8_t service_time;
	uint16_t reason; /* enum cm_reject_reason or cm_sidr_status */
	uint8_t detail_length;
	uint8_t detail[CM_DETAIL_MAX];

	/* It has no length on the wire: see cm_private_data_size(). */
	uint8_t private_data[CM_PRIVATE_DATA_MAX];
};

void cm_encode(const struct cm_message *message, uint8_t mad[MAD_SIZE]);
/* False for anything but a CM message of one of the kinds above. */
bool cm_decode(const void *mad, size_t length, struct cm_message *message);

size_t cm_private_data_size(enum cm_kind kind);

static inline enum cm_transport cm_transport(const struct cm_message *request)
{
	return request->service_type << 3 |
	       (request->service_type == 3 ? request->extended_type : 0);
}

static inline void cm_set_transport(struct cm_message *request, enum cm_transport transport)
{
	request->service_type = transport >> 3;
	request->extended_type = transport & 7;
}

static inline uint64_t cm_duration(unsigned exponent)
{
	return UINT64_C(4096) << exponent;
}

/* Annex A11: rdma_cm opens the private data of a REQ or a SIDR_REQ with the IP addresses. */
#define CM_IP_HEADER_SIZE 36

struct cm_ip_header {
	union ibv_gid source, destination; /* IPv4 addresses are mapped */
	uint16_t source_port;
};

void cm_ip_header_encode(const struct cm_ip_header *header, uint8_t bytes[CM_IP_HEADER_SIZE]);
bool cm_ip_header_decode(const uint8_t bytes[CM_IP_HEADER_SIZE], struct cm_ip_header *header);
