#include "preload/rds/rdma.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CONTROL_MAX 4096

_Static_assert(sizeof(struct rds_iovec) == sizeof(struct iovec), "the two are one on 64 bits");

/* Nothing is pinned, but a wild address can be refused now, as Linux does. */
static bool is_mapped(uint64_t address, uint64_t length)
{
	uint64_t offset = address % getpagesize();

	return !length || !syscall(SYS_msync, address - offset, length + offset, MS_ASYNC);
}

int region_free(const struct rds_call *call, uint64_t cookie)
{
	return rds_tell(call, "RDS_FREE_MR",
			&(struct request){ .kind = REQUEST_FREE_REGION, .key = (uint32_t)cookie });
}

int region_get(const struct rds_call *call, const struct rds_get_mr_args *arguments,
	       uint64_t *cookie)
{
	const struct rds_iovec *memory = &arguments->vec;
	struct request request = { .kind = REQUEST_GET_REGION,
				   .region = { 0, memory->addr, memory->bytes, arguments->flags } };
	struct answer answer;
	int error;

	if (!call->socket->is_bound)
		return -ENOTCONN;
	if (!memory->bytes || memory->addr + memory->bytes < memory->addr)
		return -EINVAL;
	if (memory->bytes > RDS_MESSAGE_MAX)
		return -EMSGSIZE;
	if (!is_mapped(memory->addr, memory->bytes))
		return -EFAULT;
	error = agent_number(call, &request.region.agent) ?:
			rds_ask(call, "RDS_GET_MR", &request, &answer);
	if (error)
		return error;
	*cookie = answer.reply.value;
	if (arguments->cookie_addr)
		error = user_copy((void *)arguments->cookie_addr, cookie, sizeof(*cookie));
	if (error)
		region_free(call, *cookie);
	return error;
}

union control_data {
	struct rds_rdma_args rdma;
	struct rds_atomic_args atomic;
	struct rds_get_mr_args region;
	rds_rdma_cookie_t cookie;
	uint32_t zerocopy_cookie;
};

static void aim(struct transfer_order *order, rds_rdma_cookie_t cookie, uint64_t offset)
{
	order->key = (uint32_t)cookie;
	order->offset = (cookie >> 32) + offset;
}

static int parse_rdma(const struct rds_call *call, int type, const union control_data *data,
		      struct controls *controls)
{
	const struct rds_rdma_args *rdma = &data->rdma;
	bool is_write = rdma->flags & RDS_RDMA_READWRITE;

	controls->pieces = (const struct iovec *)rdma->local_vec_addr;
	controls->piece_count = rdma->nr_local;

	ssize_t length = user_length(controls->pieces, controls->piece_count);

	if (length < 0)
		return (int)length;
	if (length > RDS_MESSAGE_MAX)
		return -EMSGSIZE;
	if (!length || (uint64_t)length > rdma->remote_vec.bytes)
		return -EINVAL;
	controls->order = (struct transfer_order){
		.kind = is_write ? TRANSFER_WRITE : TRANSFER_READ,
		.length = length,
		.piece_count = is_write ? 0 : rdma->nr_local,
		.flags = rdma->flags,
		.token = rdma->user_token,
	};
	aim(&controls->order, rdma->cookie, rdma->remote_vec.addr);
	return is_write ? 0 : agent_number(call, &controls->order.agent);
}

static struct atomic_operands operands_of(int type, const struct rds_atomic_args *atomic)
{
	switch (type) {
	case RDS_CMSG_ATOMIC_FADD:
		return (struct atomic_operands){ atomic->fadd.add };
	case RDS_CMSG_MASKED_ATOMIC_FADD:
		return (struct atomic_operands){ atomic->m_fadd.add, atomic->m_fadd.nocarry_mask };
	case RDS_CMSG_ATOMIC_CSWP:
		return (struct atomic_operands){ atomic->cswp.swap, UINT64_MAX,
						 atomic->cswp.compare, UINT64_MAX };
	default:
		return (struct atomic_operands){ atomic->m_cswp.swap, atomic->m_cswp.swap_mask,
						 atomic->m_cswp.compare,
						 atomic->m_cswp.compare_mask };
	}
}

static int parse_atomic(const struct rds_call *call, int type, const union control_data *data,
			struct controls *controls)
{
	const struct rds_atomic_args *atomic = &data->atomic;
	bool is_add = type == RDS_CMSG_ATOMIC_FADD || type == RDS_CMSG_MASKED_ATOMIC_FADD;

	if (atomic->local_addr % sizeof(uint64_t))
		return -EFAULT;
	controls->word = (struct iovec){ (void *)atomic->local_addr, sizeof(uint64_t) };
	controls->pieces = &controls->word;
	controls->piece_count = 1;
	controls->order = (struct transfer_order){
		.kind = is_add ? TRANSFER_FETCH_ADD : TRANSFER_COMPARE_SWAP,
		.length = sizeof(uint64_t),
		.piece_count = 1,
		.flags = atomic->flags,
		.token = atomic->user_token,
		.operands = operands_of(type, atomic),
	};
	aim(&controls->order, atomic->cookie, atomic->remote_addr);
	return agent_number(call, &controls->order.agent);
}

