/* Pieces of shell for the cases of this folder. */
#pragma once

#include "support/shell_case.h"

#include <stdlib.h>

#define RUN "verbatim run --fabric private --quiet "
#define TELL " \"$STORY\" "
#define UNTIL(condition) "until " condition "; do sleep 0.01; done;"

/* Leaves a story going on in the background, as $!. */
#define START(options, story)                                                                   \
	"rm -f out; verbatim run --quiet " options TELL story " >out &" UNTIL("grep -qs ready " \
									      "out")

static inline int stories_run(const struct shell_case *cases, size_t count)
{
	setenv("STORY", STORY, true);
	setenv("HERE", HERE, true);
	return shell_cases_run(cases, count);
}
