#include "host/host.h"
#include "host/lock.h"

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define REVOCATIONS 300

static struct lock lock;
static _Atomic bool should_stop;
static volatile uint64_t count;

static void count_under_the_lock(void)
{
	lock_take(&lock);
	count = count + 1;
	lock_drop(&lock);
}

static void *keep_counting(void *result)
{
	uint64_t *own = result;

	for (; !should_stop; ++*own)
		count_under_the_lock();
	return NULL;
}

static void a_thread_excludes_the_one_that_is_favoured(void **state)
{
	uint64_t theirs = 0;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, keep_counting, &theirs), 0);
	for (int i = 0; i < REVOCATIONS; i++) {
		while (!lock.favoured)
			sched_yield();
		lock_take(&lock);

		uint64_t before = count;

		if (i % 16 == 0)
			sched_yield();
		assert_int_equal(count, before);
		count = before + 1;
		lock_drop(&lock);
	}
	should_stop = true;
	pthread_join(thread, NULL);
	assert_int_equal(count, theirs + REVOCATIONS);
}

static void become_favoured(void)
{
	while (lock.favoured != lock_seat)
		count_under_the_lock();
}

static void *try_briefly(void *unused)
{
	bool is_taken = lock_wait(&lock, host_now() + MILLISECOND);

	if (is_taken)
		lock_drop(&lock);
	return is_taken ? &lock : NULL;
}

static bool another_thread_gets_it(void)
{
	pthread_t thread;
	void *result;

	assert_int_equal(pthread_create(&thread, NULL, try_briefly, NULL), 0);
	pthread_join(thread, &result);
	return result;
}

static void a_waiter_that_gives_up_leaves_the_holder_in_place(void **state)
{
	become_favoured();
	lock_take(&lock);
	assert_false(another_thread_gets_it());
	assert_false(another_thread_gets_it());
	assert_true(lock_is_mine(&lock));
	lock_drop(&lock);
	assert_false(lock_is_mine(&lock));
	assert_true(another_thread_gets_it());
}

static void an_abandoned_lock_is_refused_even_to_the_favoured(void **state)
{
	become_favoured();
	lock_take(&lock);
	lock_abandon(&lock);
	assert_false(lock_take(&lock));
	assert_false(another_thread_gets_it());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_thread_excludes_the_one_that_is_favoured),
		cmocka_unit_test(a_waiter_that_gives_up_leaves_the_holder_in_place),
		cmocka_unit_test(an_abandoned_lock_is_refused_even_to_the_favoured),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
