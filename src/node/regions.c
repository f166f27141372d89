/* The memory that programs have offered for RDMA, and the agents through which it is reached. */
#include "host/host.h"
#include "host/local/segment.h"
#include "host/system.h"
#include "node/node.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#define MAX_REGIONS (1 << 20)
/* The loop stands still for an errand. A program that is stopped gets this long, once. */
#define AGENT_PATIENCE (2 * SECOND)

struct agent {
	struct list link;
	struct hash_node by_number;
	struct shared_agent *shared;
	uint64_t opened;
};

struct region {
	struct list link; /* of its socket */
	struct hash_node by_key;
	struct node_socket *socket;
	uint64_t agent, address, length, flags;
	bool has_network_key;
};

static struct hash_table agents, regions;
static struct list all_agents = { &all_agents, &all_agents };

bool regions_init(void)
{
	return hash_table_init(&agents, 0) && hash_table_init(&regions, node.id);
}

int agent_open(uint64_t *number, int *segment, struct refusal *why)
{
	static uint64_t last_number;
	struct agent *agent = calloc(1, sizeof(*agent));
	int error = agent ? segment_create("verbatim-rds-agent", sizeof(*agent->shared), segment,
					   (void **)&agent->shared, why) :
			    refuse_out_of_memory(why);

	if (error) {
		free(agent);
		return error;
	}
	robust_lock_init(&agent->shared->life);
	agent->opened = host_now();
	*number = ++last_number;
	hash_table_insert(&agents, &agent->by_number, (struct hash_key){ *number });
	list_append(&all_agents, &agent->link);
	return 0;
}

static bool has_left(const struct shared_agent *agent)
{
	return agent->has_started && !robust_lock_is_held(&agent->life);
}

void agents_sweep(void)
{
	list_for_each(link, &all_agents) {
		struct agent *agent = container_of(link, struct agent, link);

		if (!has_left(agent->shared) &&
		    (agent->shared->has_started || host_now() - agent->opened < NODE_PATIENCE))
			continue;
		hash_table_remove(&agents, &agent->by_number);
		list_remove(&agent->link);
		munmap(agent->shared, sizeof(*agent->shared));
		free(agent);
	}
}

static bool await_agent(struct shared_agent *agent)
{
	uint64_t deadline = host_now() + AGENT_PATIENCE;

	for (;;) {
		uint32_t entry = lobby_enter(&agent->done_lobby);

		if (agent->done == agent->asked)
			return !agent->has_failed;
		if (has_left(agent) || host_now() > deadline)
			return false;
		lobby_sleep(&agent->done_lobby, entry, 10 * MILLISECOND);
	}
}

/* What the agent does at @address is @transfer as the owner of the memory sees it. */
static bool run_errand(uint64_t number, uint64_t address, const struct rds_transfer *transfer)
{
	struct hash_node *entry = hash_table_find(&agents, (struct hash_key){ number });
	struct shared_agent *agent =
		entry ? container_of(entry, struct agent, by_number)->shared : NULL;

	if (!agent || agent->done != agent->asked)
		return false;
	agent->kind = transfer->kind;
	agent->address = address;
	agent->length = transfer->length;
	agent->operands = transfer->operands;
	if (transfer->kind == TRANSFER_WRITE)
		memcpy(agent->window, transfer->data, transfer->length);
	agent->asked++;
	lobby_wake(&agent->asked_lobby);
	if (!await_agent(agent))
		return false;
	if (transfer->kind != TRANSFER_WRITE)
		memcpy(transfer->data, agent->window, transfer->length);
	return true;
}

bool agent_scatter(uint64_t number, const struct rds_iovec *pieces, unsigned count,
		   const void *data)
{
	struct rds_transfer write = { TRANSFER_WRITE, .data = (void *)data };

	for (unsigned i = 0; i < count; i++) {
		write.length = pieces[i].bytes;
		if (!run_errand(number, pieces[i].addr, &write))
			return false;
		write.data = (char *)write.data + write.length;
	}
	return true;
}

