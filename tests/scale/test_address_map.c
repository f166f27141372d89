/* Readers of the address map get the truth while it changes, and never wait for the writer. */
#include "nic/address_map.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/time.h>

#include <cmocka.h>

/* Each cell has a byte that stays in the map, one that never is, and one that comes and goes. */
#define CELLS 64
#define STAYING(cell) (3 * (cell))
#define ABSENT(cell) (3 * (cell) + 1)
#define PASSING(cell) (3 * (cell) + 2)

static struct address_map map;
static _Atomic unsigned looks, wrong_answers;
static _Atomic bool is_over;

static void look(int signal_number)
{
	for (uintptr_t cell = 0; cell < CELLS; cell++) {
		if (!address_map_overlaps(&map, STAYING(cell), STAYING(cell) + 1) ||
		    address_map_overlaps(&map, ABSENT(cell), ABSENT(cell) + 1))
			wrong_answers++;
	}
	looks++;
}

static void *keep_looking(void *unused)
{
	while (!is_over)
		look(0);
	return NULL;
}

static struct extent *add_byte(uintptr_t address)
{
	struct extent *extent = address_map_take(&map, NULL);

	assert_non_null(extent);
	address_map_move(&map, extent, address, address + 1);
	return extent;
}

static void churn_for(unsigned wanted_looks)
{
	static struct extent *passing[CELLS];
	unsigned short seed[3] = { 1, 2, 3 };

	for (looks = 0; looks < wanted_looks;) {
		uintptr_t cell = nrand48(seed) % CELLS;

		if (passing[cell])
			address_map_give_back(&map, passing[cell]);
		passing[cell] = passing[cell] ? NULL : add_byte(PASSING(cell));
	}
}

static void another_thread_reads_the_truth(void **state)
{
	pthread_t reader;

	assert_int_equal(pthread_create(&reader, NULL, keep_looking, NULL), 0);
	churn_for(20000);
	is_over = true;
	pthread_join(reader, NULL);
	assert_int_equal(wrong_answers, 0);
}

static void a_handler_that_interrupts_the_writer_reads_the_truth(void **state)
{
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = look }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 200 }, { 0, 200 } }, NULL);
	churn_for(1000);
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	assert_int_equal(wrong_answers, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(another_thread_reads_the_truth),
		cmocka_unit_test(a_handler_that_interrupts_the_writer_reads_the_truth),
	};

	for (uintptr_t cell = 0; cell < CELLS; cell++)
		add_byte(STAYING(cell));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
