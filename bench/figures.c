#include "figures.h"

#include <err.h>
#include <stdlib.h>
#include <time.h>

static double read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / SECOND;
}

double seconds_now(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

double cpu_seconds_now(void)
{
	return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

static int compare_figures(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;

	return (first > second) - (first < second);
}

void sort_figures(double *figures, size_t count)
{
	qsort(figures, count, sizeof(*figures), compare_figures);
}

double percentile(const double *figures, size_t count, double share)
{
	double place = share * (double)(count - 1);
	size_t below = (size_t)place, above = MIN(below + 1, count - 1);

	return figures[below] + (place - (double)below) * (figures[above] - figures[below]);
}

size_t take_size(const char **list)
{
	char *rest;
	size_t size = strtoul(*list, &rest, 10);

	if (rest != *list && (*rest == 'K' || *rest == 'M'))
		size <<= *rest++ == 'K' ? 10 : 20;
	if (rest == *list || (*rest && *rest != ','))
		errx(EXIT_FAILURE, "'%s' is not a number", *list);
	*list = rest + (*rest == ',');
	return size;
}

void give_up(const char *what)
{
	err(EXIT_FAILURE, "%s", what);
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	require(memory, "calloc");
	return memory;
}
