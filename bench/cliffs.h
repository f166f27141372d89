/* A cliff: a size that moves 25% fewer bytes a second than a smaller one, where memcpy does not. */
#pragma once

#include "plan.h"

/* Bytes a second. */
static inline double bandwidth_of(const struct series *series, enum distance distance)
{
	return (double)series->size / series_median(series, distance).time;
}

/* The earlier row of its sweep that @row falls furthest below, or NULL if it is no cliff. */
const struct row *cliff_top(const struct plan *plan, const struct row *row, enum distance distance);
