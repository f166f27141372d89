/* Memory that works, and then does not. */
#pragma once

#include "base/base.h"

enum damage {
	DAMAGE_UNMAPPED,	/* by munmap() */
	DAMAGE_UNMAPPED_UNSEEN, /* by the bare system call */
	DAMAGE_PROTECTED,
	DAMAGE_TRUNCATED, /* the file behind it is too short: SIGBUS */
	DAMAGE_KINDS,
};

/* Mapped from a file of its own. */
struct fragile {
	uint8_t *bytes;
	size_t length;
	int fd;
};

struct fragile fragile_create(size_t length);
/* Spoils everything from @offset, a multiple of the page size. */
void fragile_spoil(const struct fragile *memory, size_t offset, enum damage damage);
void fragile_destroy(const struct fragile *memory);
