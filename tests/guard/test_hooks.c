/*
 * UCX, Open MPI and libfabric watch for unmapping too, by overwriting the start of the function
 * that dlsym() gives them. They and we must both see every call.
 */
#include "verbs/fixture.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/mman.h>

#define UCM_EVENT_VM_UNMAPPED (1 << 17)
/* Above the most that glibc ever takes from a heap. */
#define MAPPED_BLOCK (64U << 20)

typedef void ucm_callback(int type, void *event, void *argument);

static volatile unsigned unmappings;

static void count_unmapping(int type, void *event, void *argument)
{
	unmappings++;
}

static int start_ucx(void **state)
{
	int (*subscribe)(int events, int priority, ucm_callback *callback, void *argument) =
		dlsym(RTLD_DEFAULT, "ucm_set_event_handler");

	return subscribe ? subscribe(UCM_EVENT_VM_UNMAPPED, 0, count_unmapping, NULL) : -1;
}

/* Or else its registration cache would go on using a region that we know to be lost. */
static void ucx_sees_what_free_gives_back(void **state)
{
	void *volatile block = malloc(MAPPED_BLOCK);

	unmappings = 0;
	free(block);
	assert_true(unmappings > 0);
}

static void both_see_memory_replaced(void **state)
{
	struct pair pair = pair_open(&default_setup, false);

	unmappings = 0;
	assert_ptr_equal(mmap(pair.b->buffer, default_setup.buffer_size, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 pair.b->buffer);
	assert_true(unmappings > 0);
	side_post(pair.a, IBV_WR_RDMA_WRITE, SPAN(0, 8));
	side_expect(pair.a, 0, IBV_WC_REM_ACCESS_ERR);
	pair_close(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ucx_sees_what_free_gives_back),
		cmocka_unit_test(both_see_memory_replaced),
	};

	return cmocka_run_group_tests(tests, start_ucx, NULL);
}
