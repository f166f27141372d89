#include "preload/verbs/stock.h"

#include "base/base.h"

#include <dlfcn.h>

/* Far more than the struct verbs_context of any release. */
#define BLANK_CONTEXT_SIZE 4096

typedef void *context_allocator(struct ibv_device *device, int cmd_fd, size_t size,
				struct verbs_context *offset, uint32_t driver_id);

/* Asks for a context as a provider would, and fills in no operation. */
static struct ibv_context *allocate_blank_context(struct ibv_device *device)
{
	/* Unlike dlopen(), this is not redirected to us. The handle is kept, to pin the library. */
	void *stock = dlmopen(LM_ID_BASE, "libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
	context_allocator *allocate = stock ? dlsym(stock, "_verbs_init_and_alloc_context") : NULL;
	void **words;

	if (!allocate) {
		dlerror();
		return NULL;
	}
	/* The struct grows at its front, so the ibv_context is found by its first member. */
	words = allocate(device, -1, BLANK_CONTEXT_SIZE, NULL, 0);
	for (size_t i = 0; words && i < BLANK_CONTEXT_SIZE / sizeof(*words); i++)
		if (words[i] == device)
			return (struct ibv_context *)&words[i];
	return NULL;
}

struct verbs_ex_private *stock_unsupported_operations(struct ibv_device *device)
{
	/* Threads that race here waste one context, and are both right. */
	static struct ibv_context *_Atomic blank;

	if (!blank)
		blank = allocate_blank_context(device);
	return blank ? container_of(blank, struct verbs_context, context)->priv : NULL;
}
