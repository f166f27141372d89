#include "nic/device_region.h"

#include "nic/key.h"

#include <stdlib.h>
#include <string.h>

/* The key, if it is of a device region. */
static const struct key_entry *find(const struct qp *qp, uint32_t rkey)
{
	const struct key_entry *key = key_entry_at(qp->nic->config.aperture, rkey);

	return key && key->kind == KEY_SPECIAL && key->rkey == rkey && key->region->device ? key :
											     NULL;
}

static enum cause call_read(const struct key_entry *key, uint64_t address, void *data,
			    size_t length)
{
	struct device_handlers *device = key->region->device;

	return device->read(device, address - key->iova, data, length) ? CAUSE_NONE :
									 CAUSE_HANDLER_FAILED;
}

static enum cause call_write(const struct key_entry *key, uint64_t address, const void *data,
			     size_t length)
{
	struct device_handlers *device = key->region->device;

	return device->write(device, address - key->iova, data, length) ? CAUSE_NONE :
									  CAUSE_HANDLER_FAILED;
}

/* Nothing else reaches the handlers between the two calls. */
static enum cause run_atomic(const struct key_entry *key, const struct packet_header *request,
			     uint64_t *original)
{
	bool adds = request->operation == OP_FETCH_ADD;
	enum cause cause = call_read(key, request->address, original, sizeof(*original));
	uint64_t value = adds ? *original + request->swap_add : request->swap_add;

	if (cause || (!adds && *original != request->compare))
		return cause;
	return call_write(key, request->address, &value, sizeof(value));
}

/* A duplicate READ may ask for only the tail. */
static enum cause run(const struct key_entry *key, const struct packet_header *request,
		      struct reply *reply)
{
	if (request->operation != OP_READ)
		return run_atomic(key, request, &reply->original);
	return call_read(key, request->address, reply->saved + (request->address - reply->address),
			 request->total_length);
}

COLD enum cause device_region_fetch(struct qp *qp, const struct packet_header *request,
				    const void *payload, struct reply *reply)
{
	const struct key_entry *key = find(qp, request->rkey);

	if (request->operation == OP_ATOMIC_WRITE)
		return call_write(key, request->address, payload, request->length);
	reply->pd = key->pd;
	reply->retry = key->region->device->retry;
	if (request->operation == OP_READ) {
		reply->saved = calloc(1, request->total_length);
		if (!reply->saved)
			return CAUSE_HANDLER_FAILED;
	}
	return run(key, request, reply);
}

COLD enum cause device_region_write(struct qp *qp, const struct packet_header *request,
				    const void *payload)
{
	struct responder *responder = &qp->responder;
	const struct key_entry *key = find(qp, responder->rkey);

	if ((request->flags & PACKET_ONLY) == PACKET_ONLY)
		return call_write(key, request->address, payload, request->length);
	if (request->flags & PACKET_FIRST) {
		free(responder->collected);
		responder->collected = calloc(1, responder->total_length);
		responder->collected_size = responder->total_length;
	}
	/* The key may have led to memory when the message began. */
	if (!responder->collected || responder->collected_size != responder->total_length)
		return CAUSE_HANDLER_FAILED;
	memcpy(responder->collected + responder->received, payload, request->length);
	if (!(request->flags & PACKET_LAST))
		return CAUSE_NONE;

	enum cause cause =
		call_write(key, responder->address, responder->collected, responder->total_length);

	free(responder->collected);
	responder->collected = NULL;
	return cause;
}

/* The key of a naive region, if it lets the duplicate run. */
static const struct key_entry *find_naive(const struct qp *qp, const struct packet_header *request,
					  uint32_t pd, uint32_t rights, uint32_t length)
{
	const struct key_entry *key = find(qp, request->rkey);
	struct access access = { request->rkey, pd, rights, request->address, length };

	if (!key || key->region->device->retry != RETRY_NAIVE ||
	    !(qp->attr.qp_access_flags & rights))
		return NULL;
	return key_check(key, &access) ? NULL : key;
}

COLD enum cause device_region_fetch_again(struct qp *qp, const struct packet_header *duplicate,
					  struct reply *reply)
{
	if (!reply)
		return find(qp, duplicate->rkey) ? CAUSE_RESULT_GONE : CAUSE_NONE;
	if (reply->retry == RETRY_REFUSED && reply->was_sent)
		return CAUSE_RETRY_REFUSED;
	if (reply->retry != RETRY_NAIVE)
		return CAUSE_NONE;

	bool is_read = duplicate->operation == OP_READ;
	const struct key_entry *key =
		find_naive(qp, duplicate, reply->pd,
			   is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC,
			   is_read ? duplicate->total_length : sizeof(uint64_t));

	return key ? run(key, duplicate, reply) : CAUSE_RESULT_GONE;
}

COLD void device_region_write_again(struct qp *qp, const struct packet_header *duplicate,
				    const void *payload)
{
	if ((duplicate->flags & PACKET_ONLY) != PACKET_ONLY || !duplicate->length || !qp->pd)
		return;

	const struct key_entry *key =
		find_naive(qp, duplicate, qp->pd->id, IBV_ACCESS_REMOTE_WRITE, duplicate->length);

	if (key)
		call_write(key, duplicate->address, payload, duplicate->length);
}
