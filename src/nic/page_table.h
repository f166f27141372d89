/* The pages of an on-demand region that the device has touched. Its size follows their number. */
#pragma once

#include "base/base.h"

struct page_table *page_table_create(void);
void page_table_destroy(struct page_table *table);

/* How many of the @length bytes from @address are present, without a gap. */
size_t page_table_present(const struct page_table *table, uintptr_t address, size_t length,
			  bool for_write);
void page_table_add(struct page_table *table, uintptr_t address, size_t length, bool for_write);
void page_table_remove(struct page_table *table, uintptr_t address, size_t length);
