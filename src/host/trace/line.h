/*
 * Writes the members of a JSON object. A message makes several lines, and may take no more than a
 * few hundred nanoseconds for all of them, which rules out printf() and any JSON library.
 *
 * Each call takes the end of the line so far, and returns the new one. A line has room for two
 * texts at their longest, and for more of the rest than any event has.
 */
#pragma once

#include "base/base.h"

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
#define line_flag(end, key, is_set) ((is_set) ? line_literal(end, ",\"" key "\":true") : (end))
