#include "scale/table.h"

#include <stdio.h>
#include <stdlib.h>

#define FIGURE "  %-52s %9.2f %-6s"

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

double median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), ascending);
	return values[count / 2];
}

void print_heading(const char *text)
{
	printf("\n%s\n", text);
}

void print_figure(const char *name, double value, const char *unit)
{
	printf(FIGURE "\n", name, value, unit);
}

void print_judged(const char *name, double value, const char *unit, bool is_met, const char *target)
{
	printf(FIGURE " %-5s  %s\n", name, value, unit, is_met ? "ok" : "SHORT", target);
}
