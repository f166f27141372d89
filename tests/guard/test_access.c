/* The guarded accesses, with no engine around them. */
#include "guard/fragile.h"
#include "host/guard.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define LARGE (1U << 20)

typedef enum cause copy_function(void *to, const void *from, size_t length);

static copy_function *const copies[] = { guard_copy, guard_place, guard_copy_string,
					 guard_copy_vector, guard_copy_streaming };
static _Alignas(64) uint8_t source[2 * LARGE], target[2 * LARGE];

static void every_length_and_alignment_is_copied_exactly(void **state)
{
	uint8_t expected[128];

	for (size_t i = 0; i < sizeof(expected); i++)
		source[i] = i + 1;
	for (size_t c = 0; c < ARRAY_SIZE(copies); c++) {
		for (size_t offsets = 0; offsets < 16 * 8; offsets++) {
			size_t to = offsets % 16, from = offsets / 16;

			for (size_t length = 0; length <= 80; length++) {
				memset(target, 0xee, sizeof(expected));
				memset(expected, 0xee, sizeof(expected));
				memcpy(expected + to, source + from, length);
				assert_int_equal(copies[c](target + to, source + from, length),
						 CAUSE_NONE);
				assert_memory_equal(target, expected, sizeof(expected));
			}
		}
	}
}

static enum cause cause_of(enum damage damage)
{
	return damage == DAMAGE_TRUNCATED ? CAUSE_MEMORY_FAILED : CAUSE_MEMORY_UNMAPPED;
}

static void a_fault_in_the_last_byte_gives_its_cause(void **state)
{
	static const size_t lengths[] = { 1, 2, 3, 8, 9, 31, 64, 257, 4096, 70000, LARGE };

	for (enum damage damage = 0; damage < DAMAGE_KINDS; damage++) {
		struct fragile memory = fragile_create(2 * LARGE);
		uint8_t *bad = memory.bytes + LARGE;

		fragile_spoil(&memory, LARGE, damage);
		errno = EDOM;
		for (size_t i = 0; i < ARRAY_SIZE(lengths) * ARRAY_SIZE(copies); i++) {
			copy_function *copy = copies[i % ARRAY_SIZE(copies)];
			size_t length = lengths[i / ARRAY_SIZE(copies)];

			assert_int_equal(copy(bad - length, source, length), CAUSE_NONE);
			assert_int_equal(copy(target, bad - length, length), CAUSE_NONE);
			assert_int_equal(copy(bad - length + 1, source, length), cause_of(damage));
			assert_int_equal(copy(target, bad - length + 1, length), cause_of(damage));
		}
		assert_int_equal(errno, EDOM);
		fragile_destroy(&memory);
	}
}

static void wild_addresses_are_unmapped(void **state)
{
	static const uintptr_t addresses[] = { 0, UINT64_C(0x00ad0000beef0000), -(uintptr_t)4096 };

	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		void *wild = (void *)addresses[i];

		assert_int_equal(guard_copy(target, wild, 64), CAUSE_MEMORY_UNMAPPED);
		assert_int_equal(guard_place(wild, source, 64), CAUSE_MEMORY_UNMAPPED);
		assert_int_equal(guard_place(wild, wild, 0), CAUSE_NONE);
	}
}

/* If anything before the final word cannot be written, the word must not have been. */
static void the_final_word_lands_last(void **state)
{
	size_t page = getpagesize();
	struct fragile memory = fragile_create(2 * page);
	const struct fragile first_page = { memory.bytes, page };
	static const uint8_t zeros[8];

	memset(source, 0xff, 2 * page);
	fragile_spoil(&first_page, 0, DAMAGE_PROTECTED);
	for (size_t before = 1; before < 600; before++) {
		for (size_t tail = 1; tail <= 8; tail++) {
			assert_int_equal(
				guard_place(memory.bytes + page - before, source, before + tail),
				CAUSE_MEMORY_UNMAPPED);
			assert_memory_equal(memory.bytes + page, zeros, sizeof(zeros));
		}
	}
	fragile_destroy(&memory);
}

#define ROUNDS 200000

static _Atomic uint64_t contested;

static void *place_seven_bytes(void *unused)
{
	for (unsigned round = 1; round <= ROUNDS; round++) {
		uint64_t same_bytes = (uint8_t)round * UINT64_C(0x0101010101010101);

		guard_place((void *)&contested, &same_bytes, 7);
	}
	return NULL;
}

static void part_of_a_word_lands_whole_and_spares_the_rest(void **state)
{
	unsigned torn = 0;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, place_seven_bytes, NULL), 0);
	for (unsigned round = 0; round < ROUNDS; round++) {
		uint64_t seen = atomic_fetch_add(&contested, UINT64_C(1) << 56);

		torn += seen != ((uint64_t)(uint8_t)round << 56 |
				 (uint8_t)seen * UINT64_C(0x01010101010101));
	}
	pthread_join(thread, NULL);
	assert_int_equal(torn, 0);
}

static void atomics_answer_with_the_old_value(void **state)
{
	struct packet_header add = { .operation = OP_FETCH_ADD, .swap_add = 2 };
	struct packet_header swap = { .operation = OP_COMPARE_SWAP, .compare = 42, .swap_add = 7 };
	uint64_t word = 40, original;

	assert_int_equal(guard_atomic(&word, &swap, &original), CAUSE_NONE);
	assert_true(original == 40 && word == 40);
	assert_int_equal(guard_atomic(&word, &add, &original), CAUSE_NONE);
	assert_true(original == 40 && word == 42);
	assert_int_equal(guard_atomic(&word, &swap, &original), CAUSE_NONE);
	assert_true(original == 42 && word == 7);

	for (enum damage damage = 0; damage < DAMAGE_KINDS; damage++) {
		struct fragile memory = fragile_create(getpagesize());
		uint64_t *bad = (uint64_t *)memory.bytes;

		fragile_spoil(&memory, 0, damage);
		assert_int_equal(guard_atomic(bad, &add, &original), cause_of(damage));
		assert_int_equal(guard_atomic(bad, &swap, &original), cause_of(damage));
		fragile_destroy(&memory);
	}
}

static void *add_many(void *word)
{
	struct packet_header add = { .operation = OP_FETCH_ADD, .swap_add = 1 };
	uint64_t original;

	for (unsigned round = 0; round < ROUNDS; round++)
		guard_atomic(word, &add, &original);
	return NULL;
}

static void atomics_lose_no_update_by_the_program(void **state)
{
	_Atomic uint64_t word = 0;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, add_many, (void *)&word), 0);
	for (unsigned round = 0; round < ROUNDS; round++)
		word++;
	pthread_join(thread, NULL);
	assert_int_equal(word, 2 * ROUNDS);
}

/* cmocka sets handlers of its own around each test, which here must go behind ours. */
int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_length_and_alignment_is_copied_exactly),
		cmocka_unit_test(a_fault_in_the_last_byte_gives_its_cause),
		cmocka_unit_test(wild_addresses_are_unmapped),
		cmocka_unit_test(the_final_word_lands_last),
		cmocka_unit_test(part_of_a_word_lands_whole_and_spares_the_rest),
		cmocka_unit_test(atomics_answer_with_the_old_value),
		cmocka_unit_test(atomics_lose_no_update_by_the_program),
	};

	guard_install();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
