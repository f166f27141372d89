/* The limit for long messages on one host: a core copies from one of its buffers to another. */
#include "meter/meter.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

static void open_loop(struct end *end)
{
	if (!end->is_looped || end->action != DO_WRITE)
		errx(EXIT_FAILURE, "say write, and one-loop or two-loops");
}

static bool copy(struct end *end, bool is_last)
{
	memcpy(buffer_next(&end->far, end->size), buffer_next(&end->near, end->size), end->size);
	return true;
}

static unsigned poll_nothing(struct end *end, bool may_block)
{
	return 0;
}

const struct carrier carrier = { open_loop, copy, poll_nothing };
