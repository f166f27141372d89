/* What the run leaves behind: in the processes that outlast it, and on its hosts. */
#pragma once

#include "support/holdings.h"

/* Gives this process and its children empty folders wherever a program might leave a file. */
void remains_prepare(void);
/* Fails if there is a file in one of those, or a socket on a host. */
void remains_expect_none(void);

/* The least and the most that a process has held in each quarter of the run. */
struct growth {
	struct holdings least[4], most[4];
};

void growth_sample(struct growth *growth, pid_t pid, unsigned quarter);
/* Shows it. False if the last quarter never came down to the peak of the second. */
bool growth_is_flat(const struct growth *growth, const char *name);
