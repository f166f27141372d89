#include "host/trace/line.h"

#include "base/words.h"

#include <endian.h>
#include <stdio.h>

#define EIGHT_DIGITS 100000000
#define ZEROS UINT64_C(0x3030303030303030)
#define LONGEST_ESCAPE "\\ufffd"

/* One digit in each byte, the first in the lowest. Halves, quarters and eighths divide at once. */
static uint64_t spread_digits(uint32_t number)
{
	uint64_t halves = number / 10000 | (uint64_t)(number % 10000) << 32;
	uint64_t hundreds = (halves * 10486 >> 20) & UINT64_C(0x0000007f0000007f);
	uint64_t quarters = hundreds | (halves - 100 * hundreds) << 16;
	uint64_t tens = (quarters * 103 >> 10) & UINT64_C(0x000f000f000f000f);

	return tens | (quarters - 10 * tens) << 8;
}

static char *store_digits(char *end, uint64_t digits, unsigned skipped)
{
	uint64_t text = htole64((digits | ZEROS) >> 8 * skipped);

	memcpy(end, &text, sizeof(text));
	return end + sizeof(text) - skipped;
}

static char *leading_digits(char *end, uint32_t number)
{
	uint64_t digits = spread_digits(number);

	return store_digits(end, digits, __builtin_ctzll(digits | UINT64_C(1) << 56) / 8);
}

char *line_digits(char *end, uint64_t number)
{
	uint64_t high = number / EIGHT_DIGITS;

	if (!high)
		return leading_digits(end, number);
	if (likely(high < EIGHT_DIGITS))
		end = leading_digits(end, high);
	else
		end = store_digits(leading_digits(end, high / EIGHT_DIGITS),
				   spread_digits(high % EIGHT_DIGITS), 0);
	return store_digits(end, spread_digits(number % EIGHT_DIGITS), 0);
}

char *line_quote(char *end, const char *text)
{
	const char *limit = end + LINE_TEXT_SIZE - sizeof(LONGEST_ESCAPE);

	*end++ = '"';
	for (const uint8_t *next = (const uint8_t *)text; *next && end < limit;) {
		size_t length = utf8_length((const char *)next);

		if (*next == '"' || *next == '\\')
			*end++ = '\\';
		if (length && *next >= ' ')
			end = mempcpy(end, next, length);
		else
			end += sprintf(end, "\\u%04x", length ? *next : 0xfffd);
		next += length ?: 1;
	}
	*end++ = '"';
	return end;
}
