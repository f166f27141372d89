/* What the benchmark and its programs share: clocks, percentiles, sizes and fatal errors. */
#pragma once

#include "base/base.h"

/* Seconds a message. NAN stands for what a program does not tell. */
struct sample {
	double time; /* the median one way, in a ping-pong; the mean, in a stream */
	double tail; /* the 99th percentile */
	double cpu;  /* of both ends, with all their threads */
};

double seconds_now(void);
double cpu_seconds_now(void);

void sort_figures(double *figures, size_t count);
/* Of figures that are sorted. @share is 0.5 for the median. */
double percentile(const double *figures, size_t count, double share);

/* Reads a number such as "17", "64K" or "256M", and moves past it and a comma. */
size_t take_size(const char **list);

/* Unless @condition holds, prints @what and errno and exits. */
#define require(condition, what) ((condition) ? (void)0 : give_up(what))
_Noreturn void give_up(const char *what);
/* Zeroed. */
void *allocate(size_t size);
