/*
 * Every refusal says why. A function that can refuse takes a struct refusal last, and returns
 * either 0 or a positive errno together with one sentence that names the cause.
 */
#pragma once

#include "base/base.h"

#include <errno.h>

struct refusal {
	char text[256];
};

void refusal_write(struct refusal *why, const char *format, ...) COLD PRINTF_LIKE(2);

/* Fills in @why and evaluates to @error. */
#define refuse(why, error, ...) (refusal_write(why, __VA_ARGS__), (error))
#define refuse_out_of_memory(why) refuse(why, ENOMEM, "out of memory")
