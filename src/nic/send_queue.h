/*
 * The send queue, which is also the replay buffer: a request stays in it until it is acknowledged,
 * as references to the program's memory, and a retry gathers again.
 */
#pragma once

#include "nic/cause.h"
#include "wire/packet.h"
#include "wire/path.h"

/*
 * Opcodes that older headers do not name. An atomic write gives its 8 bytes as inline data. A flush
 * gives its range in wr.rdma and sg_list[0].length, and the packet's flush_type in imm_data.
 */
#define WR_FLUSH 14
#define WR_ATOMIC_WRITE 15

/* What an opcode means. */
struct work_rule {
	const char *name;
	uint8_t operation;  /* enum operation, unless local */
	uint8_t flags;	    /* enum packet_flag */
	uint8_t transports; /* a bit for each enum transport */
	uint8_t completion; /* enum ibv_wc_opcode */
	bool is_local;	    /* sends nothing */
};

/* By enum ibv_wr_opcode. */
extern const struct work_rule work_rules[WR_ATOMIC_WRITE + 1];

struct window_bind {
	uint64_t address, length;
	uint32_t window_key, new_key, region_key, access;
};

struct send_wqe {
	/* The whole request as one burst. Its PSN is set when it starts. */
	struct packet_header header;
	uint64_t wr_id;
	const struct work_rule *rule;
	uint32_t length; /* of the local data */
	uint8_t flags;	 /* enum ibv_send_flags */
	uint8_t failure; /* enum cause; reported when earlier requests have completed */
	/* Set when it starts. What lies before opening_psn went by the direct path. */
	uint32_t first_psn, opening_psn, end_psn;
	/* Or the inline data, or a struct window_bind. On UD, a struct path ends the slot. */
	struct ibv_sge sges[];
};

/* released <= reported <= done <= next <= started <= posted <= staged, all running freely. */
struct send_queue {
	char *wqes;
	uint32_t stride, mask;
	uint32_t released; /* slots that the program has back */
	uint32_t reported; /* covered by a completion */
	uint32_t done;	   /* completed, whether signalled or not */
	uint32_t next;	   /* to be sent, or sent again */
	uint32_t started;  /* given their PSNs */
	uint32_t posted;
	uint32_t staged; /* written, but the doorbell has not rung */
};

static inline struct send_wqe *send_queue_at(const struct send_queue *queue, uint32_t index)
{
	return (struct send_wqe *)(queue->wqes + (size_t)(index & queue->mask) * queue->stride);
}

static inline struct path *send_wqe_path(const struct send_queue *queue, struct send_wqe *wqe)
{
	return (struct path *)((char *)wqe + queue->stride) - 1;
}
