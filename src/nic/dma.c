#include "nic/dma.h"

#include "nic/emit.h"
#include "nic/page_table.h"
#include "nic/trap.h"

#include <string.h>

/* A fault brings in the pages that the transfer needs next, up to this much. */
#define FAULT_AHEAD (4U << 20)
/* No system has smaller pages, and memory fails by the page. */
#define SMALLEST_PAGE 4096U

static COLD enum cause report(struct nic *nic, const struct key_entry *key, struct access access,
			      enum cause cause)
{
	bool is_known = cause != CAUSE_KEY_UNKNOWN;

	nic->failed_access = (struct access_report){
		.key = access.key,
		.is_remote = access_is_remote(&access),
		.missing_rights = is_known ? access.rights & ~key->access : 0,
		.address = access.address,
		.length = access.length,
		.region_address = is_known ? key->iova : 0,
		.region_length = is_known ? key->length : 0,
	};
	return cause;
}

static uint32_t bytes_to_map(const struct mapping *mapping, const struct access *access)
{
	return mapping->fault.length ? 0 : MIN(access->length, mapping->wanted - mapping->length);
}

static OUT_OF_LINE enum cause map_special(const struct qp *qp, const struct key_entry *key,
					  struct access access, struct mapping *mapping)
{
	const struct region *region = key->region;
	uintptr_t memory = key_translate(key, access.address);
	uint32_t length = bytes_to_map(mapping, &access);

	if (key->window && !access_is_remote(&access))
		return report(qp->nic, key, access, CAUSE_KEY_UNKNOWN);
	if (key->window && key->window->type == IBV_MW_TYPE_2 && key->window->qpn != qp->qpn)
		return report(qp->nic, key, access, CAUSE_KEY_OTHER_QP);
	if (region->device)
		return CAUSE_DEVICE_REGION;
	if (memory < region->lost_end && memory + access.length > region->lost_begin)
		return report(qp->nic, key, access, CAUSE_MEMORY_REPLACED);

	if (region->pages) {
		bool for_write = access.rights & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
						  IBV_ACCESS_REMOTE_ATOMIC);
		uint32_t present = page_table_present(region->pages, memory, length, for_write);

		if (present < length) {
			mapping->fault = (struct page_fault){
				.address = memory + present,
				.length = MIN(access.length - present, FAULT_AHEAD),
				.for_write = for_write,
				.lkey = region->key->lkey,
			};
			length = present;
		}
	}
	mapping_add(mapping, region->is_null ? 0 : memory, length);
	return CAUSE_NONE;
}

/* Only the search is saved. The entry is checked as ever, so a stale hint does no harm. */
static const struct key_entry *find_key(struct qp *qp, const struct access *access)
{
	bool is_remote = access_is_remote(access);
	const struct key_entry **recent = &qp->recent_keys[is_remote ? 2 : access->rights];

	if (likely(access->key == (is_remote ? (*recent)->rkey : (*recent)->lkey) && access->key))
		return *recent;

	const struct key_entry *key = key_entry_at(qp->nic->config.aperture, access->key);

	if (key)
		*recent = key;
	return key;
}

enum cause dma_map(struct qp *qp, const struct access *access, struct mapping *mapping)
{
	const struct key_entry *key = find_key(qp, access);
	enum cause cause = key_check(key, access);

	if (unlikely(cause))
		return report(qp->nic, key, *access, cause);
	if (unlikely(key->kind == KEY_SPECIAL))
		return map_special(qp, key, *access, mapping);
	mapping_add(mapping, key_translate(key, access->address), bytes_to_map(mapping, access));
	return CAUSE_NONE;
}

static OUT_OF_LINE void *find_special(const struct qp *qp, const struct key_entry *key,
				      uint64_t address, uint32_t length, uint32_t rights)
{
	struct access access = { .rights = rights, .address = address, .length = length };
	struct mapping mapping;

	mapping_init(&mapping, access.length);
	if (map_special(qp, key, access, &mapping) || mapping.fault.length)
		return NULL;
	return mapping.pieces[0].iov_base;
}

