/*
 * What the fuzz targets share. Most read their input as a series of choices, in which a zero, or
 * the input's end, always means the plain and valid thing. So even an empty corpus starts deep.
 */
#pragma once

#include "base/refusal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* libFuzzer calls the first once, if there is one, and the second for each input. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void check_failed(const char *file, int line, const char *condition, const char *detail);

#define check(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition, ""))
/* For calls whose last argument is &why: one that must succeed, and one that may say why not. */
#define must_succeed(call)                                                 \
	do {                                                               \
		struct refusal why;                                        \
		if (call)                                                  \
			check_failed(__FILE__, __LINE__, #call, why.text); \
	} while (0)
#define succeeds(call)                          \
	({                                      \
		struct refusal why;             \
		why.text[0] = '\0';             \
		int refusal = (call);           \
		check(!refusal || why.text[0]); \
		check(refusal >= 0);            \
		!refusal;                       \
	})

struct input {
	const uint8_t *bytes;
	size_t left;
};

/* Zeros, past the end. */
void take_bytes(struct input *input, void *bytes, size_t size);
/* Of @size bytes. */
uint64_t take_number(struct input *input, size_t size);
/* From 0 to @bound - 1. */
uint32_t take_below(struct input *input, uint32_t bound);
/* True for one byte in eight. */
bool take_rarely(struct input *input);
/* Mostly @valid; otherwise a number near it, one at the edge of a type, or any. */
uint64_t take_near(struct input *input, uint64_t valid);

static inline uint64_t take_up_to(struct input *input, uint64_t valid, uint64_t most)
{
	uint64_t number = take_near(input, valid);

	return MIN(number, most);
}

/* Now and then changes a few bytes. */
void take_damage(struct input *input, void *bytes, size_t size);

#define take_one_of(input, ...)                         \
	((const uint64_t[]){ __VA_ARGS__ })[take_below( \
		input, sizeof((uint64_t[]){ __VA_ARGS__ }) / sizeof(uint64_t))]

/* In an allocation of their own size, so that reading past them is noticed. To be freed. */
void *exact_copy(const void *bytes, size_t size);
/* Only MemorySanitizer can tell. */
void check_initialised(const void *bytes, size_t size);
