#include "node/network/exports.h"

#include "nic/key.h"
#include "node/seam.h"

#include <linux/rds.h>
#include <stdlib.h>

struct exported {
	struct device_handlers handlers;
	struct region *region;
	struct list link; /* once it is closed */
};

static struct list closed = { &closed, &closed };

static bool serve(struct device_handlers *handlers, struct rds_transfer transfer)
{
	transfer.key = container_of(handlers, struct exported, handlers)->region->key->rkey;
	return transfer.length <= RDS_MESSAGE_MAX &&
	       sockets_serve_transfer(&transfer) == RDS_RDMA_SUCCESS;
}

static bool serve_read(struct device_handlers *handlers, uint64_t offset, void *data, size_t length)
{
	return serve(handlers, (struct rds_transfer){ TRANSFER_READ, .offset = offset,
						      .length = length, .data = data });
}

static bool serve_write(struct device_handlers *handlers, uint64_t offset, const void *data,
			size_t length)
{
	return serve(handlers, (struct rds_transfer){ TRANSFER_WRITE, .offset = offset,
						      .length = length, .data = (void *)data });
}

/* No atomics: Linux's are masked ones, which only Mellanox devices have. */
int export_open(struct pd *pd, uint64_t length, uint32_t *key, struct refusal *why)
{
	struct exported *exported = malloc(sizeof(*exported));
	struct region_attr attr = {
		.length = length,
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
	};
	int error;

	if (!exported)
		return refuse_out_of_memory(why);
	exported->handlers = (struct device_handlers){ serve_read, serve_write, RETRY_SAVED };
	attr.device = &exported->handlers;
	error = region_create(pd, &attr, &exported->region, why);
	if (error)
		free(exported);
	else
		*key = exported->region->key->rkey;
	return error;
}

void export_close(struct pd *pd, uint32_t key)
{
	const struct region *region = key_entry_at(pd->nic->config.aperture, key)->region;

	list_append(&closed, &container_of(region->device, struct exported, handlers)->link);
}

void exports_sweep(void)
{
	struct refusal why;

	while (!list_is_empty(&closed)) {
		struct exported *exported = container_of(list_pop(&closed), struct exported, link);

		region_destroy(exported->region, &why);
		free(exported);
	}
}
