/* Words and numbers as users type them: in any letter case, and with '_' for '-'. */
#pragma once

#include "base/base.h"

#define DIGITS "0123456789"

bool word_equal(const char *a, const char *b);
/* Its place in a list that ends with NULL, or -1. */
int word_index(const char *const *words, const char *word);

/* These two search a table whose rows begin with a name, and whose last row has none. */
const void *word_find(const void *table, size_t row_size, const char *word);
/* The row that @word is most likely a misspelling of. NULL if none comes close. */
const void *word_nearest(const void *table, size_t row_size, const char *word);

/* Decimal or 0x hexadecimal, then at most one binary unit: 12k, 12KB and 12KiB are all 12288. */
bool word_to_number(const char *word, uint64_t min, uint64_t max, uint64_t *number);

/* The bytes of the character that @text begins with, or 0 if that is not UTF-8. */
size_t utf8_length(const char *text);