void *dma_find(struct qp *qp, const struct access *access)
{
	const struct key_entry *key = find_key(qp, access);

	if (unlikely(key_check(key, access)))
		return NULL;
	if (unlikely(key->kind == KEY_SPECIAL))
		return find_special(qp, key, access->address, access->length, access->rights);
	return (void *)key_translate(key, access->address);
}

static enum cause map_sge(struct qp *qp, const struct local_range *range, const struct ibv_sge *sge,
			  uint32_t skip, uint32_t length, struct mapping *mapping)
{
	struct access access = {
		.key = sge->lkey,
		.pd = range->pd,
		.rights = range->rights,
		.address = sge->addr + skip,
		.length = length,
	};

	return dma_map(qp, &access, mapping);
}

/* An SGE that gives no byte is not looked at, so an empty one needs no valid key. */
static OUT_OF_LINE enum cause map_list(struct qp *qp, struct local_range range,
				       struct mapping *mapping)
{
	enum cause cause = CAUSE_NONE;

	for (const struct ibv_sge *sge = range.sges; range.length && !cause; sge++) {
		uint32_t skip = MIN(range.offset, sge->length),
			 length = MIN(sge->length - skip, range.length);

		if (length)
			cause = map_sge(qp, &range, sge, skip, length, mapping);
		range.offset -= skip;
		range.length -= length;
	}
	return cause;
}

enum cause dma_map_local(struct qp *qp, const struct local_range *range, struct mapping *mapping)
{
	if (likely(range->length && range->offset + range->length <= range->sges->length))
		return map_sge(qp, range, range->sges, range->offset, range->length, mapping);
	return map_list(qp, *range, mapping);
}

COLD enum cause dma_pause(struct qp *qp, const struct mapping *mapping, enum stall stall)
{
	struct page_fault fault = mapping->fault;

	if (fault.trap && trap_spring(qp, fault.trap, stall) == CAUSE_MEMORY_FAILED)
		return CAUSE_MEMORY_FAILED;
	fault.qpn = qp->qpn;
	fault.stall = stall;
	qp->stalls |= stall;
	qp->responder.is_predictable = false;
	emit(qp, EVENT_PAGE_FAULT, CAUSE_PAGE_ABSENT);
	if (!fault.trap)
		qp->nic->config.ops.resolve_pages(qp->nic, &fault);
	return CAUSE_PAGE_ABSENT;
}

enum cause dma_attach(struct qp *qp, const struct mapping *mapping, struct burst *burst,
		      enum stall stall)
{
	burst->pieces = mapping->pieces;
	burst->piece_count = mapping->count;
	if (likely(mapping->length == burst->header.length))
		return CAUSE_NONE;

	uint32_t length = mapping->length >> qp->mtu_shift << qp->mtu_shift;

	if (!length)
		return dma_pause(qp, mapping, stall);
	/* The window may be full after this, so it asks for an ACK as the whole would have. */
	uint8_t ack_request = burst->header.flags & PACKET_ACK_REQUEST;

	burst->header = packet_slice(&burst->header, 0, length);
	burst->header.flags |= ack_request;
	return CAUSE_NONE;
}

/* The next stretch of at most @length bytes, after skipping *@skip. Its address is NULL if null. */
static struct iovec next_stretch(const struct iovec **pieces, uint32_t *skip, uint32_t length)
{
	const struct iovec *piece = (*pieces)++;

	for (; *skip >= piece->iov_len; piece = (*pieces)++)
		*skip -= piece->iov_len;

	struct iovec stretch = {
		.iov_base = piece->iov_base ? (char *)piece->iov_base + *skip : NULL,
		.iov_len = MIN(piece->iov_len - *skip, length),
	};

	*skip = 0;
	return stretch;
}

static bool is_plain(const struct iovec *pieces, unsigned count)
{
	return likely(count == 1 && pieces->iov_base);
}

