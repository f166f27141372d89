/* What the names given to --net stand for in this network namespace. */
#pragma once

#include "config/field.h"

/* Returns 0, ENODEV, or EMFILE if there is no descriptor to ask with. */
int interface_find_index(const char *name, uint32_t *index);

/* Fills in the indexes, and replaces "auto" by the name of the default route's interface. */
int interfaces_resolve(struct interfaces *interfaces, struct refusal *why);
