/* Figures beside their targets. */
#pragma once

#include "base/base.h"

/* Sorts them. */
double median(double *values, size_t count);

void print_heading(const char *text);
void print_figure(const char *name, double value, const char *unit);
void print_judged(const char *name, double value, const char *unit, bool is_met,
		  const char *target);
