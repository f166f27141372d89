#include "distance.h"

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#define BATCHES 8
#define ROUND_TRIPS 500
#define FAR_NANOSECONDS 150

static _Alignas(128) _Atomic long ball;

static void *answer(void *unused)
{
	for (long count = 1; count < 2L * BATCHES * ROUND_TRIPS; count += 2) {
		while (ball != count)
			;
		ball = count + 1;
	}
	return NULL;
}

/* The quickest batch counts: the others may have been interrupted. */
static void *serve(void *result)
{
	enum distance *distance = result;
	long count = 0;

	for (int batch = 0; batch < BATCHES; batch++) {
		struct timespec start, end;

		clock_gettime(CLOCK_MONOTONIC, &start);
		for (int trip = 0; trip < ROUND_TRIPS; trip++) {
			ball = count + 1;
			count += 2;
			while (ball != count)
				;
		}
		clock_gettime(CLOCK_MONOTONIC, &end);
		if ((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec <
		    2L * ROUND_TRIPS * FAR_NANOSECONDS)
			*distance = DISTANCE_NEAR;
	}
	return NULL;
}

static pthread_t start_on(int cpu, void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_t thread;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
	errno = pthread_create(&thread, &attributes, run, argument);
	if (errno)
		err(EXIT_FAILURE, "cannot start a thread on CPU %d", cpu);
	pthread_attr_destroy(&attributes);
	return thread;
}

enum distance distance_between(int first_cpu, int second_cpu)
{
	enum distance distance = DISTANCE_FAR;

	ball = 0;

	pthread_t first = start_on(first_cpu, serve, &distance);
	pthread_t second = start_on(second_cpu, answer, NULL);

	pthread_join(first, NULL);
	pthread_join(second, NULL);
	return distance;
}
