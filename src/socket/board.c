#include "socket/board.h"

#include "cm/hash_table.h"

/* Reading first keeps the line shared while the bit stays set. */
static void set_bit(_Atomic uint64_t *words, unsigned bit)
{
	uint64_t mask = UINT64_C(1) << bit % 64;

	if (!(words[bit / 64] & mask))
		words[bit / 64] |= mask;
}

void slot_set_add(struct slot_set *set, unsigned slot)
{
	set_bit(set->words, slot % MAX_SOCKETS);
	set_bit(set->summary, slot % MAX_SOCKETS / 64);
}

bool slot_set_is_empty(const struct slot_set *set)
{
	for (unsigned i = 0; i < ARRAY_SIZE(set->summary); i++) {
		if (set->summary[i])
			return false;
	}
	return true;
}

static uint64_t take_bits(_Atomic uint64_t *word)
{
	return *word ? atomic_exchange(word, 0) : 0;
}

void slot_set_drain(struct slot_set *set, void (*visit)(void *context, unsigned slot),
		    void *context)
{
	for (unsigned i = 0; i < ARRAY_SIZE(set->summary); i++) {
		for (uint64_t words = take_bits(&set->summary[i]); words; words &= words - 1) {
			unsigned word = i * 64 + __builtin_ctzll(words);

			for (uint64_t bits = take_bits(&set->words[word]); bits; bits &= bits - 1)
				visit(context, word * 64 + __builtin_ctzll(bits));
		}
	}
}

/* The table is never more than half full. */
struct board_peer *board_find_peer(struct board *board, const union ibv_gid *address)
{
	struct hash_key key = { address->global.subnet_prefix, address->global.interface_id };

	for (uint64_t i = hash_of(key, 0);; i++) {
		struct board_peer *peer = &board->peers[i % ARRAY_SIZE(board->peers)];

		if (!peer->map || gid_equal(&peer->address, address))
			return peer;
	}
}
