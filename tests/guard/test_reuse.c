/* Memory that takes the place of a region's is never touched; memory that stays put still works. */
#include "verbs/fixture.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIZE (1U << 20)
#define LARGE_BLOCK (128U << 10)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define NEW_BYTE 0x5a

static void *map(void *address, size_t length, int flags)
{
	void *memory = mmap(address, length, READ_WRITE, flags | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static void *attach(const void *address, int flags)
{
	int segment = shmget(IPC_PRIVATE, SIZE, 0600);
	void *memory = shmat(segment, address, flags);

	shmctl(segment, IPC_RMID, NULL);
	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

/* Ways to come by SIZE bytes. A private mapping has as much again behind it. */

static void *private_mapping(void)
{
	return map(NULL, 2 * SIZE, MAP_PRIVATE);
}

static void *shared_mapping(void)
{
	return map(NULL, SIZE, MAP_SHARED);
}

static void *segment(void)
{
	return attach(NULL, 0);
}

static void *large_block(void)
{
	return malloc(SIZE);
}

static void *aligned_block(void)
{
	return aligned_alloc(getpagesize(), SIZE);
}

/* The gap below the block takes the small allocations that follow. */
static void *top_of_heap(void)
{
	void *volatile gap = malloc(LARGE_BLOCK / 2);
	void *block;

	mallopt(M_MMAP_THRESHOLD, 2 * SIZE);
	block = malloc(SIZE);
	mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
	free(gap);
	return block;
}

/* What may happen to them. Each test has a process to itself, so nothing needs to be tidied. */

static void unmap(void *memory)
{
	assert_int_equal(munmap(memory, SIZE), 0);
}

static void unmap_first_half(void *memory)
{
	assert_int_equal(munmap(memory, SIZE / 2), 0);
}

static void unmap_in_vain(void *memory)
{
	assert_int_equal(munmap((char *)memory + 1, SIZE), -1);
	assert_ptr_equal(mmap(memory, SIZE, READ_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0),
			 MAP_FAILED);
}

static void map_over(void *memory)
{
	map(memory, SIZE, MAP_PRIVATE | MAP_FIXED);
}

static void grow_elsewhere(void *memory)
{
	assert_ptr_not_equal(mremap(memory, SIZE, 4 * SIZE, MREMAP_MAYMOVE), memory);
}

static void grow_in_place(void *memory)
{
	unmap((char *)memory + SIZE);
	assert_ptr_equal(mremap(memory, SIZE, 2 * SIZE, MREMAP_MAYMOVE), memory);
}

static void shrink(void *memory)
{
	assert_ptr_equal(mremap(memory, SIZE, SIZE / 2, 0), memory);
}

static void move_over(void *memory)
{
	assert_ptr_equal(
		mremap(private_mapping(), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, memory),
		memory);
}

static void discard(void *memory)
{
	assert_int_equal(madvise(memory, SIZE, MADV_DONTNEED), 0);
}

static void punch_hole(void *memory)
{
	assert_int_equal(madvise(memory, SIZE, MADV_REMOVE), 0);
}

static void detach(void *memory)
{
	assert_int_equal(shmdt(memory), 0);
}

static void attach_over(void *memory)
{
	attach(memory, SHM_REMAP);
}

static void free_without_trimming(void *memory)
{
	mallopt(M_TRIM_THRESHOLD, 64 * SIZE);
	free(memory);
}

static void *volatile resized;

static void realloc_larger(void *memory)
{
	((volatile char *)memory)[SIZE - 1] = 7;
	resized = realloc(memory, 64 * SIZE);
	assert_int_equal(((char *)resized)[SIZE - 1], 7);
}

static void realloc_smaller(void *memory)
{
	resized = realloc(memory, SIZE / 2);
}

static void realloc_a_little_smaller(void *memory)
{
	resized = realloc(memory, SIZE - 64);
}

static const struct fate {
	const char *name;
	void *(*obtain)(void);
	void (*befall)(void *memory);
	bool is_lost; /* three quarters of the way in */
} fates[] = {
#define FATE(obtain, befall, is_lost)                         \
	{                                                     \
#obtain ", " #befall, obtain, befall, is_lost \
	}
	FATE(private_mapping, unmap, true),
	FATE(private_mapping, map_over, true),
	FATE(private_mapping, grow_elsewhere, true),
	FATE(private_mapping, shrink, true),
	FATE(private_mapping, move_over, true),
	FATE(private_mapping, discard, true),
	FATE(private_mapping, attach_over, true),
	FATE(shared_mapping, punch_hole, true),
	FATE(segment, detach, true),
	FATE(large_block, free, true),
	FATE(aligned_block, free, true),
	FATE(top_of_heap, free, true),
	FATE(large_block, realloc_larger, true),
	FATE(large_block, realloc_smaller, true),
	FATE(private_mapping, unmap_first_half, false),
	FATE(private_mapping, unmap_in_vain, false),
	FATE(private_mapping, grow_in_place, false),
	FATE(shared_mapping, discard, false),
	FATE(top_of_heap, free_without_trimming, false),
	FATE(large_block, realloc_a_little_smaller, false),
};

/* A region in the responder, and the page of it that requests aim at. */
struct target {
	const struct fate *fate;
	unsigned access;
	uint8_t *memory, *page;
	struct ibv_mr *mr;
	uint32_t lkey, rkey;
	bool is_untouched;
};

static void create_target(struct side *side, void *argument)
{
	struct target *target = argument;

	target->memory = target->fate->obtain();
	target->page = (uint8_t *)round_up((uintptr_t)target->memory + SIZE / 4 * 3, getpagesize());
	target->mr = ibv_reg_mr(side->pd, target->memory, SIZE, target->access);
	assert_non_null(target->mr);
	target->lkey = target->mr->lkey;
	target->rkey = target->mr->rkey;
}

/* If the page has gone, a new one comes by the bare system call, which tells verbatim nothing. */
static void meet_fate(struct side *side, void *argument)
{
	struct target *target = argument;

	target->fate->befall(target->memory);
	if (syscall(SYS_mmap, target->page, getpagesize(), READ_WRITE,
		    PRIVATE | MAP_FIXED_NOREPLACE, -1, 0) == -1)
		assert_int_equal(errno, EEXIST);
	memset(target->page, NEW_BYTE, getpagesize());
}

static void inspect_and_deregister(struct side *side, void *argument)
{
	struct target *target = argument;

	target->is_untouched = true;
	for (int i = 0; i < getpagesize(); i++)
		target->is_untouched &= ((volatile uint8_t *)target->page)[i] == NEW_BYTE;
	assert_int_equal(ibv_dereg_mr(target->mr), 0);
}

static void aim(struct pair pair, const struct target *target, enum ibv_wr_opcode opcode)
{
	uint64_t offset = (uintptr_t)target->page - pair.b->self.address;
	uint32_t length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 4096;

	if (opcode == IBV_WR_SEND)
		side_receive(pair.b, SPAN(offset, length), .lkey = target->lkey);
	side_post(pair.a, opcode, SPAN(0, length), .remote_offset = offset, .rkey = target->rkey,
		  .compare_add = 1);
}

/* One request before the fate and one after. */
static void try_twice(struct target *target, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	struct pair pair = pair_open(&default_setup, true);

	side_run(pair.b, create_target, target, sizeof(*target));
	aim(pair, target, opcode);
	side_expect(pair.a, 0, IBV_WC_SUCCESS);
	side_run(pair.b, meet_fate, target, sizeof(*target));
	aim(pair, target, opcode);
	side_expect(pair.a, 0, status);
	side_run(pair.b, inspect_and_deregister, target, sizeof(*target));
	assert_int_equal(pair.a->buffer[0] == NEW_BYTE, status == IBV_WC_SUCCESS &&
								opcode != IBV_WR_RDMA_WRITE &&
								opcode != IBV_WR_SEND);
	assert_int_equal(target->is_untouched,
			 status != IBV_WC_SUCCESS || opcode == IBV_WR_RDMA_READ);
	pair_close(pair);
}

static void check_fate(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD };
	const struct fate *fate = *state;

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		enum ibv_wc_status error =
			opcodes[i] == IBV_WR_SEND ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR;

		try_twice(&(struct target){ fate, ACCESS_ALL }, opcodes[i],
			  fate->is_lost ? error : IBV_WC_SUCCESS);
	}
	/* An on-demand region follows the address, whatever is there. */
	try_twice(
		&(struct target){ fate, (ACCESS_ALL & ~IBV_ACCESS_MW_BIND) | IBV_ACCESS_ON_DEMAND },
		IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
}

static void memory_replaced_under_a_stream_of_writes(void **state)
{
	static const struct fate fate = FATE(private_mapping, map_over, true);

	for (unsigned round = 0; round < 100; round++) {
		struct pair pair = pair_open(&default_setup, true);
		struct target target = { &fate, ACCESS_ALL };
		enum ibv_wc_status status = IBV_WC_SUCCESS;

		side_run(pair.b, create_target, &target, sizeof(target));
		for (unsigned sent = 0; status == IBV_WC_SUCCESS; sent++) {
			if (sent == round % 8)
				side_start(pair.b, meet_fate, &target, sizeof(target));
			side_post(pair.a, IBV_WR_RDMA_WRITE, SPAN(0, SIZE), .rkey = target.rkey,
				  .remote_offset = (uintptr_t)target.memory - pair.b->self.address);
			status = side_wait(pair.a).status;
		}
		assert_int_equal(status, IBV_WC_REM_ACCESS_ERR);
		side_finish(pair.b, &target, sizeof(target));
		side_run(pair.b, inspect_and_deregister, &target, sizeof(target));
		assert_true(target.is_untouched);
		pair_close(pair);
	}
}

static void only_a_new_translation_revives_a_region(void **state)
{
	static const struct fate fate = FATE(private_mapping, map_over, true);

	for (int is_new = 0; is_new < 2; is_new++) {
		struct pair pair = pair_open(&default_setup, false);
		struct target target = { &fate, ACCESS_ALL };
		int flags =
			IBV_REREG_MR_CHANGE_ACCESS | (is_new ? IBV_REREG_MR_CHANGE_TRANSLATION : 0);

		create_target(pair.b, &target);
		meet_fate(pair.b, &target);
		assert_int_equal(
			ibv_rereg_mr(target.mr, flags, NULL, target.memory, SIZE, ACCESS_ALL), 0);
		aim(pair, &target, IBV_WR_RDMA_WRITE);
		side_expect(pair.a, 0, is_new ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
		inspect_and_deregister(pair.b, &target);
		assert_int_equal(target.is_untouched, !is_new);
		pair_close(pair);
	}
}

int main(void)
{
	struct CMUnitTest tests[ARRAY_SIZE(fates) + 2] = {
		cmocka_unit_test(only_a_new_translation_revives_a_region),
		cmocka_unit_test(memory_replaced_under_a_stream_of_writes),
	};

	for (size_t i = 0; i < ARRAY_SIZE(fates); i++)
		tests[i + 2] = (struct CMUnitTest){ fates[i].name, check_fate,
						    .initial_state = (void *)&fates[i] };
	/* Left alone, glibc raises this as it goes. */
	mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
