/* Built with ThreadSanitizer: threads that only verbs keep in order, and then a true race. */
#include "verbs/fixture.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>

/* Enough for either thread to have earned the bias of a lock. */
#define MESSAGES 64
#define POLLS 20000

static struct pair pair;
static volatile int letters[MESSAGES], contested;

static void *send_all(void *unused)
{
	struct ibv_wc wc;

	for (int i = 0; i < POLLS; i++)
		side_poll(pair.a, &wc);
	for (int i = 0; i < MESSAGES; i++) {
		letters[i] = i;
		side_post(pair.a, IBV_WR_SEND, i, SPAN(0, 8));
		side_expect(pair.a, i, IBV_WC_SUCCESS);
	}
	return NULL;
}

static void *race(void *unused)
{
	contested = 1;
	return NULL;
}

int main(void)
{
	pthread_t thread;

	pair = pair_open(&default_setup, false);
	for (int i = 0; i < MESSAGES; i++)
		side_receive(pair.b, .wr_id = i, SPAN(0, 8));
	pthread_create(&thread, NULL, send_all, NULL);
	for (int i = 0; i < MESSAGES; i++) {
		side_expect(pair.b, i, IBV_WC_SUCCESS);
		assert_int_equal(letters[i], i);
	}
	pthread_join(thread, NULL);
	pair_close(pair);
	fprintf(stderr, "survived\n");

	pthread_create(&thread, NULL, race, NULL);
	while (!contested)
		sched_yield();
	return pthread_join(thread, NULL);
}
