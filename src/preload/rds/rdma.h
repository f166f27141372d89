/* The control messages of a send, and the regions of memory that they name. */
#pragma once

#include "preload/rds/rds.h"
#include "socket/transfer.h"

struct controls {
	uint64_t cookie;
	bool has_mapped; /* the cookie's region is for this message, and goes if the send fails */

	struct transfer_order order;
	const struct iovec *pieces; /* the program's end of the transfer */
	size_t piece_count;
	struct iovec word; /* that of an atomic */

	bool is_zerocopy;
	uint32_t zerocopy_cookie;
};

/* *@controls is all zero before. */
int controls_parse(const struct rds_call *call, const struct msghdr *message, int flags,
		   struct controls *controls);
uint32_t controls_annex_length(const struct controls *controls);
int controls_write_annex(const struct controls *controls, void *annex);

/* Also stores the cookie where @arguments asks. */
int region_get(const struct rds_call *call, const struct rds_get_mr_args *arguments,
	       uint64_t *cookie);
int region_free(const struct rds_call *call, uint64_t cookie);

/* The number by which the socket's node knows this process's agent, which starts if need be. */
int agent_number(const struct rds_call *call, uint64_t *number);
