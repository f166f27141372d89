#include "host/trace/line.h"

#include "base/words.h"

#include <stdio.h>

#define EIGHT_DIGITS 100000000
#define LONGEST_ESCAPE "\\ufffd"

static char *store_digits(char *end, uint64_t digits, unsigned skipped)
{
	uint64_t text = htole64((digits | LINE_ZEROS) >> 8 * skipped);

	memcpy(end, &text, sizeof(text));
	return end + sizeof(text) - skipped;
}

static char *leading_digits(char *end, uint32_t number)
{
	uint64_t digits = spread_digits(number);

	return store_digits(end, digits, leading_zeros(digits));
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
