/* The sizes of the device. Settings can lower them to those of a smaller NIC. */
#pragma once

#include <stdint.h>

#define NIC_MAX_PORTS 16
#define NIC_MAX_SGE 32
#define COMPLETION_VECTORS 64
#define NIC_MAX_MULTICAST_GROUPS 8192
#define NIC_MAX_MULTICAST_MEMBERS 256

struct nic_limits {
	uint32_t max_qp, max_qp_wr, max_sge, max_inline, max_rd_atomic;
	uint32_t max_cq, max_cqe;
	uint32_t max_mr; /* regions and windows together */
	uint32_t max_pd;
	uint32_t max_srq, max_srq_wr;
	uint32_t max_message;
};

/* The defaults, which are also the ceilings. */
#define NIC_LIMITS                                                                       \
	{                                                                                \
		.max_qp = 1 << 17, .max_qp_wr = 1 << 15, .max_sge = NIC_MAX_SGE,         \
		.max_inline = 1024, .max_rd_atomic = 16, .max_cq = 1 << 20,              \
		.max_cqe = (1 << 22) - 1, .max_mr = 1 << 20, .max_pd = 1 << 20,          \
		.max_srq = 1 << 16, .max_srq_wr = (1 << 15) - 1, .max_message = 1 << 30, \
	}
