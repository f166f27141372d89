/*
 * RDS on the wire: Linux's header and connect data, and what two verbatim nodes add to them once
 * each has seen the other's mark. docs/rds-protocol.md has the layouts. Numbers are in host order.
 */
#pragma once

#include "wire/path.h"

/* rdma_cm ports, in RDMA_PS_TCP. */
#define RDS_SERVICE_IPV4 18634
#define RDS_SERVICE_IPV6 16385

#define RDS_HEADER_SIZE 48
/* Linux sends, and has room for, this much behind each header. */
#define RDS_LINUX_FRAGMENT 4096

enum rds_flag {
	RDS_FLAG_MAP = 1 << 0, /* the body is a congestion map */
	RDS_FLAG_ACK_REQUIRED = 1 << 1,
	RDS_FLAG_RETRANSMITTED = 1 << 2,
};

/* What a header opens. To Linux the byte is padding, so it knows only the first. */
enum rds_kind {
	RDS_KIND_MESSAGE, /* or, with no ports and no body, only an acknowledgement */
	RDS_KIND_HELLO,
	/* These four go before the message that has their sequence number. */
	RDS_KIND_WRITE,
	RDS_KIND_READ,
	RDS_KIND_FETCH_ADD,
	RDS_KIND_COMPARE_SWAP,
	RDS_KIND_SILENCE, /* in place of that message */
	/* To one of the four. */
	RDS_KIND_ANSWER,
	RDS_KIND_REFUSAL,
	/* On the control QP. */
	RDS_KIND_FIRST_STALLS, /* no port is stalled but these */
	RDS_KIND_STALLS,
	RDS_KIND_ADDRESSES,
};

struct rds_header {
	uint64_t sequence, ack;
	uint32_t length; /* of the whole body, in each of its fragments */
	uint16_t source_port, destination_port;
	uint8_t flags, credits;
	uint8_t kind; /* enum rds_kind */
	/* Extensions, which are absent if 0. */
	uint32_t used_key;
	uint64_t cookie;
};

void rds_header_encode(const struct rds_header *header, uint8_t bytes[RDS_HEADER_SIZE]);
/* False if the checksum is wrong. */
bool rds_header_decode(const uint8_t bytes[RDS_HEADER_SIZE], struct rds_header *header);

/* The private data of a REQ or a REP. */
struct rds_connect_data {
	union ibv_gid source, destination; /* as sockets name them, whatever the path */
	uint8_t major, minor;
	bool is_verbatim;
};

/* The layout depends on the version of IP. */
static inline size_t rds_connect_data_size(bool is_ipv4)
{
	return is_ipv4 ? 32 : 56;
}

/* Returns the size. */
size_t rds_connect_data_encode(const struct rds_connect_data *data, uint8_t *bytes);
/* False if the version is not one that has the header first. */
bool rds_connect_data_decode(const uint8_t *bytes, bool is_ipv4, struct rds_connect_data *data);

/* What a REQ has no room for: the end of a REP's private data, and the active side's first SEND. */
struct rds_hello {
	uint64_t generation;
	uint64_t peer_generation, ack; /* the latter is of what the former has sent */
	uint32_t control_qpn, control_psn;
	uint32_t mtu, credits; /* the size and the number of SENDs that its sender takes */
};

#define RDS_HELLO_SIZE 40

void rds_hello_encode(const struct rds_hello *hello, uint8_t bytes[RDS_HELLO_SIZE]);
void rds_hello_decode(const uint8_t bytes[RDS_HELLO_SIZE], struct rds_hello *hello);

/* The body of a stall notice is a list of these: a word of the congestion map, as it now is. */
struct __attribute__((packed)) rds_map_word {
	__be16 index;
	__be64 bits;
};

/* The body of a READ or an atomic. The key and the offset are its header's cookie. */
struct __attribute__((packed)) rds_operands {
	__be32 length;
	__be64 swap_add, swap_add_mask, compare, compare_mask;
};
