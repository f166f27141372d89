/*
 * Writes the members of a JSON object. An event may take some tens of nanoseconds, which rules out
 * printf() and any JSON library.
 *
 * Each call takes the end of the line so far, and returns the new one. A line has room for two
 * texts at their longest, and for more of the rest than any event has.
 */
#pragma once

#include "base/base.h"

#include <endian.h>
#include <string.h>

/* As written, with its escapes. A longer one is cut. */
#define LINE_TEXT_SIZE 2048
#define LINE_SIZE (2 * LINE_TEXT_SIZE + 2048)

#define line_literal(end, text) ((char *)mempcpy(end, text, sizeof(text) - 1))
#define line_key(end, key) line_literal(end, ",\"" key "\":")

char *line_digits(char *end, uint64_t number);
/* Any bytes at all. What is not UTF-8 becomes U+FFFD. */
char *line_quote(char *end, const char *text);

/* For a word of our own, which needs no escapes. */
static inline char *line_quote_word(char *end, const char *word)
{
	*end++ = '"';
	while (*word)
		*end++ = *word++;
	*end++ = '"';
	return end;
}

#define line_number(end, key, number) line_digits(line_key(end, key), number)
#define line_text(end, key, text) line_quote(line_key(end, key), text)
#define line_word(end, key, word) line_quote_word(line_key(end, key), word)

#define LINE_ZEROS UINT64_C(0x3030303030303030)

/* One digit in each byte, the first in the lowest. Halves, quarters and eighths divide at once. */
static inline uint64_t spread_digits(uint32_t number)
{
	uint64_t halves = number / 10000 | (uint64_t)(number % 10000) << 32;
	uint64_t hundreds = (halves * 10486 >> 20) & UINT64_C(0x0000007f0000007f);
	uint64_t quarters = hundreds | (halves - 100 * hundreds) << 16;
	uint64_t tens = (quarters * 103 >> 10) & UINT64_C(0x000f000f000f000f);

	return tens | (quarters - 10 * tens) << 8;
}

static inline unsigned leading_zeros(uint64_t digits)
{
	return __builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
}

/*
 * One more number for the array that ends a line, as one word to store over its "]}". So the line
 * is whole at every instant.
 */
struct line_item {
	uint64_t word; /* ",123]}  " */
	unsigned growth;
};

#define LINE_LARGEST_ITEM 99999

static inline struct line_item line_item(uint32_t number)
{
	const uint64_t ending = UINT64_C(0x2020202020207d5d);

	if (likely(number < 10))
		return (struct line_item){ htole64(',' | ('0' + number) << 8 | ending << 16), 2 };

	uint64_t digits = spread_digits(number);
	unsigned count = 8 - leading_zeros(digits);
	uint64_t text = (digits | LINE_ZEROS) >> 8 * (8 - count) | ending << 8 * count;

	return (struct line_item){ htole64(',' | text << 8), 1 + count };
}
