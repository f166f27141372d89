#include "distance.h"

#include "figures.h"

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#define BATCHES 8
#define ROUND_TRIPS 100
#define FAR_SECONDS 150e-9

/* The ball is odd on its way out, and even on its way back. */
void distance_answer(_Atomic long *ball)
{
	for (int trip = 0; trip < BATCHES * ROUND_TRIPS; trip++) {
		long count;

		while ((count = *ball) % 2 == 0)
			;
		*ball = count + 1;
	}
}

/* The quickest batch counts: the others may have been interrupted. */
enum distance distance_serve(_Atomic long *ball)
{
	enum distance distance = DISTANCE_FAR;
	long count = *ball;

	for (int batch = 0; batch < BATCHES; batch++) {
		double start = seconds_now();

		for (int trip = 0; trip < ROUND_TRIPS; trip++) {
			*ball = count + 1;
			count += 2;
			while (*ball != count)
				;
		}
		if (seconds_now() - start < 2 * ROUND_TRIPS * FAR_SECONDS)
			distance = DISTANCE_NEAR;
	}
	return distance;
}

void move_to_cpu(int cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(EXIT_FAILURE, "cannot move to CPU %d", cpu);
}

struct game {
	_Alignas(128) _Atomic long ball;
	int cpus[2];
	enum distance distance;
};

static void *serve(void *argument)
{
	struct game *game = argument;

	move_to_cpu(game->cpus[0]);
	game->distance = distance_serve(&game->ball);
	return NULL;
}

static void *answer(void *argument)
{
	struct game *game = argument;

	move_to_cpu(game->cpus[1]);
	distance_answer(&game->ball);
	return NULL;
}

enum distance distance_between(int first_cpu, int second_cpu)
{
	struct game game = { .cpus = { first_cpu, second_cpu } };
	pthread_t first, second;

	if ((errno = pthread_create(&first, NULL, serve, &game)) ||
	    (errno = pthread_create(&second, NULL, answer, &game)))
		err(EXIT_FAILURE, "cannot start a thread");
	pthread_join(first, NULL);
	pthread_join(second, NULL);
	return game.distance;
}