static struct region *find_region(uint32_t key)
{
	struct hash_node *entry = hash_table_find(&regions, (struct hash_key){ key });

	return entry ? container_of(entry, struct region, by_key) : NULL;
}

static int draw_key(bool is_networked, uint64_t length, uint32_t *key, struct refusal *why)
{
	for (;;) {
		int error = 0;

		if (is_networked)
			error = network_open_key(length, key, why);
		else if (getrandom(key, sizeof(*key), 0) < 0)
			error = refuse_errno(why, "get random bytes");
		if (error || (*key && !find_region(*key)))
			return error;
		if (is_networked)
			network_close_key(*key);
	}
}

/* The offset in a cookie is 0, so a peer's offsets count from the region's first byte. */
int region_open(struct node_socket *socket, const struct request *request, uint64_t *cookie,
		struct refusal *why)
{
	struct region *region;
	bool is_networked = socket->shared->is_networked;
	uint32_t key;
	int error;

	if (regions.count >= MAX_REGIONS)
		return refuse(why, ENOBUFS, "this fabric has %d RDS regions, which is the limit",
			      MAX_REGIONS);
	region = malloc(sizeof(*region));
	error = region ? draw_key(is_networked, request->region.length, &key, why) :
			 refuse_out_of_memory(why);
	if (error) {
		free(region);
		return error;
	}
	*region = (struct region){ .socket = socket,
				   .agent = request->region.agent,
				   .address = request->region.address,
				   .length = request->region.length,
				   .flags = request->region.flags,
				   .has_network_key = is_networked };
	hash_table_insert(&regions, &region->by_key, (struct hash_key){ key });
	list_append(&socket->regions, &region->link);
	*cookie = key;
	return 0;
}

static void free_region(struct region *region)
{
	if (region->has_network_key)
		network_close_key((uint32_t)region->by_key.key.high);
	hash_table_remove(&regions, &region->by_key);
	list_remove(&region->link);
	free(region);
}

int region_check(struct node_socket *socket, uint32_t key, struct refusal *why)
{
	const struct region *region = find_region(key);

	if (!region || region->socket != socket)
		return refuse(why, EINVAL, "the socket has no region with the key 0x%x", key);
	return 0;
}

int region_close(struct node_socket *socket, uint32_t key, struct refusal *why)
{
	int error = region_check(socket, key, why);

	if (!error)
		free_region(find_region(key));
	return error;
}

void region_was_used(struct node_socket *socket, uint32_t key)
{
	struct region *region = find_region(key);

	if (region && region->socket == socket && region->flags & RDS_RDMA_USE_ONCE)
		free_region(region);
}

void regions_close_all(struct node_socket *socket)
{
	while (!list_is_empty(&socket->regions))
		free_region(container_of(list_pop(&socket->regions), struct region, link));
}

static bool is_allowed(const struct region *region, const struct rds_transfer *transfer)
{
	if (transfer->offset > region->length ||
	    transfer->length > region->length - transfer->offset)
		return false;
	switch (transfer->kind) {
	case TRANSFER_WRITE:
	case TRANSFER_READ:
		return true;
	case TRANSFER_FETCH_ADD:
	case TRANSFER_COMPARE_SWAP:
		return transfer->length == sizeof(uint64_t) &&
		       (region->address + transfer->offset) % sizeof(uint64_t) == 0;
	default:
		return false;
	}
}

int regions_serve(const struct rds_transfer *transfer, bool is_from_network)
{
	const struct region *region = find_region(transfer->key);

	if (!region || (is_from_network && !region->socket->shared->is_networked) ||
	    !is_allowed(region, transfer) || socket_has_hung_up(region->socket) ||
	    !run_errand(region->agent, region->address + transfer->offset, transfer))
		return RDS_RDMA_REMOTE_ERROR;
	node.counters[COUNTER_TRANSFERS_SERVED]++;
	return RDS_RDMA_SUCCESS;
}

int sockets_serve_transfer(const struct rds_transfer *transfer)
{
	return regions_serve(transfer, true);
}
