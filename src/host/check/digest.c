/*
 * Fletcher's checksum, in a lane for each word of a cache line. Each send takes two of these, and a
 * CRC or XXH3 would be most of what --check may cost. The upper halves of the words have sums of
 * their own, since a word's top bits soon leave the others.
 */
#include "host/check/digest.h"

#define UNROLLED _Pragma("GCC unroll 8")

typedef uint64_t __attribute__((aligned(1), may_alias)) word;

static UNSANITIZED uint64_t mix(uint64_t digest, uint64_t value)
{
	digest = (digest ^ value) * UINT64_C(0x9e3779b97f4a7c15);
	return digest ^ digest >> 32;
}

/* Loses nothing, and is not linear. */
#define STIR(vector) ((vector) += (vector) << 17, (vector) ^= (vector) >> 29)

/* clang-format off */
/* Vectors that are wider than the processor's are ten times as slow, so there is one for each. */
#define DEFINE_SUM(name, width)                                                                    \
	UNSANITIZED uint64_t name(const void *bytes, size_t lines)                                 \
	{                                                                                          \
		typedef uint64_t lanes __attribute__((vector_size(width), aligned(1), may_alias)); \
		enum { PARTS = CACHE_LINE / (width) };                                             \
		lanes words[PARTS] = { 0 }, running[PARTS] = { 0 }, pot = { 0 };                   \
		lanes uppers[PARTS] = { 0 }, running_uppers[PARTS] = { 0 };                        \
		uint64_t sum = 0;                                                                  \
                                                                                                   \
		for (const lanes *data = bytes; lines--; data += PARTS) {                          \
			UNROLLED for (int i = 0; i < PARTS; i++) {                                 \
				running[i] += words[i] += data[i];                                 \
				running_uppers[i] += uppers[i] += data[i] >> 32;                   \
			}                                                                          \
		}                                                                                  \
		UNROLLED for (int i = 0; i < PARTS; i++) {                                         \
			uppers[i] += STIR(words[i]);                                               \
			running_uppers[i] += STIR(running[i]);                                     \
			STIR(pot);                                                                 \
			pot += STIR(uppers[i]) + 3 * STIR(running_uppers[i]);                      \
		}                                                                                  \
		UNROLLED for (unsigned i = 0; i < (width) / sizeof(word); i++)                     \
			sum += mix(i, pot[i]);                                                     \
		return sum;                                                                        \
	}

static DEFINE_SUM(sum_narrowly, 16)

#if defined(__x86_64__)

static __attribute__((target("avx2"))) DEFINE_SUM(sum_avx2, 32)
static __attribute__((target("avx512f"))) DEFINE_SUM(sum_avx512, 64)

static uint64_t sum_lines(const void *bytes, size_t lines)
{
	if (__builtin_cpu_supports("avx512f"))
		return sum_avx512(bytes, lines);
	return (__builtin_cpu_supports("avx2") ? sum_avx2 : sum_narrowly)(bytes, lines);
}

#else
#define sum_lines sum_narrowly
#endif
/* clang-format on */

UNSANITIZED void *digest_add(void *digest, const void *bytes, size_t length)
{
	size_t lines = length / CACHE_LINE, done = lines * CACHE_LINE;
	const uint8_t *data = bytes;
	uint64_t sum = *(uint64_t *)digest;

	if (lines)
		sum = mix(sum, sum_lines(bytes, lines));
	for (; done + sizeof(word) <= length; done += sizeof(word))
		sum = mix(sum, *(const word *)(data + done));
	for (; done < length; done++)
		sum = mix(sum, data[done]);
	*(uint64_t *)digest = sum;
	return digest;
}
