/* What a process holds, as /proc shows it. */
#pragma once

#include "base/base.h"

struct holdings {
	size_t descriptors, threads, mappings;
	size_t resident_kib; /* without the pages of files */
};

/* All zero if it has gone. */
struct holdings holdings_of(pid_t pid);
/* In descriptors, threads and mappings. */
bool holdings_are_within(struct holdings held, struct holdings most);
