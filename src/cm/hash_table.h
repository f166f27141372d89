/* An intrusive hash table that grows. Inserting cannot fail: short of memory, it slows down. */
#pragma once

#include "base/base.h"

struct hash_key {
	uint64_t high, low;
};

struct hash_node {
	struct hash_node *next;
	struct hash_node **link; /* what points here; NULL while in no table */
	struct hash_key key;
};

struct hash_table {
	struct hash_node **buckets;
	uint32_t count, size;
	uint32_t seed; /* unpredictable, since peers choose keys */
};

bool hash_table_init(struct hash_table *table, uint32_t seed);
void hash_table_free(struct hash_table *table);

/* Keys may repeat. */
void hash_table_insert(struct hash_table *table, struct hash_node *node, struct hash_key key);
/* Harmless for a node that is in no table. */
void hash_table_remove(struct hash_table *table, struct hash_node *node);

struct hash_node *hash_table_find(const struct hash_table *table, struct hash_key key);
/* Another node with the key of @node, or NULL. */
struct hash_node *hash_table_find_next(const struct hash_node *node);

uint64_t hash_of(struct hash_key key, uint32_t seed);
