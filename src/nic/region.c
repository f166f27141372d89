#include "nic/region.h"

#include "nic/emit.h"
#include "nic/key.h"
#include "nic/page_table.h"

#include <inttypes.h>
#include <stdlib.h>

#define KNOWN_ACCESS                                                                           \
	(IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | ACCESS_FLUSH_GLOBAL |                     \
	 ACCESS_FLUSH_PERSISTENT)
/* Hints, such as relaxed ordering, that a device may ignore. */
#define OPTIONAL_ACCESS 0x3ff00000U

int pd_create(struct nic *nic, struct pd **pd, struct refusal *why)
{
	if (nic->pd_count == nic->config.limits.max_pd)
		return refuse(why, ENOMEM, "all %u protection domains (max_pd) are in use",
			      nic->pd_count);

	*pd = malloc(sizeof(**pd));
	if (!*pd)
		return refuse_out_of_memory(why);
	**pd = (struct pd){ .nic = nic, .id = ++nic->next_pd_id };
	nic->pd_count++;
	emit_activity(nic, EVENT_CREATED, .pd = *pd);
	return 0;
}

int pd_destroy(struct pd *pd, struct refusal *why)
{
	if (pd->users)
		return refuse(why, EBUSY,
			      "%u regions, windows, QPs, SRQs or address handles still use it",
			      pd->users);
	emit_activity(pd->nic, EVENT_DESTROYING, .pd = pd);
	pd->nic->pd_count--;
	free(pd);
	return 0;
}

