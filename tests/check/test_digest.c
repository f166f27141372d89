/* The checksum against the changes that programs make. */
#include "host/check/digest.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define WORDS 512

static uint64_t words[WORDS];

static uint64_t digest_of(const void *bytes, size_t length)
{
	uint64_t digest = 0;

	digest_add(&digest, bytes, length);
	return digest;
}

static void sees_each_bit_and_no_other(void **state)
{
	uint8_t *bytes = (uint8_t *)words;

	for (size_t length = 1; length < 200; length++) {
		size_t begin = length % 9;
		uint64_t before = digest_of(bytes + begin, length);

		for (size_t bit = 0; bit < 8 * (begin + length + 8); bit++) {
			bytes[bit / 8] ^= 1 << bit % 8;
			assert_int_equal(digest_of(bytes + begin, length) != before,
					 bit / 8 >= begin && bit / 8 < begin + length);
			bytes[bit / 8] ^= 1 << bit % 8;
		}
	}
}

/* A plain sum would miss swaps, and one of whole words the signs. */
static void sees_swaps_and_pairs_of_signs(void **state)
{
	const uint64_t sign = UINT64_C(1) << 63;

	for (size_t i = 0; i < WORDS; i++)
		words[i] = i;

	uint64_t before = digest_of(words, sizeof(words));

	for (size_t i = 0; i < 32; i++) {
		for (size_t j = i + 1; j < WORDS; j++) {
			words[i] = j, words[j] = i;
			assert_true(digest_of(words, sizeof(words)) != before);
			words[i] = i | sign, words[j] = j | sign;
			assert_true(digest_of(words, sizeof(words)) != before);
			words[i] = i, words[j] = j;
		}
	}
}

static void tells_fillings_apart(void **state)
{
	uint64_t digests[256];

	for (int i = 0; i < 256; i++) {
		digests[i] = digest_of(memset(words, i, sizeof(words)), sizeof(words));
		for (int j = 0; j < i; j++)
			assert_true(digests[i] != digests[j]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sees_each_bit_and_no_other),
		cmocka_unit_test(sees_swaps_and_pairs_of_signs),
		cmocka_unit_test(tells_fillings_apart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
