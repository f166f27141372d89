#include "base/words.h"

#include <string.h>

#define LONGEST_NAME 63

/* Not tolower(), which obeys the locale of the program that we are loaded into. */
static int canonical(char c)
{
	if (c == '_')
		return '-';
	return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool word_equal(const char *a, const char *b)
{
	for (; canonical(*a) == canonical(*b); a++, b++) {
		if (!*a)
			return true;
	}
	return false;
}

int word_index(const char *const *words, const char *word)
{
	const char *const *found = word_find(words, sizeof(*words), word);

	return found ? (int)(found - words) : -1;
}

static const char *name_of(const char *row)
{
	return *(const char *const *)row;
}

const void *word_find(const void *table, size_t row_size, const char *word)
{
	for (const char *row = table; name_of(row); row += row_size) {
		if (word_equal(name_of(row), word))
			return row;
	}
	return NULL;
}

/* The letters to insert, delete, replace, or swap with a neighbour. It keeps three rows. */
static size_t edit_distance(const char *known, const char *typed)
{
	size_t rows[3][LONGEST_NAME + 1] = { 0 }, t;
	size_t length = strnlen(known, LONGEST_NAME);

	for (size_t k = 0; k <= length; k++)
		rows[0][k] = k;
	for (t = 0; typed[t]; t++) {
		size_t *row = rows[(t + 1) % 3], *last = rows[t % 3], *before = rows[(t + 2) % 3];

		row[0] = t + 1;
		for (size_t k = 0; k < length; k++) {
			size_t replace = last[k] + (canonical(known[k]) != canonical(typed[t]));
			size_t insert_or_delete = MIN(last[k + 1], row[k]) + 1;

			row[k + 1] = MIN(replace, insert_or_delete);
			if (t && k && canonical(known[k]) == canonical(typed[t - 1]) &&
			    canonical(known[k - 1]) == canonical(typed[t]))
				row[k + 1] = MIN(row[k + 1], before[k - 1] + 1);
		}
	}
	return rows[t % 3][length];
}

const void *word_nearest(const void *table, size_t row_size, const char *word)
{
	const void *nearest = NULL;
	size_t least = SIZE_MAX;

	for (const char *row = table; name_of(row); row += row_size) {
		size_t distance = edit_distance(name_of(row), word);
		size_t longer = MAX(strlen(name_of(row)), strlen(word));

		if (distance < least && 3 * distance <= 2 * longer) {
			least = distance;
			nearest = row;
		}
	}
	return nearest;
}

bool word_to_number(const char *word, uint64_t min, uint64_t max, uint64_t *number)
{
	static const char *const units[][4] = {
		{ "", "b" }, { "k", "kb", "kib" }, { "m", "mb", "mib" }, { "g", "gb", "gib" }
	};
	static const char digits[] = DIGITS "abcdef";
	unsigned base = word[0] == '0' && canonical(word[1]) == 'x' ? 16 : 10;
	const char *first = word + (base == 16 ? 2 : 0), *unit = first, *digit;
	unsigned __int128 value = 0;

	for (; value <= max && (digit = memchr(digits, canonical(*unit), base)); unit++)
		value = value * base + (digit - digits);
	for (size_t i = 0; i < ARRAY_SIZE(units) && value <= max; i++, value <<= 10) {
		if (unit != first && word_index(units[i], unit) >= 0 && value >= min) {
			*number = (uint64_t)value;
			return true;
		}
	}
	return false;
}

size_t utf8_length(const char *text)
{
	static const uint32_t lowest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	uint8_t first = *text;
	size_t length = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
	uint32_t code = first & 0x7f >> length;

	if (first < 0xc0 || first >= 0xf8)
		return first < 0x80;
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}

	bool is_surrogate = code >= 0xd800 && code <= 0xdfff;

	return code >= lowest[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}
