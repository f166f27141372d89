#include "host/copy.h"

typedef long long vector __attribute__((vector_size(32), aligned(1), may_alias));

#define INLINE inline __attribute__((always_inline))

/* The empty asm keeps the compiler from seeing a memcpy() in the loop. */
static INLINE UNSANITIZED void copy_line(char *to, const char *from)
{
	vector low = ((const vector *)from)[0], high = ((const vector *)from)[1];

	((vector *)to)[0] = low;
	((vector *)to)[1] = high;
	__asm__ volatile("" ::: "memory");
}

/* The first and last lines overlap their neighbours, so that all the others are aligned. */
static INLINE UNSANITIZED void copy_lines(char *to, const char *from, size_t length)
{
	size_t last = length - CACHE_LINE;

	copy_line(to, from);
	for (size_t i = CACHE_LINE - (uintptr_t)to % CACHE_LINE; i < last; i += CACHE_LINE)
		copy_line(to + i, from + i);
	copy_line(to + last, from + last);
}

#if defined(__x86_64__)

#include <immintrin.h>

UNSANITIZED void *copy_string(void *to, const void *from, size_t length)
{
	void *next = to;

	__asm__ volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(length) : : "memory");
	return to;
}

static __attribute__((target("avx2"))) UNSANITIZED void copy_avx2(char *to, const char *from,
								  size_t length)
{
	copy_lines(to, from, length);
}

UNSANITIZED void *copy_vector(void *to, const void *from, size_t length)
{
	if (__builtin_cpu_supports("avx2"))
		copy_avx2(to, from, length);
	else
		copy_lines(to, from, length);
	return to;
}

UNSANITIZED void *copy_streaming(void *to, const void *from, size_t length)
{
	size_t whole = length - length % CACHE_LINE;

#pragma GCC unroll 4
	for (size_t i = 0; i < whole / sizeof(__m128i); i++)
		_mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
	if (whole < length)
		copy_line((char *)to + length - CACHE_LINE,
			  (const char *)from + length - CACHE_LINE);
	/* A release store does not order these. */
	_mm_sfence();
	return to;
}

#else

UNSANITIZED void *copy_vector(void *to, const void *from, size_t length)
{
	copy_lines(to, from, length);
	return to;
}

/* These processors have one way, and switch to streaming stores by themselves. */
void *copy_string(void *to, const void *from, size_t length)
{
	return copy_vector(to, from, length);
}

void *copy_streaming(void *to, const void *from, size_t length)
{
	return copy_vector(to, from, length);
}

#endif
