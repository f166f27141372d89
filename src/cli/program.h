/* The program that `verbatim run` is asked to start. */
#pragma once

#include "base/refusal.h"

#include <limits.h>

/* Searches PATH as a shell does. 0, ENOENT, or the reason why what was found cannot be run. */
int program_find(const char *name, char path[PATH_MAX]);

/* Refuses a program into which the dynamic loader would not load our library. */
int program_check_preloadable(const char *path, struct refusal *why);
