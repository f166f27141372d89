/* The few idioms that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define COLD __attribute__((cold, noinline))
/* A stretch of the data path: one function, with all that it calls inlined but what is marked. */
#define FLAT __attribute__((flatten, noinline))
#define OUT_OF_LINE __attribute__((noinline))
/* For what reads and writes as a device does, unseen by sanitizers and with no stack of theirs. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define CACHE_LINE 64

/* Times are nanoseconds on a clock that never goes back. */
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/* Not roundup(), which loses the high bits of a value that is wider than an unsigned step. */
static inline uint64_t round_up(uint64_t value, uint64_t step)
{
	return (value + step - 1) / step * step;
}
#undef roundup

static inline uint32_t round_up_to_power_of_two(uint32_t n)
{
	return n <= 1 ? 1 : UINT32_C(2) << (31 - __builtin_clz(n - 1));
}
