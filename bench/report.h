/* The results: as text on standard output, and on request as Markdown and as data. */
#pragma once

#include "plan.h"

#include <stdio.h>

/* Returns false if a row has failed. */
bool report_text(const struct plan *plan);
void report_markdown(FILE *file, struct plan *const plans[PATHS]);
/* The sweeps, in GB/s, with tabs between the columns. */
void report_data(FILE *file, struct plan *const plans[PATHS]);
