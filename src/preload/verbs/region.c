/* Memory regions. */
#include "preload/verbs/buffer.h"
#include "preload/verbs/objects.h"
#include "preload/verbs/pinning.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* A region that a window may be bound to can be written through the window. */
#define ACCESS_WRITING                                                                 \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | \
	 IBV_ACCESS_MW_BIND)

struct verbs_mr {
	struct object object; /* uses its PD, then its device memory */
	struct ibv_mr ibv;
	struct region *engine;
	struct region_attr attr;
};

#define to_mr(public) container_of(public, struct verbs_mr, ibv)

/* struct ibv_mr_init_attr, which older headers lack. */
struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	struct buffer *buf;
};

enum {
	MR_INIT_IOVA = 1 << 0,
	MR_INIT_ADDR = 1 << 1,
	MR_INIT_BUF = 1 << 5,
};

struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
	EXPORT_AS(ibv_reg_mr);
struct ibv_mr *reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			   int access) EXPORT_AS(ibv_reg_mr_iova);
struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct mr_init_attr *attr) EXPORT_AS(ibv_reg_mr_ex);
struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, struct buffer *buffer, void *address, size_t length,
			  int access) EXPORT_AS(ibv_reg_buf_mr);

static int destroy_mr(struct object *object, struct refusal *why)
{
	struct verbs_mr *mr = (struct verbs_mr *)object;
	int error = region_destroy(mr->engine, why);

	if (!error)
		free(mr->attr.device);
	return error;
}

static const struct object_type mr_type = {
	.noun = "MR",
	.create_verb = "ibv_reg_mr",
	.destroy_verb = "ibv_dereg_mr",
	.handle_offset = offsetof(struct verbs_mr, ibv.handle),
	.destroy = destroy_mr,
};

static void publish(struct verbs_mr *mr, struct ibv_pd *pd, const struct region_attr *attr)
{
	mr->attr = *attr;
	mr->ibv.context = pd->context;
	mr->ibv.pd = pd;
	mr->ibv.addr = mr->object.used[1] ? NULL : (void *)attr->memory;
	mr->ibv.length = attr->length;
	mr->ibv.lkey = mr->engine->key->lkey;
	mr->ibv.rkey = mr->engine->key->rkey;
	mr->object.number = mr->ibv.lkey;
}

static int create_mr(struct verbs_mr *mr, struct ibv_pd *pd, const struct region_attr *attr,
		     struct refusal *why)
{
	int error = object_check_usable(pd_object(pd), mr->object.context, why) ?:
			    region_create(to_pd(pd)->engine, attr, &mr->engine, why);

	if (!error)
		publish(mr, pd, attr);
	return error;
}

int region_register(struct ibv_pd *pd, const struct region_attr *attr, struct object *device_memory,
		    struct ibv_mr **public, struct refusal *why)
{
	struct verbs_mr *mr = object_new(pd->context, &mr_type, sizeof(*mr));
	/* As on a ConnectX, a null region may outlive its PD. */
	struct object *domain = attr->is_null ? NULL : pd_object(pd);
	int error = object_create(mr, why, create_mr(mr, pd, attr, why), domain, device_memory);

	*public = error ? NULL : &mr->ibv;
	return error;
}

/* A device may ignore the optional flags, and there is nothing here to order more loosely. */
static struct region_attr describe_memory(void *address, size_t length, uint64_t iova,
					  unsigned access)
{
	return (struct region_attr){
		.memory = (uintptr_t)address,
		.length = length,
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.access = access & ~(unsigned)IBV_ACCESS_OPTIONAL_RANGE,
	};
}

/* May take long, so it runs without the engine's lock. */
static int prepare_memory(const struct region_attr *attr, struct refusal *why)
{
	int error = region_check_attr(attr, why);

	if (error)
		return error;
	if (!(attr->access & IBV_ACCESS_ZERO_BASED) &&
	    (attr->iova - attr->memory) % (size_t)getpagesize())
		return refuse(why, EINVAL,
			      "iova is %#" PRIx64 ", but must have addr's offset in a page",
			      attr->iova);
	if (attr->access & IBV_ACCESS_ON_DEMAND)
		return 0;
	return pages_fault_in(attr->memory, attr->length, attr->access & ACCESS_WRITING, why);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
				       uint64_t iova, unsigned access)
{
	struct region_attr attr = describe_memory(address, length, iova, access);
	struct refusal why;
	struct ibv_mr *mr;
	int error = prepare_memory(&attr, &why);

	if (!error)
		error = region_register(pd, &attr, NULL, &mr, &why);
	if (error)
		return verb_failed_null(error, &why,
					"ibv_reg_mr(%#" PRIxPTR ", %zu bytes, access %#x)",
					attr.memory, length, access);
	return mr;
}

struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, (unsigned)access);
}

struct ibv_mr *reg_mr_iova(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			   int access)
{
	return ibv_reg_mr_iova2(pd, address, length, iova, (unsigned)access);
}

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct mr_init_attr *attr)
{
	struct refusal why;
	int error = check_bits("comp_mask", attr->comp_mask,
			       MR_INIT_IOVA | MR_INIT_ADDR | MR_INIT_BUF, EOPNOTSUPP, &why);

	if (!error && !(attr->comp_mask & MR_INIT_ADDR))
		error = refuse(&why, EINVAL, "comp_mask lacks IBV_REG_MR_MASK_ADDR");
	if (!error && (attr->comp_mask & MR_INIT_BUF))
		error = buffer_check_range(attr->buf, pd, attr->addr, attr->length, &why);
	if (error)
		return verb_failed_null(error, &why, "ibv_reg_mr_ex(%zu bytes)", attr->length);
	return reg_mr_iova(pd, attr->addr, attr->length,
			   attr->comp_mask & MR_INIT_IOVA ? attr->iova : (uintptr_t)attr->addr,
			   attr->access);
}

struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, struct buffer *buffer, void *address, size_t length,
			  int access)
{
	struct refusal why;
	int error = buffer_check_range(buffer, pd, address, length, &why);

	if (error)
		return verb_failed_null(error, &why, "ibv_reg_buf_mr(%zu bytes)", length);
	return reg_mr(pd, address, length, access);
}

/* The man page promises only an lkey, but a ConnectX honours it from peers, as perftest expects. */
static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	static const struct region_attr attr = {
		.length = SIZE_MAX,
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
		.is_null = true,
	};
	struct refusal why;
	struct ibv_mr *mr;
	int error = region_register(pd, &attr, NULL, &mr, &why);

	if (error)
		return verb_failed_null(error, &why, "ibv_alloc_null_mr(PD %#x)", pd->handle);
	return mr;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return object_destroy(&to_mr(mr)->object);
}

static int check_change(const struct verbs_mr *mr, int flags, const struct ibv_pd *pd,
			const void *address, size_t length, int access, struct refusal *why)
{
	if (mr->attr.is_null || mr->attr.device || mr->object.used[1])
		return refuse(why, EINVAL, "only a region of the program's memory can be changed");
	if (!flags)
		return refuse(why, EINVAL, "flags asks for no change");
	if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && !address)
		return refuse(why, EINVAL, "addr is NULL, but flags has CHANGE_TRANSLATION");
	if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && !length)
		return refuse(why, EINVAL, "length is 0, but flags has CHANGE_TRANSLATION");
	if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
		return refuse(why, EINVAL, "access is not 0, but flags lacks CHANGE_ACCESS");
	if (!pd)
		return refuse(why, EINVAL, "pd is NULL, but flags has CHANGE_PD");
	return check_bits("flags", (unsigned)flags, IBV_REREG_MR_FLAGS_SUPPORTED, EINVAL, why);
}

static int change_mr(struct verbs_mr *mr, struct ibv_pd *pd, const struct region_attr *attr,
		     struct refusal *why)
{
	int error = object_check_usable(pd_object(pd), mr->object.context, why);

	if (!error)
		error = region_change(mr->engine, to_pd(pd)->engine, attr, why);
	if (error)
		return error;
	object_use(&mr->object, 0, pd_object(pd));
	publish(mr, pd, attr);
	return 0;
}

/* Whichever code a failure gives, the region is as it was. */
EXPORT int ibv_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *new_pd, void *address,
			size_t length, int access)
{
	struct verbs_mr *mr = to_mr(ibv);
	struct ibv_pd *pd = flags & IBV_REREG_MR_CHANGE_PD ? new_pd : ibv->pd;
	unsigned rights = flags & IBV_REREG_MR_CHANGE_ACCESS ? (unsigned)access : mr->attr.access;
	struct region_attr attr =
		flags & IBV_REREG_MR_CHANGE_TRANSLATION ?
			describe_memory(address, length, (uintptr_t)address, rights) :
			describe_memory(ibv->addr, ibv->length, mr->attr.iova, rights);
	struct refusal why;
	int error = check_change(mr, flags, pd, address, length, access, &why);
	int code = error ? IBV_REREG_MR_ERR_INPUT : IBV_REREG_MR_ERR_CMD;

	attr.is_unchanged = !(flags & IBV_REREG_MR_CHANGE_TRANSLATION);
	if (!error)
		error = prepare_memory(&attr, &why);
	if (!error)
		error = object_verb(&mr->object, "ibv_rereg_mr", &why,
				    change_mr(mr, pd, &attr, &why));
	return verb_result(error, &why, "ibv_rereg_mr(MR %#x)", ibv->lkey) ? code : 0;
}

static int prefetch(struct verbs_pd *pd, enum ibv_advise_mr_advice advice, bool wait,
		    const struct ibv_sge *range, struct refusal *why)
{
	bool for_write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	struct page_fault fault;
	int error = object_locked(&pd->object, why,
				  region_prefetch(pd->engine, range, for_write, &fault, why));

	/* Pages that the OS already has cost the device next to nothing to find later. */
	if (error || advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return error;
	if (wait)
		error = pages_fault_in(fault.address, fault.length, for_write, why);
	if (!error && host_prefetch(pd->object.host, &fault, wait))
		error = refuse(why, EFAULT, "the memory was unmapped meanwhile");
	return error;
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *ranges, uint32_t count)
{
	struct refusal why;
	int error = check_bits("flags", flags, IBV_ADVISE_MR_FLAG_FLUSH, EINVAL, &why);

	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		error = refuse(&why, EOPNOTSUPP, "advice %u is unknown", advice);
	else if (!count)
		error = refuse(&why, EINVAL, "num_sge is 0");
	error = error ?: object_check_verb(&to_pd(pd)->object, "ibv_advise_mr", &why);
	for (uint32_t i = 0; i < count && !error; i++)
		error = prefetch(to_pd(pd), advice, flags, &ranges[i], &why);
	return verb_result(error, &why, "ibv_advise_mr(PD %#x)", pd->handle);
}

void install_region_ops(struct verbs_context *verbs)
{
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->advise_mr = advise_mr;
}
