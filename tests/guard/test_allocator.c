/* An allocator may give memory back to the kernel under the lock that our calloc() waits for. */
#include "verbs/fixture.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#define SIZE 65536

void *__libc_calloc(size_t count, size_t size);

static __thread bool should_wait;
static unsigned waits;

static void *give_back(void *unused)
{
	void *memory = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(memory, SIZE, MADV_DONTNEED);
	munmap(memory, SIZE);
	return NULL;
}

__attribute__((visibility("default"))) void *calloc(size_t count, size_t size)
{
	pthread_t thread;

	if (should_wait) {
		should_wait = false;
		waits += !pthread_create(&thread, NULL, give_back, NULL) &&
			 !pthread_join(thread, NULL);
		should_wait = true;
	}
	return __libc_calloc(count, size);
}

/* A thread that did wait for the engine would give up in the end, and say so. */
static void unregistered_memory_goes_without_waiting_for_the_engine(void **state)
{
	struct side *side = side_open(&default_setup);
	struct ibv_mr *null_mr = ibv_alloc_null_mr(side->pd), *mr;

	capture_begin();
	should_wait = true;
	mr = ibv_reg_mr(side->pd, side->buffer, SIZE, 0);
	should_wait = false;
	assert_string_equal(capture_end(), "");
	assert_true(waits > 0);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_int_equal(ibv_dereg_mr(null_mr), 0);
	side_close(side);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(unregistered_memory_goes_without_waiting_for_the_engine),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
