/* A hash table, with linear probing, of bitmaps that each cover 64 pages. */
#include "nic/page_table.h"

#include <stdlib.h>

#define PAGE_BITS 12
#define CHUNK_BITS (PAGE_BITS + 6)
#define FIRST_CAPACITY 8

struct chunk {
	uint64_t tag; /* 1 + the address >> CHUNK_BITS; 0 in an empty slot */
	uint64_t readable, writable;
};

struct page_table {
	struct chunk *chunks;
	size_t capacity, count;
	/* Memory ran short. All pages count as present, and fault in while they are copied. */
	bool has_given_up;
};

static struct chunk *find(const struct page_table *table, uint64_t number)
{
	size_t slot = (number * UINT64_C(0x9e3779b97f4a7c15)) >> 32;

	for (;; slot++) {
		struct chunk *chunk = &table->chunks[slot & (table->capacity - 1)];

		if (chunk->tag == number + 1 || !chunk->tag)
			return chunk;
	}
}

static bool resize(struct page_table *table, size_t capacity)
{
	struct page_table old = *table;
	struct chunk *chunks = calloc(capacity, sizeof(*chunks));

	if (!chunks)
		return false;
	table->chunks = chunks;
	table->capacity = capacity;
	for (size_t i = 0; i < old.capacity; i++) {
		if (old.chunks[i].tag)
			*find(table, old.chunks[i].tag - 1) = old.chunks[i];
	}
	free(old.chunks);
	return true;
}

struct page_table *page_table_create(void)
{
	struct page_table *table = calloc(1, sizeof(*table));

	if (table && !resize(table, FIRST_CAPACITY)) {
		free(table);
		return NULL;
	}
	return table;
}

void page_table_destroy(struct page_table *table)
{
	if (table)
		free(table->chunks);
	free(table);
}

/* The pages of chunk @number that hold a byte from @first to @last. */
static uint64_t pages_in(uint64_t number, uintptr_t first, uintptr_t last)
{
	uint64_t pages = UINT64_MAX;

	if (number < first >> CHUNK_BITS || number > last >> CHUNK_BITS)
		return 0;
	if (number == first >> CHUNK_BITS)
		pages &= UINT64_MAX << (first >> PAGE_BITS) % 64;
	if (number == last >> CHUNK_BITS)
		pages &= UINT64_MAX >> (63 - (last >> PAGE_BITS) % 64);
	return pages;
}

size_t page_table_present(const struct page_table *table, uintptr_t address, size_t length,
			  bool for_write)
{
	uintptr_t last = address + length - 1;

	if (!length || table->has_given_up)
		return length;
	for (uint64_t number = address >> CHUNK_BITS; number <= last >> CHUNK_BITS; number++) {
		const struct chunk *chunk = find(table, number);
		uint64_t absent = pages_in(number, address, last) &
				  ~(for_write ? chunk->writable : chunk->readable);

		if (absent) {
			uintptr_t page = number << CHUNK_BITS | (uintptr_t)__builtin_ctzll(absent)
									<< PAGE_BITS;

			return page > address ? page - address : 0;
		}
	}
	return length;
}

void page_table_add(struct page_table *table, uintptr_t address, size_t length, bool for_write)
{
	uintptr_t last = address + length - 1;

	if (!length)
		return;
	for (uint64_t number = address >> CHUNK_BITS; number <= last >> CHUNK_BITS; number++) {
		if (2 * table->count >= table->capacity && !resize(table, 2 * table->capacity)) {
			table->has_given_up = true;
			return;
		}

		struct chunk *chunk = find(table, number);
		uint64_t pages = pages_in(number, address, last);

		table->count += !chunk->tag;
		chunk->tag = number + 1;
		chunk->readable |= pages;
		if (for_write)
			chunk->writable |= pages;
	}
}

void page_table_remove(struct page_table *table, uintptr_t address, size_t length)
{
	uintptr_t last = address + length - 1;
	uint64_t first_number = address >> CHUNK_BITS;
	uint64_t numbers = (last >> CHUNK_BITS) - first_number + 1;

	/* Walk the range or the table, whichever is shorter. */
	for (uint64_t i = 0; i < MIN(numbers, table->capacity); i++) {
		struct chunk *chunk = numbers < table->capacity ? find(table, first_number + i) :
								  &table->chunks[i];
		uint64_t pages = pages_in(chunk->tag - 1, address, last);

		chunk->readable &= ~pages;
		chunk->writable &= ~pages;
	}
}