static int parse_destination(const struct rds_call *call, int type, const union control_data *data,
			     struct controls *controls)
{
	controls->cookie = data->cookie;
	return rds_tell(
		call, "RDS_CMSG_RDMA_DEST",
		&(struct request){ .kind = REQUEST_CHECK_REGION, .key = (uint32_t)data->cookie });
}

static int parse_map(const struct rds_call *call, int type, const union control_data *data,
		     struct controls *controls)
{
	int error = region_get(call, &data->region, &controls->cookie);

	controls->has_mapped = !error;
	return error;
}

static int parse_zerocopy(const struct rds_call *call, int type, const union control_data *data,
			  struct controls *controls)
{
	controls->is_zerocopy = true;
	controls->zerocopy_cookie = data->zerocopy_cookie;
	return 0;
}

/* A message offers memory or acts on the other side's, once. */
static const struct control_kind {
	size_t size;
	int (*parse)(const struct rds_call *call, int type, const union control_data *data,
		     struct controls *controls);
	bool is_about_memory;
} control_kinds[] = {
	[RDS_CMSG_RDMA_ARGS] = { sizeof(struct rds_rdma_args), parse_rdma, true },
	[RDS_CMSG_RDMA_DEST] = { sizeof(rds_rdma_cookie_t), parse_destination, true },
	[RDS_CMSG_RDMA_MAP] = { sizeof(struct rds_get_mr_args), parse_map, true },
	[RDS_CMSG_ATOMIC_FADD] = { sizeof(struct rds_atomic_args), parse_atomic, true },
	[RDS_CMSG_ATOMIC_CSWP] = { sizeof(struct rds_atomic_args), parse_atomic, true },
	[RDS_CMSG_MASKED_ATOMIC_FADD] = { sizeof(struct rds_atomic_args), parse_atomic, true },
	[RDS_CMSG_MASKED_ATOMIC_CSWP] = { sizeof(struct rds_atomic_args), parse_atomic, true },
	[RDS_CMSG_ZCOPY_COOKIE] = { sizeof(uint32_t), parse_zerocopy },
};

static int parse_one(const struct rds_call *call, const struct cmsghdr *header,
		     struct controls *controls)
{
	const struct control_kind *kind = (size_t)header->cmsg_type < ARRAY_SIZE(control_kinds) ?
						  &control_kinds[header->cmsg_type] :
						  NULL;
	union control_data data;

	if (!kind || !kind->parse || header->cmsg_len < CMSG_LEN(kind->size) ||
	    (kind->is_about_memory && (controls->cookie || controls->order.kind)))
		return -EINVAL;
	memcpy(&data, CMSG_DATA(header), kind->size);
	return kind->parse(call, header->cmsg_type, &data, controls);
}

int controls_parse(const struct rds_call *call, const struct msghdr *message, int flags,
		   struct controls *controls)
{
	alignas(struct cmsghdr) char buffer[CONTROL_MAX];
	size_t length = message->msg_controllen;
	int error = length > sizeof(buffer) ? -ENOBUFS :
					      user_copy(buffer, message->msg_control, length);

	for (size_t at = 0; !error && at + sizeof(struct cmsghdr) <= length;) {
		const struct cmsghdr *header = (const struct cmsghdr *)&buffer[at];

		if (header->cmsg_len < sizeof(*header) || header->cmsg_len > length - at)
			return -EINVAL;
		if (header->cmsg_level == SOL_RDS)
			error = parse_one(call, header, controls);
		at += CMSG_ALIGN(header->cmsg_len);
	}
	if (!error && flags & MSG_ZEROCOPY && !controls->is_zerocopy &&
	    call->socket->rules == RULES_LINUX)
		return -EINVAL;
	if (!error && controls->is_zerocopy &&
	    !(flags & MSG_ZEROCOPY && call->socket->options.allows_zerocopy))
		return -EINVAL;
	return error;
}

uint32_t controls_annex_length(const struct controls *controls)
{
	const struct transfer_order *order = &controls->order;

	if (!order->kind)
		return 0;
	return sizeof(*order) + (order->kind == TRANSFER_WRITE ?
					 order->length :
					 order->piece_count * sizeof(struct rds_iovec));
}

int controls_write_annex(const struct controls *controls, void *annex)
{
	const struct transfer_order *order = &controls->order;
	char *rest = mempcpy(annex, order, sizeof(*order));
	uint64_t left = order->length;

	if (order->kind == TRANSFER_WRITE)
		return user_gather(rest, controls->pieces, controls->piece_count, order->length);
	for (size_t i = 0; i < controls->piece_count; i++) {
		struct rds_iovec piece;

		if (user_copy(&piece, &controls->pieces[i], sizeof(piece)) || piece.bytes > left ||
		    !is_mapped(piece.addr, piece.bytes))
			return -EFAULT;
		left -= piece.bytes;
		rest = mempcpy(rest, &piece, sizeof(piece));
	}
	return 0;
}
