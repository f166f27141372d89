/* Memory on the device. */
#include "preload/verbs/objects.h"

#include <inttypes.h>
#include <stdlib.h>

struct verbs_dm {
	struct object object;
	struct ibv_dm ibv;
	char *memory;
	size_t length;
};

#define to_dm(public) container_of(public, struct verbs_dm, ibv)

static int check_range(const struct verbs_dm *dm, uint64_t offset, size_t length, int error,
		       struct refusal *why)
{
	if (offset > dm->length || length > dm->length - offset)
		return refuse(why, error, "%zu bytes at offset %" PRIu64 " do not fit in its %zu",
			      length, offset, dm->length);
	return 0;
}

/* A ConnectX is reached in whole words, so a program that relied on more here would fail there. */
static int check_copy(const char *verb, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	struct refusal why;
	int error = check_range(to_dm(dm), offset, length, EFAULT, &why);

	if (!error && (offset | length) % sizeof(uint32_t))
		error = refuse(&why, EINVAL, "the offset and the length must be multiples of 4");
	return verb_result(error, &why, "%s(DM %#x)", verb, dm->handle);
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	int error = check_copy("ibv_memcpy_to_dm", dm, offset, length);

	if (!error)
		memcpy(to_dm(dm)->memory + offset, from, length);
	return error;
}

static int memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	int error = check_copy("ibv_memcpy_from_dm", dm, offset, length);

	if (!error)
		memcpy(to, to_dm(dm)->memory + offset, length);
	return error;
}

static void *allocate_zeroed(size_t alignment, size_t size)
{
	void *memory;

	return posix_memalign(&memory, alignment, size) ? NULL : memset(memory, 0, size);
}

static int create_dm(struct verbs_dm *dm, const struct ibv_alloc_dm_attr *attr, struct refusal *why)
{
	struct context *context = dm->object.context;
	size_t left = DEVICE_MEMORY_SIZE - context->device_memory_used;
	int error = check_bits("comp_mask", attr->comp_mask, 0, EINVAL, why);

	if (error)
		return error;
	if (!attr->length || attr->length > DEVICE_MEMORY_SIZE)
		return refuse(why, EINVAL, "length must be from 1 to max_dm_size, which is %zu",
			      DEVICE_MEMORY_SIZE);
	if (attr->log_align_req > (unsigned)__builtin_ctzl(DEVICE_MEMORY_SIZE))
		return refuse(why, EINVAL, "log_align_req is %u: more than all the memory",
			      attr->log_align_req);
	if (attr->length > left)
		return refuse(why, ENOMEM, "only %zu bytes of device memory are free", left);
	/* Programs see offsets alone, so no greater alignment could show. */
	dm->memory = allocate_zeroed(CACHE_LINE, attr->length);
	if (!dm->memory)
		return refuse_out_of_memory(why);
	dm->length = attr->length;
	context->device_memory_used += dm->length;
	return 0;
}

static int destroy_dm(struct object *object, struct refusal *why)
{
	struct verbs_dm *dm = (struct verbs_dm *)object;

	object->context->device_memory_used -= dm->length;
	free(dm->memory);
	return 0;
}

static const struct object_type dm_type = {
	.noun = "DM",
	.create_verb = "ibv_alloc_dm",
	.destroy_verb = "ibv_free_dm",
	.handle_offset = offsetof(struct verbs_dm, ibv.handle),
	.destroy = destroy_dm,
};

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct verbs_dm *dm = object_new(context, &dm_type, sizeof(*dm));
	struct refusal why;
	int error = object_create(dm, &why, create_dm(dm, attr, &why), NULL);

	if (error)
		return verb_failed_null(error, &why, "ibv_alloc_dm(%zu bytes)", attr->length);
	dm->ibv.context = context;
	dm->ibv.memcpy_to_dm = memcpy_to_dm;
	dm->ibv.memcpy_from_dm = memcpy_from_dm;
	dm->ibv.comp_mask = IBV_DM_MASK_HANDLE;
	return &dm->ibv;
}

static int free_dm(struct ibv_dm *dm)
{
	return object_destroy(&to_dm(dm)->object);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *ibv, uint64_t offset,
				size_t length, unsigned access)
{
	struct verbs_dm *dm = to_dm(ibv);
	struct region_attr attr = {
		.memory = (uintptr_t)dm->memory + offset,
		.length = length,
		.access = access & ~(unsigned)IBV_ACCESS_OPTIONAL_RANGE,
	};
	struct refusal why;
	struct ibv_mr *mr;
	int error = check_range(dm, offset, length, EINVAL, &why);

	if ((access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND)) != IBV_ACCESS_ZERO_BASED)
		error = refuse(&why, EINVAL, "access must have ZERO_BASED, and not ON_DEMAND");
	if (!error)
		error = region_register(pd, &attr, &dm->object, &mr, &why);
	if (error)
		return verb_failed_null(error, &why, "ibv_reg_dm_mr(DM %#x)", ibv->handle);
	return mr;
}

void install_device_memory_ops(struct verbs_context *verbs)
{
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}
