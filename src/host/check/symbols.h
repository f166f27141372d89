/* Stacks as text: function names, and files and lines where there is debug information. */
#pragma once

#include "host/check/stack.h"

#include <stdio.h>

int symbols_load(struct refusal *why);

/* A line for each frame, and for each inlined call, as far as main(). Leaves no descriptor open. */
void symbols_print(FILE *out, const struct frames *frames);
