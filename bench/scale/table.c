#include "scale/table.h"

#include "figures.h"

#include <stdio.h>

#define FIGURE "  %-52s %9.2f %-6s"

double median(double *values, size_t count)
{
	sort_figures(values, count);
	return percentile(values, count, 0.5);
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
