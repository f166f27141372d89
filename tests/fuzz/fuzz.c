#include "fuzz.h"

#define MOST_DAMAGED_BYTES 4

/* It is there in a build with MemorySanitizer. */
void __msan_check_mem_is_initialized(const volatile void *bytes, size_t size) __attribute__((weak));

void check_failed(const char *file, int line, const char *condition, const char *detail)
{
	fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, condition, detail);
	abort();
}

void take_bytes(struct input *input, void *bytes, size_t size)
{
	size_t taken = MIN(size, input->left);

	memcpy(bytes, input->bytes, taken);
	memset((char *)bytes + taken, 0, size - taken);
	input->bytes += taken;
	input->left -= taken;
}

uint64_t take_number(struct input *input, size_t size)
{
	uint64_t number = 0;

	for (size_t i = 0; i < size && input->left; i++, input->left--)
		number |= (uint64_t)*input->bytes++ << NBBY * i;
	return number;
}

uint32_t take_below(struct input *input, uint32_t bound)
{
	return take_number(input, bound > 1 << 16 ? 4 : bound > 1 << 8 ? 2 : 1) % bound;
}

bool take_rarely(struct input *input)
{
	return take_number(input, 1) >= 0xe0;
}

uint64_t take_near(struct input *input, uint64_t valid)
{
	unsigned choice = take_number(input, 1);

	if (choice < 0xd0)
		return valid;
	if (choice < 0xe0)
		return valid + (int)choice - 0xd8;
	if (choice < 0xe8)
		return valid + (int16_t)take_number(input, 2);
	if (choice < 0xf0)
		return valid ^ UINT64_C(1) << take_below(input, 64);
	if (choice < 0xfc)
		return (UINT64_C(1) << take_below(input, 64) << choice % 2) - choice % 3;
	return take_number(input, 8);
}

void take_damage(struct input *input, void *bytes, size_t size)
{
	for (unsigned i = 0; size && i < MOST_DAMAGED_BYTES && take_rarely(input); i++) {
		size_t place = take_below(input, size);

		((uint8_t *)bytes)[place] = take_number(input, 1);
	}
}

void *exact_copy(const void *bytes, size_t size)
{
	void *copy = malloc(size);

	check(copy);
	return memcpy(copy, bytes, size);
}

void check_initialised(const void *bytes, size_t size)
{
	if (__msan_check_mem_is_initialized)
		__msan_check_mem_is_initialized(bytes, size);
}
