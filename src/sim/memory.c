/* The program's memory as the engines see it: watched, and broken where a test says so. */
#include "sim/environment.h"

#include <assert.h>
#include <string.h>

static struct sim *selected;

void sim_select_memory(struct sim *sim)
{
	selected = sim;
}

void sim_break_memory(struct sim *sim, const void *address, size_t length, enum cause cause)
{
	assert(sim->bad_range_count < SIM_MAX_BAD_RANGES);
	sim->bad_ranges[sim->bad_range_count++] =
		(struct bad_range){ (uintptr_t)address, (uintptr_t)address + length, cause };
}

/* How many leading bytes are sound. Sets @cause if not all are. */
static size_t sound_length(const void *address, size_t length, enum cause *cause)
{
	uintptr_t begin = (uintptr_t)address;

	for (unsigned i = 0; i < selected->bad_range_count; i++) {
		const struct bad_range *bad = &selected->bad_ranges[i];

		if (length && begin < bad->end && begin + length > bad->begin) {
			length = MAX(bad->begin, begin) - begin;
			*cause = bad->cause;
		}
	}
	return length;
}

static void report_store(const void *address, size_t length, bool is_atomic)
{
	if (selected->hooks.stored)
		selected->hooks.stored(selected, address, length, is_atomic);
}

enum cause sim_copy(void *to, const void *from, size_t length)
{
	enum cause cause = CAUSE_NONE;

	length = sound_length(to, sound_length(from, length, &cause), &cause);
	if (length) {
		memmove(to, from, length);
		report_store(to, length, false);
	}
	return cause;
}

enum cause sim_atomic(uint64_t *word, const struct packet_header *request, uint64_t *original)
{
	enum cause cause = CAUSE_NONE;

	if (sound_length(word, sizeof(*word), &cause) < sizeof(*word))
		return cause;
	*original = *word;
	if (request->operation == OP_FETCH_ADD)
		*word += request->swap_add;
	else if (*word == request->compare)
		*word = request->swap_add;
	report_store(word, sizeof(*word), true);
	return CAUSE_NONE;
}
