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

struct send_wqe {
	uint64_t wr_id;
	const struct work_rule *rule;
	uint32_t length;
	uint8_t flags;	    /* enum ibv_send_flags */
	uint8_t failure;    /* enum cause; reported when earlier requests have completed */
	uint32_t immediate; /* or the key to invalidate, or the flush type */
	/* Set when it starts. What lies before opening_psn went by the direct path. */
	uint32_t first_psn, opening_psn, end_psn;
	union {
		struct {
			uint64_t address, swap_add, compare;
			uint32_t rkey, srq_number;
		} remote;
		struct {
			struct path path;
			uint32_t qpn, qkey;
		} datagram;
		struct window_bind {
			uint64_t address, length;
			uint32_t window_key, new_key, region_key, access;
		} bind;
	};
	struct ibv_sge sges[]; /* or the inline data */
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