static OUT_OF_LINE enum cause
gather_pieces(enum cause (*copy)(void *to, const void *from, size_t length),
	      const struct iovec *pieces, uint32_t offset, void *to, uint32_t length)
{
	enum cause cause = CAUSE_NONE;

	while (length && !cause) {
		struct iovec from = next_stretch(&pieces, &offset, length);

		if (likely(from.iov_base))
			cause = copy(to, from.iov_base, from.iov_len);
		else
			memset(to, 0, from.iov_len);
		to = (char *)to + from.iov_len;
		length -= from.iov_len;
	}
	return cause;
}

enum cause dma_gather(struct nic *nic, const struct burst *burst, uint32_t offset, void *to,
		      uint32_t length)
{
	if (is_plain(burst->pieces, burst->piece_count))
		return nic_op(nic, copy)(to, (const char *)burst->pieces->iov_base + offset,
					 length);
	return gather_pieces(nic_op(nic, copy), burst->pieces, offset, to, length);
}

enum cause dma_gather_with(enum cause (*copy)(void *to, const void *from, size_t length),
			   const struct burst *burst, uint32_t offset, void *to, uint32_t length)
{
	return gather_pieces(copy, burst->pieces, offset, to, length);
}

static OUT_OF_LINE enum cause scatter_pieces(struct nic *nic, const struct iovec *pieces,
					     uint32_t offset, const void *from, uint32_t length)
{
	enum cause cause = CAUSE_NONE;

	while (length && !cause) {
		struct iovec to = next_stretch(&pieces, &offset, length);

		if (likely(to.iov_base))
			cause = nic_op(nic, place)(to.iov_base, from, to.iov_len);
		from = (const char *)from + to.iov_len;
		length -= to.iov_len;
	}
	return cause;
}

enum cause dma_scatter(struct nic *nic, const struct mapping *mapping, uint32_t offset,
		       const void *from, uint32_t length)
{
	if (is_plain(mapping->pieces, mapping->count))
		return nic_op(nic, place)((char *)mapping->pieces->iov_base + offset, from, length);
	return scatter_pieces(nic, mapping->pieces, offset, from, length);
}

/*
 * A copy that has failed may have gone in any order, and does not say how far. Going over it again,
 * a page at a time, finds the first byte that cannot land, and leaves all before it in place.
 */
static COLD enum cause find_failure(struct qp *qp, const struct mapping *mapping,
				    const char *payload, enum cause cause)
{
	while (qp->placed < mapping->length) {
		const struct iovec *pieces = mapping->pieces;
		uint32_t skip = qp->placed;
		struct iovec to = next_stretch(&pieces, &skip, mapping->length - qp->placed);
		uint32_t length =
			MIN(to.iov_len, SMALLEST_PAGE - (uintptr_t)to.iov_base % SMALLEST_PAGE);

		if (dma_scatter(qp->nic, mapping, qp->placed, payload + qp->placed, length))
			break;
		qp->placed += length;
	}
	return cause;
}

static COLD enum cause place_in_steps(struct qp *qp, const struct mapping *mapping,
				      const void *payload)
{
	uint32_t placed = MIN(qp->placed, mapping->length);
	enum cause cause = dma_scatter(qp->nic, mapping, placed, (const char *)payload + placed,
				       mapping->length - placed);

	if (cause)
		return find_failure(qp, mapping, payload, cause);
	if (mapping->length == mapping->wanted)
		return CAUSE_NONE;
	qp->placed = MAX(qp->placed, mapping->length);
	return dma_pause(qp, mapping, STALL_INBOUND);
}

enum cause dma_place(struct qp *qp, const struct mapping *mapping, const void *payload)
{
	if (unlikely(qp->placed || mapping->fault.length))
		return place_in_steps(qp, mapping, payload);

	enum cause cause = dma_scatter(qp->nic, mapping, 0, payload, mapping->length);

	return likely(!cause) ? CAUSE_NONE : find_failure(qp, mapping, payload, cause);
}
