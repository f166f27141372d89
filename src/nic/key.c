#include "nic/key.h"

/* Freed entries wait in line behind this many, so that a stale key stays invalid for long. */
#define REUSE_DISTANCE 1024

/* Of an odd number, modulo 2^32. Each step of Newton's method doubles the bits that are right. */
static uint32_t inverse(uint32_t odd)
{
	uint32_t result = odd;

	for (int i = 0; i < 4; i++)
		result *= 2 - odd * result;
	return result;
}

void key_table_init(struct nic *nic)
{
	struct aperture *aperture = nic->config.aperture;

	/* No key is under 256, where programs keep their marks for "no key". */
	do {
		for (size_t i = 0; i < ARRAY_SIZE(aperture->key_cipher); i++)
			aperture->key_cipher[i] = nic->config.ops.random(nic) | 1;
		for (size_t i = 0; i < ARRAY_SIZE(aperture->key_decipher); i++)
			aperture->key_decipher[i] = inverse(aperture->key_cipher[i]);
	} while (key_entry_at(aperture, 0));
	nic->keys = aperture_keys(aperture);
}

/* The inverse of key_entry_at(). */
static uint32_t index_of_slot(const struct aperture *aperture, uint32_t slot)
{
	uint32_t mixed =
		(slot * aperture->key_cipher[0] + aperture->key_cipher[2]) & KEY_INDEX_MASK;

	return ((mixed ^ (mixed >> 12)) * aperture->key_cipher[1]) & KEY_INDEX_MASK;
}

/* A free entry keeps the slot of the next in its length. */
static uint32_t take_slot(struct nic *nic)
{
	if (nic->free_key_count < REUSE_DISTANCE &&
	    nic->keys_touched < nic->config.aperture->key_slots)
		return nic->keys_touched++;

	uint32_t slot = nic->first_free_key;

	nic->first_free_key = (uint32_t)nic->keys[slot].length;
	nic->free_key_count--;
	return slot;
}

int key_allocate(struct nic *nic, struct key_entry **entry, struct refusal *why)
{
	if (nic->key_count == nic->config.limits.max_mr)
		return refuse(why, ENOMEM, "all %u regions and windows (max_mr) are in use",
			      nic->key_count);

	uint32_t slot = take_slot(nic);
	struct key_entry *fresh = &nic->keys[slot];
	uint32_t tag =
		(fresh->lkey + 1 + nic->config.ops.random(nic) % KEY_TAG_MASK) & KEY_TAG_MASK;

	fresh->lkey = index_of_slot(nic->config.aperture, slot) << 8 | tag;
	fresh->rkey = nic->config.distinct_keys ? fresh->lkey ^ 0x80 : fresh->lkey;
	fresh->region = NULL;
	fresh->window = NULL;
	nic->key_count++;
	*entry = fresh;
	return 0;
}

void key_free(struct nic *nic, struct key_entry *entry)
{
	uint32_t slot = (uint32_t)(entry - nic->keys);

	key_close_direct_path(nic, entry);
	entry->kind = KEY_FREE;
	if (nic->free_key_count++)
		nic->keys[nic->last_free_key].length = slot;
	else
		nic->first_free_key = slot;
	nic->last_free_key = slot;
	nic->key_count--;
}

void key_open(struct nic *nic, struct key_entry *entry, enum key_kind kind)
{
	entry->kind = kind;
	if (kind != KEY_ORDINARY ||
	    !(entry->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)))
		return;
	if (++nic->key_serial == 0)
		nic->key_serial = 1;
	/* Release: whoever sees the serial sees the entry. */
	atomic_store_explicit(&entry->direct_serial, nic->key_serial, memory_order_release);
}

void key_close_direct_path(struct nic *nic, struct key_entry *entry)
{
	/* The exchange is the owner's full fence of aperture.h. */
	if (atomic_exchange(&entry->direct_serial, 0) && nic->config.ops.revoke)
		nic->config.ops.revoke(nic, 0, entry->rkey);
}
