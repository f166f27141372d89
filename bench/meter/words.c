#include "meter.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WORDS 32

static char **words;
static _Atomic bool is_known[MAX_WORDS];

void words_take(char **given)
{
	words = given;
	for (int i = 0; words[i]; i++) {
		if (i == MAX_WORDS)
			errx(EXIT_FAILURE, "more than %d words", MAX_WORDS);
	}
}

const char *word_text(const char *name, const char *otherwise)
{
	size_t length = strlen(name);

	for (int i = 0; words[i]; i++) {
		if (strcspn(words[i], "=") == length && strncmp(words[i], name, length) == 0) {
			is_known[i] = true;
			return words[i] + length + (words[i][length] == '=');
		}
	}
	return otherwise;
}

bool has_word(const char *name)
{
	return word_text(name, NULL);
}

size_t word_number(const char *name, size_t otherwise)
{
	const char *text = word_text(name, NULL);

	return text ? take_size(&text) : otherwise;
}

void words_refuse_unknown(void)
{
	for (int i = 0; words[i]; i++) {
		if (!is_known[i])
			errx(EXIT_FAILURE, "'%s' means nothing here", words[i]);
	}
}
