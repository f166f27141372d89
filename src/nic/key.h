/*
 * The key table. A key is a 24-bit index and an 8-bit tag. The index is an entry's slot,
 * enciphered, so that the table stays dense while one key says little about another.
 */
#pragma once

#include "nic/nic.h"

#define KEY_TAG_MASK 0xffU
#define KEY_INDEX_MASK 0xffffffU

void key_table_init(struct nic *nic);
/* An entry with new keys, still KEY_FREE. */
int key_allocate(struct nic *nic, struct key_entry **entry, struct refusal *why);
void key_free(struct nic *nic, struct key_entry *entry);

/* Puts a filled-in entry into service. */
void key_open(struct nic *nic, struct key_entry *entry, enum key_kind kind);
/* When this returns, no other process is using the entry, or will. */
void key_close_direct_path(struct nic *nic, struct key_entry *entry);

/* The entry that a key's index names, whatever it holds, or NULL. */
static inline struct key_entry *key_entry_at(struct aperture *aperture, uint32_t key)
{
	uint32_t mixed = ((key >> 8) * aperture->key_decipher[1]) & KEY_INDEX_MASK;
	uint32_t shifted = (mixed ^ (mixed >> 12)) - aperture->key_cipher[2];
	uint32_t slot = (shifted * aperture->key_decipher[0]) & KEY_INDEX_MASK;

	return slot < aperture->key_slots ? &aperture_keys(aperture)[slot] : NULL;
}

/* One access to memory through a key. */
struct access {
	uint32_t key;
	uint32_t pd;
	uint32_t rights; /* that it needs; any remote one makes the key an rkey */
	uint64_t address, length;
};

static inline bool access_is_remote(const struct access *access)
{
	return access->rights & ~IBV_ACCESS_LOCAL_WRITE;
}

/* The gate that every byte passes, for this process and for the direct path alike. */
static inline enum cause key_check(const struct key_entry *entry, const struct access *access)
{
	if (unlikely(!entry || entry->kind < KEY_ORDINARY ||
		     access->key != (access_is_remote(access) ? entry->rkey : entry->lkey)))
		return CAUSE_KEY_UNKNOWN;
	if (unlikely(entry->pd != access->pd))
		return CAUSE_KEY_DOMAIN;
	if (unlikely(access->rights & ~entry->access))
		return CAUSE_KEY_RIGHTS;
	if (unlikely(access->address < entry->iova || access->length > entry->length ||
		     access->address - entry->iova > entry->length - access->length))
		return CAUSE_KEY_BOUNDS;
	return CAUSE_NONE;
}

static inline uintptr_t key_translate(const struct key_entry *entry, uint64_t address)
{
	return entry->memory + (address - entry->iova);
}
