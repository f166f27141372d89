/* What the names given to --net stand for in this network namespace. */
#pragma once

#include "config/field.h"

/* Fills in the indexes, and replaces "auto" by the name of the default route's interface. */
int interfaces_resolve(struct interfaces *interfaces, struct refusal *why);
