/*
 * What a process tells `verbatim stat` on its control socket. The request is "status CURSOR", and
 * the reply one page. A page is short, since it is made under the engine's lock: the caller begins
 * with cursor 0, and asks again for as long as there is a next one.
 */
#pragma once

#include "config/settings.h"

#include <infiniband/verbs.h>

/* Changes with the meaning of any struct here. */
#define STATUS_VERSION 1
#define STATUS_PAGE_QPS 128

enum trouble {
	TROUBLE_RETRIES,
	TROUBLE_RNR_WAITS,
	TROUBLE_STALLS,
	TROUBLE_DROPS,
	TROUBLE_ERRORS,
	TROUBLES,
};

struct queue_status {
	uint32_t used, size;
};

struct qp_status {
	uint32_t qpn, peer_qpn; /* the second is 0 if there is none */
	uint32_t serial;
	uint16_t incarnation, peer_lid;
	union ibv_gid peer_gid;
	char type[12], state[8];
	char waits_for[10]; /* or empty */
	uint8_t device;
	bool has_srq, is_peer_local;
	struct queue_status sends, receives, send_cq, receive_cq;
	/* These run freely until a reset, the last in 24 bits. */
	uint32_t sends_done, receives_taken, requests_served;
	uint32_t troubles[TROUBLES];
};

struct device_status {
	char name[IBV_SYSFS_NAME_MAX];
	bool is_up;
	uint64_t sent_packets, sent_bytes, received_packets, received_bytes;
	uint64_t troubles[TROUBLES];
};

struct program_status {
	uint64_t time;
	char name[64];
	uint32_t qp_count, cq_count, srq_count, key_count, rule_count, device_count;
	struct device_status devices[MAX_DEVICES];
};

struct status_page {
	uint32_t version;
	uint32_t next_cursor; /* 0 on the last page */
	struct program_status process;
	struct qp_status qps[STATUS_PAGE_QPS]; /* the reply ends after the last that there is */
};
