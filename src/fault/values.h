/* The values of keys. Each parser is false for a word that is not one; it may cut the word up. */
#pragma once

#include "fault/rule.h"

struct traffic_word {
	const char *name;
	uint32_t traffic;
};

extern const struct traffic_word traffic_words[];
extern const char *const failable_verbs[];

/* N, N..M, N.. or ..M */
bool parse_range(char *word, uint64_t min, uint64_t max, struct range *range);
/* 1.5ms; at most a day. */
bool parse_duration(const char *word, uint64_t *nanoseconds);
/* 2% or 0.02, in parts of RATE_ALWAYS. */
bool parse_rate(const char *word, uint64_t *rate);
/* An IP address with an optional /prefix, or a LID. */
bool parse_peer(char *word, struct rule_peer *peer);
/* A name or a number. After a failure *@nearest is a name, or NULL. */
bool parse_errno(const char *word, int *error, const char **nearest);
