#include "cm/hash_table.h"

#include <stdlib.h>

#define INITIAL_SIZE 16

static uint64_t mix(uint64_t value)
{
	value *= UINT64_C(0x9e3779b97f4a7c15);
	return value ^ value >> 32;
}

uint64_t hash_of(struct hash_key key, uint32_t seed)
{
	return mix(mix(mix(key.high ^ seed) + key.low));
}

static struct hash_node **bucket_of(const struct hash_table *table, struct hash_key key)
{
	return &table->buckets[hash_of(key, table->seed) & (table->size - 1)];
}

static void link_node(struct hash_table *table, struct hash_node *node)
{
	node->link = bucket_of(table, node->key);
	node->next = *node->link;
	if (node->next)
		node->next->link = &node->next;
	*node->link = node;
}

static bool resize(struct hash_table *table, uint32_t size)
{
	struct hash_node **buckets = calloc(size, sizeof(struct hash_node *));
	struct hash_table old = *table;

	if (!buckets)
		return false;
	table->buckets = buckets;
	table->size = size;
	for (uint32_t i = 0; i < old.size; i++) {
		for (struct hash_node *node = old.buckets[i], *next; node; node = next) {
			next = node->next;
			link_node(table, node);
		}
	}
	free(old.buckets);
	return true;
}

bool hash_table_init(struct hash_table *table, uint32_t seed)
{
	*table = (struct hash_table){ .seed = seed };
	return resize(table, INITIAL_SIZE);
}

void hash_table_free(struct hash_table *table)
{
	free(table->buckets);
}

void hash_table_insert(struct hash_table *table, struct hash_node *node, struct hash_key key)
{
	if (++table->count > table->size)
		resize(table, 2 * table->size);
	node->key = key;
	link_node(table, node);
}

void hash_table_remove(struct hash_table *table, struct hash_node *node)
{
	if (!node->link)
		return;
	*node->link = node->next;
	if (node->next)
		node->next->link = node->link;
	node->link = NULL;
	table->count--;
}

static struct hash_node *first_match(struct hash_node *node, struct hash_key key)
{
	while (node && (node->key.high != key.high || node->key.low != key.low))
		node = node->next;
	return node;
}

struct hash_node *hash_table_find(const struct hash_table *table, struct hash_key key)
{
	return first_match(*bucket_of(table, key), key);
}

struct hash_node *hash_table_find_next(const struct hash_node *node)
{
	return first_match(node->next, node->key);
}