int region_check_attr(const struct region_attr *attr, struct refusal *why)
{
	unsigned unknown = attr->access & ~(KNOWN_ACCESS | OPTIONAL_ACCESS);

	if (unknown)
		return refuse(why, EINVAL, "access has unknown flags %#x", unknown);
	if ((attr->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
	    !(attr->access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(why, EINVAL,
			      "remote write or atomic access needs IBV_ACCESS_LOCAL_WRITE too");
	if (attr->length > UINTPTR_MAX - attr->memory ||
	    (attr->length && attr->length - 1 > UINT64_MAX - attr->iova))
		return refuse(why, EINVAL, "the range wraps around the end of the address space");
	return 0;
}

static void count_user(struct pd *pd, int change)
{
	if (pd)
		pd->users += change;
}

/* Gives a region that no one is using its memory. A refusal changes nothing. */
static int describe(struct region *region, struct pd *pd, const struct region_attr *attr,
		    struct refusal *why)
{
	struct key_entry *key = region->key;
	struct page_table *pages = NULL;

	if (attr->access & IBV_ACCESS_ON_DEMAND) {
		pages = page_table_create();
		if (!pages)
			return refuse_out_of_memory(why);
	}
	key_close_direct_path(pd->nic, key);
	page_table_destroy(region->pages);
	region->pages = pages;
	region->nic = pd->nic;
	region->pd = attr->is_null ? NULL : pd;
	region->is_null = attr->is_null;
	region->device = attr->device;
	pd->has_changing_keys |= pages || attr->device;
	if (!attr->is_unchanged || pages)
		region->lost_begin = region->lost_end = 0;
	count_user(region->pd, 1);
	address_map_move(&pd->nic->regions, region->extent, attr->memory,
			 attr->memory + (attr->is_null || attr->device ? 0 : attr->length));

	key->pd = pd->id;
	key->access = attr->access;
	key->iova = attr->iova;
	key->length = attr->length;
	key->memory = attr->memory;
	key->region = region;
	key_open(pd->nic, key,
		 pages || attr->is_null || attr->device || region->lost_end ? KEY_SPECIAL :
									      KEY_ORDINARY);
	return 0;
}

int region_create(struct pd *pd, const struct region_attr *attr, struct region **region,
		  struct refusal *why)
{
	struct nic *nic = pd->nic;
	int error = region_check_attr(attr, why);

	if (error)
		return error;

	struct region *fresh = calloc(1, sizeof(*fresh));

	if (!fresh)
		return refuse_out_of_memory(why);
	fresh->extent = address_map_take(&nic->regions, fresh);
	if (!fresh->extent) {
		error = refuse_out_of_memory(why);
		goto free_region;
	}
	error = key_allocate(nic, &fresh->key, why);
	if (error)
		goto free_extent;
	error = describe(fresh, pd, attr, why);
	if (error)
		goto free_key;
	emit_activity(nic, EVENT_CREATED, .region = fresh);
	*region = fresh;
	return 0;

free_key:
	key_free(nic, fresh->key);
free_extent:
	address_map_give_back(&nic->regions, fresh->extent);
free_region:
	free(fresh);
	return error;
}

static int check_no_windows(const struct region *region, struct refusal *why)
{
	if (region->window_count)
		return refuse(why, EBUSY, "%u memory windows are still bound to it",
			      region->window_count);
	return 0;
}

int region_change(struct region *region, struct pd *pd, const struct region_attr *attr,
		  struct refusal *why)
{
	struct pd *old_pd = region->pd;
	int error = region_check_attr(attr, why);

	if (!error)
		error = check_no_windows(region, why);
	if (error)
		return error;
	emit_activity(pd->nic, EVENT_DESTROYING, .region = region);
	error = describe(region, pd, attr, why);
	if (!error)
		count_user(old_pd, -1);
	emit_activity(pd->nic, EVENT_CREATED, .region = region);
	return error;
}

int region_destroy(struct region *region, struct refusal *why)
{
	int error = check_no_windows(region, why);

	if (error)
		return error;
	emit_activity(region->nic, EVENT_DESTROYING, .region = region);
	key_free(region->nic, region->key);
	address_map_give_back(&region->nic->regions, region->extent);
	page_table_destroy(region->pages);
	count_user(region->pd, -1);
	free(region);
	return 0;
}

int region_prefetch(struct pd *pd, const struct ibv_sge *range, bool for_write,
		    struct page_fault *fault, struct refusal *why)
{
	const struct key_entry *key = key_entry_at(pd->nic->config.aperture, range->lkey);
	struct access access = {
		.key = range->lkey,
		.pd = pd->id,
		.rights = for_write ? IBV_ACCESS_LOCAL_WRITE : 0,
		.address = range->addr,
		.length = range->length,
	};
	enum cause cause = key_check(key, &access);

	if (cause) {
		int error = cause == CAUSE_KEY_BOUNDS  ? EFAULT :
			    cause == CAUSE_KEY_UNKNOWN ? ENOENT :
							 EPERM;

		return refuse(why, error, "lkey %#x, %u bytes at %#" PRIx64 ": %s", range->lkey,
			      range->length, range->addr, cause_text(cause));
	}
	if (key->window || !key->region->pages)
		return refuse(why, EINVAL, "lkey %#x is not of an IBV_ACCESS_ON_DEMAND region",
			      range->lkey);

	*fault = (struct page_fault){
		.address = key_translate(key, range->addr),
		.length = range->length,
		.for_write = for_write,
		.lkey = range->lkey,
	};
	return 0;
}

/*
 * Hardware would go on using the pages that it pinned. We have only the addresses, which may soon
 * hold something else, so that part of the region fails from now on.
 */
static void lose_memory(struct nic *nic, struct region *region, uintptr_t begin, uintptr_t end)
{
	key_close_direct_path(nic, region->key);
	region->key->kind = KEY_SPECIAL;
	region->lost_begin = region->lost_end ? MIN(region->lost_begin, begin) : begin;
	region->lost_end = MAX(region->lost_end, end);
}

static uintptr_t end_of(uintptr_t address, size_t length)
{
	return address + MIN(length, UINTPTR_MAX - address);
}

void nic_memory_unmapped(struct nic *nic, uintptr_t address, size_t length)
{
	uintptr_t limit = end_of(address, length);

	for (const struct extent *extent = NULL;
	     (extent = address_map_next(&nic->regions, extent, address, limit));) {
		struct region *region = extent->region;
		uintptr_t begin = MAX(address, extent->copies[0].begin);
		uintptr_t end = MIN(limit, extent->copies[0].end);

		emit_activity(nic, EVENT_MEMORY_LOST, .region = region,
			      .access = &(struct access_report){ .address = begin,
								 .length = end - begin });
		if (region->pages)
			page_table_remove(region->pages, begin, end - begin);
		else
			lose_memory(nic, region, begin, end);
	}
}

bool nic_memory_is_registered(const struct nic *nic, uintptr_t address, size_t length)
{
	return address_map_overlaps(&nic->regions, address, end_of(address, length));
}
