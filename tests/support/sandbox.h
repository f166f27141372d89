/* A place for tests that use the command the way a user does. */
#pragma once

#include <stdbool.h>

/*
 * Copies the command and the library to PREFIX/bin and PREFIX/lib in a new temporary folder that
 * any user may enter and write to, and moves there. For the commands that are then started,
 * `verbatim` is that copy, $PREFIX is the folder, and $UNPRIVILEGED before a program drops root.
 * Both are cmocka fixtures.
 */
int sandbox_enter(void **state);
int sandbox_leave(void **state);

/* Whether @text has a match for the extended regular expression @pattern, ^ and $ at any line. */
bool text_matches(const char *text, const char *pattern);
