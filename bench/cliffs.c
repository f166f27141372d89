#include "cliffs.h"

#define CLIFF 0.75

/* A copy on one core does not depend on how far away the other is. */
static double copy_bandwidth(const struct row *row, enum distance distance)
{
	return (double)row->limit->size / series_median_or_other(row->limit, distance).time;
}

const struct row *cliff_top(const struct plan *plan, const struct row *row, enum distance distance)
{
	double height = bandwidth_of(row->subject, distance) / CLIFF;
	const struct row *top = NULL;

	for (const struct row *smaller = plan->rows; smaller < row; smaller++) {
		if (smaller->comparison != row->comparison ||
		    copy_bandwidth(row, distance) <= CLIFF * copy_bandwidth(smaller, distance))
			continue;
		if (bandwidth_of(smaller->subject, distance) >= height) {
			height = bandwidth_of(smaller->subject, distance);
			top = smaller;
		}
	}
	return top;
}
